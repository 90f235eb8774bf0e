// Saves layers as safetensors.
#include "base/fail.h"
#include "base/quantize.h"
#include "base/text.h"
#include "io/description.h"
#include "io/safetensors.h"

namespace rondo {
namespace io {
namespace {

void add_under(TensorFile& file, const StoredLayer& layer, const std::string& prefix) {
  if (!layer.refusal.empty()) fail("layer {}: {}", quote(layer.name), layer.refusal);
  validate(layer.spec, layer.weights);
  validate_fixed_inputs(layer);
  const Description description{layer.name, prefix, layer.spec, layer.batch_first, layer.is_int8};
  std::map<std::string, StoredForm> forms;
  NamedTensors tensors;
  for (int64_t i = 0; i < std::ssize(layer.weights); ++i) {
    for (const WeightField& field : kWeightFields) {
      const Dims shape = weight_shape(layer.spec, i / layer.spec.directions(), field);
      if (shape.size() == 0) continue;
      // PyTorch needs both biases or neither, so a missing one is saved as zeros.
      const Tensor& given = layer.weights[i].*field.member;
      const std::string name = tensor_name(description, i, field);
      Tensor& tensor = tensors[name];
      tensor = given ? given : Tensor::zeros(shape, layer.weights[i].weight_hh.dtype());
      if (!layer.is_int8) continue;
      tensor = tensor.to(Device::cpu()).to(DType::f32).contiguous();
      if (!name.substr(prefix.size()).starts_with("weight")) continue;
      const Quantized matrix = quantized(tensor);
      tensor = matrix.values;
      tensors[name + std::string(kScalesSuffix)] = matrix.scales;
      forms[name] = {.type = "I8", .shape = {shape[0], shape[1]}};
    }
  }
  for (const FixedInput& fixed : kFixedInputs) {
    if (const Tensor& tensor = layer.*fixed.member) {
      tensors[fmt::format("{}{}{}", prefix, fixed.name, kOwnSuffix)] = tensor;
    }
  }
  // Another layer under this prefix is a clash whether or not its names end in `kOwnSuffix`, so
  // only the start of the name is compared.
  const std::string weights_start = prefix + "weight_ih";
  const auto next = file.tensors.lower_bound(weights_start);
  if (next != file.tensors.end() && next->first.starts_with(weights_start)) {
    fail("the file already has a layer {}", quote(layer.name));
  }
  for (const auto& [name, tensor] : tensors) {
    if (file.tensors.contains(name)) fail("the file already has a tensor {}", quote(name));
  }
  add_description(file.metadata, description);
  file.tensors.merge(tensors);
  file.stored_forms.merge(forms);
}

std::string prefix_of(const StoredLayer& layer) {
  return layer.name.empty() ? "" : layer.name + ".";
}

}  // namespace
}  // namespace io

void add_layer(TensorFile& file, const StoredLayer& layer) {
  try {
    io::add_under(file, layer, io::prefix_of(layer));
  } catch (...) {
    io::rethrow_for("add_layer", "");
  }
}

void save(const std::string& path, std::span<const StoredLayer> layers) {
  try {
    if (layers.empty()) fail("no layer is given");
    TensorFile file;
    for (const StoredLayer& layer : layers) {
      io::add_under(file, layer, layers.size() == 1 ? "" : io::prefix_of(layer));
    }
    io::write_tensor_file(path, file);
  } catch (...) {
    io::rethrow_for("save", path);
  }
}

void save(const std::string& path, const Spec& spec, const Weights& weights) {
  save(path, std::array{StoredLayer{.spec = spec, .weights = weights}});
}

void save(const std::string& path, const Model& model) {
  save(path, std::array{StoredLayer{.spec = model.spec(),
                                    .weights = model.weights(),
                                    .is_int8 = model.weight_dtype() == DType::int8}});
}

}  // namespace rondo
