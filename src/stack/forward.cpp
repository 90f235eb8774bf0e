// The forward pass of a stack: its segments, and the sums and the dropout between its layers.
#include "base/system.h"
#include "stack/scratch.h"
#include "stack/wavefronts.h"

namespace rondo {
namespace {

class ForwardWalk {
 public:
  ForwardWalk(Call& call, const PassPlan& plan, const SharedValues& shared,
              const ForwardArguments& arguments, void* workspace)
      : call_(call),
        plan_(plan),
        problem_(plan.problem),
        stack_(plan.problem.stack),
        shared_(shared),
        arguments_(arguments),
        workspace_(workspace) {}

  void run() {
    if (plan_.workspace.lengths) upload(arguments_.lengths, lengths().data, problem_.batch);
    if (problem_.train) start_tape();
    for_each_wavefront(plan_, arguments_.steps,
                       [&](const Wavefront& wavefront) { run_wavefront(wavefront); });
  }

 private:
  void upload(const Control& control, void* to, int64_t count) {
    call_.toolbox.upload(call_, control.values.data, to, count * size_of(dtype_of(control.values)));
  }

  View lengths() const {
    const Buffer& copy = plan_.workspace.lengths;
    return copy ? copy.view_in(workspace_) : arguments_.lengths.values;
  }
  Tensor seed() const { return plan_.tape.seed.in(arguments_.tape); }

  void start_tape() {
    if (!call_.device.is_cuda() && !call_.arena.measuring()) {
      system::prefer_huge_pages(arguments_.tape, plan_.tape.bytes);
    }
    if (problem_.masked) make_flags(plan_.tape.flags.in(arguments_.tape), 0);
    const Control& given = arguments_.seed;
    if (given.values.data == nullptr) return;
    if (given.on_host) {
      upload(given, seed().data(), 1);
    } else {
      run_map(call_,
              {.out = seed(), .a = Tensor::wrap(given.values.data, {1}, DType::i64, call_.device)});
    }
    if (!problem_.operand_masks) return;
    run_map(call_, dropout_map(plan_.tape.masks.in(arguments_.tape), {},
                               arguments_.recurrent_dropout, seed(), kRecurrentDropoutSeries));
  }

  void make_flags(const Tensor& flags, int64_t first_step) {
    call_.toolbox.make_flags(call_,
                             {lengths(), offset(arguments_.mask, first_step),
                              offset(arguments_.resets, first_step), first_step},
                             flags);
  }

  // What `layer` reads, from the earliest step of `at`. Past the last layer, it is the output.
  View input_of(int64_t layer, const Position& at) const {
    if (layer == 0) return offset(arguments_.x, at.steps.begin);
    if (layer == stack_.layers) return offset(arguments_.outputs[0], at.steps.begin);
    if (problem_.train) {
      return offset(plan_.tape.inputs.view_in(arguments_.tape, layer - 1), at.steps.begin);
    }
    const bool overlapped = plan_.schedule.order == LayerOrder::overlapped;
    const View buffer = plan_.workspace.between.view_in(
        workspace_, overlapped ? 2 * (layer - 1) + at.chunk % 2 : (layer - 1) % 2);
    return streams_chunks(problem_) ? buffer : offset(buffer, at.steps.begin);
  }

  Tensor layer_tensor(const View& view, int64_t steps) const {
    return tensor_of(view, steps, problem_.batch_axis(), stack_.layer_width(), call_.device);
  }
  Tensor whole_output_of(int64_t layer) const {
    return layer_tensor(input_of(layer + 1, Position{}), arguments_.steps);
  }
  View addend_of(const Position& at) const {
    return plan_.workspace.addends.view_in(workspace_, at.chain);
  }

  void set_up(ForwardSegment& segment, const Position& at, int place_in_wavefront) {
    describe(segment, plan_, arguments_, workspace_, at);
    segment.x = at.in_running_order(input_of(at.layer, at));
    segment.outputs.add(at.in_running_order(
        stack_.direction == Direction::sum ? addend_of(at)
                                           : columns_of(input_of(at.layer + 1, at), stack_, at)));
    add_more_outputs(segment, stack_, arguments_, at);
    if (!plan_.workspace.flags) return;
    const Tensor flags = plan_.workspace.flags.in(workspace_)
                             .select(0, place_in_wavefront)
                             .slice(0, 0, at.steps.count);
    make_flags(flags, at.steps.begin);
    segment.flags = at.in_running_order(step_view_of(flags));
  }

  // A one-step call runs this once, from a cache that its weights have swept.
  [[gnu::flatten]] void run_wavefront(const Wavefront& wavefront) {
    SmallList<ForwardSegment, kMaxSegments> segments;
    for (int i = 0; i < wavefront.size(); ++i) set_up(segments.add(), wavefront[i], i);
    run_segments<ForwardSegment>(call_, plan_, shared_, wavefront, segments);
    if (stack_.direction == Direction::sum) add_directions(wavefront);
    if (arguments_.dropout == 0) return;
    for (const Position& at : wavefront) {
      if (at.layer + 1 == stack_.layers) continue;
      if (stack_.chains() == 1) {
        drop(at.layer, at.steps);
      } else if (at.is_last && at.chain == 1) {
        drop(at.layer, {0, arguments_.steps});
      }
    }
  }

  void add_directions(const Wavefront& both) {
    const Tensor sum = whole_output_of(both[0].layer);
    const auto addend = [&](const Position& at) {
      return layer_tensor(addend_of(at), at.steps.count);
    };
    if (both[0].is_first() && both[0].is_last) {
      run_map(call_,
              {.op = MapOp::add, .out = sum, .a = addend(both[0]), .b = addend(both[1]), .p = 1});
      return;
    }
    // In chunks, the two directions reach a step at different times.
    if (both[0].is_first()) run_map(call_, {.op = MapOp::fill, .out = sum});
    for (const Position& at : both) {
      const Tensor rows = at.steps.of(sum);
      run_map(call_, {.op = MapOp::add, .out = rows, .a = rows, .b = addend(at), .p = 1});
    }
  }

  void drop(int64_t layer, Steps steps) {
    const Tensor rows = steps.of(whole_output_of(layer));
    run_map(call_, dropout_map(rows, rows, arguments_.dropout, seed(), layer_dropout_series(layer),
                               steps.begin * problem_.batch_axis() * stack_.layer_width()));
  }

  Call& call_;
  const PassPlan& plan_;
  const Problem& problem_;
  const StackShape& stack_;
  const SharedValues& shared_;
  const ForwardArguments& arguments_;
  void* workspace_;
};

}  // namespace

void lay_out_forward(PassPlan& plan, const ForwardArguments& example, BlockLayout& block) {
  const Problem& problem = plan.problem;
  const StackShape& stack = problem.stack;
  const Schedule& schedule = plan.schedule;
  const DType work = work_dtype(problem.dtype, problem.device);
  const int64_t batch = problem.batch_axis(),
                chunk = std::min(schedule.chunk_steps, problem.time_axis());
  WorkspaceLayout& layout = plan.workspace;
  if (example.lengths.on_host) {
    layout.lengths = block.contiguous({batch}, dtype_of(example.lengths.values));
  }
  if (stack.direction == Direction::sum) {
    layout.addends = block.rows({2, chunk, batch, stack.layer_width()}, work);
  }
  if (problem.train) return;
  if (problem.masked) {
    layout.flags = block.contiguous({wavefront_size(problem, schedule), chunk, batch}, DType::u8);
  }
  // Two buffers take turns between the layers; overlapped layers need two each.
  const int64_t buffers = schedule.order == LayerOrder::overlapped
                              ? 2 * (stack.layers - 1)
                              : std::min<int64_t>(2, stack.layers - 1);
  layout.between = block.rows(
      {buffers, streams_chunks(problem) ? chunk : problem.time_axis(), batch, stack.layer_width()},
      work);
}

void walk(Call& call, const PassPlan& plan, const SharedValues& shared,
          const ForwardArguments& arguments, void* workspace) {
  ForwardWalk(call, plan, shared, arguments, workspace).run();
}

}  // namespace rondo
