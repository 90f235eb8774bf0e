#include "check/timing.h"

#include <algorithm>
#include <chrono>

#include "base/fail.h"
#include "check/execution.h"
#include "check/reference/parallel.h"
#include "rondo/model.h"

namespace rondo::check {
namespace {

using Clock = std::chrono::steady_clock;

// The 99.9th percentile needs a thousand calls, so slow calls are given more time to reach that
// count.
constexpr int64_t kFewestCalls = 1000;
constexpr int64_t kMostCalls = 100'000;
constexpr std::chrono::seconds kUsualTime{1};
constexpr std::chrono::seconds kLongestTime{10};
constexpr int kWarmUpCalls = 10;

class Streamer {
 public:
  Streamer(const Case& test, int threads)
      : call_(place_call(test, make_call(test))),
        y_(Placement(test.workload.device)
               .output("y", {test.workload.steps, test.workload.batch, call_.spec.output_width()},
                       call_.x.dtype(), test.output_layout)),
        session_(Model(call_.spec, call_.weights, test.workload.device,
                       {.weight_dtype = test.workload.weight_dtype, .tf32 = call_.forward.tf32})
                     .session({test.workload.batch, test.workload.steps, threads})) {}

  void run() { session_.run(call_.x, y_, call_.forward.attention); }

 private:
  Call call_;
  Tensor y_;
  Session session_;
};

}  // namespace

double time_case_us(const Case& test) {
  const Device device = test.workload.device;
  if (!device.is_cuda() && fits_a_session(test)) {
    Streamer streamer(test, thread_count(test.workload.threads));
    return time_us(device, [&](Stream) { streamer.run(); });
  }

  Execution execution(test, make_call(test), Execution::Workspace::kept);
  execution.run();
  synchronize(device);
  const auto work = [&](Stream stream) { execution.run(stream); };
  const double eager_us = time_us(device, work);
  return device.is_cuda() ? std::min(eager_us, time_us(device, work, true)) : eager_us;
}

Latency measure_latency(const Case& test) {
  if (!fits_a_session(test)) {
    fail("a session runs inference, and none of the forms that only oneDNN has");
  }
  const Device device = test.workload.device;
  Streamer streamer(test, std::max(test.workload.threads, 1));
  for (int i = 0; i < kWarmUpCalls; ++i) streamer.run();
  synchronize(device);

  std::vector<double> times_us;
  times_us.reserve(kMostCalls);
  const auto start = Clock::now();
  for (auto end = start;
       std::ssize(times_us) < kMostCalls &&
       end - start < (std::ssize(times_us) < kFewestCalls ? kLongestTime : kUsualTime);) {
    const auto begin = Clock::now();
    streamer.run();
    if (device.is_cuda()) synchronize(device);
    end = Clock::now();
    times_us.push_back(std::chrono::duration<double, std::micro>(end - begin).count());
  }
  std::ranges::sort(times_us);
  const auto per_mille = [&](size_t share) { return times_us[times_us.size() * share / 1000]; };
  return {per_mille(500), per_mille(990), per_mille(999), std::ssize(times_us)};
}

}  // namespace rondo::check
