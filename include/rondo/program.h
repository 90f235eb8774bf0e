// A cell of one's own, as a program. docs/own-cells.md has an example.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

namespace rondo {

/// Each operation with the number of its operands. Every value is one f32 for each unit of each
/// sequence. Comparisons give 1 or 0, and `select(a, b, c)` is b where a is not 0, and else c.
// clang-format off
#define RONDO_FOR_EACH_OP(X)                                                                      \
  X(literal, 0)      /* `literal`, which is compiled in */                                        \
  X(number, 0)       /* the call's number `index` */                                              \
  X(chain, 0)        /* which head or direction runs, from 0 */                                   \
  X(constant, 0)     /* row `gate` of the call's constant `index` */                              \
  X(input, 0)        /* the call's input `index` */                                               \
  X(shared_input, 0) /* the same, where one value serves all units */                             \
  X(state, 0)        /* state `index`, before the step */                                         \
  X(projected, 0)    /* gate `gate` of matrix `index`, times x */                                 \
  X(product, 1)      /* gate `gate` of matrix `index`, times the operand, of any width */         \
  X(sum, 1)          /* the operand, of any width, summed over its units */                       \
  X(spread, 2)       /* sum(a) + sum((b - mean(b))^2); its gradient goes to a alone */            \
  X(add, 2) X(subtract, 2) X(multiply, 2) X(divide, 2) X(negate, 1) X(abs, 1)                     \
  X(minimum, 2) X(maximum, 2) X(less, 2) X(less_equal, 2) X(equal, 2) X(select, 3)                \
  X(floor, 1) X(round, 1) X(sqrt, 1) X(rsqrt, 1) X(power, 2)                                      \
  X(sigmoid, 1) X(tanh, 1) X(exp, 1) X(expm1, 1) X(log, 1) X(log1p, 1)                            \
  X(erf, 1) X(sin, 1) X(cos, 1) X(asin, 1) X(atan, 1)                                             \
  X(detach, 1)       /* the operand, without a gradient */                                        \
  X(custom, 1)       /* the operand, whose gradient takes the routes that name it */              \
  X(gradient_of, 1)  /* the gradient of a `custom` value, for use in its routes */                \
  X(route, 3)        /* for `custom` value a, adds c to the gradient of b, which comes before a */\
  X(set_state, 1)    /* state `index`, after the step */                                          \
  X(output, 1)       /* the call's output `index` */
// clang-format on

#define RONDO_OP_VALUE(name, operands) name,
enum class Op : uint8_t { RONDO_FOR_EACH_OP(RONDO_OP_VALUE) };
#undef RONDO_OP_VALUE

/// The enumerators' own names, and back.
const char* to_string(Op op);
Op parse_op(std::string_view text);

struct Instruction {
  Op op = Op::literal;
  /// How many units the value has, as an index into the cell's widths. Operands have the same.
  int width = 0;
  std::array<int, 3> operands{-1, -1, -1};  ///< The places of earlier instructions.
  int index = 0;
  int gate = 0;
  float literal = 0;
};

/// One step of a cell. It holds no size, so one program serves layers of any size.
using Program = std::vector<Instruction>;

}  // namespace rondo
