// A program's values, among which no two are computed alike. The derivative adds to the same graph.
#pragma once

#include <map>
#include <vector>

#include "cells/contract.h"
#include "rondo/program.h"

namespace rondo::program {

using cells::kNone;

// The lists of `cells::Unit` and `cells::UnitGradient`.
// clang-format off
#define RONDO_FOR_EACH_FIELD(X)                                                     \
  X(none) X(constant) X(input) X(projected) X(received) X(state) X(saved) X(output) \
  X(sent) X(doutput) X(dsent) X(dstate) X(gradient) X(dconstant)
// clang-format on
#define RONDO_FIELD_VALUE(name) name,
enum class Field : uint8_t { RONDO_FOR_EACH_FIELD(RONDO_FIELD_VALUE) };

int operand_count(Op op);
constexpr bool is_leaf(Op op) { return op <= Op::projected; }
constexpr bool is_exchange(Op op) { return op >= Op::product && op <= Op::spread; }
// It has the value of its operand, and only changes the gradient.
constexpr bool is_marker(Op op) { return op == Op::detach || op == Op::custom; }

struct Node : Instruction {
  // Backward is handed this value, in entry `index` of that list. `op` is then `gradient_of`.
  Field given = Field::none;
  bool is_gradient = false;  // It depends on a gradient, so only backward has it.
  bool follows_exchange = false;
  int stage = kNone;  // Where it is computed; `kNone` if the forward pass has no use for it.
};

struct Route {
  int custom;
  int target;
  int expression;
};

class Graph {
 public:
  Graph() = default;
  // Throws if the program is malformed.
  explicit Graph(const Program& program);

  int size() const { return static_cast<int>(nodes_.size()); }
  Node& operator[](int value) { return nodes_[value]; }
  const Node& operator[](int value) const { return nodes_[value]; }

  // Returns the value that is computed so, which may be an old one.
  int add(Node node);
  int apply(Op op, int a, int b = kNone, int c = kNone);
  int literal(float value, int width);

  std::vector<int> operands_of(int value) const;
  // In the order of the graph.
  std::vector<int> all(Op op) const;

  std::vector<int> old_states;
  std::vector<int> new_states;
  std::vector<int> outputs;
  std::vector<Route> routes;

 private:
  std::vector<Node> nodes_;
  std::map<std::array<int, 9>, int> known_;
};

}  // namespace rondo::program
