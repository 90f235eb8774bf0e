#pragma once

#include <array>
#include <cstdint>

#include "rondo/tensor.h"

namespace rondo {

/// Philox4x32-10. A value depends only on the seed, the position and the element's logical index:
/// element i of a call takes word i % 4 of block `position + i / 4`, and the call then moves the
/// position past its blocks. Values are made in f32 and rounded to the tensor's type.
class Generator {
 public:
  struct State {
    uint64_t seed = 0;
    uint64_t position = 0;
    bool operator==(const State&) const = default;
  };

  explicit Generator(uint64_t seed = 0) : state_{seed, 0} {}
  State state() const { return state_; }
  void set_state(State state) { state_ = state; }

  /// Fills `out` from [low, high), in every type. Identical to the bit on every device.
  void uniform(const Tensor& out, double low = 0, double high = 1, Stream stream = {});
  void gaussian(const Tensor& out, double mean = 0, double deviation = 1, Stream stream = {});
  /// Sets each element of `out` to 1 with its probability, else to 0. `out` may be `probabilities`.
  void binarize(const Tensor& probabilities, const Tensor& out, Stream stream = {});
  void add_gaussian_noise(const Tensor& values, double deviation = 1, Stream stream = {});
  /// 64 random bits from one block.
  uint64_t next_seed();

 private:
  State state_;
};

/// One block of Philox4x32-10.
std::array<uint32_t, 4> philox(std::array<uint32_t, 4> counter, std::array<uint32_t, 2> key);

}  // namespace rondo
