// The configuration of each kernel, as source. Only numbers and fixed names enter it.
#pragma once

#include "cuda/driver/compiler.h"
#include "cuda/kernels/toolbox/product_arguments.h"
#include "cuda/plan/planner.h"

namespace rondo::cuda {

const char* type_name(DType dtype);

// What lets a kernel load its weights faster.
struct Alignment {
  bool weights = true;  // The recurrent ones are contiguous, from a multiple of 16 bytes.
  bool input = false;   // Every row of the input's matrix is whole vectors.
};

// What contiguous weights have.
Alignment usual_alignment(const Problem& problem);
KernelSource segment_source(const Task& task, const Tiling& tiling, Alignment alignment);

enum class TiledKernel : uint8_t { prepare, steps };
// `aligned` says that a thread's runs of units are vectors in all of the caller's tensors.
KernelSource tiled_source(const Task& task, const Tiling& tiling, TiledKernel which, bool aligned);

// The first number of a `Gpu::KernelKey`.
enum Family : int {
  kMapFamily,
  kSumFamily,
  kFlagsFamily,
  kUploadFamily,
  kSplitFamily,
  kOuterFamily,
  kListFamily,
  kClearFamily,
  kListedFamily
};

// For a and then b, whether its depth is contiguous and whether it is read in vectors; then whether
// c is written in vectors.
using SplitLayout = std::array<bool, 5>;
KernelSource split_source(const SplitLayout& layout, Listed listed);
KernelSource outer_source(DType dtype, const StripTiling& tiling, bool has_list);
KernelSource listed_source(DType in, DType out, const StripTiling& tiling);
KernelSource list_source();
KernelSource clear_source();
KernelSource upload_source();
KernelSource flags_source();
KernelSource sum_source(DType in, DType out, int width);

}  // namespace rondo::cuda
