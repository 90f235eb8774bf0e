#include "rondo/spec.h"

#include <cmath>

#include "api/altered_cell.h"
#include "api/built_in.h"
#include "base/fail.h"
#include "base/limits.h"

namespace rondo {
namespace {

void require_range(const char* name, int64_t value, int64_t least, int64_t most) {
  if (value < least || value > most) {
    fail("spec: {} is {}; it must be from {} to {}", name, value, least, most);
  }
}

bool is_bias(const WeightField& field) {
  return field.member == &LayerWeights::bias_ih || field.member == &LayerWeights::bias_hh;
}

void validate_field(const Spec& spec, int64_t index, const WeightField& field, const Tensor& tensor,
                    const Tensor& first) {
  const int64_t layer = index / spec.directions();
  const Dims shape = weight_shape(spec, layer, field);
  const auto name = [&] {
    return fmt::format("{} of layer {}{}", field.name, layer,
                       index % spec.directions() == 1 ? ", reversed," : "");
  };
  if (!tensor) {
    if (shape.size() == 0 || is_bias(field)) return;
    fail("weights: {} is absent; the spec needs {}", name(), to_string(shape));
  }
  if (shape.size() == 0) fail("weights: {} is given, but the spec has no such tensor", name());
  if (tensor.shape() != shape) {
    fail("weights: {} has shape {}; the spec needs {}", name(), to_string(tensor.shape()),
         to_string(shape));
  }
  if (tensor.device() != first.device()) {
    fail("weights: {} is on {}; the others are on {}", name(), to_string(tensor.device()),
         to_string(first.device()));
  }
  const bool may_be_f32 = is_bias(field) || field.member == &LayerWeights::peephole;
  if (!is_floating(tensor.dtype())) {
    fail("weights: {} is {}; it needs a floating type", name(), to_string(tensor.dtype()));
  }
  if (tensor.dtype() != first.dtype() && !(may_be_f32 && tensor.dtype() == DType::f32)) {
    fail("weights: {} is {}; the others are {}", name(), to_string(tensor.dtype()),
         to_string(first.dtype()));
  }
}

}  // namespace

int64_t Spec::gates() const { return cell_type(*this).declaration.projected_gates(); }
bool Spec::has_cell_state() const { return cell_type(*this).declaration.states.size > cells::kC; }
bool Spec::has_attention() const {
  return cell_type(*this).declaration.inputs.size > cells::kAttention;
}

Dims weight_shape(const Spec& spec, int64_t layer, const WeightField& field) {
  const int64_t rows = spec.gates() * spec.hidden;
  if (field.member == &LayerWeights::weight_ih) return {rows, spec.input_width(layer)};
  if (field.member == &LayerWeights::weight_hh) return {rows, spec.state_width()};
  if (is_bias(field) && spec.bias) return {rows};
  if (field.member == &LayerWeights::weight_hr && spec.projection > 0) {
    return {spec.projection, spec.hidden};
  }
  if (field.member == &LayerWeights::peephole && spec.peephole) {
    return {cell_type(spec).declaration.learned_gates(cells::kPeephole).gates, spec.hidden};
  }
  return {};
}

void validate(const Spec& spec) {
  require_range("input", spec.input, 1, limits::kWidth);
  require_range("hidden", spec.hidden, 1, limits::kWidth);
  require_range("projection", spec.projection, 0, limits::kWidth);
  require_range("layers", spec.layers, 1, limits::kLayers);
  require_range("direction", static_cast<int>(spec.direction), 0, static_cast<int>(Direction::sum));
  const cells::Declaration& cell = cell_type(spec).declaration;
  if ((spec.peephole && cell.sources() <= cells::kPeephole) ||
      (spec.projection > 0 && cell.matrices.size <= cells::kWeightHr)) {
    fail("spec: {} has no {}; only lstm does", to_string(spec.cell),
         spec.peephole ? "peepholes" : "projection");
  }
  if (spec.leak != 0 && spec.cell != Cell::rnn_relu) {
    fail("spec: {} has no leak; only rnn_relu does", to_string(spec.cell));
  }
  if (!std::isfinite(spec.leak) || spec.leak < 0) {
    fail("spec: leak is {}; it must be finite and not negative", spec.leak);
  }
  if (spec.is_altered()) check_alterations(spec);
}

void validate(const Spec& spec, const Weights& weights) {
  validate(spec);
  const int64_t count = spec.layers * spec.directions();
  if (std::ssize(weights) != count) {
    fail("weights: {} sets are given; the spec needs {} (layers x directions)", weights.size(),
         count);
  }
  for (int64_t index = 0; index < count; ++index) {
    for (const WeightField& field : kWeightFields) {
      validate_field(spec, index, field, weights[index].*field.member, weights[0].weight_ih);
    }
  }
}

}  // namespace rondo
