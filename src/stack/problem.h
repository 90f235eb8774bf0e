// What a plan is made from.
#pragma once

#include <array>
#include <vector>

#include "cells/cell_types.h"
#include "rondo/plan.h"
#include "stack/row_layout.h"

namespace rondo {

// The cell and the sizes of a stack of layers.
struct StackShape {
  const cells::CellType* type = nullptr;
  int64_t input = 0;
  std::array<int, cells::kMaxWidths> widths{};
  int64_t layers = 1;
  Direction direction = Direction::forward;
  // Copies of the cell that lie side by side, each with weights of its own. There are several only
  // in a single layer of one direction.
  int64_t heads = 1;

  const cells::Declaration& cell() const { return type->declaration; }
  cells::CellShape cell_shape() const {
    cells::CellShape shape{&cell()};
    std::ranges::copy(widths, shape.widths);
    return shape;
  }
  int64_t directions() const { return direction >= Direction::concat ? 2 : 1; }
  // A layer's directions or heads. They do not depend on each other.
  int64_t chains() const { return directions() * heads; }
  bool has_input_matrix() const { return cell().input_matrix != cells::kNone; }
  int64_t state_width(int state) const { return widths[cell().states[state].width]; }
  int64_t stage_width(int stage) const { return widths[cell().stages[stage].width]; }
  int64_t operand_width(int stage) const { return widths[cell().operand_width(stage)]; }
  int64_t projected_width() const { return widths[cell().projected_width()]; }
  // Of one chain.
  int64_t output_width(int output) const { return widths[cell().outputs[output].width]; }
  // Of what a layer passes to the next.
  int64_t layer_width() const {
    return output_width(0) * (direction == Direction::sum ? 1 : chains());
  }
  int64_t input_width(int64_t layer) const { return layer == 0 ? input : layer_width(); }
  int64_t widest_input() const { return std::max(input, input_width(layers - 1)); }

  bool operator==(const StackShape&) const = default;
};

enum class Pass : uint8_t { forward, backward };

// How a back end has laid a stack's weights out.
struct Packing {
  DType dtype = DType::f32;
  bool paired = false;       // It suits bf16 instructions, which round the other operand too.
  bool has_matrices = true;  // Otherwise the matrices are read where they lie.
  int target = 0;            // The CPU's kernels that read it.

  bool operator==(const Packing&) const = default;
};

// Neighbouring steps of a ragged batch that have the same sequences: the first `batch`.
struct Stretch {
  int64_t first_row = 0;
  int64_t steps = 0;
  int64_t batch = 0;

  int64_t rows() const { return steps * batch; }
  bool operator==(const Stretch&) const = default;
};

// One pass over a whole stack. The plan also serves calls of fewer steps.
struct Problem {
  StackShape stack;
  Pass pass = Pass::forward;
  int64_t steps = 0;
  int64_t batch = 0;
  DType dtype = DType::f32;
  Device device{};
  int threads = 1;
  int cpu_target = 0;
  bool tf32 = false;
  bool train = false;
  bool masked = false;              // Some steps may be skipped or reset.
  bool operand_masks = false;       // The constants that scale the stages' operands are given.
  bool more_outputs = false;        // Outputs after the first are written, or have gradients.
  bool strided_weights = false;     // Some matrix's rows are not contiguous.
  bool light_tape = false;          // Backward recomputes the gates. The back end decides it.
  std::optional<Packing> frozen{};  // That of a model, which has packed its weights already.
  // A ragged batch has only the rows of its real steps, one step after another. `steps` and `batch`
  // are then those of its longest sequence and of its first step.
  std::vector<Stretch> stretches{};

  const cells::Declaration& cell() const { return stack.cell(); }
  bool is_ragged() const { return !stretches.empty(); }
  // The first two axes of a tensor of sequences. A ragged one is [rows, 1, width].
  int64_t time_axis() const {
    return is_ragged() ? stretches.back().first_row + stretches.back().rows() : steps;
  }
  int64_t batch_axis() const { return is_ragged() ? 1 : batch; }
  bool operator==(const Problem&) const = default;
};

// The type of what lies between kernels: the tape, a layer's output and the rows of gradients.
inline DType work_dtype(DType dtype, Device device) {
  return device.is_cuda() ? dtype : DType::f32;
}

// In elements: what a matrix product's rows need on a GPU, and the widest vector on a CPU.
inline int row_alignment(DType dtype, Device device) {
  return device.is_cuda() ? static_cast<int>(16 / size_of(dtype)) : 16;
}

inline RowLayout row_layout(const Problem& problem) {
  const cells::CellShape shape = problem.stack.cell_shape();
  return problem.device.is_cuda()
             ? gpu_row_layout(shape, static_cast<int>(size_of(problem.dtype)), problem.light_tape)
             : cpu_row_layout(shape);
}

}  // namespace rondo
