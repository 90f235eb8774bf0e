#include "common/layer_call.h"

#include <cmath>

#include "rondo/init.h"
#include "rondo/ops.h"

namespace rondo::bench {
namespace {

Tensor unwritten(const Dims& shape, DType dtype, Device device) {
  Tensor tensor = Tensor::empty(shape, dtype, device);
  fill(tensor, NAN);
  return tensor;
}

Tensor unwritten_like(const Tensor& other) {
  return other ? unwritten(other.shape(), other.dtype(), other.device()) : Tensor();
}

}  // namespace

Call seeded_call(const Workload& workload) {
  const Spec& spec = workload.spec;
  const DType dtype = dtype_of(workload.precision);
  Generator generator(1);
  const auto uniform = [&](const Dims& shape, double low, double high) {
    Tensor tensor = Tensor::empty(shape, dtype, workload.device);
    generator.uniform(tensor, low, high);
    return tensor;
  };
  const auto state = [&](int64_t width) {
    return uniform({spec.layers * spec.directions(), workload.batch, width}, -0.1, 0.1);
  };
  Call call{.spec = spec, .with_backward = workload.train};
  call.forward.train = workload.train;
  call.forward.tf32 = workload.precision == Precision::tf32;
  call.forward.threads = call.backward.threads = workload.threads;
  call.weights = init::make_weights(spec, generator, dtype, workload.device);
  call.x = uniform({workload.steps, workload.batch, spec.input}, -1, 1);
  call.forward.h0 = state(spec.state_width());
  if (spec.has_cell_state()) call.forward.c0 = state(spec.hidden);
  if (spec.has_attention())
    call.forward.attention = uniform({workload.steps, workload.batch}, 0, 1);
  if (workload.train) {
    call.dy = uniform({workload.steps, workload.batch, spec.output_width()}, -1, 1);
    call.backward.dh = state(spec.state_width());
    if (spec.has_cell_state()) call.backward.dc = state(spec.hidden);
  }
  synchronize(workload.device);
  return call;
}

Results unwritten_results(const Call& call) {
  const Tensor& x = call.x;
  Results results;
  results.output = {
      .y = unwritten({x.size(0), x.size(1), call.spec.output_width()}, x.dtype(), x.device()),
      .h = unwritten_like(call.forward.h0),
      .c = unwritten_like(call.forward.c0)};
  if (call.with_backward) {
    results.gradients = {.x = unwritten_like(x),
                         .h0 = unwritten_like(call.forward.h0),
                         .c0 = unwritten_like(call.forward.c0),
                         .attention = unwritten_like(call.forward.attention),
                         .weights = call.weights};
    for (LayerWeights& layer : results.gradients.weights) {
      for (const WeightField& field : kWeightFields) {
        layer.*field.member = unwritten_like(layer.*field.member);
      }
    }
  }
  synchronize(x.device());
  return results;
}

LayerCall::LayerCall(Call call, Stream stream, const PlanChoice& plan)
    : call_(std::move(call)), results_(unwritten_results(call_)) {
  const Tensor& x = call_.x;
  call_.forward.stream = call_.backward.stream = stream;
  call_.forward.plan = call_.backward.plan = plan;
  call_.forward.workspace = call_.backward.workspace = [this, stream](int64_t bytes) {
    if (!workspace_ || workspace_.bytes() < bytes) {
      synchronize(call_.x.device(), stream);
      workspace_ = Tensor::empty({bytes}, DType::u8, call_.x.device());
    }
    return workspace_;
  };
  if (call_.with_backward) {
    const int64_t bytes = exact_tape_bytes(call_.spec, x.size(0), x.size(1), x.dtype(), x.device(),
                                           call_.forward.recurrent_dropout > 0);
    results_.output.tape = Tensor::empty({bytes}, DType::u8, x.device());
  }
}

void LayerCall::run() {
  forward_into(call_.spec, call_.weights, call_.x, results_.output, call_.forward);
  if (!call_.with_backward) return;
  backward_into(call_.spec, call_.weights, call_.x, results_.output, call_.dy, results_.gradients,
                call_.backward);
}

int64_t LayerCall::memory_bytes() const {
  const Tensor& tape = results_.output.tape;
  return (tape ? tape.bytes() : 0) + (workspace_ ? workspace_.bytes() : 0);
}

Spec plain_spec(Spec spec) {
  spec.peephole = false;
  if (spec.cell == Cell::augru_reset_before) {
    spec.cell = Cell::gru_reset_before;
  } else if (spec.cell == Cell::augru || spec.cell == Cell::gru_reset_before) {
    spec.cell = Cell::gru;
  }
  return spec;
}

}  // namespace rondo::bench
