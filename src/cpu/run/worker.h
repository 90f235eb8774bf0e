// What the workers of both passes share: a member's units, and its way to a segment's streams.
#pragma once

#include "cpu/run/team.h"

namespace rondo::cpu {

// A step's sequences, from `sequence` on; absent unless they are f32 and contiguous.
inline Rows rows_at(const View& view, int64_t step, int64_t sequence) {
  if (view.data == nullptr || view.type != kF32 || view.unit != 1) return {};
  return {static_cast<float*>(view.data) + step * view.step + sequence * view.sequence,
          view.sequence};
}

// The view whose sequences are the steps of `view`.
inline View along_steps(View view) {
  std::swap(view.step, view.sequence);
  return view;
}

// The rows for a member's states, and for those of its streams that must be converted.
struct CellAreas {
  CellAreas(const Setting& setting, int64_t sequences, int64_t stream_rows, ScratchBlock& own) {
    const cells::Declaration& cell = setting.cell;
    const StackShape& stack = setting.problem.stack;
    for (int i = 0; i < cell.states.size; ++i)
      states[i] = own.take(sequences, stack.state_width(i));
    for (int i = 0; i < cell.inputs.size; ++i) {
      const cells::Input& input = cell.inputs[i];
      inputs[i] = input.per_unit ? own.take(stream_rows, stack.widths[input.width])
                                 : Area{own.take(1, stream_rows).at, 1};
    }
    for (int i = 0; i < (setting.problem.more_outputs ? cell.outputs.size : 1); ++i) {
      outputs[i] = own.take(stream_rows, stack.output_width(i));
    }
  }

  std::array<Area, cells::kMaxStates> states;
  std::array<Area, cells::kMaxOutputs> outputs;
  std::array<Area, cells::kMaxInputs> inputs;
};

// Neighbouring sequences that have the same flags at a step.
struct Alike {
  Range sequences;
  int flags;
  // Products take the active sequences alone. This is the row of the run's first one in them.
  int64_t rank;

  bool is_active() const { return (flags & kActive) != 0; }
};

class SegmentWorker {
 protected:
  SegmentWorker(const Setting& setting, const SharedValues& shared, const Member& member,
                const Segment& segment)
      : setting_(setting),
        kernels_(setting.kernels),
        cell_(setting.cell),
        member_(member),
        weights_(static_cast<const char*>(shared.packed) +
                 setting.weights.bytes_before(segment.index)),
        first_(member.sequences.begin),
        count_(member.sequences.size()),
        flags_(segment.flags) {
    for (int i = 0; i < cells::kMaxWidths; ++i) {
      const int64_t width = setting.problem.stack.widths[i];
      units_[i] = member.members == 1 || width == 0
                      ? Range{0, width}
                      : share(width, member.members, member.index, kernels_.panel());
    }
  }

  Rows own(const Area& area) const { return area.in(member_.own_scratch); }
  Range state_units(int state) const { return units_[cell_.states[state].width]; }
  Range stage_units(int stage) const { return units_[cell_.stages[stage].width]; }

  int flags_at(int64_t step, int64_t sequence) const {
    if (flags_.data == nullptr) return kActive;
    return static_cast<const uint8_t*>(
        flags_.data)[step * flags_.step + (first_ + sequence) * flags_.sequence];
  }

  // Calls `visit(run)` for each run of this member's sequences that have the same flags.
  template <class Visit>
  void for_each_alike(int64_t step, const Visit& visit) const {
    for (int64_t begin = 0, end = 0, rank = 0; begin < count_; begin = end) {
      const int flags = flags_at(step, begin);
      end = flags_.data == nullptr ? count_ : begin + 1;
      while (end < count_ && flags_at(step, end) == flags) ++end;
      const Alike run{{begin, end}, flags, rank};
      visit(run);
      if (run.is_active()) rank += end - begin;
    }
  }

  // Calls `visit(sequence, rank)` for each active sequence.
  template <class Visit>
  void for_each_active(int64_t step, const Visit& visit) const {
    for (int64_t sequence = 0, rank = 0; sequence < count_; ++sequence) {
      if ((flags_at(step, sequence) & kActive) != 0) visit(sequence, rank++);
    }
  }

  int64_t count_active(int64_t step) const {
    if (flags_.data == nullptr) return count_;
    int64_t active = 0;
    for_each_active(step, [&](int64_t /*sequence*/, int64_t /*rank*/) { ++active; });
    return active;
  }

  // The rows of the active sequences, one after another: where they lie, or else copied to `room`.
  Rows active_rows(int64_t step, int64_t active, Rows rows, int64_t width, Rows room) const {
    if (active == count_) return rows;
    int64_t skipped = 0;
    for_each_active(step, [&](int64_t sequence, int64_t rank) { skipped = sequence - rank; });
    if (skipped == 0) return rows;
    for_each_active(step, [&](int64_t sequence, int64_t rank) {
      std::copy_n(rows[sequence], width, room[rank]);
    });
    return room;
  }

  // This member's rows of the tape at `step`; none past the segment's end.
  std::span<const float> tape_at(const Segment& segment, int64_t step) const {
    if (segment.tape.data == nullptr || step >= segment.steps) return {};
    return {rows_at(segment.tape, step, first_).data,
            static_cast<size_t>(count_ * segment.tape.sequence)};
  }

  // Sets what both passes give a stage's kernel. `rows_of(view)` is the view whose first `rows`
  // sequences are the run's rows.
  template <class RowsOf>
  void start_run(UnitRun& run, const Segment& segment, const CellAreas& areas, int stage,
                 int64_t rows, const RowsOf& rows_of) const {
    const Range units = stage_units(stage);
    run.sequences = rows;
    run.units = units.size();
    run.layout = &setting_.row;
    run.constants = reinterpret_cast<const float*>(weights_) + units.begin;
    run.plane = setting_.weights.plane();
    run.tape = rows_at(rows_of(segment.tape), 0, 0).from(0, units.begin);
    for (int i = 0; i < cell_.inputs.size; ++i) {
      const Rows to = own(areas.inputs[i]);
      View from = rows_of(segment.inputs[i]);
      if (!cell_.inputs[i].per_unit) {
        from.unit = from.sequence;
        kernels_.load(from, rows, to.data);
      } else if (cell_.inputs[i].width == cell_.stages[stage].width) {
        kernels_.load_rows(offset(from, 0, 0, units.begin), rows, units.size(), to);
      }
      run.inputs.add(to);
    }
  }

  const Setting& setting_;
  const Kernels& kernels_;
  const cells::Declaration& cell_;
  const Member& member_;
  const char* const weights_;    // This segment's, packed.
  const int64_t first_, count_;  // This member's sequences.
  const View& flags_;
  std::array<Range, cells::kMaxWidths> units_;  // This member's, of each width.
};

}  // namespace rondo::cpu
