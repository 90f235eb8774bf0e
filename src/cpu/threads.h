#pragma once

#include <atomic>
#include <cstdint>

namespace rondo::cpu {

void set_default_threads(int threads);
// What a call may use: its own wish or the default, within the cores that the process may use.
int usable_threads(int wanted);

void run_team(int threads, void (*work)(const void* context, int member, int members),
              const void* context);

// Calls `work(member, members)` on each thread of a team, which may be smaller than asked.
// `work` must not throw.
template <class Work>
void parallel(int threads, const Work& work) {
  if (threads <= 1) return work(0, 1);
  run_team(
      threads,
      [](const void* context, int member, int members) {
        (*static_cast<const Work*>(context))(member, members);
      },
      &work);
}

struct Range {
  int64_t begin = 0;
  int64_t end = 0;
  int64_t size() const { return end - begin; }
};

// Part `part` of `parts` of [0, count), cut at multiples of `grain`.
Range share(int64_t count, int64_t parts, int64_t part, int64_t grain = 1);

// Spins, and yields once that takes long, as it does when threads outnumber cores.
class alignas(128) Barrier {
 public:
  // `passed` is the calling thread's own count of its waits here.
  void wait(int members, uint32_t& passed);

 private:
  std::atomic<uint32_t> arrivals_{0};
};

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
