// How a forward worker projects its inputs: a block of steps at a time, ahead of those steps.
#pragma once

#include "cpu/run/team.h"

namespace rondo::cpu {

struct ProjectionPlan {
  ProjectionPlan(const Setting& setting, const Load& load, int64_t sequences);

  int64_t columns;
  int parts;  // The `Product::parts` of the widest layer.
  // The state's products carry the next block's projection as their side product. Two blocks of
  // results then take turns.
  bool is_beside;
  int64_t block_steps;
};

// The part of `whole` that other products can carry.
SideProduct side_product_of(const Product& whole);
// Does what they have left of it.
void finish_side_product(const Kernels& kernels, const Product& whole, const SideProduct& side);

}  // namespace rondo::cpu
