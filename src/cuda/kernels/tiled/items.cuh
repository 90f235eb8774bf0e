// Shares a job among threads: those of the kernel that sets a launch up, or the lanes of a row.
#pragma once

#include "cuda/kernels/arguments.h"

namespace rondo::cuda {

template <class Visit>
__forceinline__ void for_each_item(long long count, const Visit& visit) {
  const long long threads = static_cast<long long>(gridDim.x) * kPrepareThreads;
  for (long long i = blockIdx.x * kPrepareThreads + threadIdx.x; i < count; i += threads) visit(i);
}

// Combines the values of the neighbouring lanes that look through one row.
template <int kLanes, bool kWholeWarp = false, class Combine>
__forceinline__ float across_row(float value, const Combine& combine) {
  const unsigned lanes =
      kWholeWarp ? ~0U : ~0U >> (32 - kLanes) << (threadIdx.x % 32 / kLanes * kLanes);
#pragma unroll
  for (int apart = 1; apart < kLanes; apart *= 2) {
    value = combine(value, __shfl_xor_sync(lanes, value, apart));
  }
  return value;
}

__forceinline__ float larger_number(float a, float b) { return fmaxf(a, b); }

}  // namespace rondo::cuda
