#include "cpu/backend.h"

#include <cstring>

#include "base/system.h"
#include "cpu/plan/planner.h"
#include "cpu/run/plans.h"
#include "cpu/toolbox/tensor_ops.h"
#include "stack/wavefronts.h"

namespace rondo::cpu {
namespace {

class CpuToolbox final : public Toolbox {
 public:
  std::shared_ptr<void> allocate(int64_t bytes, std::optional<Stream> /*stream*/) override {
    return system::allocate(bytes);
  }
  void upload(const Call& call, const void* host, void* device, int64_t bytes) override {
    if (!call.arena.measuring()) std::memcpy(device, host, bytes);
  }
  void download(const Call& call, const void* device, void* host, int64_t bytes) override {
    upload(call, device, host, bytes);
  }

  void map(Call& call, const Map& map) override { cpu::map(call, map); }
  void gemm(Call& call, const Gemm& gemm) override { active_gemm(call, gemm); }
  void sum_rows(Call& call, std::span<const RowSum> sums) override {
    for (const RowSum& sum : sums) cpu::sum_rows(call, sum.in, sum.out, sum.accumulate);
  }
  void make_flags(Call& call, const FlagSources& sources, const Tensor& flags) override {
    cpu::make_flags(call, sources, flags);
  }
};

class CpuRecurrence final : public Recurrence {
 public:
  FrozenWeights freeze(const Problem& problem, std::span<const Parameters> parameters,
                       const SharedValues& shared, DType matrices) override {
    Packing packing = packing_of(problem);
    packing.has_matrices = true;
    // The tiny kernel reads only f32, and its weights fit the cache anyway.
    const int64_t widest_in_f32 = matrices == DType::int8 ? kTinyWidth / 2 : kTinyWidth;
    if (problem.stack.projected_width() > widest_in_f32) packing.dtype = matrices;
    Problem frozen = problem;
    frozen.frozen = packing;
    const WeightLayout layout(frozen);
    const std::shared_ptr<void> memory = system::allocate(layout.bytes());
    std::memset(memory.get(), 0, layout.bytes());
    layout.pack(parameters, shared, memory.get(), 1);
    return {packing, memory};
  }

  void unpack(const Problem& frozen, const void* memory,
              std::span<const Parameters> parameters) override {
    WeightLayout(frozen).unpack(memory, parameters);
  }

  std::unique_ptr<const RecurrencePlan> plan(const Problem& problem,
                                             const PlanChoice& /*choice*/) override {
    return problem.pass == Pass::forward ? plan_forward(problem) : plan_backward(problem);
  }
};

std::string split_name(const Split& split, bool overlap_layers) {
  std::string name;
  const auto add = [&](bool used, const char* part) {
    if (used) name += fmt::format("{}{}", name.empty() ? "" : "+", part);
  };
  add(split.side_by_side > 1, overlap_layers ? "layers" : "directions");
  add(split.tiles > 1, "sequences");
  add(split.members > 1, "units");
  return name.empty() ? "serial" : name;
}

}  // namespace

Backend backend() {
  static CpuToolbox toolbox;
  static CpuRecurrence recurrence;
  return {toolbox, recurrence};
}

int current_target() { return current_kernels().index; }

DeviceInfo describe() {
  return {.device = Device::cpu(),
          .name = system::processor_name(),
          .target = current_kernels().name,
          .cores = usable_threads(0),
          .memory_bytes = system::memory_bytes()};
}

std::vector<Plan> plans(const Problem& problem) {
  const Schedule schedule = best_schedule(problem);
  const Load load = load_of(problem, schedule, wavefront_size(problem, schedule));
  const Problem part = widest_part(problem);
  const auto runs = static_cast<double>(problem.steps * problem.batch) /
                    static_cast<double>(load.steps * part.batch);
  std::vector<Plan> found;
  for (const Split& split : ranked_splits(part, load)) {
    found.push_back({.pass = problem.pass == Pass::forward ? "forward" : "backward",
                     .tier = split_name(split, schedule.order == LayerOrder::overlapped),
                     .form = kernels_of(problem).name,
                     .description = fmt::format(
                         "threads={} segments={} tiles={} members={} chunk={}", split.threads(),
                         split.side_by_side, split.tiles, split.members, load.steps),
                     .predicted_us = split.predicted_us * runs,
                     .bound = split.bound});
  }
  return found;
}

}  // namespace rondo::cpu
