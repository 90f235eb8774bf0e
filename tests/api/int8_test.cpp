// Models whose weights are frozen as int8.
#include <cmath>
#include <limits>
#include <numeric>

#include "cpu/kernels/kernels.h"
#include "rondo/init.h"
#include "rondo/io.h"
#include "support/layer_support.h"
#include "support/scratch_folder.h"

namespace rondo::test {
namespace {

class Int8 : public OnEachPlace {
 protected:
  static check::Case int8_case(const Spec& spec, int64_t steps, int64_t batch) {
    check::Case test = make_case(spec, device(), false, steps, batch);
    test.entry = check::Entry::model;
    test.workload.weight_dtype = DType::int8;
    return test;
  }
  static Model int8_model(const Spec& spec, const Weights& weights) {
    return {spec, weights, device(), {.weight_dtype = DType::int8}};
  }
};
RONDO_ON_EACH_PLACE(Int8);

TEST_P(Int8, EveryCellKeepsItsBoundAtEveryScale) {
  std::vector<Spec> specs{{.input = 20, .hidden = 70, .projection = 41, .peephole = true},
                          {.input = 9, .hidden = 33, .layers = 2, .direction = Direction::concat},
                          {.input = 9, .hidden = 12}};
  for (int cell = 0; cell <= static_cast<int>(Cell::rnn_logistic); ++cell) {
    specs.push_back({.cell = static_cast<Cell>(cell), .input = 37, .hidden = 50});
  }
  for (const Spec& spec : specs) {
    for (const double scale : {1e-4, 1., 10.}) {
      check::Case test = int8_case(spec, 100, 3);
      test.input_scale = scale;
      test.lengths = scale == 1;
      EXPECT_TRUE(passes(test));
    }
  }
}

// The gates' sums grow with the input's width, and their errors with them.
TEST_P(Int8, AWideInputKeepsItsBound) {
  for (const int64_t times_as_wide : {3, 8, 32}) {
    check::Case test = int8_case({.input = 40 * times_as_wide, .hidden = 40}, 20, 30);
    test.input_scale = 10;
    EXPECT_TRUE(passes(test));
  }
}

// Without biases, nothing thins out the errors of the layers below.
TEST_P(Int8, ADeepStackKeepsItsBound) {
  for (const int64_t layers : {2, 6}) {
    for (Spec spec :
         {Spec{.cell = Cell::rnn_tanh}, Spec{.cell = Cell::gru}, Spec{.projection = 48}}) {
      spec.input = spec.hidden = 96;
      spec.layers = layers;
      spec.bias = false;
      check::Case test = int8_case(spec, 30, 8);
      test.h0 = test.c0 = false;
      EXPECT_TRUE(passes(test));
    }
  }
}

TEST_P(Int8, AnyCountOfRowsAndAnyDepth) {
  for (const int64_t batch : {1, 2, 5, 7, 17, 50})
    EXPECT_TRUE(passes(int8_case({.input = 67, .hidden = 40}, 3, batch)));
  EXPECT_TRUE(passes(int8_case({.cell = Cell::gru, .input = 2101, .hidden = 33}, 2, 4)));
}

// With the largest weights and operands of one sign, every partial sum is as large as it can be.
TEST_P(Int8, NoPartialSumOfUnevenValuesOverflows) {
  const Spec spec{.cell = Cell::rnn_relu, .input = 200, .hidden = 200, .bias = false};
  const Weights weights = empty_weights(spec);
  Generator generator(1);
  for (const float sign : {1.F, -1.F}) {
    fill(weights[0].weight_ih, sign);
    fill(weights[0].weight_hh, sign);
    const Tensor x = Tensor::empty({1, 500, 200}, DType::f32, device());
    generator.uniform(x, std::min(sign, 0.F), std::max(sign, 0.F));
    const auto y = int8_model(spec, weights).forward(x, {.h0 = x}).y.to_vector<float>();
    const auto values = x.to_vector<float>();
    for (auto row = values.begin(); row != values.end(); row += 200) {
      // An overflow would be off by about 8.
      ASSERT_NEAR(y[row - values.begin()], 2 * sign * std::accumulate(row, row + 200, 0.F), 0.5);
    }
  }
}

TEST_P(Int8, NoSumSaturates) {
  // The narrow layer rounds its input more finely than the wide one.
  for (const auto& [hidden, sign] : {std::pair{40, 1.F}, {40, -1.F}, {400, 1.F}, {400, -1.F}}) {
    const Spec spec{.cell = Cell::rnn_relu, .input = 3000, .hidden = hidden, .bias = false};
    const Weights weights = empty_weights(spec);
    fill(weights[0].weight_hh, 0);
    fill(weights[0].weight_ih, sign * 127);
    const Tensor x = Tensor::empty({1, 4, spec.input}, DType::f32, device());
    fill(x, sign * 2);
    for (const float y : int8_model(spec, weights).forward(x).y.to_vector<float>()) {
      ASSERT_NEAR(y, 127 * 2 * 3000, 1);
    }
  }
}

TEST_P(Int8, ASequenceDependsNeitherOnItsNeighboursNorOnItsCuts) {
  const check::Call call = placed_call(int8_case({.input = 24, .hidden = 48}, 20, 6));
  const Model model = int8_model(call.spec, call.weights);
  fill(call.x.select(1, 0), 1e6);
  fill(element(call.x, 3, 1, 2), std::numeric_limits<double>::quiet_NaN());
  const Tensor together = model.forward(call.x).y;
  EXPECT_TRUE(std::isnan(element(together, 4, 1, 0).to_vector<float>()[0]));
  Session session = model.session();
  const Tensor alone = Tensor::empty({20, 1, 48}, DType::f32, device());
  for (const auto& [first, end] : {std::pair{0, 1}, {1, 3}, {3, 20}}) {
    session.run(call.x.slice(1, 2, 3).slice(0, first, end), alone.slice(0, first, end));
  }
  EXPECT_TRUE(close(alone, together.slice(1, 2, 3)));
}

// Rows with and without a large value are rounded in different ways, and may share a tile.
TEST_P(Int8, SmallValuesSurviveBesideALargeOne) {
  const check::Call call = placed_call(int8_case({.input = 200, .hidden = 80}, 5, 13));
  fill(call.x.select(1, 4).slice(1, 0, 1), 50);
  fill(call.weights[0].weight_ih.slice(1, 0, 1), 0);
  const Model model = int8_model(call.spec, call.weights);
  const Tensor together = model.forward(call.x).y;
  const Tensor unrounded = Model(call.spec, call.weights, device()).forward(call.x).y;
  for (int64_t s = 0; s < 13; ++s) {
    const Tensor y = together.slice(1, s, s + 1);
    const auto result = check::compare_quantized("y", y, unrounded.slice(1, s, s + 1), 3.5e-2);
    EXPECT_TRUE(result.passed()) << to_string(result);
    EXPECT_TRUE(close(y, model.forward(call.x.slice(1, s, s + 1)).y));
  }
}

TEST_P(Int8, WeightsUnpackAndSurviveAFile) {
  const ScratchFolder folder;
  const check::Call call = placed_call(
      int8_case({.cell = Cell::gru_reset_before, .input = 131, .hidden = 75, .layers = 2}, 4, 2));
  const Model model = int8_model(call.spec, call.weights);
  const Tensor y = model.forward(call.x).y;
  EXPECT_TRUE(close(model.weights()[1].weight_hh, call.weights[1].weight_hh, Precision::bf16));
  EXPECT_TRUE(same_bits(int8_model(call.spec, model.weights()).forward(call.x).y, y));

  save("int8", model);
  save("f32", call.spec, call.weights);
  EXPECT_LT(std::filesystem::file_size("int8"), std::filesystem::file_size("f32") * 3 / 10);
  EXPECT_EQ(read_safetensors("int8").metadata.at("rondo.format"), "2");
  EXPECT_EQ(read_safetensors("f32").metadata.at("rondo.format"), "1");
  const Model loaded = load("int8", device());
  EXPECT_EQ(loaded.weight_dtype(), DType::int8);
  EXPECT_TRUE(same_bits(loaded.forward(call.x).y, y));
}

TEST_P(Int8, RefusesWhatItCannotHold) {
  const check::Call call = placed_call(int8_case(kSmallLstm, 1, 1));
  RONDO_EXPECT_ERROR(
      Model(call.spec, call.weights, device(), {.dtype = DType::bf16, .weight_dtype = DType::int8}),
      "needs f32 activations");
  fill(call.weights[0].weight_hh, std::numeric_limits<double>::infinity());
  RONDO_EXPECT_ERROR(int8_model(call.spec, call.weights), "must be finite");
  RONDO_EXPECT_ERROR(Tensor::empty({1}, DType::int8), "that a tensor can have");
}

// A processor with dot products would otherwise never run the form for those without.
TEST(Int8Kernels, ThePlainFormIsCloseToTheExactProduct) {
  for (const cpu::Kernels& kernels : cpu::all_kernels()) {
    if (kernels.has_tiles) continue;
    constexpr int64_t kDepth = 64, kRows = 7;
    const int64_t columns = kernels.panel();
    std::vector<float> panel((1 + kDepth / 4) * columns, 1.F), a(kRows * kDepth);
    std::vector<float> scratch(cpu::bytes_scratch(kRows, kDepth));
    auto* const bytes = reinterpret_cast<uint8_t*>(panel.data() + columns);
    for (int64_t i = 0; i < kDepth * columns; ++i) bytes[i] = 1 + i * 37 % 255;
    for (size_t i = 0; i < a.size(); ++i) a[i] = std::sin(static_cast<float>(i * i));
    std::vector<float> exact(kRows * columns);
    for (int64_t i = 0; i < kRows * columns * kDepth; ++i) {
      const int64_t k = i % kDepth, column = i / kDepth % columns, row = i / kDepth / columns;
      const int weight = bytes[(k / 4 * columns + column) * 4 + k % 4] - cpu::kWeightOffset;
      exact[i / kDepth] += a[row * kDepth + k] * static_cast<float>(weight);
    }
    const Tensor expected = Tensor::from(std::move(exact)).reshape({kRows, columns});
    for (const auto rounding :
         {cpu::Rounding::fine, cpu::Rounding::of_input, cpu::Rounding::of_state}) {
      const Tensor c = Tensor::empty({kRows, columns});
      kernels.multiply_bytes_plainly({.a = a.data(),
                                      .a_pitch = kDepth,
                                      .rows = kRows,
                                      .depth = kDepth,
                                      .w = panel.data(),
                                      .w_dtype = DType::int8,
                                      .panel_pitch = 0,
                                      .columns = columns,
                                      .c = c.data<float>(),
                                      .c_pitch = columns,
                                      .scratch = scratch.data(),
                                      .rounding = rounding});
      const Precision precision =
          rounding == cpu::Rounding::fine ? Precision::f16 : Precision::bf16;
      EXPECT_TRUE(close(c, expected, precision)) << kernels.name;
    }
  }
}

}  // namespace
}  // namespace rondo::test
