// Differentiates a step in reverse mode, last stage first.
#pragma once

#include "program/stages.h"

namespace rondo::program {

// Adds the gradients to the graph, each with the stage of backward that computes it. Returns the
// gradient of each value that the graph had before, or `kNone` where that is zero. That of the
// first state lacks the path through the first stage's product, which the kernels add.
std::vector<int> differentiate(Graph& graph, const Cut& cut);

}  // namespace rondo::program
