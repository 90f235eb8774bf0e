// The forward chain of any cell.
//
// Owns:      A member owns a run of units of its team's sequences, and reads only their weights.
// Per step:  It multiplies the whole of h [sequences, state_width] from slot t % 2, finishes its
//            units into the other slot, and waits for the team; likewise for a second phase.
//            Inputs are projected a block of steps ahead, so that the result stays in its cache.
#include "cpu/team.h"

namespace rondo::cpu {
namespace {

class ForwardWorker {
 public:
  struct Shared {
    Shared(const Problem& problem, const SeatLimits& limits, RowAllocator& rows) {
      for (Rows& slot : h) slot = rows.take(limits.sequences, problem.spec.state_width());
      middle = rows.take(problem.cell.phases > 1 ? limits.sequences : 0, problem.spec.hidden);
    }
    std::array<Rows, 2> h;
    Rows middle;  // What the first of two phases returns.
  };

  // Sized for a member that gets all the units, which happens if OpenMP grants fewer threads.
  struct Own {
    Own(const Problem& problem, const SeatLimits& limits, RowAllocator& rows) {
      const int64_t hidden = padded_units(problem.spec.hidden);
      const int64_t widest = std::max(hidden, problem.spec.state_width());
      const int64_t columns = std::max(hidden * problem.cell.gates, widest);
      // Enough rows to repay reading weight_ih, and no more than L2 holds beside the weights.
      const int64_t block_rows = columns * limits.input > (64 << 10) ? 96 : 48;
      block_steps = std::clamp<int64_t>(block_rows / limits.sequences, 1, limits.steps);
      x = rows.take(block_steps * limits.sequences, limits.input);
      input = rows.take(block_steps * limits.sequences, columns);
      product = rows.take(limits.sequences, columns);
      c = rows.take(problem.cell.cell_state ? limits.sequences : 0, hidden);
      saved =
          rows.take(problem.cell.phases > 1 ? limits.sequences : 0, hidden * problem.cell.saved);
      dropped = rows.take(problem.recurrent_dropout ? limits.sequences : 0, widest);
      zeros = rows.take(1, widest);
    }
    int64_t block_steps;
    Rows x, input, product, c, saved, dropped, zeros;
  };

  ForwardWorker(const Seat& seat, const ForwardChain& chain, const Shared& shared, const Own& own)
      : seat_(seat),
        kernels_(seat.kernels),
        cell_(seat.problem.cell),
        chain_(chain),
        shared_(shared),
        own_(own),
        weights_(chain_weights(seat.problem, seat.problem.packed, chain, chain.weight_ih)),
        first_(seat.sequences.begin),
        count_(seat.sequences.size()),
        hidden_(seat.units_of(seat.problem.spec.hidden)),
        state_(seat.units_of(seat.problem.spec.state_width())) {
    for (int p = 0; p < cell_.phases; ++p) {
      const Range units = units_in(p);
      products_[p] = forward_product(kernels_, weights_.phase[p], units, own.product);
      products_[p].rows = count_;
      runs_[p].units = units.size();
      runs_[p].plane = seat.row.plane;
      runs_[p].peephole = weights_.peephole + units.begin;
      runs_[p].leak = seat.problem.spec.leak;
      runs_[p].bias = weights_.bias + units.begin;
    }
  }

  void run() {
    load_state();
    seat_.wait();
    // Every other call of a session takes the matrices in the opposite order.
    const bool turned = seat_.problem.calls_before % 2 != 0;
    for (int64_t block = 0; block < chain_.steps; block += own_.block_steps) {
      const int64_t steps = std::min<int64_t>(own_.block_steps, chain_.steps - block);
      if (!turned) project(block, steps, turned);
      for (int64_t i = 0; i < steps; ++i) {
        const int64_t step = block + i;
        for (int p = 0; p < cell_.phases; ++p) {
          multiply_state(step, p, (step % 2 != 0) != turned);
          if (turned && i == 0 && p == 0) project(block, steps, turned);
          for (int64_t s = 0; s < count_; ++s) finish(step, p, s, own_.input[i * count_ + s]);
          if (step + 1 < chain_.steps || p + 1 < cell_.phases) seat_.wait();
        }
      }
    }
    store_state();
  }

 private:
  Range units_in(int phase) const { return cell_.phase[phase].projects ? state_ : hidden_; }

  // Lanes past the last unit are zeroed too: they are computed, though never used.
  void load_padded(const View& from, int64_t s, Range units, float* to) const {
    kernels_.load(offset(from, 0, first_ + s, units.begin), units.size(), to);
    std::fill(to + units.size(), to + round_up(units.size(), kernels_.lanes), 0.F);
  }

  void load_state() const {
    for (int64_t s = 0; s < count_; ++s) {
      load_padded(chain_.h_in, s, state_, shared_.h[0][s] + state_.begin);
      if (cell_.cell_state) load_padded(chain_.c_in, s, hidden_, own_.c[s]);
    }
    if (chain_.flags.data != nullptr) std::fill_n(own_.zeros.data, own_.zeros.pitch, 0.F);
  }

  void store_state() const {
    for (int64_t s = 0; s < count_; ++s) {
      kernels_.store(shared_.h[chain_.steps % 2][s] + state_.begin, state_.size(),
                     offset(chain_.h_out, 0, first_ + s, state_.begin));
      if (!cell_.cell_state) continue;
      kernels_.store(own_.c[s], hidden_.size(), offset(chain_.c_out, 0, first_ + s, hidden_.begin));
    }
  }

  void multiply(const Matrix& matrix, Range units, const Product& product) const {
    if (matrix.packed != nullptr) return kernels_.multiply(product);
    multiply_unpacked(kernels_, matrix, units, product);
  }

  void project(int64_t first_step, int64_t steps, bool backwards) const {
    for (int64_t i = 0; i < steps; ++i) {
      for (int64_t s = 0; s < count_; ++s) {
        kernels_.load(offset(chain_.x, first_step + i, first_ + s), chain_.input,
                      own_.x[i * count_ + s]);
      }
    }
    Product product = forward_product(kernels_, weights_.input, hidden_, own_.input);
    product.a = own_.x.data;
    product.a_pitch = own_.x.pitch;
    product.rows = steps * count_;
    product.backwards = backwards;
    multiply(weights_.input, hidden_, product);
  }

  void multiply_state(int64_t step, int phase, bool backwards) {
    Rows operand = phase == 0 ? shared_.h[step % 2] : shared_.middle;
    Product& product = products_[phase];
    if (chain_.keep.data != nullptr && !cell_.phase[phase].projects) {
      for (int64_t s = 0; s < count_; ++s) {
        kernels_.map({MapOp::multiply, product.depth, operand[s],
                      floats_at(chain_.keep, 0, first_ + s), nullptr, own_.dropped[s], 0, 0, 0});
      }
      operand = own_.dropped;
    }
    product.a = operand.data;
    product.a_pitch = operand.pitch;
    product.backwards = backwards;
    multiply(weights_.phase[phase], units_in(phase), product);
  }

  void finish(int64_t step, int phase, int64_t s, const float* input) {
    const int flags = flags_at(chain_, step, first_ + s);
    const bool active = (flags & kActive) != 0, last = phase == cell_.phases - 1;
    const Range units = units_in(phase);
    const float* h = shared_.h[step % 2][s] + state_.begin;
    if ((flags & kReset) != 0) {
      h = own_.zeros.data;
      if (phase == 0) std::fill_n(own_.product[s], products_[0].columns, 0.F);
      if (phase == 0 && cell_.cell_state) std::fill_n(own_.c[s], hidden_.size(), 0.F);
    }
    float* const tape = floats_at(chain_.tape, step, first_ + s);
    float* const result = (last ? shared_.h[(step + 1) % 2] : shared_.middle)[s] + units.begin;
    if (active) {
      ForwardRun& run = runs_[phase];
      run.attention = attention_at(kernels_, chain_, step, first_ + s);
      run.input = input;
      run.product = own_.product[s];
      run.h = h;
      run.c = own_.c[s];
      run.saved = tape != nullptr ? tape + units.begin : cell_.phases > 1 ? own_.saved[s] : nullptr;
      run.result = result;
      kernels_.cells[cell_.index].forward[phase](run);
    } else {
      std::copy_n(last ? h : own_.zeros.data, round_up(units.size(), kernels_.lanes), result);
    }
    const auto shown = [&](const float* values) { return active ? values : own_.zeros.data; };
    if (tape != nullptr && phase == 0) {
      tape_operand(shown(h), state_, tape + seat_.row.operand[0]);
      if (!last) tape_operand(result, hidden_, tape + seat_.row.operand[1]);
    }
    if (!last) return;
    kernels_.store(shown(result), state_.size(), offset(chain_.y, step, first_ + s, state_.begin));
    if (chain_.cells.data == nullptr) return;
    kernels_.store(shown(own_.c[s]), hidden_.size(),
                   offset(chain_.cells, step, first_ + s, hidden_.begin));
  }

  void tape_operand(const float* values, Range units, float* plane) const {
    kernels_.store(values, round_up(units.size(), kernels_.lanes),
                   {plane + units.begin, 0, 0, 1, kF32});
  }

  const Seat& seat_;
  const Kernels& kernels_;
  const CellInfo& cell_;
  const ForwardChain& chain_;
  const Shared& shared_;
  const Own& own_;
  const ChainWeights weights_;
  const int64_t first_, count_;  // Sequences.
  const Range hidden_, state_;   // This member's units.
  std::array<Product, 2> products_{};
  std::array<ForwardRun, 2> runs_{};
};

}  // namespace

void run_forward_chains(Call& call, const Problem& problem, const Schedule& schedule,
                        std::span<ForwardChain> chains) {
  run_teams<ForwardWorker>(call, problem, schedule, chains);
}

}  // namespace rondo::cpu
