// The GPU's forms of the tensor operations of `Toolbox`.
#pragma once

#include "cuda/driver/gpu.h"
#include "stack/toolbox.h"

namespace rondo::cuda {

Gpu& gpu_of(const Call& call);
inline bool uses_tf32(const Call& call) { return call.tf32 && grants_tf32(gpu_of(call).limits()); }
// Whether a product with this factor must keep all of f32's digits.
inline bool is_exact_f32(const Call& call, const Tensor& factor) {
  return factor.dtype() == DType::f32 && !uses_tf32(call);
}

// out [m, n] = kept * out + the sum of the parts of in [parts, m, n], in a fixed order.
struct PartSum {
  Tensor in;
  Tensor out;
  double kept = 0;
};

// In a copy, `a` may be smaller than `out` along any axis; the rest of `out` is then zeroed.
void map(Call& call, const Map& map);
// Sums that follow each other share a launch where they can.
void sum_parts(Call& call, std::span<const PartSum> sums);
inline void sum_parts(Call& call, const PartSum& sum) { sum_parts(call, {&sum, 1}); }
void make_flags(Call& call, const FlagSources& sources, const Tensor& flags);
void upload(const Call& call, const void* host, void* device, int64_t bytes);

void gemm(Call& call, const Gemm& gemm);
// The same without copies: every matrix has a library layout.
void product(Call& call, const Gemm& gemm);

// Whether each run of `width` elements of the last axis can be one access, or several of 16 bytes.
bool has_aligned_runs(const Tensor& tensor, int64_t width);
// Whether every row of the last axis is contiguous and starts at a multiple of 16 bytes.
bool has_aligned_rows(const Tensor& tensor);
// `tensor`, or a copy of it in the arena, with such rows and no repeated ones.
Tensor aligned_rows(Call& call, const Tensor& tensor);
// `matrix`, if it has this shape and the library's fast kernels can read it; else such a copy in
// the arena, padded with zeros.
Tensor library_matrix(Call& call, const Tensor& matrix, int64_t rows, int64_t columns);

}  // namespace rondo::cuda
