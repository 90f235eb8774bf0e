// How the scaled form fits f32 into f16, which has TF32's digits in half the bytes.
//
// Each matrix, and each row of an operand, is scaled by a power of two. So no sequence depends on
// another. The tiles of a row must agree on the scale of its next state before any has made its
// part. They take it from a bound, which follows from the magnitudes of the step before.
//
// An exponent here is the field of an f32. Values with at most that exponent land below 2^15.
#pragma once

#include "cuda/kernels/tiled/tile.cuh"

namespace rondo::cuda {

constexpr int kExponentOfOne = 127;
constexpr int kExponentOfTop = kExponentOfOne + 14;

// Both a scale and its inverse are normal numbers.
__forceinline__ int usable_exponent(int exponent) { return min(max(exponent, 16), 254); }
__forceinline__ int exponent_of(float magnitude) {
  return usable_exponent(__float_as_uint(magnitude) >> 23);
}
// It is zero below f32's normal range.
__forceinline__ float two_to_the(int power) {
  return __uint_as_float(max(power + kExponentOfOne, 0) << 23);
}
__forceinline__ float scale_for(int exponent) { return two_to_the(kExponentOfTop - exponent); }

// A row's word. The largest of several is that of the largest magnitude.
struct ScaledRange {
  unsigned word;  // Of two exponents.

  static __forceinline__ ScaledRange of(int magnitude, int scaled_for) {
    return {static_cast<unsigned>(magnitude << 8 | scaled_for)};
  }
  __forceinline__ int magnitude() const { return word >> 8 & 0xFF; }
  __forceinline__ int scaled_for() const { return word & 0xFF; }
};

// The magnitude of a row of states. The later ones matter to the bound only below 1.
__forceinline__ float with_state(float magnitude, int state, float value) {
  return fmaxf(magnitude, state == 0 ? fabsf(value) : fminf(fabsf(value), 1));
}

// The scales of one row of one tile.
template <class K>
class RowScales {
 public:
  RowScales() = default;
  __forceinline__ RowScales(ScaledRange input, ScaledRange state, const WeightExponents& weights)
      : input_(input.scaled_for() + weights.matrix[kInputOperand] - 2 * kExponentOfTop),
        state_(state.scaled_for() + weights.matrix[kStateOperand] - 2 * kExponentOfTop),
        old_(state.magnitude()) {
    const int products = max(product_bound<kInputOperand>(input, weights),
                             product_bound<kStateOperand>(state, weights));
    // The sum has four terms, and a gate up to two biases.
    const int sum = max(max(old_, weights.bias + 1), products) + 2;
    constexpr bool kIsRead = K::kCell.states[0].is_read;
    bound_ = min(sum, kIsRead ? max(old_, kExponentOfOne) : kExponentOfOne);
  }

  // Brings the input's sum to the scale at which the state's product goes on from it.
  __forceinline__ float handed_over(float sum) const { return sum * two_to_the(input_ - shared()); }

  // The scale may lie outside f32's range, so it is taken in two halves.
  template <int kBank>
  __forceinline__ float unscaled(float sum, float bias) const {
    const int power = kBank < K::kGeometry.shared_banks ? shared()
                      : kBank < K::kGates               ? input_
                                                        : state_;
    return fmaf(sum * two_to_the(power / 2), two_to_the(power - power / 2), bias);
  }

  __forceinline__ int next_exponent(bool active) const {
    return usable_exponent(active ? bound_ : old_);
  }

 private:
  // Past this lead of the input, its sum would overflow, and the state's is lost in its rounding.
  static constexpr int kLongestLead = 72;

  __forceinline__ int shared() const { return max(state_, input_ - kLongestLead); }

  template <int kIndex>
  static __forceinline__ int product_bound(ScaledRange range, const WeightExponents& weights) {
    constexpr int kDepth = K::kGeometry.operand[kIndex].depth;
    if constexpr (kDepth == 0) return range.magnitude() + 1;  // That of the projected input itself.
    return range.magnitude() + weights.matrix[kIndex] - kExponentOfOne + 33 - __clz(kDepth);
  }

  int input_;  // The power of two of each product's unit.
  int state_;
  int old_;
  int bound_;
};

}  // namespace rondo::cuda
