#pragma once

#include "program/compiled.h"

namespace rondo::program {

// For people: one line for each stage, and one for the tape.
std::vector<std::string> describe(const cells::CellShape& shape, const Compiled& compiled);

}  // namespace rondo::program
