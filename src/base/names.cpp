// The names of enumerators, devices and shapes, to and from text.
#include <charconv>

#include "base/fail.h"
#include "base/text.h"
#include "rondo/plan.h"

namespace rondo {
namespace {

using Names = std::span<const std::string_view>;

constexpr std::string_view kDTypes[] = {"f32", "f16", "bf16", "f64", "i32", "i64", "u8", "int8"};
constexpr std::string_view kPrecisions[] = {"f32", "tf32", "f16", "bf16"};
constexpr std::string_view kDirections[] = {"forward", "reverse", "concat", "sum"};
constexpr std::string_view kCells[] = {
    "lstm",     "gru",      "gru_reset_before", "augru", "augru_reset_before",
    "rnn_tanh", "rnn_relu", "rnn_logistic"};

constexpr std::string_view kGateFunctions[] = {
    "sigmoid",     "tanh",         "relu", "affine",   "leaky_relu", "thresholded_relu",
    "scaled_tanh", "hard_sigmoid", "elu",  "softsign", "softplus"};

template <class Enum>
std::string name_of(Enum value, Names names) {
  const auto index = static_cast<size_t>(value);
  return index < names.size() ? std::string(names[index]) : std::to_string(index);
}

size_t index_of(std::string_view text, Names names, const char* what) {
  std::string choices;
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] == text) return i;
    choices += fmt::format("{}{}", i == 0 ? "" : i + 1 == names.size() ? " or " : ", ", names[i]);
  }
  fail("{} \"{}\" is unknown; it must be {}", what, text, choices);
}

}  // namespace

std::string to_string(DType dtype) { return name_of(dtype, kDTypes); }
std::string to_string(Precision precision) { return name_of(precision, kPrecisions); }
std::string to_string(Direction direction) { return name_of(direction, kDirections); }
std::string to_string(Cell cell) { return name_of(cell, kCells); }

DType parse_dtype(std::string_view text) {
  return static_cast<DType>(index_of(text, kDTypes, "type"));
}
Precision parse_precision(std::string_view text) {
  return static_cast<Precision>(index_of(text, kPrecisions, "precision"));
}
Direction parse_direction(std::string_view text) {
  return static_cast<Direction>(index_of(text, kDirections, "direction"));
}
Cell parse_cell(std::string_view text) { return static_cast<Cell>(index_of(text, kCells, "cell")); }

int GateFunction::parameters() const {
  if (kind == Kind::affine || kind == Kind::scaled_tanh || kind == Kind::hard_sigmoid) return 2;
  return kind == Kind::leaky_relu || kind == Kind::thresholded_relu || kind == Kind::elu ? 1 : 0;
}

std::string to_string(const GateFunction& function) {
  std::string text = name_of(function.kind, kGateFunctions);
  if (function.parameters() > 0) text += fmt::format(":{}", function.alpha);
  if (function.parameters() > 1) text += fmt::format(":{}", function.beta);
  return text;
}

GateFunction parse_gate_function(std::string_view text) {
  const std::vector<std::string> parts = split_text(text, ':');
  GateFunction function{
      static_cast<GateFunction::Kind>(index_of(printable(parts[0]), kGateFunctions, "activation"))};
  if (std::ssize(parts) != 1 + function.parameters()) {
    fail("activation {} needs {} numbers after its name, each behind a colon", quote(text),
         function.parameters());
  }
  if (function.parameters() > 0) function.alpha = parse_float(parts[1], "an activation's alpha");
  if (function.parameters() > 1) function.beta = parse_float(parts[2], "an activation's beta");
  return function;
}

GateFunctions::GateFunctions(std::span<const GateFunction> functions) {
  if (functions.size() > items_.size())
    fail("spec: {} activations are given; no cell has more than {}", functions.size(),
         items_.size());
  for (const GateFunction& function : functions) items_[size_++] = function;
}

std::vector<std::string> GateFunctions::texts() const {
  std::vector<std::string> texts;
  for (const GateFunction& function : *this) texts.push_back(to_string(function));
  return texts;
}

GateFunctions GateFunctions::parse(std::span<const std::string> texts) {
  std::vector<GateFunction> functions;
  for (const std::string& text : texts) functions.push_back(parse_gate_function(text));
  return std::span<const GateFunction>(functions);
}

DType dtype_of(Precision precision) {
  if (precision == Precision::f16) return DType::f16;
  return precision == Precision::bf16 ? DType::bf16 : DType::f32;
}

std::string to_string(Device device) {
  return device.is_cuda() ? fmt::format("cuda:{}", device.index) : "cpu";
}

Device Device::parse(std::string_view text) {
  if (text == "cpu") return cpu();
  if (text == "cuda") return cuda();
  constexpr std::string_view kPrefix = "cuda:";
  if (text.starts_with(kPrefix)) {
    int index = -1;
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data() + kPrefix.size(), end, index);
    if (error == std::errc() && stop == end && index >= 0) return cuda(index);
  }
  fail("device \"{}\" is unknown; it must be cpu, cuda or cuda:N", text);
}

std::string to_string(const Dims& dims) {
  std::string text = "[";
  for (const int64_t value : dims) text += fmt::format("{}{}", text.size() > 1 ? ", " : "", value);
  return text + "]";
}

const char* version() { return RONDO_VERSION; }

}  // namespace rondo
