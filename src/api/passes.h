// Turns a checked call into a plan and its arguments, and runs it.
#pragma once

#include "api/built_in.h"

namespace rondo {

// What a model has made of its weights. Without `memory`, each call packs them if it needs to.
struct ModelWeights {
  std::vector<Parameters> parameters;
  std::vector<float> numbers;
  FrozenWeights frozen{};
  bool tf32 = false;
};

// What every pass over these weights starts from.
Problem problem_of(const Spec& spec, const ModelWeights& weights, DType dtype, Device device,
                   int threads);

Control control_of(const Tensor& tensor, Device device);
// The workspace of one call, from `allocator` if there is one.
Tensor take_workspace(const PassPlan& plan, Stream stream, const WorkspaceAllocator& allocator);

// Allocates what `forward` returns, but for the tape.
Output allocate_output(const Spec& spec, const Tensor& x, const ForwardOptions& options);

// In training, it allocates the tape if that is absent, and otherwise checks its size.
void run_forward(const Spec& spec, const ModelWeights& weights, const Tensor& x, Output& out,
                 const ForwardOptions& options);

void run_backward(const Spec& spec, const Weights& weights, const Tensor& x, const Output& out,
                  const Tensor& dy, const Gradients& gradients, const BackwardOptions& options);

}  // namespace rondo
