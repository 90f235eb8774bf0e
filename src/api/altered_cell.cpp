#include "api/altered_cell.h"

#include <cmath>

#include "base/fail.h"
#include "base/memo.h"
#include "program/compiled.h"
#include "program/value.h"

namespace rondo {
namespace {

using Kind = GateFunction::Kind;
using program::Value;

// The numbers are the clip, and then the alpha and the beta of each activation of each direction.
constexpr int kClip = 0;
constexpr int alpha_of(int64_t activation) { return 1 + 2 * static_cast<int>(activation); }

bool is_gru(Cell cell) { return cell == Cell::gru || cell == Cell::gru_reset_before; }

class CellBuilder {
 public:
  explicit CellBuilder(const Spec& spec) : spec_(spec) {}

  program::Graph build() {
    const Value h = leaf(Op::state, cells::kH);
    if (spec_.cell == Cell::lstm) {
      add_lstm(h);
    } else {
      set_results({is_gru(spec_.cell) ? gru(h) : activated(0, clipped(gate_sum(0, h)))});
    }
    return graph_;
  }

 private:
  Value leaf(Op op, int index, int gate = 0) {
    return {&graph_, graph_.add({{.op = op, .index = index, .gate = gate}})};
  }
  Value biased(Value value, int source, int gate) {
    return value + leaf(Op::constant, source, gate);
  }
  Value from_x(int gate) {
    return biased(leaf(Op::projected, cells::kWeightIh, gate), cells::kBiasIh, gate);
  }
  Value from_h(int gate, Value operand) {
    const Instruction product{.op = Op::product,
                              .operands = {operand.index, cells::kNone, cells::kNone},
                              .index = cells::kWeightHh,
                              .gate = gate};
    return biased({&graph_, graph_.add({product})}, cells::kBiasHh, gate);
  }
  Value gate_sum(int gate, Value operand) {
    const Value projected = from_x(gate);
    return projected + from_h(gate, operand);
  }

  static Value limited(Value x, Value low, Value high) {
    return select(less(x, low), low, select(less(high, x), high, x));
  }
  Value clipped(Value x) {
    return spec_.clip == 0 ? x : limited(x, -leaf(Op::number, kClip), leaf(Op::number, kClip));
  }

  // Each leaves NaN as it is.
  Value function_of(Kind kind, int first_number, Value x) {
    const auto alpha = [&] { return leaf(Op::number, first_number); };
    const auto beta = [&] { return leaf(Op::number, first_number + 1); };
    const auto up_to = [&](Value limit) { return apply(Op::less_equal, x, limit); };
    const Value zero = x.like(0);
    switch (kind) {
      case Kind::sigmoid:
        return apply(Op::sigmoid, x);
      case Kind::tanh:
        return apply(Op::tanh, x);
      case Kind::relu:
        return select(up_to(zero), zero, x);
      case Kind::affine:
        return alpha() * x + beta();
      case Kind::leaky_relu:
        return select(up_to(zero), alpha() * x, x);
      case Kind::thresholded_relu:
        return select(up_to(alpha()), zero, x);
      case Kind::scaled_tanh:
        return alpha() * apply(Op::tanh, beta() * x);
      case Kind::hard_sigmoid:
        return limited(alpha() * x + beta(), zero, x.like(1));
      case Kind::elu:
        return select(up_to(zero), alpha() * apply(Op::expm1, select(up_to(zero), x, zero)), x);
      case Kind::softsign:
        return x / (1 + apply(Op::abs, x));
      default:
        return apply(Op::maximum, x, zero) + apply(Op::log1p, apply(Op::exp, -apply(Op::abs, x)));
    }
  }

  Value activated(int role, Value x) {
    const std::vector<GateFunction> first = spec_.activations_of(0);
    const std::vector<GateFunction> last = spec_.activations_of(spec_.directions() - 1);
    const Value value = function_of(first[role].kind, alpha_of(role), x);
    if (first[role] == last[role]) return value;
    const Value other = function_of(last[role].kind, alpha_of(std::ssize(first) + role), x);
    return select(leaf(Op::chain, 0), other, value);
  }

  void add_lstm(Value h) {
    const Value old_c = leaf(Op::state, cells::kC);
    const auto gate = [&](int index, int peephole, Value c) {
      const Value sum = gate_sum(index, h);
      return activated(
          0,
          clipped(spec_.peephole ? sum + leaf(Op::constant, cells::kPeephole, peephole) * c : sum));
    };
    // The forget gate's weights are declared even where nothing uses them.
    const Value input = gate(0, 0, old_c), own_forget = gate(1, 1, old_c);
    const Value candidate = activated(1, clipped(gate_sum(2, h)));
    const Value c = (spec_.input_forget ? 1 - input : own_forget) * old_c + input * candidate;
    const Value output = gate(3, 2, c);
    set_results({output * activated(2, c), c});
  }

  Value gru(Value h) {
    const Value reset = activated(0, clipped(gate_sum(0, h)));
    const Value update = activated(0, clipped(gate_sum(1, h)));
    const Value sum =
        spec_.cell == Cell::gru ? from_x(2) + reset * from_h(2, h) : gate_sum(2, reset * h);
    return update * h + (1 - update) * activated(1, clipped(sum));
  }

  void set_results(const std::vector<Value>& states) {
    for (int i = 0; i < std::ssize(states); ++i) {
      graph_.old_states.push_back(leaf(Op::state, i).index);
      graph_.new_states.push_back(states[i].index);
    }
    graph_.outputs = graph_.new_states;
  }

  const Spec& spec_;
  program::Graph graph_;
};

}  // namespace

std::vector<GateFunction> Spec::activations_of(int64_t direction_index) const {
  std::vector<GateFunction> own{{Kind::sigmoid}, {Kind::tanh}, {Kind::tanh}};
  if (cell == Cell::rnn_tanh) own = {{Kind::tanh}};
  if (cell == Cell::rnn_logistic) own = {{Kind::sigmoid}};
  if (cell == Cell::rnn_relu) own = {{leak == 0 ? Kind::relu : Kind::leaky_relu, leak}};
  if (gates() == 3) own.pop_back();
  if (activations.size() != own.size() * directions()) return own;
  const GateFunction* const first = activations.begin() + direction_index * std::ssize(own);
  return {first, first + std::ssize(own)};
}

void check_alterations(const Spec& spec) {
  if (spec.has_attention() || spec.projection > 0) {
    fail("spec: a cell with attention or a projection takes no activations, clip or input_forget");
  }
  const size_t count = spec.activations_of(0).size() * spec.directions();
  if (!spec.activations.empty() && spec.activations.size() != count) {
    fail("spec: {} activations are given; {} in {} direction(s) needs {}", spec.activations.size(),
         to_string(spec.cell), spec.directions(), count);
  }
  for (const GateFunction& function : spec.activations) {
    if (function.kind > Kind::softplus || !std::isfinite(function.alpha) ||
        !std::isfinite(function.beta)) {
      fail("spec: activation {} is given; it needs a known kind and finite numbers",
           to_string(function));
    }
  }
  if (!(spec.clip >= 0)) fail("spec: clip is {}; it must be positive, or 0 for none", spec.clip);
  if (spec.input_forget && spec.cell != Cell::lstm) {
    fail("spec: {} has no input_forget; only lstm does", to_string(spec.cell));
  }
}

// Every call asks for the type, and building it takes far longer than a step.
const cells::CellType& altered_type(const Spec& spec) {
  static auto* const types = new Memo<std::vector<int>, const cells::CellType*>;
  std::vector<int> form{static_cast<int>(spec.cell), spec.peephole, spec.input_forget,
                        spec.clip != 0};
  const std::vector<GateFunction> first = spec.activations_of(0);
  const std::vector<GateFunction> last = spec.activations_of(spec.directions() - 1);
  for (size_t i = 0; i < first.size(); ++i) {
    form.insert(form.end(), {static_cast<int>(first[i].kind), static_cast<int>(last[i].kind),
                             first[i] == last[i]});
  }
  return **types->get(form, [&] { return &program::cell_type_of(CellBuilder(spec).build()); });
}

std::vector<float> altered_numbers(const Spec& spec) {
  std::vector<float> numbers{spec.clip};
  for (int64_t direction = 0; direction < spec.directions(); ++direction) {
    for (const GateFunction& function : spec.activations_of(direction)) {
      numbers.insert(numbers.end(), {function.alpha, function.beta});
    }
  }
  return numbers;
}

}  // namespace rondo
