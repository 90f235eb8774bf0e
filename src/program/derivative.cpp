#include "program/derivative.h"

#include <numbers>

#include "program/value.h"

namespace rondo::program {
namespace {

// The gradient of operand `which` of y = op(a, b, c), from the gradient g of y. Where a function
// has a kink or a pole, the value is PyTorch's.
std::optional<Value> operand_gradient(Op op, int which, Value g, Value y, Value a, Value b) {
  const Value zero = g.like(0);
  const bool first = which == 0;
  switch (op) {
    case Op::add:
      return g;
    case Op::subtract:
      return first ? g : -g;
    case Op::multiply:
      return g * (first ? b : a);
    case Op::divide:
      return first ? g / b : -(g / b * y);
    case Op::negate:
      return -g;
    case Op::abs:
      return select(less(zero, a), g, select(less(a, zero), -g, zero));
    case Op::minimum:
    case Op::maximum: {
      const Value loses = (op == Op::maximum) == first ? less(a, b) : less(b, a);
      return g * select(apply(Op::equal, a, b), g.like(0.5F), 1 - loses);
    }
    case Op::select:
      if (first) return {};
      return which == 1 ? select(a, g, zero) : select(a, zero, g);
    case Op::sqrt:
      return g * (g.like(0.5F) / y);
    case Op::rsqrt:
      return g * (-0.5F * y * (y * y));
    case Op::power:
      if (first) return select(b, g * (b * apply(Op::power, a, b - 1)), zero);
      return select(apply(Op::equal, a, zero) * apply(Op::less_equal, zero, b), zero,
                    g * (y * apply(Op::log, a)));
    case Op::sigmoid:
      return g * (y * (1 - y));
    case Op::tanh:
      return g * (1 - y * y);
    case Op::exp:
      return g * y;
    case Op::expm1:
      return g * (1 + y);
    case Op::log:
      return g / a;
    case Op::log1p:
      return g / (1 + a);
    case Op::erf:
      return g * (2 * std::numbers::inv_sqrtpi_v<float> * apply(Op::exp, -(a * a)));
    case Op::sin:
      return g * apply(Op::cos, a);
    case Op::cos:
      return g * -apply(Op::sin, a);
    case Op::asin:
      return g * apply(Op::rsqrt, 1 - a * a);
    case Op::atan:
      return g / (1 + a * a);
    default:
      return {};
  }
}

class Differentiation {
 public:
  Differentiation(Graph& graph, const Cut& cut)
      : graph_(graph), cut_(cut), forward_values_(graph.size()), gradients_(graph.size(), kNone) {}

  std::vector<int> run() {
    for (stage_ = cut_.size() - 1; stage_ >= 0; --stage_) {
      const int first_new = graph_.size();
      take_given_gradients();
      for (int value = forward_values_ - 1; value >= 0; --value) {
        if (graph_[value].stage == stage_ && gradients_[value] != kNone) pass_back(value);
      }
      for (int value = first_new; value < graph_.size(); ++value) {
        if (graph_[value].is_gradient) graph_[value].stage = stage_;
      }
    }
    return gradients_;
  }

 private:
  void contribute(int value, int share) {
    int& sum = gradients_[value];
    sum = sum == kNone ? share : graph_.apply(Op::add, sum, share);
  }

  void give(int value, Field field, int index) {
    // Each stage has its own `dsent`.
    const int gate = field == Field::dsent ? stage_ : 0;
    const Instruction leaf{
        .op = Op::gradient_of, .width = graph_[value].width, .index = index, .gate = gate};
    contribute(value, graph_.add({leaf, field}));
  }

  void take_given_gradients() {
    const auto ends_here = [&](int value) {
      return cut_.last_of_width(graph_[value].width) == stage_;
    };
    // The states' gradients come last, since a step waits for them.
    for (int i = 0; i < std::ssize(graph_.outputs); ++i) {
      if (ends_here(graph_.outputs[i])) give(graph_.outputs[i], Field::doutput, i);
    }
    for (int i = 0; i < std::ssize(graph_.new_states); ++i) {
      const int value = graph_.new_states[i];
      if (ends_here(value)) give(value, Field::dstate, cut_.place_of_state(i));
    }
    if (stage_ + 1 == cut_.size()) return;
    const std::vector<int>& sent = cut_.operands[stage_ + 1];
    for (int i = 0; i < std::ssize(sent); ++i) give(sent[i], Field::dsent, i);
  }

  void pass_back(int value) {
    const Node node = graph_[value];
    if (is_exchange(node.op)) return;
    for (const Route& route : graph_.routes) {
      if (route.custom == value) contribute(route.target, with_gradients(route.expression));
    }
    const auto at = [&](int index) { return Value{&graph_, index}; };
    for (int i = 0; i < operand_count(node.op); ++i) {
      const std::optional<Value> share = operand_gradient(
          node.op, i, at(gradients_[value]), at(value), at(node.operands[0]), at(node.operands[1]));
      if (share) contribute(node.operands[i], share->index);
    }
  }

  // Copies a route's expression, with each `gradient_of` filled in.
  int with_gradients(int expression) {
    Node node = graph_[expression];
    if (!node.is_gradient) return expression;
    if (node.op == Op::gradient_of) {
      const int gradient = gradients_[node.operands[0]];
      return gradient == kNone ? graph_.literal(0, node.width) : gradient;
    }
    if (const auto found = copies_.find(expression); found != copies_.end()) return found->second;
    for (int& operand : node.operands) {
      if (operand != kNone) operand = with_gradients(operand);
    }
    return copies_[expression] = graph_.add(node);
  }

  Graph& graph_;
  const Cut& cut_;
  const int forward_values_;
  std::vector<int> gradients_;
  std::map<int, int> copies_;
  int stage_ = 0;
};

}  // namespace

std::vector<int> differentiate(Graph& graph, const Cut& cut) {
  return Differentiation(graph, cut).run();
}

}  // namespace rondo::program
