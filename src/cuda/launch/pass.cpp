// Cuts a pass into chunks, and hands each wavefront to the tier that was chosen.
#include "cuda/launch/pass.h"

#include "cuda/kernels/tiled/geometry.h"
#include "cuda/launch/tiers.h"
#include "stack/tape.h"

namespace rondo::cuda {
namespace {

// A card that drives a display ends launches after about two seconds.
constexpr int64_t kLongestChunk = 2048;
// The projected, scaled or rounded input of a chunk is the bulk of the workspace.
constexpr int64_t kLargestProjection = int64_t{512} << 20;

// Training keeps its projected input, or its rows of gradients, for a window of the steps at a
// time. That holds the workspace to a share of the tape, for a few more launches.
int64_t count_windows(const Setting& setting) {
  constexpr int64_t kSmallBytes = int64_t{16} << 20, kShortestWindow = 160;
  const Problem& problem = setting.problem;
  const bool forward = problem.pass == Pass::forward;
  const int64_t layers = setting.chosen->candidate.overlap_steps > 0 ? problem.stack.layers : 1;
  const int64_t bytes = layers * problem.steps * problem.batch *
                        (forward ? setting.row.projected : setting.row.gradients) *
                        size_of(problem.dtype);
  if (problem.stack.chains() > 1 || bytes < kSmallBytes) return 1;
  // Backward also needs room to sum the weights' gradients, so its windows are smaller.
  const int64_t share = forward ? 5 : 8;
  const int64_t large_bytes = int64_t{forward ? 192 : 80} << 20;
  const int64_t wanted = ceil_div(bytes * share, TapeLayout(problem).bytes);
  return std::max<int64_t>(std::min(wanted, problem.steps / kShortestWindow),
                           bytes > large_bytes ? 3 : 1);
}

Schedule schedule_of(const Setting& setting) {
  const Problem& problem = setting.problem;
  const bool backward = problem.pass == Pass::backward;
  const bool projects = is_projected(setting.tiling()) && problem.stack.has_input_matrix();
  int64_t steps = kLongestChunk;
  if (projects) {
    const int64_t step_bytes = problem.batch * setting.row.projected * size_of(problem.dtype);
    steps = std::clamp<int64_t>(kLargestProjection / step_bytes, 4, steps);
  }
  if (has_ranges(setting.tiling().arithmetic)) {
    const int64_t step_bytes = problem.batch * problem.stack.widest_input() * size_of(DType::f16);
    steps = std::clamp<int64_t>(kLargestProjection / step_bytes, 1, steps);
  }
  const int64_t windows = backward || (projects && problem.train) ? count_windows(setting) : 1;
  const int overlap_steps = setting.chosen->candidate.overlap_steps;
  if (overlap_steps == 0) return {std::min(steps, ceil_div(problem.steps, windows))};
  // Chunks of even length leave no short last wavefront.
  const int64_t chunks = ceil_div(problem.steps, std::min<int64_t>(steps, overlap_steps));
  return {ceil_div(problem.steps, chunks), LayerOrder::overlapped, ceil_div(chunks, windows)};
}

class GpuPlan final : public RecurrencePlan {
 public:
  GpuPlan(Gpu& gpu, const Problem& problem, const PlanChoice& choice)
      : setting_{gpu, problem, row_layout(problem), view_slots(problem.cell()),
                 choose(gpu, task_on(&gpu, choice, problem), choice)} {
    schedule = schedule_of(setting_);
    if (setting_.tiling().tier == Tier::tiled) schedule.sequences_per_total = kSlabRows;
  }

  void run(Call& call, const SharedValues& shared,
           std::span<ForwardSegment> wavefront) const override {
    run_tier(call, shared, wavefront);
  }
  void run(Call& call, const SharedValues& shared,
           std::span<BackwardSegment> wavefront) const override {
    run_tier(call, shared, wavefront);
  }

 private:
  template <class SegmentType>
  void run_tier(Call& call, const SharedValues& shared, std::span<SegmentType> wavefront) const {
    if (!call.arena.measuring()) setting_.gpu.raise_timeout();
    const Tier tier = setting_.tiling().tier;
    const size_t together = setting_.tiling().segments;
    for (size_t first = 0; first < wavefront.size(); first += together) {
      const Arena::Scope scope(call.arena);
      const auto some = wavefront.subspan(first, std::min(together, wavefront.size() - first));
      if (is_resident(tier)) {
        run_resident(call, setting_, shared, some);
      } else if (tier == Tier::tiled) {
        run_tiled(call, setting_, shared, some);
      } else {
        run_stepwise(call, setting_, shared, some[0]);
      }
    }
  }

  Setting setting_;
};

}  // namespace

std::unique_ptr<const RecurrencePlan> plan_recurrence(Gpu& gpu, const Problem& problem,
                                                      const PlanChoice& choice) {
  return std::make_unique<GpuPlan>(gpu, problem, choice);
}

}  // namespace rondo::cuda
