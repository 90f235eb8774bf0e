// Cuts a step into stages, one for each exchange between units.
#pragma once

#include "program/graph.h"

namespace rondo::program {

struct Cut {
  // They do not name their gradients yet.
  std::vector<cells::Stage> stages;
  // For each stage, the values that its exchange delivers. `kNone` stands for one without a use.
  std::vector<std::vector<int>> received;
  // For each stage, what goes into its exchange. The stage before it computes that.
  std::vector<std::vector<int>> operands;
  // The contract gives the first state a part of its own, so this one swaps places with state 0.
  int first_state = 0;

  int size() const { return static_cast<int>(stages.size()); }
  int place_of_state(int index) const {
    return index == first_state ? 0 : index == 0 ? first_state : index;
  }
  int first_of_width(int width) const;
  int last_of_width(int width) const;
};

// Also sets the stage of each value that the forward pass needs: the first one that uses it.
Cut cut_into_stages(Graph& graph);

}  // namespace rondo::program
