// The sizes and offsets that follow from a tiling of the tiled tier. The planner, the launch and
// the kernels all compute them here.
//
// A step is the product [sequences, depth] x [depth, gates * units], cut into tiles. The depth
// arrives in panels of 128 bytes a row, through a ring of slots in shared memory.
#pragma once

#include "cuda/kernels/arguments.h"
#include "cuda/kernels/tiling.h"
#include "stack/row_layout.h"

namespace rondo::cuda {

constexpr int kPanelBytes = 128;
constexpr int kPanelVectors = kPanelBytes / kVectorBytes;
constexpr int kMmaBytes = 32;  // Of the depth, for one tensor instruction.
constexpr int kPanelSlices = kPanelBytes / kMmaBytes;
constexpr int kSlabRows = 64;
constexpr int kWarpgroupThreads = 128;
constexpr int kMbarrierBytes = 8;
constexpr int kMaxSlots = 12;
constexpr int kMaxTeams = 4;
// Two for each slot, five for each team, one for held weights, and two words of news.
constexpr int kMbarriers = 2 * kMaxSlots + 5 * kMaxTeams + 2;
// In words. Each counter of finished tiles has a cache line of its own, since many blocks poll it.
constexpr int kCounterPitch = 32;

// A row's remainders are this many times finer than its bytes; see rounding.cuh. Up to this depth,
// the sums of both fit 32 bits.
constexpr int kRemainderSteps = 16;
constexpr int kDeepestInt8 = 8192;
constexpr int kRowLanes = 8;  // That look through one row together.

// The scaled form takes a whole warp for a long row.
constexpr int row_lanes(int depth) { return depth > 128 ? 32 : kRowLanes; }

// In words. The ranges of each step start on a vector.
constexpr int range_pitch(int batch) { return round_up(batch, 4); }
// In words. The int8 form has one for each column tile of a row, and polls them as vectors.
constexpr int maxima_pitch(int column_tiles) { return round_up(column_tiles, 4); }

constexpr int operand_value_bytes(Arithmetic arithmetic) {
  return arithmetic == Arithmetic::int8 ? 1 : kVectorBytes / vector_values(arithmetic);
}

// The gates that get one sum of the input's product and the state's.
constexpr int shared_gates(const cells::Declaration& cell) {
  const auto& received = cell.stages[0].received;
  int gates = 0;
  while (gates < smaller(received.size, cell.projected_gates()) && received[gates] == gates)
    ++gates;
  return gates;
}

constexpr bool suits_tiled_tier(const cells::Declaration& cell) {
  if (cell.stages.size != 1 || cell.stages[0].exchange != cells::Exchange::product) return false;
  const cells::Stage& stage = cell.stages[0];
  int runs = 0;
  for_each_gradient_run(stage, [&runs](int /*first*/, int /*count*/) { ++runs; });
  for (int i = shared_gates(cell); i < stage.received.size; ++i) {
    if (stage.received[i] < cell.projected_gates()) return false;
  }
  return runs <= kTiledOperands - kGradientOperand && cell.input_matrix != cells::kNone &&
         view_slots(cell).count <= kTiledViews;
}

// Whether a state passes from one step's tile to the next. The first may live in the operand alone.
constexpr bool carries_state(const cells::State& state, bool backward, bool operand_masks) {
  return state.is_read || (backward && operand_masks);
}
// Such a first state must still outlast skipped steps. It is parked in global memory where they
// begin and fetched where they end, so the other steps pay nothing for it.
constexpr bool parks_state(const cells::Declaration& cell, bool backward, bool masked,
                           bool operand_masks) {
  return masked && !carries_state(cell.states[0], backward, operand_masks);
}

// A training step can multiply the first state where the tape has it, if its panels are whole lines
// of the cache there.
constexpr bool multiplies_tape(const RowLayout& row, Arithmetic arithmetic, bool train,
                               bool operand_masks) {
  const int element_bytes = kVectorBytes / vector_values(arithmetic);
  return train && arithmetic != Arithmetic::scaled && !operand_masks &&
         (row.tape | row.operand[0]) * element_bytes % kPanelBytes == 0;
}

struct TiledOperand {
  int depth = 0;
  int panels = 0;              // That one block multiplies.
  int slots = 0;               // That one tile fills.
  int gates = 0;               // A panel of its weights has this many rows for each unit.
  int first_gate = 0;          // In the matrix.
  int shared_gates = 0;        // They come first, here and among the banks.
  int own_bank = 0;            // Of its first gate that is not shared.
  int column = 0;              // In backward, where it starts in a row of gradients.
  int slices = 0;              // Tensor instructions along the depth.
  int first_scales = 0;        // In the int8 form, the constant that has its first gate's scales.
  int weight_panel_bytes = 0;  // That go with one panel of the operand.
  int weights_at = 0;          // Among the weights of a column tile.
};

struct TiledGeometry {
  int width = 0;
  int rows = 0;  // Of a tile.
  int team_warps = 0;
  int threads = 0;
  int registers = 0;  // For a thread of a team.
  int column_tiles = 0;
  int padded_units = 0;
  int run = 0;   // Neighbouring units that a thread has.
  int runs = 0;  // That it has in each of its rows.

  // A bank is one sum for each unit and sequence of the tile. The shared gates' come first, and
  // that of the first state's gradient follows the gates'. Those for the cluster's other blocks
  // come last.
  int shared_banks = 0;
  int gate_banks = 0;
  int banks = 0;
  int sums = 0;  // For a thread.
  TiledOperand operand[kTiledOperands] = {};
  int slot_slices = 0;
  int constants = 0;     // The cell's, and then any scales of the weights.
  int weight_bytes = 0;  // Of a column tile.

  // Shared memory holds the ring, then any held weights, inboxes, kept states, ranges and
  // constants, and the barriers.
  int operand_panel_bytes = 0;
  int slot_bytes = 0;
  int held_at = 0;
  int team_inbox_bytes = 0;
  int inboxes_at = 0;
  int kept_tile_bytes = 0;
  int kept_at = 0;
  int range_bytes = 0;  // For each slot.
  int ranges_at = 0;
  int team_constants_bytes = 0;
  int constants_at = 0;
  int barriers_at = 0;
  int shared_bytes = 0;
};

// With `wgmma`, the warps that serve the teams hand most of their registers to them.
constexpr int service_registers(int team_warpgroups) { return team_warpgroups <= 2 ? 40 : 32; }

constexpr int team_registers(const TeamTiling& team) {
  const int warpgroups = team.teams * team.warpgroups;
  if (warpgroups == 1) return 255;
  const int even_share = 512 / (warpgroups + 1) / 8 * 8;
  if (!team.warpgroup_mma) return even_share;
  return (even_share * (warpgroups + 1) - service_registers(warpgroups)) / warpgroups / 8 * 8;
}

constexpr void lay_out_operands(TiledGeometry& g, const cells::CellShape& shape,
                                const Tiling& tiling) {
  const int element_bytes = operand_value_bytes(tiling.arithmetic);
  const cells::Declaration& cell = *shape.cell;
  const cells::Stage& stage = cell.stages[0];
  if (!tiling.backward || tiling.light_tape) {
    g.shared_banks = shared_gates(cell);
    g.banks = cell.projected_gates() + stage.received.size - g.shared_banks;
    g.operand[kInputOperand] = {.depth = tiling.input,
                                .gates = cell.projected_gates(),
                                .shared_gates = g.shared_banks,
                                .own_bank = g.shared_banks};
    g.operand[kStateOperand] = {.depth = g.width,
                                .gates = stage.received.size,
                                .first_gate = stage.first_gate,
                                .shared_gates = g.shared_banks,
                                .own_bank = cell.projected_gates()};
  }
  g.gate_banks = g.banks;
  const int parts = depth_parts(tiling);
  if (tiling.backward) {
    const RowLayout row = gpu_row_layout(shape, element_bytes, tiling.light_tape);
    int index = kGradientOperand;
    for_each_gradient_run(stage, [&](int first, int count) {
      g.operand[index++] = {.depth = count * g.width,
                            .gates = parts,
                            .first_gate = stage.first_gate + first,
                            .own_bank = g.banks,
                            .column = row.gradient[stage.received[first]]};
    });
    g.banks += parts;
  }
  g.slot_slices = tiling.team.slot_panels * kPanelSlices;
  g.constants = cell.constants.size;
  for (TiledOperand& operand : g.operand) {
    operand.panels = ceil_div(operand.depth * element_bytes, parts * kPanelBytes);
    operand.slices =
        smaller(ceil_div(operand.depth * element_bytes, kMmaBytes), operand.panels * kPanelSlices);
    operand.first_scales = g.constants;
    if (tiling.arithmetic == Arithmetic::int8) g.constants += operand.gates;
    operand.weight_panel_bytes = operand.gates * tiling.team.units * kPanelBytes;
    operand.weights_at = g.weight_bytes;
    g.weight_bytes += operand.panels * operand.weight_panel_bytes;
    operand.slots = ceil_div(operand.panels, tiling.team.slot_panels);
  }
}

constexpr TiledGeometry tiled_geometry(const cells::CellShape& shape, const Tiling& tiling) {
  const TeamTiling& team = tiling.team;
  const int vector = vector_values(tiling.arithmetic);
  TiledGeometry g;
  g.width = shape.widths[shape.cell->stages[0].width];
  g.rows = kSlabRows * team.slabs * team.warpgroups;
  g.team_warps = 4 * team.warpgroups;
  g.threads = kWarpgroupThreads * (1 + team.teams * team.warpgroups);
  g.registers = team_registers(team);
  g.column_tiles = round_up(ceil_div(g.width, team.units), tiling.blocks);
  g.padded_units = g.column_tiles * team.units;
  g.run = team.units % (4 * vector) == 0 && tiling.arithmetic != Arithmetic::scaled ? vector : 4;
  g.runs = team.units / (4 * g.run);
  lay_out_operands(g, shape, tiling);
  g.sums = team.slabs * g.banks * team.units / 2;

  g.operand_panel_bytes = g.rows * kPanelBytes;
  int streamed = 0;
  for (const TiledOperand& operand : g.operand)
    streamed = larger(streamed, operand.weight_panel_bytes);
  g.slot_bytes = team.slot_panels * (g.operand_panel_bytes + (team.holds_weights ? 0 : streamed));
  g.held_at = team.slots * g.slot_bytes;
  g.kept_tile_bytes = team.kept_states * g.rows * team.units * 4;
  g.team_inbox_bytes = (depth_parts(tiling) - 1) * g.rows * team.units * 4;
  g.inboxes_at = g.held_at + (team.holds_weights ? g.weight_bytes : 0);
  g.kept_at = g.inboxes_at + team.teams * g.team_inbox_bytes;
  g.ranges_at = g.kept_at + team.kept_tiles * g.kept_tile_bytes;
  // A warp copies 32 vectors at a time.
  if (has_ranges(tiling.arithmetic)) g.range_bytes = round_up(4 * g.rows, 32 * kVectorBytes);
  g.constants_at = g.ranges_at + team.slots * g.range_bytes;
  // Those forms need their constants after the product, where no wait for L2 would be hidden.
  if (has_ranges(tiling.arithmetic)) g.team_constants_bytes = g.constants * team.units * 4;
  g.barriers_at = g.constants_at + team.teams * g.team_constants_bytes;
  g.shared_bytes = g.barriers_at + kMbarriers * kMbarrierBytes;
  return g;
}

// The tensor cores give a thread two of every eight columns. The weights' rows are ordered so that
// those columns are runs of neighbouring units, which move to and from memory as vectors.
constexpr int unit_of_column(int column, int run) {
  const int within = column % (4 * run);
  return column - within + within % 8 / 2 * run + within / 8 * 2 + within % 2;
}

// Where a vector lies in a panel. The swizzle spreads a column of vectors over all memory banks.
constexpr int swizzled(int row, int vector) {
  return row * kPanelBytes + (vector ^ (row % kPanelVectors)) * kVectorBytes;
}

}  // namespace rondo::cuda
