// What the large products on `wgmma` share: a ring of strips in shared memory, the loader's way to
// gather listed rows into it, and a warpgroup's sums.
#pragma once

#include "cuda/kernels/tiled/instructions.cuh"
#include "cuda/kernels/toolbox/product_arguments.h"

namespace rondo::cuda {

// A slot has the left strips and then the right ones. Turn `n` uses slot `n % kSlots`.
template <class Config, int kReservedBytes = 0>
struct StripRing {
  static constexpr int kLefts = Config::kTiling.left_strips, kRights = Config::kTiling.right_strips;
  static constexpr unsigned kSlots = Config::kTiling.slots;
  static constexpr int kSlotBytes = Config::kTiling.slot_bytes();

  static __forceinline__ void make_barriers(int loading_arrivals, int transposing_warps = 1) {
    if (threadIdx.x >= kSlots) return;
    make_barrier(filled(threadIdx.x), loading_arrivals);
    make_barrier(emptied(threadIdx.x), 4 * kLefts);
    make_barrier(transposed(threadIdx.x), transposing_warps);
  }

  static __forceinline__ unsigned strip(unsigned turn, int index) {
    return panel_address(turn % kSlots * kSlotBytes + index * kStripBytes);
  }
  static __forceinline__ unsigned reserved() { return panel_address(kSlots * kSlotBytes); }
  static __forceinline__ unsigned filled(unsigned turn) {
    return reserved() + kReservedBytes + turn % kSlots * kMbarrierBytes;
  }

  static __forceinline__ void wait_until_filled(unsigned turn) {
    wait_for_phase(filled(turn), turn / kSlots & 1);
  }
  static __forceinline__ void wait_until_emptied(unsigned turn) {
    wait_for_phase(emptied(turn), ~(turn / kSlots) & 1);
  }
  static __forceinline__ void report_transposed(unsigned turn) {
    arrive_in_group<1>(transposed(turn), true);
  }
  static __forceinline__ void wait_until_transposed(unsigned turn) {
    wait_for_phase(transposed(turn), turn / kSlots & 1);
  }
  static __forceinline__ void release(unsigned turn, bool wanted) {
    arrive_in_group<1>(emptied(turn), wanted);
  }

 private:
  static __forceinline__ unsigned emptied(unsigned turn) {
    return filled(turn) + kSlots * kMbarrierBytes;
  }
  static __forceinline__ unsigned transposed(unsigned turn) {
    return emptied(turn) + kSlots * kMbarrierBytes;
  }
};

__forceinline__ int listed_row(RowList list, int at, bool is_listed, int otherwise) {
  return static_cast<int>(load_raw(list.rows() + at, is_listed, otherwise));
}

// One thread's share of `kRows` rows of a list, which `kThreads` copy a panel at a time. The
// copy engine would take too long over single rows.
template <int kRows, int kThreads = kWarpgroupThreads>
class GatheredRows {
 public:
  __forceinline__ GatheredRows(RowList list, int count, int first) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const int at = first + place(i);
      rows_[i] = listed_row(list, at, at < count, -1);
    }
  }

  // What lies past the list or past a row's end arrives as zeros.
  __forceinline__ void copy(unsigned panel, const MatrixBytes& matrix, int first_byte) const {
    const int vector = threadIdx.x % kPanelVectors, at = first_byte + vector * kVectorBytes;
    const int bytes = max(0, min(kVectorBytes, matrix.row_bytes - at));
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      copy_async(panel + swizzled(place(0), vector) + i * kAtOnce * kPanelBytes,
                 matrix.row(max(rows_[i], 0)) + (bytes > 0 ? at : 0), rows_[i] < 0 ? 0 : bytes,
                 true);
    }
  }

 private:
  static constexpr int kAtOnce = kThreads / kPanelVectors, kOwn = kRows / kAtOnce;

  static __forceinline__ int place(int i) {
    return threadIdx.x % kThreads / kPanelVectors + i * kAtOnce;
  }

  int rows_[kOwn];  // Negative past the list.
};

// A thread's sums of one left strip times the right ones. Each strip is one panel, in which the
// depth runs down the rows or along them.
template <class Element, int kRights, bool kDepthDown>
class StripSums {
 public:
  __forceinline__ StripSums() { hold_all(); }

  // On return, only the slot before is no longer read.
  __forceinline__ void add(unsigned left, unsigned rights) {
    constexpr int kApart = kDepthDown ? kStripBytes : kVectorBytes;
    constexpr int kSliceVectors = (kDepthDown ? 16 * kPanelBytes : kMmaBytes) / kVectorBytes;
    begin_wgmma_group();
#pragma unroll
    for (int slice = 0; slice < kPanelSlices; ++slice) {
      wgmma<Element, kRights * kStripColumns, kDepthDown>(
          sums_, panel_descriptor(left, kApart) + slice * kSliceVectors,
          panel_descriptor(rights, kApart) + slice * kSliceVectors);
    }
    end_wgmma_group();
    wait_for_wgmma<1>();
  }

  // The left strip is in registers. On return, neither those nor the slot are read any more.
  __forceinline__ void add(const uint4 (&left)[kPanelSlices], unsigned rights) {
    begin_wgmma_group();
#pragma unroll
    for (int slice = 0; slice < kPanelSlices; ++slice) {
      wgmma_of_fragment<kRights * kStripColumns>(
          sums_, left[slice], panel_descriptor(rights) + slice * (kMmaBytes / kVectorBytes));
    }
    end_wgmma_group();
    wait_for_wgmma<0>();
  }

  __forceinline__ void finish() {
    wait_for_wgmma<0>();
    hold_all();
  }

  // Calls `store(row, column, two sums)` for some columns.
  template <class Store>
  __forceinline__ void visit(const Store& store, int first = 0,
                             int end = kRights * kStripColumns) const {
#pragma unroll
    for (int i = first / 2; i < end / 2; i += 2) {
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

}  // namespace rondo::cuda
