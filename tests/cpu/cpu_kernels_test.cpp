// The CPU kernels that only some sizes reach: the tiny layers' loop, side products, and products in
// bf16 parts.
#include <cmath>

#include "rondo/random.h"
#include "support/layer_support.h"

namespace rondo::test {
namespace {

std::vector<Place> each_target() {
  std::vector<Place> places = each_place();
  places.pop_back();
  return places;
}

class CpuKernels : public OnEachPlace {};
INSTANTIATE_TEST_SUITE_P(, CpuKernels, ::testing::ValuesIn(each_target()), place_name);

TEST_P(CpuKernels, ATinyLayerOfAnyWidthMatchesTheReference) {
  constexpr std::array kCells{Cell::lstm,     Cell::gru,      Cell::augru,       Cell::lstm,
                              Cell::rnn_tanh, Cell::rnn_relu, Cell::rnn_logistic};
  constexpr std::array kDirections{Direction::forward, Direction::reverse, Direction::concat};
  constexpr std::array kInputs{1, 8, 9, 3, 21};
  for (int hidden = 1; hidden <= 65; ++hidden) {
    const Spec spec{.cell = kCells[hidden % 7],
                    .input = kInputs[hidden % 5],
                    .hidden = hidden,
                    .layers = hidden % 11 == 0 ? 2 : 1,
                    .direction = kDirections[hidden % 3],
                    .peephole = hidden % 7 == 3};
    // A narrow layer is cheap to check over several blocks of steps.
    check::Case test = make_case(spec, {}, hidden % 2 == 0, hidden < 24 ? 101 : 11, 1);
    if (hidden % 13 == 0) test.workload.precision = Precision::f16;
    test.entry = hidden % 4 < 2 ? check::Entry::model : check::Entry::in_place;
    test.input_layout.spread = test.output_layout.spread = hidden % 9 == 0;
    EXPECT_TRUE(passes(test));
  }
}

TEST_P(CpuKernels, WideLayersMatchTheReferenceAcrossTilesAndPieces) {
  const std::vector<check::Case> cases{
      make_case({.input = 530, .hidden = 49}, {}, true, 5, 7),
      make_case({.cell = Cell::gru, .input = 49, .hidden = 67}, {}, true, 6, 35),
      make_case({.cell = Cell::gru_reset_before, .input = 1, .hidden = 51}, {}, true, 3, 17),
      make_case({.input = 65, .hidden = 70, .projection = 33}, {}, true, 34, 1),
      make_case({.cell = Cell::rnn_tanh, .input = 1540, .hidden = 65}, {}, false, 2, 16)};
  for (check::Case test : cases) {
    for (const Precision precision : {Precision::f32, Precision::bf16}) {
      test.workload.precision = precision;
      test.entry = test.workload.train ? check::Entry::into : check::Entry::model;
      EXPECT_TRUE(passes(test));
    }
  }
}

TEST_P(CpuKernels, OneLongSequenceIsProjectedBesideItsStepsWithTheSameBits) {
  const Spec specs[] = {{.input = 3, .hidden = 65, .direction = Direction::concat},
                        {.input = 530, .hidden = 70, .projection = 33},
                        {.cell = Cell::gru_reset_before, .input = 130, .hidden = 67, .layers = 2},
                        {.cell = Cell::rnn_tanh, .input = 300, .hidden = 270}};
  int64_t steps = 64;
  for (const Spec& spec : specs) {
    const check::Case test = make_case(spec, {}, spec.layers == 2, steps, 1);
    EXPECT_TRUE(passes(test));
    const check::Call call = placed_call(make_case(spec, {}, false, steps, 2));
    const Model model(call.spec, call.weights);
    EXPECT_TRUE(same_bits(model.forward(call.x.slice(1, 0, 1)).y,
                          model.forward(call.x, {.threads = 1}).y.slice(1, 0, 1)));
    steps += 17;
  }
}

TEST_P(CpuKernels, AnInfiniteInputSaturatesTheGates) {
  const check::Call call = placed_call(make_case({.input = 64, .hidden = 32}, {}, false, 8, 8));
  const auto with_input = [&](double value) {
    fill(element(call.x, 3, 2, 5), value);
    fill(element(call.x, 4, 6, 40), -value);
    return run(call).output.y;
  };
  EXPECT_TRUE(close(with_input(HUGE_VAL), with_input(1e30)));
}

// The last bf16 part of a value near 1e-35 is subnormal, and must not spill into its neighbour's.
TEST_P(CpuKernels, TinyFactorsLeaveTheirNeighboursAlone) {
  Generator generator(1);
  const Tensor a = Tensor::empty({64, 96}, DType::f32), b = Tensor::empty({96, 64}, DType::f32);
  for (const double tiny : {1e-31, 1e-35, 1e-38, 1e-42}) {
    for (const Tensor& by_terms : {a.transpose(), b}) {
      generator.uniform(a, -1, 1);
      generator.uniform(b, -1, 1);
      generator.uniform(by_terms.slice(0, 1, 48, 2), -tiny, tiny);
      generator.uniform(by_terms.slice(0, 48, 96, 2), -tiny, tiny);
      const Tensor c = Tensor::empty({64, 64}, DType::f32), exact = c.to(DType::f64);
      gemm(a, b, c);
      gemm(a.to(DType::f64), b.to(DType::f64), exact);
      EXPECT_TRUE(close(c, exact)) << tiny;
    }
  }
}

}  // namespace
}  // namespace rondo::test
