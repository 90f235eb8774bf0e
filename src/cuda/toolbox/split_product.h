// f32 products on the tensor cores: see kernels/toolbox/split_gemm.cuh.
#pragma once

#include "cuda/kernels/toolbox/product_arguments.h"
#include "cuda/plan/limits.h"
#include "stack/toolbox.h"

namespace rondo::cuda {

// Whether a product of [m, k] and [k, n] is faster this way than on the FMA units.
bool repays_splitting(const GpuLimits& limits, double m, double k, double n);

// The same for an f32 product, whose matrices must also have library layouts.
bool suits_splitting(const GpuLimits& limits, const Gemm& gemm);

// With `Listed::rows`, those of `a` and `c` are contiguous, and the others of `c` may then hold
// anything. With `Listed::depth`, the columns of `a` and the rows of `b` are contiguous.
void split_product(Call& call, const Gemm& gemm, Listed listed = Listed::none, RowList list = {});

}  // namespace rondo::cuda
