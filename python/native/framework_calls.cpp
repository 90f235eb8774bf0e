// What `rondo.torch` calls: the forms in which the framework owns every output, the tape and the
// scratch. These run once a layer call, so they take positions rather than keywords, and weights
// in one flat sequence, in PyTorch's order.
#include <fmt/format.h>

#include "arrays.h"
#include "rondo/layer.h"

namespace rondo::python {
namespace {

using namespace nb::literals;

/// Takes arrays off the front of a tuple.
class Arrays {
 public:
  /// A `*Cell` module's arrays lack the first axis, which costs less to add here than in Python.
  Arrays(const nb::tuple& arrays, bool one_step) : arrays_(arrays), one_step_(one_step) {}

  Tensor next(const char* name) {
    if (position_ == arrays_.size()) throw Error(fmt::format("{} is missing", name));
    return to_tensor(arrays_[position_++], name);
  }
  Tensor next_by_step(const char* name) {
    Tensor tensor = next(name);
    return one_step_ && tensor ? tensor.unsqueeze(0) : tensor;
  }
  Weights next_weights(const Spec& spec) {
    Weights weights(spec.layers * spec.directions());
    for (LayerWeights& layer : weights) {
      for (const WeightField& field : kWeightFields) {
        if (weight_shape(spec, 0, field).size() > 0) layer.*field.member = next(field.name);
      }
    }
    return weights;
  }

 private:
  const nb::tuple& arrays_;
  size_t position_ = 0;
  bool one_step_;
};

void run_forward(const Spec& spec, const nb::tuple& arrays, bool one_step, bool ragged,
                 float dropout, float recurrent_dropout, bool tf32, uintptr_t stream, int threads,
                 nb::handle allocate) {
  Arrays given(arrays, one_step);
  const Tensor x = given.next_by_step("input");
  ForwardOptions options{.h0 = given.next_by_step("h0"),
                         .c0 = given.next_by_step("c0"),
                         .lengths = given.next("lengths"),
                         .mask = given.next("mask"),
                         .resets = given.next("resets"),
                         .dropout = dropout,
                         .recurrent_dropout = recurrent_dropout,
                         .seed = given.next("seed"),
                         .tf32 = tf32,
                         .stream = to_stream(stream),
                         .threads = threads,
                         .workspace = to_allocator(allocate)};
  if (ragged) std::swap(options.lengths, options.batch_sizes);
  const Weights weights = given.next_weights(spec);
  Output out{.y = given.next_by_step("y"),
             .h = given.next_by_step("h"),
             .c = given.next_by_step("c"),
             .cells = given.next_by_step("cells"),
             .tape = given.next("tape")};
  options.train = static_cast<bool>(out.tape);
  options.return_cells = static_cast<bool>(out.cells);
  without_gil(forward_into, spec, weights, x, out, options);
}

void run_backward(const Spec& spec, const nb::tuple& arrays, bool one_step, bool masked,
                  bool accumulate, float dropout, float recurrent_dropout, bool tf32,
                  uintptr_t stream, int threads, nb::handle allocate) {
  Arrays given(arrays, one_step);
  const Tensor x = given.next_by_step("input");
  const Weights weights = given.next_weights(spec);
  const Output out{.tape = given.next("tape"),
                   .tape_info = {masked, tf32, dropout, recurrent_dropout},
                   .batch_sizes = given.next("batch_sizes")};
  const Tensor dy = given.next_by_step("dy");
  const BackwardOptions options{.dh = given.next_by_step("dh"),
                                .dc = given.next_by_step("dc"),
                                .dcells = given.next_by_step("dcells"),
                                .accumulate = accumulate,
                                .stream = to_stream(stream),
                                .threads = threads,
                                .workspace = to_allocator(allocate)};
  const Gradients gradients{.x = given.next_by_step("dx"),
                            .h0 = given.next_by_step("dh0"),
                            .c0 = given.next_by_step("dc0"),
                            .weights = given.next_weights(spec)};
  without_gil(backward_into, spec, weights, x, out, dy, gradients, options);
}

}  // namespace

void bind_framework_calls(nb::module_& module) {
  module.def("forward_into", &run_forward, "spec"_a, "arrays"_a, "one_step"_a, "ragged"_a,
             "dropout"_a, "recurrent_dropout"_a, "tf32"_a, "stream"_a, "threads"_a,
             "allocate"_a.none(),
             "arrays: x, h0, c0, lengths or if ragged batch_sizes, mask, resets, seed, *weights, "
             "y, h, c, cells, tape");
  module.def("backward_into", &run_backward, "spec"_a, "arrays"_a, "one_step"_a, "masked"_a,
             "accumulate"_a, "dropout"_a, "recurrent_dropout"_a, "tf32"_a, "stream"_a, "threads"_a,
             "allocate"_a.none(),
             "arrays: x, *weights, tape, batch_sizes, dy, dh, dc, dcells, dx, dh0, dc0, *dweights");
  module.def(
      "tape_bytes",
      [](const Spec& spec, int64_t steps, int64_t batch, const DTypeLike& dtype, bool on_gpu) {
        return tape_bytes(spec, steps, batch, to_dtype(dtype), on_gpu ? Device::cuda() : Device{});
      },
      "spec"_a, "steps"_a, "batch"_a, "dtype"_a, "on_gpu"_a);
  module.def(
      "exact_tape_bytes",
      [](const Spec& spec, int64_t steps, int64_t batch, const DTypeLike& dtype, int gpu,
         bool has_recurrent_dropout) {
        return exact_tape_bytes(spec, steps, batch, to_dtype(dtype), Device::cuda(gpu),
                                has_recurrent_dropout);
      },
      "spec"_a, "steps"_a, "batch"_a, "dtype"_a, "gpu"_a, "has_recurrent_dropout"_a);
  module.def(
      "ragged_tape_bytes",
      [](const Spec& spec, int64_t rows, int64_t batch, const DTypeLike& dtype, bool on_gpu) {
        return ragged_tape_bytes(spec, rows, batch, to_dtype(dtype),
                                 on_gpu ? Device::cuda() : Device{});
      },
      "spec"_a, "rows"_a, "batch"_a, "dtype"_a, "on_gpu"_a);
  module.def(
      "dropout_mask",
      [](const Array& mask, float rate, const Array& seed, int64_t layer, uintptr_t stream) {
        without_gil(dropout_mask, to_output(mask, "mask"), rate, to_tensor(seed, "seed"), layer,
                    to_stream(stream));
      },
      "mask"_a, "rate"_a, "seed"_a, "layer"_a, "stream"_a);
  module.def(
      "recurrent_dropout_mask",
      [](const Array& mask, float rate, const Array& seed, uintptr_t stream) {
        without_gil(recurrent_dropout_mask, to_output(mask, "mask"), rate, to_tensor(seed, "seed"),
                    to_stream(stream));
      },
      "mask"_a, "rate"_a, "seed"_a, "stream"_a);
}

}  // namespace rondo::python
