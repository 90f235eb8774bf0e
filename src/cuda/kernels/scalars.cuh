// The element types, their conversions, and the activations, without any CUDA header.
#pragma once

#include "base/view.h"
#include "cells/built_in.h"
#include "cuda/kernels/functions.cuh"

#define RONDO_CELL __forceinline__

namespace rondo::cells {
#include "cells/all.h"
}  // namespace rondo::cells

namespace rondo::cuda {

struct F16 {
  unsigned short bits;
};
struct Bf16 {
  unsigned short bits;
};

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;

template <bool kFirst, class A, class B>
struct Choose {
  using Type = B;
};
template <class A, class B>
struct Choose<true, A, B> {
  using Type = A;
};

// An element's bits in the low end of a register. Loads stay raw until they are used, since
// converting one would wait for it.
using Raw = unsigned;

// Opens a block whose instruction runs only if an operand is not 0. A predicate, unlike a branch,
// lets the instructions around it overlap.
#define RONDO_IF(operand) "{ .reg .pred p; setp.ne.b32 p, %" #operand ", 0; @p "

// Leaves `raw` as it is unless `wanted`.
template <class T>
__forceinline__ Raw load_raw(const T* from, bool wanted, Raw raw = 0) {
#define RONDO_LOAD_RAW(type)                                \
  asm volatile(RONDO_IF(2) "ld.global." type " %0, [%1]; }" \
               : "+r"(raw)                                  \
               : "l"(from), "r"(int{wanted}))
  if constexpr (sizeof(T) == 4) {
    RONDO_LOAD_RAW("b32");
  } else if constexpr (sizeof(T) == 2) {
    RONDO_LOAD_RAW("u16");
  } else {
    RONDO_LOAD_RAW("u8");
  }
  return raw;
}

template <class T>
__forceinline__ float decode(Raw raw) {
  if constexpr (kSame<T, F16>) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<unsigned short>(raw)));
    return value;
  } else {
    return __uint_as_float(kSame<T, Bf16> ? raw << 16 : raw);
  }
}

template <class T>
__forceinline__ Raw encode(float value) {
  unsigned short bits = 0;
  if constexpr (kSame<T, F16>) {
#if __CUDA_ARCH__ >= 800
    // The paired form has half the latency.
    Raw pair;
    asm("cvt.rn.f16x2.f32 %0, 0f00000000, %1;" : "=r"(pair) : "f"(value));
    return pair;
#else
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#endif
  } else if constexpr (kSame<T, Bf16>) {
#if __CUDA_ARCH__ >= 800
    Raw pair;
    asm("cvt.rn.bf16x2.f32 %0, 0f00000000, %1;" : "=r"(pair) : "f"(value));
    return pair;
#else
    const unsigned word = __float_as_uint(value);
    bits = value != value ? 0x7FFF : (word + 0x7FFF + (word >> 16 & 1)) >> 16;
#endif
  }
  return sizeof(T) == 4 ? __float_as_uint(value) : bits;
}

template <class T>
__forceinline__ void store_raw(T* to, Raw raw) {
  if constexpr (sizeof(T) == 4) {
    *reinterpret_cast<unsigned*>(to) = raw;
  } else {
    to->bits = static_cast<unsigned short>(raw);
  }
}

template <class T>
__forceinline__ void store(T* to, float value) {
  store_raw(to, encode<T>(value));
}

template <class T>
__forceinline__ void store_raw(T* to, Raw raw, bool wanted) {
  if constexpr (sizeof(T) == 4) {
    asm volatile(RONDO_IF(2) "st.global.b32 [%0], %1; }" ::"l"(to), "r"(raw), "r"(int{wanted}));
  } else {
    asm volatile(RONDO_IF(2) "st.global.u16 [%0], %1; }" ::"l"(to), "r"(raw), "r"(int{wanted}));
  }
}

template <class T>
__forceinline__ void store_global(T* to, float value, bool wanted) {
  store_raw(to, encode<T>(value), wanted);
}

template <class T>
__forceinline__ float load(const T* from) {
  if constexpr (sizeof(T) == 4) {
    return *from;
  } else {
    return decode<T>(from->bits);
  }
}

template <class T>
__forceinline__ T* element_at(const View& view, long long step, long long sequence,
                              long long unit) {
  return static_cast<T*>(view.data) + step * view.step + sequence * view.sequence +
         unit * view.unit;
}

// For views that hold either T or f32, or are absent.
template <class T>
struct Either {
  static __forceinline__ bool is_wide(const View& view) {
    return sizeof(T) == 4 || view.type == kF32;
  }
  static __forceinline__ Raw fetch(const View& view, int step, int sequence, int unit,
                                   bool wanted) {
    wanted = wanted && view.data != nullptr;
    const Raw raw =
        load_raw(element_at<float>(view, step, sequence, unit), wanted && is_wide(view));
    if (sizeof(T) == 4) return raw;
    return load_raw(element_at<T>(view, step, sequence, unit), wanted && !is_wide(view), raw);
  }
  static __forceinline__ float value(const View& view, Raw raw) {
    return is_wide(view) ? __uint_as_float(raw) : decode<T>(raw);
  }
  static __forceinline__ float read(const View& view, int sequence, int unit, bool wanted) {
    return value(view, fetch(view, 0, sequence, unit, wanted));
  }
  static __forceinline__ void write(const View& view, int step, int sequence, int unit,
                                    float value) {
    if (view.data == nullptr) return;
    is_wide(view) ? store(element_at<float>(view, step, sequence, unit), value)
                  : store(element_at<T>(view, step, sequence, unit), value);
  }
};

// Both activations are accurate relative to their own value. Without `kExact`, tanh is the
// hardware's, whose 11 bits match those of f16 and TF32.
template <bool kExact>
struct Math : Functions<kExact> {
  static __forceinline__ float constant(float value) { return value; }
  static __forceinline__ float if_positive(float test, float yes, float no) {
    return test > 0 ? yes : no;
  }

  static __forceinline__ float sigmoid(float x) {
    return reciprocal(1 + power_of_two(-1.44269504F * x));
  }

  static __forceinline__ float tanh(float x) {
    if constexpr (kExact) {
      // 1 - 2 / (e^2x + 1) cancels near zero; there a minimax polynomial is off by 8e-8.
      const float s = x * x;
      const float series =
          fmaf(fmaf(fmaf(s, 0.0156404611F, -0.0522310928F), s, 0.133135204F), s, -0.333326216F);
      const float far = fmaf(reciprocal(1 + power_of_two(2.88539008F * fabsf(x))), -2, 1);
      return s < 0.36F ? fmaf(x * s, series, x) : copysignf(far, x);
    } else {
      asm("tanh.approx.f32 %0, %0;" : "+f"(x));
      return x;
    }
  }

 private:
  static __forceinline__ float power_of_two(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }
  static __forceinline__ float reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }
};

// Its sigmoid takes the special function unit half as long, but is accurate only to about 2e-4.
struct RoughMath : Math<false> {
  static __forceinline__ float sigmoid(float x) { return fmaf(tanh(0.5F * x), 0.5F, 0.5F); }
};

}  // namespace rondo::cuda
