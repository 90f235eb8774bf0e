#include "rondo/plan.h"

#include "api/arguments.h"
#include "api/built_in.h"
#include "cpu/backend.h"
#include "cuda/backend.h"

namespace rondo {

std::vector<Plan> plans(const Workload& workload, const PlanChoice& choice) {
  check_workload("plan", workload);
  return plans_of(problems_of(workload), choice);
}

std::vector<Plan> plans_of(std::span<const Problem> problems, const PlanChoice& choice) {
  const bool on_cpu = !problems[0].device.is_cuda() && choice.gpu.empty();
  std::vector<Plan> all;
  for (const Problem& problem : problems) {
    const std::vector<Plan> found = on_cpu ? cpu::plans(problem) : cuda::plans(problem, choice);
    all.insert(all.end(), found.begin(), found.end());
  }
  return all;
}

std::vector<CompiledKernel> compile(std::span<const Workload> workloads,
                                    const CompileOptions& options) {
  std::vector<Problem> all;
  for (const Workload& workload : workloads) {
    check_workload("compile", workload);
    for (Problem& problem : problems_of(workload)) {
      problem.operand_masks = options.recurrent_dropout && problem.train;
      problem.more_outputs = options.return_cells && workload.spec.has_cell_state();
      all.push_back(problem);
    }
  }
  return cuda::compile(all, options);
}

void set_compile_ahead(bool on) { cuda::set_compile_ahead(on); }

std::string cache_folder() { return cuda::cache_folder(); }

}  // namespace rondo
