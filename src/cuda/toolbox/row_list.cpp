#include "cuda/toolbox/row_list.h"

#include "base/views.h"
#include "cuda/launch/sources.h"
#include "cuda/toolbox/library_product.h"
#include "cuda/toolbox/tensor_ops.h"
#include "stack/scratch.h"

namespace rondo::cuda {

bool can_list(const Call& call, int64_t rows) {
  return gpu_of(call).limits().has_wgmma && rows <= kMostProductRows;
}

bool repays_list(const Call& call, const Tensor& flags, std::span<const Gemm> gemms) {
  constexpr double kFewestClocks = 80000;  // About 50 us.
  return flags && can_list(call, flags.size(0)) && library_clocks(call, gemms) >= kFewestClocks;
}

Tensor list_active_rows(Call& call, const Tensor& flags) {
  const int64_t count = flags.size(0), rows = flags.size(1);
  const int64_t blocks = ceil_div(rows, kListThreads * kListThreadRows);
  Tensor lists = take_contiguous(call, {count, RowList::kRowsAt + round_up(rows, 4)}, DType::i32);
  const Arena::Scope scope(call.arena);
  ListArguments arguments{view_of(flags), view_of(lists), call.arena.take<int>(count * blocks),
                          static_cast<int>(rows)};
  if (call.arena.measuring()) return lists;
  Gpu& gpu = gpu_of(call);
  for (const bool only_counts : {true, false}) {
    if (only_counts && blocks == 1) continue;
    arguments.only_counts = only_counts;
    gpu.launch(gpu.kernel({kListFamily}, list_source),
               {.blocks = blocks, .blocks_y = static_cast<int>(count), .threads = kListThreads},
               &arguments, call.stream);
  }
  return lists;
}

void clear_skipped_rows(Call& call, const Tensor& matrix, const Tensor& flags) {
  if (call.arena.measuring()) return;
  const ClearArguments arguments{flags.data<uint8_t>(), bytes_of_matrix(matrix),
                                 static_cast<int>(matrix.size(0))};
  Gpu& gpu = gpu_of(call);
  gpu.launch(gpu.kernel({kClearFamily}, clear_source),
             {.blocks = ceil_div(matrix.size(0), kListThreads), .threads = kListThreads},
             &arguments, call.stream);
}

MatrixBytes bytes_of_matrix(const Tensor& matrix) {
  const int64_t element = size_of(matrix.dtype());
  return {static_cast<char*>(matrix.data()), matrix.stride(0) * element,
          static_cast<int>(matrix.size(1) * element)};
}

TensorMap map_of_matrix(const Call& call, const Tensor& matrix, int rows) {
  return gpu_of(call).map_panels(view_of(matrix), {1, matrix.size(0), matrix.size(1)}, rows);
}

}  // namespace rondo::cuda
