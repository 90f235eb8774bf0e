// The tiled tier's part of the cost model. Its loads, products and cells overlap, so a round takes
// about as long as the slowest of them, or as the chain from one step to the next.
#include <algorithm>
#include <cmath>

#include "cuda/plan/cost_model.h"
#include "cuda/plan/tiled_tier.h"

namespace rondo::cuda {

namespace {

// These give the model its shape. They were fitted to about 900 plans on an H100, and the terms in
// cost_model.h scale what follows from them. Times are in clocks.
constexpr double kSlotClocks = 39;           // To wait for a slot and release it.
constexpr double kInstructionClocks = 3.8;   // To issue a tensor instruction.
constexpr double kTurnClocks = 370;          // To hand the tensor cores to the next team.
constexpr double kLandedBytesPerClock = 71;  // Into one block.
constexpr double kCopyLatency = 640;
// A ring of a few panels cannot bridge the delays beside the traffic of a tape.
constexpr int kShortRingBytes = 40 << 10;
constexpr double kShortRingFactor = 1.1;
// Backward's instructions are too narrow to hide the wait for each slot.
constexpr double kBackwardSlotFactor = 2.2;
// From a tile's last store to the next one's first panel.
constexpr double kExchangeLatency = 3700;
// Unless the block hurries, its fence also waits for a tape.
constexpr double kTapeFenceLatency = 520;
// If it does hurry, the loads of a second team in backward delay the first.
constexpr double kRivalLoadsLatency = 1300;
constexpr double kCellStartClocks = 70;
// A cluster that splits the depth swaps its sums. With several tiles each, its blocks also hold
// each other up, by this much for each doubling of their number (H200).
constexpr double kSwapLatency = 400;
constexpr double kSwappedBytesPerClock = 32;
constexpr double kSplitFactor = 1.08;
constexpr double kCacheBytesPerClock = 42;  // From L2, for each multiprocessor.
// Rows that end within a pair of sectors, or even within a vector, take more accesses.
constexpr double kSplitSectorsFactor = 1.1;
constexpr double kSplitVectorFactor = 1.4;
constexpr double kCarriedBytes = 17;  // What L2 is charged for a unit of a state that waits in it.
// What the way from one step to the next takes of its product, and of each other team's cell.
constexpr double kAwaitedShare = 0.42;
constexpr double kRivalShare = 0.14;
// Blocks with fewer tiles in one round start on the next. This much of their idle time remains.
constexpr double kUnevenShare = 0.1;
// For one unit of one sequence in inference, training and backward: when other teams keep the
// multiprocessor busy, and when one warpgroup works alone.
constexpr double kUnitClocks[] = {0.28, 0.61, 1.2};
constexpr double kLoneUnitClocks[] = {0.43, 0.7, 1.3};
// Runs shorter than a vector take more instructions, and use only part of each cache line.
constexpr double kNarrowRunFactor = 2.1;
constexpr double kWideBackwardFactor = 1.5;  // Its runs of f32 are half as many units.
// Backward waits this much longer for the runs that it cannot fetch ahead.
constexpr double kLateRunFactor = 2.1;
// The int8 form puts the input's sums aside between its two products, and scales both before the
// cell. Then it waits for the rows' maxima.
constexpr double kMaximaClocks = 125;  // For each column tile.
constexpr double kLockstepFactor = 2;  // That keeps its blocks in step, so all ask L2 at once.
constexpr double kKeepingClocks = 500;
constexpr double kScalingFactor = 2;
// The scaled form stops between its two products too, and scales their sums.
constexpr double kHandOverClocks = 590;
constexpr double kScaledInputFactor = 2;
constexpr double kUnscalingFactor = 2.5;
constexpr double kStreamedFactor = 0.75;  // Memory serves the weights' long runs faster than rows.
// A projected input hides no part of the exchange, as a folded one does.
constexpr double kProjectedFactor = 1.2;
// The higher it is, the more perfectly different kinds of work overlap.
constexpr double kOverlap = 4;

struct Bound {
  double Counts::*term;
  double clocks;
};

// A little more than the largest value, and the more so the nearer the others come to it.
double overlapped(std::initializer_list<double> values) {
  double sum = 0;
  for (const double value : values) sum += std::pow(value, kOverlap);
  return std::pow(sum, 1 / kOverlap);
}

// What one operand of a tile costs its block, in clocks, and the bytes that it takes from L2.
struct OperandCost {
  double product = 0;
  double load = 0;
  double fetched_bytes = 0;

  double time() const { return overlapped({product, load}); }
};

OperandCost cost_of(const TiledOperand& operand, const Task& task, const GpuLimits& limits,
                    const Tiling& tiling, const TiledGeometry& g) {
  const TeamTiling& team = tiling.team;
  const double slices = operand.slices;
  const double slots = ceil_div(operand.panels, team.slot_panels);
  const double columns = operand.gates * team.units;
  const double per_slab = team.warpgroup_mma ? std::max(columns / 2, 16 + columns / 4)
                                             : (columns + 32) * rates_of(limits).mma_slowdown;
  const double issuing = slots * kSlotClocks * (task.backward ? kBackwardSlotFactor : 1) +
                         slices * team.slabs * kInstructionClocks;
  const double rows = slices * kMmaBytes * std::min(g.rows, task.batch);
  const double weights = team.holds_weights ? 0 : operand.panels * operand.weight_panel_bytes;
  const double landing = (operand.panels * g.operand_panel_bytes + weights) / kLandedBytesPerClock;
  return {overlapped({slices * per_slab * g.rows / kSlabRows, issuing}),
          overlapped({landing, slots * kCopyLatency / (team.slots - 1)}),
          rows / operand_sharers(tiling) + weights};
}

void count_layers(const Task& task, const GpuLimits& limits, const Tiling& tiling, double layers,
                  Counts& counts) {
  const TeamTiling& team = tiling.team;
  const TiledGeometry g = tiled_geometry(task.shape(), tiling);
  OperandCost all;
  double operands = 0;
  for (const TiledOperand& operand : g.operand) {
    const OperandCost cost = cost_of(operand, task, limits, tiling, g);
    all = {all.product + cost.product, all.load + cost.load,
           all.fetched_bytes + cost.fetched_bytes};
    operands += cost.time();
  }
  const bool is_int8 = tiling.arithmetic == Arithmetic::int8;
  const bool is_scaled = tiling.arithmetic == Arithmetic::scaled;
  const double multiply = kTurnClocks +
                          (is_int8     ? kKeepingClocks
                           : is_scaled ? kHandOverClocks
                                       : 0) +
                          operands;
  const int pass = task.backward ? 2 : task.train ? 1 : 0;
  const bool is_narrow = g.run * task.element_bytes() < kVectorBytes;
  const double late_runs = task.backward ? 1 - team.runs_ahead / (2. * team.slabs * g.runs) : 0;
  const double units = g.rows * team.units * std::pow(kLateRunFactor, late_runs) *
                       (is_narrow && pass > 0 ? kNarrowRunFactor : 1) *
                       (task.backward && task.element_bytes() == 4 ? kWideBackwardFactor : 1) *
                       (is_int8     ? kScalingFactor
                        : is_scaled ? kUnscalingFactor
                                    : 1);
  const double cell =
      units * (kUnitClocks[pass] + (task.backward && task.light_tape ? kUnitClocks[0] / 2 : 0));
  const double swap =
      team.splits_depth ? kSwapLatency + g.team_inbox_bytes / kSwappedBytesPerClock : 0;
  const double cell_alone = kCellStartClocks + swap +
                            (is_int8 && task.steps > 1 ? kMaximaClocks * g.column_tiles : 0) +
                            std::max(cell, units / team.warpgroups * kLoneUnitClocks[pass]);

  const double tiles = 1. * ceil_div(task.batch, g.rows) * task.chains * g.column_tiles;
  const double share = tiles / tiled_blocks(tiling, g, limits, task.chains, task.batch);
  const double turns = share + (std::ceil(share) - share) *
                                   (task.steps > 1 && team.kept_tiles == 0 ? kUnevenShare : 1);
  const double awaited = task.backward || team.teams < share
                             ? multiply
                             : cost_of(g.operand[kStateOperand], task, limits, tiling, g).time();
  const double rivals = std::min<double>(turns, team.teams) - 1;
  const double fence = !team.hurries                 ? (task.train ? kTapeFenceLatency : 0)
                       : task.backward && rivals > 0 ? kRivalLoadsLatency
                                                     : 0;
  const double chain = (task.steps > 1 ? kExchangeLatency + fence : 0) + kAwaitedShare * awaited +
                       cell_alone * (1 + kRivalShare * rivals);

  const double sequences = 1. * task.batch * task.chains;
  const double streamed =
      sequences * g.width * unit_accesses(task, tiling.input > 0) * task.element_bytes();
  const double through_l2 =
      tiles * all.fetched_bytes * (is_int8 && !team.holds_weights ? kLockstepFactor : 1) +
      streamed * (is_narrow ? kNarrowRunFactor : 1) +
      sequences * g.width * (team.kept_tiles > 0 ? 0 : kCarriedBytes * carried_states(task));
  // Weights that L2 cannot keep come from memory in every round.
  const double weights = 1. * task.chains * g.column_tiles * g.weight_bytes;
  const double uncached =
      team.holds_weights ? 0 : kStreamedFactor * std::max(0., weights - kCachedWeightBytes);
  const int row_bytes = g.width * task.element_bytes();
  const double misaligned = row_bytes % kVectorBytes != 0 ? kSplitVectorFactor
                            : row_bytes % 64 != 0         ? kSplitSectorsFactor
                                                          : 1;
  const double inputs = sequences * tiling.input * operand_value_bytes(tiling.arithmetic);
  const std::initializer_list<Bound> bounds{
      {all.load > all.product ? &Counts::tiled_loads : &Counts::tiled_products, turns * multiply},
      {&Counts::tiled_cells, turns * std::max(cell, (multiply + cell_alone) / team.teams)},
      {&Counts::tiled_waits, chain},
      {&Counts::tiled_cache, through_l2 / (kCacheBytesPerClock * limits.multiprocessors)},
      {&Counts::tiled_memory, memory_clocks(limits, streamed + inputs + uncached)}};
  double sum = 0;
  for (const Bound& bound : bounds) sum += std::pow(bound.clocks, kOverlap);
  const bool starves = task.train && !team.hurries && team.slots * g.slot_bytes <= kShortRingBytes;
  const double coupled = team.hurries ? 1 : std::pow(kSplitFactor, std::log2(depth_parts(tiling)));
  const double rounds = layers * coupled * (is_projected(tiling) ? kProjectedFactor : 1) *
                        (starves ? kShortRingFactor : 1) * (task.steps + (task.backward ? 0.7 : 0));
  for (const Bound& bound : bounds) {
    counts.*bound.term +=
        rounds * std::pow(sum, 1 / kOverlap) * std::pow(bound.clocks, kOverlap) / sum * misaligned;
  }
  counts.tiled_launches += layers * (is_scaled ? 1.4 : 1);
  // Two forms convert all inputs, the weights and the first states.
  const double set_up =
      is_int8     ? 2.5 * task.steps * inputs + 5 * weights + 4 * sequences * g.width
      : is_scaled ? kScaledInputFactor * task.steps * inputs + 5 * weights + 6 * sequences * g.width
                  : 2 * weights;
  counts.tiled_set_up += layers * memory_clocks(limits, set_up);
}

}  // namespace

Counts count_tiled_work(const Task& task, const GpuLimits& limits, const Tiling& tiling) {
  Counts counts;
  count_layers(task, limits, tiling_for_input(tiling, task.first_input), 1, counts);
  if (is_projected(tiling)) count_projection(task, limits, task.steps, 1, counts);
  if (task.layers == 1) return counts;
  count_layers(task, limits, tiling_for_input(tiling, task.chains * task.stage_width(0)),
               task.layers - 1, counts);
  return counts;
}

}  // namespace rondo::cuda
