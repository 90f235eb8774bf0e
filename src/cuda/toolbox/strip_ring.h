// The shared memory of a large product's ring: see kernels/toolbox/strips.cuh.
#pragma once

#include "cuda/kernels/tiled/geometry.h"
#include "cuda/kernels/toolbox/product_arguments.h"

namespace rondo::cuda {

// A slot has a barrier that says it is filled, and one that says it is emptied.
constexpr int guarded_slot_bytes(const StripTiling& tiling) {
  return tiling.slot_bytes() + 2 * kMbarrierBytes;
}

constexpr int slots_within(int bytes, const StripTiling& tiling) {
  return bytes / guarded_slot_bytes(tiling);
}

constexpr int ring_bytes(const StripTiling& tiling) {
  return tiling.slots * guarded_slot_bytes(tiling);
}

}  // namespace rondo::cuda
