#include "api/arguments.h"

#include "base/fail.h"
#include "base/limits.h"
#include "base/views.h"

namespace rondo {

const Arguments& Arguments::present(const char* name, const Tensor& tensor) const {
  if (!tensor) fail("{}: {} is absent; it is needed", call_, name);
  return *this;
}

const Arguments& Arguments::placed(const char* name, const Tensor& tensor) const {
  if (tensor && tensor.device() != device_) {
    fail("{}: {} is on {}; it must be on {}", call_, name, to_string(tensor.device()),
         to_string(device_));
  }
  return *this;
}

const Arguments& Arguments::floating(const char* name, const Tensor& tensor) const {
  if (tensor && !is_floating(tensor.dtype())) {
    fail("{}: {} is {}; it must be f32, f16, bf16 or f64", call_, name, to_string(tensor.dtype()));
  }
  return *this;
}

const Arguments& Arguments::writable(const char* name, const Tensor& tensor) const {
  if (tensor && overlaps_itself(tensor)) {
    fail(
        "{}: {} with shape {} and strides {} overlaps itself; an output's elements must be "
        "distinct",
        call_, name, to_string(tensor.shape()), to_string(tensor.strides()));
  }
  return *this;
}

const Arguments& Arguments::fits(const char* name, const Tensor& tensor, const Dims& shape,
                                 DType dtype, std::optional<DType> other) const {
  if (!tensor) return *this;
  if (tensor.shape() != shape) {
    fail("{}: {} has shape {}; it must have {}", call_, name, to_string(tensor.shape()),
         to_string(shape));
  }
  if (tensor.dtype() != dtype && tensor.dtype() != other) {
    fail("{}: {} is {}; it must be {}{}", call_, name, to_string(tensor.dtype()), to_string(dtype),
         other && other != dtype ? " or " + to_string(*other) : "");
  }
  return placed(name, tensor);
}

const Arguments& Arguments::apart(const char* output_name, const Tensor& output,
                                  const char* input_name, const Tensor& input) const {
  if (overlap(output, input)) {
    fail("{}: {} overlaps {}; it needs memory of its own", call_, output_name, input_name);
  }
  return *this;
}

const Arguments& Arguments::only_if(bool used, const char* name, const Tensor& tensor,
                                    const Spec& spec) const {
  if (tensor && !used) fail("{}: {} is given, but {} has none", call_, name, to_string(spec.cell));
  return *this;
}

Tensor Arguments::operand(const char* name, const Tensor& input, const Tensor& out) const {
  present(name, input).placed(name, input);
  Tensor expanded;
  try {
    expanded = input.expand(out.shape());
  } catch (const Error&) {
    fail("{}: {} has shape {}, which cannot be broadcast to the output's {}", call_, name,
         to_string(input.shape()), to_string(out.shape()));
  }
  if (!same_view(expanded, out)) apart("the output", out, name, input);
  return expanded;
}

void check_sizes(const char* call, const Spec& spec, int64_t steps, int64_t batch) {
  if (steps < 0 || steps > limits::kSteps || batch < 0 || batch > limits::kBatch) {
    fail("{}: {} steps of {} sequences are given; the limits are {} steps and {} sequences", call,
         steps, batch, limits::kSteps, limits::kBatch);
  }
  // A tape's row is under 32 of the widest vectors, with both directions and padding.
  const int64_t width = 32 * std::max({spec.input, spec.hidden, spec.projection, int64_t{16}});
  if (steps * batch > limits::kElements / width / spec.layers) {
    fail("{}: {} steps of {} sequences are past the limit of 2^48 values for these layers", call,
         steps, batch);
  }
}

void check_workload(const char* call, const Workload& workload) {
  validate(workload.spec);
  check_sizes(call, workload.spec, workload.steps, workload.batch);
  if (workload.steps == 0 || workload.batch == 0) {
    fail("{}: {} steps of {} sequences are given; it needs at least one of each", call,
         workload.steps, workload.batch);
  }
}

void check_lengths(const Tensor& lengths, int64_t steps, int64_t batch, Device device) {
  if (!lengths) return;
  const bool on_host = !lengths.device().is_cuda();
  Arguments("forward", on_host ? Device::cpu() : device)
      .fits("lengths", lengths, {batch}, DType::i32, DType::i64);
  for (int64_t i = 0; on_host && i < batch; ++i) {
    const int64_t at = i * lengths.stride(0);
    const int64_t length =
        lengths.dtype() == DType::i32 ? lengths.data<int32_t>()[at] : lengths.data<int64_t>()[at];
    if (length < 0 || length > steps) {
      fail("forward: lengths[{}] is {}; it must be from 0 to the input's {} steps", i, length,
           steps);
    }
  }
}

void check_rate(const char* call, const char* name, float rate) {
  if (!(rate >= 0 && rate <= 1)) fail("{}: {} is {}; it must be from 0 to 1", call, name, rate);
}

namespace {

void check_input(const char* call, const Spec& spec, const Weights& weights, const Tensor& x) {
  const Tensor& first = weights[0].weight_ih;
  Arguments(call, first.device()).present("input", x);
  if (x.rank() != 3 || x.size(2) != spec.input) {
    fail("{}: input has shape {}; this layer needs [steps, batch, {}]", call, to_string(x.shape()),
         spec.input);
  }
  if (x.dtype() > DType::bf16) {
    fail("{}: input is {}; a layer runs in f32, f16 or bf16", call, to_string(x.dtype()));
  }
  if (x.dtype() != first.dtype() || x.device() != first.device()) {
    fail("{}: input is {} on {}; the weights are {} on {}", call, to_string(x.dtype()),
         to_string(x.device()), to_string(first.dtype()), to_string(first.device()));
  }
  check_sizes(call, spec, x.size(0), x.size(1));
}

void check_batch_sizes(const char* call, const Spec& spec, const Tensor& sizes, const Tensor& x) {
  if (!sizes) return;
  if (sizes.rank() != 1 || sizes.size(0) == 0 || sizes.dtype() != DType::i64 ||
      sizes.device().is_cuda()) {
    fail("{}: batch_sizes is {} {} on {}; it must be i64 [steps] on cpu, with at least one step",
         call, to_string(sizes.dtype()), to_string(sizes.shape()), to_string(sizes.device()));
  }
  int64_t rows = 0, before = limits::kBatch;
  for (int64_t step = 0; step < sizes.size(0); ++step) {
    const int64_t size = sizes.data<int64_t>()[step * sizes.stride(0)];
    if (size < 1 || size > before) {
      fail("{}: batch_sizes[{}] is {}; it must be from 1 to {}", call, step, size, before);
    }
    rows += before = size;
  }
  if (x.size(0) != rows || x.size(1) != 1) {
    fail("{}: input has shape {}; these batch_sizes need [{}, 1, {}]", call, to_string(x.shape()),
         rows, spec.input);
  }
}

void check_attention(const Arguments& arguments, const Spec& spec, const Tensor& x,
                     const Tensor& attention) {
  if (spec.has_attention()) arguments.present("attention", attention);
  arguments.only_if(spec.has_attention(), "attention", attention, spec)
      .fits("attention", attention, {x.size(0), x.size(1)}, x.dtype(), DType::f32);
}

void check_states(const Arguments& arguments, const Spec& spec, const Tensor& x, int64_t batch,
                  const char* h_name, const Tensor& h, const char* c_name, const Tensor& c) {
  arguments.fits(h_name, h, state_shape(spec, batch, spec.state_width()), x.dtype(), DType::f32)
      .only_if(spec.has_cell_state(), c_name, c, spec)
      .fits(c_name, c, state_shape(spec, batch, spec.hidden), x.dtype(), DType::f32);
}

void check_sequences(const Arguments& arguments, const Spec& spec, const Tensor& x,
                     const char* y_name, const Tensor& y, const char* cells_name,
                     const Tensor& cells) {
  arguments.fits(y_name, y, {x.size(0), x.size(1), spec.output_width()}, x.dtype())
      .only_if(spec.has_cell_state(), cells_name, cells, spec)
      .fits(cells_name, cells, {x.size(0), x.size(1), spec.directions() * spec.hidden}, x.dtype(),
            DType::f32);
}

void check_tape(const char* call, const Tensor& x, const Tensor& tape) {
  if (!tape) fail("{}: the tape is absent; it comes from a forward call with train set", call);
  Arguments(call, x.device()).placed("the tape", tape);
}

std::string describe(const TapeOrigin& origin) {
  const Spec& spec = origin.spec;
  return fmt::format(
      "{} {}(input={}, hidden={}, layers={}, direction={}{}{}{}{}{}) on {} steps of {} sequences",
      to_string(origin.dtype), to_string(spec.cell), spec.input, spec.hidden, spec.layers,
      to_string(spec.direction), spec.bias ? "" : ", no bias",
      spec.projection > 0 ? fmt::format(", projection={}", spec.projection) : "",
      spec.peephole ? ", peephole" : "", spec.leak != 0 ? fmt::format(", leak={}", spec.leak) : "",
      spec.is_altered() ? ", altered gates" : "", origin.steps, origin.batch);
}

void check_origin(const TapeOrigin& origin, const Spec& spec, const Tensor& x) {
  if (!origin.train) fail("backward: the output comes from a forward call without train set");
  if (origin.spec != spec || origin.steps != x.size(0) || origin.batch != x.size(1) ||
      origin.dtype != x.dtype()) {
    fail("backward: the tape comes from {}; this call needs one from {}", describe(origin),
         describe({spec, x.size(0), x.size(1), x.dtype()}));
  }
}

}  // namespace

void check_tape_bytes(const char* call, const Tensor& tape, int64_t bytes) {
  if (!tape.is_contiguous() || tape.bytes() < bytes ||
      reinterpret_cast<uintptr_t>(tape.data()) % 16 != 0) {
    fail("{}: the tape has {} bytes; it needs {}, contiguous and aligned to 16", call, tape.bytes(),
         bytes);
  }
}

void check_forward(const Spec& spec, const Weights& weights, const Tensor& x,
                   const ForwardOptions& options) {
  if (spec.is_altered() && options.recurrent_dropout > 0) {
    fail("forward: recurrent dropout needs a cell without activations, clip or input_forget");
  }
  check_input("forward", spec, weights, x);
  const Arguments arguments("forward", x.device());
  check_batch_sizes("forward", spec, options.batch_sizes, x);
  if (options.batch_sizes && options.lengths) {
    fail("forward: lengths and batch_sizes are both given; they say the same, so pass one");
  }
  check_states(arguments, spec, x, batch_of(x, options.batch_sizes), "h0", options.h0, "c0",
               options.c0);
  check_lengths(options.lengths, x.size(0), x.size(1), x.device());
  check_attention(arguments, spec, x, options.attention);
  arguments.fits("mask", options.mask, {x.size(0), x.size(1)}, DType::u8)
      .fits("resets", options.resets, {x.size(0), x.size(1)}, DType::u8);
  if (options.return_cells && !spec.has_cell_state()) {
    fail("forward: return_cells is set, but {} has no cell state", to_string(spec.cell));
  }
  check_rate("forward", "dropout", options.dropout);
  check_rate("forward", "recurrent_dropout", options.recurrent_dropout);
  const Tensor& seed = options.seed;
  if (seed && (seed.elements() != 1 || seed.dtype() != DType::i64)) {
    fail("forward: seed is {} {}; it must be one i64", to_string(seed.dtype()),
         to_string(seed.shape()));
  }
  if (seed.device().is_cuda()) arguments.placed("seed", seed);
}

void check_output(const Spec& spec, const Tensor& x, const Output& out,
                  const ForwardOptions& options) {
  const Arguments arguments("forward", x.device());
  arguments.present("y", out.y);
  check_sequences(arguments, spec, x, "y", out.y, "cells", out.cells);
  check_states(arguments, spec, x, batch_of(x, options.batch_sizes), "h", out.h, "c", out.c);
  arguments.writable("y", out.y).writable("cells", out.cells).apart("y", out.y, "the input", x);
  arguments.writable("h", out.h).writable("c", out.c).apart("h", out.h, "c", out.c);
  if (out.h && options.h0 && !same_view(out.h, options.h0)) {
    arguments.apart("h", out.h, "h0", options.h0);
  }
  if (out.c && options.c0 && !same_view(out.c, options.c0)) {
    arguments.apart("c", out.c, "c0", options.c0);
  }
  if (options.train) check_tape("forward", x, out.tape);
}

void check_backward(const Spec& spec, const Weights& weights, const Tensor& x, const Output& out,
                    const Tensor& dy, const BackwardOptions& options) {
  check_input("backward", spec, weights, x);
  const Arguments arguments("backward", x.device());
  check_tape("backward", x, out.tape);
  if (out.tape_info.origin) check_origin(*out.tape_info.origin, spec, x);
  check_attention(arguments, spec, x, out.attention);
  check_rate("backward", "dropout", out.tape_info.dropout);
  check_sequences(arguments, spec, x, "dy", dy, "dcells", options.dcells);
  check_batch_sizes("backward", spec, out.batch_sizes, x);
  check_states(arguments, spec, x, batch_of(x, out.batch_sizes), "dh", options.dh, "dc",
               options.dc);
}

void check_gradients(const Spec& spec, const Weights& weights, const Tensor& x, const Output& out,
                     const Gradients& gradients) {
  const Arguments arguments("backward", x.device());
  check_states(arguments, spec, x, batch_of(x, out.batch_sizes), "the gradient of h0", gradients.h0,
               "the gradient of c0", gradients.c0);
  const char* const dx = "the gradient of x";
  const char* const dattention = "the gradient of attention";
  arguments.fits(dx, gradients.x, x.shape(), x.dtype(), DType::f32)
      .writable(dx, gradients.x)
      .apart(dx, gradients.x, "the input", x)
      .writable("the gradient of h0", gradients.h0)
      .writable("the gradient of c0", gradients.c0)
      .only_if(spec.has_attention(), dattention, gradients.attention, spec)
      .fits(dattention, gradients.attention, {x.size(0), x.size(1)}, x.dtype(), DType::f32)
      .writable(dattention, gradients.attention);
  if (!gradients.weights.empty() && gradients.weights.size() != weights.size()) {
    fail("backward: {} sets of weight gradients are given; there must be {}, or none",
         gradients.weights.size(), weights.size());
  }
  const Arguments of_weights("backward: weight gradients", x.device());
  for (int64_t index = 0; index < std::ssize(gradients.weights); ++index) {
    for (const WeightField& field : kWeightFields) {
      const Tensor& gradient = gradients.weights[index].*field.member;
      if (!gradient) continue;
      const Dims shape = weight_shape(spec, index / spec.directions(), field);
      of_weights.only_if(shape.size() > 0, field.name, gradient, spec)
          .fits(field.name, gradient, shape, x.dtype(), DType::f32)
          .writable(field.name, gradient)
          .apart(field.name, gradient, "the weights", weights[index].*field.member);
    }
  }
}

}  // namespace rondo
