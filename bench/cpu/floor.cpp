#include "cpu/floor.h"

#include <hwy/aligned_allocator.h>

#include <algorithm>

#include "cpu/timing.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/floor.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace rondo::bench::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

/// Ten independent chains, which cover the latency of two pipes. Returns the operations done.
double multiply_and_add(int repeats, float* sink) {
  const hn::ScalableTag<float> tag;
  const auto half = hn::Set(tag, 0.5F);
  auto a = hn::Load(tag, sink);
  auto b = hn::Add(a, half), c = hn::Add(b, half), d = hn::Add(c, half), e = hn::Add(d, half);
  auto f = hn::Add(e, half), g = hn::Add(f, half), h = hn::Add(g, half), i = hn::Add(h, half);
  auto j = hn::Add(i, half);
  for (int repeat = 0; repeat < repeats; ++repeat) {
    a = hn::MulAdd(a, half, half), b = hn::MulAdd(b, half, half), c = hn::MulAdd(c, half, half);
    d = hn::MulAdd(d, half, half), e = hn::MulAdd(e, half, half), f = hn::MulAdd(f, half, half);
    g = hn::MulAdd(g, half, half), h = hn::MulAdd(h, half, half), i = hn::MulAdd(i, half, half);
    j = hn::MulAdd(j, half, half);
  }
  a = hn::Add(hn::Add(hn::Add(a, b), hn::Add(c, d)), hn::Add(hn::Add(e, f), hn::Add(g, h)));
  hn::Store(hn::Add(a, hn::Add(i, j)), tag, sink);
  return 20.0 * repeats * static_cast<double>(hn::Lanes(tag));
}

void read_all(const float* values, size_t count, size_t repeats, float* sink) {
  const hn::ScalableTag<float> tag;
  const size_t lanes = hn::Lanes(tag);
  auto a = hn::Zero(tag), b = a, c = a, d = a;
  for (size_t repeat = 0; repeat < repeats; ++repeat) {
    for (size_t i = 0; i + 4 * lanes <= count; i += 4 * lanes) {
      a = hn::Xor(a, hn::Load(tag, values + i));
      b = hn::Xor(b, hn::Load(tag, values + i + lanes));
      c = hn::Xor(c, hn::Load(tag, values + i + 2 * lanes));
      d = hn::Xor(d, hn::Load(tag, values + i + 3 * lanes));
    }
  }
  hn::Store(hn::Or(hn::Or(a, b), hn::Or(c, d)), tag, sink);
}

}  // namespace rondo::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rondo::bench {

HWY_EXPORT(multiply_and_add);
HWY_EXPORT(read_all);

namespace {

constexpr double kProbeSeconds = 0.008;
constexpr size_t kSinkFloats = 1024;

hwy::AlignedFreeUniquePtr<float[]> ones(size_t count) {
  auto values = hwy::AllocateAligned<float>(count);
  std::fill_n(values.get(), count, 1.0F);
  return values;
}

/// Of one core; the best seen by this process.
double peak_flops_per_us() {
  static double peak = 0;
  const auto sink = ones(kSinkFloats);
  double flops = 0;
  const double time_us = minimum_us(
      [&] { flops = HWY_DYNAMIC_DISPATCH(multiply_and_add)(50000, sink.get()); }, kProbeSeconds);
  return peak = std::max(peak, flops / time_us);
}

/// One pass over `floats` values, again and again, with each thread reading its own share.
double reading_us(int64_t floats, int threads) {
  const size_t share = std::max<size_t>(floats / threads / 64 * 64, 64);
  const size_t repeats = 1 + (size_t{1} << 21) / share;
  const auto values = ones((share + kSinkFloats) * threads);
  const Work work = [&] {
#pragma omp parallel for num_threads(threads) schedule(static)
    for (int thread = 0; thread < threads; ++thread) {
      float* own = values.get() + thread * (share + kSinkFloats);
      HWY_DYNAMIC_DISPATCH(read_all)(own, share, repeats, own + share);
    }
  };
  return minimum_us(work, kProbeSeconds) / static_cast<double>(repeats);
}

}  // namespace

double floor_us(const Workload& workload) {
  const Spec& spec = workload.spec;
  const int64_t rows = spec.gates() * spec.hidden;
  const int64_t recurrent = rows * spec.state_width() + spec.projection * spec.hidden;
  int64_t all = 0;
  for (int64_t layer = 0; layer < spec.layers; ++layer) {
    all += spec.directions() * (rows * spec.input_width(layer) + recurrent);
  }
  const auto flops =
      static_cast<double>(2 * all * workload.steps * workload.batch * (workload.train ? 3 : 1));
  const auto chain_steps = static_cast<double>(workload.steps * spec.layers * spec.directions() *
                                               (workload.train ? 2 : 1));
  // A one-step call cycles through all its weights; a longer one through one layer's recurrent
  // ones.
  const double memory_us = workload.steps == 1
                               ? reading_us(all, workload.threads)
                               : reading_us(recurrent, workload.threads) * chain_steps;
  return std::max(flops / peak_flops_per_us() / workload.threads, memory_us);
}

}  // namespace rondo::bench
#endif
