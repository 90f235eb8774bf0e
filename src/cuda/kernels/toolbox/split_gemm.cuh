// An f32 matrix product at f32's accuracy and range, on the f16 tensor cores.
//
// Each row of each operand is cut into slices of 32 values. A slice is scaled by a power of two to
// the top of f16's range and split into a high and a low f16, 22 bits in all. Three products of
// those give the slice's sum, which is scaled back and added outside the tensor cores, whose own
// sums round towards zero.
//
// Owns:      A block owns 128 x 128 of the result and a part of the depth. Warp w converts rows
//            16 w to 16 w + 15 of both operands, and sums those rows of the result.
//            A list may name the rows of the result, or the places of the depth, that count.
// Per step:  It splits one slice of each row into shared memory, and multiplies. It needs sm_90a.
// Progress:  No block waits for another.
#pragma once

#include "base/integers.h"
#include "cuda/kernels/ptx.cuh"
#include "cuda/kernels/toolbox/product_arguments.h"

namespace rondo::cuda {

// One slice of one operand in shared memory, as `wgmma` reads it without swizzling: a core is one
// vector of each of 8 rows. Of a warp's 16 rows, the even ones are in one group and the odd ones
// in the next.
struct SplitSlice {
  struct Core {
    uint4 rows[8];
    uint4 padding[2];  // Spreads a warp's stores over the banks.
  };
  using Group = Core[4];
  Group high[kSplitTile / 8];
  Group low[kSplitTile / 8];
  float scale[kSplitTile];
};
static_assert(4 * sizeof(SplitSlice) == kSplitSharedBytes);

// A lane has values 0 to 3 and 16 to 19 from its first, so that a quad reads whole sectors.
constexpr int split_place(int value) { return value / 4 * 16 + value % 4; }

// Where a lane's values of one slice lie, in a depth that goes by a list.
struct ListedDepth {
  int place[8];

  // A list has room for whole vectors.
  __forceinline__ void read(const int* slice, int depth_left) {
#pragma unroll
    for (int i = 0; i < 8; i += 4) {
      const int k = threadIdx.x % 4 * 4 + split_place(i);
      const int4 v = k < depth_left ? __ldg(reinterpret_cast<const int4*>(slice + k)) : int4{};
      place[i] = v.x, place[i + 1] = v.y, place[i + 2] = v.z, place[i + 3] = v.w;
    }
  }
};

// A lane's part of a tile on its way from global memory: eight values of each of two rows.
// `kAlongDepth` says which axis is contiguous, and `kWide` that it can be read in whole vectors.
template <bool kAlongDepth, bool kWide, Listed kListed>
class SplitLoader {
  static_assert(kListed == Listed::none || kAlongDepth == (kListed == Listed::rows));

 public:
  // `matrix` is [rows, depth].
  __forceinline__ SplitLoader(const View& matrix, long long rows, long long first_row,
                              long long first_k, RowList list)
      : pitch_(kAlongDepth ? matrix.sequence : matrix.unit) {
    // Rows past the end repeat the last ones; their results are dropped.
    long long row = min(first_row + threadIdx.x / 4 * 2, (rows - 1) / 2 * 2);
    second_row_ = row + 1 >= rows ? 0 : kAlongDepth ? pitch_ : 1;
    if constexpr (kListed == Listed::rows) {
      second_row_ *= list.rows()[min(row + 1, rows - 1)] - list.rows()[row];
      row = list.rows()[row];
    }
    at_ = element_at<float>(matrix, 0, row,
                            kListed == Listed::depth ? 0 : first_k + threadIdx.x % 4 * 4);
  }

  template <bool kWhole>
  __forceinline__ void load(int depth_left, const ListedDepth& listed) {
    depth_left -= threadIdx.x % 4 * 4;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const bool inside = kWhole || split_place(i) < depth_left;
      const int k = kListed == Listed::depth ? listed.place[i] : split_place(i);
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
    if constexpr (kListed != Listed::depth) at_ += kAlongDepth ? kSplitSlice : kSplitSlice * pitch_;
  }

  __forceinline__ void store(SplitSlice& slice) const {
    const int group = threadIdx.x / 32 * 2, pair = threadIdx.x % 32 / 4, quad = threadIdx.x % 4;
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
      slice.scale[threadIdx.x / 4 * 2 + row] = __uint_as_float(back);
      unsigned high[4], low[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float x = values_[row][2 * i], y = values_[row][2 * i + 1];
        high[i] = pack_f16(x * scale, y * scale);
        low[i] = pack_f16(fmaf(x, scale, -decode<F16>(high[i])),
                          fmaf(y, scale, -decode<F16>(high[i] >> 16)));
      }
      slice.high[group + row][quad].rows[pair] = {high[0], high[1], high[2], high[3]};
      slice.low[group + row][quad].rows[pair] = {low[0], low[1], low[2], low[3]};
    }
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

// A lane has rows 2 * pair + {0, 1} of its warp's, and columns 4 * quad + {0, 1, 2, 3} of every 16.
struct SplitSums {
  static constexpr int kAcross = kSplitTile / 16;
  float4 sums[kAcross][2] = {};

  __forceinline__ void add(const SplitSlice& left, const SplitSlice& right) {
    const int first_group = threadIdx.x / 128 * 8;
    float4 part[2 * kAcross];
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    multiply<true>(part, left.low[first_group][0], right.high[0][0]);
    multiply<false>(part, left.low[first_group][2], right.high[0][2]);
#pragma unroll
    for (int k = 0; k < 4; k += 2)
      multiply<false>(part, left.high[first_group][k], right.low[0][k]);
#pragma unroll
    for (int k = 0; k < 4; k += 2)
      multiply<false>(part, left.high[first_group][k], right.high[0][k]);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    const float2 row_scale = reinterpret_cast<const float2*>(left.scale)[threadIdx.x / 4];
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
    for (float4& v : part) asm volatile("" : "+f"(v.x), "+f"(v.y), "+f"(v.z), "+f"(v.w)::"memory");
#pragma unroll
    for (int n = 0; n < kAcross; ++n) {
      const float4 column_scale =
          reinterpret_cast<const float4*>(right.scale)[4 * n + threadIdx.x % 4];
      const float4 even = part[2 * n], odd = part[2 * n + 1];
      add_scaled(sums[n][0], {even.x, odd.x, even.y, odd.y}, row_scale.x, column_scale);
      add_scaled(sums[n][1], {even.z, odd.z, even.w, odd.w}, row_scale.y, column_scale);
    }
  }

 private:
  // The address, the bytes to the next core of the depth, and to the next group of rows.
  static __forceinline__ unsigned long long descriptor(const SplitSlice::Core& first) {
    const auto address = static_cast<unsigned>(__cvta_generic_to_shared(&first));
    return (sizeof(SplitSlice::Group) / 16) << 32 | (sizeof(first) / 16) << 16 |
           (address & 0x3FFFF) / 16;
  }

  // d [64, 128] (+)= a [64, 16] * b [128, 16]^T, by four warps together.
  template <bool kFirst>
  static __forceinline__ void multiply(float4 (&d)[2 * kAcross], const SplitSlice::Core& a,
                                       const SplitSlice::Core& b) {
#define RONDO_FOUR(use, i) use(d[i].x), use(d[i].y), use(d[i].z), use(d[i].w)
#define RONDO_SIXTEEN(use, i) \
  RONDO_FOUR(use, i), RONDO_FOUR(use, i + 1), RONDO_FOUR(use, i + 2), RONDO_FOUR(use, i + 3)
#define RONDO_WGMMA(use, adds)                                               \
  asm volatile(                                                              \
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {"                \
      "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"               \
      "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,"     \
      "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,"     \
      "%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"      \
      "}, %64, %65, " adds ", 1, 1, 0, 0;"                                   \
      : RONDO_SIXTEEN(use, 0), RONDO_SIXTEEN(use, 4), RONDO_SIXTEEN(use, 8), \
        RONDO_SIXTEEN(use, 12)                                               \
      : "l"(descriptor(a)), "l"(descriptor(b)))
    if constexpr (kFirst) {
      RONDO_WGMMA("=f", "0");
    } else {
      RONDO_WGMMA("+f", "1");
    }
  }

  static __forceinline__ void add_scaled(float4& sum, float4 v, float row, float4 column) {
    sum = {fmaf(v.x * row, column.x, sum.x), fmaf(v.y * row, column.y, sum.y),
           fmaf(v.z * row, column.z, sum.z), fmaf(v.w * row, column.w, sum.w)};
  }
};

// A barrier for the block, which its warps may reach at different places in the code.
__forceinline__ void meet() { asm volatile("barrier.sync 0;" ::: "memory"); }

template <class Config, Listed kListed>
__forceinline__ void split_tile(const SplitArguments& arguments) {
  const auto across = static_cast<unsigned>((arguments.n + kSplitTile - 1) / kSplitTile);
  const long long top = static_cast<long long>(blockIdx.x / across) * kSplitTile;
  const long long left = static_cast<long long>(blockIdx.x % across) * kSplitTile;
  const RowList list = arguments.list;
  const long long rows = kListed == Listed::rows ? list.count() : arguments.m;
  if (top >= rows) return;
  // The parts share a listed depth evenly, so some may be empty.
  const long long whole_depth = kListed == Listed::depth ? list.count() : arguments.k;
  const long long each = kListed == Listed::depth
                             ? round_up(ceil_div(list.count(), gridDim.y), kSplitSlice)
                             : arguments.k_each;
  const long long first_k = blockIdx.y * each;
  const int depth = static_cast<int>(min(whole_depth - first_k, each));

  constexpr Listed kOfB = kListed == Listed::depth ? kListed : Listed::none;
  SplitLoader<Config::kAAlongDepth, Config::kAWide, kListed> a(arguments.a, rows, top, first_k,
                                                               list);
  SplitLoader<Config::kBAlongDepth, Config::kBWide, kOfB> b(arguments.b, arguments.n, left, first_k,
                                                            list);
  ListedDepth listed{};
  const auto read_list = [&](int k) {
    if constexpr (kListed == Listed::depth) listed.read(list.rows() + first_k + k, depth - k);
  };
  // Slices are loaded in their order, and the list is read one slice ahead.
  const auto load = [&](int k) {
    if (k + kSplitSlice <= depth) {
      a.template load<true>(0, listed), b.template load<true>(0, listed);
    } else if (k < depth) {
      a.template load<false>(depth - k, listed), b.template load<false>(depth - k, listed);
    }
    read_list(k + kSplitSlice);
  };
  const auto slot_of = [](unsigned k) {
    return shared_at<SplitSlice>(0) + k / kSplitSlice % 2 * 2;
  };
  const auto convert = [&](int k) {
    if (k >= depth) return;
    a.store(slot_of(k)[0]);
    b.store(slot_of(k)[1]);
    show_stores_to_wgmma();
  };
  // Between two barriers, a slice is multiplied and the next one converted. A scheduler's two warps
  // take these in opposite order, so that both its pipes are busy: the late one is a slice ahead.
  const bool late = pinned_for_warp(threadIdx.x >= 128);
  const int ahead = late ? 2 * kSplitSlice : kSplitSlice;
  read_list(0);
  load(0);
  convert(0);
  if (late && depth > 0) {
    load(kSplitSlice);
    meet();
    convert(kSplitSlice);
  }
  SplitSums result;
#pragma unroll 1
  for (int k = 0; k < depth; k += kSplitSlice) {
    if (!late) meet();
    load(k + ahead);
    result.add(slot_of(k)[0], slot_of(k)[1]);
    if (late && k + kSplitSlice < depth) meet();
    convert(k + ahead);
  }

#pragma unroll
  for (int i = 0; i < 2 * SplitSums::kAcross; ++i) {
    const int n = i % SplitSums::kAcross, odd = i / SplitSums::kAcross;
    const long long row = top + threadIdx.x / 4 * 2 + odd,
                    column = left + n * 16 + threadIdx.x % 4 * 4;
    if (row >= rows || column >= arguments.n) continue;
    float* to = element_at<float>(arguments.c, blockIdx.y,
                                  kListed == Listed::rows ? list.rows()[row] : row, 0) +
                column;
    const float4 sum = result.sums[n][odd];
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

template <class Config>
__forceinline__ void split_gemm(const SplitArguments& arguments) {
  if constexpr (Config::kListed == Listed::depth) {
    if (arguments.list.rows_to_sum(arguments.k) == arguments.k)
      return split_tile<Config, Listed::none>(arguments);
  }
  split_tile<Config, Config::kListed>(arguments);
}

}  // namespace rondo::cuda
