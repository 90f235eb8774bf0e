// Finds layers in safetensors: by rondo's description, or else by PyTorch's names and shapes.
#include <set>

#include "base/fail.h"
#include "base/quantize.h"
#include "base/text.h"
#include "io/description.h"
#include "io/found_layer.h"
#include "io/shards.h"

namespace rondo::io {
namespace {

using Names = std::vector<std::string_view>;

/// Some cells keep one bias, where PyTorch's have two that they add up.
constexpr WeightField kSummedBias{"bias", &LayerWeights::bias_ih};

/// The tensors under one prefix, and which of them the layer has used.
class Module {
 public:
  /// A `step_cell` is an `LSTMCell` or the like, whose names lack "_l0".
  Module(const Safetensors& file, std::string prefix, bool step_cell, Reading reading)
      : file_(file), prefix_(std::move(prefix)), step_cell_(step_cell), reading_(reading) {}

  /// Reads the spec off the names and shapes.
  Spec infer_spec(std::optional<Cell> wanted, std::vector<std::string>& notes) {
    const Dims input = matrix("weight_ih");
    const Dims recurrent = matrix("weight_hh");
    Spec spec{.input = input[1], .hidden = recurrent[1]};
    if (has("weight_hr")) {
      spec.projection = matrix("weight_hr")[0];
      spec.hidden = matrix("weight_hr")[1];
    }
    spec.bias = has("bias_ih") || has("bias_hh");
    if (!step_cell_) {
      while (find(fmt::format("{}weight_ih_l{}", prefix_, spec.layers)) != nullptr) ++spec.layers;
      if (find(prefix_ + "weight_ih_l0_reverse") != nullptr) spec.direction = Direction::concat;
    }
    const int64_t gates = recurrent[0] % spec.hidden == 0 ? recurrent[0] / spec.hidden : 0;
    if (gates != 1 && gates != 3 && gates != 4) {
      refuse_layer("{} has shape {}; an RNN, a GRU and an LSTM have 1, 3 and 4 times {} rows",
                   quote(first_name("weight_hh")), to_string(recurrent), spec.hidden);
    }
    const Safetensors::Entry* summed = find(first_name(kSummedBias.name));
    // A bias of another size, in a file without prefixes, belongs to another part of the model.
    sums_biases_ = !spec.bias && summed != nullptr &&
                   (!prefix_.empty() || summed->shape == std::vector{recurrent[0]});
    spec.bias |= sums_biases_;
    if (sums_biases_ && gates == 3) {
      notes.emplace_back(
          "it has one bias, which is added to the input's product, outside the reset gate");
    }
    spec.cell = gates == 4 ? Cell::lstm : gates == 3 ? Cell::gru : Cell::rnn_tanh;
    if (wanted && Spec{.cell = *wanted}.gates() == gates) {
      spec.cell = *wanted;
    } else if (gates == 1) {
      notes.emplace_back(
          "the file does not give the nonlinearity, so it is PyTorch's default, tanh; for ReLU, "
          "set the cell to rnn_relu");
    }
    return spec;
  }

  /// `named_as` is the spec that decides the tensors' names.
  void read_weights(StoredLayer& layer, const Spec& named_as, bool described) {
    const Spec& spec = layer.spec;
    for (int64_t i = 0; i < spec.layers * spec.directions(); ++i) {
      LayerWeights& weights = layer.weights.emplace_back();
      for (const WeightField& field : kWeightFields) {
        const Dims shape = weight_shape(spec, i / spec.directions(), field);
        if (shape.size() == 0) continue;
        const WeightField& stored =
            sums_biases_ && field.member == kSummedBias.member ? kSummedBias : field;
        const std::string name =
            step_cell_
                ? prefix_ + stored.name
                : tensor_name({.prefix = prefix_, .spec = named_as, .is_int8 = layer.is_int8}, i,
                              stored);
        // Only a file of unknown origin may have one bias for the two.
        const bool optional = !described && shape.size() == 1 && !has(stored.name);
        const bool is_int8 = layer.is_int8 && std::string_view(field.name).starts_with("weight");
        if (!optional) weights.*field.member = is_int8 ? take_int8(name, shape) : take(name, shape);
      }
    }
  }

  void read_fixed_inputs(StoredLayer& layer) const {
    for (const FixedInput& fixed : kFixedInputs) {
      const std::string name = fmt::format("{}{}{}", prefix_, fixed.name, kOwnSuffix);
      if (find(name) != nullptr) layer.*fixed.member = entry(name).read();
    }
  }

  /// A weight that was not used would change the result: a pruning mask, a layer after a gap.
  void refuse_unused_weights() const {
    for (const WeightField& field : kWeightFields) {
      const std::string start = prefix_ + field.name;
      for (auto next = file_.entries().lower_bound(start); starts(next, start); ++next) {
        if (used_.contains(next->first)) continue;
        refuse_layer("tensor {} has no place in it{}", quote(next->first), kReparametrised);
      }
    }
  }

  /// A cell with more parts than PyTorch's has them among the module's `tensors`. So has a module
  /// that is a plain layer and more, and only names and shapes tell the two apart.
  void judge_other_tensors(const Names& tensors, bool ignore, StoredLayer& layer) const {
    std::vector<std::string> others;
    for (const std::string_view view : tensors) {
      const std::string name(view);
      if (used_.contains(name)) continue;
      if (!ignore && may_be_part_of_cell(name, layer.spec)) {
        refuse_layer(
            "it also holds {}, which looks like a part of its cell that a plain {} lacks, such as "
            "a "
            "norm or a learned state. If it is not, set ignore_extra_tensors "
            "(--ignore-extra-tensors on the command line)",
            quote(name), to_string(layer.spec.cell));
      }
      others.push_back(quote(name));
    }
    if (others.empty()) return;
    layer.notes.push_back(fmt::format(
        "the module also holds {}, which a plain layer does not apply", list_of(others)));
  }

 private:
  static constexpr std::string_view kReparametrised =
      "; if the module was pruned or weight-normalised, remove that before saving it";

  /// A cell's further parts are named like its weights, or have a value for each unit.
  bool may_be_part_of_cell(const std::string& name, const Spec& spec) const {
    const std::string_view own = std::string_view(name).substr(prefix_.size());
    for (const WeightField& field : kWeightFields) {
      if (own.find(field.name) != std::string_view::npos) return true;
    }
    if (own.starts_with("weight_") || own.starts_with("bias_")) return true;
    const Safetensors::Entry& tensor = *find(name);
    if (!tensor.data) return true;  // Its shard is missing, so its shape is unknown.
    if (name.ends_with(".weight") || name.ends_with(".bias")) {
      const Safetensors::Entry* weight = find(name.substr(0, name.rfind('.')) + ".weight");
      // These are a linear layer, an embedding or a convolution.
      if (weight != nullptr && weight->shape.size() > 1) return false;
    }
    const std::vector<int64_t>& shape = tensor.shape;
    // Peepholes have a row for each gate at most, and states one for each layer and direction.
    const int64_t most_rows = std::max(spec.gates(), spec.layers * spec.directions());
    if (shape.empty() || (shape.size() == 2 && shape[0] > most_rows)) return false;
    const int64_t width = shape.back();
    return width == spec.state_width() ||
           (width > 0 && width % spec.hidden == 0 && width / spec.hidden <= spec.gates());
  }

  bool starts(Safetensors::Entries::const_iterator place, const std::string& start) const {
    return place != file_.entries().end() && place->first.starts_with(start);
  }
  const Safetensors::Entry* find(const std::string& name) const {
    const auto found = file_.entries().find(name);
    return found == file_.entries().end() ? nullptr : &found->second;
  }
  std::string first_name(const char* field) const {
    return prefix_ + field + (step_cell_ ? "" : "_l0");
  }
  bool has(const char* field) const { return find(first_name(field)) != nullptr; }

  const Safetensors::Entry& entry(const std::string& name) const {
    const Safetensors::Entry* found = find(name);
    if (found == nullptr) refuse_layer("tensor {} is missing{}", quote(name), kReparametrised);
    if (const std::string why = found->why_unreadable(); !why.empty()) {
      refuse_layer("tensor {} {}", quote(name), why);
    }
    return *found;
  }

  Dims matrix(const char* field) const {
    const Dims shape = entry(first_name(field)).shape;
    if (shape.size() != 2 || shape[0] == 0 || shape[1] == 0) {
      refuse_layer("tensor {} has shape {}; it needs a matrix with at least one element",
                   quote(first_name(field)), to_string(shape));
    }
    return shape;
  }

  const Safetensors::Entry& shaped_entry(const std::string& name, const Dims& shape) const {
    const Safetensors::Entry& found = entry(name);
    if (Dims(found.shape) != shape) {
      refuse_layer("tensor {} has shape {}; it needs {}", quote(name), to_string(found.shape),
                   to_string(shape));
    }
    return found;
  }

  Tensor take_int8(const std::string& name, const Dims& shape) {
    const Safetensors::Entry& values = shaped_entry(name, shape);
    if (values.dtype != "I8")
      refuse_layer("tensor {} is {}; it needs I8", quote(name), values.dtype);
    used_.insert(name);
    const Tensor scales = take(name + std::string(kScalesSuffix), {shape[0]});
    if (reading_ == Reading::shapes) return placeholder(shape, DType::f32);
    return dequantized({values.read(), scales.to(DType::f32)});
  }

  Tensor take(const std::string& name, const Dims& shape) {
    const Safetensors::Entry& found = shaped_entry(name, shape);
    const DType dtype = find_type(&ElementType::safetensors, found.dtype)->dtype;
    if (!is_floating(dtype)) {
      refuse_layer(
          "tensor {} is {}; rondo reads floating-point weights, or quantised ones that it wrote "
          "itself",
          quote(name), found.dtype);
    }
    used_.insert(name);
    return reading_ == Reading::values ? found.read() : placeholder(shape, dtype);
  }

  const Safetensors& file_;
  std::string prefix_;
  bool step_cell_;
  Reading reading_;
  bool sums_biases_ = false;
  std::set<std::string> used_;
};

/// Each prefix of PyTorch's first matrices, and whether it belongs to a step cell.
std::map<std::string, bool> find_prefixes(const Safetensors& file) {
  std::map<std::string, bool> prefixes;
  for (const auto& [name, entry] : file.entries()) {
    for (const std::string_view end : {"weight_ih", "weight_hh", "weight_ih_l0", "weight_hh_l0"}) {
      if (!name.ends_with(end)) continue;
      prefixes.emplace(name.substr(0, name.size() - end.size()), !end.ends_with("_l0"));
    }
  }
  return prefixes;
}

/// The tensors of each module: those under its prefix, less those of the modules inside it.
std::map<std::string_view, Names> tensors_by_prefix(const Safetensors& file,
                                                    const std::set<std::string>& prefixes) {
  std::map<std::string_view, std::string_view> owners;
  // A prefix sorts before the longer ones that start with it, so the longest has the last word.
  for (const std::string& prefix : prefixes) {
    for (auto next = file.entries().lower_bound(prefix);
         next != file.entries().end() && next->first.starts_with(prefix); ++next) {
      owners[next->first] = prefix;
    }
  }
  std::map<std::string_view, Names> tensors;
  for (const auto& [name, prefix] : owners) tensors[prefix].push_back(name);
  return tensors;
}

FoundLayer described_layer(const std::shared_ptr<const Safetensors>& file,
                           const Description& description, Reading reading) {
  return {description.name, [=](StoredLayer& layer) {
            layer.spec = description.spec;
            layer.batch_first = description.batch_first;
            layer.is_int8 = description.is_int8;
            Module module(*file, description.prefix, false, reading);
            module.read_weights(layer, layer.spec, true);
            module.refuse_unused_weights();
            module.read_fixed_inputs(layer);
          }};
}

FoundLayer pytorch_layer(const std::shared_ptr<const Safetensors>& file, const std::string& prefix,
                         bool step_cell, const Names& tensors, const ReadOptions& options,
                         Reading reading) {
  const std::string name = prefix.substr(0, prefix.find_last_not_of("./_") + 1);
  return {name, [=, &options](StoredLayer& layer) {
            Module module(*file, prefix, step_cell, reading);
            layer.spec = module.infer_spec(options.cell, layer.notes);
            validate(layer.spec);
            module.read_weights(layer, {.direction = layer.spec.direction}, false);
            module.refuse_unused_weights();
            module.judge_other_tensors(tensors, options.ignore_extra_tensors, layer);
          }};
}

}  // namespace

std::vector<FoundLayer> find_safetensors_layers(const Source& source, const ReadOptions& options,
                                                Reading reading) {
  if (!options.inputs.empty()) fail("inputs are given, which only an ONNX graph takes");
  const auto file = std::make_shared<const Safetensors>(open_checkpoint(source));
  std::vector<FoundLayer> layers;
  std::set<std::string> described;
  for (const Description& description : read_descriptions(file->metadata())) {
    if (!described.insert(description.prefix).second) {
      fail("it describes the tensors under {} twice", quote(description.prefix));
    }
    layers.push_back(described_layer(file, description, reading));
  }
  const std::map<std::string, bool> modules = find_prefixes(*file);
  std::set<std::string> prefixes = described;
  for (const auto& [prefix, step_cell] : modules) prefixes.insert(prefix);
  std::map<std::string_view, Names> tensors = tensors_by_prefix(*file, prefixes);
  for (const auto& [prefix, step_cell] : modules) {
    if (described.contains(prefix)) continue;
    layers.push_back(pytorch_layer(file, prefix, step_cell, tensors[prefix], options, reading));
  }
  if (layers.empty()) {
    fail(
        "it has no recurrent layer: no name ends in weight_ih or weight_ih_l0, as PyTorch's do. "
        "It holds {}",
        list_keys(file->entries()));
  }
  return layers;
}

}  // namespace rondo::io
