// Fills the ring with the panels of a block's tiles, as far ahead of the teams as it has slots.
#pragma once

#include "cuda/kernels/tiled/ring.cuh"
#include "cuda/kernels/tiled/rounding.cuh"

namespace rondo::cuda {

// One warp runs this. With the copy engine, one of its lanes starts all the copies.
template <class K>
class Loader {
 public:
  __forceinline__ Loader(const TiledLaunch& launch, const SegmentSizes& sizes)
      : launch_(launch), sizes_(sizes) {}

  __forceinline__ void run() {
    Tile<K> tile(launch_, sizes_);
    if constexpr (K::kTeam.holds_weights) load_held_weights(tile);
    for (unsigned count = 1; tile.exists(); tile.advance(), ++count) {
      // What needs no other tile comes first, so that its product runs while they finish.
      if (tile.multiplies_inputs()) {
        load_operand<kInputOperand>(tile, tile.round());
        if (tile.has_remainders()) load_operand<kInputOperand>(tile, sizes_.steps + tile.round());
        if constexpr (K::kBackward) load_operand<kStateOperand>(tile, tile.round());
        if constexpr (kHasEngine && K::kTeam.band == 1) warm_next<kInputOperand>(tile);
        if constexpr (kHasEngine && K::kBackward) warm_next<kStateOperand>(tile);
      }
      while (tile.earlier_rounds() > 0 &&
             static_cast<int>(load_word(Ring<K>::ready_tiles()) - count) < 0) {
      }
      __syncwarp();
      if (tile.multiplies_gradients()) {
        load_operand<kGradientOperand>(tile, tile.round() - 1);
        load_operand<kGradientOperand + 1>(tile, tile.round() - 1);
      } else if (!K::kBackward && tile.multiplies_inputs()) {
        load_operand<kStateOperand>(tile, K::kMultipliesTape ? tile.round() : tile.round() % 2);
      }
    }
    if constexpr (!kHasEngine) {
      end_copy_group();
      wait_for_copies<0>();
    }
  }

 private:
  using Element = typename K::Operand;
  static constexpr bool kHasEngine = K::kTeam.warpgroup_mma;
  static constexpr int kRows = K::kGeometry.rows;
  static constexpr int kWeightBytes = K::kGeometry.weight_bytes;
  static constexpr int kPanelValues = kPanelBytes / sizeof(Element);

  __forceinline__ const TiledSegment& segment(const Tile<K>& tile) const {
    return launch_.segment[tile.segment()];
  }
  __forceinline__ const char* weights(const Tile<K>& tile) const {
    return segment(tile).weights + static_cast<long long>(tile.column_tile()) * kWeightBytes;
  }
  // A map has no negative strides.
  __forceinline__ int mapped_step(const View& view, int step) const {
    return view.step < 0 ? sizes_.steps - 1 - step : step;
  }

  // `copy` starts copies of `bytes` in all, at whose end the barrier completes.
  template <class Copy>
  static __forceinline__ void fill(unsigned barrier, int bytes, const Copy& copy) {
    if constexpr (kHasEngine) {
      if (is_elected()) {
        expect_bytes(barrier, bytes);
        copy();
      }
    } else {
      copy();
      arrive_after_copies(barrier);
    }
  }

  __forceinline__ void load_held_weights(const Tile<K>& tile) const {
    const unsigned landed = Ring<K>::weights_landed();
    fill(landed, kWeightBytes,
         [&] { copy_bytes<kWeightBytes>(Ring<K>::held_weights(), weights(tile), landed); });
  }

  template <int kBytes>
  static __forceinline__ void copy_bytes(unsigned to, const char* from, unsigned barrier) {
    if constexpr (kHasEngine) {
      copy_bulk(to, from, kBytes, barrier);
    } else {
      const int own = threadIdx.x * kVectorBytes;
#pragma unroll 8
      for (int at = 0; at < kBytes; at += 32 * kVectorBytes) {
        copy_async(to + at + own, from + at + own, kVectorBytes, true);
      }
    }
  }

  // The ring is too short to hide the latency of memory. So the column tiles of these rows share
  // the work of bringing their next step's operand into L2.
  template <int kIndex>
  __forceinline__ void warm_next(const Tile<K>& tile) const {
    constexpr int kPanels = K::kGeometry.operand[kIndex].panels;
    constexpr int kGroups = K::kGeometry.column_tiles / K::kSharers;
    if (tile.round() + 1 == sizes_.steps || !is_elected()) return;
    const int step = mapped_step(segment(tile).operands[kIndex], tile.round() + 1);
    for (int panel = tile.column_tile() / K::kSharers; panel < kPanels; panel += kGroups) {
      prefetch_box(segment(tile).maps[kIndex], panel * kPanelValues,
                   tile.row_tile() * kRows + share(), step);
    }
  }

  template <int kIndex>
  __forceinline__ void load_operand(const Tile<K>& tile, int step) {
    constexpr int kPanels = K::kGeometry.operand[kIndex].panels;
    constexpr int kInSlot = K::kTeam.slot_panels;
#pragma unroll 1
    for (int panel = 0; panel + kInSlot <= kPanels; panel += kInSlot) {
      load_slot<kIndex, kInSlot>(tile, step, panel);
    }
    if constexpr (kPanels % kInSlot != 0) {
      load_slot<kIndex, kPanels % kInSlot>(tile, step, kPanels - kPanels % kInSlot);
    }
  }

  template <int kIndex, int kPanels>
  __forceinline__ void load_slot(const Tile<K>& tile, int step, int first) {
    constexpr int kWeightsAt = K::kGeometry.operand[kIndex].weights_at;
    constexpr int kStreamed =
        K::kTeam.holds_weights ? 0 : K::kGeometry.operand[kIndex].weight_panel_bytes;
    constexpr int kRangeBytes = K::kGeometry.range_bytes;
    const int range_bytes = first == 0 ? kRangeBytes : 0;
    ring_.wait_until_emptied();
    fill(ring_.filled(), kPanels * (kRows * kPanelBytes + kStreamed) + range_bytes, [&] {
      if (range_bytes > 0) {
        // Wherever a span starts, its states are the given ones.
        const int range_step =
            kIndex == kStateOperand && tile.earlier_rounds() == 0 ? 0 : tile.round();
        const unsigned* ranges =
            ranges_of(segment(tile), kIndex, range_step, sizes_.steps, sizes_.batch);
        copy_bytes<kRangeBytes>(ring_.ranges(),
                                reinterpret_cast<const char*>(ranges + tile.row_tile() * kRows),
                                ring_.filled());
      }
#pragma unroll
      for (int i = 0; i < kPanels; ++i) {
        copy_rows<kIndex>(ring_.operand() + i * kRows * kPanelBytes, tile, step, first + i);
      }
      if constexpr (kStreamed > 0)
        stream_weights<kPanels * kStreamed>(tile, kWeightsAt + first * kStreamed);
    });
    ring_.advance();
  }

  // Weights that outgrow L2 would all be gone by the next step. So the first ones get to stay, and
  // the others leave first.
  template <int kBytes>
  __forceinline__ void stream_weights(const Tile<K>& tile, int at) const {
    constexpr int kCached = kCachedWeightBytes / (K::kGeometry.column_tiles * K::kTiling.segments);
    if constexpr (kHasEngine && kWeightBytes > kCached && K::kTeam.band == 1) {
      if (at >= kCached)
        return copy_bulk_once(ring_.streamed_weights(), weights(tile) + at, kBytes, ring_.filled());
    }
    copy_bytes<kBytes>(ring_.streamed_weights(), weights(tile) + at, ring_.filled());
  }

  // Each block that shares an operand fetches some of its rows for all. This is its first row.
  static __forceinline__ int share() { return blockIdx.x % K::kSharers * (kRows / K::kSharers); }

  // What lies past the batch or the depth arrives as zeros.
  template <int kIndex>
  __forceinline__ void copy_rows(unsigned to, const Tile<K>& tile, int step, int panel) const {
    constexpr int kElementBytes = sizeof(Element);
    const View& view = segment(tile).operands[kIndex];
    const int first_row = tile.row_tile() * kRows;
    if constexpr (kHasEngine) {
      constexpr int kPanels = K::kGeometry.operand[kIndex].panels;
      panel += blockIdx.x % K::kDepthParts * kPanels;
      copy_box<K::kSharers>(to + share() * kPanelBytes, segment(tile).maps[kIndex],
                            panel * kPanelValues, first_row + share(), mapped_step(view, step),
                            ring_.filled());
    } else {
      constexpr int kDepthBytes = K::kGeometry.operand[kIndex].depth * kElementBytes;
      constexpr int kRowsAtOnce = 32 / kPanelVectors;
      const int row = threadIdx.x / kPanelVectors;
      const int vector = threadIdx.x % kPanelVectors;
      const int at = panel * kPanelBytes + vector * kVectorBytes;
      const int bytes = max(0, min(kVectorBytes, kDepthBytes - at));
      const Element* from = element_at<Element>(view, step, first_row + row, at / kElementBytes);
#pragma unroll 16
      for (int on = 0; on < kRows; on += kRowsAtOnce) {
        const bool exists = bytes > 0 && first_row + row + on < sizes_.batch;
        copy_async(to + swizzled(row + on, vector), exists ? from + on * view.sequence : view.data,
                   exists ? bytes : 0, true);
      }
    }
  }

  const TiledLaunch& launch_;
  const SegmentSizes& sizes_;
  Ring<K> ring_;
};

}  // namespace rondo::cuda
