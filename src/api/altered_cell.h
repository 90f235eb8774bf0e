// Built-in cells with other activations, a clip or coupled gates. They run as programs.
#pragma once

#include "cells/cell_types.h"
#include "rondo/spec.h"

namespace rondo {

void check_alterations(const Spec& spec);
// Its lists are laid out as the built-in cell's are.
const cells::CellType& altered_type(const Spec& spec);
std::vector<float> altered_numbers(const Spec& spec);

}  // namespace rondo
