// Timing on a shared, noisy processor: the minimum over interleaved rounds.
#pragma once

#include <functional>
#include <vector>

namespace rondo::bench {

using Work = std::function<void()>;

/// The least microseconds a call, over samples of about 1 ms or one call, for about `seconds`.
double minimum_us(const Work& work, double seconds);

/// The least time of each, when they take turns for `rounds` rounds.
std::vector<double> interleaved_us(const std::vector<Work>& works, int rounds, double seconds);

}  // namespace rondo::bench
