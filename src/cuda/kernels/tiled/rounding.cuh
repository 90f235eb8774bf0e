// How the int8 form rounds a row of an f16 operand to bytes.
//
// Each row has a scale of its own, so no sequence depends on another. A row whose largest value
// dwarfs the others, as in a raw spectrum, would lose them. It is rounded several times, each
// time with another offset, and the sum of those copies has that many times the resolution.
#pragma once

#include "cuda/kernels/tiled/instructions.cuh"
#include "cuda/kernels/tiled/tile.cuh"

namespace rondo::cuda {

// Just under 127, so that neither an offset nor f16's rounding carries a value past a byte.
constexpr float kLargestByte = 126.9F;
// One copy serves a row whose largest magnitude is up to this many times its mean one. On DTLN's
// spectra this gives an error of 3.2%, where exact operands give 3.0% and single copies 12%.
constexpr float kEvenRow = 8;

// A NaN wins, so that it reaches the row's scale.
__forceinline__ float larger_magnitude(float largest, float value) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(largest) : "f"(fabsf(value)));
  return largest;
}

// What is known of a row. The low half is its largest magnitude as f16, whose bits order as the
// values do. The high half counts its copies after the first.
struct Range {
  unsigned word = 0;

  static __forceinline__ Range of(float largest) { return {encode<F16>(largest) & 0x7FFF}; }
  static __forceinline__ Range of(float largest, float mean) {
    const Range single = of(largest);
    const float unevenness = kLargestByte / (single.multiplier() * kEvenRow * mean);
    const float copies = mean > 0 ? fminf(ceilf(unevenness * unevenness), kMostCopies) : 1;
    return {single.word | static_cast<unsigned>(fmaxf(copies, 1) - 1) << 16};
  }

  __forceinline__ int copies() const { return (word >> 16) % kMostCopies + 1; }
  // It is a value of f16.
  __forceinline__ float multiplier() const {
    return decode<F16>(encode<F16>(fminf(__fdividef(kLargestByte, decode<F16>(word)), 65504)));
  }
  // Of the sum of the row's copies. It is NaN unless the whole row is finite.
  __forceinline__ float scale() const {
    return fmaf(decode<F16>(word), 0, __fdividef(1, multiplier() * copies()));
  }
};

// The ranges of one step of an operand, one for each sequence.
__forceinline__ unsigned* ranges_of(const TiledSegment& scratch, int operand, int step, int steps,
                                    int batch) {
  return scratch.ranges + (static_cast<long long>(operand) * steps + step) * range_pitch(batch);
}

__forceinline__ unsigned multiply_add_pairs(unsigned a, unsigned b, unsigned c) {
  asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// Makes one copy of one row.
class Rounder {
 public:
  Rounder() = default;
  // A copy that the row does not have is all zeros.
  __forceinline__ Rounder(Range range, int copy) {
    const bool exists = copy < range.copies();
    const float multiplier = exists ? range.multiplier() : 0;
    const float offset = exists ? __fdividef(copy + 0.5F, range.copies()) - 0.5F : 0;
    multiplier_ = encode_pair<F16>(multiplier, multiplier);
    offset_ = encode_pair<F16>(offset, offset);
  }

  template <bool kHasCopies>
  __forceinline__ unsigned bytes(unsigned low_pair, unsigned high_pair) const {
    return __byte_perm(rounded<kHasCopies>(low_pair), rounded<kHasCopies>(high_pair), 0x6420);
  }

 private:
  // Around 1536 f16 holds just the whole numbers, so adding that leaves the value in the low byte.
  template <bool kHasCopies>
  __forceinline__ unsigned rounded(unsigned pair) const {
    constexpr unsigned kOnes = 0x3C003C00, kShift = 0x66006600;
    return kHasCopies
               ? multiply_add_pairs(multiply_add_pairs(pair, multiplier_, offset_), kOnes, kShift)
               : multiply_add_pairs(pair, multiplier_, kShift);
  }

  unsigned multiplier_;
  unsigned offset_;
};

// Of 16 values along the depth, a thread rounds two neighbours from each half. The tensor cores
// take its four bytes as neighbours, so the weights are packed in the same order.
constexpr int depth_of_byte(int byte) { return byte % 4 / 2 * 8 + byte / 4 * 2 + byte % 2; }

}  // namespace rondo::cuda
