#include "program/graph.h"

#include <algorithm>
#include <bit>

#include "base/fail.h"
#include "base/text.h"

namespace rondo {
namespace {

struct OpFacts {
  const char* name;
  int operands;
};

#define RONDO_OP_FACTS(name, operands) {#name, operands},
constexpr OpFacts kOps[] = {RONDO_FOR_EACH_OP(RONDO_OP_FACTS)};

}  // namespace

const char* to_string(Op op) { return kOps[static_cast<int>(op)].name; }

Op parse_op(std::string_view text) {
  const auto* const found = std::ranges::find(kOps, text, &OpFacts::name);
  if (found == std::end(kOps)) fail("program: {} is not an operation", quote(text));
  return static_cast<Op>(found - kOps);
}

namespace program {
namespace {

constexpr int kMostInstructions = 2048;
// Far above the contract's limits, which are checked later and name what they count.
constexpr int kMostIndex = 1024;

void check(const Program& program, int place) {
  const Instruction& it = program[place];
  if (it.op > Op::output) fail("program: instruction {} has no valid operation", place);
  const auto refuse = [&](const char* why) {
    fail("program: instruction {} ({}) {}", place, to_string(it.op), why);
  };
  if (it.width < 0 || it.width >= cells::kMaxWidths) {
    fail("program: it has {} widths; the limit is {}", it.width + 1, cells::kMaxWidths);
  }
  if (it.index < 0 || it.index > kMostIndex || it.gate < 0 || it.gate > kMostIndex) {
    refuse("has an index or a gate out of range");
  }
  for (int i = 0; i < operand_count(it.op); ++i) {
    const int operand = it.operands[i];
    if (operand < 0 || operand >= place || program[operand].op >= Op::route) {
      refuse("needs earlier values as its operands");
    }
    const int width = is_exchange(it.op) ? program[it.operands[0]].width : it.width;
    if (program[operand].width != width) refuse("has operands of another width");
  }
  if (it.op != Op::gradient_of && it.op != Op::route) return;
  if (program[it.operands[0]].op != Op::custom) refuse("needs a custom value first");
  if (it.op == Op::route && it.operands[1] >= it.operands[0]) {
    refuse("needs a target that comes before the custom value");
  }
}

void set_entry(std::vector<int>& list, int index, int value, const char* what) {
  if (index >= std::ssize(list)) list.resize(index + 1, kNone);
  if (list[index] != kNone) fail("program: it sets {} {} twice", what, index);
  list[index] = value;
}

void require_whole(const Graph& graph, const std::vector<int>& list, const char* what) {
  if (list.empty()) fail("program: it sets no {}", what);
  for (size_t i = 0; i < list.size(); ++i) {
    if (list[i] == kNone) fail("program: it does not set {} {}", what, i);
    if (graph[list[i]].is_gradient) fail("program: {} {} depends on a gradient", what, i);
  }
}

}  // namespace

int operand_count(Op op) { return kOps[static_cast<int>(op)].operands; }

Graph::Graph(const Program& program) {
  if (std::ssize(program) > kMostInstructions) {
    fail("program: it has {} instructions; the limit is {}", program.size(), kMostInstructions);
  }
  std::vector<int> value_at(program.size(), kNone);
  for (int place = 0; place < std::ssize(program); ++place) {
    check(program, place);
    Node node{program[place]};
    auto& operands = node.operands;
    for (int i = 0; i < std::ssize(operands); ++i) {
      operands[i] = i < operand_count(node.op) ? value_at[operands[i]] : kNone;
    }
    if (node.op == Op::route) {
      routes.push_back({operands[0], operands[1], operands[2]});
    } else if (node.op == Op::set_state) {
      set_entry(new_states, node.index, operands[0], "state");
    } else if (node.op == Op::output) {
      set_entry(outputs, node.index, operands[0], "output");
    } else {
      // Two custom values of one operand differ in their routes.
      if (node.op == Op::custom) node.index = place;
      if (node.op == Op::spread) add({{Op::sum, node.width, {operands[1], kNone, kNone}}});
      value_at[place] = add(node);
    }
  }
  require_whole(*this, new_states, "state");
  require_whole(*this, outputs, "output");
  for (int i = 0; i < std::ssize(new_states); ++i) {
    old_states.push_back(
        add({{.op = Op::state, .width = nodes_[new_states[i]].width, .index = i}}));
  }
  if (all(Op::state).size() != old_states.size()) {
    fail("program: it reads a state that it does not set, or sets one at another width");
  }
}

int Graph::add(Node node) {
  const auto [a, b, c] = node.operands;
  const auto [found, is_new] =
      known_.try_emplace({static_cast<int>(node.op), node.width, a, b, c, node.index, node.gate,
                          std::bit_cast<int>(node.literal), static_cast<int>(node.given)},
                         size());
  if (!is_new) return found->second;
  node.is_gradient = node.op == Op::gradient_of;
  node.follows_exchange = is_exchange(node.op);
  for (const int operand : node.operands) {
    if (operand == kNone) continue;
    node.is_gradient |= nodes_[operand].is_gradient;
    node.follows_exchange |= nodes_[operand].follows_exchange;
  }
  if (node.is_gradient && is_exchange(node.op)) {
    fail("program: a custom gradient must work unit by unit");
  }
  nodes_.push_back(node);
  return found->second;
}

int Graph::apply(Op op, int a, int b, int c) { return add({{op, nodes_[a].width, {a, b, c}}}); }

int Graph::literal(float value, int width) { return add({{.width = width, .literal = value}}); }

std::vector<int> Graph::operands_of(int value) const {
  std::vector<int> operands(nodes_[value].operands.begin(), nodes_[value].operands.end());
  std::erase(operands, kNone);
  return operands;
}

std::vector<int> Graph::all(Op op) const {
  std::vector<int> values;
  for (int value = 0; value < size(); ++value) {
    if (nodes_[value].op == op) values.push_back(value);
  }
  return values;
}

}  // namespace program
}  // namespace rondo
