// How the int8 form rounds a row of an operand to bytes.
//
// Each row has a scale of its own, which follows from its largest magnitude alone. So no sequence
// depends on another, or on where a stream is cut. A row of x whose largest value dwarfs the
// others, as in a raw spectrum, would lose them. It keeps what rounding left over in a second row
// of bytes, its remainders.
#pragma once

#include "cuda/kernels/tiled/instructions.cuh"
#include "cuda/kernels/tiled/tile.cuh"

namespace rondo::cuda {

constexpr float kLargestByte = 127;
// A row needs no remainders if its largest magnitude is up to this many times its mean one. On
// DTLN's spectra that gives an error of 3.2%, where exact operands give 3.0% and bytes alone 12%.
constexpr float kEvenRow = 8;

// A NaN wins, so that it reaches the row's scale.
__forceinline__ float larger_magnitude(float largest, float value) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(largest) : "f"(fabsf(value)));
  return largest;
}

// The ranges of one step of an operand, one for each sequence. In the int8 form they are scales.
__forceinline__ unsigned* ranges_of(const TiledSegment& scratch, int operand, int step, int steps,
                                    int batch) {
  return scratch.ranges + (static_cast<long long>(operand) * steps + step) * range_pitch(batch);
}

// Rounds the values of one row, four at a time.
class Rounder {
 public:
  // The last bit of `largest` is left out, since tiles mark it when they compare theirs.
  explicit __forceinline__ Rounder(float largest)
      : largest_(larger_magnitude(kSmallest, __uint_as_float(__float_as_uint(largest) & ~1U))),
        multiplier_(__fdividef(kLargestByte, largest_)) {}

  // It is NaN unless the whole row is finite.
  __forceinline__ unsigned scale() const {
    return __float_as_uint(fmaf(largest_, 0, largest_ * (1 / kLargestByte)));
  }

  __forceinline__ unsigned bytes(const float* four) const {
    return low_bytes([&](int i) { return fmaf(four[i], multiplier_, kShift); });
  }
  __forceinline__ unsigned remainders(const float* four) const {
    return low_bytes([&](int i) {
      const float rounded = fmaf(four[i], multiplier_, kShift) - kShift;
      return fmaf(fmaf(four[i], multiplier_, -rounded), kRemainderSteps, kShift);
    });
  }

 private:
  static constexpr float kSmallest = 1e-30F;
  // Around here f32 holds just the whole numbers, so adding this leaves a value in the low byte.
  static constexpr float kShift = 3 << 22;

  template <class Shifted>
  static __forceinline__ unsigned low_bytes(const Shifted& shifted) {
    const auto pair = [&](int i) {
      return __byte_perm(__float_as_uint(shifted(i)), __float_as_uint(shifted(i + 1)), 0x40);
    };
    return __byte_perm(pair(0), pair(2), 0x5410);
  }

  float largest_;
  float multiplier_;
};

}  // namespace rondo::cuda
