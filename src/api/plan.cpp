#include "rondo/plan.h"

#include "api/arguments.h"
#include "cpu/backend.h"
#include "cuda/backend.h"

namespace rondo {

std::vector<Plan> plans(const Workload& workload, const PlanChoice& choice) {
  check_workload("plan", workload);
  if (!workload.device.is_cuda() && choice.gpu.empty()) return cpu::plans(workload);
  return cuda::plans(workload, choice);
}

std::vector<CompiledKernel> compile(std::span<const Workload> workloads,
                                    const CompileOptions& options) {
  for (const Workload& workload : workloads) check_workload("compile", workload);
  return cuda::compile(workloads, options);
}

std::string cache_folder() { return cuda::cache_folder(); }

}  // namespace rondo
