// Chooses which values forward keeps for backward, which computes the others again.
#pragma once

#include "program/stages.h"

namespace rondo::program {

// The fewest values from which backward can compute `results`. Of several such sets it is the one
// that leaves the least to compute again. `free` values are on the tape anyway.
std::vector<int> choose_taped(const Graph& graph, const std::vector<int>& results,
                              const std::vector<int>& free);

}  // namespace rondo::program
