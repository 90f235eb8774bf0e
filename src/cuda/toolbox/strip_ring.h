// The shared memory of a large product's ring: see kernels/toolbox/strips.cuh.
#pragma once

#include "cuda/kernels/tiled/geometry.h"
#include "cuda/kernels/toolbox/product_arguments.h"

namespace rondo::cuda {

// A slot has barriers that say it is filled, transposed and emptied.
constexpr int guarded_slot_bytes(const StripTiling& tiling) {
  return tiling.slot_bytes() + 3 * kMbarrierBytes;
}

constexpr int slots_within(int bytes, const StripTiling& tiling) {
  return bytes / guarded_slot_bytes(tiling);
}

constexpr int ring_bytes(const StripTiling& tiling) {
  return tiling.slots * guarded_slot_bytes(tiling);
}

}  // namespace rondo::cuda
