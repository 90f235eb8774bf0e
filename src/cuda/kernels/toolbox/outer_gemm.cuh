// The gradients of a cell's two matrices from one reading of its gates' gradients: a product whose
// depth is the many rows of a batch.
//
// Owns:      A block owns a tile of the result and a part of the rows. Each of its warpgroups sums
//            one left strip times all the block's right strips.
// Per step:  The last warp copies some rows into a slot of a ring, and the warpgroups multiply them
//            as they lie. The blocks of a cluster each copy a share of their right strips for all.
//            It needs sm_90a.
// Progress:  A block waits only for its cluster.
#pragma once

#include "cuda/kernels/tiled/instructions.cuh"

namespace rondo::cuda {

// A thread's sums for 16-bit factors, of which a strip is one panel.
template <class Element, int kRights>
class OuterSums {
 public:
  static constexpr int kSlotsInFlight = 1;

  __forceinline__ OuterSums() { hold_all(); }

  __forceinline__ void add(unsigned left, unsigned rights) {
    begin_wgmma_group();
#pragma unroll
    for (int at = 0; at < kStripBytes; at += 16 * kPanelBytes) {
      wgmma<Element, kRights * kStripColumns, true>(
          sums_, panel_descriptor(left, kStripBytes) + at / kVectorBytes,
          panel_descriptor(rights, kStripBytes) + at / kVectorBytes);
    }
    end_wgmma_group();
    wait_for_wgmma<kSlotsInFlight>();
  }

  // Calls `store(row, column, two sums)`.
  template <class Store>
  __forceinline__ void finish(const Store& store) {
    wait_for_wgmma<0>();
    hold_all();
#pragma unroll
    for (int i = 0; i < kSums; i += 2) {
      store(threadIdx.x / 32 % 4 * 16 + i % 4 * 4 + threadIdx.x % 32 / 4,
            i / 4 * 8 + threadIdx.x % 4 * 2, float2{sums_[i], sums_[i + 1]});
    }
  }

 private:
  static constexpr int kSums = kRights * kStripColumns / 2;

  __forceinline__ void hold_all() {
#pragma unroll
    for (int i = 0; i < kSums; ++i) hold(sums_[i]);
  }

  float sums_[kSums] = {};
};

// `wgmma` cannot take TF32 factors transposed, so `mma.sync` multiplies these. A strip is two
// panels, and a warp has a quarter of the right columns. Of eight rows, a lane reads two
// neighbours, which spreads a warp over all memory banks.
template <int kRights>
class OuterSums<float, kRights> {
 public:
  static constexpr int kSlotsInFlight = 0;

  __forceinline__ void add(unsigned left, unsigned rights) {
    const int pair = threadIdx.x % 32 / 4;
#pragma unroll 1
    for (int at = 0; at < kStripBytes / 2; at += 8 * kPanelBytes) {
      uint2 b[kAcross];
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        b[j] = {read<unsigned>(rights + at, j, 0, first_column() + pair),
                read<unsigned>(rights + at, j, 1, first_column() + pair)};
      }
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        const auto top = read<uint2>(left + at, i / 2, 0, i % 2 * 16 + 2 * pair);
        const auto low = read<uint2>(left + at, i / 2, 1, i % 2 * 16 + 2 * pair);
#pragma unroll
        for (int j = 0; j < kAcross; ++j)
          mma<float>(sums_[i][j], {top.x, top.y, low.x, low.y}, b[j]);
      }
    }
    __syncwarp();
  }

  template <class Store>
  __forceinline__ void finish(const Store& store) const {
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
    const auto* first = static_cast<const char*>(__cvta_shared_to_generic(strips + at));
    return *reinterpret_cast<const Words*>(first + panel * (kStripBytes / 2));
  }

  float4 sums_[kDown][kAcross] = {};
};

template <class Config>
class OuterBlock {
 public:
  static constexpr int kLefts = Config::kTiling.left_strips, kRights = Config::kTiling.right_strips;
  static constexpr int kBlocks = Config::kTiling.blocks, kSlots = Config::kTiling.slots;

  __forceinline__ explicit OuterBlock(const OuterArguments& arguments)
      : arguments_(arguments),
        first_left_(blockIdx.x % arguments.left_tiles * kLefts),
        first_right_(blockIdx.x / arguments.left_tiles * kRights),
        turns_(ceil_div(ceil_div(arguments.rows, kRows) - blockIdx.y, gridDim.y)) {
    if (threadIdx.x < kSlots) {
      make_barrier(filled(threadIdx.x));
      make_barrier(emptied(threadIdx.x), 4 * kLefts * kBlocks);
    }
  }

  __forceinline__ void load() const {
#pragma unroll 1
    for (unsigned turn = 0; turn < turns_; ++turn) {
      const int slot = turn % kSlots, row = (turn * gridDim.y + blockIdx.y) * kRows;
      wait_for_phase(emptied(slot), ~(turn / kSlots) & 1);
      if (!is_elected()) continue;
      expect_bytes(filled(slot), kSlotBytes);
#pragma unroll
      for (int i = 0; i < kLefts; ++i) copy<1>(slot, i, arguments_.left, first_left_ + i, row);
#pragma unroll
      for (int i = 0; i < kRights; ++i) {
        const int in_second = first_right_ + i - arguments_.first_right_strips;
        copy<kBlocks>(slot, kLefts + i, arguments_.rights[in_second < 0 ? 0 : 1],
                      in_second < 0 ? first_right_ + i : in_second, row);
      }
    }
  }

  __forceinline__ void multiply(int warpgroup) const {
    using Sums = OuterSums<Element, kRights>;
    Sums sums;
#pragma unroll 1
    for (unsigned turn = 0; turn < turns_; ++turn) {
      const int slot = turn % kSlots, done = turn - Sums::kSlotsInFlight;
      wait_for_phase(filled(slot), turn / kSlots & 1);
      sums.add(strip(slot, warpgroup), strip(slot, kLefts));
      arrive_in_group<kBlocks>(emptied(static_cast<unsigned>(done) % kSlots), done >= 0);
    }
    sums.finish([&](int row, int column, float2 two) {
      float* const to = element_at<float>(arguments_.sums, blockIdx.y,
                                          (first_left_ + warpgroup) * kStripColumns + row, 0);
      *reinterpret_cast<float2*>(to + first_right_ * kStripColumns + column) = two;
    });
  }

 private:
  using Element = typename Config::Element;
  static constexpr int kRows = kStripBytes / kStripColumns / sizeof(Element);
  static constexpr int kSlotBytes = Config::kTiling.slot_bytes();

  static __forceinline__ unsigned strip(int slot, int index) {
    return panel_address(slot * kSlotBytes + index * kStripBytes);
  }
  static __forceinline__ unsigned filled(int slot) {
    return strip(kSlots, 0) + slot * kMbarrierBytes;
  }
  static __forceinline__ unsigned emptied(int slot) { return filled(kSlots + slot); }

  template <int kSharers>
  static __forceinline__ void copy(int slot, int index, const TensorMap& map, int strip_of_map,
                                   int row) {
    constexpr int kPanelColumns = kPanelBytes / sizeof(Element);
    const int share = blockIdx.x % kSharers * (kRows / kSharers);
#pragma unroll
    for (int panel = 0; panel < kStripColumns / kPanelColumns; ++panel) {
      copy_box<kSharers>(strip(slot, index) + (panel * kRows + share) * kPanelBytes, map,
                         strip_of_map * kStripColumns + panel * kPanelColumns, row + share, 0,
                         filled(slot));
    }
  }

  const OuterArguments& arguments_;
  int first_left_;
  int first_right_;
  unsigned turns_;
};

template <class Config>
__forceinline__ void outer_gemm(const OuterArguments& arguments) {
  using Block = OuterBlock<Config>;
  const Block block(arguments);
  __syncthreads();
  meet_group<Block::kBlocks>();
  const int warpgroup = __shfl_sync(~0U, threadIdx.x / kWarpgroupThreads, 0);
  warpgroup < Block::kLefts ? block.multiply(warpgroup) : block.load();
  __syncwarp();
  meet_group<Block::kBlocks>();  // A block must outlive its peers' arrivals at its barriers.
}

}  // namespace rondo::cuda
