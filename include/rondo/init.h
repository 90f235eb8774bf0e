// Initial values for weights. Each call fills a floating tensor of any strides, on its own device.
#pragma once

#include <numbers>
#include <optional>

#include "rondo/random.h"
#include "rondo/spec.h"

namespace rondo::init {

// Fans are PyTorch's: a tensor [out, in, rest...] has fan_in = in * rest and fan_out = out * rest.
enum class Fan : uint8_t { in, out };

/// The gain that keeps the variance through a ReLU.
inline constexpr double kReluGain = std::numbers::sqrt2;

/// Mean 0 and deviation gain / sqrt(fan).
void kaiming_normal(const Tensor& out, Generator& generator, double gain = kReluGain,
                    Fan fan = Fan::in, Stream stream = {});
void kaiming_uniform(const Tensor& out, Generator& generator, double gain = kReluGain,
                     Fan fan = Fan::in, Stream stream = {});
/// Mean 0 and deviation gain * sqrt(2 / (fan_in + fan_out)).
void xavier_normal(const Tensor& out, Generator& generator, double gain = 1, Stream stream = {});
void xavier_uniform(const Tensor& out, Generator& generator, double gain = 1, Stream stream = {});

/// `gain` times a uniformly drawn matrix whose rows, or columns if they are fewer, are orthonormal.
/// Axes after the first count as one. Computed in f64; on a GPU the call waits for the stream.
void orthogonal(const Tensor& out, Generator& generator, double gain = 1, Stream stream = {});
/// `gain` on the diagonal of any rectangle, and 0 elsewhere.
void identity(const Tensor& out, double gain = 1, Stream stream = {});
/// start, start + step, ... in logical order, each computed in f64 and rounded to the tensor's
/// type.
void sequential(const Tensor& out, double start = 1, double step = 1, Stream stream = {});
void constant(const Tensor& out, double value, Stream stream = {});

struct WeightOptions {
  /// What the two biases of the gate that keeps the state add up to: an LSTM's f, a GRU's z.
  std::optional<double> forget_bias{};
  bool orthogonal = false;  ///< Makes each gate's part of `weight_hh` orthogonal.
  Stream stream{};
};

/// Fills every tensor of `weights` as PyTorch does: uniformly within 1 / sqrt(hidden) of 0.
void weights(const Spec& spec, const Weights& weights, Generator& generator,
             const WeightOptions& options = {});
/// `empty_weights`, then `weights`.
Weights make_weights(const Spec& spec, Generator& generator, DType dtype = DType::f32,
                     Device device = {}, const WeightOptions& options = {});

}  // namespace rondo::init
