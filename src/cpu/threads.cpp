#include "cpu/threads.h"

#include <algorithm>
#include <bit>
#include <thread>

#include "base/integers.h"
#include "base/system.h"
#include "cpu/contention.h"
#include "rondo/threads.h"

#ifdef _OPENMP
#include <omp.h>
#endif
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace rondo::cpu {
namespace {

std::atomic<int> default_threads{0};
std::atomic<int> assumed_cores{0};
thread_local const LentThreads* lent_threads = nullptr;

void relax() {
#if defined(__x86_64__)
  _mm_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

using Work = void (*)(const void* context, int member, int members);

// A yield has handed this thread's core to another program during the current run.
thread_local bool core_is_contended = false;

// Waits for a member that is more than a few microseconds behind.
template <class Arrived>
void wait_longer(const Arrived& arrived) {
  // It is longer than a nap, so that one member's nap does not put the next one to sleep.
  constexpr auto kSpinBeforeNap = std::chrono::microseconds(150);
  const Clock::time_point start = Clock::now();
  Clock::time_point now = start;
  do {
    const Clock::time_point before = now;
    // Yielding lets a member on the same core run at once, but it gives any other program a whole
    // time slice. A thread that wakes from a nap gets its core back sooner.
    if (!core_is_contended) {
      system::yield();
    } else if (now - start > kSpinBeforeNap) {
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
    now = Clock::now();
    core_is_contended |= now - before > kShortRun && assumed_cores == 0;
  } while (!arrived());
  WorkTimer::add_wait(now - start);
}

#ifdef _OPENMP

thread_local bool has_led_a_team = false;

// In a child of `fork`, libgomp waits for ever for the threads that it had in the parent.
bool lacks_its_threads() {
  static const bool forked_before_loading = system::was_forked_with("/libgomp");
  return forked_before_loading || system::is_forked_child();
}

// Ends the threads that rondo made OpenMP start, so that a child can use OpenMP for other
// libraries. The parent's next region starts them again.
void end_threads_before_fork() {
  if (!has_led_a_team || lacks_its_threads() || omp_in_parallel() != 0) return;
  // The host's copy of libgomp may be older than this function, and must still load rondo.
  void* const pause = system::find_symbol(nullptr, "omp_pause_resource_all");
  if (pause != nullptr) reinterpret_cast<decltype(&omp_pause_resource_all)>(pause)(omp_pause_soft);
  has_led_a_team = false;
}

// libgomp ends the threads that a region leaves out, and the next region must make them again. So
// all `pool` threads start if the process may have them already. Otherwise the largest team so far
// does, since each idle thread costs a call about 0.15 microseconds.
int region_threads(int pool, int team) {
  constexpr unsigned kRegionsBetweenLooks = 256;
  thread_local unsigned regions = 0;
  thread_local int in_process = 0, largest_team = 0;
  largest_team = std::max(largest_team, team);
  if (largest_team >= pool) return pool;
  ++regions;
  if (std::has_single_bit(regions) || regions % kRegionsBetweenLooks == 0) {
    in_process = system::thread_count();
  }
  return in_process >= pool ? pool : largest_team;
}

// Runs the team, and returns the time that its members worked if the run was long.
Duration run_region(int threads, Work work, const void* context, Clock::time_point start) {
  [[maybe_unused]] static const bool watches =
      (system::call_before_fork(end_threads_before_fork), true);
  has_led_a_team = true;
  alignas(128) std::atomic<Duration::rep> worked{0};
#pragma omp parallel num_threads(threads) firstprivate(work, context, start)
  {
    core_is_contended = false;
    const WorkTimer timer(start);
    work(context, omp_get_thread_num(), omp_get_num_threads());
    const Clock::time_point now = Clock::now();
    if (now - start > kShortRun) worked += timer.worked(now).count();
  }
  return Duration(worked);
}

#endif

}  // namespace

void set_default_threads(int threads) { default_threads = threads; }

void assume_idle_cores(int cores) { assumed_cores = cores; }

int usable_threads(int wanted) {
  if (wanted > 1 && lent_threads != nullptr) return std::min(wanted, system::usable_cores());
#ifdef _OPENMP
  if (wanted <= 0) wanted = default_threads.load(std::memory_order_relaxed);
  // Inside a region, the cores are already in use.
  if (wanted == 1 || lacks_its_threads() || omp_in_parallel() != 0) return 1;
  if (wanted <= 0) wanted = omp_get_max_threads();
  if (assumed_cores > 0) return std::min<int>(wanted, assumed_cores);
  // A bound thread's own mask is one core, but OpenMP remembers that of the process.
  const bool bound = omp_get_proc_bind() != omp_proc_bind_false;
  return std::min(wanted, bound ? std::min(omp_get_num_procs(), system::quota_cores())
                                : system::usable_cores());
#else
  return 1;
#endif
}

void run_team([[maybe_unused]] int pool, int threads, Work work, const void* context) {
  if (lent_threads != nullptr) return lent_threads->run_team(threads, work, context);
#ifdef _OPENMP
  // Each calling thread has OpenMP threads of its own, and so a limit of its own.
  thread_local TeamLimit limit;
  thread_local Clock::time_point last_end;
  if (assumed_cores == 0) pool = std::min(pool, limit.threads());
  threads = std::min(threads, pool);
  if (lacks_its_threads()) threads = 1;
  const Clock::time_point start = Clock::now();
  Duration worked{};
  if (threads > 1) {
    worked = run_region(region_threads(pool, threads), work, context, start);
  } else {
    work(context, 0, 1);
  }
  const Duration idle = start - last_end;
  last_end = Clock::now();
  limit.record(threads, last_end - start, worked, idle);
#else
  work(context, 0, 1);
#endif
}

Range share(int64_t count, int64_t parts, int64_t part, int64_t grain) {
  if (parts == 1) return {0, count};
  const int64_t grains = ceil_div(count, grain);
  const auto cut = [&](int64_t at) {
    return std::min(count, ceil_div(grains * at, parts) * grain);
  };
  return {cut(part), cut(part + 1)};
}

void wait_for_team(std::span<Arrivals> team, int member) {
  // A few microseconds, which two members on one core lose at every step.
  constexpr int kSpins = 128;
  const uint32_t waits = team[member].count.load(std::memory_order_relaxed);
  const auto arrived = [&] {
    // Without a branch between them, the loads miss the cache together.
    uint32_t behind = 0;
    for (const Arrivals& other : team)
      behind |= other.count.load(std::memory_order_acquire) - waits;
    return static_cast<int32_t>(behind) >= 0;
  };
  for (int spins = 0; !arrived(); ++spins) {
    if (spins == kSpins) return wait_longer(arrived);
    relax();
  }
}

#if defined(__x86_64__)

FastFloatMode::FastFloatMode() : saved_(_mm_getcsr()) {
  constexpr uint32_t kFlushAndMaskAll = 0x9FC0, kStatusFlags = 0x3F;
  _mm_setcsr(kFlushAndMaskAll | (saved_ & kStatusFlags));
}
FastFloatMode::~FastFloatMode() { _mm_setcsr(static_cast<uint32_t>(saved_)); }

#elif defined(__aarch64__)

FastFloatMode::FastFloatMode() {
  constexpr uint64_t kFlushToZero = 1 << 24;
  asm volatile("mrs %0, fpcr" : "=r"(saved_));
  asm volatile("msr fpcr, %0" ::"r"(kFlushToZero));
}
FastFloatMode::~FastFloatMode() { asm volatile("msr fpcr, %0" ::"r"(saved_)); }

#else

FastFloatMode::FastFloatMode() = default;
FastFloatMode::~FastFloatMode() = default;

#endif

}  // namespace rondo::cpu

rondo::LentThreads::LentThreads() : outer_(cpu::lent_threads) { cpu::lent_threads = this; }
rondo::LentThreads::~LentThreads() { cpu::lent_threads = outer_; }
