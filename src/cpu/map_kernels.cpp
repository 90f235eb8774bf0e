// Element-wise arithmetic and random values. The plain loops are vectorised by the compiler, for
// each target; contraction is off for this file, so that every target gives the same bits.
#include <cmath>

#include "core/philox.h"
#include "cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/map_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rondo::cpu::HWY_NAMESPACE {
namespace {

struct ExactMath {
  static double constant(double value) { return value; }
  static double if_positive(double test, double yes, double no) { return test > 0 ? yes : no; }
  static double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
  static double tanh(double x) { return std::tanh(x); }
};

template <class Activation>
void activate(const MapRun<float>& run, bool slope) {
  for (int64_t i = 0; i < run.count; i += kLanes) {
    const Vector a = load(run.a + i), leak = splat(run.p);
    store(slope ? Activation::template slope<Math>(a, leak)
                : Activation::template value<Math>(a, leak),
          run.out + i);
  }
}

template <class Activation>
void activate(const MapRun<double>& run, bool slope) {
  for (int64_t i = 0; i < run.count; ++i) {
    run.out[i] = slope ? Activation::template slope<ExactMath>(run.a[i], run.p)
                       : Activation::template value<ExactMath>(run.a[i], run.p);
  }
}

template <class T>
void map_run(const MapRun<T>& run) {
  const T *const a = run.a, *const b = run.b;
  const float* const random = run.random;
  T* HWY_RESTRICT const out = run.out;
  const T p = run.p, q = run.q, r = run.r;
  const int64_t count = run.count;
#define RONDO_EACH(value)                               \
  for (int64_t i = 0; i < count; ++i) out[i] = (value); \
  return
  switch (run.op) {
    case MapOp::copy:
      RONDO_EACH(a[i]);
    case MapOp::fill:
      RONDO_EACH(p);
    case MapOp::add:
      RONDO_EACH(std::fma(p, b[i], a[i]));
    case MapOp::combine:
      RONDO_EACH(p * a[i] + (q == 0 ? 0 : q * b[i]));
    case MapOp::multiply:
      RONDO_EACH(a[i] * b[i]);
    case MapOp::keep_active:
      RONDO_EACH((static_cast<int>(b[i]) & kActive) != 0 ? a[i] : 0);
    case MapOp::logistic:
    case MapOp::logistic_slope:
      return activate<cells::Logistic>(run, run.op == MapOp::logistic_slope);
    case MapOp::tanh:
    case MapOp::tanh_slope:
      return activate<cells::Tanh>(run, run.op == MapOp::tanh_slope);
    case MapOp::relu:
    case MapOp::relu_slope:
      return activate<cells::Relu>(run, run.op == MapOp::relu_slope);
    case MapOp::uniform:
      RONDO_EACH(std::min(std::fma(T{random[i]}, q, p), r));
    case MapOp::gaussian:
      RONDO_EACH(std::fma(T{random[i]}, q, p) + (a == nullptr ? 0 : a[i]));
    case MapOp::binarize:
      RONDO_EACH(random[i] < a[i] ? 1 : 0);
    case MapOp::dropout:
      RONDO_EACH((random[i] < p ? 0 : q) * (a == nullptr ? 1 : a[i]));
  }
}

void draw(uint64_t seed, uint64_t position, unsigned series, int blocks, bool gaussian,
          float* HWY_RESTRICT to) {
  unsigned x[kRandomBlocks], y[kRandomBlocks], z[kRandomBlocks], w[kRandomBlocks];
  for (int i = 0; i < blocks; ++i) {
    const random::Block block = random::block_at(seed, position + i, series);
    x[i] = block.x, y[i] = block.y, z[i] = block.z, w[i] = block.w;
  }
  if (gaussian) {
    for (int64_t i = 0; i < blocks; ++i) {
      random::gaussian_pair(x[i], y[i], to[4 * i], to[4 * i + 1]);
      random::gaussian_pair(z[i], w[i], to[4 * i + 2], to[4 * i + 3]);
    }
    return;
  }
  for (int64_t i = 0; i < blocks; ++i) {
    to[4 * i] = random::unit_interval(x[i]);
    to[4 * i + 1] = random::unit_interval(y[i]);
    to[4 * i + 2] = random::unit_interval(z[i]);
    to[4 * i + 3] = random::unit_interval(w[i]);
  }
}

}  // namespace

void fill_map_kernels(Kernels& kernels) {
  kernels.map = map_run<float>;
  kernels.map_f64 = map_run<double>;
  kernels.draw = draw;
}

}  // namespace rondo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rondo::cpu {
RONDO_EXPORT_KERNELS(add_map_kernels, fill_map_kernels)
}  // namespace rondo::cpu
#endif
