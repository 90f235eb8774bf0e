// Where a cell's values lie in the rows that a step leaves for each sequence. The host and the GPU
// kernels both compute it from the declaration, so they cannot disagree.
#pragma once

#include "base/integers.h"
#include "cells/contract.h"

namespace rondo {

// Offsets and sizes count elements.
struct RowLayout {
  // A row of the tape holds the saved values, and then each stage's operand before its mask.
  int saved[cells::kMaxSaved] = {};
  int operand[cells::kMaxStages] = {};
  // A light tape has no saved values. In their place are the states before the step, from which
  // backward runs the step again. The first of those is the operand.
  int state[cells::kMaxStates] = {};
  int tape = 0;
  // A row of gradients. Those that one product reads follow each other without padding.
  int gradient[cells::kMaxGradients] = {};
  int gradients = 0;
  // A row of the projected input, which is laid out like the start of a row of gradients.
  int projected = 0;
  // A row of totals holds one sequence's gradient of each source of constants, in f32.
  int total[cells::kMaxSources] = {};
  int totals = 0;
  // What a matrix product reads starts at a multiple of `alignment`. So do the saved values, from a
  // width of `narrowest_padded` up.
  int alignment = 1;
  int narrowest_padded = 0;

  constexpr int alignment_of(int width) const { return width < narrowest_padded ? 1 : alignment; }
  // The room that a saved value has.
  constexpr int padded(int width) const { return round_up(width, alignment_of(width)); }
};

constexpr bool follows_in_a_product(const cells::Declaration& cell, int gradient) {
  for (const cells::Stage& stage : cell.stages) {
    for (int i = 1; stage.exchange == cells::Exchange::product && i < stage.received.size; ++i) {
      if (stage.received[i] == gradient && stage.received[i - 1] == gradient - 1) return true;
    }
  }
  return gradient < cell.projected_gates();
}

constexpr RowLayout row_layout(const cells::CellShape& shape, int alignment, int narrowest_padded,
                               bool is_light = false) {
  const cells::Declaration& cell = *shape.cell;
  RowLayout row{.alignment = alignment, .narrowest_padded = narrowest_padded};
  const auto take = [](int& used, int multiple, int count) {
    const int at = round_up(used, multiple);
    used = at + count;
    return at;
  };
  for (int i = 0; i < cell.saved.size; ++i) {
    const int width = shape.widths[cell.saved[i].width];
    if (cell.saved[i].is_operand || is_light) continue;
    row.saved[i] = take(row.tape, row.alignment_of(width), width);
  }
  for (int i = 1; is_light && i < cell.states.size; ++i) {
    const int width = shape.widths[cell.states[i].width];
    row.state[i] = take(row.tape, row.alignment_of(width), width);
  }
  for (int stage = 0; stage < cell.stages.size; ++stage) {
    if (!cell.multiplies(stage)) continue;
    row.operand[stage] = take(row.tape, alignment, shape.widths[cell.operand_width(stage)]);
  }
  row.state[0] = row.operand[0];
  for (int i = 0; i < cell.saved.size; ++i) {
    if (cell.saved[i].is_operand) row.saved[i] = row.operand[cell.saved[i].stage];
  }
  for (int i = 0; i < cell.gradients.size; ++i) {
    row.gradient[i] = take(row.gradients, follows_in_a_product(cell, i) ? 1 : alignment,
                           shape.widths[cell.gradients[i].width]);
    if (i + 1 == cell.projected_gates()) row.projected = round_up(row.gradients, alignment);
  }
  for (int source = 0; source < cell.sources(); ++source) {
    const cells::Matrix learned = cell.learned_gates(source);
    row.total[source] = take(row.totals, 1, learned.gates * shape.widths[learned.row_width]);
  }
  row.tape = round_up(row.tape, alignment);
  row.gradients = round_up(row.gradients, alignment);
  return row;
}

// A GPU's threads save single values, and padding would be much of a narrow layer's tape.
constexpr RowLayout gpu_row_layout(const cells::CellShape& shape, int element_bytes,
                                   bool is_light) {
  // A wide layer can afford whole sectors of memory, which are written without being read first.
  // Memory moves them in pairs.
  const int bytes = shape.widest() * element_bytes;
  const bool affords_pairs = 16 * (round_up(bytes, 64) - bytes) <= bytes;
  const int alignment = shape.widest() < 256 ? 16 : affords_pairs ? 64 : 32;
  return row_layout(shape, alignment / element_bytes, 64, is_light);
}

// A CPU's kernels store whole vectors, of up to 16 floats.
constexpr RowLayout cpu_row_layout(const cells::CellShape& shape) {
  return row_layout(shape, 16, 0);
}

// Calls `visit(first, count)` for each run of a stage's received values whose gradients follow each
// other in a row, so that one product can read them all.
template <class Visit>
constexpr void for_each_gradient_run(const cells::Stage& stage, const Visit& visit) {
  for (int first = 0, end = 1; first < stage.received.size; first = end++) {
    while (end < stage.received.size && stage.received[end] == stage.received[end - 1] + 1) ++end;
    visit(first, end - first);
  }
}

}  // namespace rondo
