// Times whole calls on random data, with one pass of one layer held to each of its plans in turn.
#include <cmath>

#include "api/arguments.h"
#include "api/built_in.h"
#include "api/call.h"
#include "cuda/backend.h"
#include "rondo/model.h"

namespace rondo {
namespace {

class Trial {
 public:
  explicit Trial(const Workload& workload) : workload_(workload) {
    const Spec& spec = workload.spec;
    const DType dtype = dtype_of(workload.precision);
    Generator generator;
    const auto random = [&](const Dims& shape, DType type, double low, double high) {
      Tensor tensor = Tensor::empty(shape, type, workload.device);
      generator.uniform(tensor, low, high);
      return tensor;
    };
    weights_ = empty_weights(spec, dtype, workload.device);
    const double bound = 1 / std::sqrt(static_cast<double>(spec.hidden));
    for (LayerWeights& layer : weights_) {
      for (const WeightField& field : kWeightFields) {
        if (layer.*field.member) generator.uniform(layer.*field.member, -bound, bound);
      }
    }
    if (workload.weight_dtype) {
      model_.emplace(spec, weights_, workload.device,
                     ModelOptions{.weight_dtype = workload.weight_dtype});
    }
    x_ = random({workload.steps, workload.batch, spec.input}, dtype, -1, 1);
    options_.train = workload.train;
    options_.tf32 = workload.precision == Precision::tf32;
    if (spec.has_attention())
      options_.attention = random({workload.steps, workload.batch}, dtype, 0, 1);
    if (workload.masked) {
      options_.resets = Tensor::zeros({workload.steps, workload.batch}, DType::u8, workload.device);
    }
    out_ = forward(spec, weights_, x_, options_);
    if (workload.train) gradients_ = backward(spec, weights_, x_, out_, out_.y);
    synchronize(workload.device);
  }

  double time(bool is_backward, const PlanChoice& choice) {
    const WorkspaceAllocator allocator = [&](int64_t bytes) {
      if (workspace_.bytes() < bytes)
        workspace_ = Tensor::empty({bytes}, DType::u8, workload_.device);
      return workspace_;
    };
    options_.workspace = allocator;
    options_.plan = choice;
    return time_us(
        workload_.device,
        [&](Stream stream) {
          options_.stream = stream;
          if (model_ && !is_backward) return model_->forward_into(x_, out_, options_);
          if (!is_backward) return forward_into(workload_.spec, weights_, x_, out_, options_);
          backward_into(workload_.spec, weights_, x_, out_, out_.y, gradients_,
                        {.stream = stream, .workspace = allocator, .plan = choice});
        },
        true);
  }

 private:
  const Workload& workload_;
  Weights weights_;
  std::optional<Model> model_;
  Tensor x_, workspace_;
  ForwardOptions options_;
  Output out_;
  Gradients gradients_;
};

}  // namespace

std::vector<Plan> tune(const Workload& workload, const TuneOptions& options) {
  check_workload("tune", workload);
  if (!workload.device.is_cuda()) {
    fail("tune: the device is cpu, whose plan follows from its caches; tuning needs a GPU");
  }
  if (options.top < 0) fail("tune: top is {}; it must be positive, or 0 for all", options.top);
  backend_for(workload.device);
  Trial trial(workload);
  return cuda::tune(problems_of(workload), options, [&](Pass pass, const PlanChoice& choice) {
    return trial.time(pass == Pass::backward, choice);
  });
}

}  // namespace rondo
