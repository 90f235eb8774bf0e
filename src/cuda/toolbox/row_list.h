// Lists of the active rows, by which large products leave out the others. The host never reads one.
#pragma once

#include "cuda/kernels/toolbox/product_arguments.h"
#include "stack/toolbox.h"

namespace rondo::cuda {

// With fewer clocks than this in the library, a product does not repay the launches around a list.
constexpr double kFewestListedClocks = 80000;
constexpr int64_t kMostListedRows = INT32_MAX / 2;

// Makes a list in the arena for each row of `flags` [lists, rows].
Tensor list_active_rows(Call& call, const Tensor& flags);
inline RowList list_at(const Tensor& lists, int64_t index) {
  return {lists.select(0, index).data<int32_t>()};
}
// The one list of `flags` [rows].
inline RowList list_of(Call& call, const Tensor& flags) {
  return list_at(list_active_rows(call, flags.unsqueeze(0)), 0);
}

// Zeroes the rows of `matrix` that `flags` [rows] does not call active. Each is contiguous.
void clear_skipped_rows(Call& call, const Tensor& matrix, const Tensor& flags);

MatrixBytes bytes_of_matrix(const Tensor& matrix);

}  // namespace rondo::cuda
