#include "check/checker.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "base/fail.h"
#include "check/execution.h"
#include "check/reference/parallel.h"
#include "check/reference/reference.h"
#include "rondo/ops.h"

namespace rondo::check {
namespace {

bool still_works(Device device) {
  try {
    return Tensor::zeros({1}, DType::f32, device).to_vector<float>().front() == 0;
  } catch (const Error&) {
    return false;
  }
}

/// Gives the call earlier gradients to accumulate into. They are about as large as the new ones, so
/// that an error in either shows in the sum.
void add_earlier_gradients(const Case& test, Call& call, const Weights& expected) {
  Generator generator(test.seed + 1);
  call.earlier_gradients = expected;
  for (size_t slot = 0; slot < expected.size(); ++slot) {
    for (const WeightField& field : kWeightFields) {
      const Tensor& sum = expected[slot].*field.member;
      if (!sum) continue;
      const Tensor earlier = Tensor::empty(sum.shape(), DType::f64);
      generator.uniform(earlier, -0.5, 0.5);
      multiply(earlier, sum, earlier);
      const DType dtype = (call.weights[slot].*field.member).dtype();
      const Tensor rounded = earlier.to(test.wide_gradients ? DType::f32 : dtype);
      call.earlier_gradients[slot].*field.member = rounded;
      add(sum, rounded.to(DType::f64), sum);
    }
  }
}

Results run_on_device(const Case& test, const Call& call, Outcome& outcome) {
  const Device device = test.workload.device;
  outcome.ran = !device.is_cuda() || still_works(device);
  if (!outcome.ran) fail("not run: an earlier fault left the GPU unusable");
  Execution execution(test, call);
  execution.run();
  Results results = execution.host_results();
  for (const std::string& name : execution.overrun_outputs()) {
    outcome.error += (outcome.error.empty() ? "memory was written outside " : ", ") + name;
  }
  return results;
}

/// The reference has the weights from before they were rounded.
std::vector<Comparison> compare_rounded(const Case& test, const Output& actual,
                                        const Output& expected) {
  const DType held = *test.workload.weight_dtype;
  const double limit = held == DType::int8   ? (test.input_scale > 1 ? 3.5e-2 : 2e-2)
                       : held == DType::bf16 ? tolerance(Precision::bf16, false)
                                             : tolerance(Precision::f16, false);
  const auto judge = held == DType::int8 ? compare_quantized : compare;
  std::vector all{judge("y", actual.y, expected.y, limit), judge("h", actual.h, expected.h, limit)};
  if (expected.c) all.push_back(judge("c", actual.c, expected.c, limit));
  return all;
}

bool compiles(std::span<const Workload> workloads, const CompileOptions& options) {
  try {
    compile(workloads, options);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

std::string describe(const Outcome& outcome, bool every_tensor) {
  std::string text;
  if (!outcome.error.empty()) text += "\n  " + outcome.error;
  for (const Comparison& tensor : outcome.tensors) {
    if (every_tensor || !tensor.passed()) text += "\n  " + to_string(tensor);
  }
  return text + describe(outcome.plans);
}

std::string describe(const std::vector<Plan>& plans) {
  std::string text;
  for (const Plan& plan : plans) {
    text += fmt::format("\n  plan: layer {} {} {} {} {}", plan.layer, plan.pass, plan.tier,
                        plan.form, plan.description);
  }
  return text;
}

std::vector<Plan> chosen_plans(const Case& test) {
  std::set<std::pair<int64_t, std::string>> seen;
  std::vector<Plan> chosen;
  for (const Plan& plan : plans(workloads_of(test).front(), test.plan)) {
    if (plan.pass == "backward" && !test.backward) continue;
    if (seen.emplace(plan.layer, plan.pass).second) chosen.push_back(plan);
  }
  return chosen;
}

void precompile(std::span<const Case> cases, int top) {
  struct Batch {
    PlanChoice choice;
    std::vector<Workload> workloads;
  };
  std::vector<Batch> batches;
  std::map<std::string, size_t> batch_of_choice;
  std::set<std::string> seen;
  for (const Case& test : cases) {
    // A `Workload` cannot express these two options, so their kernels are compiled when their case
    // runs.
    if (!test.workload.device.is_cuda() || test.cells || test.recurrent_dropout > 0) continue;
    const std::string choice = plan_options(test.plan);
    const auto [place, is_new] = batch_of_choice.emplace(choice, batches.size());
    if (is_new) batches.push_back({test.plan, {}});
    for (const Workload& workload : workloads_of(test)) {
      if (seen.insert(fmt::format("{} {} {}", choice, describe(workload), workload.masked))
              .second) {
        batches[place->second].workloads.push_back(workload);
      }
    }
  }
  // Batches differ in cost, so together they get twice the cores.
  const int cores = thread_count(0);
  const int threads =
      std::clamp(2 * cores / std::max(static_cast<int>(batches.size()), 1), 1, cores);
  parallel_for(std::ssize(batches), cores, [&](int64_t index, int) {
    const Batch& batch = batches[index];
    if (compiles(batch.workloads, {"", top, threads, batch.choice})) return;
    parallel_for(std::ssize(batch.workloads), threads, [&](int64_t i, int) {
      compiles({&batch.workloads[i], 1}, {"", top, 1, batch.choice});
    });
  });
}

Outcome check_case(const Case& test, int threads) {
  Outcome outcome;
  try {
    outcome.plans = chosen_plans(test);
    Call call = make_call(test);
    const Results expected = reference(call, {.threads = threads});
    if (call.backward.accumulate) add_earlier_gradients(test, call, expected.gradients.weights);
    const Results actual = run_on_device(test, call, outcome);
    if (test.workload.weight_dtype) {
      outcome.tensors = compare_rounded(test, actual.output, expected.output);
      return outcome;
    }
    outcome.tensors =
        verify(call, promised_precision(call, test.workload.device), actual, expected, threads);
  } catch (const std::exception& error) {
    outcome.error = error.what();
  }
  return outcome;
}

void check_cases(std::span<const Case> cases, int jobs,
                 const std::function<void(size_t, const Outcome&)>& report) {
  if (cases.empty()) return;
  precompile(cases);
  jobs = static_cast<int>(std::min<int64_t>(thread_count(jobs), std::ssize(cases)));
  const int reference_threads = std::max(thread_count(0) / jobs, 1);
  std::mutex reporting;
  std::map<size_t, Outcome> waiting;
  size_t next = 0;
  parallel_for(std::ssize(cases), jobs, [&](int64_t index, int) {
    Outcome outcome = check_case(cases[index], reference_threads);
    const std::lock_guard lock(reporting);
    waiting.emplace(index, std::move(outcome));
    for (; waiting.contains(next); ++next) report(next, waiting.extract(next).mapped());
  });
}

}  // namespace rondo::check
