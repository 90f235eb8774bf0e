// rondo against itself on the CPU: what should cost no more than something else, or a known
// multiple.
#include <fmt/format.h>
#include <sched.h>

#include "common/layer_call.h"
#include "common/program.h"
#include "common/results.h"
#include "cpu/timing.h"
#include "rondo/model.h"
#include "rondo/ops.h"

namespace rondo::bench {
namespace {

struct Settings {
  std::string match;
  int rounds = 5;
  std::string json;
};

Work layer_work(const Workload& workload, const Tensor& resets = {}) {
  Call inputs = seeded_call(workload);
  inputs.forward.resets = resets;
  const auto call = std::make_shared<LayerCall>(inputs);
  return [call] { call->run(); };
}

/// Each call starts from the states in `inputs`.
Work session_work(const Workload& workload, const Call& inputs, const ModelOptions& options = {}) {
  const auto session = std::make_shared<Session>(
      Model(workload.spec, inputs.weights, {}, options)
          .session({.batch = workload.batch, .max_steps = workload.steps}));
  return [session, inputs, y = unwritten_results(inputs).output.y] {
    session->set_state(inputs.forward.h0, inputs.forward.c0);
    session->run(inputs.x, y);
  };
}

class Ratios {
 public:
  explicit Ratios(Settings settings) : settings_(std::move(settings)) {}

  /// The time of the first work that `make` returns, over `scale` times that of the second.
  void measure(const std::string& name, const std::function<std::vector<Work>()>& make,
               double scale = 1) {
    if (name.find(settings_.match) == std::string::npos) return;
    const std::vector<double> us = interleaved_us(make(), settings_.rounds, 0.02);
    const double ratio = us[0] / (scale * us[1]);
    fmt::print("{:<52} {:10.1f} {:10.1f} {:6.2f}\n", name, us[0], us[1], ratio);
    rows_.push_back({{"name", name}, {"time_us", us[0]}, {"base_us", us[1]}, {"ratio", ratio}});
    write_json(settings_.json, {{"benchmark", "cpu_ratios"}, {"rows", rows_}});
  }

  void measure(const std::string& name, const Workload& changed, const Workload& base,
               double scale = 1) {
    measure(
        fmt::format("{}, {}", name, check::pass_name(base)),
        [&] {
          return std::vector{layer_work(changed), layer_work(base)};
        },
        scale);
  }

 private:
  Settings settings_;
  Json rows_ = Json::array();
};

void measure_linearity(Ratios& ratios, bool train) {
  const Workload base{
      .spec = {.input = 128, .hidden = 64, .layers = 2, .direction = Direction::concat},
      .steps = 100,
      .batch = 8,
      .train = train,
      .threads = 1};
  Workload longer = base;
  Workload wider = base;
  Workload deeper = base;
  longer.steps *= 10;
  wider.batch *= 10;
  deeper.spec.layers *= 10;
  ratios.measure("10x steps over 10 calls", longer, base, 10);
  ratios.measure("10x batch over 10 calls", wider, base, 10);
  ratios.measure("10x layers over 10 calls", deeper, base, 10);
}

void measure_features(Ratios& ratios, bool train) {
  const Workload plain{
      .spec = {.input = 256, .hidden = 256}, .steps = 50, .batch = 8, .train = train, .threads = 1};
  ratios.measure(fmt::format("resets over none, {}", check::pass_name(plain)), [&] {
    std::vector<uint8_t> flags(plain.steps * plain.batch);
    for (size_t i = 0; i < flags.size(); i += 19) flags[i] = 1;
    const Tensor resets = Tensor::from(flags).reshape({plain.steps, plain.batch});
    return std::vector{layer_work(plain, resets), layer_work(plain)};
  });
  for (const Cell cell :
       {Cell::lstm, Cell::gru_reset_before, Cell::augru, Cell::augru_reset_before}) {
    Workload variant = plain;
    Workload base = plain;
    variant.spec.cell = cell;
    variant.spec.peephole = cell == Cell::lstm;
    base.spec = plain_spec(variant.spec);
    ratios.measure(fmt::format("{} over {}", cell == Cell::lstm ? "peephole" : to_string(cell),
                               to_string(base.spec.cell)),
                   variant, base);
  }
}

/// Without a bias, silence lets the state decay through the denormal numbers.
void measure_silence(Ratios& ratios, int64_t hidden) {
  const Workload workload{.spec = {.input = 1, .hidden = hidden, .bias = false}, .steps = 64};
  for (const double level : {0.0, 1e-41}) {
    ratios.measure(fmt::format("input {} over noise, hidden {}", level, hidden), [&] {
      const Call quiet = seeded_call(workload);
      std::fill_n(quiet.x.data<float>(), quiet.x.elements(), static_cast<float>(level));
      fill(quiet.forward.h0, 1e-36);
      fill(quiet.forward.c0, 1e-36);
      return std::vector{session_work(workload, quiet),
                         session_work(workload, seeded_call(workload))};
    });
  }
}

void measure_suite_rows(Ratios& ratios) {
  const auto suite = check::read_suite(suite_path("cpu"));
  for (const auto& row : select_rows(suite, {"rnnoise", "rnnt_predictor", "encodec"})) {
    for (const DType held : {DType::f16, DType::bf16}) {
      ratios.measure(fmt::format("f32 weights over {}, {}", to_string(held), row.name), [&] {
        const Call inputs = seeded_call(row.workload);
        return std::vector{session_work(row.workload, inputs),
                           session_work(row.workload, inputs, {.weight_dtype = held})};
      });
    }
  }
  for (const auto& row : select_rows(suite, {"kokoro", "deepbench", "grnn_h256", "ppo"})) {
    Workload eight = row.workload;
    Workload two = row.workload;
    eight.threads = 8;
    two.threads = 2;
    ratios.measure("8 threads over 2 on 2 cores, " + row.name, eight, two);
  }
}

/// Threads that start later inherit this.
void keep_to_two_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) throw Error("cannot read the affinity");
  for (int core = CPU_SETSIZE - 1; CPU_COUNT(&cores) > 2; --core) CPU_CLR(core, &cores);
  if (sched_setaffinity(0, sizeof cores, &cores) != 0) throw Error("cannot set the affinity");
}

}  // namespace
}  // namespace rondo::bench

int main(int argc, char** argv) {
  using namespace rondo::bench;
  Settings settings;
  Program program("Measures ratios of rondo's own times on the CPU.");
  program.option("--match", settings.match, "Only the ratios whose name holds this");
  program.option("--rounds", settings.rounds, "Of which the least time counts");
  program.option("--json", settings.json, "Write the results here");
  return program.run(argc, argv, [&] {
    keep_to_two_cores();
    fmt::print("{:<52} {:>10} {:>10} {:>6}\n", "", "us", "base us", "ratio");
    Ratios ratios(settings);
    for (const bool train : {false, true}) {
      measure_linearity(ratios, train);
      measure_features(ratios, train);
    }
    for (const int64_t hidden : {16, 128}) measure_silence(ratios, hidden);
    measure_suite_rows(ratios);
    return true;
  });
}
