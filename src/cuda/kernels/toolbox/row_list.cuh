// The kernels around a product that leaves out the rows of skipped steps: one lists the active
// rows, and one zeroes the others in a result.
//
// Owns:      A block takes a run of the rows. `blockIdx.y` is the list.
// Per step:  They have no steps.
// Progress:  No block waits for another. An earlier launch has counted the rows of each.
#pragma once

#include "cuda/kernels/scalars.cuh"
#include "cuda/kernels/toolbox/product_arguments.h"

namespace rondo::cuda {

struct RunningSum {
  int before;  // Of the threads before this one.
  int total;
};

__forceinline__ RunningSum running_sum_in_block(int value) {
  __shared__ int of_warp[kListThreads / 32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  int so_far = value;
#pragma unroll
  for (int apart = 1; apart < 32; apart *= 2) {
    const int earlier = __shfl_up_sync(~0U, so_far, apart);
    if (lane >= apart) so_far += earlier;
  }
  __syncthreads();  // An earlier call may still be reading.
  if (lane == 31) of_warp[warp] = so_far;
  __syncthreads();
  RunningSum sum{so_far - value, 0};
#pragma unroll
  for (int i = 0; i < kListThreads / 32; ++i) {
    sum.total += of_warp[i];
    if (i < warp) sum.before += of_warp[i];
  }
  return sum;
}

template <class Config>
__forceinline__ void list_rows(const ListArguments& arguments) {
  const int first = (blockIdx.x * kListThreads + threadIdx.x) * kListThreadRows;
  const auto* flags = element_at<unsigned char>(arguments.flags, 0, blockIdx.y, first);
  unsigned active = 0;
#pragma unroll
  for (int i = 0; i < kListThreadRows; ++i) {
    if ((load_raw(flags + i, first + i < arguments.rows) & kActive) != 0) active |= 1U << i;
  }
  const RunningSum own = running_sum_in_block(__popc(active));
  int* const counts = arguments.counts + static_cast<long long>(blockIdx.y) * gridDim.x;
  if (arguments.only_counts) {
    if (threadIdx.x == 0) counts[blockIdx.x] = own.total;
    return;
  }

  int share = 0;
  for (unsigned block = threadIdx.x; block < blockIdx.x; block += kListThreads) {
    share += counts[block];
  }
  const int in_earlier_blocks = running_sum_in_block(share).total;
  int* const words = element_at<int>(arguments.lists, 0, blockIdx.y, 0);
  int* to = words + RowList::kRowsAt + in_earlier_blocks + own.before;
  for (; active != 0; active &= active - 1) *to++ = first + __ffs(active) - 1;
  if (blockIdx.x + 1 == gridDim.x && threadIdx.x == 0) words[0] = in_earlier_blocks + own.total;
}

template <class Word>
__forceinline__ void clear_row(char* row, int bytes) {
  for (unsigned i = threadIdx.x % 32; i < bytes / sizeof(Word); i += 32) {
    reinterpret_cast<Word*>(row)[i] = {};
  }
}

// A warp looks at 32 rows, and its lanes share each one that it clears.
template <class Config>
__forceinline__ void clear_rows(const ClearArguments& arguments) {
  const MatrixBytes& matrix = arguments.matrix;
  const int own = blockIdx.x * kListThreads + threadIdx.x;
  const Raw flags = load_raw(arguments.flags + own, own < arguments.rows, kActive);
  for (unsigned left = __ballot_sync(~0U, (flags & kActive) == 0); left != 0; left &= left - 1) {
    char* const row = matrix.row(own / 32 * 32 + __ffs(left) - 1);
    const bool has_vectors =
        (reinterpret_cast<unsigned long long>(row) | matrix.row_bytes) % sizeof(uint4) == 0;
    has_vectors ? clear_row<uint4>(row, matrix.row_bytes)
                : clear_row<unsigned short>(row, matrix.row_bytes);
  }
}

}  // namespace rondo::cuda
