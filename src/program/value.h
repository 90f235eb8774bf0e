// A value of a graph with arithmetic operators, so that formulas read as formulas.
#pragma once

#include <optional>

#include "program/graph.h"

namespace rondo::program {

struct Value {
  Graph* graph = nullptr;
  int index = kNone;

  Value like(float literal) const {
    return {graph, graph->literal(literal, (*graph)[index].width)};
  }
};

inline Value apply(Op op, Value a, Value b = {}, Value c = {}) {
  return {a.graph, a.graph->apply(op, a.index, b.index, c.index)};
}

inline Value operator+(Value a, Value b) { return apply(Op::add, a, b); }
inline Value operator-(Value a, Value b) { return apply(Op::subtract, a, b); }
inline Value operator*(Value a, Value b) { return apply(Op::multiply, a, b); }
inline Value operator/(Value a, Value b) { return apply(Op::divide, a, b); }
inline Value operator-(Value a) { return apply(Op::negate, a); }
inline Value operator+(float a, Value b) { return b.like(a) + b; }
inline Value operator-(float a, Value b) { return b.like(a) - b; }
inline Value operator-(Value a, float b) { return a - a.like(b); }
inline Value operator*(float a, Value b) { return b.like(a) * b; }
inline Value less(Value a, Value b) { return apply(Op::less, a, b); }
inline Value select(Value test, Value yes, Value no) { return apply(Op::select, test, yes, no); }

}  // namespace rondo::program
