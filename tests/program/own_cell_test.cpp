// Programs from C++: a user's own cell, and built-in cells with altered gates.
#include "rondo/own_cell.h"

#include <cmath>

#include "rondo/io.h"
#include "support/layer_support.h"
#include "support/scratch_folder.h"

namespace rondo::test {
namespace {

using Kind = GateFunction::Kind;

class Programs : public OnEachPlace {};
RONDO_ON_EACH_PLACE(Programs);

// h' = tanh(weight_ih x + weight_hh h)
Program plain_rnn() {
  return {{.op = Op::state},
          {.op = Op::projected, .index = 0},
          {.op = Op::product, .operands = {0}, .index = 1},
          {.op = Op::add, .operands = {1, 2}},
          {.op = Op::tanh, .operands = {3}},
          {.op = Op::set_state, .operands = {4}},
          {.op = Op::output, .operands = {4}}};
}

TEST_P(Programs, AnOwnCellMatchesItsBuiltInTwin) {
  const check::Call call = placed_call(
      make_case({.cell = Cell::rnn_tanh, .input = 7, .hidden = 21, .bias = false}, device()));
  const Output twin = forward(call.spec, call.weights, call.x, call.forward);
  const Gradients dtwin = backward(call.spec, call.weights, call.x, twin, call.dy);
  const auto like = [](const Tensor& other) {
    return Tensor::empty(other.shape(), DType::f32, device());
  };

  const OwnCell cell(plain_rnn(), {.widths = {21}, .input = 7});
  const OwnCall sizes{.steps = call.x.size(0), .batch = call.x.size(1), .device = device()};
  const OwnOperands operands{
      .x = call.x,
      .matrices = {call.weights[0].weight_ih.unsqueeze(0), call.weights[0].weight_hh.unsqueeze(0)},
      .states = {call.forward.h0.select(0, 0)}};
  const Tensor tape = Tensor::empty({cell.tape_bytes(sizes)}, DType::u8, device()),
               y = like(twin.y);
  cell.forward(sizes, operands, {}, {.outputs = {y}}, tape);
  const OwnOperands gradients{.x = like(call.x), .matrices = {{}, like(operands.matrices[1])}};
  cell.backward(sizes, operands, tape, {.outputs = {call.dy}}, gradients);
  EXPECT_TRUE(close(y, twin.y));
  EXPECT_TRUE(close(gradients.x, dtwin.x));
  EXPECT_TRUE(close(gradients.matrices[1].select(0, 0), dtwin.weights[0].weight_hh));

  RONDO_EXPECT_ERROR(cell.forward(sizes, operands, {}, {.outputs = {call.x}}),
                     "an output has shape");
  RONDO_EXPECT_ERROR(cell.forward(sizes, {.x = call.x}, {}, {.outputs = {y}}),
                     "0 matrices are given");
  RONDO_EXPECT_ERROR(cell.forward(sizes, operands, {}, {.outputs = {y}}, tape.slice(0, 0, 64)),
                     "tape");
}

TEST_P(Programs, FunctionsMatchTheCLibraryOverTheirWholeRange) {
  std::vector<float> values{0, INFINITY, -INFINITY, NAN, 1, -1, 88, 89, -87, -110};
  for (int power = -140; power <= 140; ++power) {
    for (const float sign : {1.F, -1.F})
      values.push_back(sign * std::pow(1.27F, static_cast<float>(power)));
  }
  const auto count = std::ssize(values);
  const Tensor input = Tensor::from(values).reshape({1, 1, count}).to(device());
  const std::vector<std::pair<Op, double (*)(double)>> functions{
      {Op::exp, std::exp},     {Op::expm1, std::expm1}, {Op::log, std::log},
      {Op::log1p, std::log1p}, {Op::erf, std::erf},     {Op::sin, std::sin},
      {Op::cos, std::cos},     {Op::asin, std::asin},   {Op::atan, std::atan},
      {Op::sqrt, std::sqrt},   {Op::floor, std::floor}, {Op::round, std::nearbyint}};
  for (const auto& [op, exact] : functions) {
    const OwnCell cell({{.op = Op::input},
                        {.op = op, .operands = {0}},
                        {.op = Op::set_state, .operands = {1}},
                        {.op = Op::output, .operands = {1}}},
                       {.widths = {count}});
    const Tensor y = Tensor::empty(input.shape(), DType::f32, device());
    cell.forward({.steps = 1, .batch = 1, .device = device()},
                 {.inputs = {input}, .states = {input.select(0, 0)}}, {}, {.outputs = {y}});
    const std::vector<float> results = y.to_vector<float>();
    for (int64_t i = 0; i < count; ++i) {
      const auto wanted = static_cast<float>(exact(values[i]));
      // A wave's error is relative to its height.
      const float size = op == Op::sin || op == Op::cos
                             ? std::max(std::abs(wanted), std::min(std::abs(values[i]), 1.F))
                             : std::abs(wanted);
      const bool agrees =
          std::isnan(wanted)
              ? std::isnan(results[i])
              : results[i] == wanted || std::abs(results[i] - wanted) <= 5e-7F * size + 1e-37F;
      EXPECT_TRUE(agrees) << to_string(op) << " of " << values[i] << " is " << results[i];
    }
  }
}

TEST(Program, AMalformedOneIsRefused) {
  const auto error_with = [](size_t place, const Instruction& instruction) {
    Program program = plain_rnn();
    program[place] = instruction;
    return error_of([&] { OwnCell(program, {.widths = {4}, .input = 3}); });
  };
  for (const auto& [error, cause] :
       {std::pair{error_with(3, {.op = Op::add, .operands = {1, 4}}), "earlier values"},
        {error_with(4, {.op = Op::tanh, .width = 1, .operands = {3}}), "another width"},
        {error_with(5, {.op = Op::set_state, .operands = {4}, .index = 1}), "does not set state 0"},
        {error_with(6, {.op = Op::literal}), "sets no output"},
        {error_with(0, {.op = Op::state, .index = 1}), "a state that it does not set"},
        {error_with(2, {.op = Op::product, .operands = {0}, .index = 1, .gate = 1}), "each gate"},
        {error_with(2, {.op = Op::input, .index = 3}), "each input"},
        {error_with(2, {.op = Op::number, .index = 900}), "the limits"},
        {error_with(4, {.op = Op::gradient_of, .operands = {3}}), "custom value"}}) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, cause, error);
  }
  RONDO_EXPECT_ERROR(OwnCell(plain_rnn(), {.widths = {4}}), "input is 0");
  RONDO_EXPECT_ERROR(OwnCell(plain_rnn(), {.widths = {4}, .input = 3, .heads = 9}), "heads is 9");
}

std::vector<Spec> altered_specs() {
  const GateFunction hard{Kind::hard_sigmoid, 0.2F, 0.5F}, scaled{Kind::scaled_tanh, 1.3F, 0.7F};
  const auto of = [](Cell cell, Direction direction, GateFunctions activations, float clip = 0) {
    return Spec{.cell = cell,
                .input = 6,
                .hidden = 19,
                .layers = 2,
                .direction = direction,
                .activations = activations,
                .clip = clip};
  };
  return {{.input = 6, .hidden = 19, .peephole = true, .clip = 0.8F, .input_forget = true},
          of(Cell::lstm, Direction::concat,
             {hard, {Kind::softsign}, scaled, {Kind::sigmoid}, {Kind::elu, 0.6F}, {Kind::tanh}}),
          of(Cell::gru, Direction::reverse, {hard, {Kind::relu}}, 2),
          of(Cell::gru_reset_before, Direction::forward, {{Kind::sigmoid}, {Kind::softplus}}),
          of(Cell::rnn_tanh, Direction::sum, {{Kind::leaky_relu, 0.1F}, {Kind::leaky_relu, 0.4F}}),
          of(Cell::rnn_tanh, Direction::concat,
             {{Kind::affine, 0.5F, 0.1F}, {Kind::thresholded_relu, 0.2F}})};
}

TEST_P(Programs, AlteredCellsMatchTheReference) {
  for (const Spec& spec : altered_specs()) {
    check::Case test = make_case(spec, device());
    test.lengths = test.resets = true;
    EXPECT_TRUE(passes(test));
    test.workload.train = false;
    test.entry = check::Entry::model;
    EXPECT_TRUE(passes(test));
  }
}

TEST(Program, AlteredCellsSurviveAFile) {
  const ScratchFolder folder;
  for (const Spec& spec : altered_specs()) {
    save("altered", spec, placed_call(make_case(spec)).weights);
    EXPECT_TRUE(read_layer("altered").spec == spec);
  }
  RONDO_EXPECT_ERROR(validate({.input = 1, .hidden = 1, .activations = {{Kind::tanh}}}), "needs 3");
  RONDO_EXPECT_ERROR(validate({.input = 1, .hidden = 1, .clip = -1}), "must be positive");
  RONDO_EXPECT_ERROR(validate({.cell = Cell::gru, .input = 1, .hidden = 1, .input_forget = true}),
                     "only lstm");
}

}  // namespace
}  // namespace rondo::test
