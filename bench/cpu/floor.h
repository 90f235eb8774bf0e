#pragma once

#include "rondo/plan.h"

namespace rondo::bench {

/// The least time that an f32 workload could take here: the larger of its matrix products at the
/// measured peak, and of reading the weights at every step, from whichever cache holds them.
double floor_us(const Workload& workload);

}  // namespace rondo::bench
