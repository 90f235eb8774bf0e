// Finds the layer that is asked for in a safetensors or ONNX file, and reads it.
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "io/bytes/file_limits.h"
#include "io/bytes/signature.h"
#include "io/description.h"
#include "io/found_layer.h"
#include "io/shards.h"

namespace rondo {
namespace io {
namespace {

/// Gives every layer a name of its own that can be typed.
void settle_names(std::vector<FoundLayer>& layers) {
  std::map<std::string, int64_t> uses;
  for (FoundLayer& layer : layers) {
    const std::string base = layer.name.empty() ? "rnn" : printable(layer.name);
    layer.name = base;
    while (!uses.emplace(layer.name, 1).second) {
      layer.name = fmt::format("{}#{}", base, ++uses[base]);
    }
  }
}

std::string list_names(const std::vector<FoundLayer>& layers) {
  std::vector<std::string> names;
  names.reserve(layers.size());
  for (const FoundLayer& layer : layers) names.push_back(quote(layer.name));
  return list_of(names);
}

/// Whether the file is for the reader of safetensors, or else of ONNX. Throws if it is for neither.
bool holds_named_tensors(const Source& source) {
  if (looks_like_index(source)) return true;
  if (const std::string foreign = describe_foreign_file(source); !foreign.empty()) {
    throw Error(foreign);
  }
  // The contents tell the format. Where they are too damaged for that, the file's name does, so
  // that the error speaks of the right format.
  return looks_like_safetensors(source) ||
         (source.path().ends_with(".safetensors") && source.text(0, 1) != "\x08");
}

std::vector<FoundLayer> find_layers(const Source& source, const ReadOptions& options,
                                    Reading reading) {
  std::vector<FoundLayer> layers = holds_named_tensors(source)
                                       ? find_safetensors_layers(source, options, reading)
                                       : find_onnx_layers(source, options, reading);
  if (std::ssize(layers) > kMaxLayersInFile) {
    fail("it has {} recurrent layers; the limit is {}", layers.size(), kMaxLayersInFile);
  }
  settle_names(layers);
  if (options.layer.empty()) return layers;
  for (const FoundLayer& layer : layers) {
    if (layer.name == options.layer) return {layer};
  }
  fail("it has no layer {}; it holds {}", quote(options.layer), list_names(layers));
}

/// For weights of mixed types, which a layer cannot have, returns one that holds them all.
std::optional<DType> type_to_widen_to(const Weights& weights) {
  std::set<DType> types;
  for (const LayerWeights& layer : weights) {
    for (const WeightField& field : kWeightFields) {
      const Tensor& tensor = layer.*field.member;
      const bool may_be_f32 = !std::string_view(field.name).starts_with("weight");
      if (tensor && !(may_be_f32 && tensor.dtype() == DType::f32)) types.insert(tensor.dtype());
    }
  }
  if (types.size() == 1) return std::nullopt;
  return types.contains(DType::f64) ? DType::f64 : DType::f32;
}

void widen(Weights& weights, DType widest) {
  for (LayerWeights& layer : weights) {
    for (const WeightField& field : kWeightFields) {
      if (Tensor& tensor = layer.*field.member) tensor = tensor.to(widest);
    }
  }
}

StoredLayer read_found(const FoundLayer& found, const ReadOptions& options, Reading reading) {
  StoredLayer layer{.name = found.name};
  try {
    found.read(layer);
    if (options.cell && *options.cell != layer.spec.cell) {
      refuse_layer("its cell is {}, not {}", to_string(layer.spec.cell), to_string(*options.cell));
    }
    const std::optional<DType> widest = type_to_widen_to(layer.weights);
    if (reading == Reading::shapes) {
      layer.listed_dtype =
          layer.is_int8 ? DType::int8 : widest.value_or(layer.weights[0].weight_hh.dtype());
      layer.weights.clear();
    } else {
      if (widest) widen(layer.weights, *widest);
      validate(layer.spec, layer.weights);
    }
    validate_fixed_inputs(layer);
  } catch (const Refusal& refusal) {
    return {.name = layer.name, .spec = layer.spec, .refusal = refusal.what()};
  } catch (const Error& error) {
    fail("layer {}: {}", quote(layer.name), error.what());
  }
  return layer;
}

template <Reading reading>
std::vector<StoredLayer> read_all(const Source& source, const ReadOptions& options) {
  std::vector<StoredLayer> layers;
  for (const FoundLayer& found : find_layers(source, options, reading)) {
    layers.push_back(read_found(found, options, reading));
  }
  return layers;
}

StoredLayer read_one(const Source& source, const ReadOptions& options) {
  const std::vector<FoundLayer> found = find_layers(source, options, Reading::values);
  if (found.size() > 1) {
    fail(
        "it holds {} recurrent layers, and rondo is not a graph runtime: it runs one at a time. "
        "Name the layer (--layer on the command line): {}",
        found.size(), list_names(found));
  }
  StoredLayer layer = read_found(found[0], options, Reading::values);
  if (!layer.refusal.empty()) fail("layer {}: {}", quote(layer.name), layer.refusal);
  return layer;
}

template <class File>
Model load_model(const File& file, Device device, const ReadOptions& read, ModelOptions model) {
  StoredLayer layer = read_with("load", file, [&](const Source& source) {
    StoredLayer one = read_one(source, read);
    for (const FixedInput& fixed : kFixedInputs) {
      if (!(one.*fixed.member)) continue;
      fail(
          "layer {} has a fixed {}, which a Model does not hold; read_layer returns it with the "
          "weights",
          quote(one.name), fixed.name);
    }
    return one;
  });
  const DType dtype = model.dtype.value_or(DType::f32);
  const bool takes_int8 = dtype == DType::f32 || (dtype == DType::f16 && device.is_cuda());
  if (layer.is_int8 && takes_int8 && !model.weight_dtype) model.weight_dtype = DType::int8;
  return {layer.spec, std::move(layer.weights), device, model};
}

template <class File, class Read>
auto read_from(const File& file, const ReadOptions& options, Read read) {
  return read_with("load", file, [&](const Source& source) { return read(source, options); });
}

}  // namespace
}  // namespace io

Model load(const std::string& path, Device device, const ReadOptions& read,
           const ModelOptions& model) {
  return io::load_model(path, device, read, model);
}

Model load(Bytes file, Device device, const ReadOptions& read, const ModelOptions& model) {
  return io::load_model(file, device, read, model);
}

StoredLayer read_layer(const std::string& path, const ReadOptions& options) {
  return io::read_from(path, options, io::read_one);
}

StoredLayer read_layer(Bytes file, const ReadOptions& options) {
  return io::read_from(file, options, io::read_one);
}

std::vector<StoredLayer> read_layers(const std::string& path, const ReadOptions& options) {
  return io::read_from(path, options, io::read_all<io::Reading::values>);
}

std::vector<StoredLayer> read_layers(Bytes file, const ReadOptions& options) {
  return io::read_from(file, options, io::read_all<io::Reading::values>);
}

std::vector<StoredLayer> list_layers(const std::string& path, const ReadOptions& options) {
  return io::read_from(path, options, io::read_all<io::Reading::shapes>);
}

}  // namespace rondo
