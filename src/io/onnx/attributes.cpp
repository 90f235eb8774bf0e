#include "io/onnx/attributes.h"

#include <cctype>
#include <cmath>

#include "base/text.h"
#include "io/found_layer.h"

namespace rondo::io::onnx {
namespace {

using Type = Attribute::Type;

using Kind = GateFunction::Kind;

/// With the defaults of ONNX's operators of the same names.
constexpr std::array<std::pair<View, GateFunction>, 11> kFunctions{{
    {"Sigmoid", {Kind::sigmoid}},
    {"Tanh", {Kind::tanh}},
    {"Relu", {Kind::relu}},
    {"Affine", {Kind::affine, 1, 0}},
    {"LeakyRelu", {Kind::leaky_relu, 0.01F}},
    {"ThresholdedRelu", {Kind::thresholded_relu, 1}},
    {"ScaledTanh", {Kind::scaled_tanh, 1, 1}},
    {"HardSigmoid", {Kind::hard_sigmoid, 0.2F, 0.5F}},
    {"Elu", {Kind::elu, 1}},
    {"Softsign", {Kind::softsign}},
    {"Softplus", {Kind::softplus}},
}};

void refuse_unknown(const Node& node) {
  // output_sequence, of the first opsets, says only whether Y is written.
  std::vector<View> known{"activation_alpha", "activation_beta", "activations", "clip",
                          "direction",        "hidden_size",     "layout",      "output_sequence"};
  if (node.op.ends_with("LSTM")) known.emplace_back("input_forget");
  if (node.op == "GRU") known.emplace_back("linear_before_reset");
  for (const auto& [name, message] : node.attributes) {
    if (std::find(known.begin(), known.end(), name) != known.end()) continue;
    refuse_layer("it has attribute {}, which rondo does not know", quote(name));
  }
}

Direction read_direction(const Node& node, Allowance& allowance) {
  const auto direction = node.attribute("direction", Type::text, allowance);
  if (!direction || direction->text == "forward") return Direction::forward;
  if (direction->text == "reverse") return Direction::reverse;
  if (direction->text == "bidirectional") return Direction::concat;
  refuse_layer(R"(it has direction {}; it needs "forward", "reverse" or "bidirectional")",
               quote(direction->text));
}

bool same_name(View a, View b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](unsigned char x, unsigned char y) {
    return std::tolower(x) == std::tolower(y);
  });
}

/// The alphas go, in order, to the activations that take one, and so do the betas.
std::vector<GateFunction> read_functions(const Node& node, const std::vector<View>& names,
                                         Allowance& allowance) {
  std::vector<GateFunction> functions;
  for (const View name : names) {
    const auto* const known = std::ranges::find_if(
        kFunctions, [&](const auto& entry) { return same_name(entry.first, name); });
    if (known == kFunctions.end())
      refuse_layer("it has activation {}, which ONNX does not define", quote(name));
    functions.push_back(known->second);
  }
  const auto hand_out = [&](const char* attribute, float GateFunction::*member, int parameters) {
    const auto given = node.attribute(attribute, Type::reals, allowance);
    size_t used = 0;
    for (GateFunction& function : functions) {
      if (!given || used == given->reals.size() || function.parameters() < parameters) continue;
      function.*member = given->reals[used++];
    }
  };
  hand_out("activation_alpha", &GateFunction::alpha, 1);
  hand_out("activation_beta", &GateFunction::beta, 2);
  return functions;
}

/// Where a built-in cell has these activations, the spec names that cell, which runs faster.
void read_activations(const Node& node, Spec& spec, Allowance& allowance) {
  const auto attribute = node.attribute("activations", Type::texts, allowance);
  if (!attribute || attribute->texts.empty()) return;
  std::vector<View> names = attribute->texts;
  const size_t count = spec.activations_of(0).size() * spec.directions();
  // The RNN's default has two entries whatever the direction, and some exporters spell it out.
  if (node.op == "RNN" && names.size() == 2) names.resize(count);
  if (names.size() != count) {
    refuse_layer("it has {} activations; {} needs {} in its direction", names.size(), node.op,
                 count);
  }
  const std::vector<GateFunction> functions = read_functions(node, names, allowance);
  const GateFunction& first = functions.front();
  if (node.op == "RNN" && first == functions.back()) {
    if (first.kind == Kind::sigmoid) spec.cell = Cell::rnn_logistic;
    if (first.kind == Kind::relu || (first.kind == Kind::leaky_relu && first.alpha > 0)) {
      spec.cell = Cell::rnn_relu;
      spec.leak = first.alpha;
    }
  }
  const std::vector<GateFunction> own = spec.activations_of(0);
  for (size_t i = 0; i < count; ++i) {
    if (functions[i] != own[i % own.size()]) spec.activations = std::span(functions);
  }
}

}  // namespace

void read_attributes(const Node& node, StoredLayer& layer, Allowance& allowance) {
  Spec& spec = layer.spec;
  const bool reset_after = node.integer("linear_before_reset", 0, allowance) != 0;
  const Cell gru = reset_after ? Cell::gru : Cell::gru_reset_before;
  spec.cell = node.op == "RNN" ? Cell::rnn_tanh : node.op == "GRU" ? gru : Cell::lstm;
  spec.hidden = node.integer("hidden_size", 0, allowance);
  spec.direction = read_direction(node, allowance);
  refuse_unknown(node);
  read_activations(node, spec, allowance);

  const int64_t layout = node.integer("layout", 0, allowance);
  if (layout != 0 && layout != 1) refuse_layer("it has layout {}; it needs 0 or 1", layout);
  layer.batch_first = layout == 1;
  spec.input_forget = node.integer("input_forget", 0, allowance) != 0;
  const auto clip = node.attribute("clip", Type::real, allowance);
  if (!clip || clip->real == INFINITY) return;
  if (!(clip->real > 0)) refuse_layer("it has clip={}; it needs a positive one", clip->real);
  spec.clip = clip->real;
}

}  // namespace rondo::io::onnx
