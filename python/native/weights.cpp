#include "weights.h"

#include <fmt/format.h>

namespace rondo::python {

LayerWeights to_layer_weights(const NamedArrays& arrays, Access access) {
  LayerWeights weights;
  for (const auto& entry : arrays) {
    const auto* field = std::ranges::find(kWeightFields, entry.first, &WeightField::name);
    if (field == kWeightFields.end()) {
      std::string names;
      for (const WeightField& known : kWeightFields) names += std::string(" ") + known.name;
      throw Error(fmt::format("the weights hold \"{}\"; their names are:{}", entry.first, names));
    }
    weights.*field->member = to_tensor(entry.second, field->name, access);
  }
  return weights;
}

Weights to_weights(const WeightArrays& arrays, Access access) {
  Weights weights;
  for (const NamedArrays& layer : arrays) weights.push_back(to_layer_weights(layer, access));
  return weights;
}

NamedArrays to_arrays(const LayerWeights& weights, Stream stream, Access access) {
  NamedArrays arrays;
  for (const WeightField& field : kWeightFields) {
    if (const Tensor& tensor = weights.*field.member) {
      arrays.emplace(field.name, to_array(tensor, stream, access));
    }
  }
  return arrays;
}

WeightArrays to_arrays(const Weights& weights, Stream stream, Access access) {
  WeightArrays arrays;
  for (const LayerWeights& layer : weights) arrays.push_back(to_arrays(layer, stream, access));
  return arrays;
}

}  // namespace rondo::python
