// Element-wise operations and the matrix product. Each runs on its tensors' device, on any strides.
// An output may be the very view of an input, but must not overlap one in any other way.
#pragma once

#include "rondo/tensor.h"

namespace rondo {

/// Between any types and devices; `from` is broadcast to the shape of `to`. A copy to the host
/// waits for the stream.
void copy(const Tensor& from, const Tensor& to, Stream stream = {});
void fill(const Tensor& out, double value, Stream stream = {});
/// out = a + scale * b. Inputs are broadcast, here and below.
void add(const Tensor& a, const Tensor& b, const Tensor& out, double scale = 1, Stream stream = {});
void multiply(const Tensor& a, const Tensor& b, const Tensor& out, Stream stream = {});

enum class Activation : uint8_t { logistic, tanh, relu };

/// y = f(x), by the cells' own code. `leak` is ReLU's slope below zero.
void activate(Activation f, const Tensor& x, const Tensor& y, double leak = 0, Stream stream = {});
/// slope = f'(x), from y = f(x).
void activation_slope(Activation f, const Tensor& y, const Tensor& slope, double leak = 0,
                      Stream stream = {});

struct GemmOptions {
  bool transpose_a = false;
  bool transpose_b = false;
  double alpha = 1;
  double beta = 0;  ///< At 0, `c` is not read.
  bool tf32 = false;
  Stream stream{};
  int threads = 0;
};

/// c [m, n] = alpha * a [m, k] * b [k, n] + beta * c, summed in f32 (f64 for f64).
/// `a` and `b` share a type; `c` has it too, or f32 if they are 16-bit. `c` overlaps neither.
void gemm(const Tensor& a, const Tensor& b, const Tensor& c, const GemmOptions& options = {});

}  // namespace rondo
