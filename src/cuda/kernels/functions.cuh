// The operations of programs, under their names in `rondo::Op`. Without `kExact`, some use the
// hardware's approximations, which are far better than f16 and TF32 all the same.
#pragma once

namespace rondo::cuda {

template <bool kExact>
struct Functions {
  static __forceinline__ float from_bits(unsigned bits) { return __uint_as_float(bits); }
  static __forceinline__ float add(float a, float b) { return a + b; }
  static __forceinline__ float subtract(float a, float b) { return a - b; }
  static __forceinline__ float multiply(float a, float b) { return a * b; }
  static __forceinline__ float negate(float a) { return -a; }
  static __forceinline__ float abs(float a) { return fabsf(a); }
  static __forceinline__ float minimum(float a, float b) { return a < b || a != a ? a : b; }
  static __forceinline__ float maximum(float a, float b) { return a > b || a != a ? a : b; }
  static __forceinline__ float less(float a, float b) { return a < b ? 1 : 0; }
  static __forceinline__ float less_equal(float a, float b) { return a <= b ? 1 : 0; }
  static __forceinline__ float equal(float a, float b) { return a == b ? 1 : 0; }
  static __forceinline__ float select(float a, float b, float c) { return a != 0 ? b : c; }
  static __forceinline__ float floor(float a) { return floorf(a); }
  static __forceinline__ float round(float a) { return rintf(a); }
  static __forceinline__ float power(float a, float b) { return powf(a, b); }
  static __forceinline__ float erf(float a) { return erff(a); }
  static __forceinline__ float sin(float a) { return sinf(a); }
  static __forceinline__ float cos(float a) { return cosf(a); }
  static __forceinline__ float asin(float a) { return asinf(a); }
  static __forceinline__ float atan(float a) { return atanf(a); }
  static __forceinline__ float rsqrt(float a) { return rsqrtf(a); }
  static __forceinline__ float exp(float a) { return kExact ? expf(a) : __expf(a); }
  static __forceinline__ float log(float a) { return kExact ? logf(a) : __logf(a); }

  // These two are off by at most two in the last place, and unlike IEEE's they have no branch.
  static __forceinline__ float divide(float a, float b) {
    asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
  static __forceinline__ float sqrt(float a) {
    asm("sqrt.approx.f32 %0, %0;" : "+f"(a));
    return a;
  }

  // Near zero, where the plain forms cancel, three terms of the series do.
  static __forceinline__ float expm1(float a) {
    if constexpr (kExact) return expm1f(a);
    return fabsf(a) < 0.03F ? a * (1 + a * (0.5F + a * (1.F / 6))) : __expf(a) - 1;
  }
  static __forceinline__ float log1p(float a) {
    if constexpr (kExact) return log1pf(a);
    return fabsf(a) < 0.03F ? a * (1 - a * (0.5F - a * (1.F / 3))) : __logf(1 + a);
  }
};

}  // namespace rondo::cuda
