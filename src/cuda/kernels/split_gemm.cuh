// An f32 matrix product at f32's accuracy and range, on the f16 tensor cores.
//
// Each row of each operand is cut into chunks of 32 values. A chunk is scaled by a power of two to
// the top of f16's range and split into a high and a low f16, 22 bits in all. Three products of
// those give the chunk's sum, which is scaled back and added outside the tensor cores, whose own
// sums round towards zero.
//
// A block owns 128 x 128 of the result and a part of the depth. Warp w converts tile w of both
// operands, in the lane order of product.cuh, and sums 64 x 32 of the result.
#pragma once

#include "cuda/kernels/arguments.h"
#include "cuda/kernels/ptx.cuh"

namespace rondo::cuda {

// A tile in shared memory: 16 rows of one chunk.
struct SplitTile {
  uint4 high[2][32];
  uint4 low[2][32];
  float scale[16];
};
static_assert(sizeof(SplitTile) * 2 * 2 * kSplitTile / 16 == kSplitSharedBytes);

// A lane's part of a tile on its way from global memory: eight values of each of two rows.
// `kAlongDepth` says which axis is contiguous, and `kWide` that it can be read in whole vectors.
template <bool kAlongDepth, bool kWide>
class SplitLoader {
 public:
  // `matrix` is [rows, depth].
  __forceinline__ SplitLoader(const View& matrix, long long rows, long long first_row,
                              long long first_k)
      : pitch_(kAlongDepth ? matrix.sequence : matrix.unit) {
    // Rows past the end repeat the last ones; their results are dropped.
    const long long row = min(first_row + threadIdx.x / 4 * 2, (rows - 1) / 2 * 2);
    second_row_ = row + 1 >= rows ? 0 : kAlongDepth ? pitch_ : 1;
    at_ = element_at<float>(matrix, 0, row, first_k + threadIdx.x % 4 * 4);
  }

  // Values 0 to 3 and 16 to 19 from the lane's first, so that a quad reads whole sectors.
  template <bool kWhole>
  __forceinline__ void load(int depth_left) {
    depth_left -= threadIdx.x % 4 * 4;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int k = i / 4 * 16 + i % 4;
      const bool inside = kWhole || k < depth_left;
      const float* from = at_ + (kAlongDepth ? k : k * pitch_);
      if constexpr (!kWide) {
        values_[0][i] = inside ? __ldg(from) : 0,
        values_[1][i] = inside ? __ldg(from + second_row_) : 0;
      } else if constexpr (!kAlongDepth) {
        const float2 v = inside ? __ldg(reinterpret_cast<const float2*>(from)) : float2{};
        values_[0][i] = v.x, values_[1][i] = v.y;
      } else {
#pragma unroll
        for (int row = 0; i % 4 == 0 && row < 2; ++row) {
          const float4 v =
              inside ? __ldg(reinterpret_cast<const float4*>(from + row * second_row_)) : float4{};
          float* to = &values_[row][i / 4 * 4];
          to[0] = v.x, to[1] = v.y, to[2] = v.z, to[3] = v.w;
        }
      }
    }
    at_ += kAlongDepth ? kSplitChunk : kSplitChunk * pitch_;
  }

  // The left operand's two rows are interleaved, as the tensor cores take them.
  template <bool kLeft>
  __forceinline__ void store(SplitTile& tile) const {
    const int lane = threadIdx.x % 32;
    unsigned high[2][4], low[2][4];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float largest = 0x1p-112F;
#pragma unroll
      for (const float value : values_[row]) largest = fmaxf(largest, fabsf(value));
      largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, 1));
      largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, 2));
      // The largest value lands in [2^14, 2^15).
      const unsigned back = (__float_as_uint(largest) & 0x7F800000U) - (14U << 23);
      const float scale = __uint_as_float((254U << 23) - back);
      if (lane % 4 == 0) tile.scale[lane / 2 + row] = __uint_as_float(back);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float x = values_[row][2 * i] * scale, y = values_[row][2 * i + 1] * scale;
        high[row][i] = pack_f16(x, y);
        low[row][i] = pack_f16(x - decode<F16>(high[row][i]), y - decode<F16>(high[row][i] >> 16));
      }
    }
    const auto granule = [](const unsigned(&w)[2][4], int i) {
      return kLeft ? uint4{w[0][2 * i], w[1][2 * i], w[0][2 * i + 1], w[1][2 * i + 1]}
                   : uint4{w[i][0], w[i][1], w[i][2], w[i][3]};
    };
#pragma unroll
    for (int i = 0; i < 2; ++i)
      tile.high[i][lane] = granule(high, i), tile.low[i][lane] = granule(low, i);
  }

 private:
  static __forceinline__ unsigned pack_f16(float first, float second) {
    unsigned both;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(second), "f"(first));
    return both;
  }

  const float* at_;
  long long pitch_;
  long long second_row_;
  float values_[2][8];
};

// A lane has rows 2 * pair + {0, 1} and columns 4 * quad + {0, 1, 2, 3} of each pair of tiles.
struct SplitSums {
  static constexpr int kDown = 4, kAcross = 2;
  float4 sums[kDown][kAcross][2] = {};

  __forceinline__ void add(const SplitTile* left, const SplitTile* right) {
    const int lane = threadIdx.x % 32;
    uint4 high[kAcross][2], low[kAcross][2];
    float4 column_scale[kAcross];
#pragma unroll
    for (int n = 0; n < kAcross; ++n) {
#pragma unroll
      for (int odd = 0; odd < 2; ++odd)
        high[n][odd] = right[n].high[odd][lane], low[n][odd] = right[n].low[odd][lane];
      column_scale[n] = reinterpret_cast<const float4*>(right[n].scale)[lane % 4];
    }
#pragma unroll
    for (int m = 0; m < kDown; ++m) {
      float4 chunk[kAcross][2] = {};
      const auto multiply = [&](const uint4(&a)[2][32], const uint4(&b)[kAcross][2]) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const uint4 rows = a[half][lane];
#pragma unroll
          for (int i = 0; i < 2 * kAcross; ++i) {
            const uint4 v = b[i / 2][i % 2];
            mma<F16>(chunk[i / 2][i % 2], rows, half == 0 ? uint2{v.x, v.y} : uint2{v.z, v.w});
          }
        }
      };
      multiply(left[m].low, high);
      multiply(left[m].high, low);
      multiply(left[m].high, high);
      const float2 row_scale = reinterpret_cast<const float2*>(left[m].scale)[lane / 4];
#pragma unroll
      for (int n = 0; n < kAcross; ++n) {
        const float4 even = chunk[n][0], odd = chunk[n][1];
        add_scaled(sums[m][n][0], {even.x, odd.x, even.y, odd.y}, row_scale.x, column_scale[n]);
        add_scaled(sums[m][n][1], {even.z, odd.z, even.w, odd.w}, row_scale.y, column_scale[n]);
      }
    }
  }

  static __forceinline__ void add_scaled(float4& sum, float4 v, float row, float4 column) {
    sum = {fmaf(v.x * row, column.x, sum.x), fmaf(v.y * row, column.y, sum.y),
           fmaf(v.z * row, column.z, sum.z), fmaf(v.w * row, column.w, sum.w)};
  }
};

// A barrier for the block, which its warps may reach at different places in the code.
__forceinline__ void meet() { asm volatile("barrier.sync 0;" ::: "memory"); }

template <class Config>
__forceinline__ void split_gemm(const SplitArguments& arguments) {
  constexpr int kTiles = kSplitTile / 16;
  const auto across = static_cast<unsigned>((arguments.n + kSplitTile - 1) / kSplitTile);
  const long long top = static_cast<long long>(blockIdx.x / across) * kSplitTile;
  const long long left = static_cast<long long>(blockIdx.x % across) * kSplitTile;
  const long long first_k = static_cast<long long>(blockIdx.y) * arguments.k_each;
  const int depth =
      static_cast<int>(min(arguments.k - first_k, static_cast<long long>(arguments.k_each)));
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int first_down = warp % 2 * SplitSums::kDown, first_across = warp / 2 * SplitSums::kAcross;

  SplitLoader<Config::kAAlongDepth, Config::kAWide> a(arguments.a, arguments.m, top, first_k);
  SplitLoader<Config::kBAlongDepth, Config::kBWide> b(arguments.b, arguments.n, left, first_k);
  const auto load = [&](int k) {
    if (k + kSplitChunk <= depth) {
      a.template load<true>(0), b.template load<true>(0);
    } else if (k < depth) {
      a.template load<false>(depth - k), b.template load<false>(depth - k);
    }
  };
  const auto slot_of = [](int k) {
    return shared_at<SplitTile>(0) + k / kSplitChunk % 2 * 2 * kTiles;
  };
  const auto convert = [&](int k) {
    if (k >= depth) return;
    a.template store<true>(slot_of(k)[warp]);
    b.template store<false>(slot_of(k)[kTiles + warp]);
  };
  // Between two barriers, a chunk is multiplied and the next one converted. A scheduler's two warps
  // take these in opposite order, so that both its pipes are busy: the late one is a chunk ahead.
  const bool late = pinned_for_warp(warp >= 4);
  const int ahead = late ? 2 * kSplitChunk : kSplitChunk;
  load(0);
  convert(0);
  if (late) {
    load(kSplitChunk);
    meet();
    convert(kSplitChunk);
  }
  SplitSums result;
#pragma unroll 1
  for (int k = 0; k < depth; k += kSplitChunk) {
    if (!late) meet();
    load(k + ahead);
    result.add(slot_of(k) + first_down, slot_of(k) + kTiles + first_across);
    if (late && k + kSplitChunk < depth) meet();
    convert(k + ahead);
  }

#pragma unroll
  for (int i = 0; i < SplitSums::kDown * 2 * SplitSums::kAcross; ++i) {
    const int n = i % SplitSums::kAcross, odd = i / SplitSums::kAcross % 2,
              m = i / SplitSums::kAcross / 2;
    const long long row = top + (first_down + m) * 16 + lane / 4 * 2 + odd;
    const long long column = left + (first_across + n) * 16 + lane % 4 * 4;
    if (row >= arguments.m || column >= arguments.n) continue;
    float* to = element_at<float>(arguments.c, blockIdx.y, row, 0) + column;
    const float4 sum = result.sums[m][n][odd];
    const float alpha = arguments.alpha, beta = arguments.beta;
    if constexpr (Config::kCWide) {
      const float4 old = beta == 0 ? float4{} : *reinterpret_cast<float4*>(to);
      *reinterpret_cast<float4*>(to) = {
          fmaf(alpha, sum.x, beta * old.x), fmaf(alpha, sum.y, beta * old.y),
          fmaf(alpha, sum.z, beta * old.z), fmaf(alpha, sum.w, beta * old.w)};
    } else {
      const float values[] = {sum.x, sum.y, sum.z, sum.w};
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        if (column + j < arguments.n) to[j] = fmaf(alpha, values[j], beta == 0 ? 0 : beta * to[j]);
      }
    }
  }
}

}  // namespace rondo::cuda
