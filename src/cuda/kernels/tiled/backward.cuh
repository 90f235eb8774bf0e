// A thread's part of one tile in the backward pass. The product of the last step's gradients
// completes the first state's gradient, from which the cell differentiates this step. With a light
// tape, the step's own products come first, and the cell runs forward again for its saved values.
#pragma once

#include "cuda/kernels/tiled/cell_values.cuh"
#include "cuda/kernels/tiled/product.cuh"
#include "cuda/kernels/tiled/totals.cuh"

namespace rondo::cuda {

template <class K>
class BackwardTile : CellValues<K> {
  using Base = CellValues<K>;
  using Base::kRun;
  using Base::kTaped;
  using Base::place_;
  using Base::segment_;
  using typename Base::Run;
  using Element = typename K::Element;

 public:
  __forceinline__ BackwardTile(const Segment<K>& segment, const TiledSegment& scratch,
                               const Place<K>& place, int step, StepSpan span)
      : Base(segment, scratch, place), step_(step), span_(span) {}

  // `announce` follows the stores that the next round reads.
  template <class Announce>
  __forceinline__ void run(Product<K>& product, const Announce& announce, Totals<K>& totals) {
    // Loads run ahead of the arithmetic, since their latency is many times that of a run.
    Fetched ahead[kAhead];
    start();
    const auto fetch_first_tape = [&] {
#pragma unroll
      for (int i = 0; i < kAhead; ++i) fetch_tape(ahead[i], i % kRows, i / kRows);
    };
    const auto fetch_first = [&] {
      if constexpr (K::kTeam.hurries) fetch_first_tape();
#pragma unroll
      for (int i = 0; i < kAhead && !K::kKeepsTiles; ++i) {
        fetch_states(ahead[i].dstate, i % kRows, i / kRows);
      }
    };
    if constexpr (!K::kTeam.hurries) fetch_first_tape();
    product.wait_for_turn();
    const bool is_first = step_ == span_.first;
    product.start(sums_);
    if constexpr (K::kLightTape) {
      if (has_step()) {
        product.template add<kInputOperand>(sums_);
        product.template add<kStateOperand>(sums_);
      }
    }
    if (!is_first) {
      product.template add<kGradientOperand>(sums_, fetch_first);
      if constexpr (K::kGeometry.operand[kGradientOperand + 1].depth > 0) {
        product.template add<kGradientOperand + 1>(sums_);
      }
    }
    product.pass_turn();
    product.finish(sums_);
    if (is_first) {
      take_given_states();
      fetch_first();
    } else if constexpr (K::kDepthParts > 1) {
      product.swap_parts(sums_);
    }
    if constexpr (K::kParks) park_or_fetch();
    if (!has_step()) {
      announce();
      store_last_states();
      if constexpr (K::kMasked) write_zeros();
      return;
    }
#pragma unroll
    for (int run = 0; run < K::kRuns; ++run) {
      typename Totals<K>::Shares shares = {};
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const int index = run * kRows + row;
        Fetched& next = ahead[index % kAhead];
        if constexpr (K::kKeepsTiles) fetch_states(next.dstate, row, run);
        const Fetched fetched = next;
        if (const int later = index + kAhead; later < K::kRuns * kRows) {
          fetch_tape(next, later % kRows, later / kRows);
          if constexpr (!K::kKeepsTiles) fetch_states(next.dstate, later % kRows, later / kRows);
        }
        differentiate(fetched, shares, row, run);
      }
      if (run + 1 == K::kRuns) announce();
      totals.add(shares, run);
    }
  }

  __forceinline__ void write_zeros() const {
    const Run zeros[kCell.gradients.size] = {};
    if (step_ == segment_.steps()) return;
    for_each_run<K>([&](int row, int run) { store_gradients(zeros, row, run); });
  }

 private:
  static constexpr cells::Declaration kCell = K::kCell;
  static constexpr int kRows = K::kThreadRows;
  static constexpr int kOutputs = K::kMoreOutputs ? kCell.outputs.size : 1;
  static constexpr int kBank = K::kGeometry.gate_banks;  // Of the first state's gradient.
  static constexpr int kAhead = K::kTeam.runs_ahead;

  using States = RawRun<K, float>[K::kStates];

  struct Fetched {
    States dstate;
    RawRun<K, Element> taped[larger(kTaped, 1)];
    RawRun<K, Element> doutput;
  };

  __forceinline__ bool has_step() const { return step_ < span_.end; }
  __forceinline__ Runs<K, Element, Rows::tape> tape() const {
    return {segment_.tape(), step_, place_, has_step()};
  }
  __forceinline__ Runs<K, Element> doutput() const {
    return {segment_.output(0), step_, place_, has_step()};
  }

  __forceinline__ void start() {
    Base::start_from_biases(sums_);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      flags_[row] = Base::flags(step_, row);
      last_flags_[row] = Base::flags(step_ - 1, row);
      if constexpr (K::kTeam.hurries || kAhead < K::kRuns * kRows) {
        doutput().warm(row);
        for_each_index<kTaped>([&]<int kI>() {
          constexpr int kAt = Base::taped_at(kI);
          tape().warm(row, kAt);
        });
      }
#pragma unroll
      for (int i = 0; i < K::kDepthParts * K::kRuns * kRun; ++i) {
        sums_.at(kBank + i / kRun / K::kRuns, row, i / kRun % K::kRuns, i % kRun) = 0;
      }
    }
  }

  // A first state that is not carried takes the place of the product.
  __forceinline__ void take_given_states() {
    for_each_run<K>([&](int row, int run) {
      for_each_index<K::kStates>([&]<int kI>() {
        Run given;
        Base::given_state(kI).read(given, row, run);
        if constexpr (K::carries(kI)) {
          Base::template carried<kI>().store(given, row, run);
        } else if constexpr (kI == 0) {
#pragma unroll
          for (int unit = 0; unit < kRun; ++unit) sums_.at(kBank, row, run, unit) = given[unit];
        }
      });
    });
  }

  // A skipped step's product is zero, and the gradient from before that step takes its place.
  __forceinline__ void park_or_fetch() {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const bool is_new = step_ == span_.first || last_flags_[row].bits != 0;
      const bool is_needed = flags_[row].active() || !has_step();
      if (is_new == is_needed) continue;
#pragma unroll
      for (int run = 0; run < K::kRuns; ++run) {
        const auto parked = Base::parked(is_needed).load(row, run);
        Run product;
#pragma unroll
        for (int unit = 0; unit < kRun; ++unit) {
          float& sum = sums_.at(kBank, row, run, unit);
          product[unit] = last_flags_[row].reset() ? 0 : sum;
          sum = is_needed ? parked[unit] : sum;
        }
        Base::parked(is_new).store(product, row, run);
      }
    }
  }

  __forceinline__ void fetch_states(States& dstate, int row, int run) const {
    for_each_index<K::kStates>([&]<int kI>() {
      if constexpr (K::carries(kI)) dstate[kI] = Base::template carried<kI>().load(row, run);
    });
  }

  __forceinline__ void fetch_tape(Fetched& fetched, int row, int run) const {
    for_each_index<kTaped>([&]<int kI>() {
      constexpr int kAt = Base::taped_at(kI);
      if constexpr (!K::kLightTape || kCell.states[kI].is_read)
        fetched.taped[kI] = tape().load(row, run, kAt);
    });
    fetched.doutput = doutput().load(row, run);
  }

  // Ends the last step with its product.
  __forceinline__ void absorb(Run (&dstate)[K::kStates], const States& fetched, int row, int run) {
    Run product;
#pragma unroll
    for (int unit = 0; unit < kRun; ++unit) product[unit] = sums_.at(kBank, row, run, unit);
    Base::apply_mask(product, row, run);
    for_each_index<K::kStates>([&]<int kI>() {
      constexpr bool kCarried = K::carries(kI);
#pragma unroll
      for (int unit = 0; unit < kRun; ++unit) {
        const float sum = (kCarried ? fetched[kI][unit] : -0.F) + (kI == 0 ? product[unit] : -0.F);
        dstate[kI][unit] = last_flags_[row].reset() ? 0 : sum;
      }
    });
  }

  __forceinline__ void store_last_states() {
    for_each_run<K>([&](int row, int run) {
      States fetched;
      fetch_states(fetched, row, run);
      Run dstate[K::kStates];
      absorb(dstate, fetched, row, run);
      for_each_index<K::kStates>([&]<int kI>() {
        EitherRuns<K>(segment_.state_out(kI), 0, place_).store(dstate[kI], row, run);
      });
    });
  }

  __forceinline__ void recompute(cells::UnitGradient<float>& cell, const Fetched& fetched,
                                 const typename Base::Inputs& inputs, int row, int run, int unit) {
    cells::Unit<float> again;
    Base::fill(again, inputs, run, unit);
    for_each_index<K::kStates>([&]<int kI>() {
      constexpr bool kIsRead = kCell.states[kI].is_read;
      again.state[kI] = kIsRead ? fetched.taped[kI][unit] : 0;
    });
    const float operand = again.state[0];
    Base::run_forward(again, [&]<int kI>() { return sums_.at(kI, row, run, unit); });
    for_each_index<kCell.saved.size>([&]<int kI>() {
      constexpr bool kIsOperand = kCell.saved[kI].is_operand;
      cell.saved[kI] = kIsOperand ? operand : again.saved[kI];
    });
  }

  __forceinline__ void differentiate(const Fetched& fetched, typename Totals<K>::Shares& shares,
                                     int row, int run) {
    const auto inputs = Base::read_inputs(step_, row, run);
    const bool active = flags_[row].active();
    const bool counts = active && place_.has_row(row);
    Run dstate[K::kStates];
    absorb(dstate, fetched.dstate, row, run);
    Run more_doutputs[kOutputs];
    for_each_index<kOutputs, 1>([&]<int kI>() {
      EitherRuns<K>(segment_.output(kI), step_, place_).read(more_doutputs[kI], row, run);
    });
    Run gradients[kCell.gradients.size];
#pragma unroll
    for (int unit = 0; unit < kRun; ++unit) {
      cells::UnitGradient<float> cell;
      Base::fill(cell, inputs, run, unit);
      if constexpr (K::kLightTape) {
        recompute(cell, fetched, inputs, row, run, unit);
      } else {
        for_each_index<kTaped>([&]<int kI>() { cell.saved[kI] = fetched.taped[kI][unit]; });
      }
      for_each_index<K::kStates>([&]<int kI>() { cell.dstate[kI] = dstate[kI][unit]; });
      cell.doutput[0] = fetched.doutput[unit];
      for_each_index<kCell.outputs.size, 1>([&]<int kI>() {
        cell.doutput[kI] = kI < kOutputs ? more_doutputs[kI % kOutputs][unit] : -0.F;
      });

      K::Cell::template backward<Math<K::kExact>, 0>(cell);

      for_each_index<K::kStates>([&]<int kI>() {
        if (active) dstate[kI][unit] = cell.dstate[kI];
      });
      for_each_index<kCell.gradients.size>(
          [&]<int kI>() { gradients[kI][unit] = active ? cell.gradient[kI] : 0; });
      for_each_index<kCell.constants.size>([&]<int kI>() {
        constexpr int kBiasOf = kCell.constants[kI].bias_of;
        if constexpr (kCell.constants[kI].stage == cells::kNone) {
          return;
        } else if constexpr (kBiasOf != cells::kNone) {
          if (counts) shares[kI][unit] += cell.gradient[kBiasOf];
        } else {
          if (counts) shares[kI][unit] += cell.dconstant[kI];
        }
      });
    }
    store_gradients(gradients, row, run);
    for_each_index<K::kStates>([&]<int kI>() {
      if constexpr (K::carries(kI)) Base::template carried<kI>().store(dstate[kI], row, run);
    });
  }

  __forceinline__ void store_gradients(const Run (&gradients)[kCell.gradients.size], int row,
                                       int run) const {
    for_each_index<kCell.gradients.size>([&]<int kI>() {
      constexpr int kAt = K::kRow.gradient[kI];
      Runs<K, Element, Rows::gradients, Use::shared>(segment_.gradients(), step_, place_)
          .store(gradients[kI], row, run, kAt);
    });
  }

  int step_;
  StepSpan span_;
  Sums<K> sums_;
  StepFlags<K> flags_[kRows];
  StepFlags<K> last_flags_[kRows];
};

}  // namespace rondo::cuda
