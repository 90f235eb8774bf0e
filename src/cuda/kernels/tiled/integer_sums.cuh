// A thread's sums in the int8 form, for one operand after the other.
#pragma once

#include "cuda/kernels/tiled/instructions.cuh"
#include "cuda/kernels/tiled/tile.cuh"

namespace rondo::cuda {

template <class K>
struct IntegerSums {
  static constexpr int per_slab(int operand) {
    return K::kGeometry.operand[operand].gates * K::kTeam.units / 2;
  }
  static constexpr int kSlabs = K::kTeam.slabs;
  static constexpr int kPerSlab = larger(per_slab(kInputOperand), per_slab(kStateOperand));
  static constexpr int kKeptPerSlab = per_slab(kInputOperand) / 2;

  // The input's sums while they wait for the state's. As bf16 they take half the registers.
  struct Kept {
    unsigned pairs[kSlabs][kKeptPerSlab];
    float scales[K::kThreadRows];

    __forceinline__ float at(int gate, int row, int run, int unit) const {
      const int index = sum_index<K>(gate, row, run, unit);
      const unsigned pair = pairs[row / 2][index / 2];
      return __uint_as_float(index % 2 == 0 ? pair << 16 : pair & 0xFFFF0000) * scales[row];
    }
  };

  int slab[kSlabs][kPerSlab];
  float scales[K::kThreadRows];
  bool is_empty;  // The next `wgmma` replaces the sums, which spares clearing them.

  __forceinline__ void start(const unsigned (&ranges)[K::kThreadRows]) {
#pragma unroll
    for (int row = 0; row < K::kThreadRows; ++row) scales[row] = __uint_as_float(ranges[row]);
    is_empty = true;
    if constexpr (!K::kTeam.warpgroup_mma) for_each_sum([](int& sum) { sum = 0; });
  }

  // A row whose remainders are all zeros ends with the same bits as it would without them.
  __forceinline__ void make_room_for_remainders() {
    for_each_sum([](int& sum) { sum *= kRemainderSteps; });
#pragma unroll
    for (float& scale : scales) scale *= 1.F / kRemainderSteps;
    hold_all();
  }

  __forceinline__ void hold_all() {
    for_each_sum([](int& sum) { hold(sum); });
  }
  __forceinline__ void spoil() {
#pragma unroll
    for (float& scale : scales) scale = __uint_as_float(~0U);
  }

  // These lack the scales of the weights.
  __forceinline__ float at(int gate, int row, int run, int unit) const {
    return static_cast<float>(slab[row / 2][sum_index<K>(gate, row, run, unit)]) * scales[row];
  }
  __forceinline__ Kept keep() const {
    Kept kept;
#pragma unroll
    for (int row = 0; row < K::kThreadRows; ++row) kept.scales[row] = scales[row];
#pragma unroll
    for (int i = 0; i < kSlabs * kKeptPerSlab; ++i) {
      const int* const two = slab[i / kKeptPerSlab] + i % kKeptPerSlab * 2;
      unsigned& pair = kept.pairs[i / kKeptPerSlab][i % kKeptPerSlab];
      pair = encode_pair<Bf16>(two[0], two[1]);
      hold(pair);
    }
    return kept;
  }

 private:
  template <class Visit>
  __forceinline__ void for_each_sum(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < kSlabs * kPerSlab; ++i) visit(slab[i / kPerSlab][i % kPerSlab]);
  }
};

}  // namespace rondo::cuda
