// Where products with int8 weights may also round their operands to about a byte.
//
// That is quicker, and about doubles the error that the weights alone cause. These rules keep the
// sum within int8's bounds. Their figures are for weights as PyTorch starts them.
#pragma once

#include "stack/problem.h"

namespace rondo {

// Each layer adds to the error, and gates pass on only a part of it. Six layers of LSTM or GRU stay
// under 1.8%, but those of an RNN or a projected LSTM reach 2.5%, where the bound is 2%.
inline bool may_round_states(const StackShape& stack) {
  const bool is_damped = stack.cell().projected_gates() > 1 && stack.cell().stages.size == 1;
  return stack.layers <= (is_damped ? 6 : 2);
}

// The gates' sums grow with the input's width, and their errors with them. A back end says how many
// inputs for each unit its way of rounding bears.
inline bool may_round_input(const StackShape& stack, int64_t inputs_per_unit) {
  return may_round_states(stack) && stack.input <= inputs_per_unit * stack.projected_width();
}

// What bytes with one scale for each row bear. At an input scale of 10 they give an LSTM an error
// of 3.1% with this many, and of 3.8% with 8, where the bound is 3.5%.
constexpr int kByteInputsPerUnit = 3;

}  // namespace rondo
