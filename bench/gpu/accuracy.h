// How right a GPU's results are: against the f64 reference on a few sequences, which do not depend
// on the others, and against a peer on all of them.
#pragma once

#include <future>
#include <span>

#include "common/layer_call.h"
#include "common/results.h"

namespace rondo::bench {

/// The y and dx of the sampled sequences, on the host.
Results sample(const Workload& workload, const Results& results);

/// Starts to compute each workload's exact sample, in order, on threads of low priority.
std::vector<std::future<Results>> start_references(std::span<const Workload> workloads,
                                                   int threads);

/// The relative L2 differences of the tensors, by name; huge for a NaN. Of a tensor with steps,
/// `some_steps` takes only three or so, from the first to the last.
Json differences(const Spec& spec, const Results& actual, const Results& expected,
                 bool some_steps = false);

/// The largest of `differences` among the outputs, or among the gradients; 0 if there are none.
double largest(const Json& differences, bool gradients);

}  // namespace rondo::bench
