#include "rondo/layer.h"

#include "api/arguments.h"
#include "api/call.h"
#include "api/passes.h"

namespace rondo {
namespace {

void write_dropout_mask(const Tensor& mask, float rate, const Tensor& seed, unsigned series,
                        Stream stream) {
  const char* const call = "dropout_mask";
  Arguments(call, mask.device())
      .present("mask", mask)
      .floating("mask", mask)
      .writable("mask", mask);
  check_rate(call, "rate", rate);
  if (seed.elements() != 1 || seed.dtype() != DType::i64) fail("{}: seed must be one i64", call);
  const Tensor placed = seed.to(mask.device(), stream);
  execute(dropout_map(mask, {}, rate, placed, series), stream);
}

}  // namespace

void forward_into(const Spec& spec, const Weights& weights, const Tensor& x, Output& out,
                  const ForwardOptions& options) {
  validate(spec, weights);
  check_forward(spec, weights, x, options);
  check_output(spec, x, out, options);
  run_forward(spec, {parameters_of(spec, weights), numbers_of(spec)}, x, out, options);
}

Output forward(const Spec& spec, const Weights& weights, const Tensor& x,
               const ForwardOptions& options) {
  validate(spec, weights);
  check_forward(spec, weights, x, options);
  Output out = allocate_output(spec, x, options);
  run_forward(spec, {parameters_of(spec, weights), numbers_of(spec)}, x, out, options);
  return out;
}

void backward_into(const Spec& spec, const Weights& weights, const Tensor& x, const Output& out,
                   const Tensor& dy, const Gradients& gradients, const BackwardOptions& options) {
  validate(spec, weights);
  check_backward(spec, weights, x, out, dy, options);
  check_gradients(spec, weights, x, out, gradients);
  run_backward(spec, weights, x, out, dy, gradients, options);
}

Gradients backward(const Spec& spec, const Weights& weights, const Tensor& x, const Output& out,
                   const Tensor& dy, const BackwardOptions& options) {
  validate(spec, weights);
  if (options.accumulate) {
    fail("backward: accumulate needs gradients to add to; pass them to backward_into");
  }
  check_backward(spec, weights, x, out, dy, options);
  const auto make = [&](const Dims& shape, DType dtype) {
    return Tensor::empty(shape, dtype, x.device(), options.stream);
  };
  const auto like = [&](const Tensor& tensor) {
    return tensor ? make(tensor.shape(), tensor.dtype()) : Tensor();
  };
  Gradients gradients;
  if (options.input) {
    gradients.x = like(x);
    gradients.attention = like(out.attention);
  }
  const auto state = [&](int64_t width, const Tensor& final_state) {
    return make(state_shape(spec, batch_of(x, out.batch_sizes), width),
                final_state ? final_state.dtype() : x.dtype());
  };
  if (options.states) gradients.h0 = state(spec.state_width(), out.h);
  if (options.states && spec.has_cell_state()) gradients.c0 = state(spec.hidden, out.c);
  for (size_t index = 0; options.weights && index < weights.size(); ++index) {
    LayerWeights& layer = gradients.weights.emplace_back();
    for (const WeightField& field : kWeightFields)
      layer.*field.member = like(weights[index].*field.member);
  }
  run_backward(spec, weights, x, out, dy, gradients, options);
  return gradients;
}

int64_t exact_tape_bytes(const Spec& spec, int64_t steps, int64_t batch, DType dtype, Device device,
                         bool has_recurrent_dropout) {
  validate(spec);
  check_sizes("exact_tape_bytes", spec, steps, batch);
  Problem problem{.stack = stack_of(spec),
                  .steps = steps,
                  .batch = batch,
                  .dtype = dtype,
                  .device = device,
                  .train = true,
                  .operand_masks = has_recurrent_dropout};
  problem.light_tape = backend_for(device).recurrence.wants_light_tape(problem);
  return TapeLayout(problem).bytes;
}

int64_t tape_bytes(const Spec& spec, int64_t steps, int64_t batch, DType dtype, Device device) {
  validate(spec);
  check_sizes("tape_bytes", spec, steps, batch);
  return TapeLayout({.stack = stack_of(spec),
                     .steps = steps,
                     .batch = batch,
                     .dtype = dtype,
                     .device = device})
      .bytes;
}

int64_t ragged_tape_bytes(const Spec& spec, int64_t rows, int64_t batch, DType dtype,
                          Device device) {
  validate(spec);
  check_sizes("ragged_tape_bytes", spec, rows, 1);
  check_sizes("ragged_tape_bytes", spec, 1, batch);
  return TapeLayout({.stack = stack_of(spec),
                     .batch = batch,
                     .dtype = dtype,
                     .device = device,
                     .stretches = {{.steps = rows, .batch = 1}}})
      .bytes;
}

void dropout_mask(const Tensor& mask, float rate, const Tensor& seed, int64_t layer,
                  Stream stream) {
  write_dropout_mask(mask, rate, seed, layer_dropout_series(layer), stream);
}

void recurrent_dropout_mask(const Tensor& mask, float rate, const Tensor& seed, Stream stream) {
  write_dropout_mask(mask, rate, seed, kRecurrentDropoutSeries, stream);
}

Weights empty_weights(const Spec& spec, DType dtype, Device device, std::optional<Stream> stream) {
  validate(spec);
  Weights weights(spec.layers * spec.directions());
  for (int64_t index = 0; index < std::ssize(weights); ++index) {
    for (const WeightField& field : kWeightFields) {
      const Dims shape = weight_shape(spec, index / spec.directions(), field);
      if (shape.size() > 0)
        weights[index].*field.member = Tensor::empty(shape, dtype, device, stream);
    }
  }
  return weights;
}

}  // namespace rondo
