#pragma once

#include "stack/buffer.h"
#include "stack/toolbox.h"

namespace rondo {

// Where each part of a training call's record lies. It depends on no plan.
struct TapeLayout {
  TapeLayout() = default;
  // Only the stack, the sizes, the type, the device and `light_tape` of `problem` matter.
  explicit TapeLayout(const Problem& problem);

  RowLayout row;
  Buffer seed;    // [1], i64
  Buffer flags;   // [steps, batch], u8
  Buffer masks;   // [layers * chains, batch, width], f32: the operands' dropout masks
  Buffer rows;    // [layers * chains, steps, batch, row.tape]
  Buffer inputs;  // [layers - 1, steps, batch, layer_width]: what later layers read, after dropout
  int64_t bytes = 0;  // It is linear in the steps and in the batch.
};

// `out = a` (or 1) times the dropout mask of `series`, from element `first_element` of that mask.
Map dropout_map(const Tensor& out, const Tensor& a, float rate, const Tensor& seed, unsigned series,
                int64_t first_element = 0);
constexpr unsigned kRecurrentDropoutSeries = 1;
constexpr unsigned layer_dropout_series(int64_t layer) { return 2 + static_cast<unsigned>(layer); }

}  // namespace rondo
