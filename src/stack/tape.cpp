#include "stack/tape.h"

namespace rondo {

TapeLayout::TapeLayout(const Problem& problem) : row(row_layout(problem)) {
  const StackShape& stack = problem.stack;
  const int64_t steps = problem.time_axis(), batch = problem.batch_axis();
  const int64_t segments = stack.layers * stack.chains();
  const DType work = work_dtype(problem.dtype, problem.device);
  BlockLayout block(problem.device);
  seed = block.contiguous({1}, DType::i64);
  flags = block.contiguous({steps, batch}, DType::u8);
  masks = block.contiguous({segments, problem.batch, stack.operand_width(0)}, DType::f32);
  rows = block.contiguous({segments, steps, batch, row.tape}, work);
  inputs = block.rows({stack.layers - 1, steps, batch, stack.layer_width()}, work);
  // Each part counts with room to align it rather than rounded, which keeps the total linear.
  for (const Buffer* part : {&seed, &flags, &masks, &rows, &inputs}) {
    bytes += part->bytes() + kBufferAlignment;
  }
}

Map dropout_map(const Tensor& out, const Tensor& a, float rate, const Tensor& seed, unsigned series,
                int64_t first_element) {
  return {.op = MapOp::dropout,
          .out = out,
          .a = a,
          .p = rate,
          .q = rate < 1 ? 1 / (1 - rate) : 0,
          .random = {.device_seed = static_cast<const unsigned long long*>(seed.data()),
                     .offset = first_element,
                     .series = series}};
}

}  // namespace rondo
