#include "cuda/launch/choice.h"

#include "base/system.h"
#include "cuda/backend.h"
#include "cuda/plan/tiled_tier.h"
#include "cuda/plan/tuning_file.h"

namespace rondo::cuda {
namespace {

std::string tuning_path() { return cache_folder() + "/tuning.json"; }

// Part of the tuning file's format.
std::string problem_text(const Task& task, const Gpu& gpu, const GpuLimits& limits) {
  return fmt::format(
      "{} sm_{}x{}: {} {} {} input={} hidden={} state={} layers={} directions={} batch={} "
      "steps={}{}{}{}",
      gpu.name(), limits.architecture, limits.multiprocessors, task.cell_name(),
      to_string(task.precision),
      task.backward ? "backward"
      : task.train  ? "train"
                    : "infer",
      task.first_input, task.projected_width(), task.operand_width(0), task.layers, task.chains,
      task.batch, task.steps,
      task.input != task.first_input ? fmt::format(" widest={}", task.input) : "",
      task.masked ? " masked" : "",
      task.int8_weights ? " int8"
      : task.light_tape ? " light"
                        : "");
}

// Empty if the task was never tuned on this kind of card.
std::string tuned_name(const Task& task, const Gpu* gpu, const GpuLimits& limits) {
  if (gpu == nullptr || cache_folder().empty()) return {};
  return read_tunings(tuning_path())[problem_text(task, *gpu, limits)];
}

void require_one_of(const char* what, const std::string& value,
                    std::initializer_list<std::string_view> allowed, const char* list) {
  if (value.empty() || std::ranges::find(allowed, value) != allowed.end()) return;
  fail("plan: {} \"{}\" is unknown; it must be {}", what, value, list);
}

// Keeps the candidates that `wanted` accepts, if there are any.
template <class Wanted>
void narrow(std::vector<Candidate>& candidates, const Wanted& wanted) {
  if (std::ranges::any_of(candidates, wanted)) std::erase_if(candidates, std::not_fn(wanted));
}

using ChoiceKey = std::tuple<Task, const Gpu*, int, std::string, std::string, std::string>;

Memo<ChoiceKey, Chosen>& chosen_plans() {
  static auto* plans = new Memo<ChoiceKey, Chosen>;
  return *plans;
}

// A card shares these with the stand-in that lists its kernels in the background.
Candidate first_choice(const Task& task, const GpuLimits& limits) {
  static auto* known = new Memo<std::pair<Task, GpuLimits>, Candidate>;
  return *known->get({task, limits}, [&] { return best_candidate(task, limits); });
}

std::atomic<int64_t> revision{0};

}  // namespace

GpuLimits limits_for(const Gpu* gpu, const PlanChoice& choice) {
  const std::string name =
      choice.gpu.empty() ? system::environment("RONDO_GPU_LIMITS") : choice.gpu;
  if (name.empty()) return gpu != nullptr ? gpu->limits() : named_limits("h100");
  return gpu != nullptr ? common_limits(gpu->limits(), named_limits(name)) : named_limits(name);
}

Task task_on(const Gpu* gpu, const PlanChoice& choice, Problem problem) {
  problem.tf32 = problem.tf32 && grants_tf32(limits_for(gpu, choice));
  Task task = task_of(problem);
  // The card itself decides, since the two passes may be held to different limits.
  const GpuLimits card = gpu != nullptr ? gpu->limits() : limits_for(gpu, choice);
  task.light_tape = repays_light_tape(task, problem.is_ragged(), card);
  return task;
}

Ranking rank(const Task& task, const Gpu* gpu, const PlanChoice& choice) {
  require_one_of("tier", choice.tier, {"block", "cluster", "grid", "tiled", "stepwise"},
                 "block, cluster, grid, tiled or stepwise");
  require_one_of("form", choice.form, {"fma", "mma", "int8", "scaled", "library"},
                 "fma, mma, int8 or scaled");
  if (choice.rank < 0) fail("plan: rank is {}; it must not be negative", choice.rank);
  const GpuLimits limits = limits_for(gpu, choice);
  const std::string tuned = tuned_name(task, gpu, limits);
  Ranking ranking{ranked_candidates(task, limits, tuned)};
  std::vector<Candidate>& candidates = ranking.candidates;
  narrow(candidates, [&](const Candidate& candidate) { return candidate.tier() == choice.tier; });
  narrow(candidates, [&](const Candidate& candidate) { return candidate.form() == choice.form; });
  if (tuned.empty()) return ranking;
  const auto winner = std::ranges::find(candidates, tuned, &Candidate::name);
  ranking.leader_is_tuned = winner != candidates.end();
  if (ranking.leader_is_tuned) std::rotate(candidates.begin(), winner, winner + 1);
  return ranking;
}

std::shared_ptr<const Chosen> choose(const Gpu& gpu, const Task& task, const PlanChoice& choice) {
  return chosen_plans().get({task, &gpu, choice.rank, choice.tier, choice.form, choice.gpu}, [&] {
    const GpuLimits limits = limits_for(&gpu, choice);
    const bool is_free = choice.rank == 0 && choice.tier.empty() && choice.form.empty() &&
                         tuned_name(task, &gpu, limits).empty();
    const std::vector<Candidate> candidates =
        is_free ? std::vector{first_choice(task, limits)} : rank(task, &gpu, choice).candidates;
    const Candidate& candidate = candidates[std::min<size_t>(choice.rank, candidates.size() - 1)];
    const bool resident = is_resident(candidate.tiling.tier);
    return Chosen{task, limits, candidate,
                  resident ? geometry(task.shape(), candidate.tiling) : Geometry()};
  });
}

int64_t tuning_revision() { return revision; }

void remember(const Task& task, const Gpu& gpu, const PlanChoice& choice,
              const Candidate& candidate) {
  if (cache_folder().empty()) fail("tune: there is no folder to store in; set RONDO_CACHE_DIR");
  store_tunings(tuning_path(),
                {{problem_text(task, gpu, limits_for(&gpu, choice)), candidate.name()}});
  chosen_plans().clear();
  ++revision;
}

}  // namespace rondo::cuda
