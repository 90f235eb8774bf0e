// What the planner knows of a GPU.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <string_view>

namespace rondo::cuda {

constexpr int kMaxClusterBlocks = 16;

struct GpuLimits {
  int architecture = 0;  // 90 is sm_90
  int multiprocessors = 0;
  int shared_bytes = 0;  // For one block.
  int l2_bytes = 0;
  // By size: how many clusters are resident at one block a multiprocessor. All 0 without clusters.
  std::array<int, kMaxClusterBlocks + 1> clusters{};
  bool has_wgmma = false;  // Only sm_90 has these tensor instructions.

  auto operator<=>(const GpuLimits&) const = default;
};

// Typical rates of an architecture. Plans do not follow a card's own clocks, so that one kernel
// cache serves every card of a kind.
struct GpuRates {
  double clocks_per_us;
  double memory_bytes_per_us;
  double half_flops_per_clock;  // Of one multiprocessor, in a large product.
  double f32_flops_per_clock;
  double mma_slowdown;  // Against an H100's multiprocessor.
};

GpuRates rates_of(const GpuLimits& limits);
// Throws for an unknown name.
GpuLimits named_limits(std::string_view name);
// The limits of a well-known card of an architecture such as 90. Throws for an unknown one.
GpuLimits typical_limits(int architecture);
// What both cards can do.
GpuLimits common_limits(const GpuLimits& a, const GpuLimits& b);

// Whether a kernel can start before the one ahead of it ends.
inline bool may_start_early(const GpuLimits& limits) { return limits.architecture >= 90; }

}  // namespace rondo::cuda
