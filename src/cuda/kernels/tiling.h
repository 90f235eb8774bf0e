// The choices that the planner makes for a kernel, which is then compiled for them.
#pragma once

#include "base/integers.h"
#include "cells/contract.h"

namespace rondo::cuda {

// In the resident tiers, a block, a cluster or the grid holds one copy of the weights and keeps its
// sequences for all steps. The other two treat each step as one large product.
enum class Tier : int { block, cluster, grid, stepwise, tiled };

constexpr bool is_resident(Tier tier) { return tier <= Tier::grid; }

// `half` is f16 or bf16 on the tensor cores; `tf32x3` splits f32 in two and takes three products.
// `int8` rounds f16 operands to bytes, for weights that a model has frozen as such.
// `scaled` serves TF32 with f16, which has as many digits, by scaling each row into its range.
enum class Arithmetic : int { fma, half, tf32, tf32x3, int8, scaled };

// Operands move in vectors of 16 bytes. A slice is four vectors along a product's depth.
constexpr int kVectorBytes = 16;

constexpr int vector_values(Arithmetic arithmetic) {
  return arithmetic == Arithmetic::half || arithmetic >= Arithmetic::int8 ? 8 : 4;
}

// Whether each row of an operand travels with a word that says how large it is.
constexpr bool has_ranges(Arithmetic arithmetic) { return arithmetic >= Arithmetic::int8; }

// About as many bytes of streamed weights stay in L2 from one step to the next.
constexpr int kCachedWeightBytes = 30 << 20;

constexpr int smaller(int a, int b) { return a < b ? a : b; }
constexpr int larger(int a, int b) { return a < b ? b : a; }

// A block multiplies one matrix for each stage, and one for the input if that is folded in.
constexpr int kInputProduct = cells::kMaxStages;
constexpr int kProducts = kInputProduct + 1;

struct ProductTiling {
  int splits = 1;           // Warps that share a row, each taking a part of the depth.
  int columns_at_once = 1;  // A column is 8 sequences, or one in FMA form.
  int fetch = 1;            // Slices of the operand loaded at once.
  // A warp's first slices of weights stay in registers, the next in shared memory. It reads the
  // rest from global memory at every step.
  int in_registers = 0;
  int in_shared = 0;
};

// The tiled tier cuts a step into tiles of sequences by units. A team of warpgroups runs a tile.
struct TeamTiling {
  int units = 0;
  int slabs = 1;        // Of 64 sequences, for each warpgroup.
  int warpgroups = 1;   // In a team.
  int teams = 1;        // In a block. One multiplies while the others run the cell.
  int slots = 0;        // In the ring that the loader fills.
  int slot_panels = 1;  // Each slot costs a wait, so thin panels share one.
  int band =
      1;  // Row tiles that go through the columns together, and so share their weights in L2.
  int runs_ahead = 1;  // Backward fetches this many runs of units before it needs them.
  // A block may keep to the same few tiles at every step. Their states then stay in shared memory.
  int kept_tiles = 0;
  int kept_states = 0;  // Of each.
  // With about one tile a block, a step takes as long as the way from one tile to the next. That
  // way has a fence and polls, which wait for all other loads and stores, so those keep clear of
  // them.
  bool hurries = false;
  bool fetches_late = false;   // The int8 form has no registers for its states while it multiplies.
  bool holds_weights = false;  // A block keeps to the same units, whose weights it loads once.
  // Backward multiplies deep rows by few units. So the blocks of a cluster may each take a part of
  // the depth for the units of all, and then swap their sums. Otherwise they share the operand.
  bool splits_depth = false;
  bool warpgroup_mma = false;  // `wgmma` and tensor copies, or else `mma.sync` and `cp.async`.
};

struct Tiling {
  bool backward = false;
  Tier tier = Tier::block;
  Arithmetic arithmetic = Arithmetic::fma;
  // In a group, which runs `tile` sequences. It holds one copy of the weights if it is resident.
  int blocks = 1;
  int warps = 1;
  int tile = 1;
  int input = 0;        // The widest input whose projection is folded in, or 0.
  int input_slots = 0;  // Steps of that input that shared memory holds.
  int segments = 1;     // In a launch, at most.
  bool light_tape = false;
  ProductTiling product[kProducts] = {};
  TeamTiling team = {};
};

// Whether a large product projects the input before the kernel runs.
constexpr bool is_projected(const Tiling& tiling) { return !tiling.backward && tiling.input == 0; }

// Whether all tiles of a block have the same units. The int8 form's tiles of the same rows wait for
// each other, so they must run side by side.
constexpr bool keeps_units(const Tiling& tiling) {
  return tiling.team.holds_weights || tiling.backward || tiling.arithmetic == Arithmetic::int8;
}

constexpr int depth_parts(const Tiling& tiling) {
  return tiling.team.splits_depth ? tiling.blocks : 1;
}
// The blocks that each copy of an operand reaches.
constexpr int operand_sharers(const Tiling& tiling) { return tiling.blocks / depth_parts(tiling); }

// Several blocks that do not talk to each other can run one step of a cell that has an exchange.
constexpr bool runs_one_step(const cells::Declaration& cell, const Tiling& tiling) {
  return tiling.tier == Tier::block && tiling.blocks > 1 && cell.has_exchange();
}

}  // namespace rondo::cuda
