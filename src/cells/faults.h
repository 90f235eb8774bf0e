// The rules that a declaration must keep.
#pragma once

#include "cells/contract.h"

namespace rondo::cells {

// Returns the first rule that is broken, or null.
constexpr const char* contract_fault(const Declaration& cell) {
  if (cell.states.size == 0 || cell.stages.size == 0 || cell.outputs.size == 0) {
    return "a cell needs a state, a stage and an output";
  }
  const auto fits_stage = [&](const auto& list) {
    for (const auto& item : list) {
      if (item.stage < 0 || item.stage >= cell.stages.size) return false;
      if (cell.stages[item.stage].width != item.width) return false;
    }
    return true;
  };
  if (!fits_stage(cell.states) || !fits_stage(cell.outputs) || !fits_stage(cell.saved) ||
      !fits_stage(cell.gradients)) {
    return "a value must have the width of the stage that sets it";
  }
  if (cell.states[0].stage != cell.last_stage()) return "the last stage must set the first state";
  if (cell.sums(0)) return "the first stage cannot be a sum";
  for (int i = 0; i < cell.constants.size; ++i) {
    const Constant& constant = cell.constants[i];
    if ((constant.extent == Extent::sequences_and_units) != cell.is_mask(i)) {
      return "a constant varies by sequence if and only if it is a mask";
    }
    if (constant.extent == Extent::units &&
        cell.gates_of(constant.terms[0].source).row_width != constant.width) {
      return "the gates of a constant must have one width";
    }
  }
  if (cell.gradients.size < cell.projected_gates()) return "each projected gate needs a gradient";
  const auto is_gradient = [&](int index) { return index >= 0 && index < cell.gradients.size; };
  for (const Input& input : cell.inputs) {
    if (input.gradient == kNone) continue;
    if (!is_gradient(input.gradient) || cell.gradients[input.gradient].width != input.width) {
      return "an input and its gradient must have one width";
    }
  }
  for (int index = 0; index < cell.stages.size; ++index) {
    const Stage& stage = cell.stages[index];
    if ((stage.exchange == Exchange::none) != (stage.received.size == 0)) {
      return "a stage receives values if and only if it has an exchange";
    }
    for (const int gradient : stage.received) {
      if (!is_gradient(gradient) || cell.gradients[gradient].stage != index) {
        return "a stage must set the gradients of what it receives";
      }
    }
    if (stage.exchange != Exchange::product) continue;
    if (stage.matrix < 0 || stage.matrix >= cell.matrices.size) return "a product needs a matrix";
    const Matrix& matrix = cell.matrices[stage.matrix];
    if (matrix.row_width != stage.width || matrix.column_width != cell.operand_width(index) ||
        stage.first_gate + stage.received.size > matrix.gates) {
      return "a stage's matrix must fit its operand and what it receives";
    }
  }
  return nullptr;
}

}  // namespace rondo::cells
