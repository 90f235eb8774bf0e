#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "rondo/tensor.h"

namespace rondo {

/// docs/cells.md gives each cell's equations.
enum class Cell : uint8_t {
  lstm,
  gru,               ///< Reset after the product, as in PyTorch and cuDNN.
  gru_reset_before,  ///< Reset before the product, as in the original paper and ONNX's default.
  augru,             ///< `gru` whose update gate is scaled by an attention value.
  augru_reset_before,
  rnn_tanh,
  rnn_relu,
  rnn_logistic,
};

/// `concat` and `sum` run both directions and join them after every layer.
enum class Direction : uint8_t { forward, reverse, concat, sum };

/// The enumerators' own names, and back.
std::string to_string(Cell cell);
std::string to_string(Direction direction);
Cell parse_cell(std::string_view text);
Direction parse_direction(std::string_view text);

/// An activation, by ONNX's definitions. docs/cells.md gives the formulas.
struct GateFunction {
  enum class Kind : uint8_t {
    sigmoid,
    tanh,
    relu,
    affine,
    leaky_relu,
    thresholded_relu,
    scaled_tanh,
    hard_sigmoid,
    elu,
    softsign,
    softplus,
  };
  Kind kind = Kind::sigmoid;
  float alpha = 0;
  float beta = 0;

  /// How many of alpha and beta it uses.
  int parameters() const;
  bool operator==(const GateFunction&) const = default;
};

/// Such as "tanh" or "hard_sigmoid:0.2:0.5", and back.
std::string to_string(const GateFunction& function);
GateFunction parse_gate_function(std::string_view text);

/// A list of at most six. Unlike a vector, it lets a `Spec` be a compile-time constant.
class GateFunctions {
 public:
  constexpr GateFunctions() = default;
  GateFunctions(std::span<const GateFunction> functions);  // NOLINT(google-explicit-constructor)
  GateFunctions(std::initializer_list<GateFunction> functions)
      : GateFunctions(std::span(functions)) {}

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  const GateFunction* begin() const { return items_.data(); }
  const GateFunction* end() const { return items_.data() + size_; }
  /// Each as `to_string` gives it, and back.
  std::vector<std::string> texts() const;
  static GateFunctions parse(std::span<const std::string> texts);
  bool operator==(const GateFunctions&) const = default;

 private:
  std::array<GateFunction, 6> items_{};
  uint8_t size_ = 0;
};

struct Spec {
  Cell cell = Cell::lstm;
  int64_t input = 0;
  int64_t hidden = 0;
  int64_t layers = 1;
  Direction direction = Direction::forward;
  bool bias = true;        ///< If set, either bias tensor may still be absent.
  int64_t projection = 0;  ///< LSTM: the width that h is projected to; 0 for none.
  bool peephole = false;   ///< LSTM.
  float leak = 0;          ///< `rnn_relu`: the slope below zero.
  /// In place of the cell's own: for each direction, those of the gates, of the candidate and of an
  /// LSTM's c; or the one of an RNN.
  GateFunctions activations{};
  float clip = 0;             ///< If not 0, each gate's sum is limited to this size.
  bool input_forget = false;  ///< LSTM: the forget gate is 1 minus the input gate.

  /// Whether any of those three changes the cell.
  bool is_altered() const { return !activations.empty() || clip != 0 || input_forget; }
  /// The activations of one direction, whether they are given or the cell's own.
  std::vector<GateFunction> activations_of(int64_t direction_index) const;
  int64_t gates() const;
  bool has_cell_state() const;
  bool has_attention() const;
  int64_t directions() const { return direction >= Direction::concat ? 2 : 1; }
  /// The width of h.
  int64_t state_width() const { return projection > 0 ? projection : hidden; }
  /// The width of a layer's output.
  int64_t output_width() const { return state_width() * (direction == Direction::concat ? 2 : 1); }
  int64_t input_width(int64_t layer) const { return layer == 0 ? input : output_width(); }
  bool operator==(const Spec&) const = default;
};

/// One layer in one direction, as PyTorch holds it: gate order i f g o, or r z n.
/// The matrices have the input's type. Biases and peepholes have that type or f32.
struct LayerWeights {
  Tensor weight_ih{};  ///< [gates * hidden, input_width(layer)]
  Tensor weight_hh{};  ///< [gates * hidden, state_width]
  Tensor bias_ih{};    ///< [gates * hidden]
  Tensor bias_hh{};    ///< [gates * hidden]
  Tensor weight_hr{};  ///< [projection, hidden]
  Tensor peephole{};   ///< [3, hidden], in order i f o
};

/// Indexed by `layer * directions + direction`.
using Weights = std::vector<LayerWeights>;

/// Every tensor of a `LayerWeights`, for code that treats them alike.
struct WeightField {
  const char* name;
  Tensor LayerWeights::*member;
};
inline constexpr std::array<WeightField, 6> kWeightFields{{
    {"weight_ih", &LayerWeights::weight_ih},
    {"weight_hh", &LayerWeights::weight_hh},
    {"bias_ih", &LayerWeights::bias_ih},
    {"bias_hh", &LayerWeights::bias_hh},
    {"weight_hr", &LayerWeights::weight_hr},
    {"peephole", &LayerWeights::peephole},
}};

/// The shape of `field` in `layer`; of rank 0 where `spec` has no such tensor.
Dims weight_shape(const Spec& spec, int64_t layer, const WeightField& field);
/// Uninitialised weights for `spec`.
Weights empty_weights(const Spec& spec, DType dtype = DType::f32, Device device = {},
                      std::optional<Stream> stream = {});
/// Throw `Error` unless the spec is within rondo's limits, and the weights fit it.
void validate(const Spec& spec);
void validate(const Spec& spec, const Weights& weights);

}  // namespace rondo
