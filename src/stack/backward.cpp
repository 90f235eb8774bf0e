// The backward pass of a stack: its segments, and the large products that turn their rows of
// gradients into the gradients of the input and the weights.
#include <utility>

#include "stack/ragged.h"
#include "stack/scratch.h"
#include "stack/wavefronts.h"

namespace rondo {
namespace {

Tensor columns(const Tensor& rows, int64_t first, int64_t count) {
  return rows.slice(-1, first, first + count);
}

// The steps whose rows of gradients are kept together, and then used up at once.
int64_t window_steps(const PassPlan& plan) {
  const Problem& problem = plan.problem;
  if (problem.stack.chains() > 1) return problem.time_axis();
  return std::min(plan.schedule.window_chunks * plan.schedule.chunk_steps, problem.time_axis());
}

class BackwardWalk {
 public:
  BackwardWalk(Call& call, const PassPlan& plan, const SharedValues& shared,
               const BackwardArguments& arguments, void* workspace)
      : call_(call),
        plan_(plan),
        problem_(plan.problem),
        stack_(plan.problem.stack),
        cell_(stack_.cell()),
        row_(plan.tape.row),
        shared_(shared),
        arguments_(arguments),
        workspace_(workspace),
        window_steps_(window_steps(plan)),
        live_segments_(wavefront_size(problem_, plan.schedule)) {}

  void run() {
    for (int i = 0; i < cell_.inputs.size; ++i) {
      if (input_sum(i)) run_map(call_, {.op = MapOp::fill, .out = input_sum(i)});
    }
    for_each_wavefront(plan_, problem_.time_axis(),
                       [&](const Wavefront& wavefront) { run_wavefront(wavefront); });
    for (int i = 0; i < cell_.inputs.size; ++i) {
      const Tensor sum = input_sum(i);
      if (sum) run_map(call_, {.out = sequences(arguments_.dinputs[i], sum.size(2)), .a = sum});
    }
  }

 private:
  bool overlapped() const { return plan_.schedule.order == LayerOrder::overlapped; }

  Steps window_of(const Position& at) const {
    const int64_t done = at.done / window_steps_ * window_steps_;
    const int64_t count = std::min(window_steps_, problem_.time_axis() - done);
    return {at.reverse ? problem_.time_axis() - done - count : done, count};
  }
  bool ends_window(const Position& at) const {
    return at.is_last || (at.done + at.steps.count) % window_steps_ == 0;
  }

  Tensor sequences(const View& view, int64_t width) const {
    if (view.data == nullptr) return {};
    return tensor_of(view, problem_.time_axis(), problem_.batch_axis(), width, call_.device);
  }
  Tensor matrix_of(const Parameters& parameters, int index, int64_t layer) const {
    const View& view = parameters.matrices[index];
    if (view.data == nullptr) return {};
    const Dims shape = matrix_shape(stack_, index, layer);
    return tensor_of(view, 1, shape[0], shape[1], call_.device).select(0, 0);
  }
  Tensor flags_of(Steps steps) const {
    return problem_.masked ? steps.of(plan_.tape.flags.in(arguments_.tape)).reshape({-1})
                           : Tensor();
  }
  Tensor input_sum(int index) const { return plan_.workspace.input_sums[index].in(workspace_); }
  Tensor entry_of(const Buffer& buffer, const Position& at) const {
    return buffer.in(workspace_).select(0, at.index % live_segments_);
  }
  // `steps` lie in the window of `at`.
  Tensor gradients_of(const Position& at, Steps steps) const {
    return Steps{steps.begin - window_of(at).begin, steps.count}.of(
        entry_of(plan_.workspace.gradients, at));
  }

  // The gradient of what `layer` reads. Past the last layer, it is that of the output.
  Tensor dinput_of(int64_t layer, Steps steps) const {
    if (layer == 0 || layer == stack_.layers) {
      const Tensor outer =
          sequences(layer == 0 ? arguments_.dx : arguments_.outputs[0], stack_.input_width(layer));
      return outer ? steps.of(outer) : outer;
    }
    const Tensor buffers = plan_.workspace.between.in(workspace_);
    return overlapped() ? Steps{0, steps.count}.of(buffers.select(0, layer - 1))
                        : steps.of(buffers.select(0, 0));
  }

  void set_up(BackwardSegment& segment, const Position& at) const {
    describe(segment, plan_, arguments_, workspace_, at);
    segment.outputs.add(
        at.in_running_order(columns_of(view_of(dinput_of(at.layer + 1, at.steps)), stack_, at)));
    add_more_outputs(segment, stack_, arguments_, at);
    if (problem_.light_tape) {
      segment.x = at.part_of(
          at.layer == 0 ? arguments_.x : plan_.tape.inputs.view_in(arguments_.tape, at.layer - 1));
    }
    segment.gradients = at.in_running_order(view_of(gradients_of(at, at.steps)));
    segment.totals = view_of(entry_of(plan_.workspace.totals, at));
    segment.adds_to_totals = !at.is_first() || problem_.is_ragged();
  }

  void run_wavefront(const Wavefront& wavefront) {
    SmallList<BackwardSegment, kMaxSegments> segments;
    for (const Position& at : wavefront) set_up(segments.add(), at);
    // The first chunk of a ragged batch may not have every sequence.
    if (problem_.is_ragged() && wavefront[0].is_first()) {
      run_map(call_, {.op = MapOp::fill, .out = plan_.workspace.totals.in(workspace_)});
    }
    run_segments<BackwardSegment>(call_, plan_, shared_, wavefront, segments);
    if (overlapped()) {
      // The layer below needs each chunk in the next wavefront.
      for (const Position& at : wavefront) {
        if (at.layer == 0 && !ends_window(at)) continue;
        layer_input_gradient({&at, 1}, at.layer == 0 ? window_of(at) : at.steps);
      }
    } else if (ends_window(wavefront[0])) {
      layer_input_gradient(wavefront, window_of(wavefront[0]));
    }
    // The chains of a layer have the same window.
    const std::span<const Position> all = wavefront;
    for (size_t first = 0; first < all.size(); first += stack_.chains()) {
      if (ends_window(all[first])) end_window(all.subspan(first, stack_.chains()));
    }
  }

  void end_window(std::span<const Position> chains) {
    const Steps steps = window_of(chains[0]);
    for (const Position& at : chains) add_input_gradients(at, steps);
    if (arguments_.dparameters.empty()) return;
    const Arena::Scope scope(call_.arena);
    Tensor input;
    std::vector<RowSum> constants;
    for (const Position& at : chains) {
      if (!input && wanted_gradient(at, cell_.input_matrix)) input = layer_input(at.layer, steps);
      matrix_gradients(at, steps, input);
      if (!at.is_last) continue;
      round_matrix_gradients(at);
      add_constant_gradients(at, constants);
    }
    call_.toolbox.sum_rows(call_, constants);
  }

  // A GPU's large products copy rows that are not whole vectors. One copy can serve all chains.
  bool suits_products(const Tensor& sequences) const {
    constexpr int64_t kFewestCopiedRows = 4096;
    const bool is_copied = call_.device.is_cuda() && stack_.chains() > 1 &&
                           (call_.tf32 || sequences.dtype() != DType::f32) &&
                           sequences.size(0) * sequences.size(1) >= kFewestCopiedRows &&
                           sequences.size(2) % row_alignment(sequences.dtype(), call_.device) != 0;
    return is_matrix(sequences) && !is_copied;
  }

  Tensor projected_gradients(const Position& at, Steps steps) {
    return columns(as_matrix(call_, gradients_of(at, steps)), 0,
                   cell_.projected_gates() * stack_.projected_width());
  }

  void layer_input_gradient(std::span<const Position> chains, Steps steps) {
    const int64_t layer = chains[0].layer;
    const Tensor target = dinput_of(layer, steps);
    if (!target) return;
    const Arena::Scope scope(call_.arena);
    const bool is_direct = suits_products(target);
    // In a copy, the products also fill the padding, from weights that are padded with zeros.
    const int64_t width = target.size(2);
    const int64_t padded = is_direct || !call_.device.is_cuda()
                               ? width
                               : round_up(width, row_alignment(target.dtype(), call_.device));
    const Tensor sum =
        is_direct ? target
                  : take_rows(call_, {target.size(0), target.size(1), padded}, target.dtype());
    std::vector<Gemm> terms;
    for (const Position& at : chains) {
      Tensor weights = matrix_of(arguments_.parameters[at.index], cell_.input_matrix, layer);
      if (padded > width) {
        const Tensor given =
            std::exchange(weights, take_rows(call_, {weights.size(0), padded}, weights.dtype()));
        run_map(call_, {.out = weights, .a = given});
      }
      terms.push_back({.a = projected_gradients(at, steps),
                       .b = weights,
                       .c = as_matrix(call_, sum),
                       .beta = terms.empty() ? 0. : 1.,
                       .row_flags = flags_of(steps)});
    }
    call_.toolbox.sum_of_gemms(call_, terms);
    if (!is_direct) run_map(call_, {.out = target, .a = columns(sum, 0, width)});
    if (layer == 0 || arguments_.dropout == 0) return;
    run_map(call_, dropout_map(target, target, arguments_.dropout,
                               plan_.tape.seed.in(arguments_.tape), layer_dropout_series(layer - 1),
                               steps.begin * problem_.batch_axis() * stack_.layer_width()));
  }

  void add_input_gradients(const Position& at, Steps steps) {
    for (int i = 0; i < cell_.inputs.size; ++i) {
      const cells::Input& input = cell_.inputs[i];
      if (arguments_.dinputs[i].data == nullptr) continue;
      const int64_t width = stack_.widths[input.width];
      const View own = offset(arguments_.dinputs[i], 0, 0, first_input_unit(stack_, i, at));
      const Tensor sum =
          steps.of(input_sum(i) ? input_sum(i) : sequences(own, input.per_unit ? width : 1));
      if (input.gradient == cells::kNone) {
        run_map(call_, {.op = MapOp::fill, .out = sum});
        continue;
      }
      const Tensor shares = columns(gradients_of(at, steps), row_.gradient[input.gradient], width);
      if (!input.per_unit) {
        const RowSum over_units{as_matrix(call_, shares).transpose(), sum.reshape({-1}), true};
        call_.toolbox.sum_rows(call_, {&over_units, 1});
      } else if (input_sum(i)) {
        run_map(call_, {.op = MapOp::add, .out = sum, .a = sum, .b = shares, .p = 1});
      } else {
        run_map(call_, {.out = sum, .a = shares});
      }
    }
  }

  Tensor layer_input(int64_t layer, Steps steps) {
    if (layer > 0) {
      return as_matrix(call_, steps.of(plan_.tape.inputs.in(arguments_.tape).select(0, layer - 1)));
    }
    const Tensor x = steps.of(sequences(arguments_.x, stack_.input));
    if (!problem_.masked && suits_products(x)) return as_matrix(call_, x);
    const Tensor active = take_rows(call_, x.shape(), x.dtype());
    if (!problem_.masked) {
      run_map(call_, {.out = active, .a = x});
      return as_matrix(call_, active);
    }
    // A skipped step may hold NaN, which its zero gradient would not cancel.
    const Tensor flags = steps.of(plan_.tape.flags.in(arguments_.tape));
    run_map(call_, {.op = MapOp::keep_active,
                    .out = active,
                    .a = x,
                    .b = flags.unsqueeze(2).expand(x.shape())});
    return as_matrix(call_, active);
  }

  Tensor operand_of(const Position& at, int stage, Steps steps) {
    const Tensor taped = columns(steps.of(plan_.tape.rows.in(arguments_.tape).select(0, at.index)),
                                 row_.operand[stage], stack_.operand_width(stage));
    if (!problem_.operand_masks || cell_.stages[stage].mask == cells::kNone) {
      return as_matrix(call_, taped);
    }
    const Tensor masked = take_rows(call_, taped.shape(), taped.dtype());
    const Tensor mask = plan_.tape.masks.in(arguments_.tape).select(0, at.index);
    const auto apply = [&](const Tensor& in, const Tensor& out) {
      const Tensor factors = mask.slice(0, 0, in.size(1)).expand(in.shape());
      run_map(call_, {.op = MapOp::multiply, .out = out, .a = in, .b = factors});
    };
    if (!problem_.is_ragged()) apply(taped, masked);
    for (const Stretch& stretch : problem_.stretches) {
      apply(rectangle_of(taped, stretch), rectangle_of(masked, stretch));
    }
    return as_matrix(call_, masked);
  }

  Tensor wanted_gradient(const Position& at, int matrix) const {
    return matrix == cells::kNone ? Tensor()
                                  : matrix_of(arguments_.dparameters[at.index], matrix, at.layer);
  }

  // A 16-bit gradient that is made in several windows is summed in f32, and rounded once.
  Tensor wide_gradient(const Position& at, int matrix) const {
    const Tensor wanted = wanted_gradient(at, matrix);
    const Buffer& wide = plan_.workspace.matrix_sums[matrix];
    if (!wanted || !wide || wanted.dtype() == DType::f32) return {};
    return entry_of(wide, at).slice(0, 0, wanted.elements()).reshape(wanted.shape());
  }

  // What adds dproduct^T operand to some rows of a matrix's gradient.
  Gemm outer_product(const Position& at, int matrix, int64_t first_row, const Tensor& dproduct,
                     const Tensor& operand) const {
    const Tensor wide = wide_gradient(at, matrix);
    const Tensor sum = wide ? wide : wanted_gradient(at, matrix);
    const bool adds = at.done >= window_steps_ || (arguments_.accumulate && !wide);
    return {.a = dproduct.transpose(),
            .b = operand,
            .c = sum.slice(0, first_row, first_row + dproduct.size(1)),
            .beta = adds ? 1. : 0.};
  }

  void matrix_gradients(const Position& at, Steps steps, const Tensor& input) {
    const Arena::Scope scope(call_.arena);
    const Tensor gradients = as_matrix(call_, gradients_of(at, steps));
    std::vector<Gemm> products;
    if (wanted_gradient(at, cell_.input_matrix)) {
      products.push_back(
          outer_product(at, cell_.input_matrix, 0, projected_gradients(at, steps), input));
    }
    for (int index = 0; index < cell_.stages.size; ++index) {
      const cells::Stage& stage = cell_.stages[index];
      if (!wanted_gradient(at, stage.matrix)) continue;
      const Tensor operand = operand_of(at, index, steps);
      const int64_t width = stack_.stage_width(index);
      for_each_gradient_run(stage, [&](int first, int count) {
        products.push_back(outer_product(
            at, stage.matrix, (stage.first_gate + first) * width,
            columns(gradients, row_.gradient[stage.received[first]], count * width), operand));
      });
    }
    const Tensor flags = flags_of(steps);
    for (Gemm& product : products) product.column_flags = flags;
    if (!products.empty()) call_.toolbox.gemms(call_, products);
  }

  void round_matrix_gradients(const Position& at) {
    for (int matrix = 0; matrix < cell_.matrices.size; ++matrix) {
      const Tensor wide = wide_gradient(at, matrix), out = wanted_gradient(at, matrix);
      if (!wide) continue;
      run_map(call_, arguments_.accumulate
                         ? Map{.op = MapOp::add, .out = out, .a = out, .b = wide, .p = 1}
                         : Map{.out = out, .a = wide});
    }
  }

  void clear_unlearned(int source, View wanted) {
    if (wanted.data == nullptr || arguments_.accumulate) return;
    const cells::Matrix read = cell_.gates_of(source);
    run_map(call_,
            {.op = MapOp::fill,
             .out = tensor_of(wanted, read.gates, 1, stack_.widths[read.row_width], call_.device)});
  }

  void add_constant_gradients(const Position& at, std::vector<RowSum>& sums) {
    const Tensor totals = entry_of(plan_.workspace.totals, at);
    const auto& sources = arguments_.dparameters[at.index].sources;
    for (int source = 0; source < sources.size(); ++source) {
      const View& wanted = sources[source];
      const cells::Matrix learned = cell_.learned_gates(source);
      if (learned.gates == 0) {
        clear_unlearned(source, wanted);
        continue;
      }
      const int64_t width = stack_.widths[learned.row_width];
      // Gates that follow each other in memory are summed at once.
      const int together = wanted.step == width * wanted.unit ? learned.gates : 1;
      for (int gate = 0; wanted.data != nullptr && gate < learned.gates; gate += together) {
        const Tensor out = Tensor::wrap(offset(wanted, gate).data, {together * width},
                                        dtype_of(wanted), call_.device, {wanted.unit});
        sums.push_back({columns(totals, row_.total[source] + gate * width, out.size(0)), out,
                        arguments_.accumulate});
      }
    }
  }

  Call& call_;
  const PassPlan& plan_;
  const Problem& problem_;
  const StackShape& stack_;
  const cells::Declaration& cell_;
  const RowLayout& row_;
  const SharedValues& shared_;
  const BackwardArguments& arguments_;
  void* workspace_;
  int64_t window_steps_;
  int64_t live_segments_;
};

}  // namespace

void lay_out_backward(PassPlan& plan, const BackwardArguments& example, BlockLayout& block) {
  const Problem& problem = plan.problem;
  const StackShape& stack = problem.stack;
  const cells::Declaration& cell = stack.cell();
  const Schedule& schedule = plan.schedule;
  const DType work = work_dtype(problem.dtype, problem.device);
  const int64_t steps = problem.time_axis(), batch = problem.batch_axis(),
                window = window_steps(plan);
  const int64_t live = wavefront_size(problem, schedule);
  WorkspaceLayout& layout = plan.workspace;
  layout.gradients = block.contiguous({live, window, batch, plan.tape.row.gradients}, work);
  layout.totals = block.contiguous(
      {live, ceil_div(problem.batch, schedule.sequences_per_total), plan.tape.row.totals},
      DType::f32);
  // A layer's segments end before its input's gradient is made, so one buffer serves all in turn.
  // Overlapped layers each have their own, of one chunk.
  const bool overlapped = schedule.order == LayerOrder::overlapped;
  layout.between = block.rows(
      {std::min(overlapped ? stack.layers : 1, stack.layers - 1),
       overlapped ? std::min(schedule.chunk_steps, steps) : steps, batch, stack.layer_width()},
      work);
  for (int i = 0; window < steps && problem.dtype != DType::f32 && i < cell.matrices.size; ++i) {
    const int64_t most = std::max(checked_elements(matrix_shape(stack, i, 0)),
                                  checked_elements(matrix_shape(stack, i, stack.layers - 1)));
    layout.matrix_sums[i] = block.contiguous({live, most}, DType::f32);
  }
  for (int i = 0; i < cell.inputs.size; ++i) {
    // What only one segment adds to goes straight to the caller.
    const bool has_one_part = cell.inputs[i].per_unit && stack.layers * stack.directions() == 1;
    if (example.dinputs[i].data == nullptr || has_one_part) continue;
    const int64_t width = cell.inputs[i].per_unit ? stack.widths[cell.inputs[i].width] : 1;
    layout.input_sums[i] = block.contiguous({steps, batch, width}, DType::f32);
  }
}

void walk(Call& call, const PassPlan& plan, const SharedValues& shared,
          const BackwardArguments& arguments, void* workspace) {
  BackwardWalk(call, plan, shared, arguments, workspace).run();
}

}  // namespace rondo
