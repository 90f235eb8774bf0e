// Element-wise operations on strided tensors.
//
// Owns:      A thread takes a run of `kWidth` elements of the last axis, as one access where an
//            operand allows. If a copy's two sides are contiguous along different axes, a block
//            takes a square of it instead, and turns that in shared memory.
// Per step:  It has no steps.
// Progress:  No block waits for another.
#pragma once

#include "base/philox.h"
#include "cuda/kernels/arguments.h"
#include "cuda/kernels/ptx.cuh"
#include "cuda/kernels/scalars.cuh"

namespace rondo::cuda {

struct Absent {};

struct ExactMath {
  static __forceinline__ double constant(double value) { return value; }
  static __forceinline__ double if_positive(double test, double yes, double no) {
    return test > 0 ? yes : no;
  }
  static __forceinline__ double sigmoid(double x) { return 1 / (1 + exp(-x)); }
  static __forceinline__ double tanh(double x) { return ::tanh(x); }
};

template <class To, class From>
__forceinline__ To convert(From value) {
  if constexpr (kSame<To, From>) {
    return value;
  } else if constexpr (kSame<From, Absent>) {
    return To{};
  } else if constexpr (sizeof(From) == 2) {
    return convert<To>(decode<From>(value.bits));
  } else if constexpr (sizeof(To) == 2) {
    return {static_cast<unsigned short>(encode<To>(static_cast<float>(value)))};
  } else if constexpr (sizeof(To) == 1) {
    return value > 255 ? 255 : value > 0 ? static_cast<To>(value) : 0;
  } else if constexpr (kSame<To, int> || kSame<To, long long>) {
    return value != value ? 0 : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

template <class Config, class T>
__forceinline__ T apply(T a, T b, float random, const MapArguments& arguments) {
  using M = typename Choose<kSame<T, float>, Math<true>, ExactMath>::Type;
  constexpr bool kHasA = !kSame<typename Config::A, Absent>;
  const T p = arguments.p, q = arguments.q, r = arguments.r, u = random;
  switch (Config::kOp) {
    case MapOp::copy:
      return a;
    case MapOp::fill:
      return p;
    case MapOp::add:
      return fma(p, b, a);
    case MapOp::combine:
      return p * a + q * b;
    case MapOp::multiply:
      return a * b;
    case MapOp::keep_active:
      return (static_cast<int>(b) & kActive) != 0 ? a : 0;
    case MapOp::logistic:
      return cells::Logistic::value<M>(a, p);
    case MapOp::tanh:
      return cells::Tanh::value<M>(a, p);
    case MapOp::relu:
      return cells::Relu::value<M>(a, p);
    case MapOp::logistic_slope:
      return cells::Logistic::slope<M>(a, p);
    case MapOp::tanh_slope:
      return cells::Tanh::slope<M>(a, p);
    case MapOp::relu_slope:
      return cells::Relu::slope<M>(a, p);
    case MapOp::uniform:
      return fmin(fma(u, q, p), r);
    case MapOp::gaussian:
      return fma(u, q, p) + a;
    case MapOp::binarize:
      return u < a ? 1 : 0;
    case MapOp::dropout:
      return (u < p ? 0 : q) * (kHasA ? a : 1);
  }
  return 0;
}

template <class T, int kWidth>
struct alignas(sizeof(T) * kWidth < 16 ? sizeof(T) * kWidth : 16) Run {
  T values[kWidth];
};

template <class T, int kWidth, bool kWhole>
__forceinline__ Run<T, kWidth> load_run(const MapOperand& operand, long long at, long long stride,
                                        long long count) {
  Run<T, kWidth> run{};
  if constexpr (!kSame<T, Absent>) {
    const T* from = static_cast<const T*>(operand.data) + at;
    if (kWhole && count >= kWidth) return *reinterpret_cast<const Run<T, kWidth>*>(from);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (i < count) run.values[i] = from[i * stride];
    }
  }
  return run;
}

// A run of more than one element starts a block.
template <MapOp kOp, int kWidth>
__forceinline__ void draw(const RandomSource& source, long long index, float (&values)[kWidth]) {
  const unsigned long long seed = source.device_seed != nullptr ? *source.device_seed : source.seed;
  const unsigned long long word = source.offset + index;
#pragma unroll
  for (int first = 0; first < kWidth; first += 4) {
    const random::Block block =
        random::block_at(seed, source.position + (word + first) / 4, source.series);
    float x = random::unit_interval(block.x), y = random::unit_interval(block.y);
    float z = random::unit_interval(block.z), w = random::unit_interval(block.w);
    if constexpr (kOp == MapOp::gaussian) {
      random::gaussian_pair(block.x, block.y, x, y);
      random::gaussian_pair(block.z, block.w, z, w);
    }
    if constexpr (kWidth == 1) {
      values[0] = word % 4 == 0 ? x : word % 4 == 1 ? y : word % 4 == 2 ? z : w;
    } else {
      values[first] = x, values[first + 1] = y, values[first + 2] = z, values[first + 3] = w;
    }
  }
}

// The offsets of an item, from its coordinates on the first `kAxes` axes.
template <int kAxes, class Count>
struct Offsets {
  long long out = 0, a = 0, b = 0;
  bool in_a = true;

  __forceinline__ Offsets(const MapArguments& arguments, Count item) {
#pragma unroll
    for (int axis = kAxes - 1; axis >= 0; --axis) {
      const auto size = static_cast<Count>(arguments.sizes[axis]);
      const long long at = axis == 0 ? item : item % size;
      item /= size;
      out += at * arguments.out.strides[axis];
      a += at * arguments.a.strides[axis];
      b += at * arguments.b.strides[axis];
      in_a = in_a && at < arguments.a_sizes[axis];
    }
  }
};

template <class Config>
__forceinline__ void map_runs(const MapArguments& arguments) {
  using Out = typename Config::Out;
  using Count = typename Config::Count;
  using T = typename Config::Compute;
  constexpr int kLast = Config::kRank - 1, kWidth = Config::kWidth;
  wait_for_previous_kernel();
  const Count item = static_cast<Count>(blockIdx.x) * kMapThreads + threadIdx.x;
  if (item >= arguments.items) return;
  const long long size = arguments.sizes[kLast];
  const auto runs = static_cast<Count>((size + kWidth - 1) / kWidth);
  const Count row = kLast == 0 ? 0 : item / runs;
  const long long first = static_cast<long long>(item - row * runs) * kWidth, count = size - first;
  const Offsets<kLast, Count> at(arguments, row);

  const long long a_stride = arguments.a.strides[kLast], b_stride = arguments.b.strides[kLast];
  const auto a = load_run<typename Config::A, kWidth, Config::kWholeA>(
      arguments.a, at.a + first * a_stride, a_stride,
      at.in_a ? arguments.a_sizes[kLast] - first : 0);
  const auto b = load_run<typename Config::B, kWidth, Config::kWholeB>(
      arguments.b, at.b + first * b_stride, b_stride, count);
  float random[kWidth] = {};
  if constexpr (draws_random(Config::kOp))
    draw<Config::kOp>(arguments.random, row * size + first, random);
  Run<Out, kWidth> result;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    if constexpr (Config::kOp == MapOp::copy && kSame<Out, typename Config::A>) {
      result.values[i] = a.values[i];
    } else {
      result.values[i] = convert<Out>(
          apply<Config>(convert<T>(a.values[i]), convert<T>(b.values[i]), random[i], arguments));
    }
  }
  Out* to = static_cast<Out*>(arguments.out.data) + at.out + first * arguments.out.strides[kLast];
  if (count >= kWidth) {
    *reinterpret_cast<Run<Out, kWidth>*>(to) = result;
    return;
  }
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    if (i < count) to[i] = result.values[i];
  }
}

// The output is contiguous along the last axis, and the input along the one before.
template <class Config>
__forceinline__ void transpose_tiles(const MapArguments& arguments) {
  using Out = typename Config::Out;
  using A = typename Config::A;
  constexpr int kColumn = Config::kRank - 1, kRow = kColumn - 1, kTile = kTransposeTile;
  constexpr int kRowsAtOnce = kMapThreads / kTile;
  __shared__ A tile[kTile][kTile + (sizeof(A) < 4 ? 4 / sizeof(A) : 1)];
  wait_for_previous_kernel();
  const long long rows = arguments.sizes[kRow], columns = arguments.sizes[kColumn];
  const auto across = static_cast<unsigned>((columns + kTile - 1) / kTile);
  const auto down = static_cast<unsigned>((rows + kTile - 1) / kTile);
  const long long left = static_cast<long long>(blockIdx.x % across) * kTile;
  const long long top = static_cast<long long>(blockIdx.x / across % down) * kTile;
  const Offsets<kRow, unsigned> at(arguments, blockIdx.x / across / down);
  const int lane = threadIdx.x % kTile, line = threadIdx.x / kTile;

  const long long from_pitch = arguments.a.strides[kColumn], to_pitch = arguments.out.strides[kRow];
  const A* from =
      static_cast<const A*>(arguments.a.data) + at.a + (left + line) * from_pitch + top + lane;
  A values[kTile / kRowsAtOnce] = {};
#pragma unroll
  for (int i = 0; i < kTile; i += kRowsAtOnce) {
    if (top + lane < rows && left + line + i < columns)
      values[i / kRowsAtOnce] = from[i * from_pitch];
  }
#pragma unroll
  for (int i = 0; i < kTile; i += kRowsAtOnce) tile[line + i][lane] = values[i / kRowsAtOnce];
  __syncthreads();
  Out* to = static_cast<Out*>(arguments.out.data) + at.out + (top + line) * to_pitch + left + lane;
#pragma unroll
  for (int i = 0; i < kTile; i += kRowsAtOnce) {
    if (top + line + i >= rows || left + lane >= columns) continue;
    if constexpr (kSame<Out, A>) {
      to[i * to_pitch] = tile[lane][line + i];
    } else {
      to[i * to_pitch] = convert<Out>(convert<typename Config::Compute>(tile[lane][line + i]));
    }
  }
}

}  // namespace rondo::cuda
