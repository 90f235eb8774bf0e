#pragma once

#include <optional>

#include "check/cases/case.h"

namespace rondo::check {

/// The median time of one call, with outputs and workspace allocated beforehand. A GPU gives the
/// better of eager launches and a CUDA graph. CPU inference runs on a `Model`, which has packed its
/// weights. Training counts forward, backward and any packing.
double time_case_us(const Case& test);

struct Latency {
  double median_us = 0;
  double p99_us = 0;
  double p999_us = 0;
  int64_t calls = 0;
};

/// The wall time of calls of one `Session`, each of the case's steps, until its output is ready.
Latency measure_latency(const Case& test);

}  // namespace rondo::check
