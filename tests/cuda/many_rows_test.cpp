// What only a large batch reaches on a GPU: blocks with several tiles, and the outer products.
#include <regex>

#include "support/layer_support.h"

namespace rondo::test {
namespace {

using check::Case;

constexpr Device kGpu = Device::cuda();

class ManyRows : public ::testing::Test {
 protected:
  void SetUp() override {
    if (const std::string why = why_unavailable(kGpu); !why.empty()) GTEST_SKIP() << why;
  }
};

TEST_F(ManyRows, OneKernelGivesTheGradientsOfBothMatrices) {
  if (devices().at(1).target != "sm_90") GTEST_SKIP() << "the kernel needs sm_90";
  const Spec specs[] = {{.input = 128, .hidden = 128, .direction = Direction::concat},
                        {.input = 45, .hidden = 70, .direction = Direction::concat},
                        {.cell = Cell::gru, .input = 48, .hidden = 256},
                        {.cell = Cell::rnn_tanh, .input = 200, .hidden = 100, .layers = 2}};
  std::vector<Case> tests;
  for (const Spec& spec : specs) {
    for (const Precision precision : {Precision::tf32, Precision::f16, Precision::bf16}) {
      Case& test = tests.emplace_back(make_case(spec, kGpu, true, 7, 601));
      test.workload.precision = precision;
      test.accumulate = test.lengths = precision == Precision::bf16;
      expect_kernel(test, "rondo_outer_gemm");
    }
  }
  expect_to_pass(tests);
}

TEST_F(ManyRows, BlocksKeepTheStatesOfSeveralTiles) {
  std::vector<Case> tests;
  for (const char* card : {"h100", "a100"}) {
    for (int rank = 0; rank < 6; ++rank) {
      const Spec spec{.cell = rank % 2 == 0 ? Cell::lstm : Cell::gru, .input = 8, .hidden = 64};
      Case& test = tests.emplace_back(make_case(spec, kGpu, true, 5, 9001));
      test.workload.precision = Precision::f16;
      test.lengths = test.falling_lengths = rank % 3 == 0;
      test.plan = {.tier = "tiled", .gpu = card, .rank = rank};
    }
  }
  int64_t kept = 0;
  check::check_cases(tests, 0, [&](size_t index, const check::Outcome& outcome) {
    EXPECT_TRUE(passes(outcome)) << check::describe(tests[index]);
    for (const Plan& plan : outcome.plans) kept += plan.description.ends_with("kept") ? 1 : 0;
  });
  EXPECT_GT(kept, 0);
}

// With one tile for each block and with several, and with widths that leave the last ones short.
std::vector<Case> cases_that_split_the_depth() {
  const Cell cells[] = {Cell::lstm, Cell::gru, Cell::rnn_tanh};
  const Precision precisions[] = {Precision::f16, Precision::tf32, Precision::bf16};
  std::vector<Case> tests;
  for (int i = 0; i < 8; ++i) {
    const bool has_several = i >= 4;
    const Spec spec{.cell = cells[i % 3],
                    .input = 8,
                    .hidden = (has_several ? 485 : 741) + i,
                    .direction = i % 4 == 1 ? Direction::concat : Direction::forward};
    Case& test = tests.emplace_back(make_case(spec, kGpu, true, 5, has_several ? 900 : 70));
    test.workload.precision = precisions[i / 2 % 3];
    test.lengths = test.falling_lengths = test.resets = i % 3 == 1;
    test.plan = {.tier = "tiled", .gpu = "h100"};
    const std::regex wanted(i % 2 == 0 ? "blocks=2 .* split" : "blocks=4 .* split");
    for (const Plan& plan : plans(check::workloads_of(test).back(), test.plan)) {
      if (plan.pass != "backward") continue;
      if (std::regex_search(plan.description, wanted)) break;
      ++test.plan.rank;
    }
  }
  return tests;
}

TEST_F(ManyRows, ClustersSplitTheDepthOfBackward) {
  if (devices().at(1).target != "sm_90") GTEST_SKIP() << "only sm_90 splits the depth";
  const std::vector<Case> tests = cases_that_split_the_depth();
  check::check_cases(tests, 0, [&](size_t index, const check::Outcome& outcome) {
    EXPECT_TRUE(passes(outcome)) << check::describe(tests[index]);
    EXPECT_NE(outcome.plans.back().description.find("split"), std::string::npos);
  });
}

// An LSTM's h lives in the operand alone, except while its sequence skips steps.
TEST_F(ManyRows, AParkedStateOutlastsGapsAndResets) {
  const Spec spec{.input = 24, .hidden = 72, .direction = Direction::concat};
  const std::pair<const char*, Precision> forms[] = {
      {"mma", Precision::f16}, {"scaled", Precision::tf32}, {"int8", Precision::f16}};
  for (const auto& [form, precision] : forms) {
    std::vector<Case> tests;
    for (const int64_t steps : {1, 2, 13, 14}) {
      const bool is_int8 = std::string_view(form) == "int8";
      Case& test = tests.emplace_back(make_case(spec, kGpu, !is_int8, steps, 3001));
      test.workload.precision = precision;
      if (is_int8) test.workload.weight_dtype = DType::int8;
      test.entry = is_int8 ? check::Entry::model : check::Entry::in_place;
      test.lengths = test.mask = true;
      test.resets = test.c0 = steps != 13;
      test.falling_lengths = steps == 14;
      test.plan = {.tier = "tiled", .form = form, .gpu = steps == 2 ? "a100" : "h100"};
    }
    expect_to_pass(tests, form);
  }
}

TEST_F(ManyRows, AWideInputIsProjectedBeforeTheSteps) {
  const Spec specs[] = {{.input = 6001, .hidden = 99, .direction = Direction::concat},
                        {.cell = Cell::gru, .input = 6000, .hidden = 128}};
  std::vector<Case> tests;
  for (const Spec& spec : specs) {
    for (const Precision precision : {Precision::tf32, Precision::f16, Precision::bf16}) {
      Case& test = tests.emplace_back(make_case(spec, kGpu, precision == Precision::f16, 6, 70));
      test.workload.precision = precision;
      test.lengths = test.resets = precision != Precision::tf32;
      test.plan = {.tier = "tiled", .gpu = precision == Precision::bf16 ? "a100" : "h100"};
    }
    for (const bool train : {false, true}) {
      Case& test = tests.emplace_back(make_case(spec, kGpu, train, 6, 70));
      test.workload.precision = Precision::tf32;
      test.lengths = test.resets = train;
      test.plan.form = "scaled";
    }
  }
  check::check_cases(tests, 0, [&](size_t index, const check::Outcome& outcome) {
    EXPECT_TRUE(passes(outcome)) << check::describe(tests[index]);
    EXPECT_TRUE(outcome.plans.front().description.ends_with("projected"));
  });
}

// The reference would take minutes at this size.
TEST_F(ManyRows, WeightsThatOutgrowTheCacheGiveTheStepwiseTiersResults) {
  for (const int64_t batch : {40, 1024, 2500}) {
    for (const Direction direction : {Direction::forward, Direction::concat}) {
      Case test =
          make_case({.input = 64, .hidden = 2100, .direction = direction}, kGpu, false, 3, batch);
      test.workload.precision = Precision::f16;
      const check::Call call = placed_call(test);
      const Model model(call.spec, call.weights, kGpu);
      EXPECT_TRUE(close(model.forward(call.x, {.plan = {.tier = "tiled"}}).y,
                        model.forward(call.x, {.plan = {.tier = "stepwise"}}).y, Precision::f16))
          << check::describe(test);
    }
  }
}

TEST_F(ManyRows, ALightTapeIsSmallerAndGivesTheSameGradients) {
  if (devices().at(1).target != "sm_90") GTEST_SKIP() << "only sm_90 tapes lightly";
  const Spec specs[] = {
      {.input = 5, .hidden = 32, .direction = Direction::concat},
      {.input = 8, .hidden = 32, .layers = 2, .direction = Direction::sum, .peephole = true},
      {.cell = Cell::gru, .input = 16, .hidden = 64}};
  std::vector<Case> tests;
  for (const Spec& spec : specs) {
    EXPECT_LT(2 * exact_tape_bytes(spec, 5, 13001, DType::f16, kGpu, false),
              tape_bytes(spec, 5, 13001, DType::f16, kGpu));
    // Even limits that have no tiled tier must read it.
    for (const std::string card : {"h100", "t4"}) {
      Case& test = tests.emplace_back(make_case(spec, kGpu, true, 5, 13001));
      test.workload.precision = card == "t4" ? Precision::bf16 : Precision::f16;
      test.lengths = test.falling_lengths = test.resets = spec.layers == 1 && card == "h100";
      test.plan.gpu = card;
    }
  }
  expect_to_pass(tests);
}

}  // namespace
}  // namespace rondo::test
