// One call of cuBLASLt.
#pragma once

#include "stack/toolbox.h"

namespace rondo::cuda {

// Whether the library can read the matrix where it lies.
bool is_library_layout(const Tensor& matrix);

// About how long some products last on sm_90, if each is a call of its own and takes every row.
double library_clocks(const Call& call, std::span<const Gemm> gemms);

// Every matrix has a library layout. With a leading axis on all three, this is a batch of products.
void library_product(Call& call, const Gemm& gemm);

}  // namespace rondo::cuda
