// Shares a job of the kernel that sets a launch up among its threads.
#pragma once

#include "cuda/kernels/arguments.h"

namespace rondo::cuda {

template <class Visit>
__forceinline__ void for_each_item(long long count, const Visit& visit) {
  const long long threads = static_cast<long long>(gridDim.x) * kPrepareThreads;
  for (long long i = blockIdx.x * kPrepareThreads + threadIdx.x; i < count; i += threads) visit(i);
}

}  // namespace rondo::cuda
