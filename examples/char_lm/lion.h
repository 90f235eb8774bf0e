// The Lion optimiser. It steps by the sign of a running mean of the gradient, so it needs no
// clipping, and every part of it is an element-wise call on the weights' own device.
#pragma once

#include <rondo/rondo.h>

#include <vector>

namespace char_lm {

class Lion {
 public:
  explicit Lion(const std::vector<rondo::Tensor>& weights) {
    for (const rondo::Tensor& weight : weights) {
      const auto zeros = [&] {
        return rondo::Tensor::zeros(weight.shape(), weight.dtype(), weight.device());
      };
      slots_.push_back({weight, zeros(), zeros()});
    }
  }

  /// `gradients` are in the order of the weights.
  void step(const std::vector<rondo::Tensor>& gradients, double rate) {
    for (size_t i = 0; i < slots_.size(); ++i) {
      const auto& [weight, mean, direction] = slots_[i];
      rondo::add(gradients[i], mean, direction, -1);
      rondo::add(mean, direction, mean, kMeanShare);
      rondo::add(mean, direction, direction, kStepShare - kMeanShare);
      rondo::add(direction, direction, direction, kSteepness);
      rondo::activate(rondo::Activation::tanh, direction, direction);
      rondo::add(direction, weight, direction, kWeightDecay);
      rondo::add(weight, direction, weight, -rate);
    }
  }

 private:
  // The new gradient's share in the kept mean, and in the mean that gives this step's sign.
  static constexpr double kMeanShare = 0.02;
  static constexpr double kStepShare = 0.1;
  static constexpr double kSteepness = 1e9;  // A tanh this steep is the sign.
  static constexpr double kWeightDecay = 0.3;

  struct Slot {
    rondo::Tensor weight;
    rondo::Tensor mean;
    rondo::Tensor direction;
  };
  std::vector<Slot> slots_;
};

}  // namespace char_lm
