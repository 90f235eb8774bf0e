#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace rondo {

struct Device {
  enum class Kind : uint8_t { cpu, cuda };
  Kind kind = Kind::cpu;
  int index = 0;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {Kind::cuda, index}; }
  /// Reads "cpu", "cuda" or "cuda:N".
  static Device parse(std::string_view text);

  constexpr bool is_cuda() const { return kind == Kind::cuda; }
  bool operator==(const Device&) const = default;
};

std::string to_string(Device device);

/// A `CUstream` or `cudaStream_t`; null is the default stream. The CPU ignores it.
struct Stream {
  void* handle = nullptr;
};

struct DeviceInfo {
  Device device;
  std::string name;
  std::string target;  ///< The vector target ("AVX2") or the GPU's architecture ("sm_90").
  int cores = 0;       ///< Threads that a call uses by default, or multiprocessors.
  int64_t memory_bytes = 0;
};

/// The CPU, then every usable GPU.
std::vector<DeviceInfo> devices();
/// Empty if `device` can be used; otherwise what is missing.
std::string why_unavailable(Device device);
/// The first usable GPU, or else the CPU.
Device best_device();

/// Waits for the work on `stream`. Throws if a kernel gave up waiting for its peers.
void synchronize(Device device, Stream stream = {});

/// The vector targets that this build and this processor share, best first.
std::vector<std::string> cpu_targets();
/// Uses `name` from now on, or the best target for "". A `Model` keeps the target it was made with.
/// The environment variable RONDO_CPU_TARGET does the same.
void set_cpu_target(std::string_view name);
/// Sets the threads of CPU calls that name none; 0 follows OpenMP, affinity and the cgroup quota.
void set_threads(int threads);

/// Folders to search first for NVRTC and cuBLASLt. Call it before the first use of a GPU.
void add_cuda_library_folders(const std::vector<std::string>& folders);

/// Median microseconds of one call of `work`, which must queue everything on the stream it is
/// given. A GPU times each call between two events, and with `as_graph` replays a CUDA graph of it.
double time_us(Device device, const std::function<void(Stream)>& work, bool as_graph = false);

const char* version();

}  // namespace rondo
