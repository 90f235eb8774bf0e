// What users of other recurrent layers have been let down by, and the promises of layer.h.
#include <cfenv>
#include <cmath>

#include "rondo/interrupt.h"
#include "support/layer_support.h"

namespace rondo::test {
namespace {

using check::Call;
using check::Case;
using check::Results;

constexpr Spec kTwoWayLstm{.input = 8, .hidden = 16, .direction = Direction::concat};

class Layer : public OnEachPlace {
 protected:
  static Call call_of(const Spec& spec, bool train = true, int64_t steps = 12, int64_t batch = 4) {
    return placed_call(make_case(spec, device(), train, steps, batch));
  }
  static Tensor flags(const Dims& shape, std::vector<uint8_t> values) {
    return Tensor::from(std::move(values)).reshape(shape).to(device());
  }
};
RONDO_ON_EACH_DEVICE(Layer);

TEST_P(Layer, AnEmptySequenceKeepsItsState) {
  Call call = call_of(kTwoWayLstm);
  call.forward.lengths = Tensor::from<int64_t>({5, 0, 12, 1});
  const Results results = run(call);
  EXPECT_TRUE(matches_reference(call, results));
  EXPECT_TRUE(is_zero(results.output.y.select(1, 1)));
  EXPECT_TRUE(is_zero(results.gradients.x.select(1, 1)));
  EXPECT_TRUE(same_bits(results.output.h.select(1, 1), call.forward.h0.select(1, 1)));
  EXPECT_TRUE(same_bits(results.output.c.select(1, 1), call.forward.c0.select(1, 1)));
}

TEST_P(Layer, NoStepsOrNoSequences) {
  const Call call = call_of(kTwoWayLstm, true, 0);
  EXPECT_TRUE(matches_reference(call, run(call)));
  const Results results = run(call_of(kTwoWayLstm, true, 12, 0));
  EXPECT_EQ(results.output.y.shape(), (Dims{12, 0, 32}));
  EXPECT_TRUE(is_zero(results.gradients.weights[1].weight_hh));
}

TEST_P(Layer, LengthsMayLiveOnTheDevice) {
  Call call = call_of(kTwoWayLstm);
  const Tensor lengths = call.forward.lengths = Tensor::from<int64_t>({3, 12, 7, 1});
  const Results expected = run(call);
  EXPECT_TRUE(matches_reference(call, expected));
  for (const DType dtype : {DType::i32, DType::i64}) {
    call.forward.lengths = lengths.to(dtype).to(device());
    EXPECT_TRUE(same_bits(call.spec, run(call), expected));
  }
}

TEST_P(Layer, MaskedStepsAreAsIfDeleted) {
  const Spec spec{.cell = Cell::gru, .input = 8, .hidden = 16, .direction = Direction::concat};
  Call call = call_of(spec, true, 6, 2);
  call.forward.mask = flags({2, 6}, {1, 1, 0, 0, 1, 1, 0, 0, 0, 1, 1, 1}).transpose();
  fill(call.x.select(1, 0).slice(0, 2, 4), NAN);
  fill(call.x.select(1, 1).slice(0, 0, 3), NAN);
  const Results results = run(call);
  EXPECT_TRUE(matches_reference(call, results));

  const auto last_steps = [](const Tensor& tensor) { return tensor.slice(1, 1, 2).slice(0, 3, 6); };
  const Output deleted =
      forward(spec, call.weights, last_steps(call.x), {.h0 = call.forward.h0.slice(1, 1, 2)});
  EXPECT_TRUE(close(last_steps(results.output.y), deleted.y));
  EXPECT_TRUE(close(results.output.h.slice(1, 1, 2), deleted.h));
}

TEST_P(Layer, AVeryLongInputMatchesItsChunks) {
  constexpr int64_t kChunk = 4096;
  const Call call = call_of({.input = 4, .hidden = 24, .layers = 3}, false, 200'000, 2);
  Output state{.h = call.forward.h0.clone(), .c = call.forward.c0.clone()};
  const Tensor chunked = Tensor::empty({200'000, 2, 24}, DType::f32, device());
  for (int64_t first = 0; first < 200'000; first += kChunk) {
    const int64_t end = std::min<int64_t>(first + kChunk, 200'000);
    state.y = chunked.slice(0, first, end);
    forward_into(call.spec, call.weights, call.x.slice(0, first, end), state, {state.h, state.c});
  }
  for (const int64_t steps : {65'535, 65'536, 200'000}) {
    const Tensor y = forward(call.spec, call.weights, call.x.slice(0, 0, steps), call.forward).y;
    // An error at any step stays in the state for a while, so a sample of the steps shows it.
    EXPECT_TRUE(close(y.slice(0, 0, steps, 7), chunked.slice(0, 0, steps, 7))) << steps;
    EXPECT_TRUE(close(y.select(0, steps - 1), chunked.select(0, steps - 1))) << steps;
  }
}

TEST_P(Layer, ViewsEqualTheirCopies) {
  Call call = call_of(kTwoWayLstm);
  const Tensor large = Tensor::empty({24, 24, 24}, DType::f32, device());
  Generator(1).gaussian(large);
  const Tensor corner = large.slice(0, 0, 12).slice(1, 0, 4).slice(2, 0, 8);
  call.dy = element(large, 0, 0, 0).expand({12, 4, 32});
  for (const Tensor& x :
       {corner, large.slice(0, 0, 24, 2).slice(1, 3, 7).slice(2, 1, 24, 3),
        large.transpose(0, 2).slice(0, 0, 12).slice(1, 0, 4).slice(2, 0, 8),
        corner.slice(0, 0, 1).expand({12, 4, 8}), corner.slice(2, 0, 1).expand({12, 4, 8})}) {
    call.x = x;
    EXPECT_TRUE(matches_reference(call, run(call))) << to_string(x.strides());
    EXPECT_TRUE(close(forward(call.spec, call.weights, x).y,
                      forward(call.spec, call.weights, x.clone()).y));
  }
}

TEST_P(Layer, NoGradientCrossesAReset) {
  Call call = call_of({.input = 512, .hidden = 128}, true, 128, 8);
  const Tensor chances = Tensor::from<float>({0.05F}).expand({128, 8}).contiguous();
  Generator(1).binarize(chances, chances);
  call.forward.resets = chances.to(DType::u8).to(device());
  fill(call.forward.resets.select(0, 100), 1);
  EXPECT_TRUE(matches_reference(call, run(call)));

  fill(call.dy.slice(0, 0, 100), 0);
  const Gradients gradients = run(call).gradients;
  EXPECT_TRUE(is_zero(gradients.x.slice(0, 0, 100)));
  EXPECT_TRUE(is_zero(gradients.c0));
  EXPECT_FALSE(is_zero(gradients.x.select(0, 100)));
}

TEST_P(Layer, RecurrentDropoutActsOnlyInTraining) {
  Case test = make_case({.input = 8, .hidden = 64}, device(), true, 20, 8);
  test.recurrent_dropout = 0.25F;
  EXPECT_TRUE(passes(test));
  const Call call = placed_call(test);
  const auto y = [&](bool train, float rate) {
    return forward(call.spec, call.weights, call.x,
                   {.train = train, .recurrent_dropout = rate, .seed = call.forward.seed})
        .y;
  };
  EXPECT_TRUE(same_bits(y(false, 0.25F), y(false, 0)));
  EXPECT_FALSE(close(y(true, 0.25F), y(false, 0)));
}

TEST_P(Layer, RestartsFromTheCellStateOfAnyStep) {
  Case test = make_case(kSmallLstm, device(), true, 40);
  test.cells = true;
  const Call call = placed_call(test);
  const Results results = run(call);
  EXPECT_TRUE(matches_reference(call, results));
  const Output& whole = results.output;
  const Output rest = forward(call.spec, call.weights, call.x.slice(0, 18, 40),
                              {whole.y.slice(0, 17, 18), whole.cells.slice(0, 17, 18)});
  EXPECT_TRUE(close(rest.y, whole.y.slice(0, 18, 40)));
}

TEST_P(Layer, ASeededRunRepeatsToTheBit) {
  Call call = call_of({.input = 8, .hidden = 256, .layers = 3, .direction = Direction::concat});
  Generator generator;
  call.forward.generator = &generator;
  call.forward.dropout = 0.1F;
  const Results first = run(call);
  EXPECT_FALSE(same_bits(call.spec, run(call), first));
  for (int i = 0; i < 4; ++i) {
    generator = Generator();
    EXPECT_TRUE(same_bits(call.spec, run(call), first));
  }
}

TEST_P(Layer, ReadsTheWeightsAsTheyAreNow) {
  for (const int64_t steps : {1, 12}) {
    const Call call = call_of(kSmallLstm, false, steps);
    run(call);
    for (const WeightField& field : kWeightFields) {
      const Tensor& weight = call.weights[0].*field.member;
      if (!weight) continue;
      add(weight, weight, weight);
      EXPECT_TRUE(matches_reference(call, run(call))) << field.name;
    }
  }
}

TEST_P(Layer, NanStaysInItsSequence) {
  for (const Cell cell : {Cell::lstm, Cell::gru, Cell::rnn_relu}) {
    const Call call = call_of({.cell = cell, .input = 8, .hidden = 16}, false);
    fill(element(call.x, 5, 2, 3), NAN);
    const Results results = run(call);
    EXPECT_TRUE(matches_reference(call, results)) << to_string(cell);
    EXPECT_TRUE(std::isnan(element(results.output.y, 11, 2, 0).to_vector<float>()[0]));
  }
}

TEST_P(Layer, LeavesTheFloatingPointModeAlone) {
  const Call call = call_of(kTwoWayLstm);
  std::fesetround(FE_DOWNWARD);
  run(call);
  const int rounding = std::fegetround();
  volatile float smallest_normal = std::numeric_limits<float>::min();
  volatile float denormal = smallest_normal / 4;
  const float restored = denormal * 4;
  volatile float three = 3;
  volatile float third = 1 / three;
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(rounding, FE_DOWNWARD);
  EXPECT_LT(third, 1 / three);
  EXPECT_EQ(restored, std::numeric_limits<float>::min());
}

// Each of these tapes is large enough, so only its origin tells that it is the wrong one.
TEST_P(Layer, BackwardRefusesTheTapeOfAnotherCall) {
  const Spec spec{.input = 8, .hidden = 16, .layers = 2};
  Call call = call_of(spec);
  Output out = forward(spec, call.weights, call.x, call.forward);
  const auto error_for = [&](const Spec& other, const Tensor& x) {
    return error_of(
        [&] { backward(other, empty_weights(other, x.dtype(), device()), x, out, {}); });
  };
  const Spec others[] = {{.cell = Cell::gru, .input = 8, .hidden = 16, .layers = 2},
                         {.input = 8, .hidden = 12, .layers = 2},
                         {.input = 8, .hidden = 16},
                         {.input = 8, .hidden = 16, .layers = 2, .direction = Direction::reverse}};
  const char* const origin = "comes from f32 lstm(input=8, hidden=16, layers=2, direction=forward)";
  for (const Spec& other : others) {
    EXPECT_PRED_FORMAT2(::testing::IsSubstring, origin, error_for(other, call.x));
  }
  for (const Tensor& x : {call.x.slice(0, 0, 2), call.x.slice(1, 0, 1), call.x.to(DType::f16)}) {
    EXPECT_PRED_FORMAT2(::testing::IsSubstring, origin, error_for(spec, x));
  }
  forward_into(spec, call.weights, call.x, out);
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, "without train", error_for(spec, call.x));
}

TEST_P(Layer, BackwardOnlyReadsTheTape) {
  Case test = make_case({.input = 8, .hidden = 16, .layers = 2}, device());
  test.dropout = 0.5F;
  test.lengths = true;
  Call call = placed_call(test);
  const Output out = forward(call.spec, call.weights, call.x, call.forward);
  const std::vector<uint8_t> tape = bytes_of(out.tape);
  const Output tape_alone{.tape = out.tape, .tape_info = out.tape_info};
  const Results first{out, backward(call.spec, call.weights, call.x, out, call.dy, call.backward)};
  EXPECT_TRUE(matches_reference(call, first));
  EXPECT_TRUE(bytes_of(out.tape) == tape);
  fill(out.y, NAN);
  fill(call.forward.h0, NAN);
  fill(call.forward.lengths, 0);
  const Results second{
      out, backward(call.spec, call.weights, call.x, tape_alone, call.dy, call.backward)};
  EXPECT_TRUE(same_bits(call.spec, first, second));
}

struct Measured {
  int64_t bytes;
};

/// Ends the call as soon as it has asked.
int64_t workspace_bytes(const Call& call, int64_t steps) {
  const auto repeated = [&](const Tensor& tensor) {
    return tensor.slice(0, 0, 1).expand({steps, tensor.size(1), tensor.size(2)}).contiguous();
  };
  const WorkspaceAllocator measure = [](int64_t bytes) -> Tensor { throw Measured{bytes}; };
  try {
    const Tensor x = repeated(call.x);
    if (!call.with_backward) {
      forward(call.spec, call.weights, x, {.workspace = measure});
    } else {
      const Output out = forward(call.spec, call.weights, x, {.train = true});
      backward(call.spec, call.weights, x, out, repeated(call.dy), {.workspace = measure});
    }
  } catch (const Measured& measured) {
    return measured.bytes;
  }
  return 0;
}

TEST_P(Layer, TheWorkspaceOfInferenceStopsGrowing) {
  for (const Spec& spec : {Spec{.input = 1, .hidden = 16, .direction = Direction::concat},
                           Spec{.input = 1, .hidden = 16, .layers = 3}}) {
    const Call call = call_of(spec, false, 1, 8);
    EXPECT_FALSE(run(call).output.tape);
    // The outputs are allocated, but never touched.
    EXPECT_LE(workspace_bytes(call, 1 << 20), workspace_bytes(call, 1 << 19)) << spec.layers;
  }
}

TEST_P(Layer, AWideBatchNeedsLittleScratch) {
  if (device().is_cuda()) GTEST_SKIP() << "a GPU runs all sequences at once";
  const Spec spec{.input = 16, .hidden = 16};
  const Weights weights = call_of(spec).weights;
  const auto bytes = [&](int64_t batch) {
    int64_t asked = 0;
    const auto allocate = [&](int64_t size) { return Tensor::empty({asked = size}, DType::u8); };
    forward(spec, weights, Tensor::zeros({1, batch, 16}, DType::f32),
            {.threads = 1, .workspace = allocate});
    return asked;
  };
  EXPECT_LE(bytes(1 << 15), bytes(1 << 10));
}

struct Interrupted {};

TEST_P(Layer, ACheckStopsALongCall) {
  if (device().is_cuda()) GTEST_SKIP() << "a GPU's calls do not wait";
  const Call call = call_of({.input = 8, .hidden = 64}, false, 1, 600);
  const Tensor x = call.x.expand({40, 600, 8});
  const InterruptCheck check([] { throw Interrupted(); });
  // Asking for the workspace starts the check's clock, and outlasts its period.
  const auto slowly = [](int64_t bytes) {
    InterruptCheck::poll();
    std::this_thread::sleep_for(std::chrono::milliseconds(110));
    return Tensor::empty({bytes}, DType::u8);
  };
  EXPECT_THROW(forward(call.spec, call.weights, x, {.workspace = slowly}), Interrupted);
}

TEST_P(Layer, TheMemoryOfTrainingIsLinearInSteps) {
  const Call call = call_of(kTwoWayLstm);
  const auto bytes = [&](int64_t steps) {
    return tape_bytes(call.spec, steps, 4, DType::f32, device()) + workspace_bytes(call, steps);
  };
  EXPECT_LE(bytes(2000), 10 * bytes(200));
}

// Long enough for the gates, and their gradients, to be kept a span at a time.
TEST_P(Layer, TrainsInSpansWithLittleWorkspace) {
  if (!device().is_cuda()) GTEST_SKIP() << "the CPU's chunks are tested with its threads";
  const Spec narrow{.input = 1, .hidden = 18, .layers = 3};
  const Spec wide{
      .cell = Cell::augru, .input = 200, .hidden = 200, .direction = Direction::reverse};
  for (const Spec& spec : {narrow, wide}) {
    for (const Precision precision : {Precision::f32, Precision::bf16}) {
      check::Case test = make_case(spec, device(), true, spec.layers > 1 ? 2501 : 1001, 16);
      test.workload.precision = precision;
      test.accumulate = test.lengths = true;
      EXPECT_TRUE(passes(test));
      if (spec.has_attention()) continue;
      const Call call = placed_call(test);
      const int64_t steps = test.workload.steps;
      EXPECT_LE(workspace_bytes(call, steps),
                tape_bytes(spec, steps, 16, dtype_of(precision), device()) / 2);
    }
  }
}

TEST_P(Layer, GradientsKeepTheRangeOfF32) {
  std::vector<Case> cases;
  for (const Precision precision : {Precision::f32, Precision::tf32, Precision::bf16}) {
    for (const double scale : {1e-25, 1e20}) {
      for (const char* form : {"fma", "mma"}) {
        Case& test =
            cases.emplace_back(make_case({.input = 64, .hidden = 64}, device(), true, 12, 16));
        test.workload.precision = precision;
        test.gradient_scale = scale;
        if (device().is_cuda()) test.plan.form = form;
      }
    }
  }
  expect_to_pass(cases);
}

TEST_P(Layer, ForwardNamesWhatDoesNotFit) {
  const Call call = call_of(kSmallLstm);
  const auto zeros = [&](const Dims& shape, DType dtype = DType::f32) {
    return Tensor::zeros(shape, dtype, device());
  };
  const auto with_x = [&](const Tensor& x) { forward(call.spec, call.weights, x); };
  RONDO_EXPECT_ERROR(with_x(zeros({12, 4, 9})), "[12, 4, 9]; this layer needs [steps, batch, 8]");
  RONDO_EXPECT_ERROR(with_x(zeros({12, 8})), "[12, 8]");
  RONDO_EXPECT_ERROR(with_x(zeros({12, 4, 8}, DType::f16)), "f16");
  RONDO_EXPECT_ERROR(with_x({}), "absent");

  const auto with = [&](const ForwardOptions& options) {
    forward(call.spec, call.weights, call.x, options);
  };
  RONDO_EXPECT_ERROR(with({.h0 = zeros({1, 3, 16})}), "h0 has shape [1, 3, 16]");
  RONDO_EXPECT_ERROR(with({.c0 = zeros({1, 4, 16}, DType::f64)}), "c0 is f64");
  RONDO_EXPECT_ERROR(with({.lengths = Tensor::from<int32_t>({1, 13, 1, 1})}), "lengths[1] is 13");
  RONDO_EXPECT_ERROR(with({.lengths = Tensor::from<int32_t>({1, 1, -1, 1})}), "lengths[2] is -1");
  RONDO_EXPECT_ERROR(with({.lengths = Tensor::from<int32_t>({1, 1})}), "lengths has shape [2]");
  RONDO_EXPECT_ERROR(with({.mask = zeros({12, 4})}), "mask is f32");
  RONDO_EXPECT_ERROR(with({.resets = zeros({4, 12}, DType::u8)}), "resets has shape [4, 12]");
  RONDO_EXPECT_ERROR(with({.attention = zeros({12, 4})}), "attention is given");
  RONDO_EXPECT_ERROR(with({.dropout = NAN}), "dropout is nan");
  RONDO_EXPECT_ERROR(with({.train = true, .recurrent_dropout = 0.5F}), "a generator or a seed");
  // A mask needs scratch under every plan.
  RONDO_EXPECT_ERROR(
      with({.mask = zeros({12, 4}, DType::u8), .workspace = [&](int64_t) { return Tensor(); }}),
      "workspace");

  RONDO_EXPECT_ERROR(forward(kTwoWayLstm, call.weights, call.x), "the spec needs 2");
  RONDO_EXPECT_ERROR(forward({.input = 8, .hidden = 15}, call.weights, call.x), "weight_ih");
  RONDO_EXPECT_ERROR(forward({.input = 8}, call.weights, call.x), "hidden is 0");
  RONDO_EXPECT_ERROR(validate({.cell = Cell::gru, .input = 8, .hidden = 8, .peephole = true}),
                     "peepholes");
}

TEST_P(Layer, TheNextCallSurvivesRunningOutOfHostMemory) {
  // More than the address space, so that overcommitting cannot grant it.
  RONDO_EXPECT_ERROR(Tensor::empty({int64_t{1} << 46}, DType::f32), "out of host memory");
  const Call call = call_of(kTwoWayLstm);
  EXPECT_TRUE(matches_reference(call, run(call)));
}

TEST_P(Layer, ARefusedCallWritesNothing) {
  const Call call = call_of({.input = 16, .hidden = 16});
  const Tensor y = Tensor::zeros({12, 4, 16}, DType::f32, device());
  const auto into = [&](Output out, bool train = false) {
    forward_into(call.spec, call.weights, call.x, out, {.train = train});
  };
  RONDO_EXPECT_ERROR(into({.y = y, .c = y.slice(0, 0, 2)}), "c has shape");
  RONDO_EXPECT_ERROR(into({.y = y}, true), "tape");
  RONDO_EXPECT_ERROR(into({.y = y, .tape = Tensor::empty({64}, DType::u8, device())}, true),
                     "64 bytes");
  RONDO_EXPECT_ERROR(into({.y = y.slice(0, 0, 1).expand(y.shape())}), "overlaps itself");
  RONDO_EXPECT_ERROR(into({.y = call.x}), "overlaps the input");
  EXPECT_TRUE(is_zero(y));
}

TEST_P(Layer, BackwardNamesWhatDoesNotFit) {
  const Call call = call_of(kSmallLstm);
  const Output out = forward(call.spec, call.weights, call.x, call.forward);
  const auto with = [&](const Output& from, const Tensor& dy, const BackwardOptions& options = {}) {
    backward(call.spec, call.weights, call.x, from, dy, options);
  };
  RONDO_EXPECT_ERROR(with({.y = out.y}, call.dy), "train");
  RONDO_EXPECT_ERROR(with(out, call.dy.slice(0, 0, 5)), "dy has shape [5, 4, 16]");
  RONDO_EXPECT_ERROR(with(out, call.dy, {.dh = call.dy}), "dh has shape");
  RONDO_EXPECT_ERROR(with(out, call.dy, {.accumulate = true}), "backward_into");
}

}  // namespace
}  // namespace rondo::test
