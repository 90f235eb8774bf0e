#include "model_file.h"

#include <fmt/core.h>

#include <filesystem>

#include "base/path.h"
#include "base/text.h"
#include "console.h"
#include "json.h"

namespace rondo::cli {
namespace {

constexpr std::string_view kRowFormat = "{:{}}  {:18}  {:>6}  {:>6}  {:>6}  {:9}  {}";

std::string weight_type(const StoredLayer& layer) {
  if (layer.is_int8) return to_string(DType::int8);
  if (layer.listed_dtype) return to_string(*layer.listed_dtype);
  return layer.weights.empty() ? "" : to_string(layer.weights[0].weight_hh.dtype());
}

std::string remarks(const StoredLayer& layer) {
  if (!layer.refusal.empty()) return "refused: " + layer.refusal;
  const Spec& spec = layer.spec;
  std::string text = weight_type(layer);
  if (!spec.bias) text += ", no bias";
  if (spec.projection > 0) text += fmt::format(", projection {}", spec.projection);
  if (spec.peephole) text += ", peepholes";
  if (spec.leak != 0) text += fmt::format(", leak {}", spec.leak);
  if (!spec.activations.empty()) text += ", activations " + joined(spec.activations.texts(), " ");
  if (spec.clip != 0) text += fmt::format(", clip {}", spec.clip);
  if (spec.input_forget) text += ", coupled gates";
  if (layer.batch_first) text += ", batch first";
  if (layer.h0 || layer.c0) text += ", fixed initial state";
  if (layer.lengths) text += ", fixed lengths";
  return text;
}

Json json_layer(const StoredLayer& layer) {
  const Spec& spec = layer.spec;
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  return {{"name", layer.name},
          {"cell", to_string(spec.cell)},
          {"input", spec.input},
          {"hidden", spec.hidden},
          {"layers", spec.layers},
          {"direction", to_string(spec.direction)},
          {"bias", spec.bias},
          {"projection", spec.projection},
          {"peephole", spec.peephole},
          {"leak", spec.leak},
          {"activations", spec.activations.texts()},
          {"clip", spec.clip},
          {"input_forget", spec.input_forget},
          {"dtype", or_null(weight_type(layer))},
          {"batch_first", layer.batch_first},
          {"fixed_state", layer.h0 || layer.c0},
          {"fixed_lengths", static_cast<bool>(layer.lengths)},
          {"notes", layer.notes},
          {"refusal", or_null(layer.refusal)}};
}

}  // namespace

std::vector<Option> LayerChoice::after(std::vector<Option> own) {
  own.push_back({"--layer", &layer, "The layer's name, as `rondo info MODEL` lists it"});
  own.push_back({"--cell", &cell, "The cell, where only shapes tell of it (such as rnn_relu)"});
  own.push_back({"--input", &inputs, "NAME=FILE: a value for an input of an ONNX graph"});
  own.push_back({"--ignore-extra-tensors", &ignore_extra_tensors,
                 "Take a module for a plain layer, whatever else it holds"});
  return own;
}

ReadOptions LayerChoice::read_options() const {
  ReadOptions options{.layer = layer, .ignore_extra_tensors = ignore_extra_tensors};
  if (!cell.empty()) options.cell = parse_cell(cell);
  for (const std::string& input : inputs) {
    const size_t equals = input.find('=');
    if (equals == std::string::npos)
      throw Error("--input is \"" + input + "\"; it needs NAME=FILE");
    options.inputs[input.substr(0, equals)] = read_array(input.substr(equals + 1));
  }
  return options;
}

Tensor read_array(const std::string& path) {
  return path.ends_with(".pb") ? read_onnx_tensor(path) : read_npy(path);
}

void refuse_overwrite(const std::string& output, const std::string& model) {
  std::error_code absent;
  if (std::filesystem::equivalent(path_of(output), path_of(model), absent)) {
    throw Error("\"" + output + "\" is the model itself; the output needs a file of its own");
  }
}

void note_assumptions(const StoredLayer& layer) {
  for (const std::string& text : layer.notes) note(fmt::format("{}: {}", layer.name, text));
}

void print_layers(std::span<const StoredLayer> layers, bool json) {
  if (json) {
    Json list = Json::array();
    for (const StoredLayer& layer : layers) list.push_back(json_layer(layer));
    print_json(list);
    return;
  }
  size_t width = 4;
  for (const StoredLayer& layer : layers) width = std::max(width, layer.name.size());
  print(fmt::format(kRowFormat, "name", width, "cell", "input", "hidden", "layers", "direction",
                    "weights"));
  for (const StoredLayer& layer : layers) {
    const Spec& spec = layer.spec;
    print(fmt::format(kRowFormat, layer.name, width, to_string(spec.cell), spec.input, spec.hidden,
                      spec.layers, to_string(spec.direction), remarks(layer)));
  }
}

}  // namespace rondo::cli
