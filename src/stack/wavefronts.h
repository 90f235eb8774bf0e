// The order in which a stack's segments run, and what the walks of both passes share.
#pragma once

#include "stack/plan.h"

namespace rondo {

// A part of the time axis: some steps, or in a ragged batch their rows.
struct Steps {
  int64_t begin;
  int64_t count;

  Tensor of(const Tensor& sequences) const { return sequences.slice(0, begin, begin + count); }
};

// Where a segment lies in its pass.
struct Position {
  int64_t layer;
  int64_t chain;
  int index;      // layer * chains + chain
  int64_t chunk;  // Counted in the order of running.
  bool is_last;
  bool reverse;  // This pass runs it against time.
  Steps steps;
  int64_t done;  // How much of the time axis ran before.
  int64_t batch;
  const RaggedChunk* ragged = nullptr;

  bool is_first() const { return chunk == 0; }
  int64_t step_count() const { return ragged != nullptr ? ragged->steps : steps.count; }
  // From a view that starts at the segment's earliest step to one in the order of running.
  View in_running_order(View view) const {
    if (ragged != nullptr) {
      view.sequence = view.step;
      view.step *= batch;
    }
    return reverse ? reversed(view, step_count()) : view;
  }
  // The same from a view of all steps.
  View part_of(const View& view) const { return in_running_order(offset(view, steps.begin)); }
};

using Wavefront = SmallList<Position, kMaxSegments>;

// One-way inference passes a chunk through every layer before the next one starts. Only a chunk
// then lies between layers, so the workspace does not grow with the length.
inline bool streams_chunks(const Problem& problem) {
  return problem.stack.chains() == 1 && !problem.train && !problem.is_ragged();
}

// The most segments in a wavefront.
inline int64_t wavefront_size(const Problem& problem, const Schedule& schedule) {
  return schedule.order == LayerOrder::in_turn
             ? problem.stack.chains()
             : std::min<int64_t>(problem.stack.layers, kMaxSegments);
}

// Calls `run(wavefront)` for each wavefront of a call of `steps` steps.
template <class Run>
void for_each_wavefront(const PassPlan& plan, int64_t steps, const Run& run) {
  const Problem& problem = plan.problem;
  const StackShape& stack = problem.stack;
  const Schedule& schedule = plan.schedule;
  const bool backward = problem.pass == Pass::backward;
  const int64_t chunks = problem.is_ragged()             ? std::ssize(plan.ragged_chunks)
                         : steps <= schedule.chunk_steps ? 1
                                                         : ceil_div(steps, schedule.chunk_steps);
  const auto position = [&](int64_t depth, int64_t chain, int64_t chunk) {
    const int64_t layer = backward ? stack.layers - 1 - depth : depth;
    const bool against_time =
        stack.directions() > 1 ? chain == 1 : stack.direction == Direction::reverse;
    const bool reverse = against_time != backward;
    int64_t done = chunk * schedule.chunk_steps;
    int64_t count = std::min(schedule.chunk_steps, steps - done);
    const RaggedChunk* ragged = nullptr;
    if (problem.is_ragged()) {
      ragged = &plan.ragged_chunks[reverse ? chunks - 1 - chunk : chunk];
      count = ragged->rows();
      done = reverse ? steps - ragged->first_row - count : ragged->first_row;
    }
    return Position{.layer = layer,
                    .chain = chain,
                    .index = static_cast<int>(layer * stack.chains() + chain),
                    .chunk = chunk,
                    .is_last = chunk == chunks - 1,
                    .reverse = reverse,
                    .steps = {reverse ? steps - done - count : done, count},
                    .done = done,
                    .batch = ragged != nullptr ? ragged->batch : problem.batch,
                    .ragged = ragged};
  };
  if (schedule.order == LayerOrder::overlapped) {
    for (int64_t front = 0; front < chunks + stack.layers - 1; ++front) {
      Wavefront wavefront;
      for (int64_t depth = 0; depth < stack.layers; ++depth) {
        if (front >= depth && front - depth < chunks)
          wavefront.add(position(depth, 0, front - depth));
      }
      run(wavefront);
    }
  } else if (streams_chunks(problem)) {
    const int64_t together = wavefront_size(problem, schedule);
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      for (int64_t depth = 0; depth < stack.layers;) {
        Wavefront wavefront;
        while (depth < stack.layers && wavefront.size() < together) {
          wavefront.add(position(depth++, 0, chunk));
        }
        run(wavefront);
      }
    }
  } else {
    for (int64_t depth = 0; depth < stack.layers; ++depth) {
      for (int64_t chunk = 0; chunk < chunks; ++chunk) {
        Wavefront wavefront;
        for (int64_t chain = 0; chain < stack.chains(); ++chain) {
          wavefront.add(position(depth, chain, chunk));
        }
        run(wavefront);
      }
    }
  }
}

// The directions of a ragged batch are at chunks of different sizes, so each has its own plan.
template <class SegmentType>
void run_segments(Call& call, const PassPlan& plan, const SharedValues& shared,
                  const Wavefront& wavefront, std::span<SegmentType> segments) {
  if (!plan.problem.is_ragged()) return plan.recurrence->run(call, shared, segments);
  for (int i = 0; i < wavefront.size(); ++i) {
    wavefront[i].ragged->recurrence->run(call, shared, segments.subspan(i, 1));
  }
}

// Both directions read the same units of an input, but each head has its own.
inline int64_t first_input_unit(const StackShape& stack, int index, const Position& at) {
  const cells::Input& input = stack.cell().inputs[index];
  return stack.heads > 1 && input.per_unit ? at.chain * stack.widths[input.width] : 0;
}

// Sets what the segments of both passes take from the call, but for their outputs and their flags.
inline void describe(Segment& segment, const PassPlan& plan, const PassArguments& arguments,
                     void* workspace, const Position& at) {
  segment.index = at.index;
  segment.chain = static_cast<int>(at.chain);
  segment.steps = static_cast<int>(at.step_count());
  segment.call_steps =
      static_cast<int>(at.ragged != nullptr ? at.ragged->planned_steps : arguments.steps);
  segment.batch = static_cast<int>(at.batch);
  segment.input = static_cast<int>(plan.problem.stack.input_width(at.layer));
  segment.reverse = at.reverse;
  segment.parameters = &arguments.parameters[at.index];
  for (int i = 0; i < arguments.states_in.size(); ++i) {
    const auto state = [&](bool is_outer, const View& outer) {
      return offset(
          is_outer && at.ragged == nullptr ? outer : plan.workspace.carried[i].view_in(workspace),
          at.index);
    };
    segment.states_in.add(state(at.is_first(), arguments.states_in[i]));
    segment.states_out.add(state(at.is_last, arguments.states_out[i]));
  }
  for (int i = 0; i < arguments.inputs.size(); ++i) {
    const int64_t first_unit = first_input_unit(plan.problem.stack, i, at);
    segment.inputs.add(at.part_of(offset(arguments.inputs[i], 0, 0, first_unit)));
  }
  if (!plan.problem.train) return;
  segment.tape = at.part_of(plan.tape.rows.view_in(arguments.tape, at.index));
  if (plan.problem.masked) {
    segment.flags = at.part_of(step_view_of(plan.tape.flags.in(arguments.tape)));
  }
  if (plan.problem.operand_masks) {
    segment.mask = offset(plan.tape.masks.view_in(arguments.tape), at.index);
  }
}

// A chain's columns of what its layer passes on, or of the gradient of that.
inline View columns_of(const View& layer_output, const StackShape& stack, const Position& at) {
  if (at.chain == 0 || stack.direction == Direction::sum) return layer_output;
  return offset(layer_output, 0, 0, at.chain * stack.output_width(0));
}

// Only the last layer has outputs after the first, and its chains always lie side by side.
inline void add_more_outputs(Segment& segment, const StackShape& stack,
                             const PassArguments& arguments, const Position& at) {
  for (int i = 1; i < arguments.outputs.size(); ++i) {
    const View own = offset(arguments.outputs[i], 0, 0, at.chain * stack.output_width(i));
    segment.outputs.add(at.layer == stack.layers - 1 ? at.part_of(own) : View());
  }
}

inline Dims matrix_shape(const StackShape& stack, int index, int64_t layer) {
  const cells::Matrix& matrix = stack.cell().matrices[index];
  return {int64_t{matrix.gates} * stack.widths[matrix.row_width],
          index == stack.cell().input_matrix ? stack.input_width(layer)
                                             : stack.widths[matrix.column_width]};
}

// Each pass places its own buffers, and walks its wavefronts with `workspace` aligned.
void lay_out_forward(PassPlan& plan, const ForwardArguments& example, BlockLayout& block);
void lay_out_backward(PassPlan& plan, const BackwardArguments& example, BlockLayout& block);
void walk(Call& call, const PassPlan& plan, const SharedValues& shared,
          const ForwardArguments& arguments, void* workspace);
void walk(Call& call, const PassPlan& plan, const SharedValues& shared,
          const BackwardArguments& arguments, void* workspace);

}  // namespace rondo
