#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <span>

namespace rondo::cpu {

void set_default_threads(int threads);
// What a call may use: its own wish or the default, within the cores that the process may use.
int usable_threads(int wanted);

void run_team(int threads, void (*work)(const void* context, int member, int members),
              const void* context);

// Calls `work(member, members)` on each thread of a team, which may be smaller than `threads`.
// `work` must not throw. All `pool` threads start even if fewer work, because libgomp ends the
// threads that a region leaves out, and the next region must make them again.
template <class Work>
void parallel(int pool, int64_t threads, const Work& work) {
  if (threads <= 1 || pool <= 1) return work(0, 1);
  const auto seat = [&](int member, int granted) {
    const int members = static_cast<int>(std::min<int64_t>(threads, granted));
    if (member < members) work(member, members);
  };
  run_team(
      pool,
      [](const void* context, int member, int granted) {
        (*static_cast<decltype(&seat)>(context))(member, granted);
      },
      &seat);
}

struct Range {
  int64_t begin = 0;
  int64_t end = 0;
  int64_t size() const { return end - begin; }
};

// Part `part` of `parts` of [0, count), cut at multiples of `grain`.
Range share(int64_t count, int64_t parts, int64_t part, int64_t grain = 1);

// How often a thread has reached its team's barrier, on a cache line of its own. A shared counter
// would pass from core to core in turn, which takes 2.1 microseconds on 16 cores of a Xeon.
struct alignas(128) Arrivals {
  std::atomic<uint32_t> count{0};
};

// Spins, and yields once that takes long, as it does when threads outnumber cores.
void wait_for_team(std::span<Arrivals> team, int member);

// Rounds to nearest and flushes denormals, which are slow, until it is destroyed.
class FastFloatMode {
 public:
  FastFloatMode();
  FastFloatMode(const FastFloatMode&) = delete;
  FastFloatMode& operator=(const FastFloatMode&) = delete;
  ~FastFloatMode();

 private:
  uint64_t saved_ = 0;
};

}  // namespace rondo::cpu
