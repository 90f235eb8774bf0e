// Decides where a tiling's weights live, from an estimate of the registers that the rest needs.
#pragma once

#include <optional>

#include "cuda/plan/planner.h"

namespace rondo::cuda {

struct Placed {
  Tiling tiling;
  Geometry geometry;
  int registers = 0;  // A thread's, estimated.
};

// `tiling` has everything set but `input_slots` and the products' fields after `splits`.
// Returns nothing if the weights do not fit.
std::optional<Placed> place_weights(const Task& task, const GpuLimits& limits, Tiling tiling);
// A quick test that comes before `place_weights`, and that no choice of splits changes.
bool might_fit(const Task& task, const GpuLimits& limits, const Tiling& tiling);

}  // namespace rondo::cuda
