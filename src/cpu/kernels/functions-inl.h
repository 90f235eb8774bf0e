// The functions that programs use and the built-in cells do not. Each is accurate relative to its
// own value, and treats infinities and NaN as the C library does.
#if defined(RONDO_CPU_FUNCTIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RONDO_CPU_FUNCTIONS_INL_H
#undef RONDO_CPU_FUNCTIONS_INL_H
#else
#define RONDO_CPU_FUNCTIONS_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <cmath>

#include "cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rondo::cpu::HWY_NAMESPACE {

template <class Function>
HWY_INLINE Vector lane_by_lane(const Function& function, Vector a, Vector b = splat(0)) {
  float first[kLanes], second[kLanes];
  store(a, first);
  store(b, second);
  for (int64_t i = 0; i < kLanes; ++i) first[i] = function(first[i], second[i]);
  return load(first);
}

HWY_INLINE bool all_between(Vector x, float low, float high) {
  return hn::AllTrue(Floats(), hn::And(hn::Ge(x, splat(low)), hn::Le(x, splat(high))));
}

// Highway's functions hold on a range. The C library takes the rare vectors that leave it.
#define RONDO_ON_RANGE(name, Name, low, high)                                  \
  HWY_INLINE Vector name(Vector x) {                                           \
    if (HWY_LIKELY(all_between(x, low, high))) return hn::Name(Floats(), x);   \
    return lane_by_lane([](float a, float /*b*/) { return std::name(a); }, x); \
  }
RONDO_ON_RANGE(exp, Exp, -1e30F, 87)
RONDO_ON_RANGE(expm1, Expm1, -1e30F, 87)
RONDO_ON_RANGE(log, Log, 1e-37F, 1e37F)
RONDO_ON_RANGE(log1p, Log1p, -0.99F, 1e37F)
RONDO_ON_RANGE(sin, Sin, -1e3F, 1e3F)
RONDO_ON_RANGE(cos, Cos, -1e3F, 1e3F)
RONDO_ON_RANGE(asin, Asin, -1, 1)
RONDO_ON_RANGE(atan, Atan, -1e37F, 1e37F)
#undef RONDO_ON_RANGE

// x P(x^2) below 1, and 1 - e^Q(|x|) from there. The polynomials are least-squares fits, and the
// result is off by at most 2e-7 of its value.
HWY_INLINE Vector erf(Vector x) {
  const auto polynomial = [](Vector at, std::initializer_list<float> factors) HWY_ATTR {
    Vector sum = splat(0);
    for (const float factor : factors) sum = hn::MulAdd(sum, at, splat(factor));
    return sum;
  };
  const Vector size = hn::Abs(x);
  const auto is_far = hn::Ge(size, splat(1));
  const Vector near =
      x * polynomial(x * x, {7.88249745e-05F, -0.000801885501F, 0.00518931216F, -0.0268543288F,
                             0.112835974F, -0.37612626F, 1.12837911F});
  const Vector clamped = hn::IfThenElse(is_far, hn::Min(size, splat(4)), splat(1));
  const Vector rest = hn::Exp(
      Floats(), polynomial(clamped - splat(1),
                           {-1.82300355e-05F, 0.000269129261F, -0.00196735468F, 0.0100008612F,
                            -0.0415408388F, -0.84311223F, -2.63896704F, -1.84960556F}));
  return hn::IfThenElse(is_far, hn::CopySign(splat(1) - rest, x), near);
}

HWY_INLINE Vector power(Vector a, Vector b) {
  return lane_by_lane([](float base, float exponent) { return std::pow(base, exponent); }, a, b);
}

HWY_INLINE Vector keeping_nan(Vector result, Vector a, Vector b) {
  return hn::IfThenElse(hn::Or(hn::IsNaN(a), hn::IsNaN(b)), a + b, result);
}

HWY_INLINE Vector as_number(hn::Mask<Floats> truth) { return hn::IfThenElseZero(truth, splat(1)); }

}  // namespace rondo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
