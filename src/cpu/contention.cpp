#include "cpu/contention.h"

#include <algorithm>

#include "base/system.h"

namespace rondo::cpu {
namespace {

using namespace std::chrono_literals;

struct ThreadTimes {
  Clock::time_point read_at;
  Duration on_core;  // As it was at `read_at`.
  Duration waited;   // Since the latest `WorkTimer` began.
};
thread_local ThreadTimes times{};

// After this many pauses, any team is whole again.
constexpr int kMostDoublings = 12;
// Trying a larger team then costs about a sixteenth of the time.
constexpr int kMostPatience = 16;
constexpr Duration kLongSleep = 10ms;

}  // namespace

WorkTimer::WorkTimer() : start_(Clock::now()) {
  times.waited = {};
  // Reading the time on the core is a system call, so short runs share one reading.
  if (start_ - times.read_at < kShortRun) return;
  times.read_at = start_;
  times.on_core = system::thread_cpu_time();
}

Duration WorkTimer::worked(Clock::time_point now) const {
  return std::min<Duration>(system::thread_cpu_time() - times.on_core, now - start_ - times.waited);
}

void WorkTimer::add_wait(Duration waited) { times.waited += waited; }

int TeamLimit::threads() const {
  if (since_stall_ >= kMostDoublings * pause_) return INT_MAX;
  return threads_after_stall_ << (since_stall_ / pause_);
}

void TeamLimit::record(int members, Duration elapsed, Duration worked, Duration idle) {
  const bool stalled = elapsed >= worked * 3 / 2 + 2 * kShortRun;
  // Threads that wake late once say nothing about other programs.
  const bool was_waking = idle > kLongSleep && !last_team_stalled_;
  if (members > 1) last_team_stalled_ = stalled;
  if (members == 1 || !stalled || was_waking) {
    since_stall_ += elapsed;
    return;
  }
  // The bound keeps a process that was suspended for an hour from pausing for another.
  const Duration cost = std::min<Duration>(elapsed - worked, 20ms + 30 * worked);
  const bool came_back = pause_ > 0ns && since_stall_ < pause_ + 10 * cost;
  patience_ = came_back ? std::min(2 * patience_, kMostPatience) : 1;
  threads_after_stall_ = members / 2;
  pause_ = patience_ * cost;
  since_stall_ = {};
}

}  // namespace rondo::cpu
