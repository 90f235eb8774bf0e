// The tilings that the tiled tier offers for a task, and the grid of each.
#pragma once

#include "cuda/kernels/tiled/geometry.h"
#include "cuda/plan/planner.h"

namespace rondo::cuda {

// Whether to tape only the states, and to recompute the gates in backward. It reads no part of
// `task` in which the two passes of a call can differ.
bool repays_light_tape(const Task& task, bool is_ragged, const GpuLimits& card);

// The states that pass from the tile of one step to that of the next.
int carried_states(const Task& task);

// All that the card can run. Empty if the tier does not suit the cell, the precision or the card.
std::vector<Tiling> tiled_tilings(const Task& task, const GpuLimits& limits);

// Each width of input has a kernel of its own. The planner's tiling is for the widest.
Tiling tiling_for_input(Tiling tiling, int64_t input);

// The blocks of a launch with that many tiles in each round, or 0 if it cannot run.
int tiled_blocks(const Tiling& tiling, const TiledGeometry& geometry, const GpuLimits& limits,
                 int segments, int64_t batch);

}  // namespace rondo::cuda
