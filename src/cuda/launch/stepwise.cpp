// The stepwise tier: a library product and a kernel for each stage of each step.
#include "base/views.h"
#include "cuda/launch/tiers.h"
#include "cuda/toolbox/listed_product.h"
#include "cuda/toolbox/tensor_ops.h"
#include "stack/scratch.h"

namespace rondo::cuda {
namespace {

class StepLauncher {
 public:
  template <class SegmentType>
  StepLauncher(Call& call, const Setting& setting, const SharedValues& shared, SegmentType& segment)
      : call_(call), setting_(setting) {
    const StackShape& stack = setting.problem.stack;
    const cells::Declaration& cell = stack.cell();
    const DType dtype = setting.problem.dtype;
    const bool backward = setting.tiling().backward;
    const int multiple = row_alignment(dtype, call.device);
    for (int index = 0; index < cell.stages.size; ++index) {
      const cells::Stage& stage = cell.stages[index];
      const int64_t rows = stage.received.size * stack.stage_width(index);
      if (cell.sums(index)) {
        const int64_t shares = backward ? rows : stage.received.size * stack.operand_width(index);
        products_[index].a = take_contiguous(call, {segment.batch, shares}, DType::f32);
        products_[index].c = take_contiguous(call, {segment.batch, cells::kMaxSums}, DType::f32);
      }
      if (!cell.multiplies(index)) continue;
      const int64_t depth = stack.operand_width(index);
      const View source = offset(segment.parameters->matrices[stage.matrix], 0,
                                 stage.first_gate * stack.stage_width(index));
      Tensor weights = library_matrix(call, matrix_of(call, source, rows, depth),
                                      round_up(rows, multiple), round_up(depth, multiple));
      if (!backward) weights = weights.transpose();
      const Tensor operand = take_contiguous(call, {segment.batch, weights.size(0)}, dtype);
      if (weights.size(0) != (backward ? rows : depth))
        map(call, {.op = MapOp::fill, .out = operand});
      products_[index] = {
          operand, weights,
          take_contiguous(call, {segment.batch, weights.size(1)}, backward ? DType::f32 : dtype)};
      if (setting.problem.masked) list_if_it_suits(index, segment);
    }
    int planes = cell.states.size;
    for (int i = 0; !backward && i < cell.saved.size; ++i) {
      if (cell.outlives_stage(i)) planes = cell.states.size + i + 1;
    }
    const int64_t widest = stack.cell_shape().widest();
    arguments_.launch.carried = call.arena.take<float>(planes * widest * segment.batch);
    setting.fill(arguments_, shared, std::span(&segment, 1));
    blocks_ = ceil_div(ceil_div(segment.batch, setting.tiling().tile) * widest, kStepThreads);
  }

  void exchange(int step, int stage) {
    const cells::Declaration& cell = setting_.problem.cell();
    if (is_listed_[stage]) {
      listed_product(call_, {&products_[stage], 1}, list_at(lists_, step));
    } else if (cell.multiplies(stage)) {
      product(call_, products_[stage]);
    }
    if (!cell.sums(stage)) return;
    launch(0, kFirstSumStage + stage, stage, stage,
           ceil_div(arguments_.sizes[0].batch, kStepThreads / 32));
  }

  // Takes up the product of stage `from`, and writes the operand of stage `to`.
  void run_stage(int step, int stage, int from, int to) { launch(step, stage, from, to, blocks_); }

  // One step measures as much scratch as all.
  int steps() const { return call_.arena.measuring() ? 1 : arguments_.sizes[0].steps; }

 private:
  void list_if_it_suits(int stage, const Segment& segment) {
    Gemm& product = products_[stage];
    is_listed_[stage] = suits_listing(call_, {&product, 1});
    if (!is_listed_[stage]) return;
    product.b = listed_weights(call_, product.b);
    if (lists_) return;
    const Tensor flags = tensor_of(segment.flags, segment.steps, segment.batch, 1, call_.device);
    lists_ = list_active_rows(call_, flags.select(2, 0));
  }

  void launch(int step, int stage, int from, int to, int64_t blocks) {
    if (call_.arena.measuring()) return;
    arguments_.launch.step = step;
    arguments_.launch.stage = stage;
    arguments_.launch.sums = view_of(products_[from].c);
    arguments_.launch.operand = view_of(products_[to].a);
    setting_.gpu.launch(setting_.kernel({}),
                        {.blocks = blocks,
                         .threads = kStepThreads,
                         .starts_early = may_start_early(setting_.chosen->limits)},
                        &arguments_, call_.stream);
  }

  Call& call_;
  const Setting& setting_;
  std::array<Gemm, cells::kMaxStages> products_;  // A sum uses only `a` and `c`.
  std::array<bool, cells::kMaxStages> is_listed_{};
  Tensor lists_;  // The active sequences of each step, if some product goes by them.
  SegmentArguments<StepLaunch> arguments_;
  int64_t blocks_ = 0;
};

}  // namespace

void run_stepwise(Call& call, const Setting& setting, const SharedValues& shared,
                  ForwardSegment& segment) {
  const Arena::Scope scope(call.arena);
  const int stages = setting.problem.cell().stages.size;
  project_input(call, setting, segment);
  StepLauncher launcher(call, setting, shared, segment);
  launcher.run_stage(0, kStartStage, 0, 0);
  for (int step = 0; step < launcher.steps(); ++step) {
    for (int stage = 0; stage < stages; ++stage) {
      launcher.exchange(step, stage);
      launcher.run_stage(step, stage, stage, (stage + 1) % stages);
    }
  }
}

void run_stepwise(Call& call, const Setting& setting, const SharedValues& shared,
                  BackwardSegment& segment) {
  const Arena::Scope scope(call.arena);
  const int stages = setting.problem.cell().stages.size;
  StepLauncher launcher(call, setting, shared, segment);
  for (int step = 0; step < launcher.steps(); ++step) {
    for (int stage = stages - 1; stage >= 0; --stage) {
      launcher.run_stage(step, stage, (stage + 1) % stages, stage);
      launcher.exchange(step, stage);
    }
  }
  launcher.run_stage(segment.steps, stages - 1, 0, 0);
}

}  // namespace rondo::cuda
