// Keeps a team of threads from being slower than one thread when other programs use its cores.
//
// A team moves at the pace of its slowest member. Each time that the system gives a member's core
// to another program, all the others stall for milliseconds.
#pragma once

#include <chrono>
#include <climits>

namespace rondo::cpu {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::nanoseconds;

// A run that ends sooner than this has not stalled, so its members need not be measured.
constexpr Duration kShortRun = std::chrono::microseconds(500);

// Measures the time for which the calling thread has a core and does not wait for its team.
class WorkTimer {
 public:
  explicit WorkTimer(Clock::time_point start);
  Duration worked(Clock::time_point now) const;
  static void add_wait(Duration waited);

 private:
  Clock::time_point start_;
};

// Halves a team that has stalled, and lets it double again after a pause. The pause grows while the
// stalls keep coming back. Only the time in runs counts, so a program that calls rarely is served
// as well as one that calls all the time.
class TeamLimit {
 public:
  int threads() const;
  // A team of `members` took `elapsed` for what one thread would have done in `worked`. Its
  // threads had been `idle` since the run before.
  void record(int members, Duration elapsed, Duration worked, Duration idle);

 private:
  int threads_after_stall_ = INT_MAX;
  int patience_ = 1;  // The pause is this many times what the stall cost.
  bool last_team_stalled_ = false;
  Duration lost_{};  // To recent stalls, less the time of the good runs since.
  Duration pause_{};
  Duration since_stall_{};
};

}  // namespace rondo::cpu
