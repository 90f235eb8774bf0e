#include "cuda/plan/planner.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/fail.h"
#include "cuda/kernels/arguments.h"
#include "cuda/plan/cost_model.h"
#include "cuda/plan/tiled_tier.h"
#include "stack/operand_rounding.h"

namespace rondo::cuda {
namespace {

constexpr int kTiles[] = {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64};
constexpr int kWarps[] = {2, 4, 5, 6, 8, 10, 12, 16};
// Past these, no card holds a layer's weights, and the tilings' sizes would not fit an int.
constexpr int kWidestResident = 8192;
constexpr int kWidestFolded = 2048;
constexpr double kWorthTrying = 1.5;
constexpr int kNarrowestToGlance = 32;  // Narrower layers prefer few warps, and have few outlines.
// A block of these warps is seldom slower than the best one by more than this.
constexpr int kUsualWarps[] = {8};
constexpr double kMostGainFromWarps = 1.6;

struct Option {
  Placed placed;
  int overlap_steps = 0;
  double predicted_us = 0;

  bool is(std::string_view name) const {
    return !name.empty() && Candidate{placed.tiling, overlap_steps}.name() == name;
  }
};

// All that a tiling has but the inside of its blocks.
struct Outline {
  Tiling tiling;
  bool overlap = false;
};

class Search {
 public:
  Search(const Task& task, const GpuLimits& limits, std::string_view tuned)
      : task_(task), shape_(task.shape()), limits_(limits), tuned_(tuned) {}

  std::vector<Option> run(bool wants_only_best) {
    if (shape_.widest() > kWidestResident || task_.light_tape) return {};
    list_outlines();
    if (wants_only_best && shape_.widest() >= kNarrowestToGlance) drop_hopeless_outlines();
    for (const Outline& outline : outlines_) try_warps(outline, kWarps);
    return std::move(options_);
  }

 private:
  void list_outlines() {
    Tiling tiling{.backward = task_.backward};
    for (const bool tensor_cores : {false, true}) {
      if (tensor_cores && limits_.architecture < 80) break;
      tiling.arithmetic = !tensor_cores                        ? Arithmetic::fma
                          : task_.precision == Precision::f32  ? Arithmetic::tf32x3
                          : task_.precision == Precision::tf32 ? Arithmetic::tf32
                                                               : Arithmetic::half;
      for (const bool overlap : {false, true}) {
        if (overlap && !may_overlap()) break;
        tiling.segments = overlap ? task_.layers : segments_together();
        list_groups(tiling, overlap);
      }
    }
  }

  // A call waits for its plan, and most outlines show at one glance that they cannot win.
  void drop_hopeless_outlines() {
    std::vector<double> glances_us;  // 0 where the usual warps do not fit.
    double best_us = INFINITY;
    for (const Outline& outline : outlines_) {
      try_warps(outline, kUsualWarps);
      glances_us.push_back(options_.empty() ? 0 : options_[0].predicted_us);
      if (!options_.empty()) best_us = std::min(best_us, glances_us.back());
      options_.clear();
    }
    std::vector<Outline> hopeful;
    for (size_t i = 0; i < outlines_.size(); ++i) {
      if (glances_us[i] <= kMostGainFromWarps * best_us) hopeful.push_back(outlines_[i]);
    }
    outlines_ = std::move(hopeful);
  }

  // Chains that do not fit one launch are shared evenly among several.
  int segments_together() const {
    return ceil_div(task_.chains, ceil_div(task_.chains, most_launch_segments(task_.cell())));
  }

  bool may_overlap() const {
    return task_.chains == 1 && task_.layers > 1 &&
           task_.layers <= most_launch_segments(task_.cell()) && task_.steps >= 32;
  }

  // Takes each count of blocks that leaves none of them without units.
  void list_groups(Tiling tiling, bool overlap) {
    const int widest = shape_.widest();
    for (tiling.blocks = 1; tiling.blocks * tiling.segments <= limits_.multiprocessors;
         ++tiling.blocks) {
      if (ceil_div(widest, block_units(tiling, widest)) != tiling.blocks) continue;
      for (const Tier tier : {Tier::block, Tier::cluster, Tier::grid}) {
        tiling.tier = tier;
        const bool one_step = task_.steps == 1 && !task_.backward && task_.cell().stages.size == 1;
        const bool talks = tiling.blocks > 1 && !one_step && task_.cell().has_exchange();
        if ((tier == Tier::block) == talks) continue;
        if (resident_groups(tiling, limits_) > 0) list_tiles(tiling, overlap);
      }
    }
  }

  void list_tiles(Tiling tiling, bool overlap) {
    int groups_before = 0;
    for (const int tile : kTiles) {
      const int groups = ceil_div(task_.batch, tile);
      if (groups == groups_before) continue;
      groups_before = groups;
      // Many turns of small tiles are never better than fewer of a larger one.
      const int turns = ceil_div(groups * tiling.segments, resident_groups(tiling, limits_));
      if (tile < 8 && turns > (tiling.tier == Tier::block ? 16 : 2)) continue;
      if (tiling.arithmetic == Arithmetic::fma && tile > 16) break;
      tiling.tile = tile;
      tiling.input = 0;
      outlines_.push_back({tiling, overlap});
      // A folded input is copied asynchronously, which cannot convert it.
      const bool same_type = tiling.arithmetic != Arithmetic::fma || task_.element_bytes() == 4;
      if (task_.backward || task_.cell().input_matrix == cells::kNone || !same_type ||
          limits_.architecture < 80 || task_.input > kWidestFolded) {
        continue;
      }
      tiling.input = round_up(task_.input, 4 * vector_values(tiling.arithmetic));
      outlines_.push_back({tiling, overlap});
    }
  }

  // The products after the first take the splits that share their work most evenly.
  void balance(Tiling& tiling, int index) const {
    if (!has_product(task_.cell(), tiling, index)) return;
    int best = 1, least = 0;
    for (int splits = 1; splits <= tiling.warps; splits *= 2) {
      tiling.product[index].splits = splits;
      const ProductGeometry p = product_geometry(shape_, tiling, index);
      const bool polled = tiling.tier == Tier::grid && index != kInputProduct;
      const int work = p.fragments_each * p.slices_each * 4 + (tiling.backward ? 8 : 1) * splits +
                       (polled && !tiling.backward ? 2 * p.slices_each : 0);
      if (splits == 1 || work < least) best = splits, least = work;
      if (p.slices_each == 1) break;
    }
    tiling.product[index].splits = best;
  }

  void try_warps(const Outline& outline, std::span<const int> counts) {
    Tiling tiling = outline.tiling;
    std::array<Option, 2> best;
    // The first product's splits are searched. The description gives them as the first stage's.
    int first = 0;
    while (first < cells::kMaxStages - 1 && !task_.cell().multiplies(first)) ++first;
    for (const int warps : counts) {
      tiling.warps = warps;
      if (!might_fit(task_, limits_, tiling)) continue;
      for (int index = 1; index < kProducts; ++index) balance(tiling, index);
      for (int splits = 1; splits <= (task_.cell().multiplies(first) ? warps : 1); ++splits) {
        if ((warps % splits != 0 && !std::has_single_bit(static_cast<unsigned>(splits))) ||
            (tiling.backward && tiling.blocks > 1 && splits > 2))
          continue;
        tiling.product[0].splits = tiling.product[first].splits = splits;
        const std::optional<Placed> placed = place_weights(task_, limits_, tiling);
        if (!placed) continue;
        Option option = priced(*placed, outline.overlap);
        if (option.is(tuned_)) {
          options_.push_back(option);
          continue;
        }
        for (Option& kept : best) {
          if (kept.predicted_us == 0 || option.predicted_us < kept.predicted_us)
            std::swap(kept, option);
          if (option.predicted_us == 0) break;
        }
      }
    }
    for (const Option& option : best) {
      if (option.predicted_us > 0) options_.push_back(option);
    }
  }

  Option priced(const Placed& placed, bool overlap) const {
    Option best;
    for (const int chunks : {4, 8, 16, 32}) {
      const int steps = overlap ? std::max(4, task_.steps / chunks) : 0;
      const double time = predicted_us(count_work(task_, limits_, placed, steps), limits_);
      if (best.predicted_us == 0 || time < best.predicted_us) best = {placed, steps, time};
      if (!overlap) break;
    }
    return best;
  }

  const Task& task_;
  cells::CellShape shape_;
  const GpuLimits& limits_;
  std::string_view tuned_;
  std::vector<Outline> outlines_;
  std::vector<Option> options_;
};

}  // namespace

cells::CellShape Task::shape() const {
  cells::CellShape shape{&cell()};
  std::ranges::copy(widths, shape.widths);
  return shape;
}

Task task_of(const Problem& problem) {
  const StackShape& stack = problem.stack;
  // The nearest power of two, up to the length past which no plan changes.
  const auto steps = static_cast<uint32_t>(std::min<int64_t>(problem.steps, 4096));
  return {.type = stack.type,
          .input = static_cast<int>(stack.widest_input()),
          .first_input = static_cast<int>(stack.input),
          .widths = stack.widths,
          .layers = static_cast<int>(stack.layers),
          .chains = static_cast<int>(stack.chains()),
          .batch = static_cast<int>(problem.batch),
          .steps = static_cast<int>(std::bit_floor(steps + steps * 2 / 5)),
          .precision = problem.dtype == DType::f16    ? Precision::f16
                       : problem.dtype == DType::bf16 ? Precision::bf16
                       : problem.tf32                 ? Precision::tf32
                                                      : Precision::f32,
          .backward = problem.pass == Pass::backward,
          .train = problem.train,
          .masked = problem.masked,
          .operand_masks = problem.operand_masks,
          .more_outputs = problem.more_outputs,
          .int8_weights = problem.frozen && problem.frozen->dtype == DType::int8 &&
                          problem.dtype == DType::f16 && !problem.train &&
                          may_round_input(stack, kByteInputsPerUnit)};
}

std::string Candidate::tier() const {
  constexpr const char* kNames[] = {"block", "cluster", "grid", "stepwise", "tiled"};
  return kNames[static_cast<int>(tiling.tier)];
}

std::string Candidate::form() const {
  if (tiling.tier == Tier::stepwise) return "library";
  if (tiling.arithmetic == Arithmetic::int8) return "int8";
  if (tiling.arithmetic == Arithmetic::scaled) return "scaled";
  return tiling.arithmetic == Arithmetic::fma ? "fma" : "mma";
}

std::string Candidate::description() const {
  if (tiling.tier == Tier::stepwise) return "a product and a gate kernel for each step";
  if (tiling.tier == Tier::tiled) {
    const TeamTiling& team = tiling.team;
    return fmt::format("tile={}x{} teams={}x{} blocks={} panels={}{}{}{}{}", tiling.tile,
                       team.units, team.teams, team.warpgroups, tiling.blocks, team.slot_panels,
                       team.splits_depth ? " split" : "", team.holds_weights ? " held" : "",
                       team.kept_tiles > 0 ? " kept" : "",
                       is_projected(tiling) ? " projected" : "");
  }
  return fmt::format("blocks={} tile={} warps={} splits={}{}{}", tiling.blocks, tiling.tile,
                     tiling.warps, tiling.product[0].splits, tiling.input > 0 ? " folded" : "",
                     overlap_steps > 0 ? " overlapped" : "");
}

std::string Candidate::name() const {
  return fmt::format("{} {} {}", tier(), form(), description());
}

int resident_groups(const Tiling& tiling, const GpuLimits& limits) {
  if (tiling.tier != Tier::cluster) return limits.multiprocessors / tiling.blocks;
  return tiling.blocks <= kMaxClusterBlocks ? limits.clusters[tiling.blocks] : 0;
}

namespace {

std::vector<Candidate> rank_options(std::vector<Option> options, const Task& task,
                                    const GpuLimits& limits, std::string_view tuned, size_t most) {
  const auto work_of = [&](const Placed& placed, int overlap_steps) {
    const Tier tier = placed.tiling.tier;
    return is_resident(tier)     ? count_work(task, limits, placed, overlap_steps)
           : tier == Tier::tiled ? count_tiled_work(task, limits, placed.tiling)
                                 : count_stepwise_work(task, limits);
  };
  const auto offer = [&](const Tiling& tiling) {
    options.push_back({{tiling, {}}, 0, predicted_us(work_of({tiling, {}}, 0), limits)});
  };
  std::ranges::for_each(tiled_tilings(task, limits), offer);
  // A thread of the backward stage adds several sequences' bias gradients before it stores them.
  // In forward, it loads several sequences at once.
  const bool wide = static_cast<int64_t>(task.batch) * task.projected_width() >=
                    (task.backward ? 1 << 18 : 1 << 17);
  if (!task.light_tape)
    offer({.backward = task.backward, .tier = Tier::stepwise, .tile = wide ? kStepItems : 1});
  std::vector<const Option*> order;
  for (const Option& option : options) order.push_back(&option);
  std::ranges::stable_sort(order, {}, &Option::predicted_us);

  std::vector<Candidate> ranked;
  for (const Option* option : order) {
    if (ranked.size() == most) break;
    const Tiling& tiling = option->placed.tiling;
    const bool has_its_like = std::ranges::any_of(ranked, [&](const Candidate& other) {
      return other.tiling.tier == tiling.tier && other.tiling.arithmetic == tiling.arithmetic;
    });
    const bool far_behind = option->predicted_us > kWorthTrying * order[0]->predicted_us;
    if (has_its_like && far_behind && !option->is(tuned)) continue;
    const Counts work = work_of(option->placed, option->overlap_steps);
    ranked.push_back({tiling, option->overlap_steps, option->predicted_us, largest_share(work),
                      terms_us(work, limits)});
  }
  return ranked;
}

}  // namespace

std::vector<Candidate> ranked_candidates(const Task& task, const GpuLimits& limits,
                                         std::string_view tuned) {
  return rank_options(Search(task, limits, tuned).run(false), task, limits, tuned, SIZE_MAX);
}

Candidate best_candidate(const Task& task, const GpuLimits& limits) {
  return rank_options(Search(task, limits, {}).run(true), task, limits, {}, 1).front();
}

}  // namespace rondo::cuda
