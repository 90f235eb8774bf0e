// The instructions that multiply int8 weights, each behind the same few functions.
//
// A quad of the operand takes two words, one in each plane. `store` writes them for `kVectors`
// vectors of values that are at most `kLargestOperand`, and returns the whole numbers that meet the
// weights' offset. `add` takes a word of each plane, and a word of weights for each lane. It gets
// the quads at the same place in those vectors one after another, and then `settle` follows.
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
// In 16 bits each.
HWY_INLINE void store_first_of_pairs(Sums values, char* to) {
  const hn::Half<Integers> half;
  const hn::Rebind<int16_t, decltype(half)> narrow;
  hn::StoreU(hn::DemoteTo(narrow, hn::LowerHalf(half, hn::ConcatEven(Integers(), values, values))),
             narrow, reinterpret_cast<int16_t*>(to));
}

// Widening a product takes as long as making it, so those of several quads are first summed in 16
// bits. The values of one such sum are bytes times one multiplier, which the widening applies at no
// cost. It is chosen so that the sum fits for any weights. With two quads a value is then off by
// about 0.5% of a usual one, and with four by 0.7%.
template <int kQuads>
struct ShortSums {
  static constexpr int kVectors = kQuads;
  static constexpr int kSumsEach = 2;  // In 32 bits, and in 16.
  static constexpr int kOffset = 0;    // What its sums keep of the weights' offset.

  // The second plane starts with what cancels that offset, and ends with the multipliers.
  static HWY_INLINE Sums store(const Vector (&values)[kVectors], char* bytes, char* second) {
    // Even if every value rounds up, a pair's products fit with that offset, and all fit without
    // it. Equal values get whole bytes, so an input of zeros and ones is exact.
    constexpr float kLargestPair = 2 * 63.001F,
                    kLargestSum = kQuads == 2 ? 4 * 63.001F : 8 * 31.001F;
    static_assert(kQuads == 2 || kQuads == 4);
    Vector pair = splat(0), all = splat(0);
#pragma GCC unroll 4
    for (const Vector value : values) {
      const Vector size = hn::Abs(value) + hn::Shuffle2301(hn::Abs(value));
      pair = hn::Max(pair, size);
      all += size;
    }
    const Vector least = hn::Max(pair * splat(1 / kLargestPair), all * splat(1 / kLargestSum));
    const Vector multiplier = hn::Max(hn::Ceil(least), splat(1)), inverse = splat(1) / multiplier;
    Sums sum = splat_word(0);
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) {
      const Sums rounded = hn::NearestInt(values[i] * inverse);
      store_as<int8_t>(rounded, bytes + i * kLanes);
      sum -= rounded;
    }
    static_assert(kWeightOffset == 1 << 7);
    store_first_of_pairs(hn::ShiftRight<16>(hn::ShiftLeft<16 + 7>(sum + hn::Shuffle2301(sum))),
                         second);
    store_first_of_pairs(hn::ConvertTo(Integers(), multiplier), second + (kVectors - 1) * kLanes);
    return splat_word(0);
  }

  // These are statements of assembly, since g++ would reorder the integer sums until they spill.
  template <int kQuad>
  static HWY_INLINE void add(Sums (&sums)[kSumsEach], Sums weights, Sums bytes, Sums second) {
    if constexpr (kQuad == 0) {
      asm("vpmaddubsw %2, %1, %0\n vpaddw %3, %0, %0"
          : "=&v"(sums[1].raw)
          : "v"(weights.raw), "v"(bytes.raw), "v"(second.raw));
    } else {
      Sums product;
      asm("vpmaddubsw %3, %2, %1\n vpaddw %1, %0, %0"
          : "+v"(sums[1].raw), "=v"(product.raw)
          : "v"(weights.raw), "v"(bytes.raw));
    }
  }
  static HWY_INLINE void settle(Sums (&sums)[kSumsEach], Sums multipliers) {
    asm("vpmaddwd %2, %1, %1\n vpaddd %1, %0, %0"
        : "+v"(sums[0].raw), "+v"(sums[1].raw)
        : "v"(multipliers.raw));
  }

  static HWY_INLINE Sums total(const Sums (&sums)[kSumsEach]) { return sums[0]; }
};

// The planes hold the first and the second value of each pair in 16 bits, and the weights are
// widened to match.
struct WideProducts {
  static constexpr int kVectors = 1;
  static constexpr int kSumsEach = 1;
  static constexpr int kOffset = kWeightOffset;

  static HWY_INLINE Sums store(const Vector (&values)[kVectors], char* first, char* second) {
    const Sums whole = hn::NearestInt(values[0]);
    store_first_of_pairs(whole, first);
    store_first_of_pairs(hn::Shuffle2301(whole), second);
    return whole;
  }

  template <int>
  static HWY_INLINE void add(Sums (&sums)[kSumsEach], Sums weights, Sums first, Sums second) {
    const hn::Repartition<uint16_t, Integers> halves;
    const auto pairs = hn::BitCast(halves, weights);
    const auto add_pairs = [&](auto factors, Sums values) HWY_ATTR {
      Sums product;
      asm("vpmaddwd %3, %2, %1\n vpaddd %1, %0, %0"
          : "+v"(sums[0].raw), "=v"(product.raw)
          : "v"(factors.raw), "v"(values.raw));
    };
    add_pairs(hn::And(pairs, hn::Set(halves, 0xFF)), first);
    add_pairs(hn::ShiftRight<8>(pairs), second);
  }
  static HWY_INLINE void settle(Sums (&/*sums*/)[kSumsEach], Sums /*second*/) {}
  static HWY_INLINE Sums total(const Sums (&sums)[kSumsEach]) { return sums[0]; }
};

using FineUnit = WideProducts;
using InputUnit = ShortSums<2>;
using StateUnit = ShortSums<4>;
#endif

// The planes hold each value's high and its low byte.
struct SplitBytes {
  static constexpr int kVectors = 1;
  static constexpr int kSumsEach = 2;

  static HWY_INLINE Sums store(const Vector (&values)[kVectors], char* high, char* low) {
    const Sums whole = hn::NearestInt(values[0]),
               upper = hn::ShiftRight<8>(whole + splat_word(128));
    store_as<int8_t>(upper, high);
    store_as<int8_t>(whole - hn::ShiftLeft<8>(upper), low);
    return whole;
  }
  static HWY_INLINE void settle(Sums (&/*sums*/)[kSumsEach], Sums /*low*/) {}
  static HWY_INLINE Sums total(const Sums (&sums)[kSumsEach]) {
    return hn::ShiftLeft<8>(sums[0]) + sums[1];
  }
  static HWY_INLINE Sums without_offset(Sums weights) {
    return hn::Xor(weights, splat_word(static_cast<int32_t>(0x80808080)));
  }
};

#if HWY_TARGET != HWY_AVX2 && HWY_TARGET != HWY_AVX3
// The portable form takes one byte of each word at a time.
struct FineUnit : SplitBytes {
  static constexpr int kOffset = 0;

  template <int>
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
using InputUnit = FineUnit;
using StateUnit = FineUnit;
#endif

#undef RONDO_HAS_DOT_UNIT
#if HWY_TARGET == HWY_AVX3 || (HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON)
#define RONDO_HAS_DOT_UNIT

// AVX-512 VNNI and NEON's dot products. The target's own flags do not allow these instructions,
// which are checked for at run time.
struct DotUnit : SplitBytes {
  static constexpr int kOffset = HWY_ARCH_X86 ? kWeightOffset : 0;

  template <int>
  static HWY_INLINE void add(Sums (&sums)[kSumsEach], Sums weights, Sums high, Sums low) {
    add_plane(sums[0], weights, high);
    add_plane(sums[1], weights, low);
  }

  static HWY_INLINE void add_plane(Sums& sums, Sums weights, Sums bytes) {
#if HWY_ARCH_X86
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(weights.raw), "v"(bytes.raw));
#else
    asm(".arch armv8.2-a+crypto+dotprod\n sdot %0.4s, %1.16b, %2.16b"
        : "+w"(sums.raw)
        : "w"(without_offset(weights).raw), "w"(bytes.raw));
#endif
  }
};

// The same in half the instructions, for rows that `DotUnit` has stored with no high bytes.
struct LowByteUnit {
  static constexpr int kVectors = 1;
  static constexpr int kSumsEach = 1;

  template <int>
  static HWY_INLINE void add(Sums (&sums)[kSumsEach], Sums weights, Sums /*high*/, Sums low) {
    DotUnit::add_plane(sums[0], weights, low);
  }
  static HWY_INLINE void settle(Sums (&/*sums*/)[kSumsEach], Sums /*low*/) {}
  static HWY_INLINE Sums total(const Sums (&sums)[kSumsEach]) { return sums[0]; }
};
#endif

}  // namespace rondo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
