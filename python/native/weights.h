// In Python a layer's weights are a dict by PyTorch's names, and a stack's are a list of those.
#pragma once

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "rondo/spec.h"

namespace rondo::python {

using NamedArrays = std::map<std::string, Array>;
using WeightArrays = std::vector<NamedArrays>;

LayerWeights to_layer_weights(const NamedArrays& arrays, Access access = Access::read);
Weights to_weights(const WeightArrays& arrays, Access access = Access::read);
NamedArrays to_arrays(const LayerWeights& weights, Stream stream = {},
                      Access access = Access::write);
WeightArrays to_arrays(const Weights& weights, Stream stream = {}, Access access = Access::write);

}  // namespace rondo::python
