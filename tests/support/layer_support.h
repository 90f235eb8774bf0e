// What the tests of layers and sessions share.
#pragma once

#include "check/checker.h"
#include "check/execution.h"
#include "check/reference/reference.h"
#include "rondo/model.h"
#include "rondo/ops.h"
#include "support/support.h"

namespace rondo::test {

inline constexpr Spec kSmallLstm{.input = 8, .hidden = 16};

inline check::Case make_case(const Spec& spec, Device device = {}, bool train = true,
                             int64_t steps = 12, int64_t batch = 4) {
  return {
      .workload = {.spec = spec, .steps = steps, .batch = batch, .train = train, .device = device}};
}

/// The case's call, on its device.
inline check::Call placed_call(const check::Case& test) {
  return check::place_call(test, check::make_call(test));
}

inline check::Results run(const check::Call& call) {
  check::Results results{forward(call.spec, call.weights, call.x, call.forward)};
  if (call.with_backward) {
    results.gradients =
        backward(call.spec, call.weights, call.x, results.output, call.dy, call.backward);
  }
  return results;
}

inline ::testing::AssertionResult passes(const check::Outcome& outcome) {
  if (outcome.passed() && !outcome.tensors.empty()) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << check::describe(outcome, false);
}

inline ::testing::AssertionResult passes(const check::Case& test) {
  return passes(check::check_case(test)) << "\n  in " << check::describe(test);
}

/// With a `form`, each case must also have run in it.
inline void expect_to_pass(const std::vector<check::Case>& tests, std::string_view form = {}) {
  check::check_cases(tests, 0, [&](size_t index, const check::Outcome& outcome) {
    EXPECT_TRUE(passes(outcome)) << check::describe(tests[index]);
    if (form.empty()) return;
    EXPECT_EQ(outcome.plans.at(0).form, form) << check::describe(tests[index]);
  });
}

inline void expect_kernel(const check::Case& test, std::string_view name) {
  const std::vector<CompiledKernel> kernels =
      compile(check::workloads_of(test), {.choice = test.plan});
  EXPECT_GT(std::ranges::count(kernels, name, &CompiledKernel::name), 0)
      << name << " in " << check::describe(test);
}

inline ::testing::AssertionResult matches_reference(const check::Call& call,
                                                    const check::Results& results) {
  return passes(check::Outcome{check::verify(call, results), {}, {}});
}

inline ::testing::AssertionResult close(const Tensor& actual, const Tensor& expected,
                                        double tolerance) {
  const auto result = check::compare("tensor", actual, expected, tolerance);
  if (result.passed()) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << to_string(result);
}

inline ::testing::AssertionResult close(const Tensor& actual, const Tensor& expected,
                                        Precision precision = Precision::f32) {
  return close(actual, expected, check::tolerance(precision, false));
}

inline std::vector<uint8_t> bytes_of(const Tensor& tensor) {
  const Tensor host = tensor.contiguous().to(Device::cpu());
  const auto* first = static_cast<const uint8_t*>(host.data());
  return {first, first + host.bytes()};
}

inline bool same_bits(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && bytes_of(a) == bytes_of(b);
}

inline ::testing::AssertionResult same_bits(const Spec& spec, const check::Results& a,
                                            const check::Results& b) {
  const auto first = check::named_tensors(spec, a);
  const auto second = check::named_tensors(spec, b);
  if (first.size() != second.size()) return ::testing::AssertionFailure() << "other tensors";
  for (size_t i = 0; i < first.size(); ++i) {
    if (same_bits(first[i].tensor, second[i].tensor)) continue;
    return ::testing::AssertionFailure() << first[i].name << " differs";
  }
  return ::testing::AssertionSuccess();
}

inline bool is_zero(const Tensor& tensor) {
  return tensor.to_vector<float>() == std::vector<float>(tensor.elements());
}

/// The view of one element of a tensor of three axes.
inline Tensor element(const Tensor& tensor, int64_t i, int64_t j, int64_t k) {
  return tensor.slice(0, i, i + 1).slice(1, j, j + 1).slice(2, k, k + 1);
}

}  // namespace rondo::test
