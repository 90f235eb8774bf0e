// The short kernels around a segment: sums of parts, the steps' flags, and uploads.
//
// Owns:      A thread takes one element of the result. Several threads may share a long sum.
// Per step:  They have no steps.
// Progress:  No block waits for another.
#pragma once

#include "cuda/kernels/arguments.h"
#include "cuda/kernels/ptx.cuh"
#include "cuda/kernels/scalars.cuh"

namespace rondo::cuda {

template <class T, int kWidth>
struct alignas(kWidth * sizeof(T)) Vector {
  T at[kWidth];
};

// Neighbouring lanes follow the input's contiguous axis. Each takes `kWidth` columns.
template <class Config>
__forceinline__ void sum_parts(const SumArguments& arguments) {
  using In = typename Config::In;
  using Out = typename Config::Out;
  constexpr int kWidth = Config::kWidth;
  const Summation& task = arguments.sums[blockIdx.y];
  wait_for_previous_kernel();
  __shared__ Vector<float, kWidth> shares[kMapThreads];
  const int sharers = task.sharers, sums = kMapThreads / sharers;
  const bool along_sum = task.in.step == 1;
  const int share = along_sum ? threadIdx.x % sharers : threadIdx.x / sums;
  const long long item = (static_cast<long long>(blockIdx.x) * sums +
                          (along_sum ? threadIdx.x / sharers : threadIdx.x % sums)) *
                         kWidth;
  const long long row = task.rows == 1 ? 0 : item / task.columns;
  const long long column = item - row * task.columns;
  const bool present = item < task.rows * task.columns;
  const In* in = element_at<In>(task.in, 0, row, column);
  auto* out = reinterpret_cast<Vector<Out, kWidth>*>(element_at<Out>(task.out, 0, row, column));
  Vector<Out, kWidth> before{};
  if (task.kept != 0 && share == 0 && present) before = *out;
  Vector<float, kWidth> sum{};
  const auto add = [&](const auto vector, float factor = 1) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) sum.at[i] = fmaf(factor, load(vector.at + i), sum.at[i]);
  };
#pragma unroll 8
  for (long long i = share; i < (present ? task.count : 0); i += sharers) {
    add(*reinterpret_cast<const Vector<In, kWidth>*>(in + i * task.in.step));
  }
  shares[threadIdx.x] = sum;
  __syncthreads();
  if (share > 0 || !present) return;
  for (int i = 1; i < sharers; ++i) add(shares[threadIdx.x + i * (along_sum ? 1 : sums)]);
  add(before, task.kept);
  Vector<Out, kWidth> result;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) store(result.at + i, sum.at[i]);
  *out = result;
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
