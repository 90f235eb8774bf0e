// The GPU's f16 products for TF32 must keep f32's whole range, in each sequence on its own.
#include <cmath>

#include "support/layer_support.h"

namespace rondo::test {
namespace {

using check::Call;
using check::Case;

constexpr Device kGpu = Device::cuda();

// The parameter is the card whose limits the planner keeps to, and so the tensor instructions.
class ScaledForm : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (const std::string why = why_unavailable(kGpu); !why.empty()) GTEST_SKIP() << why;
  }

  static Case scaled_case(const Spec& spec, int64_t steps = 12, int64_t batch = 70) {
    Case test = make_case(spec, kGpu, false, steps, batch);
    test.workload.precision = Precision::tf32;
    test.plan = {.form = "scaled", .gpu = GetParam()};
    return test;
  }
  static void scale(const Tensor& tensor, double factor) {
    std::vector<float> values = tensor.to_vector<float>();
    for (float& value : values) value *= static_cast<float>(factor);
    copy(Tensor::from(std::move(values)).reshape(tensor.shape()), tensor);
  }
  // Each step of each sequence on its own, so that no large value can hide a small one's error.
  static void expect_every_row_close(const Case& test, const Call& call) {
    const Tensor y = run(check::place_call(test, call)).output.y.to(Device::cpu());
    const Tensor expected = run(call).output.y;
    for (int64_t row = 0; row < y.size(0) * y.size(1); ++row) {
      const auto row_of = [&](const Tensor& all) {
        return all.select(0, row / y.size(1)).select(0, row % y.size(1));
      };
      ASSERT_TRUE(close(row_of(y), row_of(expected), Precision::tf32))
          << "row " << row << " of " << check::describe(test);
    }
  }
};
INSTANTIATE_TEST_SUITE_P(Cards, ScaledForm, ::testing::Values("h100", "a100"));

constexpr Spec kBiasFree[] = {{.input = 37, .hidden = 70, .bias = false},
                              {.cell = Cell::gru, .input = 37, .hidden = 70, .bias = false},
                              {.cell = Cell::rnn_tanh, .input = 37, .hidden = 70, .bias = false},
                              // This input is so wide that it is projected before the steps.
                              {.cell = Cell::gru, .input = 6001, .hidden = 70, .bias = false}};

TEST_P(ScaledForm, ManyTilingsAgreeInBothPasses) {
  const Spec specs[] = {{.input = 200, .hidden = 256},
                        {.input = 9, .hidden = 33, .layers = 2, .direction = Direction::concat},
                        {.cell = Cell::gru, .input = 1100, .hidden = 130}};
  std::vector<Case> tests;
  for (int rank = 0; rank < 9; ++rank) {
    Case& test = tests.emplace_back(scaled_case(specs[rank % 3], 1 + rank, 401));
    test.workload.train = rank % 2 == 0;
    test.lengths = test.falling_lengths = rank >= 4;
    test.resets = rank >= 7;
    test.plan.rank = rank;
  }
  expect_to_pass(tests, "scaled");
}

TEST_P(ScaledForm, SequencesOfAnyMagnitudeKeepTheirDigits) {
  for (const Spec& spec : kBiasFree) {
    Case test = scaled_case(spec);
    test.h0 = test.c0 = false;
    const Call call = check::make_call(test);
    for (int sequence = 0; sequence < 28; ++sequence) {
      scale(call.x.select(1, sequence), std::pow(10., -sequence));
    }
    // This one's state grows by many orders of magnitude in one step.
    scale(call.x.select(1, 30).slice(0, 0, 5), 1e-25);
    expect_every_row_close(test, call);
  }
}

TEST_P(ScaledForm, WeightsMakeUpForLargeAndSmallInputs) {
  for (const double factor : {1e-25, 1e25}) {
    const Case test = scaled_case(kBiasFree[0]);
    const Call call = check::make_call(test);
    scale(call.x, factor);
    scale(call.weights[0].weight_ih, 1 / factor);
    expect_every_row_close(test, call);
  }
}

TEST_P(ScaledForm, HugeFirstStatesLeaveTheLaterOnesTheirDigits) {
  const Case test = scaled_case(kBiasFree[0]);
  const Call call = check::make_call(test);
  scale(call.forward.h0, 1e20);
  scale(call.forward.c0.slice(2, 0, 3), 1e20);
  // With one unit alone, no product cancels so far that rounding would decide its sign.
  scale(call.forward.h0.slice(2, 1, call.spec.hidden), 0);
  EXPECT_TRUE(
      close(run(check::place_call(test, call)).output.y, run(call).output.y, Precision::tf32));
}

}  // namespace
}  // namespace rondo::test
