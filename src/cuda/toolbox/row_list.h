// Lists of the active rows, by which large products leave out the others. The host never reads one.
#pragma once

#include <span>

#include "cuda/kernels/toolbox/product_arguments.h"
#include "stack/toolbox.h"

namespace rondo::cuda {

// The large products' kernels count rows in 32 bits, and their last tile reaches past the end.
constexpr int64_t kMostProductRows = INT32_MAX / 2;

// Whether this card has products that go by a list of so many rows.
bool can_list(const Call& call, int64_t rows);
// Whether some products last long enough to repay the launches that list `flags` [rows], if any.
bool repays_list(const Call& call, const Tensor& flags, std::span<const Gemm> gemms);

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
// For the copy engine, which then brings a panel of `rows` rows at a time.
TensorMap map_of_matrix(const Call& call, const Tensor& matrix, int rows);

}  // namespace rondo::cuda
