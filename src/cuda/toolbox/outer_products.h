// The weight gradients of a cell, which all read the same long matrix of its gates' gradients.
#pragma once

#include <span>

#include "stack/toolbox.h"

namespace rondo::cuda {

// Runs the products in one kernel, unless that cannot or would not win. Says whether it has.
bool try_outer_products(Call& call, std::span<const Gemm> gemms);

}  // namespace rondo::cuda
