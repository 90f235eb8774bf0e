#include "cuda/launch/tiers.h"

#include "base/views.h"
#include "cuda/toolbox/listed_product.h"
#include "cuda/toolbox/tensor_ops.h"
#include "stack/scratch.h"

namespace rondo::cuda {
namespace {

void put_common(const Setting& setting, const Segment& segment, SegmentSizes& sizes, View* views) {
  const ViewSlots& slots = setting.slots;
  const cells::Declaration& cell = setting.problem.cell();
  sizes = {.steps = segment.steps,
           .batch = segment.batch,
           .input = segment.input,
           .chain = static_cast<short>(segment.chain)};
  std::ranges::copy(segment.parameters->matrices, views + slots.matrices);
  std::ranges::copy(segment.parameters->sources, views + slots.sources);
  for (const cells::Stage& stage : cell.stages) {
    if (stage.mask == cells::kNone || segment.mask.data == nullptr) continue;
    views[slots.sources + cell.constants[stage.mask].terms[0].source] = segment.mask;
  }
  std::ranges::copy(segment.states_in, views + slots.states_in);
  std::ranges::copy(segment.states_out, views + slots.states_out);
  std::ranges::copy(segment.inputs, views + slots.inputs);
  std::ranges::copy(segment.outputs, views + slots.outputs);
  views[slots.flags] = segment.flags;
  views[slots.tape] = segment.tape;
}

}  // namespace

Handle Setting::kernel(Alignment alignment) const {
  return kernel((alignment.weights ? 2 : 0) + (alignment.input ? 1 : 0),
                [&] { return segment_source(chosen->task, tiling(), alignment); });
}

void Setting::put(const ForwardSegment& segment, SegmentSizes& sizes, View* views) const {
  put_common(*this, segment, sizes, views);
  views[slots.x] = segment.x;
}

void Setting::put(const BackwardSegment& segment, SegmentSizes& sizes, View* views) const {
  put_common(*this, segment, sizes, views);
  sizes.adds_to_totals = segment.adds_to_totals ? 1 : 0;
  views[slots.gradients] = segment.gradients;
  views[slots.totals] = segment.totals;
}

Tensor matrix_of(const Call& call, const View& view, int64_t rows, int64_t columns) {
  return tensor_of(view, 1, rows, columns, call.device).select(0, 0);
}

void align_input(Call& call, Segment& segment) {
  const Tensor x = tensor_of(segment.x, segment.steps, segment.batch, segment.input, call.device);
  segment.x = view_of(aligned_rows(call, x));
}

void project_input(Call& call, const Setting& setting, ForwardSegment& segment) {
  if (!setting.problem.stack.has_input_matrix()) return;
  // In the order of time, the steps are usually one matrix.
  const auto turned = [&](const View& view) {
    return segment.reverse ? reversed(view, segment.steps) : view;
  };
  const auto in_time = [&](const View& view, int64_t width) {
    return tensor_of(turned(view), segment.steps, segment.batch, width, call.device);
  };
  const StackShape& stack = setting.problem.stack;
  const Tensor x = in_time(segment.x, segment.input);
  const int64_t rows = stack.cell().projected_gates() * stack.projected_width();
  const int64_t pitch = setting.row.projected;
  const Tensor projected = take_contiguous(call, {segment.steps, segment.batch, pitch}, x.dtype());
  const Arena::Scope scope(call.arena);
  Tensor weights =
      matrix_of(call, segment.parameters->matrices[stack.cell().input_matrix], rows, segment.input);
  // Padding the weights spares a copy of the much larger result.
  if (pitch != rows) weights = library_matrix(call, weights, pitch, segment.input);
  Gemm projection{as_matrix(call, x), weights.transpose(), projected.reshape({-1, pitch})};
  if (segment.flags.data != nullptr) {
    projection.row_flags = in_time(segment.flags, 1).select(2, 0).reshape({-1});
  }
  // No kernel uses what a skipped step's row holds. A rehearsal also measures the way that a
  // shorter call may take.
  if (!try_listed_product(call, {&projection, 1}) || call.arena.measuring()) gemm(call, projection);
  segment.x = turned(view_of(projected));
}

}  // namespace rondo::cuda
