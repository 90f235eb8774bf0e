#include "cuda/ahead/listing.h"

#include "cuda/backend.h"
#include "cuda/driver/nvrtc/library.h"
#include "cuda/launch/sources.h"
#include "stack/usual_calls.h"

namespace rondo::cuda {

std::vector<CompileJob> kernels_of(const Gpu& gpu, const Problem& problem,
                                   const PlanChoice& choice) {
  Gpu& stand_in = Gpu::stand_in(gpu.name(), gpu.limits());
  Problem on_gpu = problem;
  on_gpu.device = Device::cuda();
  const auto make_calls = [&] {
    stand_in.load(upload_source());  // It brings lengths and seeds from the host.
    make_usual_calls(backend_on(stand_in), on_gpu, choice);
  };
  std::vector<CompileJob> jobs;
  for (KernelSource& source : Gpu::kernels_wanted_by(make_calls)) {
    jobs.push_back({std::move(source), gpu.architecture()});
  }
  return jobs;
}

const Gpu& gpu_of_architecture(const std::string& architecture) {
  for (int device = 0; device < device_count(); ++device) {
    if (why_unavailable(device).empty() && describe(device).target == architecture) {
      return Gpu::get(device);
    }
  }
  return absent_gpu(typical_limits(architecture_number(architecture)));
}

const Gpu& absent_gpu(GpuLimits limits) {
  if (!nvrtc_for(limits.architecture).compiles_clusters()) {
    limits.clusters = {};
    limits.has_wgmma = false;
  }
  return Gpu::stand_in("", limits);
}

}  // namespace rondo::cuda
