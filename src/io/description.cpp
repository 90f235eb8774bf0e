#include "io/description.h"

#include "base/fail.h"
#include "base/text.h"
#include "io/bytes/file_limits.h"

namespace rondo::io {
namespace {

using Metadata = std::map<std::string, std::string>;

constexpr const char* kFormatKey = "rondo.format";
// A file takes the oldest version that can hold its layers. Version 2 adds int8, and the fields
// that alter a cell, which a reader of version 1 would pass over in silence.
constexpr const char* kFirstFormat = "1";
constexpr const char* kFormat = "2";
constexpr const char* kCountKey = "rondo.count";

constexpr std::array<std::pair<const char*, int64_t Spec::*>, 4> kSizes{{
    {"input", &Spec::input},
    {"hidden", &Spec::hidden},
    {"layers", &Spec::layers},
    {"projection", &Spec::projection},
}};

bool pytorch_has(const Spec& spec) {
  const bool cell = spec.cell == Cell::lstm || spec.cell == Cell::gru ||
                    spec.cell == Cell::rnn_tanh || spec.cell == Cell::rnn_relu;
  return cell && !spec.peephole && spec.leak == 0 && !spec.is_altered() &&
         (spec.direction == Direction::forward || spec.direction == Direction::concat);
}

std::string key_of(int64_t index, std::string_view field) {
  return fmt::format("rondo.{}.{}", index, field);
}

const std::string& value_of(const Metadata& metadata, const std::string& key) {
  const auto found = metadata.find(key);
  if (found == metadata.end()) fail("its metadata lacks {}", quote(key));
  return found->second;
}

int64_t count_described(const Metadata& metadata) {
  const auto format = metadata.find(kFormatKey);
  if (format == metadata.end()) return 0;
  if (format->second != kFirstFormat && format->second != kFormat) {
    fail(
        "it has rondo's format version {}; this rondo reads up to version {}, so it needs a newer "
        "one",
        quote(format->second), kFormat);
  }
  const int64_t count = parse_count(value_of(metadata, kCountKey), kCountKey);
  if (count > kMaxLayersInFile)
    fail("it claims {} layers; the limit is {}", count, kMaxLayersInFile);
  return count;
}

Description read_description(const Metadata& metadata, int64_t index) {
  const auto text = [&](const char* field) { return value_of(metadata, key_of(index, field)); };
  const auto flag = [&](const char* field) {
    return parse_bool(text(field), key_of(index, field));
  };
  Description layer{.name = text("name"), .prefix = text("prefix")};
  Spec& spec = layer.spec;
  spec.cell = parse_cell(printable(text("cell")));
  spec.direction = parse_direction(printable(text("direction")));
  for (const auto& [field, member] : kSizes) {
    spec.*member = parse_count(text(field), key_of(index, field));
  }
  spec.bias = flag("bias");
  spec.peephole = flag("peephole");
  layer.batch_first = flag("batch_first");
  spec.leak = parse_float(text("leak"), key_of(index, "leak"));
  if (metadata.contains(key_of(index, "activations"))) {
    const std::string names = text("activations");
    if (!names.empty()) spec.activations = GateFunctions::parse(split_text(names, ','));
    spec.clip = parse_float(text("clip"), key_of(index, "clip"));
    spec.input_forget = flag("input_forget");
  }
  layer.is_int8 = metadata.contains(key_of(index, "int8")) && flag("int8");
  validate(spec);
  return layer;
}

void validate_state(const Tensor& state, const char* name, const Spec& spec, int64_t width) {
  const int64_t rows = spec.layers * spec.directions();
  if (state && (!is_floating(state.dtype()) || state.rank() != 3 || state.size(0) != rows ||
                state.size(2) != width)) {
    fail("{} is {} {}; it needs floating-point [{}, batch, {}]", name, to_string(state.dtype()),
         to_string(state.shape()), rows, width);
  }
}

}  // namespace

void validate_fixed_inputs(const StoredLayer& layer) {
  if (layer.c0 && !layer.spec.has_cell_state()) fail("it has initial_c, which only an LSTM takes");
  validate_state(layer.h0, "initial_h", layer.spec, layer.spec.state_width());
  validate_state(layer.c0, "initial_c", layer.spec, layer.spec.hidden);
  const Tensor& lengths = layer.lengths;
  if (lengths && (is_floating(lengths.dtype()) || lengths.rank() != 1)) {
    fail("sequence_lens is {} {}; it needs integers [batch]", to_string(lengths.dtype()),
         to_string(lengths.shape()));
  }
}

std::string tensor_name(const Description& layer, int64_t index, const WeightField& field) {
  const int64_t directions = layer.spec.directions();
  return fmt::format("{}{}_l{}{}{}", layer.prefix, field.name, index / directions,
                     index % directions == 1 ? "_reverse" : "",
                     pytorch_has(layer.spec) && !layer.is_int8 ? "" : kOwnSuffix);
}

std::vector<Description> read_descriptions(const Metadata& metadata) {
  std::vector<Description> layers;
  const int64_t count = count_described(metadata);
  for (int64_t i = 0; i < count; ++i) layers.push_back(read_description(metadata, i));
  return layers;
}

void add_description(Metadata& metadata, const Description& layer) {
  const int64_t index = count_described(metadata);
  const auto set = [&](const char* field, const auto& value) {
    metadata[key_of(index, field)] = fmt::format("{}", value);
  };
  const Spec& spec = layer.spec;
  set("name", layer.name);
  set("prefix", layer.prefix);
  set("cell", to_string(spec.cell));
  set("direction", to_string(spec.direction));
  for (const auto& [field, member] : kSizes) set(field, spec.*member);
  set("bias", spec.bias);
  set("peephole", spec.peephole);
  set("leak", spec.leak);
  set("batch_first", layer.batch_first);
  metadata.try_emplace(kFormatKey, kFirstFormat);
  if (spec.is_altered()) {
    set("activations", joined(spec.activations.texts(), ","));
    set("clip", spec.clip);
    set("input_forget", spec.input_forget);
  }
  if (layer.is_int8) set("int8", true);
  if (spec.is_altered() || layer.is_int8) metadata[kFormatKey] = std::string(kFormat);
  metadata[kCountKey] = std::to_string(index + 1);
  // Loaders of PyTorch models look for this where there is any metadata.
  metadata.try_emplace("format", "pt");
}

}  // namespace rondo::io
