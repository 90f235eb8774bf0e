// The f32 vector of a target: its loads and stores, its activations, and the cells compiled for it.
#if defined(RONDO_CPU_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RONDO_CPU_VECTOR_INL_H
#undef RONDO_CPU_VECTOR_INL_H
#else
#define RONDO_CPU_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <cstring>

#include "core/half.h"
#include "cpu/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace rondo::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Floats>;
using Vector = hn::Vec<Floats>;
constexpr int64_t kLanes = hn::MaxLanes(Floats());
constexpr bool kPortable = HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128;

// Tags for the 16-bit types, which are stored as uint16_t.
struct F16 {
  uint16_t bits;
};
struct Bf16 {
  uint16_t bits;
};

HWY_INLINE Vector splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(Floats(), from); }
HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, Floats(), to); }

HWY_INLINE Vector load(const Bf16* from) {
  const auto halves = hn::LoadU(hn::Rebind<uint16_t, Floats>(), &from->bits);
  return hn::BitCast(Floats(), hn::ShiftLeft<16>(hn::PromoteTo(Words(), halves)));
}

HWY_INLINE Vector load(const F16* from) {
  if constexpr (kPortable) {  // Highway's emulation loses infinities and NaN.
    float values[kLanes];
    for (int64_t i = 0; i < kLanes; ++i) values[i] = from_f16(from[i].bits);
    return load(values);
  } else {
    return hn::PromoteTo(Floats(), hn::LoadU(hn::Rebind<hwy::float16_t, Floats>(),
                                             reinterpret_cast<const hwy::float16_t*>(from)));
  }
}

// Fewer elements than a vector, in pieces of fixed size; masked stores are slow on AMD.
template <class T>
HWY_INLINE void copy_few(const T* from, int64_t count, T* to) {
  int64_t done = 0;
#pragma GCC unroll 4
  for (int64_t piece = kLanes / 2; piece > 0; piece /= 2) {
    if ((count & piece) == 0) continue;
    std::memcpy(to + done, from + done, piece * sizeof(T));
    done += piece;
  }
}

template <class T>
HWY_INLINE Vector load_first(const T* from, int64_t count) {
  T values[kLanes] = {};
  copy_few(from, count, values);
  return load(values);
}

// Stores at most `count` lanes.
HWY_INLINE void store_first(Vector value, int64_t count, float* to) {
  if (HWY_LIKELY(count >= kLanes)) return store(value, to);
#if HWY_TARGET == HWY_AVX3
  hn::BlendedStore(value, hn::FirstN(Floats(), count), Floats(), to);
#else
  float values[kLanes];
  store(value, values);
  copy_few(values, count, to);
#endif
}

// Both activations are accurate relative to their own value, near zero too, and pass NaN on.
struct Math {
  static HWY_INLINE Vector constant(float value) { return splat(value); }

  static HWY_INLINE Vector if_positive(Vector test, Vector yes, Vector no) {
    return hn::IfThenElse(hn::Gt(test, splat(0)), yes, no);
  }

  // 1 / (1 + e^-x). At 89 the scale overflows to infinity, which gives exactly 0.
  static HWY_INLINE Vector sigmoid(Vector x) {
    const auto [scale, rest] = exponential(clamp(hn::Neg(x), -20, 89));
    return splat(1) / hn::MulAdd(scale, rest + splat(1), splat(1));
  }

  // (e^2x - 1) / (e^2x + 1)
  static HWY_INLINE Vector tanh(Vector x) {
    const auto [scale, rest] = exponential(clamp(x + x, -20, 20));
    return hn::MulAdd(scale, rest, scale - splat(1)) / hn::MulAdd(scale, rest, scale + splat(1));
  }

 private:
  struct Exponential {
    Vector scale;  // A power of two.
    Vector rest;   // e^x = scale * (1 + rest)
  };

  static HWY_INLINE Vector clamp(Vector x, float low, float high) {
    if constexpr (HWY_ARCH_X86 && !kPortable) {  // These return their second operand for NaN.
      return hn::Min(splat(high), hn::Max(splat(low), x));
    } else {
      x = hn::IfThenElse(hn::Lt(x, splat(low)), splat(low), x);
      return hn::IfThenElse(hn::Gt(x, splat(high)), splat(high), x);
    }
  }

  static HWY_INLINE Exponential exponential(Vector x) {
    // Adding 1.5 * 2^23 rounds to an integer in the low bits, here with the exponent's bias.
    const Vector magic = splat(12582912.F + 127);
    const Vector shifted = hn::MulAdd(x, splat(1.44269504F), magic);
    const Vector n = shifted - magic;
    Vector r = hn::NegMulAdd(n, splat(0.693147182F), x);
    if constexpr (kPortable) {  // Without a fused multiply-add, ln 2 needs two parts.
      r = hn::NegMulAdd(n, splat(-2.12194440e-4F), hn::NegMulAdd(n, splat(0.693359375F), x));
    }
    // A minimax fit of (e^r - 1 - r) / r^2 for |r| <= ln 2 / 2, off by 1.3e-8.
    const Vector r2 = r * r;
    const Vector low = hn::MulAdd(r, splat(0.166665435F), splat(0.499999982F));
    const Vector high = hn::MulAdd(r2, splat(0.00138825156F),
                                   hn::MulAdd(r, splat(0.00836653829F), splat(0.0416672005F)));
    return {hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Words(), shifted))),
            hn::MulAdd(r2, hn::MulAdd(r2, high, low), r)};
  }
};

namespace cells {
#include "cells/all.h"
}  // namespace cells

}  // namespace rondo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
