#include "api/model.h"

#include "api/arguments.h"
#include "api/call.h"
#include "base/quantize.h"
#include "rondo/ops.h"

namespace rondo {

namespace {

bool is_matrix(const WeightField& field) {
  return std::string_view(field.name).starts_with("weight");
}

void check_types(DType dtype, DType matrices, Device device) {
  if (dtype > DType::bf16)
    fail("model: a type of {} is given; it must be f32, f16 or bf16", to_string(dtype));
  if (matrices > DType::bf16 && matrices != DType::int8) {
    fail("model: a weight_dtype of {} is given; it must be f32, f16, bf16 or int8",
         to_string(matrices));
  }
  const bool fits =
      device.is_cuda() ? matrices == DType::int8 && dtype != DType::bf16 : dtype == DType::f32;
  if (matrices == dtype || fits) return;
  fail("model: weight_dtype {} under {} on {} is given; it needs f32 activations on the CPU{}",
       to_string(matrices), to_string(dtype), to_string(device),
       matrices == DType::int8 ? ", or f32 or f16 on a GPU" : "");
}

Tensor rounded(const Tensor& matrix, DType dtype) {
  if (dtype != DType::int8) return matrix.to(dtype);
  Tensor own = Tensor::empty(matrix.shape());
  copy(matrix, own);
  synchronize(matrix.device());
  round_to_int8(own);
  return own;
}

template <class Make>
Weights with_matrices(Weights weights, const Make& make) {
  for (LayerWeights& layer : weights) {
    for (const WeightField& field : kWeightFields) {
      Tensor& tensor = layer.*field.member;
      if (tensor && is_matrix(field)) tensor = make(tensor.shape());
    }
  }
  return weights;
}

}  // namespace

Model::Model(const Spec& spec, Weights weights, Device device, const ModelOptions& options) {
  validate(spec, weights);
  const DType given = weights[0].weight_ih.dtype();
  const bool is_widened = given == DType::f64 || (options.weight_dtype == DType::int8 &&
                                                  (!device.is_cuda() || given == DType::bf16));
  const DType dtype = options.dtype.value_or(is_widened ? DType::f32 : given);
  const DType matrices = options.weight_dtype.value_or(dtype);
  check_types(dtype, matrices, device);
  auto frozen = std::make_shared<Frozen>();
  frozen->spec = spec;
  frozen->device = device;
  frozen->dtype = dtype;
  frozen->weight_dtype = matrices;
  frozen->weights.resize(weights.size());
  for (size_t index = 0; index < weights.size(); ++index) {
    for (const WeightField& field : kWeightFields) {
      const Tensor& source = weights[index].*field.member;
      if (!source) continue;
      Tensor& own = frozen->weights[index].*field.member;
      own = Tensor::empty(source.shape(),
                          is_matrix(field) || source.dtype() == dtype ? dtype : DType::f32, device);
      copy(is_matrix(field) ? rounded(source, matrices) : source, own);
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
  if (frozen->keeps_only_packed()) {
    frozen->weights = with_matrices(
        frozen->weights, [](const Dims& shape) { return Tensor::zeros({}).expand(shape); });
    ready.parameters = parameters_of(spec, frozen->weights);
  }
  frozen_ = std::move(frozen);
}

const Spec& Model::spec() const { return frozen_->spec; }
Device Model::device() const { return frozen_->device; }
DType Model::dtype() const { return frozen_->dtype; }
DType Model::weight_dtype() const { return frozen_->weight_dtype; }

const Weights& Model::weights() const {
  const Frozen& frozen = *frozen_;
  if (!frozen.keeps_only_packed()) return frozen.weights;
  std::call_once(frozen.unpacking, [&] {
    frozen.unpacked =
        with_matrices(frozen.weights, [](const Dims& shape) { return Tensor::empty(shape); });
    backend_for(device()).recurrence.unpack(problem_of(spec(), frozen.ready, dtype(), device(), 1),
                                            frozen.ready.frozen.memory.get(),
                                            parameters_of(spec(), frozen.unpacked));
  });
  return frozen.unpacked;
}

Output Model::forward(const Tensor& x, const ForwardOptions& options) const {
  check_forward(spec(), frozen_->weights, x, options);
  Output out = allocate_output(spec(), x, options);
  run_forward(spec(), frozen_->ready, x, out, options);
  return out;
}

void Model::forward_into(const Tensor& x, Output& out, const ForwardOptions& options) const {
  check_forward(spec(), frozen_->weights, x, options);
  check_output(spec(), x, out, options);
  run_forward(spec(), frozen_->ready, x, out, options);
}

}  // namespace rondo
