// A product of a long matrix and some weights, or a sum of such products. Where a list leaves many
// rows out, those are neither read nor written.
//
// Owns:      A block takes every `gridDim.x`th tile of the result: 128 rows by its right strips.
//            Each of two warpgroups sums half of those rows.
// Per step:  The last warpgroup gathers one panel of the listed rows into a slot of a ring, or has
//            the copy engine bring rows that follow each other. The copy engine also brings the
//            weights. The loader runs ahead into the next tile. It needs sm_90a.
// Progress:  No block waits for another.
#pragma once

#include "cuda/kernels/toolbox/strips.cuh"

namespace rondo::cuda {

template <class Config>
class ListedBlock {
 public:
  using Ring = StripRing<Config, kListedTurningBytes>;

  __forceinline__ explicit ListedBlock(const ListedArguments& arguments)
      : arguments_(arguments),
        count_(arguments.list.rows_to_multiply(arguments.rows)),
        panels_(ceil_div(arguments.lefts[0].row_bytes, kPanelBytes)),
        column_tiles_(ceil_div(arguments.out.row_bytes, kColumns * sizeof(Out))) {}

  __forceinline__ void load() const {
    unsigned turn = 0;
    for_each_tile([&](int first_row, int first_column) {
      const GatheredRows<kRows> rows(arguments_.list, gathers() ? count_ : 0, first_row);
#pragma unroll 1
      for (int term = 0; term < arguments_.terms; ++term) {
#pragma unroll 1
        for (int panel = 0; panel < panels_; ++panel, ++turn) {
          Ring::wait_until_emptied(turn);
          if (threadIdx.x % kWarpgroupThreads == 0) {
            copy_boxes(turn, term, panel * (kPanelBytes / sizeof(Element)), first_row,
                       first_column);
          }
          if (gathers())
            rows.copy(Ring::strip(turn, 0), arguments_.lefts[term], panel * kPanelBytes);
          arrive_after_copies(Ring::filled(turn));
        }
      }
    });
    end_copy_group();
    wait_for_copies<0>();
  }

  __forceinline__ void multiply(int warpgroup) const {
    unsigned turn = 0;
    for_each_tile([&](int first_row, int first_column) {
      Sums sums;
#pragma unroll 1
      for (int done = 0; done < arguments_.terms * panels_; ++done, ++turn) {
        Ring::wait_until_filled(turn);
        if (gathers()) show_strip(Ring::strip(turn, warpgroup), warpgroup);
        sums.add(Ring::strip(turn, warpgroup), Ring::strip(turn, Ring::kLefts));
        Ring::release(turn - 1, done > 0);
      }
      const Targets targets = read_targets(first_row);
      sums.finish();
      Ring::release(turn - 1, true);
      store_tile(sums, targets, first_column);
    });
  }

 private:
  using Element = typename Config::Element;
  using Out = typename Config::Out;
  using Sums = StripSums<Element, Ring::kRights, false>;
  static constexpr int kRows = Ring::kLefts * kStripColumns;
  static constexpr int kColumns = Ring::kRights * kStripColumns;
  static constexpr int kWarpRows = 16, kStoredAtOnce = 32 / kPanelVectors;

  // The rows of the result of which a lane stores one vector in each panel; negative for none.
  struct Targets {
    int row[kWarpRows / kStoredAtOnce];
  };

  __forceinline__ bool gathers() const { return count_ < arguments_.rows; }

  template <class Visit>
  __forceinline__ void for_each_tile(const Visit& visit) const {
#pragma unroll 1
    for (unsigned tile = blockIdx.x; tile / column_tiles_ * kRows < count_; tile += gridDim.x) {
      visit(tile / column_tiles_ * kRows, tile % column_tiles_ * kColumns);
    }
  }

  __forceinline__ void copy_boxes(unsigned turn, int term, int depth, int first_row,
                                  int first_column) const {
    const unsigned filled = Ring::filled(turn);
    expect_bytes(filled, gathers() ? Ring::kRights * kStripBytes : Ring::kSlotBytes);
    copy_box<1>(Ring::strip(turn, Ring::kLefts), arguments_.weight_maps[term], depth, first_column,
                0, filled);
    if (gathers()) return;
    copy_box<1>(Ring::strip(turn, 0), arguments_.left_maps[term], depth, first_row, 0, filled);
  }

  static __forceinline__ int stored_row(int i) {
    return threadIdx.x / 32 * kWarpRows + i * kStoredAtOnce + threadIdx.x % 32 / kPanelVectors;
  }

  __forceinline__ Targets read_targets(int first_row) const {
    Targets targets;
#pragma unroll
    for (int i = 0; i < kWarpRows / kStoredAtOnce; ++i) {
      const int at = first_row + stored_row(i);
      targets.row[i] =
          listed_row(arguments_.list, at, gathers() && at < count_, at < count_ ? at : -1);
    }
    return targets;
  }

  // Readies gathered rows for the tensor cores, which would cut f32 off where it must be rounded.
  static __forceinline__ void show_strip(unsigned strip, int warpgroup) {
    if constexpr (sizeof(Element) == 4) {
      uint4* const own = shared_pointer<uint4>(strip) + threadIdx.x % kWarpgroupThreads;
#pragma unroll
      for (int i = 0; i < kStripBytes / kVectorBytes; i += kWarpgroupThreads) {
        own[i] = round_to_tf32(own[i]);
      }
    }
    show_stores_to_wgmma();
    if constexpr (sizeof(Element) == 4) meet_warps<kWarpgroupThreads>(1 + warpgroup);
  }

  __forceinline__ void store_tile(const Sums& sums, const Targets& targets,
                                  int first_column) const {
    constexpr int kPanelColumns = kPanelBytes / sizeof(Out);
    const int vector = threadIdx.x % kPanelVectors;
    const unsigned own_strip = Ring::reserved() + threadIdx.x / kWarpgroupThreads * kStripBytes;
#pragma unroll
    for (int first = 0; first < kColumns; first += kPanelColumns) {
      const auto turn_pair = [&](int row, int column, float2 two) {
        const int byte = (column - first) * sizeof(Out);
        const unsigned to = own_strip + swizzled(row, byte / kVectorBytes) + byte % kVectorBytes;
        if constexpr (sizeof(Out) == 4) {
          *shared_pointer<float2>(to) = two;
        } else {
          *shared_pointer<unsigned>(to) = encode_pair<Out>(two.x, two.y);
        }
      };
      sums.visit(turn_pair, first, first + kPanelColumns);
      __syncwarp();
      const int at = (first_column + first) * sizeof(Out) + vector * kVectorBytes;
#pragma unroll
      for (int i = 0; i < kWarpRows / kStoredAtOnce; ++i) {
        const uint4 v = *shared_pointer<uint4>(Ring::reserved() + swizzled(stored_row(i), vector));
        const unsigned words[] = {v.x, v.y, v.z, v.w};
        store_words<4>(arguments_.out.row(targets.row[i]) + at, words,
                       targets.row[i] >= 0 && at < arguments_.out.row_bytes);
      }
      __syncwarp();
    }
  }

  const ListedArguments& arguments_;
  int count_;
  int panels_;
  unsigned column_tiles_;
};

template <class Config>
__forceinline__ void listed_gemm(const ListedArguments& arguments) {
  using Ring = typename ListedBlock<Config>::Ring;
  // The loader's threads arrive as their copies land, and the copy engine's bytes count as one.
  Ring::make_barriers(kWarpgroupThreads + 1);
  __syncthreads();
  wait_for_previous_kernel();
  const ListedBlock<Config> block(arguments);
  const int warpgroup = __shfl_sync(~0U, threadIdx.x / kWarpgroupThreads, 0);
  warpgroup < Ring::kLefts ? block.multiply(warpgroup) : block.load();
}

}  // namespace rondo::cuda
