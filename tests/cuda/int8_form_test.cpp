// The GPU's integer products, for f16 models whose weights are frozen as int8.
#include <cmath>
#include <limits>

#include "support/layer_support.h"

namespace rondo::test {
namespace {

using check::Case;

constexpr Device kGpu = Device::cuda();

// The parameter is the card whose limits the planner keeps to, and so the tensor instructions.
class Int8Form : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (const std::string why = why_unavailable(kGpu); !why.empty()) GTEST_SKIP() << why;
  }

  static Case int8_case(const Spec& spec, int64_t steps, int64_t batch) {
    Case test = make_case(spec, kGpu, false, steps, batch);
    test.workload.precision = Precision::f16;
    test.workload.weight_dtype = DType::int8;
    test.entry = check::Entry::model;
    test.plan = {.form = "int8", .gpu = GetParam()};
    return test;
  }
  static Model model_of(const check::Call& call) {
    return {call.spec, call.weights, kGpu, {.weight_dtype = DType::int8}};
  }
};
INSTANTIATE_TEST_SUITE_P(Cards, Int8Form, ::testing::Values("h100", "a100"));

TEST_P(Int8Form, EveryCellOfOneStageKeepsItsBoundAtEveryScale) {
  std::vector<Spec> specs{{.input = 20, .hidden = 70, .peephole = true},
                          {.input = 9, .hidden = 33, .layers = 2, .direction = Direction::concat},
                          {.input = 300, .hidden = 256}};
  for (const Cell cell :
       {Cell::gru, Cell::augru, Cell::rnn_tanh, Cell::rnn_relu, Cell::rnn_logistic}) {
    specs.push_back({.cell = cell, .input = 137, .hidden = 50});
  }
  std::vector<Case> tests;
  for (const Spec& spec : specs) {
    for (const double scale : {1e-4, 1., 10.}) {
      Case& test = tests.emplace_back(int8_case(spec, 30, 70));
      test.input_scale = scale;
      test.lengths = test.resets = scale == 1;
      test.h0 = test.c0 = scale >= 1;
    }
  }
  expect_to_pass(tests, "int8");
}

TEST_P(Int8Form, ManyTilingsAgree) {
  std::vector<Case> tests;
  for (int rank = 0; rank < 12; ++rank) {
    tests.push_back(int8_case({.input = 200, .hidden = 384}, 1 + rank % 4, 1001));
    tests.back().plan.rank = rank;
  }
  expect_to_pass(tests, "int8");
}

TEST_P(Int8Form, SmallValuesSurviveBesideALargeOne) {
  const check::Call call = placed_call(int8_case({.input = 257, .hidden = 96}, 10, 70));
  fill(call.x.slice(2, 0, 1), 50);
  fill(call.weights[0].weight_ih.slice(1, 0, 1), 0);
  const Model model = model_of(call);
  EXPECT_TRUE(close(model.forward(call.x, {.plan = {.form = "int8", .gpu = GetParam()}}).y,
                    model.forward(call.x, {.plan = {.form = "mma"}}).y, Precision::bf16));
}

TEST_P(Int8Form, ASequenceDependsNeitherOnItsNeighboursNorOnItsCuts) {
  const Case test = int8_case({.input = 24, .hidden = 48}, 20, 6);
  const check::Call call = placed_call(test);
  const Model model = model_of(call);
  fill(call.x.select(1, 0), 6e4);
  fill(element(call.x, 3, 1, 2), std::numeric_limits<double>::quiet_NaN());
  fill(element(call.x, 5, 3, 2), 1000);
  const Tensor together = model.forward(call.x, {.plan = test.plan}).y;
  EXPECT_TRUE(std::isnan(element(together, 4, 1, 0).to_vector<float>()[0]));

  const Tensor zeros = Tensor::zeros({1, 1, 48}, DType::f32, kGpu);
  const Tensor x = call.x.slice(1, 2, 3);
  const Output first =
      model.forward(x.slice(0, 0, 7), {.h0 = zeros, .c0 = zeros, .plan = test.plan});
  const Output rest =
      model.forward(x.slice(0, 7, 20), {.h0 = first.h, .c0 = first.c, .plan = test.plan});
  EXPECT_TRUE(same_bits(first.y, together.slice(1, 2, 3).slice(0, 0, 7)));
  EXPECT_TRUE(same_bits(rest.y, together.slice(1, 2, 3).slice(0, 7, 20)));
}

// The form that many sequences get on an H100, where int8 is asked for.
std::string form_of(const Spec& spec, Precision precision = Precision::f16,
                    std::optional<DType> weights = DType::int8, bool train = false) {
  const Workload workload{.spec = spec,
                          .steps = 100,
                          .batch = 2048,
                          .precision = precision,
                          .train = train,
                          .device = kGpu,
                          .weight_dtype = weights};
  return plans(workload, {.form = "int8", .gpu = "h100"}).front().form;
}

TEST(Int8FormPlans, OnlyInt8WeightsInF16InferenceHaveThem) {
  const Spec spec{.input = 512, .hidden = 512};
  EXPECT_EQ(form_of(spec), "int8");
  EXPECT_NE(form_of(spec, Precision::f16, DType::int8, true), "int8");
  EXPECT_NE(form_of(spec, Precision::f16, {}), "int8");
  EXPECT_NE(form_of(spec, Precision::tf32), "int8");
}

TEST(Int8FormPlans, WideInputsAndDeepStacksKeepF16) {
  EXPECT_EQ(form_of({.input = 1536, .hidden = 512, .layers = 6}), "int8");
  EXPECT_EQ(form_of({.input = 1537, .hidden = 512}), "mma");
  EXPECT_EQ(form_of({.input = 512, .hidden = 512, .layers = 7}), "mma");
  EXPECT_EQ(form_of({.cell = Cell::rnn_tanh, .input = 512, .hidden = 512, .layers = 2}), "int8");
  EXPECT_EQ(form_of({.cell = Cell::rnn_tanh, .input = 512, .hidden = 512, .layers = 3}), "mma");
}

}  // namespace
}  // namespace rondo::test
