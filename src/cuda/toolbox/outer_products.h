// The weight gradients of a cell, which all read the same long matrix of its gates' gradients.
#pragma once

#include <span>

#include "stack/toolbox.h"

namespace rondo::cuda {

// As `Toolbox::gemms`. Where that wins, one kernel runs them all, and takes only the active rows.
void outer_products(Call& call, std::span<const Gemm> gemms);

}  // namespace rondo::cuda
