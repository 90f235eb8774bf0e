#include "cuda/backend.h"

#include "cuda/ahead/listing.h"
#include "cuda/launch/pass.h"
#include "cuda/plan/tiled_tier.h"
#include "cuda/toolbox/listed_product.h"
#include "cuda/toolbox/outer_products.h"
#include "cuda/toolbox/tensor_ops.h"

namespace rondo::cuda {
namespace {

class GpuToolbox final : public Toolbox {
 public:
  explicit GpuToolbox(Gpu& gpu) : gpu_(gpu) {}
  Gpu& gpu() const { return gpu_; }

  std::shared_ptr<void> allocate(int64_t bytes, std::optional<Stream> stream) override {
    return gpu_.allocate(bytes, stream);
  }
  void upload(const Call& call, const void* host, void* device, int64_t bytes) override {
    cuda::upload(call, host, device, bytes);
  }
  void download(const Call& call, const void* device, void* host, int64_t bytes) override {
    const Gpu::Scope scope(gpu_);
    check(driver().cuMemcpyAsync(host, device, bytes, call.stream.handle), "copying from the GPU");
    gpu_.synchronize(call.stream);
  }

  void map(Call& call, const Map& map) override { cuda::map(call, map); }
  void gemm(Call& call, const Gemm& gemm) override { cuda::gemm(call, gemm); }
  void gemms(Call& call, std::span<const Gemm> gemms) override { outer_products(call, gemms); }
  void sum_of_gemms(Call& call, std::span<const Gemm> terms) override {
    if (try_listed_product(call, terms)) {
      clear_skipped_rows(call, terms[0].c, terms[0].row_flags);
    } else if (!try_whole_product(call, terms)) {
      Toolbox::sum_of_gemms(call, terms);
    }
  }
  void sum_rows(Call& call, std::span<const RowSum> sums) override {
    std::vector<PartSum> of_parts;
    for (const auto& [in, out, accumulate] : sums) {
      of_parts.push_back({in.unsqueeze(1), out.unsqueeze(0), accumulate ? 1. : 0.});
    }
    sum_parts(call, of_parts);
  }
  void make_flags(Call& call, const FlagSources& sources, const Tensor& flags) override {
    cuda::make_flags(call, sources, flags);
  }

 private:
  Gpu& gpu_;
};

class GpuRecurrence final : public Recurrence {
 public:
  explicit GpuRecurrence(Gpu& gpu) : gpu_(gpu) {}

  // Kernels read the weights where they lie, so there is nothing to keep but their type.
  FrozenWeights freeze(const Problem& /*problem*/, std::span<const Parameters> /*parameters*/,
                       const SharedValues& /*shared*/, DType matrices) override {
    return {.packing = {.dtype = matrices, .has_matrices = false}, .memory = nullptr};
  }
  bool wants_light_tape(const Problem& problem) const override {
    return repays_light_tape(task_of(problem), problem.is_ragged(), gpu_.limits());
  }
  std::unique_ptr<const RecurrencePlan> plan(const Problem& problem,
                                             const PlanChoice& choice) override {
    return plan_recurrence(gpu_, problem, choice);
  }
  int64_t revision() const override { return tuning_revision(); }

 private:
  Gpu& gpu_;
};

struct GpuBackend {
  explicit GpuBackend(Gpu& gpu) : toolbox(gpu), recurrence(gpu) {}
  GpuToolbox toolbox;
  GpuRecurrence recurrence;
};

}  // namespace

Gpu& gpu_of(const Call& call) { return static_cast<GpuToolbox&>(call.toolbox).gpu(); }

Backend backend_on(Gpu& gpu) {
  static auto* backends = new Memo<Gpu*, GpuBackend*>;
  GpuBackend& made = **backends->get(&gpu, [&] { return new GpuBackend(gpu); });
  return {made.toolbox, made.recurrence};
}

Backend backend(int device) { return backend_on(Gpu::get(device)); }

void synchronize(int device, Stream stream) { Gpu::get(device).synchronize(stream); }

}  // namespace rondo::cuda
