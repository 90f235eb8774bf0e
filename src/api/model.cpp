#include "api/model.h"

#include "api/arguments.h"
#include "api/call.h"
#include "rondo/ops.h"

namespace rondo {

Model::Model(const Spec& spec, Weights weights, Device device, const ModelOptions& options) {
  validate(spec, weights);
  const DType given = weights[0].weight_ih.dtype();
  const DType dtype = options.dtype.value_or(given == DType::f64 ? DType::f32 : given);
  const DType matrices = options.weight_dtype.value_or(dtype);
  if (dtype > DType::bf16 || matrices > DType::bf16) {
    fail("model: a type of {} is given; it must be f32, f16 or bf16",
         to_string(std::max(dtype, matrices)));
  }
  if (matrices != dtype && (device.is_cuda() || dtype != DType::f32)) {
    fail("model: weight_dtype {} under {} on {} is given; it needs f32 activations on the CPU",
         to_string(matrices), to_string(dtype), to_string(device));
  }
  auto frozen = std::make_shared<Frozen>();
  frozen->spec = spec;
  frozen->device = device;
  frozen->dtype = dtype;
  frozen->weights.resize(weights.size());
  for (size_t index = 0; index < weights.size(); ++index) {
    for (const WeightField& field : kWeightFields) {
      const Tensor& source = weights[index].*field.member;
      if (!source) continue;
      const bool is_matrix = std::string_view(field.name).starts_with("weight");
      Tensor& own = frozen->weights[index].*field.member;
      own = Tensor::empty(source.shape(), is_matrix || source.dtype() == dtype ? dtype : DType::f32,
                          device);
      copy(is_matrix ? source.to(matrices) : source, own);
    }
  }
  synchronize(device);
  weights.clear();  // If the caller has given them up, they are gone before packing takes as much
                    // again.
  ModelWeights& ready = frozen->ready;
  ready.parameters = parameters_of(spec, frozen->weights);
  ready.numbers = numbers_of(spec);
  ready.tf32 = options.tf32;
  ready.frozen =
      backend_for(device).recurrence.freeze(problem_of(spec, ready, dtype, device, 1),
                                            ready.parameters, {.numbers = ready.numbers}, matrices);
  frozen_ = std::move(frozen);
}

const Spec& Model::spec() const { return frozen_->spec; }
const Weights& Model::weights() const { return frozen_->weights; }
Device Model::device() const { return frozen_->device; }
DType Model::dtype() const { return frozen_->dtype; }

Output Model::forward(const Tensor& x, const ForwardOptions& options) const {
  check_forward(spec(), weights(), x, options);
  Output out = allocate_output(spec(), x, options);
  run_forward(spec(), frozen_->ready, x, out, options);
  return out;
}

void Model::forward_into(const Tensor& x, Output& out, const ForwardOptions& options) const {
  check_forward(spec(), weights(), x, options);
  check_output(spec(), x, out, options);
  run_forward(spec(), frozen_->ready, x, out, options);
}

}  // namespace rondo
