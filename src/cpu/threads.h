#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <span>

namespace rondo::cpu {

void set_default_threads(int threads);
// Gives a call the threads that it wants, or the default, within the cores that the process may
// use.
int usable_threads(int wanted);
// Makes calls take the machine to have this many cores and no other work, so that a small or busy
// one can test the plans of a larger one. 0 ends that.
void assume_idle_cores(int cores);

void run_team(int pool, int threads, void (*work)(const void* context, int member, int members),
              const void* context);

// Calls `work(member, members)` on each thread of a team, which may be smaller than `threads`, as
// it is while other programs keep the cores busy. `work` must not throw. Up to `pool` threads may
// start, even if fewer work.
template <class Work>
void parallel(int pool, int64_t threads, const Work& work) {
  if (threads <= 1 || pool <= 1) return work(0, 1);
  // Each reference would cost the other cores a cache miss of its own.
  alignas(64) const auto work_if_needed = [threads, work](int member, int granted) {
    const int members = static_cast<int>(std::min<int64_t>(threads, granted));
    if (member < members) work(member, members);
  };
  run_team(
      pool, static_cast<int>(std::min<int64_t>(pool, threads)),
      [](const void* context, int member, int granted) {
        (*static_cast<decltype(&work_if_needed)>(context))(member, granted);
      },
      &work_if_needed);
}

struct Range {
  int64_t begin = 0;
  int64_t end = 0;
  int64_t size() const { return end - begin; }
};

// Cuts [0, count) into `parts` at multiples of `grain`, and returns one of them.
Range share(int64_t count, int64_t parts, int64_t part, int64_t grain = 1);

// How often a thread has reached its team's barrier, on a cache line of its own. A shared counter
// would pass from core to core in turn, which takes 2.1 microseconds on 16 cores of a Xeon.
struct alignas(128) Arrivals {
  std::atomic<uint32_t> count{0};
};

inline void arrive(Arrivals& own) {
  own.count.store(own.count.load(std::memory_order_relaxed) + 1, std::memory_order_release);
}
// Returns once every member has arrived as often as this one.
void wait_for_team(std::span<Arrivals> team, int member);

inline void prefetch_to_write(const float* line) {
#ifdef __x86_64__
  // Without a flag for it, the compiler would ask for the line only to read it.
  asm("prefetchw %0" ::"m"(*line));
#else
  __builtin_prefetch(line, 1);
#endif
}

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
