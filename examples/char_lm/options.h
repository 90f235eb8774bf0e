#pragma once

#include <rondo/device.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace char_lm {

struct Options {
  std::vector<std::string> paths;
  std::string output = "char_lm.safetensors";
  rondo::Device device;
  double seconds = 20;
  int64_t updates = 0;  ///< If set, it ends the training in place of `seconds`.
  int64_t hidden = 128;
  int64_t layers = 1;
  int64_t sample = 400;
  uint64_t seed = 0;
};

/// Throws on a bad argument. For --help it prints the usage and returns nothing.
std::optional<Options> parse_options(const std::vector<std::string>& arguments);

}  // namespace char_lm
