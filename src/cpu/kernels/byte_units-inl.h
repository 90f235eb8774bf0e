// The instructions that multiply int8 weights, each behind the same few functions.
//
// A quad of the operand takes two words, one in each plane. `store` writes them from 15-bit values.
// A unit either keeps one sum for both planes, or one for each, which `total` then joins.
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

// The planes hold a quad's even and its odd values, as 16-bit numbers. Widening the weights costs
// less than any way of multiplying bytes that cannot saturate.
struct WordUnit {
  static constexpr int kSumsEach = 1;
  static constexpr int kOffset = kWeightOffset;  // What its products add to each weight.

  static HWY_INLINE void store(const int16_t* values, int64_t quads, int32_t* HWY_RESTRICT first, int32_t* HWY_RESTRICT second) {
    for (int64_t quad = 0; quad < quads; ++quad) {
      uint32_t pairs[2];
      std::memcpy(pairs, values + 4 * quad, sizeof(pairs));
      first[quad] = static_cast<int32_t>((pairs[0] & 0xFFFF) | pairs[1] << 16);
      second[quad] = static_cast<int32_t>(pairs[0] >> 16 | (pairs[1] & 0xFFFF0000));
    }
  }

  static HWY_INLINE Sums weights_for(int plane, Sums words) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
    const hn::Repartition<uint16_t, Integers> halves;
    if (plane == 1) return hn::BitCast(Integers(), hn::ShiftRight<8>(hn::BitCast(halves, words)));
#endif
    return hn::And(plane == 0 ? words : hn::ShiftRight<8>(words), splat_word(0x00FF00FF));
  }

  static HWY_INLINE Sums add(Sums sums, Sums weights, Sums operand) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
    // As one statement, since g++ would otherwise reorder the integer sums until they spill.
    Sums product;
    asm("vpmaddwd %3, %2, %1\n vpaddd %1, %0, %0" : "+v"(sums.raw), "=v"(product.raw) : "v"(weights.raw), "v"(operand.raw));
    return sums;
#else
    const auto low = [](Sums pair) HWY_ATTR { return hn::ShiftRight<16>(hn::ShiftLeft<16>(pair)); };
    return sums + low(weights) * low(operand) + hn::ShiftRight<16>(weights) * hn::ShiftRight<16>(operand);
#endif
  }

  static HWY_INLINE Sums total(const Sums (&sums)[kSumsEach]) { return sums[0]; }
};

#if HWY_TARGET == HWY_AVX3 || (HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON)
#define RONDO_HAS_DOT_UNIT

// AVX-512 VNNI and NEON's dot products. The planes hold each value's high and its low byte.
struct DotUnit {
  static constexpr int kSumsEach = 2;
  static constexpr int kOffset = HWY_ARCH_X86 ? kWeightOffset : 0;

  static HWY_INLINE void store(const int16_t* values, int64_t quads, int32_t* first, int32_t* second) {
    auto* HWY_RESTRICT const high = reinterpret_cast<char*>(first);
    auto* HWY_RESTRICT const low = reinterpret_cast<char*>(second);
    for (int64_t i = 0; i < 4 * quads; ++i) {
      high[i] = static_cast<char>((values[i] + 128) >> 8);
      low[i] = static_cast<char>(values[i]);
    }
  }

  static HWY_INLINE Sums weights_for(int /*plane*/, Sums words) {
    return kOffset != 0 ? words : hn::Xor(words, splat_word(static_cast<int32_t>(0x80808080)));
  }

  // The target's own flags do not allow these instructions, which are checked for at run time.
  static HWY_INLINE Sums add(Sums sums, Sums weights, Sums operand) {
#if HWY_ARCH_X86
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(weights.raw), "v"(operand.raw));
#else
    asm(".arch armv8.2-a+dotprod\n sdot %0.4s, %1.16b, %2.16b" : "+w"(sums.raw) : "w"(weights.raw), "w"(operand.raw));
#endif
    return sums;
  }

  static HWY_INLINE Sums total(const Sums (&sums)[kSumsEach]) { return hn::ShiftLeft<8>(sums[0]) + sums[1]; }
};
#else
#undef RONDO_HAS_DOT_UNIT
#endif

}  // namespace rondo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
