#include "cpu/plan/planner.h"

#include <cmath>

#include "base/system.h"
#include "stack/wavefronts.h"

namespace rondo::cpu {
namespace {

// One core of an AMD Zen 3 at 3 GHz. The ranking depends on their ratios, which other cores share.
constexpr double kVectorsPerUs = 5400;                       // Fused multiply-adds.
constexpr double kBytesPerUs[] = {160e3, 90e3, 45e3, 15e3};  // From L1, L2, L3 and memory.
constexpr double kGateUs = 0.004;                            // For a vector of one gate.
constexpr double kStepUs = 0.04;
constexpr double kBarrierUs = 0.45;
constexpr double kBarrierMemberUs = 0.04;
// Starting the threads, where the cores lie far apart. They wait longer for weights that another
// core has only just packed.
constexpr double kForkUs = 4.0;
constexpr double kFrozenForkUs = 2.0;
constexpr double kForkThreadUs = 0.15;
// A call ends with its slowest thread, so more threads must promise more than a small gain.
constexpr double kStragglerShare = 0.01;
constexpr int64_t kLongestChunk = 1024;
constexpr int64_t kBackwardRows = 1024;
constexpr int64_t kMostSequencesPerThread = 256;
// A call can be interrupted between chunks. These multiplications take one core under a second.
constexpr double kMostProductsPerChunk = 2e10;

double read_us(double bytes, double working_set, int threads) {
  static const std::array<int64_t, 3> cache_bytes{system::cache_bytes(1), system::cache_bytes(2),
                                                  system::cache_bytes(3)};
  // Every other step reads the weights last to first, so a cache's worth of a larger set still
  // hits.
  const auto share_in = [&](double capacity) { return std::min(1., 0.8 * capacity / working_set); };
  const double l1 = working_set < 0.8 * static_cast<double>(cache_bytes[0]) ? 1 : 0;
  const double l2 = share_in(static_cast<double>(cache_bytes[1]));
  const double l3 = std::max(l2, share_in(static_cast<double>(cache_bytes[2]) / threads));
  return bytes * (l1 / kBytesPerUs[0] + (l2 - l1) / kBytesPerUs[1] + (l3 - l2) / kBytesPerUs[2] +
                  (1 - l3) / kBytesPerUs[3]);
}

double arithmetic_us(const Kernels& kernels, const Packing& packing, int parts, double rows,
                     double weights) {
  if (packing.dtype == DType::int8) {
    rows = kernels.has_tiles ? std::min(rows / 2, 0.5 + rows / 12) : 0.25 + rows / 2;
  }
  // AMX takes 16 rows at once; this is what they cost in rows of fused multiply-adds.
  if (parts > 0 && kernels.has_tiles) {
    rows = parts == 1 ? 2 * std::ceil(rows / 16) : 8 + 12 * std::ceil(rows / 16);
  }
  return rows * weights / kernels.lanes / kVectorsPerUs;
}

double fork_us(const Problem& problem, const Load& load, int threads) {
  if (threads == 1) return 0;
  return ((problem.frozen ? kFrozenForkUs : kForkUs) + kForkThreadUs * threads) / load.fused_layers;
}

void predict(const Problem& problem, const Load& load, Split& split) {
  const StackShape& stack = problem.stack;
  const cells::Declaration& cell = stack.cell();
  const Kernels& kernels = kernels_of(problem);
  const Packing packing = packing_of(problem);
  const auto units_of = [&](int64_t width) {
    return static_cast<double>(std::min(round_up(width, kernels.lanes),
                                        round_up(ceil_div(width, split.members), kernels.panel())));
  };
  const auto rows = static_cast<double>(ceil_div(problem.batch, split.tiles));
  const auto steps = static_cast<double>(load.steps);
  const auto element = static_cast<double>(size_of(packing.dtype));
  // Of one member, in a step: its weights, the values that it finishes, and those that it fetches.
  double recurrent = 0, finished = 0, fetched = 0;
  for (int stage = 0; stage < cell.stages.size; ++stage) {
    const int64_t gates = cell.stages[stage].received.size;
    const double columns = units_of(stack.stage_width(stage)) * static_cast<double>(gates);
    if (cell.multiplies(stage))
      recurrent += columns * static_cast<double>(stack.operand_width(stage));
    finished += rows * std::max(columns, units_of(stack.stage_width(stage)));
    fetched += rows * static_cast<double>(problem.pass == Pass::forward
                                              ? stack.operand_width(stage)
                                              : gates * stack.stage_width(stage));
  }
  const double projected = problem.pass == Pass::forward
                               ? units_of(stack.projected_width()) *
                                     static_cast<double>(cell.projected_gates() * load.input)
                               : 0;
  // A single step reads every layer's weights in turn.
  const double working_set =
      element *
      (load.steps == 1 ? (recurrent + projected) * static_cast<double>(stack.layers) : recurrent);
  const double arithmetic =
      steps * arithmetic_us(kernels, packing, state_parts(packing), rows, recurrent);
  const double memory = steps * read_us(recurrent * element, working_set, split.threads());
  const int parts = input_parts(problem, packing, problem.steps, load.input);
  const double input =
      std::max(arithmetic_us(kernels, packing, parts, steps * rows, projected),
               read_us(projected * element, std::max(working_set, 1.), split.threads()));
  const double gates = steps * (kStepUs + finished / kernels.lanes * kGateUs);
  // After a barrier, a member fetches the others' values a few cache lines at a time.
  const double barriers =
      split.members == 1
          ? 0
          : steps * (cell.stages.size * (kBarrierUs + kBarrierMemberUs * split.members) +
                     fetched / 16 * 0.008);
  const double product = std::max(arithmetic, memory) + 0.15 * std::min(arithmetic, memory);
  split.predicted_us = ceil_div(load.segments, split.side_by_side) *
                           (product + input + gates + barriers) *
                           (1 + kStragglerShare * (split.threads() - 1)) +
                       fork_us(problem, load, split.threads());
  const double largest = std::max({arithmetic + input, memory, gates, barriers});
  split.bound = largest == memory     ? "weight bytes"
                : largest == gates    ? "gates"
                : largest == barriers ? "barriers"
                                      : "arithmetic";
}

template <class Visit>
void for_each_split(const Problem& problem, const Load& load, const Visit& visit) {
  const int64_t most_members =
      is_tiny(problem) ? 1
                       : ceil_div(problem.stack.cell_shape().widest(), kernels_of(problem).panel());
  // Counts grow by about a half, and end at all the threads that are left.
  const auto next = [](int count, int most) {
    return count == most ? most + 1 : std::min(most, count + (count + 1) / 2);
  };
  for (int segments = 1; segments <= std::min(load.segments, problem.threads); ++segments) {
    if (load.segments % segments != 0) continue;
    const int tiles_limit =
        static_cast<int>(std::min<int64_t>(problem.threads / segments, problem.batch));
    for (int tiles = 1; tiles <= tiles_limit; tiles += std::max(1, tiles / 8)) {
      const int members_limit =
          static_cast<int>(std::min<int64_t>(problem.threads / segments / tiles, most_members));
      for (int members = 1; members <= members_limit; members = next(members, members_limit)) {
        Split split{segments, tiles, members};
        predict(problem, load, split);
        visit(split);
      }
    }
  }
}

int64_t steps_between_interruptions(const Problem& problem) {
  const StackShape& stack = problem.stack;
  const auto width = static_cast<double>(stack.cell_shape().widest());
  const double weights = width *
                         std::max(stack.cell().projected_gates(), stack.cell().stages.size) *
                         (width + static_cast<double>(stack.widest_input())) *
                         static_cast<double>(streams_chunks(problem) ? stack.layers : 2);
  // With few sequences, reading the weights takes as long as about eight would.
  const auto sequences =
      static_cast<double>(std::clamp<int64_t>(problem.batch, 8, kMostSequencesPerThread));
  return static_cast<int64_t>(
      std::clamp<double>(kMostProductsPerChunk / (weights * sequences), 1, kLongestChunk));
}

}  // namespace

Problem widest_part(Problem problem) {
  const int64_t parts = ceil_div(problem.batch, kMostSequencesPerThread * problem.threads);
  problem.batch = ceil_div(problem.batch, parts);
  return problem;
}

Load load_of(const Problem& problem, const Schedule& schedule, int64_t segments) {
  const bool fused = schedule.order == LayerOrder::fused;
  return {.segments = fused ? 1 : static_cast<int>(segments),
          .steps = std::min(schedule.chunk_steps, problem.steps),
          .input = problem.stack.widest_input(),
          .fused_layers = fused ? static_cast<int>(wavefront_size(problem, schedule)) : 1};
}

Split best_split(const Problem& problem, const Load& load) {
  Split best;
  if (problem.threads == 1) return best;
  best.predicted_us = HUGE_VAL;
  for_each_split(problem, load, [&](const Split& split) {
    if (split.predicted_us < best.predicted_us) best = split;
  });
  return best;
}

std::vector<Split> ranked_splits(const Problem& problem, const Load& load) {
  std::vector<Split> splits;
  for_each_split(problem, load, [&](const Split& split) { splits.push_back(split); });
  std::ranges::stable_sort(splits, {}, &Split::predicted_us);
  return splits;
}

Schedule best_schedule(const Problem& problem) {
  const StackShape& stack = problem.stack;
  const int64_t steps = problem.steps;
  // A chunk's tape and gradients should still be in the cache for the weights' gradients.
  if (problem.pass == Pass::backward) return {ceil_div(kBackwardRows, problem.batch)};
  // A chunk between two layers should stay in the shared cache.
  const int64_t row = problem.batch * stack.cell_shape().widest();
  const Schedule sequential{std::min(std::max<int64_t>((int64_t{1} << 20) / row, 16),
                                     steps_between_interruptions(problem)),
                            streams_chunks(problem) ? LayerOrder::fused : LayerOrder::in_turn};
  const int layers = static_cast<int>(stack.layers);
  if (problem.threads == 1 || layers == 1 || layers > kMaxSegments || stack.chains() > 1 ||
      steps < 32) {
    return sequential;
  }
  const int64_t chunk = std::min(
      sequential.chunk_steps, std::max(ceil_div(steps, 16), ceil_div(int64_t{48}, problem.batch)));
  const int64_t input = stack.widest_input();
  const double overlapped_us = best_split(problem, {layers, chunk, input}).predicted_us *
                               static_cast<double>(ceil_div(steps, chunk) + layers - 1);
  const double sequential_us = best_split(problem, {1, steps, input}).predicted_us * layers;
  return overlapped_us < sequential_us ? Schedule{chunk, LayerOrder::overlapped} : sequential;
}

}  // namespace rondo::cpu
