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
// In training, a step also waits for the tape of each other team, and a team that has no tile only
// takes registers (H200).
constexpr double kRivalTapeLatency = 1000;
constexpr double kIdleTeamLatency = 100;
// If a block does hurry, the loads of a second team in backward delay the first.
constexpr double kRivalLoadsLatency = 1300;
constexpr double kCellStartClocks = 70;
// A cluster that splits the depth swaps its sums. Its blocks also hold each other's work up, by
// this much for each doubling of their number (H200).
constexpr double kSwapLatency = 400;
constexpr double kSwappedBytesPerClock = 32;
constexpr double kSplitDepthFactor = 1.07;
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
constexpr double kScaledTrainingFactor = 0.92;  // The tape's stores hide some of that (H200).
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

// The model of one tiling for one width of input. Times are clocks for one tile, or for one round.
class RoundCost {
 public:
  RoundCost(const Task& task, const GpuLimits& limits, const Tiling& tiling)
      : task_(task),
        limits_(limits),
        tiling_(tiling),
        team_(tiling.team),
        g_(tiled_geometry(task.shape(), tiling)),
        is_int8_(tiling.arithmetic == Arithmetic::int8),
        is_scaled_(tiling.arithmetic == Arithmetic::scaled),
        pass_(task.backward ? 2
              : task.train  ? 1
                            : 0),
        tiles_(1. * ceil_div(task.batch, g_.rows) * task.chains * g_.column_tiles),
        share_(tiles_ / tiled_blocks(tiling, g_, limits, task.chains, task.batch)),
        turns_(share_ + (std::ceil(share_) - share_) *
                            (task.steps > 1 && team_.kept_tiles == 0 ? kUnevenShare : 1)),
        cell_work_(count_cell_work()),
        multiply_(kTurnClocks + (is_int8_     ? kKeepingClocks
                                 : is_scaled_ ? kHandOverClocks
                                              : 0)) {
    for (const TiledOperand& operand : g_.operand) {
      const OperandCost cost = cost_of(operand, task, limits, tiling, g_);
      all_ = {all_.product + cost.product, all_.load + cost.load,
              all_.fetched_bytes + cost.fetched_bytes};
      multiply_ += cost.time();
    }
  }

  void count_layers(double layers, Counts& counts) const {
    const double coupled = std::pow(kSplitDepthFactor, std::log2(depth_parts(tiling_)));
    const std::initializer_list<Bound> bounds{
        {all_.load > all_.product ? &Counts::tiled_loads : &Counts::tiled_products,
         coupled * turns_ * multiply_},
        {&Counts::tiled_cells, turns_ * std::max(cell(), (multiply_ + cell_alone()) / team_.teams)},
        {&Counts::tiled_waits, chain()},
        {&Counts::tiled_cache,
         coupled * cache_bytes() / (kCacheBytesPerClock * limits_.multiprocessors)},
        {&Counts::tiled_memory, coupled * memory_clocks(limits_, memory_bytes())}};
    double sum = 0;
    for (const Bound& bound : bounds) sum += std::pow(bound.clocks, kOverlap);
    const double rounds = layers * (task_.steps + (task_.backward ? 0.7 : 0));
    const double clocks = rounds * slowdown() * std::pow(sum, 1 / kOverlap);
    for (const Bound& bound : bounds)
      counts.*bound.term += clocks * std::pow(bound.clocks, kOverlap) / sum;
    counts.tiled_launches += layers * (is_scaled_ ? 1.4 : 1);
    counts.tiled_set_up += layers * memory_clocks(limits_, set_up_bytes());
  }

 private:
  bool has_narrow_runs() const { return g_.run * task_.element_bytes() < kVectorBytes; }

  // A tile's units of all its sequences, weighted by how hard they are to run.
  double count_cell_work() const {
    const double late_runs =
        task_.backward ? 1 - team_.runs_ahead / (2. * team_.slabs * g_.runs) : 0;
    return g_.rows * team_.units * std::pow(kLateRunFactor, late_runs) *
           (has_narrow_runs() && task_.train ? kNarrowRunFactor : 1) *
           (task_.backward && task_.element_bytes() == 4 ? kWideBackwardFactor : 1) *
           (is_int8_     ? kScalingFactor
            : is_scaled_ ? kUnscalingFactor
                         : 1);
  }
  double cell() const {
    const bool recomputes = task_.backward && task_.light_tape;
    return cell_work_ * (kUnitClocks[pass_] + (recomputes ? kUnitClocks[0] / 2 : 0));
  }
  double cell_alone() const {
    const double swap =
        team_.splits_depth ? kSwapLatency + g_.team_inbox_bytes / kSwappedBytesPerClock : 0;
    const double maxima = is_int8_ && task_.steps > 1 ? kMaximaClocks * g_.column_tiles : 0;
    return kCellStartClocks + swap + maxima +
           std::max(cell(), cell_work_ / team_.warpgroups * kLoneUnitClocks[pass_]);
  }

  // The way from one step of a tile to the next.
  double chain() const {
    const double awaited =
        task_.backward || team_.teams < share_
            ? multiply_
            : cost_of(g_.operand[kStateOperand], task_, limits_, tiling_, g_).time();
    const double rivals = std::min<double>(turns_, team_.teams) - 1;
    const double fence = !team_.hurries                 ? (task_.train ? kTapeFenceLatency : 0)
                         : task_.backward && rivals > 0 ? kRivalLoadsLatency
                                                        : 0;
    const double idle_teams = std::max(0., team_.teams - std::ceil(share_));
    const double taping = task_.train && !task_.backward
                              ? kRivalTapeLatency * rivals + kIdleTeamLatency * idle_teams
                              : 0;
    return (task_.steps > 1 ? kExchangeLatency + fence : 0) + kAwaitedShare * awaited +
           cell_alone() * (1 + kRivalShare * rivals) + taping;
  }

  double sequences() const { return 1. * task_.batch * task_.chains; }
  double units() const { return sequences() * g_.width; }
  double streamed_bytes() const {
    return units() * unit_accesses(task_, tiling_.input > 0) * task_.element_bytes();
  }
  double input_bytes() const {
    return sequences() * tiling_.input * operand_value_bytes(tiling_.arithmetic);
  }
  double weight_bytes() const { return 1. * task_.chains * g_.column_tiles * g_.weight_bytes; }

  double cache_bytes() const {
    return tiles_ * all_.fetched_bytes * (is_int8_ && !team_.holds_weights ? kLockstepFactor : 1) +
           streamed_bytes() * (has_narrow_runs() ? kNarrowRunFactor : 1) +
           units() * (team_.kept_tiles > 0 ? 0 : kCarriedBytes * carried_states(task_));
  }
  // Weights that L2 cannot keep come from memory in every round.
  double memory_bytes() const {
    const double uncached =
        team_.holds_weights ? 0 : std::max(0., weight_bytes() - kCachedWeightBytes);
    return streamed_bytes() + input_bytes() + kStreamedFactor * uncached;
  }
  // Two forms convert all inputs, the weights and the first states.
  double set_up_bytes() const {
    const double inputs = task_.steps * input_bytes();
    if (is_int8_) return 2.5 * inputs + 5 * weight_bytes() + 4 * units();
    if (is_scaled_) return kScaledInputFactor * inputs + 5 * weight_bytes() + 6 * units();
    return 2 * weight_bytes();
  }

  double slowdown() const {
    const int row_bytes = g_.width * task_.element_bytes();
    const double misaligned = row_bytes % kVectorBytes != 0 ? kSplitVectorFactor
                              : row_bytes % 64 != 0         ? kSplitSectorsFactor
                                                            : 1;
    const bool starves =
        task_.train && !team_.hurries && team_.slots * g_.slot_bytes <= kShortRingBytes;
    return misaligned * (is_scaled_ && task_.train ? kScaledTrainingFactor : 1) *
           (is_projected(tiling_) ? kProjectedFactor : 1) * (starves ? kShortRingFactor : 1);
  }

  const Task& task_;
  const GpuLimits& limits_;
  const Tiling& tiling_;
  const TeamTiling& team_;
  TiledGeometry g_;
  bool is_int8_;
  bool is_scaled_;
  int pass_;  // Inference, training or backward.
  double tiles_;
  double share_;  // Of the tiles, for one block.
  double turns_;  // That share, with some of the time that a block idles.
  double cell_work_;
  double multiply_;
  OperandCost all_;
};

}  // namespace

Counts count_tiled_work(const Task& task, const GpuLimits& limits, const Tiling& tiling) {
  Counts counts;
  RoundCost(task, limits, tiling_for_input(tiling, task.first_input)).count_layers(1, counts);
  if (is_projected(tiling)) count_projection(task, limits, task.steps, 1, counts);
  if (task.layers == 1) return counts;
  RoundCost(task, limits, tiling_for_input(tiling, task.chains * task.stage_width(0)))
      .count_layers(task.layers - 1, counts);
  return counts;
}

}  // namespace rondo::cuda
