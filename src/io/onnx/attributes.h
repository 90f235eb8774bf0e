// A recurrent node's attributes, each honoured or refused by name.
#pragma once

#include "io/onnx/graph.h"

namespace rondo::io::onnx {

/// Sets the cell, the direction, what alters the cell and `batch_first`, and `hidden` if the node
/// states it.
void read_attributes(const Node& node, StoredLayer& layer, Allowance& allowance);

}  // namespace rondo::io::onnx
