// The arithmetic of one stage of one pass, as a list that a CPU interprets and a GPU compiles.
#pragma once

#include <functional>

#include "program/graph.h"

namespace rondo::program {

// The interpreter keeps this many values at once on its stack.
constexpr int kMaxSlots = 96;

// An entry of one of a unit's lists.
struct Entry {
  Field field = Field::none;
  int index = 0;
};

// Sets slot `to`: from `entry` if it names one, and else to `op` of the slots `operands`.
struct Statement {
  int to = 0;
  Entry entry{};
  Op op = Op::literal;
  std::array<int, 3> operands{};
  float literal = 0;
};

struct Store {
  Entry entry;
  int from;  // A value of the graph, until `make_routine` turns it into a slot.
};

// All stores come last, so that a state is never replaced before it is read.
struct Routine {
  std::vector<Statement> statements;
  std::vector<Store> stores;
  int slots = 0;
};

// `entry_of(value)` says where a value can be read; the routine computes any other.
Routine make_routine(const Graph& graph, std::vector<Store> stores,
                     const std::function<Entry(int)>& entry_of);

}  // namespace rondo::program
