// How a tiling lays a segment out over threads and memory. The planner and the kernels both compute
// it from here, so they cannot disagree.
#pragma once

#include "cuda/kernels/tiling.h"

namespace rondo::cuda {

// A warp holds its weights as fragments of 16 rows by one slice. A lane has a vector of two rows.
constexpr int kFragmentRows = 16;
constexpr int kFragmentBytes = kFragmentRows * 4 * kVectorBytes;

struct ProductGeometry : ProductTiling {
  int rows = 0;  // 0 if there is no such product.
  int depth = 0;
  int gate_units = 0;      // A block's units in each of the matrix's gates.
  int operand_units = 0;   // The units of the operand that a block owns.
  int fragments = 0;       // Along the rows.
  int fragments_each = 0;  // For a warp, like `slices_each`.
  int row_warps = 0;
  int slices_each = 0;
  int columns = 0;
  int ways = 0;  // Independent sums for a fragment and a column, so that fewer wait for each other.
  // The operand is [slots, slice, sequence, 4] vectors.
  int operand_slots = 0;
  int operand_bytes = 0;
  // The sums are floats of [slots, parts], then a sequence's row at `sum_offset`.
  int sums_slots = 0;
  int parts = 0;
  int sums_pitch = 0;   // From a sequence to the next.
  int sums_vector = 4;  // From four rows to the next four.
  int sums_bytes = 0;
  int exchanged_bytes = 0;  // What a block receives each step.
  // Offsets in shared memory, but for the last, which is in the group's mailbox.
  int weights_at = 0;
  int operand_at = 0;
  int sums_at = 0;
  int mailbox_at = 0;

  constexpr int sum_offset(unsigned sequence, unsigned row) const {
    return sequence * sums_pitch + (sums_vector == 4 ? row : row / 4 * sums_vector + row % 4);
  }
  constexpr int padded_depth(int values) const { return slices_each * splits * 4 * values; }
  constexpr int warps() const { return row_warps * splits; }
  constexpr int streamed() const { return slices_each - in_registers - in_shared; }
};

// Sums over the units travel as [2 slots, sequence, part] vectors. See unit_sums.cuh.
struct SumGeometry {
  int lanes = 0;    // Of a part.
  int parts = 0;    // Of a sequence, in the whole group.
  int readers = 0;  // Lanes that share the reading of those parts.
  int slot_bytes = 0;
  int at = 0;  // In shared memory, or in the grid tier's mailbox.
};

struct Geometry {
  int units[cells::kMaxWidths] = {};  // A block's, of each width.
  int row_threads = 0;                // Threads that finish the units of one sequence.
  int side_by_side = 0;               // Sequences that are finished at once.
  int items = 0;                      // Sequences that a thread finishes, one after another.
  int unit_warps = 0;                 // Warps that finish any unit.
  ProductGeometry product[kProducts] = {};
  SumGeometry sum[cells::kMaxStages] = {};
  int zeroed_bytes = 0;  // Barriers and operands come first in shared memory.
  int shared_bytes = 0;
  int mailbox_bytes = 0;  // For a group in the grid tier.
};

constexpr int kBarrierBytes = cells::kMaxStages * 2 * 8;
// Vectors that a thread of the grid tier polls at once in the backward pass.
constexpr int kGathered = 10;
// Parts of a sum that a thread reads at once.
constexpr int kPartsAtOnce = 8;

constexpr int block_units(const Tiling& tiling, int width) {
  return round_up(ceil_div(width, tiling.blocks), vector_values(tiling.arithmetic));
}

constexpr bool has_product(const cells::Declaration& cell, const Tiling& tiling, int index) {
  return index == kInputProduct ? tiling.input > 0 : cell.multiplies(index);
}

constexpr ProductGeometry product_geometry(const cells::CellShape& shape, const Tiling& tiling,
                                           int index) {
  const cells::Declaration& cell = *shape.cell;
  ProductGeometry p{tiling.product[index]};
  const bool input = index == kInputProduct;
  const int width = input ? cell.projected_width() : cell.stages[index].width;
  p.gate_units = block_units(tiling, shape.widths[width]);
  p.operand_units = block_units(tiling, shape.widths[input ? width : cell.operand_width(index)]);
  const int own =
      (input ? cell.projected_gates() : cell.stages[index].received.size) * p.gate_units;
  const int all = input ? tiling.input : tiling.blocks * p.operand_units;
  p.rows = tiling.backward ? all : own;
  p.depth = tiling.backward ? own : all;
  p.fragments = ceil_div(p.rows, kFragmentRows);
  p.fragments_each = ceil_div(p.fragments, tiling.warps / p.splits);
  p.row_warps = ceil_div(p.fragments, p.fragments_each);
  p.slices_each = ceil_div(p.depth, 4 * vector_values(tiling.arithmetic) * p.splits);
  const bool fma = tiling.arithmetic == Arithmetic::fma;
  p.columns = fma ? tiling.tile : ceil_div(tiling.tile, 8);
  const int sums = p.fragments_each * p.columns_at_once;
  p.ways = fma || sums >= 4 ? 1 : sums == 1 && p.slices_each > 1 ? 4 : 2;
  p.operand_bytes = p.slices_each * p.splits * tiling.tile * 4 * kVectorBytes;
  if (tiling.backward && tiling.tier != Tier::block) {
    const int sources = tiling.blocks * p.splits, vectors = tiling.tile * p.operand_units / 4;
    p.parts = tiling.tier == Tier::cluster
                  ? sources
                  : smaller(larger(tiling.warps * 32 / vectors, 1), smaller(sources, 16));
    // Neighbouring lanes send neighbouring vectors, which then travel together. An odd pitch
    // spreads the readers over the banks.
    p.sums_pitch = fma ? p.operand_units : 4;
    p.sums_vector = fma ? 4 : (tiling.tile | 1) * 4;
    p.sums_bytes = p.parts * p.operand_units * (fma ? tiling.tile : tiling.tile | 1) * 4;
    p.exchanged_bytes = sources * vectors * kVectorBytes;
  } else {
    p.parts = p.splits;
    p.sums_pitch = p.row_warps * p.fragments_each * kFragmentRows +
                   4;  // Spreads a warp's stores over the banks.
    p.exchanged_bytes = all * tiling.tile * kVectorBytes / vector_values(tiling.arithmetic);
    p.sums_bytes = p.parts * tiling.tile * p.sums_pitch * 4;
  }
  return p;
}

constexpr SumGeometry sum_geometry(const Tiling& tiling, int row_threads) {
  SumGeometry s{.lanes = smaller(row_threads & -row_threads, 32), .readers = 1};
  s.parts = tiling.blocks * row_threads / s.lanes;
  // Each read of a mailbox takes a way to L2 of its own, so all lanes share those.
  const int most_each = tiling.tier == Tier::grid ? 1 : kPartsAtOnce;
  while (s.readers < s.lanes && s.readers * most_each < s.parts) s.readers *= 2;
  s.slot_bytes = tiling.tile * s.parts * kVectorBytes;
  return s;
}

constexpr Geometry geometry(const cells::CellShape& shape, const Tiling& tiling) {
  Geometry g;
  for (int i = 0; i < cells::kMaxWidths; ++i) {
    g.units[i] = shape.widths[i] == 0 ? 0 : block_units(tiling, shape.widths[i]);
    g.row_threads = larger(g.row_threads, g.units[i]);
  }
  g.items = ceil_div(tiling.tile, larger(tiling.warps * 32 / g.row_threads, 1));
  g.side_by_side = ceil_div(tiling.tile, g.items);
  g.unit_warps = ceil_div(g.side_by_side * g.row_threads, 32);
  g.shared_bytes = kBarrierBytes;
  const auto take = [&g](int bytes) { return (g.shared_bytes += bytes) - bytes; };
  for (int i = 0; i < kProducts; ++i) {
    ProductGeometry& p = g.product[i];
    if (!has_product(*shape.cell, tiling, i)) continue;
    p = product_geometry(shape, tiling, i);
    const bool polled = tiling.tier == Tier::grid && i != kInputProduct;
    p.operand_slots = i == kInputProduct             ? tiling.input_slots
                      : tiling.tier == Tier::cluster ? 2
                      : polled && !tiling.backward   ? 0
                                                     : 1;
    p.operand_at = take(p.operand_slots * p.operand_bytes);
    p.mailbox_at = g.mailbox_bytes;
    if (polled) {
      g.mailbox_bytes +=
          2 * (tiling.backward ? tiling.blocks * p.exchanged_bytes : p.operand_bytes);
    }
  }
  g.zeroed_bytes = g.shared_bytes;
  for (int i = 0; i < shape.cell->stages.size; ++i) {
    if (!shape.cell->sums(i)) continue;
    g.sum[i] = sum_geometry(tiling, g.row_threads);
    int& used = tiling.tier == Tier::grid ? g.mailbox_bytes : g.shared_bytes;
    g.sum[i].at = used;
    used += 2 * g.sum[i].slot_bytes;
  }
  g.mailbox_bytes = round_up(g.mailbox_bytes, 256);
  for (int i = 0; i < kProducts; ++i) {
    ProductGeometry& p = g.product[i];
    if (p.rows == 0) continue;
    const bool twice = (i == kInputProduct && tiling.input_slots > 1) ||
                       (tiling.tier == Tier::cluster && tiling.backward);
    p.sums_slots = twice ? 2 : 1;
    p.sums_at = take(p.sums_slots * p.sums_bytes);
    // Threads whose last item has no sequence read past the sums.
    take((g.items * g.side_by_side - tiling.tile) * p.sums_pitch * 4);
    p.weights_at = take(p.warps() * p.fragments_each * p.in_shared * kFragmentBytes);
  }
  return g;
}

}  // namespace rondo::cuda
