// Checks of a public call's tensors, with messages that name the call and the argument.
#pragma once

#include "rondo/layer.h"

namespace rondo {

class Arguments {
 public:
  Arguments(const char* call, Device device) : call_(call), device_(device) {}

  // Each passes an absent tensor, but for `present`.
  const Arguments& present(const char* name, const Tensor& tensor) const;
  const Arguments& placed(const char* name, const Tensor& tensor) const;
  const Arguments& floating(const char* name, const Tensor& tensor) const;
  const Arguments& writable(const char* name, const Tensor& tensor) const;
  // Checks the device too.
  const Arguments& fits(const char* name, const Tensor& tensor, const Dims& shape, DType dtype,
                        std::optional<DType> other = {}) const;
  const Arguments& apart(const char* output_name, const Tensor& output, const char* input_name,
                         const Tensor& input) const;
  // Refuses a tensor that the cell has no use for.
  const Arguments& only_if(bool used, const char* name, const Tensor& tensor,
                           const Spec& spec) const;
  // `input` broadcast to `out`, which it may be but not otherwise overlap.
  Tensor operand(const char* name, const Tensor& input, const Tensor& out) const;

 private:
  const char* call_;
  Device device_;
};

void check_sizes(const char* call, const Spec& spec, int64_t steps, int64_t batch);
void check_workload(const char* call, const Workload& workload);
void check_lengths(const Tensor& lengths, int64_t steps, int64_t batch, Device device);
void check_rate(const char* call, const char* name, float rate);

// These take a spec and weights that are known to be valid. The first two check what a pass reads,
// and the next two what it writes, where the caller provides that.
void check_forward(const Spec& spec, const Weights& weights, const Tensor& x,
                   const ForwardOptions& options);
void check_backward(const Spec& spec, const Weights& weights, const Tensor& x, const Output& out,
                    const Tensor& dy, const BackwardOptions& options);
void check_output(const Spec& spec, const Tensor& x, const Output& out,
                  const ForwardOptions& options);
void check_gradients(const Spec& spec, const Weights& weights, const Tensor& x, const Output& out,
                     const Gradients& gradients);
// The size of a tape is known once the call has its plan.
void check_tape_bytes(const char* call, const Tensor& tape, int64_t bytes);

// The number of sequences. Any `batch_sizes` have been checked.
inline int64_t batch_of(const Tensor& x, const Tensor& batch_sizes) {
  return batch_sizes ? *batch_sizes.data<int64_t>() : x.size(1);
}

inline Dims state_shape(const Spec& spec, int64_t batch, int64_t width) {
  return {spec.layers * spec.directions(), batch, width};
}

}  // namespace rondo
