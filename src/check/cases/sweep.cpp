#include "check/cases/sweep.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "check/cases/dice.h"

namespace rondo::check {
namespace {

struct SizeRange {
  std::string_view tier;
  int64_t usual_hidden;  ///< Most cases are at least this wide.
  int64_t max_hidden;
  int64_t max_batch = 600;
};
constexpr std::array<SizeRange, 5> kTiers{{{"block", 8, 128},
                                           {"cluster", 64, 500},
                                           {"grid", 200, 1200},
                                           {"stepwise", 64, 1200},
                                           {"tiled", 16, 600, 20'000}}};
constexpr SizeRange kAnyGpuTier{"", 8, 1200, 5000};
constexpr SizeRange kCpu{"", 4, 320, 70};
// The tiled tier has many tilings, and the first choice for a small case is a poor sample of them.
constexpr int64_t kTiledRanks = 24;

constexpr int64_t kMaxSteps = 100;
constexpr double kSmallestScale = 1e-4;
constexpr double kLargestScale = 10;
// These keep the reference quick. They bound a case's weights, and the multiplications of its
// forward pass.
constexpr int64_t kMaxWeights = 12'000'000;
constexpr int64_t kMaxCpuProducts = 20'000'000;
constexpr int64_t kMaxGpuProducts = 500'000'000;

int64_t weight_count(const Spec& spec) {
  int64_t columns = 0;
  for (int64_t layer = 0; layer < spec.layers; ++layer) {
    columns += spec.input_width(layer) + spec.state_width();
  }
  return columns * spec.directions() * spec.gates() * spec.hidden;
}

/// `to_string` gives a value's name, and for the first value past the last cell, its number.
int64_t count_cells() {
  int64_t count = 0;
  while (to_string(static_cast<Cell>(count)) != std::to_string(count)) ++count;
  return count;
}

class CaseMaker {
 public:
  CaseMaker(const SweepOptions& options, int64_t number)
      : options_(options),
        gpu_(options.device.is_cuda()),
        dice_(Dice(Dice(options.seed).bits() + number).bits()) {
    test_.seed = dice_.bits();
    test_.workload.device = options.device;
    test_.plan = options.plan;
    if (options.plan.tier == "all") {
      test_.plan.tier = kTiers[number % kTiers.size()].tier;
      if (options.plan.form.empty() && test_.plan.tier != "stepwise" && !is_tiled()) {
        test_.plan.form = number / kTiers.size() % 2 == 0 ? "fma" : "mma";
      }
    }
    if (is_tiled() && options.plan.rank == 0) {
      test_.plan.rank = static_cast<int>(dice_.between(0, kTiledRanks));
    }
  }

  Case make() {
    choose_cell();
    choose_sizes();
    choose_forward();
    if (test_.workload.train) choose_training();
    choose_scale();
    choose_storage();
    return test_;
  }

 private:
  bool is_tiled() const { return test_.plan.tier == "tiled"; }

  double log_uniform(double low, double high) {
    return std::exp(dice_.uniform(std::log(low), std::log(high)));
  }

  /// Draws a size, evenly over the orders of magnitude. Some sizes are moved onto or next to a
  /// multiple of a kernel's tile, where faults at the edges show.
  int64_t size(int64_t low, int64_t high) {
    low = std::min(low, high);
    auto value =
        static_cast<int64_t>(log_uniform(static_cast<double>(low), static_cast<double>(high + 1)));
    if (value >= 8 && dice_.chance(0.4)) {
      const int64_t tile = std::min<int64_t>(dice_.pick({8, 16, 32, 64}), value / 8 * 8);
      value = (value + tile / 2) / tile * tile + dice_.pick({-1, 0, 0, 0, 1});
    }
    return std::clamp(value, low, high);
  }

  void choose_cell() {
    Workload& workload = test_.workload;
    Spec& spec = workload.spec;
    // The LSTM has the most variants, so it gets a larger share than the other cells.
    spec.cell =
        dice_.chance(0.3) ? Cell::lstm : static_cast<Cell>(dice_.between(0, count_cells() - 1));
    spec.direction = dice_.pick({Direction::forward, Direction::forward, Direction::reverse,
                                 Direction::concat, Direction::sum});
    spec.layers = dice_.pick({1, 1, 1, 2, 2, 3});
    spec.bias = dice_.chance(0.8);
    spec.peephole = spec.cell == Cell::lstm && dice_.chance(0.3);
    if (spec.cell == Cell::rnn_relu) spec.leak = dice_.pick({0.0F, 0.0F, 0.1F, 0.9F});
    workload.precision = dice_.pick(
        {Precision::f32, gpu_ ? Precision::tf32 : Precision::f32, Precision::f16, Precision::bf16});
    if (is_tiled() && workload.precision == Precision::f32) workload.precision = Precision::tf32;
    workload.train = dice_.chance(0.6);
    if (!gpu_) workload.threads = dice_.pick({1, 1, 2, 2, 3, 4});
  }

  void choose_sizes() {
    Workload& workload = test_.workload;
    Spec& spec = workload.spec;
    const auto* tier = std::ranges::find(kTiers, test_.plan.tier, &SizeRange::tier);
    const SizeRange range = !gpu_ ? kCpu : tier == kTiers.end() ? kAnyGpuTier : *tier;
    const auto limit = [](int64_t given, int64_t usual) { return given > 0 ? given : usual; };
    const int64_t max_hidden = limit(options_.max_hidden, range.max_hidden);
    const int64_t usual_hidden = std::min(range.usual_hidden, (max_hidden + 1) / 2);
    spec.hidden = size(dice_.chance(0.85) ? usual_hidden : 1, max_hidden);
    spec.input =
        dice_.chance(0.2) ? spec.hidden : size(1, std::min(2 * spec.hidden + 8, max_hidden));
    if (spec.cell == Cell::lstm && dice_.chance(0.35)) {
      spec.projection =
          size(spec.hidden / 8 + 1, dice_.chance(0.8) ? spec.hidden : spec.hidden + 20);
    }
    while (spec.layers > 1 && weight_count(spec) > kMaxWeights) --spec.layers;

    const int64_t max_steps = limit(options_.max_steps, kMaxSteps);
    workload.steps = size(dice_.chance(0.8) ? 3 : 1, max_steps);
    workload.batch =
        size(is_tiled() && dice_.chance(0.8) ? 60 : 1, limit(options_.max_batch, range.max_batch));
    const int64_t rows = (gpu_ ? kMaxGpuProducts : kMaxCpuProducts) / weight_count(spec);
    // Up to four steps are always kept, since it takes four to reuse both slots of a double buffer.
    workload.steps = std::min(workload.steps, std::max<int64_t>(rows / workload.batch, 4));
    workload.batch = std::min(workload.batch, std::max<int64_t>(rows / workload.steps, 1));
  }

  void choose_forward() {
    test_.bias_ih = dice_.chance(0.9);
    test_.bias_hh = !test_.bias_ih || dice_.chance(0.85);
    test_.h0 = dice_.chance(0.7);
    test_.c0 = dice_.chance(0.85) == test_.h0;
    if (dice_.chance(0.5)) {
      test_.lengths = dice_.chance(0.6);
      test_.falling_lengths = test_.seed % 2 == 0;
      test_.mask = dice_.chance(0.5);
      test_.resets = dice_.chance(0.5);
    }
    test_.controls_on_device = dice_.chance(0.5) && gpu_;
    test_.cells = test_.workload.spec.has_cell_state() && dice_.chance(0.3);
    test_.entry = dice_.pick({Entry::into, Entry::into, Entry::in_place, Entry::allocating,
                              test_.workload.train ? Entry::into : Entry::model});
  }

  void choose_training() {
    if (test_.workload.spec.layers > 1 && dice_.chance(0.4))
      test_.dropout = dice_.pick({0.1F, 0.5F});
    if (dice_.chance(0.25)) test_.recurrent_dropout = dice_.pick({0.1F, 0.25F});
    test_.dh = dice_.chance(0.7);
    test_.dc = dice_.chance(0.7);
    // Without dy the gradient fades on its way back, and its relative error grows with each step.
    test_.dy = !test_.dh || test_.workload.steps > 4 || dice_.chance(0.7);
    test_.dx = dice_.chance(0.85);
    test_.dstates = dice_.chance(0.85);
    test_.dweights = !test_.dx || dice_.chance(0.85);
    test_.accumulate = test_.entry != Entry::allocating && dice_.chance(0.3);
  }

  void choose_scale() {
    const Spec& spec = test_.workload.spec;
    const Precision precision = test_.workload.precision;
    double scale = dice_.pick(
        {1.0, 1.0, kSmallestScale, kLargestScale, log_uniform(kSmallestScale, kLargestScale)});
    // The promise for f16 holds within its normal range, which small states would leave.
    if (precision == Precision::f16 && !spec.bias) scale = std::max(scale, 1.0);
    // The error of rounding x to tf32 grows with the gates' sums. So a wide input is scaled down
    // until the sums are those of a layer whose input is as wide as its state.
    if (precision == Precision::tf32 && spec.input > spec.hidden) {
      scale = std::min(scale, kLargestScale * std::sqrt(static_cast<double>(spec.hidden) /
                                                        static_cast<double>(spec.input)));
    }
    test_.input_scale = scale;
  }

  void choose_storage() {
    test_.wide_bias = test_.wide_peephole = dice_.chance(0.4);
    test_.wide_c = dice_.chance(0.4);
    test_.wide_h = test_.wide_c && dice_.chance(0.6);
    test_.wide_gradients = dice_.chance(0.4);
    if (dice_.chance(0.4)) return;
    for (Layout* layout : {&test_.input_layout, &test_.output_layout, &test_.state_layout,
                           &test_.weight_layout, &test_.flag_layout}) {
      if (dice_.chance(0.5)) continue;
      *layout = {dice_.chance(0.5), dice_.chance(0.4), dice_.chance(0.2), dice_.chance(0.2)};
    }
  }

  const SweepOptions& options_;
  bool gpu_;
  Dice dice_;
  Case test_;
};

std::string repeat_command(const SweepOptions& options, int64_t number, const std::string& target) {
  std::string command = fmt::format("rondo check --sweep 1 --seed {} --first {} --device {}",
                                    options.seed, number, to_string(options.device));
  const auto add_count = [&](const char* option, int64_t count) {
    if (count > 0) command += fmt::format(" {} {}", option, count);
  };
  if (!target.empty()) command += " --target " + target;
  command += plan_options(options.plan);
  add_count("--max-hidden", options.max_hidden);
  add_count("--max-batch", options.max_batch);
  add_count("--max-steps", options.max_steps);
  return command;
}

/// Uses a CPU target, if one is named, while it lives.
class ScopedTarget {
 public:
  explicit ScopedTarget(const std::string& target) {
    if (target.empty()) return;
    earlier_ = devices().front().target;
    set_cpu_target(target);
  }
  ScopedTarget(const ScopedTarget&) = delete;
  ScopedTarget& operator=(const ScopedTarget&) = delete;
  ~ScopedTarget() {
    if (!earlier_.empty()) set_cpu_target(earlier_);
  }

 private:
  std::string earlier_;
};

}  // namespace

Case sweep_case(const SweepOptions& options, int64_t number) {
  return CaseMaker(options, number).make();
}

std::vector<std::string> sweep_targets(const SweepOptions& options) {
  if (options.device.is_cuda()) return {""};
  return options.target.empty() ? cpu_targets() : std::vector{options.target};
}

void run_sweep(const SweepOptions& options, const std::function<void(const SweepResult&)>& report) {
  std::vector<Case> cases;
  for (int64_t i = 0; i < options.count; ++i)
    cases.push_back(sweep_case(options, options.first + i));
  for (const std::string& target : sweep_targets(options)) {
    const ScopedTarget scoped(target);
    check_cases(cases, options.jobs, [&](size_t index, const Outcome& outcome) {
      const int64_t number = options.first + static_cast<int64_t>(index);
      report({fmt::format("#{}{}{} {}", number, target.empty() ? "" : " ", target,
                          describe(cases[index])),
              repeat_command(options, number, target), outcome});
    });
  }
}

}  // namespace rondo::check
