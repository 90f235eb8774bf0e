// The instructions that multiply int8 weights, each behind the same few functions.
//
// A quad of the operand takes two words, one in each plane. `store` writes them for one vector of
// values that are at most `kLargestOperand`, and returns the whole numbers that they stand for.
// `add` takes a word of each plane, and a word of weights for each lane.
#if defined(RONDO_CPU_BYTE_UNITS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RONDO_CPU_BYTE_UNITS_INL_H
#undef RONDO_CPU_BYTE_UNITS_INL_H
#else
#define RONDO_CPU_BYTE_UNITS_INL_H
#endif

#include "cpu/kernels/bytes.h"
#include "cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rondo::cpu::HWY_NAMESPACE {

using Integers = hn::RebindToSigned<Floats>;
using Sums = hn::Vec<Integers>;

HWY_INLINE Sums load_words(const int32_t* from) { return hn::LoadU(Integers(), from); }
HWY_INLINE Sums splat_word(int32_t word) { return hn::Set(Integers(), word); }

template <class Narrow>
HWY_INLINE void store_as(Sums values, void* to) {
  const hn::Rebind<Narrow, Integers> narrow;
  hn::StoreU(hn::DemoteTo(narrow, values), narrow, static_cast<Narrow*>(to));
}

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
// Each pair of values is a 16-bit multiplier times two bytes from -64 to 64, whose products with
// two weights cannot saturate. The instruction that widens those products applies the multiplier
// at no cost. A pair's smaller value is then off by 0.4% of the larger, as a weight is of its row.
struct PlainUnit {
  static constexpr int kSumsEach = 1;
  static constexpr int kOffset = kWeightOffset;  // What its products add to each weight.

  static HWY_INLINE Sums store(Vector values, char* bytes, char* multipliers) {
    const Vector size = hn::Abs(values);
    const Vector multiplier =
        hn::Max(hn::Ceil(hn::Max(size, hn::Shuffle2301(size)) * splat(1.F / 64)), splat(1));
    const Vector rounded = hn::Round(values / multiplier);
    store_as<int8_t>(hn::ConvertTo(Integers(), rounded), bytes);
    const hn::Half<Integers> half;
    const hn::Rebind<int16_t, decltype(half)> narrow;
    const Sums whole = hn::ConvertTo(Integers(), multiplier);
    hn::StoreU(hn::DemoteTo(narrow, hn::LowerHalf(half, hn::ConcatEven(Integers(), whole, whole))),
               narrow, reinterpret_cast<int16_t*>(multipliers));
    return hn::ConvertTo(Integers(), rounded * multiplier);
  }

  // It is one statement, since g++ would otherwise reorder the integer sums until they spill.
  static HWY_INLINE void add(Sums (&sums)[kSumsEach], Sums weights, Sums bytes, Sums multipliers) {
    Sums product;
    asm("vpmaddubsw %3, %2, %1\n vpmaddwd %4, %1, %1\n vpaddd %1, %0, %0"
        : "+v"(sums[0].raw), "=&v"(product.raw)
        : "v"(weights.raw), "v"(bytes.raw), "v"(multipliers.raw));
  }

  static HWY_INLINE Sums total(const Sums (&sums)[kSumsEach]) { return sums[0]; }
};
#endif

// The planes hold each value's high and its low byte.
struct SplitBytes {
  static constexpr int kSumsEach = 2;

  static HWY_INLINE Sums store(Vector values, char* high, char* low) {
    const Sums whole = hn::NearestInt(values), upper = hn::ShiftRight<8>(whole + splat_word(128));
    store_as<int8_t>(upper, high);
    store_as<int8_t>(whole - hn::ShiftLeft<8>(upper), low);
    return whole;
  }
  static HWY_INLINE Sums total(const Sums (&sums)[kSumsEach]) {
    return hn::ShiftLeft<8>(sums[0]) + sums[1];
  }
  static HWY_INLINE Sums without_offset(Sums weights) {
    return hn::Xor(weights, splat_word(static_cast<int32_t>(0x80808080)));
  }
};

#if HWY_TARGET != HWY_AVX2 && HWY_TARGET != HWY_AVX3
// The portable form takes one byte of each word at a time.
struct PlainUnit : SplitBytes {
  static constexpr int kOffset = 0;

  static HWY_INLINE void add(Sums (&sums)[kSumsEach], Sums weights, Sums high, Sums low) {
    const auto byte = [](Sums words, int index) HWY_ATTR {
      return hn::ShiftRight<24>(hn::ShiftLeftSame(words, 8 * index));
    };
    for (int index = 0; index < 4; ++index) {
      const Sums weight = byte(without_offset(weights), index);
      sums[0] += weight * byte(high, index);
      sums[1] += weight * byte(low, index);
    }
  }
};
#endif

#undef RONDO_HAS_DOT_UNIT
#if HWY_TARGET == HWY_AVX3 || (HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON)
#define RONDO_HAS_DOT_UNIT

// AVX-512 VNNI and NEON's dot products. The target's own flags do not allow these instructions,
// which are checked for at run time.
struct DotUnit : SplitBytes {
  static constexpr int kOffset = HWY_ARCH_X86 ? kWeightOffset : 0;

  static HWY_INLINE void add(Sums (&sums)[kSumsEach], Sums weights, Sums high, Sums low) {
#if HWY_ARCH_X86
    asm("vpdpbusd %3, %2, %0\n vpdpbusd %4, %2, %1"
        : "+&v"(sums[0].raw), "+&v"(sums[1].raw)
        : "v"(weights.raw), "v"(high.raw), "v"(low.raw));
#else
    asm(".arch armv8.2-a+crypto+dotprod\n sdot %0.4s, %2.16b, %3.16b\n sdot %1.4s, %2.16b, %4.16b"
        : "+&w"(sums[0].raw), "+&w"(sums[1].raw)
        : "w"(without_offset(weights).raw), "w"(high.raw), "w"(low.raw));
#endif
  }
};
#endif

}  // namespace rondo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
