#include "cuda/backend.h"

namespace rondo::cuda {
namespace {
[[noreturn]] void refuse() { fail("cuda: {}", why_unavailable(0)); }
}  // namespace

int device_count() { return 0; }
std::string why_unavailable(int /*device*/) { return "this build has no GPU back end"; }
void add_library_folders(const std::vector<std::string>& /*folders*/) {}
Backend& backend(int /*device*/) { refuse(); }
DeviceInfo describe(int /*device*/) { refuse(); }
void synchronize(int /*device*/, Stream /*stream*/) { refuse(); }
std::function<double()> make_timer(int, const std::function<void(Stream)>&, bool) { refuse(); }
std::vector<Plan> plans(const Workload&, const PlanChoice&) { refuse(); }
std::vector<CompiledKernel> compile(std::span<const Workload>, const CompileOptions&) { refuse(); }
std::vector<Plan> tune(const Workload&, const TuneOptions&,
                       const std::function<double(Pass, const PlanChoice&)>&) {
  refuse();
}
std::string cache_folder() { return {}; }

}  // namespace rondo::cuda
