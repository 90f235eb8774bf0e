// A program as a cell under the contract: its declaration, and the arithmetic of each stage.
#pragma once

#include <string>

#include "cells/cell_types.h"
#include "program/routine.h"

namespace rondo::program {

struct Compiled {
  cells::Declaration declaration;
  std::vector<Routine> forward;  // By stage, like `backward`.
  std::vector<Routine> backward;
  std::vector<int> state_places;  // Where each of the program's states lies in the declaration.
  std::string name{};
  std::string source{};  // The definition of a C++ type of that name, for the GPU's kernels.
};

// Throws if the graph needs more than the contract has room for.
Compiled lower_to_contract(Graph graph);

// Graphs that compile alike get the same type, which lives as long as the process. Sizes and
// numbers are no part of a graph, so a process meets few.
const cells::CellType& cell_type_of(Graph graph);

}  // namespace rondo::program
