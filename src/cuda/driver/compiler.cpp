#include "cuda/driver/compiler.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <future>
#include <thread>

#include "base/fail.h"
#include "cuda/driver/compilation.h"
#include "rondo/interrupt.h"

namespace rondo::cuda {
namespace {

// It gives up in the end, because the process that has the claim may be suspended.
std::shared_ptr<void> wait_for_claim(const CacheEntry& entry) {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + 10s;
  for (;;) {
    std::shared_ptr<void> claim = entry.try_claim();
    if (claim || std::chrono::steady_clock::now() > deadline) return claim;
    std::this_thread::sleep_for(2ms);
    InterruptCheck::poll();
  }
}

}  // namespace

std::string KernelSource::text() const {
  return fmt::format(
      "#include \"cuda/kernels/{}\"\n"
      "{}using namespace rondo;\n"
      "using namespace rondo::cuda;\n"
      "struct Config {{\n{}}};\n"
      "extern \"C\" __global__ void __launch_bounds__({}, 1)\n"
      "{}(const __grid_constant__ {} arguments) {{ {}<Config>(arguments); }}\n",
      header, definitions, config, threads, name, arguments, function);
}

int architecture_number(const std::string& architecture) {
  int number = 0;
  if (architecture.starts_with("sm_")) {
    std::from_chars(architecture.data() + 3, architecture.data() + architecture.size(), number);
  }
  if (number <= 0 || architecture != fmt::format("sm_{}", number)) {
    fail("compile: architecture \"{}\" is unknown; it must be a name such as sm_90", architecture);
  }
  return number;
}

Binary compile_kernel(const KernelSource& source, const std::string& architecture) {
  const Compilation compilation(source, architecture);
  if (std::optional<Binary> cached = compilation.read_from_cache()) return std::move(*cached);
  const std::shared_ptr<void> claim = wait_for_claim(compilation.entry());
  if (std::optional<Binary> cached = compilation.read_from_cache()) return std::move(*cached);
  Binary binary = compilation.run_in_this_process();
  trim_kernel_cache();
  return binary;
}

std::vector<CompiledKernel> compile_kernels(std::span<const CompileJob> jobs, int workers) {
  std::vector<CompiledKernel> reports(jobs.size());
  std::vector<std::pair<Compilation, CompiledKernel*>> missing;
  for (size_t i = 0; i < jobs.size(); ++i) {
    Compilation compilation(jobs[i].source, jobs[i].architecture);
    if (const std::optional<Binary> cached = compilation.read_from_cache()) {
      reports[i] = cached->report;
    } else {
      missing.emplace_back(std::move(compilation), &reports[i]);
    }
  }

  std::atomic<size_t> next{0};
  std::stop_source stop;
  const auto work = [&] {
    NvrtcWorker worker;
    for (size_t i = next++; i < missing.size(); i = next++) {
      const auto& [compilation, report] = missing[i];
      const std::optional<Binary> binary = compilation.run_in(worker, stop.get_token());
      if (stop.stop_requested()) return;
      // Where the system refuses to start a worker, its thread does the work.
      *report = binary ? binary->report : compilation.run_in_this_process().report;
    }
  };
  std::vector<std::future<void>> threads(std::min<size_t>(std::max(workers, 1), missing.size()));
  try {
    for (std::future<void>& thread : threads) thread = std::async(std::launch::async, work);
    for (std::future<void>& thread : threads) {
      while (thread.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout) {
        InterruptCheck::poll();
      }
      thread.get();
    }
  } catch (...) {
    stop.request_stop();
    throw;
  }
  if (!missing.empty()) trim_kernel_cache();
  return reports;
}

}  // namespace rondo::cuda
