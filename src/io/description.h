// rondo's description of the layers that it saves, kept in safetensors' metadata.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "rondo/io.h"

namespace rondo::io {

/// This ends the tensors' names where PyTorch lacks the layer. Without it, PyTorch would load them
/// and silently run a different layer.
inline constexpr std::string_view kOwnSuffix = "_rondo";

/// This follows the name of an int8 matrix, for the tensor of its rows' scales.
inline constexpr std::string_view kScalesSuffix = "_scales";

struct Description {
  std::string name{};
  std::string prefix{};
  Spec spec{};
  bool batch_first = false;
  bool is_int8 = false;
};

/// An initial state or lengths that a file holds beside the weights. Its tensor is named prefix +
/// name + `kOwnSuffix`.
struct FixedInput {
  const char* name;
  Tensor StoredLayer::*member;
};
inline constexpr std::array<FixedInput, 3> kFixedInputs{{
    {"initial_h", &StoredLayer::h0},
    {"initial_c", &StoredLayer::c0},
    {"sequence_lens", &StoredLayer::lengths},
}};

/// Throws unless the layer's fixed states and lengths fit its spec.
void validate_fixed_inputs(const StoredLayer& layer);

/// PyTorch's name for `field` of `Weights[index]`, with `kOwnSuffix` if it lacks such a layer.
std::string tensor_name(const Description& layer, int64_t index, const WeightField& field);

std::vector<Description> read_descriptions(const std::map<std::string, std::string>& metadata);
void add_description(std::map<std::string, std::string>& metadata, const Description& layer);

}  // namespace rondo::io
