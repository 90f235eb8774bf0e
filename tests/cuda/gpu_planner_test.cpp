// The GPU planner is a pure function of a task and a card's limits, so none of this needs a GPU.
#include <fmt/format.h>

#include <cmath>
#include <random>
#include <set>

#include "api/built_in.h"
#include "check/cases/case.h"
#include "cuda/kernels/arguments.h"
#include "cuda/launch/sources.h"
#include "support/support.h"

namespace rondo::cuda {
namespace {

class Workloads {
 public:
  explicit Workloads(const std::string& seed) {
    std::seed_seq sequence(seed.begin(), seed.end());
    bits_.seed(sequence);
  }

  Workload next() {
    Spec spec{.cell = below(3) == 0 ? Cell::lstm : static_cast<Cell>(below(8)),
              .input = size(4096),
              .hidden = size(4096),
              .layers = size(9),
              .direction = below(2) == 0 ? Direction::forward : static_cast<Direction>(below(4))};
    if (spec.cell == Cell::lstm) {
      spec.peephole = below(3) == 0;
      spec.projection = below(3) == 0 ? size(spec.hidden) : 0;
    }
    return {.spec = spec,
            .steps = size(5000),
            .batch = size(2048),
            .precision = static_cast<Precision>(below(4)),
            .train = below(2) == 0,
            .masked = below(2) == 0};
  }

 private:
  int64_t below(int64_t bound) { return static_cast<int64_t>(bits_() % bound); }
  // Each order of magnitude is about as likely as any other.
  int64_t size(int64_t most) {
    return std::lround(std::pow(most, static_cast<double>(below(1001)) / 1000));
  }

  std::mt19937 bits_;
};

Task task_for(const Workload& workload, Pass pass) {
  return task_of(problems_of(workload)[pass == Pass::backward ? 1 : 0]);
}

std::string kernel_text(const Workload& workload, const Task& task, const Candidate& candidate) {
  return segment_source(task, candidate.tiling, usual_alignment(problems_of(workload)[0])).text();
}

// The first rule of a launch that a persistent plan breaks; empty if it breaks none.
std::string broken_rule(const Task& task, const GpuLimits& card, const Candidate& candidate) {
  const Tiling& tiling = candidate.tiling;
  const Geometry g = geometry(task.shape(), tiling);
  const int threads = tiling.warps * 32;
  int weight_registers = 0;
  for (const ProductGeometry& p : g.product) {
    weight_registers += p.fragments_each * p.in_registers * kFragmentBytes / 32 / 4;
    if (p.warps() > tiling.warps) return "a product needs more warps than the block has";
    if (p.streamed() < 0) return "more weights are placed than exist";
    if (p.streamed() > 0 && task.backward) return "a backward pass streams weights";
  }
  const bool is_one_step = task.steps == 1 && !task.backward && task.cell().stages.size == 1;
  bool covers_units = true;
  for (int i = 0; i < cells::kMaxWidths; ++i) {
    covers_units &= tiling.blocks * g.units[i] >= task.widths[i];
  }
  const bool overlaps = candidate.overlap_steps > 0;
  const std::pair<bool, const char*> rules[] = {
      {g.shared_bytes <= card.shared_bytes, "shared memory"},
      {threads <= 1024 && g.row_threads * g.side_by_side <= threads, "threads"},
      {weight_registers < 255 && weight_registers * threads < 65536, "registers"},
      {covers_units, "every unit has a block"},
      {g.items * g.side_by_side >= tiling.tile, "every sequence has a thread"},
      {tiling.tier != Tier::block || tiling.blocks == 1 || is_one_step, "blocks must exchange"},
      {tiling.tier != Tier::cluster ||
           (card.architecture >= 90 && tiling.blocks <= kMaxClusterBlocks &&
            card.clusters[tiling.blocks] > 0),
       "the card has such clusters"},
      {tiling.tier != Tier::grid || tiling.blocks * tiling.segments <= card.multiprocessors,
       "a grid is resident"},
      {tiling.arithmetic == Arithmetic::fma || card.architecture >= 80, "tensor cores"},
      {tiling.arithmetic != Arithmetic::tf32 || task.precision == Precision::tf32,
       "tf32 was asked for"},
      {tiling.arithmetic != Arithmetic::half || task.element_bytes() == 2,
       "16 bits were asked for"},
      {tiling.input == 0 || (card.architecture >= 80 && tiling.input >= task.input), "folding"},
      {!overlaps || task.chains == 1, "only one-way layers overlap"},
      {tiling.segments == (overlaps ? task.layers : task.chains) &&
           tiling.segments <= kMaxLaunchSegments,
       "segments in a launch"}};
  for (const auto& [holds, rule] : rules) {
    if (!holds) return rule;
  }
  return {};
}

class GpuPlanner : public ::testing::TestWithParam<std::string> {
 protected:
  const GpuLimits card_ = named_limits(GetParam());
};

TEST_P(GpuPlanner, EveryWorkloadHasRankedPlansThatFit) {
  Workloads workloads(GetParam());
  std::set<std::string> tiers, forms;
  for (int i = 0; i < 60; ++i) {
    const Workload workload = workloads.next();
    const Task task = task_for(workload, workload.train && i % 3 ? Pass::backward : Pass::forward);
    SCOPED_TRACE(check::describe(workload) + (task.backward ? ", backward" : ", forward"));
    const std::vector<Candidate> ranked = ranked_candidates(task, card_);
    ASSERT_EQ(std::ranges::count(ranked, "stepwise", &Candidate::tier), 1);
    ASSERT_TRUE(std::ranges::is_sorted(ranked, {}, &Candidate::predicted_us));
    ASSERT_EQ(best_candidate(task, card_).name(), ranked[0].name());
    std::set<std::string> names;
    for (const Candidate& candidate : ranked) {
      const std::string name = candidate.name();
      ASSERT_TRUE(names.insert(name).second) << name << " is listed twice";
      ASSERT_TRUE(candidate.predicted_us > 0 && std::isfinite(candidate.predicted_us)) << name;
      ASSERT_EQ(candidate.tiling.backward, task.backward) << name;
      tiers.insert(candidate.tier());
      forms.insert(candidate.form());
      if (!is_resident(candidate.tiling.tier)) continue;
      ASSERT_EQ(broken_rule(task, card_, candidate), "") << name;
    }
  }
  EXPECT_EQ(tiers.size(), GetParam() == "h100" ? 5 : GetParam() == "t4" ? 3 : 4);
  EXPECT_EQ(forms.size(), GetParam() == "t4" ? 2 : 4);
}

TEST_P(GpuPlanner, TheRankingRepeats) {
  Workloads workloads("again on " + GetParam());
  for (int i = 0; i < 8; ++i) {
    const Workload workload = workloads.next();
    const Task task = task_for(workload, workload.train ? Pass::backward : Pass::forward);
    const auto ranking = [&] {
      std::vector<std::pair<std::string, double>> kernels;
      for (const Candidate& candidate : ranked_candidates(task, card_)) {
        kernels.emplace_back(kernel_text(workload, task, candidate), candidate.predicted_us);
      }
      return kernels;
    };
    EXPECT_TRUE(ranking() == ranking()) << check::describe(workload);
  }
}

TEST_P(GpuPlanner, ALayerTooLargeForTheCardRunsStepwise) {
  for (const int64_t hidden : {8192, 16384}) {
    const Workload workload{.spec = {.input = 64, .hidden = hidden}, .steps = 50, .train = true};
    const std::vector<Candidate> ranked =
        ranked_candidates(task_for(workload, Pass::backward), card_);
    ASSERT_EQ(ranked.size(), 1);
    EXPECT_EQ(ranked[0].tier(), "stepwise");
  }
}

// Each new kernel costs its user a compilation.
TEST_P(GpuPlanner, ChangingShapesSettleOnFewKernels) {
  const Workload usual{.spec = {.input = 256, .hidden = 256},
                       .steps = 100,
                       .batch = 32,
                       .precision = Precision::f16,
                       .train = true};
  for (const Pass pass : {Pass::forward, Pass::backward}) {
    const auto count_kernels = [&](int64_t Workload::*size, int64_t most) {
      std::set<Task> tasks;
      std::set<std::string> kernels;
      Workload workload = usual;
      for (workload.*size = 1; workload.*size <= most; ++(workload.*size)) {
        const Task task = task_for(workload, pass);
        if (!tasks.insert(task).second) continue;
        kernels.insert(kernel_text(workload, task, ranked_candidates(task, card_).front()));
      }
      return kernels.size();
    };
    const size_t for_batches = count_kernels(&Workload::batch, 64);
    const size_t for_lengths = count_kernels(&Workload::steps, 2000);
    fmt::print("{}: {} kernels for batches 1 to 64, {} for lengths 1 to 2000\n",
               pass == Pass::forward ? "forward" : "backward", for_batches, for_lengths);
    EXPECT_LE(for_batches, 16);
    EXPECT_LE(for_lengths, 6);
  }
}

TEST_P(GpuPlanner, AChoiceNarrowsThePlansWhereItCan) {
  const Workload workload{.spec = {.input = 64, .hidden = 128}, .steps = 50, .batch = 8};
  const auto listed = [&](const char* tier) {
    return plans(workload, {.tier = tier, .gpu = GetParam()});
  };
  for (const Plan& plan : listed("grid")) EXPECT_EQ(plan.tier, "grid");
  EXPECT_EQ(listed("cluster").front().tier == "cluster", GetParam() == "h100");
  RONDO_EXPECT_ERROR(listed("warp"), "block, cluster, grid, tiled or stepwise");
}

INSTANTIATE_TEST_SUITE_P(, GpuPlanner, ::testing::Values("h100", "a100", "rtx4090", "t4"),
                         [](const auto& card) { return card.param; });

}  // namespace
}  // namespace rondo::cuda
