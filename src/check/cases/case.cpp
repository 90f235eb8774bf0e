#include "check/cases/case.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/text.h"
#include "check/cases/dice.h"
#include "rondo/ops.h"

namespace rondo::check {
namespace {

constexpr double kStateDeviation = 0.5;

std::string describe(const char* tensors, Layout layout) {
  std::string letters;
  if (layout.swapped) letters += "+swapped";
  if (layout.padded) letters += "+padded";
  if (layout.spread) letters += "+spread";
  if (layout.reversed) letters += "+reversed";
  return letters.empty() ? "" : fmt::format(" {}={}", tensors, letters.substr(1));
}

class CallMaker {
 public:
  explicit CallMaker(const Case& test)
      : test_(test),
        spec_(test.workload.spec),
        steps_(test.workload.steps),
        batch_(test.workload.batch),
        slots_(spec_.layers * spec_.directions()),
        incoming_width_(test.incoming_width > 0 ? test.incoming_width : spec_.state_width()),
        generator_(test.seed),
        dice_(test.seed) {}

  Call make() {
    validate(spec_);
    Call call{.spec = spec_, .separate_stacks = test_.separate_stacks};
    for (int64_t slot = 0; slot < slots_; ++slot) {
      call.weights.push_back(layer_weights(slot / spec_.directions()));
    }
    call.x = gaussian({steps_, batch_, spec_.input}, test_.input_scale);
    call.forward = forward_options();
    call.with_backward = test_.workload.train && test_.backward;
    if (call.with_backward) {
      if (test_.dy)
        call.dy = gaussian({steps_, batch_, spec_.output_width()}, test_.gradient_scale);
      call.backward = backward_options();
    }
    poison_skipped_steps(call);
    return call;
  }

 private:
  DType dtype(bool wide) const { return wide ? DType::f32 : dtype_of(test_.workload.precision); }

  Tensor gaussian(const Dims& shape, double deviation, bool wide = false) {
    Tensor values = Tensor::empty(shape, dtype(wide));
    generator_.gaussian(values, 0, deviation);
    return values;
  }

  Tensor uniform(const Dims& shape, double low, double high, bool wide = false) {
    Tensor values = Tensor::empty(shape, dtype(wide));
    generator_.uniform(values, low, high);
    return values;
  }

  Tensor flags(double probability) {
    std::vector<uint8_t> values(static_cast<size_t>(steps_ * batch_));
    for (uint8_t& value : values) {
      value = dice_.chance(probability) ? dice_.pick<uint8_t>({1, 1, 2, 255}) : 0;
    }
    return Tensor::from(std::move(values)).reshape({steps_, batch_});
  }

  Tensor lengths() {
    std::vector<int64_t> values(static_cast<size_t>(batch_));
    for (int64_t& value : values) {
      value = dice_.chance(0.25) ? dice_.pick<int64_t>({0, steps_, steps_})
                                 : dice_.between(std::min<int64_t>(steps_, 1), steps_);
    }
    if (test_.falling_lengths) {
      std::ranges::sort(values, std::greater{});
      for (int64_t& value : values) value = value * value / (steps_ + 1);
    }
    return Tensor::from(std::move(values)).to(dice_.pick({DType::i32, DType::i64}));
  }

  LayerWeights layer_weights(int64_t layer) {
    const double bound = 1 / std::sqrt(static_cast<double>(spec_.hidden));
    const auto weight = [&](bool present, const Dims& shape, bool wide = false) {
      return present ? uniform(shape, -bound, bound, wide) : Tensor();
    };
    const int64_t rows = spec_.gates() * spec_.hidden;
    const int64_t input =
        layer > 0 && test_.separate_stacks ? spec_.state_width() : spec_.input_width(layer);
    return {.weight_ih = weight(true, {rows, input}),
            .weight_hh = weight(true, {rows, incoming_width_}),
            .bias_ih = weight(spec_.bias && test_.bias_ih, {rows}, test_.wide_bias),
            .bias_hh = weight(spec_.bias && test_.bias_hh, {rows}, test_.wide_bias),
            .weight_hr = weight(spec_.projection > 0, {spec_.projection, spec_.hidden}),
            .peephole = weight(spec_.peephole, {3, spec_.hidden}, test_.wide_peephole)};
  }

  ForwardOptions forward_options() {
    ForwardOptions options{.train = test_.workload.train,
                           .return_cells = test_.cells,
                           .dropout = test_.dropout,
                           .recurrent_dropout = test_.recurrent_dropout,
                           .tf32 = test_.workload.precision == Precision::tf32,
                           .threads = test_.workload.threads,
                           .plan = test_.plan};
    // States shrink with the input, so that without biases every value is small.
    const double deviation = kStateDeviation * std::min(test_.input_scale, 1.0);
    if (test_.h0) options.h0 = gaussian({slots_, batch_, incoming_width_}, deviation, test_.wide_h);
    if (test_.c0 && spec_.has_cell_state()) {
      options.c0 = gaussian({slots_, batch_, spec_.hidden}, deviation, test_.wide_c);
    }
    if (test_.lengths) options.lengths = lengths();
    if (test_.mask) options.mask = flags(0.7);
    if (test_.resets) options.resets = flags(0.15);
    if (spec_.has_attention()) options.attention = uniform({steps_, batch_}, 0, 1);
    if (test_.dropout > 0 || test_.recurrent_dropout > 0) {
      options.seed = Tensor::from(std::vector{static_cast<int64_t>(dice_.bits())});
    }
    return options;
  }

  BackwardOptions backward_options() {
    BackwardOptions options{.input = test_.dx,
                            .states = test_.dstates,
                            .weights = test_.dweights,
                            .accumulate = test_.accumulate,
                            .threads = test_.workload.threads,
                            .plan = test_.plan};
    const double scale = test_.gradient_scale;
    if (test_.dh) options.dh = gaussian({slots_, batch_, spec_.state_width()}, scale, test_.wide_h);
    if (test_.dc && spec_.has_cell_state()) {
      options.dc = gaussian({slots_, batch_, spec_.hidden}, scale, test_.wide_c);
    }
    if (test_.cells) {
      options.dcells = gaussian({steps_, batch_, spec_.directions() * spec_.hidden}, scale);
    }
    return options;
  }

  void poison_skipped_steps(const Call& call) const {
    const std::vector<bool> runs = steps_that_run(call);
    for (int64_t i = 0; i < std::ssize(runs); ++i) {
      if (runs[i]) continue;
      for (const Tensor* tensor :
           {&call.x, &call.dy, &call.backward.dcells, &call.forward.attention}) {
        if (!*tensor) continue;
        fill(tensor->select(0, i / batch_).slice(0, i % batch_, i % batch_ + 1),
             std::numeric_limits<double>::quiet_NaN());
      }
    }
  }

  const Case& test_;
  const Spec& spec_;
  int64_t steps_, batch_, slots_, incoming_width_;
  Generator generator_;
  Dice dice_;
};

}  // namespace

std::string describe(const Workload& workload) {
  const Spec& spec = workload.spec;
  std::string text = fmt::format(
      "{} {} {} {} layers={} steps={} batch={} input={} hidden={}", to_string(spec.cell),
      to_string(workload.precision), workload.train ? "train" : "infer", to_string(spec.direction),
      spec.layers, workload.steps, workload.batch, spec.input, spec.hidden);
  if (spec.projection > 0) text += fmt::format(" projection={}", spec.projection);
  if (spec.peephole) text += " peephole";
  if (spec.leak != 0) text += fmt::format(" leak={}", spec.leak);
  if (!spec.bias) text += " no-bias";
  if (workload.weight_dtype) text += " weights=" + to_string(*workload.weight_dtype);
  if (workload.threads > 0) text += fmt::format(" threads={}", workload.threads);
  return text;
}

std::string describe(const Case& test) {
  std::string text = describe(test.workload);
  const auto mention = [&](bool applies, const char* word) {
    if (applies) text += fmt::format(" {}", word);
  };
  const Spec& spec = test.workload.spec;
  const bool backward = test.workload.train && test.backward;
  const bool narrow = dtype_of(test.workload.precision) != DType::f32;
  if (test.input_scale != 1) text += fmt::format(" scale={:.2g}", test.input_scale);
  if (test.gradient_scale != 1) text += fmt::format(" dy-scale={:.2g}", test.gradient_scale);
  if (test.dropout > 0) text += fmt::format(" dropout={}", test.dropout);
  if (test.recurrent_dropout > 0) text += fmt::format(" recurrent={}", test.recurrent_dropout);
  if (test.incoming_width > 0) text += fmt::format(" incoming={}", test.incoming_width);
  mention(test.separate_stacks, "separate-stacks");
  mention(test.entry == Entry::in_place, "in-place");
  mention(test.entry == Entry::allocating, "allocating");
  mention(test.entry == Entry::model, "model");
  mention(test.lengths, test.falling_lengths ? "falling-lengths" : "lengths");
  mention(test.mask, "mask");
  mention(test.resets, "resets");
  mention(test.controls_on_device, "device-controls");
  mention(test.cells, "cells");
  mention(spec.bias && !test.bias_ih, "no-bias_ih");
  mention(spec.bias && !test.bias_hh, "no-bias_hh");
  mention(!test.h0, "no-h0");
  mention(spec.has_cell_state() && !test.c0, "no-c0");
  mention(test.workload.train && !backward, "no-backward");
  mention(backward && !test.dy, "no-dy");
  mention(backward && !test.dh, "no-dh");
  mention(backward && spec.has_cell_state() && !test.dc, "no-dc");
  mention(backward && !test.dx, "no-dx");
  mention(backward && !test.dstates, "no-dstates");
  mention(backward && !test.dweights, "no-dweights");
  mention(backward && test.accumulate, "accumulate");
  mention(narrow && spec.bias && test.wide_bias, "f32-bias");
  mention(narrow && spec.peephole && test.wide_peephole, "f32-peephole");
  mention(narrow && test.wide_h, "f32-h");
  mention(narrow && spec.has_cell_state() && test.wide_c, "f32-c");
  mention(narrow && backward && test.wide_gradients, "f32-gradients");
  return text + describe("x", test.input_layout) + describe("y", test.output_layout) +
         describe("states", test.state_layout) + describe("weights", test.weight_layout) +
         describe("flags", test.flag_layout);
}

std::string plan_options(const PlanChoice& choice) {
  std::string text;
  if (!choice.tier.empty()) text += " --tier " + shell_word(choice.tier);
  if (!choice.form.empty()) text += " --form " + shell_word(choice.form);
  if (!choice.gpu.empty()) text += " --gpu " + shell_word(choice.gpu);
  if (choice.rank > 0) text += fmt::format(" --rank {}", choice.rank);
  return text;
}

std::vector<Workload> workloads_of(const Case& test) {
  Workload workload = test.workload;
  workload.masked = test.lengths || test.mask || test.resets;
  if (test.incoming_width > 0) {
    workload.spec.layers = 1;
    workload.spec.input += test.incoming_width;
  }
  if (!test.separate_stacks) return {workload};
  std::vector<Workload> stacks{workload, workload};
  stacks[0].spec.direction = Direction::forward;
  stacks[1].spec.direction = Direction::reverse;
  return stacks;
}

Call make_call(const Case& test) { return CallMaker(test).make(); }

}  // namespace rondo::check
