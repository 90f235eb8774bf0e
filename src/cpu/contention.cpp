#include "cpu/contention.h"

#include <algorithm>
#include <utility>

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

// After this many doublings, any team is whole again.
constexpr int kMostDoublings = 12;
// Trying a larger team then costs about a sixteenth of the time.
constexpr int kMostPatience = 16;
constexpr int kLeastPatience = 4;
// A thread often starts on its leader's core, and stalls the team until the system moves it.
constexpr Duration kTimeToSpread = 12ms;
constexpr Duration kLongSleep = 10ms;

}  // namespace

WorkTimer::WorkTimer(Clock::time_point start) : start_(start) {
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
  if (since_stall_ < pause_) return threads_after_stall_;
  // Once the first doubling has gone well, the others follow sooner.
  const int64_t doublings =
      pause_ == 0ns ? kMostDoublings : 1 + 4 * (since_stall_ - pause_) / pause_;
  return doublings >= kMostDoublings ? INT_MAX : threads_after_stall_ << doublings;
}

void TeamLimit::record(int members, Duration elapsed, Duration worked, Duration idle) {
  const bool stalled = elapsed >= worked * 3 / 2 + 2 * kShortRun;
  // Threads that wake late once say nothing about other programs.
  const bool was_waking = idle > kLongSleep && !last_team_stalled_;
  if (members > 1) last_team_stalled_ = stalled;
  if (members == 1 || !stalled || was_waking) {
    since_stall_ += elapsed;
    lost_ = std::max<Duration>(lost_ - elapsed, 0ns);
    return;
  }
  // The bound keeps a process that was suspended for an hour from pausing for another.
  lost_ += std::min<Duration>(elapsed - worked, 20ms + 30 * worked);
  if (lost_ < kTimeToSpread) return;
  const Duration cost = std::exchange(lost_, {});
  const bool came_back = pause_ > 0ns && since_stall_ < pause_ + 10 * cost;
  patience_ = came_back ? std::min(2 * patience_, kMostPatience) : kLeastPatience;
  threads_after_stall_ = members / 2;
  pause_ = patience_ * cost;
  since_stall_ = {};
}

}  // namespace rondo::cpu
