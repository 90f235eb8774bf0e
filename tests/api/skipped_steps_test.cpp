// Kernels leave out the work of ended sequences, and must still write their zeros.
#include "support/layer_support.h"

namespace rondo::test {
namespace {

using check::Case;

class SkippedSteps : public OnEachPlace {
 protected:
  static Case mostly_padding(const Spec& spec, int64_t batch) {
    Case test = make_case(spec, device(), true, 21, batch);
    test.lengths = test.falling_lengths = true;
    return test;
  }
};
RONDO_ON_EACH_DEVICE(SkippedSteps);

TEST_P(SkippedSteps, EveryKindOfCellGivesTheReference) {
  const Spec specs[] = {{.input = 20, .hidden = 40, .layers = 2, .direction = Direction::concat},
                        {.input = 9, .hidden = 24, .projection = 10},
                        {.cell = Cell::gru_reset_before, .input = 9, .hidden = 33},
                        {.cell = Cell::augru, .input = 9, .hidden = 17}};
  std::vector<Case> tests;
  for (const Spec& spec : specs) {
    for (const bool with_extras : {false, true}) {
      Case& test = tests.emplace_back(mostly_padding(spec, 90));
      test.workload.precision = with_extras ? Precision::f16 : Precision::f32;
      test.workload.threads = with_extras ? 3 : 1;
      test.mask = test.resets = test.accumulate = with_extras;
      test.recurrent_dropout = with_extras ? 0.25F : 0;
    }
  }
  expect_to_pass(tests);
}

TEST_P(SkippedSteps, EveryTierPassesOverWholeTiles) {
  if (!device().is_cuda()) GTEST_SKIP() << "only a GPU has tiers";
  std::vector<Case> tests;
  for (const char* tier : {"block", "cluster", "grid", "tiled"}) {
    for (const char* card : {"h100", "a100"}) {
      for (const bool train : {false, true}) {
        Case& test = tests.emplace_back(
            mostly_padding({.input = 32, .hidden = 64, .direction = Direction::concat}, 700));
        test.workload.precision = Precision::f16;
        test.workload.train = test.cells = train;
        test.plan = {.tier = tier, .gpu = card};
      }
    }
  }
  expect_to_pass(tests);
}

}  // namespace
}  // namespace rondo::test
