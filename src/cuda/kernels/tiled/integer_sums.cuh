// A thread's sums in the int8 form, for one operand after the other. Each arrives as f16 and is
// rounded on its way to the tensor cores, because its scale is known only when all its column tiles
// are done.
#pragma once

#include "cuda/kernels/tiled/rounding.cuh"

namespace rondo::cuda {

template <class K>
class IntegerSums {
  static constexpr int columns(int operand) {
    return K::kGeometry.operand[operand].gates * K::kTeam.units;
  }
  static constexpr int kKept = columns(0) / 4;
  static_assert(K::kTeam.slabs == 1);

 public:
  // The input's sums while they wait for the state's. As bf16 they take half the registers.
  struct Kept {
    unsigned pairs[kKept];
    float scales[2];

    __forceinline__ float at(int gate, int row, int run, int unit) const {
      const int index = sum_index<K>(gate, row, run, unit);
      const unsigned pair = pairs[index / 2];
      return __uint_as_float(index % 2 == 0 ? pair << 16 : pair & 0xFFFF0000) * scales[row];
    }
  };

  // `ranges` is the shared address of those of the tile's rows.
  template <int kIndex>
  __forceinline__ void start(unsigned ranges, int team_warp) {
    first_row_ = first_row_of<K>(team_warp);
    const int lane = threadIdx.x % 32;
    const auto range = [&](int row) { return Range{load_word(ranges + row * sizeof(Range))}; };
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      ranges_[row] = range(first_row_ + lane / 4 + Place<K>::sequences_to(row));
      rounders_[row] = {ranges_[row], 0};
      scales_[row] = ranges_[row].scale();
    }
    if constexpr (has_copies(kIndex)) {
      // The warps of a warpgroup must all run the same instructions.
      const int row = first_row_ / kSlabRows * kSlabRows + lane;
      copies_ = __reduce_max_sync(~0U, max(range(row).copies(), range(row + 32).copies()));
    }
    started_ = false;
    if constexpr (!kIsAsync) {
#pragma unroll
      for (int& sum : sums_) sum = 0;
    }
  }

  template <int kIndex, int kSlices>
  __forceinline__ void add(unsigned operand, unsigned weights) {
    add_copy<kIndex, kSlices>(operand, weights, rounders_);
#pragma unroll 1
    for (int copy = 1; has_copies(kIndex) && copy < copies_; ++copy) {
      if constexpr (kIsAsync) wait_for_wgmma<0>();  // The last turn may still read its registers.
      add_copy<kIndex, kSlices>(operand, weights, {{ranges_[0], copy}, {ranges_[1], copy}});
    }
  }

  __forceinline__ void hold_all() {
#pragma unroll
    for (int& sum : sums_) hold(sum);
  }
  __forceinline__ void spoil() { scales_[0] = scales_[1] = __uint_as_float(~0U); }

  // These lack the scales of the weights.
  __forceinline__ float at(int gate, int row, int run, int unit) const {
    return static_cast<float>(sums_[sum_index<K>(gate, row, run, unit)]) * scales_[row];
  }
  __forceinline__ Kept keep() const {
    Kept kept{{}, {scales_[0], scales_[1]}};
#pragma unroll
    for (int i = 0; i < kKept; ++i) {
      kept.pairs[i] = encode_pair<Bf16>(sums_[2 * i], sums_[2 * i + 1]);
      hold(kept.pairs[i]);
    }
    return kept;
  }

 private:
  static constexpr bool kIsAsync = K::kTeam.warpgroup_mma;
  // The tensor cores pause between groups of instructions.
  static constexpr int kSlicesAtOnce = kIsAsync ? 2 : 1;
  using Rounders = Rounder[2];

  // A state is even enough for a single copy.
  static constexpr bool has_copies(int operand) { return operand == 0; }

  template <int kIndex, int kSlices>
  __forceinline__ void add_copy(unsigned operand, unsigned weights, const Rounders& rounders) {
    constexpr int kColumns = columns(kIndex);
    constexpr int kOperandPitch = K::kGeometry.operand_panel_bytes;
    const int lane = threadIdx.x % 32;
    const auto values = [&](int slice, int half) {
      return load_fragments(operand + slice / 2 * kOperandPitch + first_row_ * kPanelBytes +
                            swizzled(lane % 16, slice % 2 * 4 + half * 2 + lane / 16));
    };
    const auto bytes = [&](int row, unsigned low_pair, unsigned high_pair) {
      return rounders[row].template bytes<has_copies(kIndex)>(low_pair, high_pair);
    };
#pragma unroll
    for (int first = 0; first < kSlices; first += kSlicesAtOnce) {
      const int count = smaller(kSlicesAtOnce, kSlices - first);
      uint4 a[kSlicesAtOnce];
#pragma unroll
      for (int i = 0; i < count; ++i) {
        const uint4 low = values(first + i, 0), high = values(first + i, 1);
        a[i] = {bytes(0, low.x, low.z), bytes(1, low.y, low.w), bytes(0, high.x, high.z),
                bytes(1, high.y, high.w)};
      }
      if constexpr (kIsAsync) begin_wgmma_group();
#pragma unroll
      for (int i = 0; i < count; ++i) add_slice<kColumns>(a[i], weights, first + i);
      if constexpr (kIsAsync) {
        end_wgmma_group();
        // An instruction reads its registers for as long as it runs, so only few may be in flight.
        wait_for_wgmma<1>();
      }
    }
  }

  template <int kColumns>
  __forceinline__ void add_slice(uint4 a, unsigned weights, int slice) {
    const unsigned panel = weights + slice / kPanelSlices * kColumns * kPanelBytes;
    const int vector = slice % kPanelSlices * 2;
    if constexpr (kIsAsync) {
      wgmma_of_bytes<kColumns>(sums_, a, panel_descriptor(panel) + vector, started_);
      started_ = true;
    } else {
#pragma unroll
      for (int column = 0; column < kColumns; column += 16) {
        const uint4 b = load_weight_fragments(panel, column, vector);
        mma_of_bytes(sums_ + column / 2, a, {b.x, b.y});
        mma_of_bytes(sums_ + column / 2 + 4, a, {b.z, b.w});
      }
    }
  }

  int sums_[larger(columns(0), columns(1)) / 2];
  bool started_;
  int first_row_;
  int copies_ = 1;
  Range ranges_[2];
  float scales_[2];
  Rounders rounders_;
};

}  // namespace rondo::cuda
