// The configuration of each kernel, as source. Only numbers and fixed names enter it.
#pragma once

#include "cuda/compiler.h"
#include "cuda/planner.h"

namespace rondo::cuda {

const char* type_name(DType dtype);

// Which weights can be loaded 16 bytes at a time.
struct Alignment {
  bool weights = false;
  bool input = false;
};

// What contiguous weights have.
Alignment usual_alignment(const Spec& spec, DType dtype);
KernelSource chain_source(const Task& task, const RowLayout& row, const Tiling& tiling,
                          Alignment alignment);

KernelSource upload_source();
KernelSource flags_source();
KernelSource sum_source(DType in, DType out);

}  // namespace rondo::cuda
