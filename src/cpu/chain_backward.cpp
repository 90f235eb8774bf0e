// The backward chain of any cell.
//
// Owns:      A member owns a run of units of its team's sequences, with their dh and dc.
// Per step:  For each phase, last first, it writes its units' gate gradients into the step's row of
//            `dgates`, waits for the team, and multiplies the whole row by its columns of weights.
#include "cpu/team.h"

namespace rondo::cpu {
namespace {

class BackwardWorker {
 public:
  // Members share only `dgates`.
  struct Shared {
    Shared(const Problem& /*problem*/, const SeatLimits& /*limits*/, RowAllocator& /*rows*/) {}
  };

  struct Own {
    Own(const Problem& problem, const SeatLimits& limits, RowAllocator& rows) {
      const int64_t hidden = padded_units(problem.spec.hidden);
      dh = rows.take(limits.sequences, problem.spec.state_width());
      dc = rows.take(limits.sequences, hidden);
      product = rows.take(limits.sequences, std::max(hidden, problem.spec.state_width()));
      totals = rows.take(
          limits.sequences,
          hidden * (problem.cell.gates + 1 + (problem.cell.peephole ? cells::kPeepholes : 0)));
    }
    Rows dh, dc, product, totals;
  };

  BackwardWorker(const Seat& seat, const BackwardChain& chain, const Shared& /*shared*/,
                 const Own& own)
      : seat_(seat),
        kernels_(seat.kernels),
        cell_(seat.problem.cell),
        row_(seat.row),
        chain_(chain),
        own_(own),
        weights_(chain_weights(seat.problem, seat.problem.packed, chain)),
        first_(seat.sequences.begin),
        count_(seat.sequences.size()),
        width_(seat.problem.spec.hidden),
        hidden_(seat.units_of(width_)),
        state_(seat.units_of(seat.problem.spec.state_width())) {}

  void run() {
    load_state();
    for (int64_t step = 0; step < chain_.steps; ++step) {
      for (int phase = cell_.phases - 1; phase >= 0; --phase) {
        for (int64_t s = 0; s < count_; ++s) differentiate(step, phase, s);
        seat_.wait();
        multiply(step, phase);
      }
      for (int64_t s = 0; chain_.flags.data != nullptr && s < count_; ++s) {
        if ((flags_at(chain_, step, first_ + s) & kReset) == 0) continue;
        std::fill_n(own_.dh[s], state_.size(), 0.F);
        std::fill_n(own_.dc[s], hidden_.size(), 0.F);
      }
    }
    store_state();
  }

 private:
  void load_state() const {
    for (const Rows& rows : {own_.dh, own_.dc, own_.totals}) {
      std::fill_n(rows.data, count_ * rows.pitch, 0.F);
    }
    for (int64_t s = 0; s < count_; ++s) {
      kernels_.load(offset(chain_.h_in, 0, first_ + s, state_.begin), state_.size(), own_.dh[s]);
      kernels_.load(offset(chain_.c_in, 0, first_ + s, hidden_.begin), hidden_.size(), own_.dc[s]);
    }
  }

  void store_state() const {
    for (int64_t s = 0; s < count_; ++s) {
      kernels_.store(own_.dh[s], state_.size(), offset(chain_.h_out, 0, first_ + s, state_.begin));
      kernels_.store(own_.dc[s], hidden_.size(),
                     offset(chain_.c_out, 0, first_ + s, hidden_.begin));
      const auto hand_over = [&](int from, int to) {
        (chain_.adds_to_totals ? kernels_.add_from : kernels_.load)(
            {own_.totals[s] + int64_t{from} * row_.plane, 0, 0, 1, kF32}, hidden_.size(),
            floats_at(chain_.totals, 0, first_ + s) + to * width_ + hidden_.begin);
      };
      for (int g = 0; g < cell_.gates; ++g) {
        hand_over(g, g);
        hand_over(cell_.split_gate && g == cell_.gates - 1 ? cell_.gates : g, cell_.gates + g);
      }
      for (int i = 0; cell_.peephole && i < cells::kPeepholes; ++i) {
        hand_over(cell_.gates + 1 + i, 2 * cell_.gates + i);
      }
    }
  }

  void zero_dgates(float* dgates) const {
    for (int g = 0; g < cell_.gates; ++g) {
      std::fill_n(dgates + g * width_ + hidden_.begin, hidden_.size(), 0.F);
    }
    if (cell_.split_gate || cell_.projects()) {
      std::fill_n(dgates + row_.extra_dgate + state_.begin, state_.size(), 0.F);
    }
    if (cell_.attention) std::fill_n(dgates + row_.dattention + hidden_.begin, hidden_.size(), 0.F);
  }

  void differentiate(int64_t step, int phase, int64_t s) const {
    const int64_t sequence = first_ + s;
    const bool starts_step = phase == cell_.phases - 1;
    float* const dgates = floats_at(chain_.dgates, step, sequence);
    if ((flags_at(chain_, step, sequence) & kActive) == 0) {
      if (starts_step) zero_dgates(dgates);
      return;
    }
    if (starts_step) {
      kernels_.add_from(offset(chain_.y, step, sequence, state_.begin), state_.size(), own_.dh[s]);
      if (chain_.cells.data != nullptr) {
        kernels_.add_from(offset(chain_.cells, step, sequence, hidden_.begin), hidden_.size(),
                          own_.dc[s]);
      }
    }
    const Range units = cell_.phase[phase].projects ? state_ : hidden_;
    const float* const tape = floats_at(chain_.tape, step, sequence) + units.begin;
    BackwardRun run;
    run.units = units.size();
    run.plane = row_.plane;
    run.peephole = weights_.peephole + units.begin;
    run.attention = attention_at(kernels_, chain_, step, sequence);
    run.leak = seat_.problem.spec.leak;
    run.saved = tape;
    run.h_before = tape + row_.operand[0];
    run.dreturned = own_.product[s];
    run.dh = own_.dh[s];
    run.dc = own_.dc[s];
    run.totals = own_.totals[s];
    run.dgates = dgates + units.begin;
    run.extra_dgate = run.dgates + row_.extra_dgate;
    run.dattention = run.dgates + row_.dattention;
    run.hidden = width_;
    kernels_.cells[cell_.index].backward[phase](run);
  }

  // The first phase's product adds to dh; a later one's is the `dreturned` of the phase before it.
  void multiply(int64_t step, int index) const {
    const cells::Phase phase = cell_.phase[index];
    const Range columns = index == 0 ? state_ : hidden_;
    const bool dropped = chain_.keep.data != nullptr && !phase.projects;
    const bool into_dh = index == 0 && !dropped;
    const int plain = phase.gates - (phase.projects || cell_.split_gate ? 1 : 0);
    const auto part = [&](int first_gate, int gates, int64_t at) {
      if (gates == 0) return;
      Product product =
          backward_product(kernels_, weights_.phase[index], columns, first_gate, gates);
      product.a = floats_at(chain_.dgates, step, first_) + at;
      product.a_pitch = chain_.dgates.sequence;
      product.rows = count_;
      product.c = (into_dh ? own_.dh : own_.product).data;
      product.c_pitch = (into_dh ? own_.dh : own_.product).pitch;
      product.accumulate = into_dh || first_gate > 0;
      product.backwards = step % 2 != 0;
      kernels_.multiply(product);
    };
    part(0, plain, phase.first_gate * width_);
    part(plain, phase.gates - plain, row_.extra_dgate);
    for (int64_t s = 0; dropped && s < count_; ++s) {
      const float* keep = floats_at(chain_.keep, 0, first_ + s) + columns.begin;
      for (int64_t i = 0; i < columns.size(); ++i) own_.product[s][i] *= keep[i];
      if (index == 0)
        kernels_.add_from({own_.product[s], 0, 0, 1, kF32}, columns.size(), own_.dh[s]);
    }
  }

  const Seat& seat_;
  const Kernels& kernels_;
  const CellInfo& cell_;
  const RowLayout& row_;
  const BackwardChain& chain_;
  const Own& own_;
  const ChainWeights weights_;
  const int64_t first_, count_;  // Sequences.
  const int64_t width_;          // Of the hidden layer.
  const Range hidden_, state_;   // This member's units.
};

}  // namespace

void run_backward_chains(Call& call, const Problem& problem, const Schedule& schedule,
                         std::span<BackwardChain> chains) {
  run_teams<BackwardWorker>(call, problem, schedule, chains);
}

}  // namespace rondo::cpu
