// A backward segment of any cell.
//
// Owns:      A member owns a run of units of its team's sequences, with their states' gradients.
// Per step:  For each stage, last first, it writes its units into the step's row of gradients,
//            waits for the team, and multiplies the whole row by its columns of the stage's matrix.
//            No product has a row for a skipped step.
// Progress:  Every member waits at every stage, whether or not it has units or active sequences.
#include "cpu/run/plans.h"
#include "cpu/run/worker.h"

namespace rondo::cpu {
namespace {

class BackwardWorker : SegmentWorker {
 public:
  // Members share only the rows of gradients, so the team's block stays empty.
  struct Scratch {
    Scratch(const Setting& setting, const Load& /*load*/, int64_t sequences)
        : cell(setting, sequences, sequences, own) {
      const StackShape& stack = setting.problem.stack;
      int64_t depth = 0;
      for (const cells::Stage& stage : setting.cell.stages) {
        depth = std::max(depth, padded_units(stack.widths[stage.width]) * stage.received.size);
      }
      dsent = own.take(sequences, stack.cell_shape().widest());
      copied = own.take(setting.problem.masked ? sequences : 0, setting.row.gradients);
      totals = own.take(sequences, setting.weights.plane() * setting.cell.constants.size);
      parts = own.take(1, parts_scratch(state_parts(setting.weights.packing()), sequences, depth));
    }

    ScratchBlock team, own;
    CellAreas cell;
    Area dsent, copied, totals, parts;
  };

  BackwardWorker(const Setting& setting, const Scratch& scratch, const SharedValues& shared,
                 const Member& member, const BackwardSegment& segment)
      : SegmentWorker(setting, shared, member, segment), scratch_(scratch), segment_(segment) {}

  void run() const {
    load_states();
    for (int64_t step = 0; step < segment_.steps; ++step) {
      for (int stage = cell_.last_stage(); stage >= 0; --stage) {
        for_each_alike(step, [&](const Alike& run) {
          run.is_active() ? differentiate(step, stage, run) : skip(step, stage, run.sequences);
        });
        member_.wait();
        if (cell_.multiplies(stage)) multiply(step, stage);
        if (cell_.sums(stage)) sum_gradients(step, stage);
      }
      for (int64_t s = 0; flags_.data != nullptr && s < count_; ++s) {
        if ((flags_at(step, s) & kReset) == 0) continue;
        for (int i = 0; i < cell_.states.size; ++i) {
          std::fill_n(dstate(i)[s], state_units(i).size(), 0.F);
        }
      }
    }
    store_states();
    hand_over_totals();
  }

 private:
  Rows dstate(int index) const { return own(scratch_.cell.states[index]); }
  void clear(Rows rows) const { std::fill_n(rows.data, count_ * rows.pitch, 0.F); }

  void load_states() const {
    clear(own(scratch_.totals));
    for (int i = 0; i < cell_.states.size; ++i) {
      const Range units = state_units(i);
      clear(dstate(i));
      kernels_.load_rows(offset(segment_.states_in[i], 0, first_, units.begin), count_,
                         units.size(), dstate(i));
    }
  }

  void store_states() const {
    for (int i = 0; i < cell_.states.size; ++i) {
      const Range units = state_units(i);
      for (int64_t s = 0; s < count_; ++s) {
        kernels_.store(dstate(i)[s], units.size(),
                       offset(segment_.states_out[i], 0, first_ + s, units.begin));
      }
    }
  }

  // A constant's gradient is also that of each of its terms.
  void hand_over_totals() const {
    for (int i = 0; i < cell_.constants.size; ++i) {
      const cells::Constant& constant = cell_.constants[i];
      if (constant.stage == cells::kNone) continue;
      const Range units = units_[constant.width];
      const Rows from = own(scratch_.totals).from(0, i * setting_.weights.plane());
      for (const cells::Term& term : constant.terms) {
        const int64_t at = setting_.row.total[term.source] +
                           int64_t{term.gate} * setting_.problem.stack.widths[constant.width];
        const Rows to = rows_at(segment_.totals, 0, first_).from(0, at + units.begin);
        for (int64_t s = 0; s < count_; ++s) {
          (segment_.adds_to_totals ? kernels_.add_from : kernels_.load)({from[s], 0, 0, 1, kF32},
                                                                        units.size(), to[s]);
        }
      }
    }
  }

  void skip(int64_t step, int stage, Range sequences) const {
    const Range units = stage_units(stage);
    const Rows gradients = rows_at(segment_.gradients, step, first_).from(0, units.begin);
    for (int i = 0; i < cell_.gradients.size; ++i) {
      if (cell_.gradients[i].stage != stage) continue;
      for (int64_t s = sequences.begin; s < sequences.end; ++s) {
        std::fill_n(gradients[s] + setting_.row.gradient[i], units.size(), 0.F);
      }
    }
  }

  void differentiate(int64_t step, int stage, const Alike& alike) const {
    const int64_t s = alike.sequences.begin, count = alike.sequences.size();
    const Range units = stage_units(stage);
    const auto rows_of = [&](const View& view) { return offset(view, step, first_ + s); };
    BackwardRun run;
    start_run(run, segment_, scratch_.cell, stage, count, rows_of);
    for (int i = 0; i < cell_.states.size; ++i) run.states.add(dstate(i).from(s));
    for (int i = 0; i < cell_.outputs.size; ++i) {
      const View given = offset(rows_of(segment_.outputs[i]), 0, 0, units.begin);
      Rows rows = rows_at(given, 0, 0);
      if (given.data != nullptr && rows.data == nullptr && cell_.outputs[i].stage == stage) {
        rows = own(scratch_.cell.outputs[i]);
        kernels_.load_rows(given, count, units.size(), rows);
      }
      run.outputs.add(rows);
    }
    run.dsent = own(scratch_.dsent).from(alike.rank);
    run.totals = own(scratch_.totals).from(s);
    run.gradients = rows_at(segment_.gradients, step, first_ + s).from(0, units.begin);
    kernels_.run_stage(*setting_.problem.stack.type, stage, run);
  }

  void sum_gradients(int64_t step, int stage) const {
    const Rows gradients = rows_at(segment_.gradients, step, first_);
    for_each_active(step, [&](int64_t s, int64_t rank) {
      for (int i = 0; i < cell_.operands(stage); ++i) {
        const int at = setting_.row.gradient[cell_.stages[stage].received[i]];
        own(scratch_.dsent)[rank][i] =
            kernels_.sum(gradients[s] + at, setting_.problem.stack.stage_width(stage));
      }
    });
  }

  // The first stage's product adds to the first state's gradient. A later one's is the gradient of
  // what the stage before it sent.
  void multiply(int64_t step, int index) const {
    const cells::Stage& stage = cell_.stages[index];
    const Range columns = units_[cell_.operand_width(index)];
    const bool masked = segment_.mask.data != nullptr && stage.mask != cells::kNone;
    const int64_t active = count_active(step);
    if (active == 0) return;
    const bool adds_to_state = index == 0 && !masked && active == count_;
    const Rows result = adds_to_state ? dstate(0) : own(scratch_.dsent);
    const Rows gradients = active_rows(step, active, rows_at(segment_.gradients, step, first_),
                                       setting_.row.gradients, own(scratch_.copied));
    for_each_gradient_run(stage, [&](int first, int gates) {
      Product product = setting_.weights.backward_product(weights_, index, columns, first, gates);
      product.a = gradients.data + setting_.row.gradient[stage.received[first]];
      product.a_pitch = gradients.pitch;
      product.rows = active;
      product.c = result.data;
      product.c_pitch = result.pitch;
      product.accumulate = adds_to_state || first > 0;
      product.backwards = step % 2 != 0;
      product.parts = state_parts(setting_.weights.packing());
      product.scratch = own(scratch_.parts).data;
      if (index == 0 && first == 0 && member_.members == 1)
        product.soon = tape_at(segment_, step + 1);
      kernels_.multiply(product);
    });
    if (adds_to_state) return;
    for_each_active(step, [&](int64_t s, int64_t rank) {
      float* const row = result[rank];
      if (masked) {
        const float* mask = rows_at(segment_.mask, 0, first_)[s] + columns.begin;
        for (int64_t i = 0; i < columns.size(); ++i) row[i] *= mask[i];
      }
      if (index == 0) kernels_.add_from({row, 0, 0, 1, kF32}, columns.size(), dstate(0)[s]);
    });
  }

  const Scratch& scratch_;
  const BackwardSegment& segment_;
};

}  // namespace

std::unique_ptr<const RecurrencePlan> plan_backward(const Problem& problem) {
  return std::make_unique<TeamPlan<BackwardWorker, BackwardSegment>>(problem);
}

}  // namespace rondo::cpu
