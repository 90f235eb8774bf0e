// The gradients of a cell's two matrices from one reading of its gates' gradients: a product whose
// depth is the many rows of a batch.
//
// Owns:      A block owns a tile of the result and a part of the rows. Each of its warpgroups sums
//            one left strip times all the block's right strips.
// Per step:  The last warpgroup copies some rows into a slot of a ring, and the others multiply
//            them. Where a list leaves many rows out, it gathers the listed ones instead. In TF32,
//            its idle warps transpose the right strips in between. It needs sm_90a.
// Progress:  No block waits for another.
#pragma once

#include "cuda/kernels/toolbox/tf32_strips.cuh"

namespace rondo::cuda {

template <class Config>
class OuterBlock {
 public:
  using Ring = StripRing<Config>;
  using Element = typename Config::Element;
  static constexpr bool kIsTf32 = sizeof(Element) == 4;

  __forceinline__ explicit OuterBlock(const OuterArguments& arguments)
      : arguments_(arguments),
        first_left_(blockIdx.x % arguments.left_tiles * kLefts),
        first_right_(blockIdx.x / arguments.left_tiles * kRights),
        rows_(Config::kHasList ? arguments.list.rows_to_sum(arguments.rows) : arguments.rows) {
    Ring::make_barriers(gathers() ? 32 * kGatheringWarps : 1, kIsTf32 ? 4 - loading_warps() : 1);
  }

  __forceinline__ void serve() const {
    const int warp = __shfl_sync(~0U, threadIdx.x / 32 % 4, 0);
    if (warp < loading_warps()) return gathers() ? gather() : load();
    if constexpr (kIsTf32) transpose(warp - loading_warps());
  }

  __forceinline__ void multiply(int warpgroup) const {
    StripSums<Element, kRights, !kIsTf32> sums;
#pragma unroll 1
    for (unsigned turn = 0; first_row(turn) < rows_; ++turn) {
      const unsigned left = Ring::strip(turn, warpgroup), rights = Ring::strip(turn, kLefts);
      Ring::wait_until_filled(turn);
      if constexpr (kIsTf32) {
        uint4 fragments[kPanelSlices];
        read_left_strip(fragments, left, gathers());
        Ring::wait_until_transposed(turn);
        sums.add(fragments, rights);
        Ring::release(turn, true);
      } else {
        if constexpr (Config::kHasList) show_stores_to_wgmma();
        sums.add(left, rights);
        Ring::release(turn - 1, turn > 0);
      }
    }
    sums.finish();
#pragma unroll 1
    for (int i = 0; i < arguments_.target_count; ++i) {
      const OuterTarget& target = arguments_.targets[i];
      const int top = (first_left_ + warpgroup) * kStripColumns - target.top;
      const int left = first_right_ * kStripColumns - target.left;
      sums.visit([&](int row, int column, float2 two) {
        put(target, top + (kIsTf32 ? left_column_of(row) : row), left + column, two);
      });
    }
  }

 private:
  static constexpr int kLefts = Ring::kLefts, kRights = Ring::kRights;
  static constexpr int kGatheringWarps = kIsTf32 ? 2 : 4;
  static constexpr int kRows = kStripBytes / kStripColumns / sizeof(Element);
  static constexpr int kStripPanels = kStripColumns * sizeof(Element) / kPanelBytes;

  struct RightStrip {
    int factor;
    int strip;
  };

  __forceinline__ bool gathers() const { return Config::kHasList && rows_ < arguments_.rows; }
  __forceinline__ int loading_warps() const { return gathers() ? kGatheringWarps : 1; }
  static __forceinline__ int first_row(unsigned turn) {
    return (turn * gridDim.y + blockIdx.y) * kRows;
  }
  __forceinline__ RightStrip right_strip(int index) const {
    const int in_second = first_right_ + index - arguments_.first_right_strips;
    return in_second < 0 ? RightStrip{0, first_right_ + index} : RightStrip{1, in_second};
  }

  static __forceinline__ void put(const OuterTarget& target, unsigned row, unsigned column,
                                  float2 two) {
    float* const to = element_at<float>(target.sums, blockIdx.y, row, 0) + column;
    const bool is_inside = row < target.rows && column < target.columns;
    const unsigned words[] = {__float_as_uint(two.x), __float_as_uint(two.y)};
    store_words<2>(to, words, is_inside && !target.adds);
    add_to(to, two, is_inside && target.adds);
  }

  // Calls `copy(to, map, matrix, panel)` for each panel of a slot.
  template <class Copy>
  __forceinline__ void for_each_panel(unsigned turn, const Copy& copy) const {
#pragma unroll
    for (int i = 0; i < (kLefts + kRights) * kStripPanels; ++i) {
      const int index = i / kStripPanels, panel = i % kStripPanels;
      const unsigned to = Ring::strip(turn, index) + panel * kRows * kPanelBytes;
      if (index < kLefts) {
        copy(to, arguments_.left_map, arguments_.left, first_left_ * kStripPanels + i);
      } else {
        const RightStrip right = right_strip(index - kLefts);
        copy(to, arguments_.right_maps[right.factor], arguments_.rights[right.factor],
             right.strip * kStripPanels + panel);
      }
    }
  }

  __forceinline__ void load() const {
#pragma unroll 1
    for (unsigned turn = 0; first_row(turn) < rows_; ++turn) {
      Ring::wait_until_emptied(turn);
      if (!is_elected()) continue;
      expect_bytes(Ring::filled(turn), Ring::kSlotBytes);
      for_each_panel(turn, [&](unsigned to, const TensorMap& map, const MatrixBytes&, int panel) {
        copy_box<1>(to, map, panel * (kStripColumns / kStripPanels), first_row(turn), 0,
                    Ring::filled(turn));
      });
    }
  }

  __forceinline__ void gather() const {
    using Rows = GatheredRows<kRows, 32 * kGatheringWarps>;
    Rows next(arguments_.list, rows_, first_row(0));
#pragma unroll 1
    for (unsigned turn = 0; first_row(turn) < rows_; ++turn) {
      const Rows rows = next;
      next = {arguments_.list, rows_, first_row(turn + 1)};
      Ring::wait_until_emptied(turn);
      for_each_panel(turn, [&](unsigned to, const TensorMap&, const MatrixBytes& from, int panel) {
        rows.copy(to, from, panel * kPanelBytes);
      });
      arrive_after_copies(Ring::filled(turn));
    }
    end_copy_group();
    wait_for_copies<0>();
  }

  __forceinline__ void transpose(int warp) const {
#pragma unroll 1
    for (unsigned turn = 0; first_row(turn) < rows_; ++turn) {
      Ring::wait_until_filled(turn);
#pragma unroll 1
      for (int panel = warp; panel < kRights * kStripPanels; panel += 4 - loading_warps()) {
        transpose_square(Ring::strip(turn, kLefts) + panel * kSquareBytes, gathers());
      }
      show_stores_to_wgmma();
      __syncwarp();
      Ring::report_transposed(turn);
    }
  }

  const OuterArguments& arguments_;
  int first_left_;
  int first_right_;
  int rows_;  // All, or those of the list.
};

template <class Config>
__forceinline__ void outer_gemm(const OuterArguments& arguments) {
  using Block = OuterBlock<Config>;
  constexpr int kLefts = Block::Ring::kLefts;
  // Many sums and a left strip need some of the registers that the last warpgroup has to spare.
  constexpr bool kMovesRegisters = Block::kIsTf32 && Block::Ring::kRights > 2;
  wait_for_previous_kernel();
  const Block block(arguments);
  __syncthreads();
  const int warpgroup = __shfl_sync(~0U, threadIdx.x / kWarpgroupThreads, 0);
  if (warpgroup < kLefts) {
    if constexpr (kMovesRegisters) take_registers<kLefts == 2 ? 200 : 144>();
    block.multiply(warpgroup);
  } else {
    if constexpr (kMovesRegisters) give_up_registers<kLefts == 2 ? 104 : 80>();
    block.serve();
  }
}

}  // namespace rondo::cuda
