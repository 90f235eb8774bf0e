// The gradients of a cell's two matrices from one reading of its gates' gradients: a product whose
// depth is the many rows of a batch.
//
// Owns:      A block owns a tile of the result and a part of the rows. Each of its warpgroups sums
//            one left strip times all the block's right strips.
// Per step:  The last warpgroup copies some rows into a slot of a ring, and the others multiply
//            them as they lie. The blocks of a cluster each copy a share of their right strips for
//            all. Where a list leaves many rows out, each block gathers the listed ones instead. It
//            needs sm_90a.
// Progress:  A block waits only for its cluster.
#pragma once

#include "cuda/kernels/toolbox/strips.cuh"

namespace rondo::cuda {

// `wgmma` cannot take TF32 factors transposed, so `mma.sync` multiplies these. A strip is two
// panels, and a warp has a quarter of the right columns. Of eight rows, a lane reads two
// neighbours, which spreads a warp over all memory banks.
template <int kRights>
class Tf32Sums {
 public:
  static constexpr int kSlotsInFlight = 0;

  // The copy engine has rounded what it brought, but gathered values are as they lay.
  template <bool kRounds>
  __forceinline__ void add(unsigned left, unsigned rights) {
    const auto rounded = [](uint2 two) {
      return kRounds ? uint2{round_to_tf32(two.x), round_to_tf32(two.y)} : two;
    };
    const int pair = threadIdx.x % 32 / 4;
#pragma unroll 1
    for (int at = 0; at < kStripBytes / 2; at += 8 * kPanelBytes) {
      uint2 b[kAcross];
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        b[j] = rounded({read<unsigned>(rights + at, j, 0, first_column() + pair),
                        read<unsigned>(rights + at, j, 1, first_column() + pair)});
      }
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        const auto top = rounded(read<uint2>(left + at, i / 2, 0, i % 2 * 16 + 2 * pair));
        const auto low = rounded(read<uint2>(left + at, i / 2, 1, i % 2 * 16 + 2 * pair));
#pragma unroll
        for (int j = 0; j < kAcross; ++j)
          mma<float>(sums_[i][j], {top.x, top.y, low.x, low.y}, b[j]);
      }
    }
    __syncwarp();
  }

  template <class Store>
  __forceinline__ void visit(const Store& store) const {
#pragma unroll
    for (int i = 0; i < kDown * kAcross; ++i) {
      const float4 v = sums_[i / kAcross][i % kAcross];
      const int row = i / kAcross * 16 + threadIdx.x % 32 / 4 * 2;
      const int column = i % kAcross * 32 + first_column() + threadIdx.x % 4 * 2;
      store(row, column, float2{v.x, v.y});
      store(row + 1, column, float2{v.z, v.w});
    }
  }

 private:
  static constexpr int kDown = kStripColumns / 16, kAcross = kRights * kStripColumns / 32;

  // A warp has the same eight columns of every panel.
  static __forceinline__ unsigned first_column() { return threadIdx.x / 32 % 4 * 8; }

  template <class Words>
  static __forceinline__ Words read(unsigned strips, int panel, int neighbour, unsigned column) {
    const unsigned at = swizzled(threadIdx.x % 4 * 2 + neighbour, column / 4) + column % 4 * 4;
    const auto* first = shared_pointer<const char>(strips + at);
    return *reinterpret_cast<const Words*>(first + panel * (kStripBytes / 2));
  }

  float4 sums_[kDown][kAcross] = {};
};

template <class Config>
class OuterBlock {
 public:
  using Ring = StripRing<Config>;

  __forceinline__ explicit OuterBlock(const OuterArguments& arguments)
      : arguments_(arguments),
        first_left_(blockIdx.x % arguments.left_tiles * kLefts),
        first_right_(blockIdx.x / arguments.left_tiles * kRights),
        rows_(arguments.rows) {
    if (Config::kHasList && arguments.list.shortens_sum(rows_)) rows_ = arguments.list.count();
    Ring::make_barriers(gathers() ? kWarpgroupThreads : 1);
  }

  __forceinline__ void load() const {
    if (gathers()) return gather();
    if (__shfl_sync(~0U, threadIdx.x / 32 % 4, 0) > 0) return;
#pragma unroll 1
    for (unsigned turn = 0; first_row(turn) < rows_; ++turn) {
      Ring::wait_until_emptied(turn);
      if (!is_elected()) continue;
      expect_bytes(Ring::filled(turn), Ring::kSlotBytes);
#pragma unroll
      for (int i = 0; i < kLefts; ++i) copy<1>(turn, i, arguments_.left_map, first_left_ + i);
#pragma unroll
      for (int i = 0; i < kRights; ++i) {
        const RightStrip right = right_strip(i);
        copy<Ring::kBlocks>(turn, kLefts + i, arguments_.right_maps[right.factor], right.strip);
      }
    }
  }

  __forceinline__ void multiply(int warpgroup) const {
    using Sums =
        typename Choose<kIsTf32, Tf32Sums<kRights>, StripSums<Element, kRights, true>>::Type;
    Sums sums;
#pragma unroll 1
    for (unsigned turn = 0; first_row(turn) < rows_; ++turn) {
      const unsigned left = Ring::strip(turn, warpgroup), rights = Ring::strip(turn, kLefts);
      Ring::wait_until_filled(turn);
      if constexpr (kIsTf32) {
        gathers() ? sums.template add<true>(left, rights) : sums.template add<false>(left, rights);
      } else {
        if constexpr (Config::kHasList) show_stores_to_wgmma();
        sums.add(left, rights);
      }
      const int done = turn - Sums::kSlotsInFlight;
      Ring::release(done, done >= 0);
    }
    if constexpr (!kIsTf32) sums.finish();
    sums.visit([&](int row, int column, float2 two) {
      float* const to = element_at<float>(arguments_.sums, blockIdx.y,
                                          (first_left_ + warpgroup) * kStripColumns + row, 0);
      *reinterpret_cast<float2*>(to + first_right_ * kStripColumns + column) = two;
    });
  }

 private:
  using Element = typename Config::Element;
  static constexpr bool kIsTf32 = sizeof(Element) == 4;
  static constexpr int kLefts = Ring::kLefts, kRights = Ring::kRights;
  static constexpr int kRows = kStripBytes / kStripColumns / sizeof(Element);
  static constexpr int kStripPanels = kStripColumns * sizeof(Element) / kPanelBytes;

  struct RightStrip {
    int factor;
    int strip;
  };

  __forceinline__ bool gathers() const { return Config::kHasList && rows_ < arguments_.rows; }
  static __forceinline__ int first_row(unsigned turn) {
    return (turn * gridDim.y + blockIdx.y) * kRows;
  }
  __forceinline__ RightStrip right_strip(int index) const {
    const int in_second = first_right_ + index - arguments_.first_right_strips;
    return in_second < 0 ? RightStrip{0, first_right_ + index} : RightStrip{1, in_second};
  }

  template <int kSharers>
  static __forceinline__ void copy(unsigned turn, int index, const TensorMap& map, int strip) {
    const int share = blockIdx.x % kSharers * (kRows / kSharers);
#pragma unroll
    for (int panel = 0; panel < kStripPanels; ++panel) {
      copy_box<kSharers>(Ring::strip(turn, index) + (panel * kRows + share) * kPanelBytes, map,
                         strip * kStripColumns + panel * (kStripColumns / kStripPanels),
                         first_row(turn) + share, 0, Ring::filled(turn));
    }
  }

  __forceinline__ void gather() const {
    GatheredRows<kRows> next(arguments_.list, rows_, first_row(0));
#pragma unroll 1
    for (unsigned turn = 0; first_row(turn) < rows_; ++turn) {
      const GatheredRows<kRows> rows = next;
      next = {arguments_.list, rows_, first_row(turn + 1)};
      const auto gather_strip = [&](int index, const MatrixBytes& matrix, int strip) {
#pragma unroll
        for (int panel = 0; panel < kStripPanels; ++panel) {
          rows.copy(Ring::strip(turn, index) + panel * kRows * kPanelBytes, matrix,
                    (strip * kStripPanels + panel) * kPanelBytes);
        }
      };
      Ring::wait_until_emptied(turn);
#pragma unroll
      for (int i = 0; i < kLefts; ++i) gather_strip(i, arguments_.left, first_left_ + i);
#pragma unroll
      for (int i = 0; i < kRights; ++i) {
        const RightStrip right = right_strip(i);
        gather_strip(kLefts + i, arguments_.rights[right.factor], right.strip);
      }
      arrive_after_copies(Ring::filled(turn));
    }
    end_copy_group();
    wait_for_copies<0>();
  }

  const OuterArguments& arguments_;
  int first_left_;
  int first_right_;
  int rows_;  // All, or those of the list.
};

template <class Config>
__forceinline__ void outer_gemm(const OuterArguments& arguments) {
  using Ring = StripRing<Config>;
  const OuterBlock<Config> block(arguments);
  __syncthreads();
  meet_group<Ring::kBlocks>();
  const int warpgroup = __shfl_sync(~0U, threadIdx.x / kWarpgroupThreads, 0);
  warpgroup < Ring::kLefts ? block.multiply(warpgroup) : block.load();
  __syncwarp();
  meet_group<Ring::kBlocks>();  // A block must outlive its peers' arrivals at its barriers.
}

}  // namespace rondo::cuda
