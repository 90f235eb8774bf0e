// The short kernels around a chain.
#pragma once

#include "cuda/kernels/arguments.h"
#include "cuda/kernels/scalars.cuh"

namespace rondo::cuda {

// A block of 32 x 32 threads adds up 32 columns. Its lanes follow the input's contiguous axis.
template <class Config>
__forceinline__ void sum_rows(const SumArguments& arguments) {
  __shared__ float parts[32][33];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const bool lanes_on_rows = arguments.in.sequence == 1;
  const int part = lanes_on_rows ? lane : warp, slot = lanes_on_rows ? warp : lane;
  const long long first = static_cast<long long>(blockIdx.x) * 32;
  float sum = 0;
  if (first + slot < arguments.columns) {
#pragma unroll 4
    for (long long row = part; row < arguments.rows; row += 32) {
      sum += load(element_at<typename Config::In>(arguments.in, 0, row, first + slot));
    }
  }
  parts[part][slot] = sum;
  __syncthreads();
  if (warp > 0 || first + lane >= arguments.columns) return;
  auto* out = element_at<typename Config::Out>(arguments.out, 0, 0, first + lane);
  sum = 0;
#pragma unroll
  for (int i = 0; i < 32; ++i) sum += parts[i][lane];
  store(out, arguments.accumulate ? load(out) + sum : sum);
}

template <class Config>
__forceinline__ void make_flags(const FlagArguments& arguments) {
  const long long at = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (at >= arguments.steps * arguments.batch) return;
  arguments.flags[at] = step_flags(arguments.sources, at / arguments.batch, at % arguments.batch);
}

template <class Config>
__forceinline__ void upload(const UploadArguments& arguments) {
  for (int i = threadIdx.x; i < arguments.bytes; i += blockDim.x)
    arguments.to[i] = arguments.payload[i];
}

}  // namespace rondo::cuda
