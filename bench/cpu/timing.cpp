#include "cpu/timing.h"

#include <algorithm>
#include <chrono>
#include <cmath>

namespace rondo::bench {

double minimum_us(const Work& work, double seconds) {
  double best_us = INFINITY;
  int calls = 1;
  for (double spent_us = 0; spent_us == 0 || spent_us < seconds * 1e6;) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; ++i) work();
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    spent_us += time.count();
    best_us = std::min(best_us, time.count() / calls);
    calls = static_cast<int>(std::clamp(1000 / best_us, 1.0, 1e5));
  }
  return best_us;
}

std::vector<double> interleaved_us(const std::vector<Work>& works, int rounds, double seconds) {
  std::vector<double> best_us(works.size(), INFINITY);
  for (int round = 0; round < rounds; ++round) {
    for (size_t i = 0; i < works.size(); ++i) {
      best_us[i] = std::min(best_us[i], minimum_us(works[i], seconds));
    }
  }
  return best_us;
}

}  // namespace rondo::bench
