// What lengths save on a GPU: each layer with some spreads of lengths, beside the same layer with
// none.
#include <fmt/format.h>

#include <cmath>
#include <random>

#include "check/compare.h"
#include "common/layer_call.h"
#include "common/program.h"
#include "common/results.h"
#include "gpu/timer.h"

namespace rondo::bench {
namespace {

constexpr std::array kSpreads{"full", "nearly full", "uniform", "log-normal", "sorted"};

/// The first sequence has every step. "sorted" is "log-normal" with the longest first.
std::vector<int64_t> draw_lengths(std::string_view spread, const Workload& workload) {
  std::mt19937 random(1);
  std::vector<int64_t> lengths{workload.steps};
  while (std::ssize(lengths) < workload.batch) {
    const double share = spread == "full"          ? 1
                         : spread == "nearly full" ? std::uniform_real_distribution(0.8, 1.)(random)
                         : spread == "uniform"     ? std::uniform_real_distribution(0., 1.)(random)
                                                   : std::lognormal_distribution(-2.3, 0.8)(random);
    const double steps = std::ceil(std::min(share, 1.) * static_cast<double>(workload.steps));
    lengths.push_back(static_cast<int64_t>(steps));
  }
  if (spread == "sorted") std::ranges::sort(lengths, std::greater());
  return lengths;
}

/// Whether the last sequence has the y and the dx that it gets alone and without padding.
bool matches_last_alone(Call call, const Results& results, int64_t length, Precision precision) {
  const auto last = [](const Tensor& tensor) {
    return tensor ? tensor.slice(1, tensor.size(1) - 1, tensor.size(1)) : tensor;
  };
  const auto real = [&](const Tensor& tensor) {
    return tensor ? last(tensor).slice(0, 0, length) : tensor;
  };
  call.forward.lengths = {};
  for (Tensor* steps : {&call.x, &call.dy}) *steps = real(*steps);
  for (Tensor* state : {&call.forward.h0, &call.forward.c0, &call.backward.dh, &call.backward.dc}) {
    *state = last(*state);
  }
  LayerCall alone(call);
  alone.run();
  // Each side may be off by the tolerance.
  const auto agree = [&](const Tensor& among_others, const Tensor& expected, bool is_gradient) {
    const double limit = 2 * check::tolerance(precision, is_gradient);
    return check::compare("", real(among_others).contiguous(), expected, limit).passed();
  };
  return agree(results.output.y, alone.results().output.y, false) &&
         (!call.with_backward || agree(results.gradients.x, alone.results().gradients.x, true));
}

void compile_kernels(const std::vector<check::NamedWorkload>& layers) {
  std::vector<Workload> workloads;
  for (const check::NamedWorkload& layer : layers) {
    workloads.push_back(layer.workload);
    workloads.emplace_back(layer.workload).masked = true;
    for (const char* spread : kSpreads) {
      Workload& last_alone = workloads.emplace_back(layer.workload);
      last_alone.steps = draw_lengths(spread, layer.workload).back();
      last_alone.batch = 1;
    }
  }
  compile(workloads);
}

Json measure(const Timer& timer, const check::NamedWorkload& named) {
  const Workload& workload = named.workload;
  Call inputs = seeded_call(workload);
  const auto time_us = [&](LayerCall& call) {
    const auto work = [&] { call.run(); };
    timer.once_us(work);
    return timer.time(work).best_us();
  };
  Json row = describe(named);
  LayerCall without(inputs, timer.stream());
  row["time_us"] = time_us(without);
  fmt::print("{:<14} {:<5} {:<4} {:9.0f}", named.name, row.value("pass", ""),
             row.value("precision", ""), row.value("time_us", 0.));
  for (const char* spread : kSpreads) {
    std::vector<int64_t> lengths = draw_lengths(spread, workload);
    inputs.forward.lengths =
        Tensor::wrap(lengths.data(), {workload.batch}, DType::i64).to(workload.device);
    LayerCall call(inputs, timer.stream());
    const double share = time_us(call) / row.value("time_us", 0.);
    const bool is_right =
        matches_last_alone(inputs, call.results(), lengths.back(), workload.precision);
    row["share_of_time"][spread] = share;
    if (!is_right) row["failure"] = spread;
    fmt::print(" {:>11}", is_right ? fmt::format("{:.2f}", share) : "WRONG");
  }
  fmt::print("\n");
  std::fflush(stdout);
  return row;
}

}  // namespace
}  // namespace rondo::bench

int main(int argc, char** argv) {
  using namespace rondo::bench;
  std::string suite = suite_path("lengths"), json;
  std::vector<std::string> matches, precisions{"tf32", "f16"};
  Program program("Times layers with lengths, as a share of their time without.");
  program.option("--suite", suite, "A suite file");
  program.option("--match", matches, "Only rows whose \"NAME PASS\" holds one of these");
  program.option("--precision", precisions, "Default: tf32,f16");
  program.option("--json", json, "Write the results here");
  return program.run(argc, argv, [&] {
    auto layers = select_rows(rondo::check::read_suite(suite), matches, precisions);
    for (auto& layer : layers) layer.workload.device = rondo::Device::cuda();
    const Timer timer(20);
    compile_kernels(layers);
    fmt::print("{:<25} {:>9} {:>11}\n", "", "us", fmt::join(kSpreads, " "));
    Json rows = Json::array();
    for (const auto& layer : layers) rows.push_back(measure(timer, layer));
    write_json(json, {{"benchmark", "gpu_lengths"}, {"rows", rows}});
    return std::none_of(rows.begin(), rows.end(),
                        [](const Json& row) { return row.contains("failure"); });
  });
}
