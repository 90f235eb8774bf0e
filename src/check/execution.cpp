#include "check/execution.h"

#include "rondo/model.h"
#include "rondo/ops.h"

namespace rondo::check {

Execution::Execution(const Case& test, const Call& call, Workspace workspace)
    : placement_(test.workload.device), call_(place_call(test, call)) {
  if (test.entry == Entry::allocating) {
    passes_ = allocating_passes();
    return;
  }
  call_.forward.workspace = call_.backward.workspace = [this, workspace](int64_t bytes) {
    if (!workspace_ || workspace_.bytes() < bytes) {
      synchronize(call_.x.device(), stream_);
      workspace_ = Tensor::empty({bytes}, DType::u8, call_.x.device());
    }
    if (workspace == Workspace::poisoned) poison(workspace_, stream_);
    return workspace_;
  };
  allocate_output(test);
  if (call_.with_backward) allocate_gradients(test);
  passes_ = test.entry == Entry::model ? model_passes(test) : compose(call_, results_);
}

void Execution::allocate_output(const Case& test) {
  const Spec& spec = call_.spec;
  const int64_t steps = call_.x.size(0);
  const int64_t batch = call_.x.size(1);
  const DType dtype = call_.x.dtype();
  const auto state = [&](const char* name, const Tensor& initial, int64_t width, bool wide) {
    if (test.entry == Entry::in_place && initial) return initial;
    return placement_.output(name, {spec.layers * spec.directions(), batch, width},
                             wide ? DType::f32 : dtype, test.state_layout);
  };
  Output& output = results_.output;
  output.y = placement_.output("y", {steps, batch, spec.output_width()}, dtype, test.output_layout);
  output.h = state("h", call_.forward.h0, spec.state_width(), test.wide_h);
  if (spec.has_cell_state()) output.c = state("c", call_.forward.c0, spec.hidden, test.wide_c);
  if (call_.forward.return_cells) {
    output.cells = placement_.output("cells", {steps, batch, spec.directions() * spec.hidden},
                                     dtype, test.output_layout);
  }
}

void Execution::allocate_gradients(const Case& test) {
  const auto gradient = [&](const std::string& name, const Tensor& of, Layout layout) {
    if (!of) return Tensor();
    return placement_.output("d" + name, of.shape(), test.wide_gradients ? DType::f32 : of.dtype(),
                             layout);
  };
  Gradients& gradients = results_.gradients;
  if (call_.backward.input) {
    gradients.x = gradient("x", call_.x, test.input_layout);
    gradients.attention = gradient("attention", call_.forward.attention, test.input_layout);
  }
  if (call_.backward.states) {
    const Tensor& h0 = call_.forward.h0;
    gradients.h0 = gradient("h0", h0 ? h0 : results_.output.h, test.state_layout);
    gradients.c0 = gradient("c0", results_.output.c, test.state_layout);
  }
  if (!call_.backward.weights) return;
  gradients.weights.resize(call_.weights.size());
  for (size_t slot = 0; slot < call_.weights.size(); ++slot) {
    for (const auto& [name, member] : kWeightFields) {
      Tensor& tensor = gradients.weights[slot].*member;
      tensor = gradient(name, call_.weights[slot].*member, test.weight_layout);
      if (!tensor || !call_.backward.accumulate) continue;
      if (call_.earlier_gradients.empty()) {
        fill(tensor, 0);
      } else {
        copy(call_.earlier_gradients[slot].*member, tensor);
      }
    }
  }
}

Passes Execution::allocating_passes() {
  return {[this](Stream stream) {
            call_.forward.stream = stream;
            results_.output = forward(call_.spec, call_.weights, call_.x, call_.forward);
          },
          [this](Stream stream) {
            call_.backward.stream = stream;
            results_.gradients = backward(call_.spec, call_.weights, call_.x, results_.output,
                                          call_.dy, call_.backward);
          }};
}

Passes Execution::model_passes(const Case& test) {
  const Model model(call_.spec, call_.weights, call_.x.device(),
                    {.weight_dtype = test.workload.weight_dtype, .tf32 = call_.forward.tf32});
  results_.output.tape = make_tape(call_);
  return {[this, model](Stream stream) {
            call_.forward.stream = stream;
            model.forward_into(call_.x, results_.output, call_.forward);
          },
          [this, model](Stream stream) {
            call_.backward.stream = stream;
            backward_into(call_.spec, model.weights(), call_.x, results_.output, call_.dy,
                          results_.gradients, call_.backward);
          }};
}

void Execution::run(Stream stream) {
  stream_ = stream;
  passes_.forward(stream);
  if (call_.with_backward) passes_.backward(stream);
}

Results Execution::host_results() const {
  synchronize(call_.x.device(), stream_);
  Results host = results_;
  auto& [output, gradients] = host;
  output.tape = output.attention = {};
  std::vector tensors{&output.y,    &output.h,     &output.c,     &output.cells,
                      &gradients.x, &gradients.h0, &gradients.c0, &gradients.attention};
  for (LayerWeights& layer : gradients.weights) {
    for (const WeightField& field : kWeightFields) tensors.push_back(&(layer.*field.member));
  }
  for (Tensor* tensor : tensors) {
    if (*tensor) *tensor = tensor->to(Device::cpu());
  }
  return host;
}

}  // namespace rondo::check
