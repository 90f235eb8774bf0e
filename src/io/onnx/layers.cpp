// Turns the LSTM, GRU and RNN nodes of an ONNX model into layers.
#include "base/fail.h"
#include "base/text.h"
#include "io/found_layer.h"
#include "io/onnx/attributes.h"
#include "io/onnx/folder.h"
#include "rondo/layout.h"
#include "rondo/ops.h"

namespace rondo::io {
namespace onnx {
namespace {

/// The inputs of a quantised LSTM node. A plain one ends after the peepholes, and GRU and RNN nodes
/// after the state.
enum Input : uint8_t {
  kX,
  kW,
  kR,
  kB,
  kLengths,
  kState,
  kCellState,
  kPeephole,
  kWScale,
  kWZero,
  kRScale,
  kRZero
};
constexpr std::array<const char*, 12> kInputNames{
    "X",         "W",           "R", "B",       "sequence_lens",
    "initial_h", "initial_c",   "P", "W_scale", "W_zero_point",
    "R_scale",   "R_zero_point"};

bool is_quantized(const Node& node) { return node.op == "DynamicQuantizeLSTM"; }

bool is_recurrent(const Node& node) {
  if (is_quantized(node)) return true;
  return node.domain.empty() && (node.op == "LSTM" || node.op == "GRU" || node.op == "RNN");
}

Allowance allowance_for(const Source& source) {
  Allowance allowance;
  allowance.add_file(source.size());
  return allowance;
}

class ModelReader {
 public:
  ModelReader(const Source& source, NamedTensors given, Reading reading)
      : file_(checked_model(source), FileImage::Message::model),
        reading_(reading),
        given_(std::move(given)),
        allowance_(allowance_for(source)),
        graph_(file_.bytes(), given_, allowance_),
        weights_(file_, reading, allowance_),
        fixed_inputs_(file_, Reading::values, allowance_) {}

  const Graph& graph() const { return graph_; }

  void read(const Node& node, StoredLayer& layer) {
    read_attributes(node, layer, allowance_);
    const size_t most = is_quantized(node)            ? kRZero + 1
                        : layer.spec.has_cell_state() ? kPeephole + 1
                                                      : kState + 1;
    if (node.inputs.size() > most) {
      fail("it has {} inputs; ONNX's {} has at most {}", node.inputs.size(), node.op, most);
    }
    read_weights(node, layer);
    if (is_quantized(node)) {
      layer.notes.emplace_back("its quantised weights are read as their values in f32");
    }
    layer.h0 = read_state(node, kState, layer);
    layer.c0 = read_state(node, kCellState, layer);
    layer.lengths = read_lengths(node, layer);
  }

 private:
  const Value& fold(const Definition& value, Input input) {
    try {
      const bool is_weight = input < kLengths || input >= kPeephole;
      return (is_weight ? weights_ : fixed_inputs_).fold(value);
    } catch (const Refusal& refusal) {
      refuse_layer("its input {}: {}", kInputNames[input], refusal.what());
    }
  }

  /// Null if the node leaves it out.
  const Tensor* weight(const Node& node, Input input, bool holds_integers = false) {
    const Definition* definition = node.input(input);
    if (definition == nullptr && (input <= kR || input > kPeephole)) {
      fail("it lacks its input {}", kInputNames[input]);
    }
    if (definition == nullptr) return nullptr;
    if (const Definition* source = weights_.runtime_source(*definition)) {
      refuse_layer(
          "its input {} depends on {}, which the file does not hold; give that tensor as "
          "an input (--input NAME=FILE on the command line)",
          kInputNames[input], quote(source->name));
    }
    const Value& value = fold(*definition, input);
    if (!value.tensor || value.repeated) {
      refuse_layer("its input {} depends on shapes that only a run of the graph would tell",
                   kInputNames[input]);
    }
    if (is_floating(value.tensor.dtype()) == holds_integers) {
      fail("its input {} holds {}", kInputNames[input],
           holds_integers ? "floating-point numbers; it needs integers"
                          : "integers; it needs floating-point weights");
    }
    return &value.tensor;
  }

  /// W or R. A quantised node holds them transposed, with a scale and a zero point for each
  /// direction or for each of its rows.
  const Tensor* matrix(const Node& node, Input input) {
    if (!is_quantized(node)) return weight(node, input);
    const Tensor* values = weight(node, input, true);
    const Tensor* scale = weight(node, input == kW ? kWScale : kRScale);
    const Tensor* zero = weight(node, input == kW ? kWZero : kRZero, true);
    if (values->rank() != 3) return values;  // Refused by its shape.
    const Dims shape{values->size(0), values->size(2), values->size(1)};
    const auto by_row = [&](const Tensor& given) {
      if (given.shape() != Dims{shape[0]} && given.shape() != Dims{shape[0], shape[1]}) {
        fail("a scale or a zero point of its input {} has shape {}; it needs [{}] or [{}, {}]",
             kInputNames[input], to_string(given.shape()), shape[0], shape[0], shape[1]);
      }
      return given.to(DType::f32).contiguous().reshape({shape[0], -1, 1});
    };
    const Tensor factors = by_row(*scale), offsets = by_row(*zero);
    Tensor& result = dequantized_[{values, scale, zero}];
    if (result) return &result;
    if (reading_ == Reading::shapes) return &(result = placeholder(shape, DType::f32));
    allowance_.spend(values->elements() * size_of(DType::f32));
    result = values->transpose(1, 2).to(DType::f32).contiguous();
    add(result, offsets, result, -1);
    multiply(result, factors, result);
    return &result;
  }

  static void require_shape(const Tensor* tensor, Input input, const Dims& shape) {
    if (tensor == nullptr || tensor->shape() == shape) return;
    fail("its input {} has shape {}; its direction and hidden_size need {}", kInputNames[input],
         to_string(tensor->shape()), to_string(shape));
  }

  void read_weights(const Node& node, StoredLayer& layer) {
    const Tensor* w = matrix(node, kW);
    const Tensor* r = matrix(node, kR);
    const Tensor* b = weight(node, kB);
    const Tensor* p = weight(node, kPeephole);
    if (w->rank() != 3 || r->rank() != 3) {
      fail("its inputs W and R have shapes {} and {}; each needs 3 axes", to_string(w->shape()),
           to_string(r->shape()));
    }
    Spec& spec = layer.spec;
    spec.input = w->size(2);
    if (!node.attributes.contains("hidden_size")) spec.hidden = r->size(2);
    spec.bias = b != nullptr;
    spec.peephole = p != nullptr;
    validate(spec);
    const int64_t directions = spec.directions();
    const int64_t rows = spec.gates() * spec.hidden;
    require_shape(w, kW, {directions, rows, spec.input});
    require_shape(r, kR, {directions, rows, spec.hidden});
    require_shape(b, kB, {directions, 2 * rows});
    require_shape(p, kPeephole, {directions, 3 * spec.hidden});

    if (reading_ == Reading::shapes) {
      const auto or_absent = [](const Tensor* tensor) {
        return tensor != nullptr ? *tensor : Tensor{};
      };
      layer.weights = {
          {.weight_ih = *w, .weight_hh = *r, .bias_ih = or_absent(b), .peephole = or_absent(p)}};
      return;
    }
    // A module that is called many times is as many nodes with the same weights.
    Weights& weights = imported_[{w, r, b, p}];
    for (int64_t direction = std::ssize(weights); direction < directions; ++direction) {
      const auto part = [&](const Tensor* tensor) {
        if (tensor == nullptr) return Tensor{};
        allowance_.spend(tensor->bytes() / directions);
        return tensor->select(0, direction);
      };
      weights.push_back(
          import_weights(spec, 0, Library::onnx, {part(w), part(r), part(b), part(p)}));
    }
    layer.weights = weights;
  }

  /// Null if the node leaves it out, or if the graph supplies it as it runs.
  const Value* fixed_input(const Node& node, Input input, StoredLayer& layer) {
    const Definition* definition = node.input(input);
    if (definition == nullptr) return nullptr;
    const Definition* source = fixed_inputs_.runtime_source(*definition);
    const Value* value = source == nullptr ? &fold(*definition, input) : nullptr;
    if (value != nullptr && value->tensor) {
      allowance_.spend(value->tensor.bytes());
      return value;
    }
    if (source == nullptr && input != kLengths) {
      refuse_layer(
          "its input {} is computed from constants and shapes in a way that rondo does "
          "not fold; give {} as an input (--input NAME=FILE on the command line)",
          kInputNames[input], quote(definition->name));
    }
    layer.notes.push_back(fmt::format(
        "{} comes from {} as the graph runs; unless it is given, {}", kInputNames[input],
        source == nullptr ? "the input's shape" : quote(source->name),
        input == kLengths ? "every sequence has all the steps" : "it is zero"));
    return nullptr;
  }

  Tensor read_state(const Node& node, Input input, StoredLayer& layer) {
    const Value* value = fixed_input(node, input, layer);
    if (value == nullptr) return {};
    Tensor state = value->tensor;
    const bool uniform = is_uniform(state);
    if (uniform) state = Tensor::wrap(state.data(), {}, state.dtype(), {}, {}, state.owner());
    if (uniform && state.to_vector<double>()[0] == 0) return {};
    if (!uniform && !value->repeated && state.rank() != 3) return state;  // Refused by its shape.
    while (state.rank() < 3) state = state.unsqueeze(0);
    if (layer.batch_first) state = state.transpose(0, 1);
    if (uniform || value->repeated) {
      state = state.expand({layer.spec.directions(), state.size(1), layer.spec.hidden});
      allowance_.spend(state.bytes());
    }
    return state.clone();
  }

  Tensor read_lengths(const Node& node, StoredLayer& layer) {
    const Value* value = fixed_input(node, kLengths, layer);
    if (value == nullptr) return {};
    return (value->tensor.rank() == 0 ? value->tensor.unsqueeze(0) : value->tensor).clone();
  }

  FileImage file_;
  Reading reading_;
  NamedTensors given_;
  Allowance allowance_;
  Graph graph_;
  Folder weights_;
  Folder fixed_inputs_;  // Their values always count, since a state of zeros is no fixed state.
  std::map<std::array<const Tensor*, 3>, Tensor> dequantized_;
  std::map<std::array<const Tensor*, 4>, Weights> imported_;
};

[[noreturn]] void fail_without_layers(const Graph& graph) {
  std::map<View, int64_t> counts;
  for (const Node& node : graph.nodes()) ++counts[node.op];
  std::vector<std::string> operators;
  operators.reserve(counts.size());
  for (const auto& [op, count] : counts) {
    operators.push_back(fmt::format("{} {}", count, printable(op.substr(0, 100))));
  }
  fail(
      "it has no recurrent node (LSTM, GRU or RNN). rondo is not a graph runtime, and cannot run a "
      "recurrence that is written out as plain operators. The graph holds {}",
      list_of(operators));
}

}  // namespace
}  // namespace onnx

std::vector<FoundLayer> find_onnx_layers(const Source& source, const ReadOptions& options,
                                         Reading reading) {
  const auto model = std::make_shared<onnx::ModelReader>(source, options.inputs, reading);
  std::vector<FoundLayer> layers;
  for (const onnx::Node& node : model->graph().nodes()) {
    if (!onnx::is_recurrent(node)) continue;
    layers.push_back({std::string(node.label()),
                      [model, &node](StoredLayer& layer) { model->read(node, layer); }});
  }
  if (layers.empty()) onnx::fail_without_layers(model->graph());
  return layers;
}

}  // namespace rondo::io
