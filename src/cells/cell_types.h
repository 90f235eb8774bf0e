// Cells as run-time values, for code that is not a template.
#pragma once

#include "cells/built_in.h"
#include "cells/faults.h"

#define RONDO_CELL inline __attribute__((always_inline))

namespace rondo::program {
struct Compiled;
}  // namespace rondo::program

namespace rondo::cells {

#include "cells/all.h"

struct CellType {
  const char* name;  // That of the C++ type. Kernel sources and the tuning file use it.
  int index;         // Its place in `kCellTypes`, or `kNone`.
  Declaration declaration;
  const program::Compiled* compiled = nullptr;  // Set if it comes from a program instead.
};

#define RONDO_CELL_INDEX(Type, value) kIndexOf##Type,
enum CellIndex { RONDO_FOR_EACH_CELL(RONDO_CELL_INDEX) kCellCount };

#define RONDO_CELL_TYPE(Type, value) {#Type, kIndexOf##Type, Type::declare()},
inline constexpr CellType kCellTypes[] = {RONDO_FOR_EACH_CELL(RONDO_CELL_TYPE)};

#define RONDO_CHECK_CELL(Type, value) static_assert(contract_fault(Type::declare()) == nullptr);
RONDO_FOR_EACH_CELL(RONDO_CHECK_CELL)

}  // namespace rondo::cells
