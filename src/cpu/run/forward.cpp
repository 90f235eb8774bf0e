// A forward segment of any cell.
//
// Owns:      A member owns a run of units of its team's sequences, and reads only their weights.
// Per step:  In each stage it multiplies the whole operand [sequences, width], finishes its own
//            units into the next operand, and waits for the team. The first state has two slots
//            that take turns. Inputs are projected a block of steps ahead, so the result stays in
//            the cache. For one sequence, that happens inside the block before. No product has a
//            row for a skipped step.
// Progress:  Every member waits at every stage, whether or not it has units or active sequences.
#include "cpu/run/plans.h"
#include "cpu/run/projection.h"
#include "cpu/run/worker.h"
#include "stack/operand_rounding.h"

namespace rondo::cpu {
namespace {

// With more, loading the whole state costs each member more than one wait.
constexpr int64_t kFewSequences = 4;

class ForwardWorker : SegmentWorker {
 public:
  struct Scratch {
    Scratch(const Setting& setting, const Load& load, int64_t sequences)
        : projection(setting, load, sequences),
          tiny(is_tiny(setting.problem) && setting.weights.packing().has_matrices &&
               setting.weights.packing().dtype == DType::f32 && !setting.problem.masked &&
               !setting.problem.operand_masks),
          is_one_step(load.steps == 1),
          cell(setting, sequences, tiny ? projection.block_steps : sequences, own) {
      const StackShape& stack = setting.problem.stack;
      const int64_t widest = padded_units(stack.cell_shape().widest());
      int64_t columns = 0;
      for (Area& slot : first_state) slot = team.take(sequences, stack.state_width(0));
      for (int stage = 0; stage < setting.cell.stages.size; ++stage) {
        columns = std::max(columns, padded_units(stack.stage_width(stage)) *
                                        setting.cell.stages[stage].received.size);
        if (stage == 0) continue;
        const int64_t earlier_planes = std::max(setting.cell.operands(stage) - 1, 0);
        operands[stage] = team.take(
            sequences, earlier_planes * setting.weights.plane() + stack.operand_width(stage));
      }
      for (int i = 0; i < setting.cell.saved.size; ++i) {
        passes_saved_on |= !setting.problem.train && setting.cell.outlives_stage(i);
      }
      whole_state =
          own.take(is_one_step ? std::min(sequences, kFewSequences) : 0, stack.state_width(0));
      const int64_t rows = projection.block_steps * sequences;
      x = own.take(rows, load.input);
      projected = own.take(projection.is_beside ? 2 * rows : rows, projection.columns);
      received = own.take(sequences, columns);
      tape = own.take(passes_saved_on ? sequences : 0, setting.row.tape);
      const bool copies_operand = setting.problem.operand_masks || setting.problem.masked;
      copied = own.take(copies_operand ? sequences : 0, widest);
      zeros = own.take(1, widest);
      const int64_t depth = std::max(load.input, widest);
      parts = own.take(1, setting.weights.packing().dtype == DType::int8
                              ? bytes_scratch(rows, depth)
                              : parts_scratch(projection.parts, rows, depth));
    }

    ScratchBlock team, own;
    ProjectionPlan projection;
    bool tiny;
    bool is_one_step;
    bool passes_saved_on = false;  // There is no tape, but a stage reads what an earlier one saved.
    std::array<Area, 2> first_state;
    std::array<Area, cells::kMaxStages> operands;
    Area whole_state, x, projected, received, tape, copied, zeros, parts;
    CellAreas cell;
  };

  ForwardWorker(const Setting& setting, const Scratch& scratch, const SharedValues& shared,
                const Member& member, const ForwardSegment& segment)
      : SegmentWorker(setting, shared, member, segment),
        scratch_(scratch),
        segment_(segment),
        // Every other call of a stream takes the matrices in the opposite order, and so starts with
        // the weights that the cache still holds.
        turned_(shared.calls_before % 2 != 0),
        starts_alone_(scratch.is_one_step && member.members > 1 && count_ <= kFewSequences) {
    for (int stage = 0; stage < cell_.stages.size; ++stage) {
      products_.add(setting.weights.forward_product(weights_, setting.weights.stage(stage),
                                                    stage_units(stage), own(scratch.received)));
      products_[stage].parts = state_parts(setting.weights.packing());
      products_[stage].rounding = state_rounding();
      products_[stage].scratch = own(scratch.parts).data;
    }
  }

  void run() {
    load_states();
    member_.arrive();
    if (!starts_alone_) member_.wait_for_others();
    for (int64_t first = 0; first < segment_.steps; first += scratch_.projection.block_steps) {
      const Range steps = block_from(first);
      if (scratch_.tiny) {
        run_tiny_block(steps);
      } else if (scratch_.projection.is_beside) {
        run_block_beside(steps, block_from(steps.end));
      } else {
        run_block(steps);
      }
    }
    store_states();
  }

 private:
  Range block_from(int64_t step) const {
    return {step, std::min<int64_t>(step + scratch_.projection.block_steps, segment_.steps)};
  }
  Rows projected_rows(Range steps) const {
    return own(scratch_.projected)
        .from(scratch_.projection.is_beside ? steps.begin % (2 * scratch_.projection.block_steps)
                                            : 0);
  }
  // The whole rows that a stage multiplies. Past the last stage, they are the next step's first.
  Rows operand(int64_t step, int stage) const {
    if (starts_alone_ && step == 0 && stage == 0) return own(scratch_.whole_state);
    const Area& area = stage == 0                   ? scratch_.first_state[step & 1]
                       : stage == cell_.stages.size ? scratch_.first_state[~step & 1]
                                                    : scratch_.operands[stage];
    return area.in(member_.team_scratch);
  }
  // This member's units of a state before `step`.
  Rows state(int index, int64_t step) const {
    return index == 0 ? operand(step, 0).from(0, state_units(0).begin)
                      : own(scratch_.cell.states[index]);
  }
  Rows zeros() const { return {own(scratch_.zeros).data, 0}; }
  Range projected_units() const { return units_[cell_.projected_width()]; }
  int64_t in_whole_vectors(Range units) const {
    return kernels_.vectors(units.size()) * kernels_.lanes;
  }

  Rounding state_rounding() const {
    return may_round_states(setting_.problem.stack) ? Rounding::of_state : Rounding::fine;
  }
  // The input of a later layer is the state of the one below.
  Rounding input_rounding() const {
    const StackShape& stack = setting_.problem.stack;
    if (segment_.index >= stack.chains()) return state_rounding();
    return may_round_input(stack, kernels_.inputs_per_unit) ? Rounding::of_input : Rounding::fine;
  }

  void load_states() const {
    for (int i = 0; i < cell_.states.size; ++i) {
      const bool is_whole = starts_alone_ && i == 0;
      const Range units =
          is_whole ? Range{0, setting_.problem.stack.state_width(0)} : state_units(i);
      const Rows to = is_whole ? operand(0, 0) : state(i, 0);
      for (int64_t s = 0; s < count_; ++s) {
        kernels_.load(offset(segment_.states_in[i], 0, first_ + s, units.begin), units.size(),
                      to[s]);
        // Lanes past the last unit are computed too, though never used.
        std::fill(to[s] + units.size(), to[s] + in_whole_vectors(units), 0.F);
      }
    }
    if (flags_.data != nullptr) std::fill_n(zeros().data, scratch_.zeros.pitch, 0.F);
  }

  void store_states() const {
    for (int i = 0; i < cell_.states.size; ++i) {
      const Range units = state_units(i);
      store_rows(state(i, segment_.steps), count_, units,
                 offset(segment_.states_out[i], 0, first_));
    }
  }

  void store_rows(Rows from, int64_t rows, Range units, const View& to) const {
    for (int64_t i = 0; to.data != nullptr && i < rows; ++i) {
      kernels_.store(from[i], units.size(), offset(to, 0, i, units.begin));
    }
  }

  void run_block(Range steps) {
    // The others may still be writing the layer below. The state's product goes first meanwhile.
    const bool awaits_input = starts_alone_ && segment_.index > 0;
    const bool projects = !scratch_.projection.is_beside;
    const bool projects_later = projects && (turned_ || awaits_input);
    if (projects && !projects_later) project(steps, false);
    Rows projected = projected_rows(steps);
    for (int64_t step = steps.begin; step < steps.end; ++step) {
      const int64_t active = count_active(step);
      for (int stage = 0; stage < cell_.stages.size; ++stage) {
        if (stage == cell_.outputs[0].stage && setting_.problem.threads > 1) claim_y(step, stage);
        if (cell_.multiplies(stage)) multiply_operand(step, stage, active);
        if (cell_.sums(stage)) sum_operands(step, stage);
        if (awaits_input) member_.wait_for_others();
        if (projects_later && step == steps.begin && stage == 0) project(steps, turned_);
        // Until all have loaded their states, nothing may be written.
        if (starts_alone_) member_.wait_for_others();
        for_each_alike(step, [&](const Alike& run) { finish(step, stage, run, projected); });
        if (step + 1 < segment_.steps || stage < cell_.last_stage()) member_.wait();
      }
      projected = projected.from(active);
    }
  }

  void run_block_beside(Range steps, Range next) {
    if (steps.begin == 0) project(steps, false);
    if (next.size() == 0) return run_block(steps);
    const Product whole = projection_of(next, next.size());
    SideProduct side = side_product_of(whole);
    for (Product& product : products_) product.beside = &side;
    run_block(steps);
    for (Product& product : products_) product.beside = nullptr;
    finish_side_product(kernels_, whole, side);
  }

  // Another core's prefetcher may hold these lines, and the cell's stores would wait for each in
  // turn.
  void claim_y(int64_t step, int stage) const {
    constexpr int64_t kLine = 16, kMostFloats = 4096;
    const Range units = stage_units(stage);
    const Rows y = rows_at(segment_.outputs[0], step, first_);
    for (int64_t s = 0; y.data != nullptr && s < count_ && s * units.size() < kMostFloats; ++s) {
      for (int64_t at = units.begin; at < units.end; at += kLine) prefetch_to_write(y[s] + at);
    }
  }

  void run_tiny_block(Range steps) {
    // A narrow input's products fit into the time that a step waits for its gates.
    constexpr int64_t kWidestFolded = 8;
    constexpr int64_t kFloatsInL1 = 8 << 10;
    const bool folds = segment_.input <= kWidestFolded;
    TinyRun tiny{products_[0], input_product(steps), folds ? inputs_of(steps) : Rows{}};
    tiny.recurrent.rows = count_;
    tiny.recurrent.backwards = tiny.recurrent.depth * tiny.recurrent.columns > kFloatsInL1;
    if (!folds) {
      tiny.folded.depth = 0;
      project(steps, false);
    }
    const auto rows_of = [&](const View& view) { return along_steps(offset(view, steps.begin)); };
    ForwardRun run;
    start_forward_run(run, 0, steps.size(), rows_of);
    for (int i = 0; i < cell_.states.size; ++i) run.states.add(state(i, steps.begin));
    run.projected = own(scratch_.projected);
    run.sent = operand(steps.begin, 1);
    kernels_.cells[setting_.problem.stack.type->index].tiny(tiny, run);
    convert_outputs(run, 0, rows_of);
  }

  void multiply(const MatrixLayout& matrix, Range units, const Product& product) const {
    if (setting_.weights.packing().has_matrices) return kernels_.multiply(product);
    multiply_unpacked(kernels_, matrix, *segment_.parameters, units, product);
  }

  // [steps * sequences, input], where they lie if that is a matrix of f32.
  Rows inputs_of(Range steps) const {
    const View& x = segment_.x;
    const View rows = offset(x, steps.begin, first_);
    if (count_ == 1 || steps.size() == 1 || x.step == count_ * x.sequence) {
      const Rows in_place = rows_at(count_ == 1 ? along_steps(rows) : rows, 0, 0);
      if (in_place.data != nullptr) return in_place;
    }
    const Rows copy = own(scratch_.x);
    for (int64_t i = 0; i < steps.size(); ++i) {
      kernels_.load_rows(offset(rows, i), count_, segment_.input, copy.from(i * count_));
    }
    return copy;
  }

  // The same for the active steps alone.
  Rows active_inputs_of(Range steps) const {
    const Rows copy = own(scratch_.x);
    int64_t row = 0;
    for (int64_t step = steps.begin; step < steps.end; ++step) {
      for_each_active(step, [&](int64_t sequence, int64_t /*rank*/) {
        kernels_.load(offset(segment_.x, step, first_ + sequence), segment_.input, copy[row++]);
      });
    }
    return copy;
  }

  Product input_product(Range steps) const {
    return setting_.weights.forward_product(weights_, setting_.weights.input(segment_.index),
                                            projected_units(), projected_rows(steps));
  }

  // Of the `rows` active steps.
  Product projection_of(Range steps, int64_t rows) const {
    const Rows x = rows == steps.size() * count_ ? inputs_of(steps) : active_inputs_of(steps);
    Product product = input_product(steps);
    product.a = x.data;
    product.a_pitch = x.pitch;
    product.rows = rows;
    product.parts = input_parts(setting_.problem, setting_.weights.packing(), segment_.call_steps,
                                segment_.input);
    product.scratch = own(scratch_.parts).data;
    product.rounding = input_rounding();
    return product;
  }

  void project(Range steps, bool backwards) const {
    if (cell_.input_matrix == cells::kNone) return;
    int64_t rows = 0;
    for (int64_t step = steps.begin; step < steps.end; ++step) rows += count_active(step);
    if (rows == 0) return;
    Product product = projection_of(steps, rows);
    product.backwards = backwards;
    multiply(setting_.weights.input(segment_.index), projected_units(), product);
  }

  void multiply_operand(int64_t step, int stage, int64_t active) {
    if (active == 0) return;
    Rows rows = operand(step, stage);
    const Rows copied = own(scratch_.copied);
    Product& product = products_[stage];
    if (segment_.mask.data != nullptr && cell_.stages[stage].mask != cells::kNone) {
      const Rows mask = rows_at(segment_.mask, 0, first_);
      for_each_active(step, [&](int64_t s, int64_t rank) {
        kernels_.map(
            {MapOp::multiply, product.depth, rows[s], mask[s], nullptr, copied[rank], 0, 0, 0});
      });
      rows = copied;
    } else {
      rows = active_rows(step, active, rows, product.depth, copied);
    }
    product.rows = active;
    product.a = rows.data;
    product.a_pitch = rows.pitch;
    product.backwards = (step % 2 != 0) != turned_;
    if (stage == 0 && member_.members == 1) product.soon = tape_at(segment_, step);
    multiply(setting_.weights.stage(stage), stage_units(stage), product);
  }

  // Every member sums all units, which costs less than a second wait.
  void sum_operands(int64_t step, int stage) const {
    const int64_t units = setting_.problem.stack.operand_width(stage);
    const int64_t plane = setting_.weights.plane();
    for_each_active(step, [&](int64_t s, int64_t rank) {
      const float* const values = operand(step, stage)[s];
      float* const sums = own(scratch_.received)[rank];
      for (int i = 0; i < cell_.operands(stage); ++i)
        sums[i] = kernels_.sum(values + i * plane, units);
      for (int i = 0; i < 2 * cell_.stages[stage].spreads; i += 2) {
        sums[i + 1] +=
            kernels_.sum_squares(values + i * plane, units, sums[i] / static_cast<float>(units));
      }
    });
  }

  // The kernel writes an output where it belongs if that is contiguous f32, and else into scratch.
  template <class RowsOf>
  void start_forward_run(ForwardRun& run, int stage, int64_t rows, const RowsOf& rows_of) const {
    start_run(run, segment_, scratch_.cell, stage, rows, rows_of);
    for (int i = 0; i < cell_.outputs.size; ++i) {
      const View& output = segment_.outputs[i];
      const Rows in_place = rows_at(rows_of(output), 0, 0).from(0, stage_units(stage).begin);
      const bool converts = output.data != nullptr && in_place.data == nullptr;
      run.outputs.add(converts ? own(scratch_.cell.outputs[i]) : in_place);
    }
  }

  template <class RowsOf>
  void convert_outputs(const ForwardRun& run, int stage, const RowsOf& rows_of) const {
    for (int i = 0; i < cell_.outputs.size; ++i) {
      const View& output = segment_.outputs[i];
      if ((output.type == kF32 && output.unit == 1) || cell_.outputs[i].stage != stage) continue;
      store_rows(run.outputs[i], run.sequences, stage_units(stage), rows_of(output));
    }
  }

  void finish(int64_t step, int stage, const Alike& alike, Rows projected) const {
    const int64_t s = alike.sequences.begin, count = alike.sequences.size();
    const Range units = stage_units(stage);
    const bool reset = (alike.flags & kReset) != 0;
    const auto rows_of = [&](const View& view) { return offset(view, step, first_ + s); };
    ForwardRun run;
    start_forward_run(run, stage, count, rows_of);
    for (int i = 0; i < cell_.states.size; ++i) run.states.add(state(i, step).from(s));
    if (scratch_.passes_saved_on) run.tape = own(scratch_.tape).from(s);
    run.projected = projected.from(alike.rank);
    run.received = own(scratch_.received).from(alike.rank);
    run.sent = operand(step, stage + 1).from(s, units.begin);
    if (reset) run.states[0] = zeros();
    for (int64_t row = 0; reset && stage == 0 && row < count; ++row) {
      if (alike.is_active()) std::fill_n(run.received[row], products_[0].columns, 0.F);
      for (int i = 1; i < cell_.states.size; ++i) {
        std::fill_n(run.states[i][row], state_units(i).size(), 0.F);
      }
    }
    if (!alike.is_active()) return skip(run, stage, rows_of);
    kernels_.run_stage(*setting_.problem.stack.type, stage, run);
    convert_outputs(run, stage, rows_of);
  }

  // A skipped step keeps the states, and writes zeros where later products or the caller will read.
  template <class RowsOf>
  void skip(const ForwardRun& run, int stage, const RowsOf& rows_of) const {
    const Range units = stage_units(stage);
    const bool last = stage == cell_.last_stage();
    const auto copy = [&](Rows from, Rows to) {
      kernels_.load_rows({from.data, 0, from.pitch, 1, kF32}, run.sequences,
                         in_whole_vectors(units), to);
    };
    copy(last ? run.states[0] : zeros(), run.sent);
    if (const int next = last ? 0 : stage + 1; setting_.problem.train && cell_.multiplies(next)) {
      copy(zeros(), run.tape.from(0, setting_.row.operand[next]));
    }
    for (int i = 0; i < cell_.outputs.size; ++i) {
      if (cell_.outputs[i].stage != stage) continue;
      store_rows(zeros(), run.sequences, units, rows_of(segment_.outputs[i]));
    }
  }

  const Scratch& scratch_;
  const ForwardSegment& segment_;
  const bool turned_;
  // In a single step, a member loads all of the first state, and multiplies before it has to wait.
  const bool starts_alone_;
  SmallList<Product, cells::kMaxStages> products_;
};

}  // namespace

std::unique_ptr<const RecurrencePlan> plan_forward(const Problem& problem) {
  return std::make_unique<TeamPlan<ForwardWorker, ForwardSegment>>(problem);
}

}  // namespace rondo::cpu
