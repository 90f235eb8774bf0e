// Products of a long matrix's rows, or of its active ones alone: see
// kernels/toolbox/listed_gemm.cuh.
#pragma once

#include <span>

#include "cuda/toolbox/row_list.h"

namespace rondo::cuda {

// In all of these, `terms` are as in `Toolbox::sum_of_gemms`.

// Whether the product can gain from a list on this card. If so, it can with more rows too.
bool suits_listing(const Call& call, std::span<const Gemm> terms);
// Sets the listed rows of `c`, or all if there is no list. The others may then hold anything.
void listed_product(Call& call, std::span<const Gemm> terms, RowList list);
// The right factor, or a copy of it in the arena that `listed_product` need not copy again.
Tensor listed_weights(Call& call, const Tensor& b);

// Goes by the terms' `row_flags` if that pays, and says whether it has. The rows that are not
// active may then hold anything.
bool try_listed_product(Call& call, std::span<const Gemm> terms);
// Takes every row if that beats the library, and says whether it has.
bool try_whole_product(Call& call, std::span<const Gemm> terms);

}  // namespace rondo::cuda
