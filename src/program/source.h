#pragma once

#include "program/compiled.h"

namespace rondo::program {

// The members of a cell's C++ type, as the headers in src/cells have them. Only numbers and rondo's
// own names enter the text.
std::string members_source(const Compiled& compiled);

}  // namespace rondo::program
