// A thread's part of one tile in the forward pass: the cell is the product's epilogue.
#pragma once

#include "cuda/kernels/tiled/cell_values.cuh"
#include "cuda/kernels/tiled/items.cuh"
#include "cuda/kernels/tiled/product.cuh"
#include "cuda/kernels/tiled/row_maxima.cuh"
#include "cuda/kernels/tiled/scaling.cuh"

namespace rondo::cuda {

template <class K>
class ForwardTile : CellValues<K> {
  using Base = CellValues<K>;
  using Base::kRun;
  using Base::kShared;
  using Base::kTaped;
  using Base::place_;
  using Base::segment_;
  using typename Base::Run;
  using Element = typename K::Element;

 public:
  __forceinline__ ForwardTile(const Segment<K>& segment, const TiledSegment& scratch,
                              const Place<K>& place, int step, StepSpan span)
      : Base(segment, scratch, place), step_(step), span_(span) {}

  // `announce` follows the stores that the next step reads.
  template <class Announce>
  __forceinline__ void run(Product<K>& product, const Announce& announce, bool has_remainders) {
    if constexpr (kCopiesConstants) Base::copy_constants();
    if constexpr (K::kInt8) {
      multiply_bytes(product, has_remainders);
    } else if constexpr (K::kScaled) {
      multiply_scaled(product);
    } else {
      multiply(product);
    }
    if (step_ == span_.first) {
      widen_given_states();
      if constexpr (K::kParks) park_given_state();
    }
    Record records[K::kThreadRows][K::kRuns];
#pragma unroll
    for (int row = 0; row < K::kThreadRows; ++row) {
#pragma unroll
      for (int run = 0; run < K::kRuns; ++run) {
        records[row][run] = run_cell(row, run);
        if constexpr (!kRecordsLate) store(records[row][run], row, run);
      }
    }
#pragma unroll
    for (int row = 0; row < K::kThreadRows; ++row) {
      if constexpr (K::kParks) fetch_parked_state(row);
      if constexpr (K::kScaled) widen_range(row);
    }
    // A branch between the runs would keep their arithmetic from overlapping.
    if (is_last()) {
      store_last_states();
    } else if constexpr (K::kInt8) {
      feed_bytes();
    }
    announce();
    if constexpr (kRecordsLate) {
      for_each_run<K>([&](int row, int run) { store(records[row][run], row, run); });
    }
  }

  __forceinline__ void write_zeros() const {
    const Run zeros = {};
    for_each_run<K>([&](int row, int run) {
      if constexpr (K::kTrain) Base::tape_operand(step_ + 1, zeros, row, run);
      for_each_index<kOutputs>([&]<int kI>() {
        EitherRuns<K>(segment_.output(kI), step_, place_).store(zeros, row, run);
      });
    });
  }

 private:
  static constexpr cells::Declaration kCell = K::kCell;
  static constexpr int kOutputs = K::kMoreOutputs ? kCell.outputs.size : 1;
  static constexpr bool kCopiesConstants = K::kCopiesConstants && !K::kKeepsUnits;
  static constexpr bool kRecordsLate = K::kTeam.hurries;

  struct Results {
    Run state[K::kStates];
    Run output[kOutputs];
    Run taped[larger(kTaped, 1)];
  };

  // The results that no later step reads.
  struct Record {
    RawRun<K, Element> output;
    RawRun<K, Element> taped[larger(kTaped, 1)];
  };

  // The operand reaches the tape a step earlier.
  static constexpr bool is_recorded(int taped) {
    return K::kTrain && (K::kLightTape ? taped > 0 : !kCell.saved[taped].is_operand);
  }

  __forceinline__ void multiply(Product<K>& product) {
    Base::start_from_biases(sums_);
    if constexpr (!K::kFolded) add_projected_input([](int /*row*/) { return 1.F; });
    product.wait_for_turn();
    product.start(sums_);
    if constexpr (K::kFolded) product.template add<kInputOperand>(sums_);
    product.template add<kStateOperand>(sums_, [&] { fetch(); });
    product.pass_turn();
    product.finish(sums_);
  }

  template <class ScaleOf>
  __forceinline__ void add_projected_input(const ScaleOf& scale_of) {
    const Runs<K, Element> projected(segment_.x(), step_, place_);
    for_each_run<K>([&](int row, int run) {
#pragma unroll
      for (int gate = 0; gate < K::kGates; ++gate) {
        const auto values = projected.load(row, run, gate * K::kWidth);
#pragma unroll
        for (int unit = 0; unit < kRun; ++unit)
          sums_.at(gate, row, run, unit) += values[unit] * scale_of(row);
      }
    });
  }

  __forceinline__ void multiply_scaled(Product<K>& product) {
    const WeightExponents weights = *Base::scratch_.exponents;
    unsigned inputs[K::kThreadRows], states[K::kThreadRows];
    sums_ = {};
    if constexpr (K::kFolded) {
      product.wait_for_turn();
      product.read_ranges(inputs);
      product.start(sums_);
      product.template add<kInputOperand>(sums_);
    } else {
#pragma unroll
      for (int row = 0; row < K::kThreadRows; ++row) {
        inputs[row] = load_raw(range_of(kInputOperand, step_, row), place_.has_row(row));
      }
      add_projected_input([&](int row) {
        return scale_for(usable_exponent(ScaledRange{inputs[row]}.scaled_for()));
      });
      product.wait_for_turn();
    }
    product.read_ranges(states);
#pragma unroll
    for (int row = 0; row < K::kThreadRows; ++row) {
      scales_[row] = {{inputs[row]}, {states[row]}, weights};
    }
    if constexpr (K::kFolded) product.finish(sums_);
    for_each_run<K>([&](int row, int run) {
#pragma unroll
      for (int i = 0; i < kShared * kRun; ++i) {
        float& sum = sums_.at(i / kRun, row, run, i % kRun);
        sum = scales_[row].handed_over(sum);
      }
    });
    product.start(sums_);
    product.template add<kStateOperand>(sums_, [&] { fetch(); });
    product.pass_turn();
    if constexpr (kCopiesConstants) Base::wait_for_constants();
    product.finish(sums_);
  }

  template <int kBank>
  __forceinline__ float sum_of(int row, int run, int unit) {
    const float sum = sums_.at(kBank, row, run, unit);
    if constexpr (!K::kScaled) return sum;
    Run bias = {};
    Base::template read_bias<kBank>(bias, run);
    return scales_[row].template unscaled<kBank>(sum, bias[unit]);
  }

  __forceinline__ int next_exponent(int row) const {
    return scales_[row].next_exponent(flags_[row].active());
  }

  // The two operands have different scales, so their sums meet only as floats.
  __forceinline__ void multiply_bytes(Product<K>& product, bool has_remainders) {
    constexpr bool kFetchesLate = K::kKeepsTiles || K::kTeam.fetches_late;
    product.wait_for_turn();
    IntegerSums<K> integers;
    product.start(integers);
    product.template add<kInputOperand>(integers);
    product.finish(integers);
    if (has_remainders) {
      integers.make_room_for_remainders();
      product.template add<kInputOperand>(integers);
      product.finish(integers);
    }
    const auto kept = integers.keep();
    product.start(integers);
    product.template add<kStateOperand>(integers, [&] {
      if constexpr (!kFetchesLate) fetch();
    });
    product.pass_turn();
    product.finish(integers);
    for_each_index<K::kGeometry.banks>([&]<int kBank>() {
#pragma unroll
      for (int run = 0; run < K::kRuns; ++run) {
        Base::template start_from_bias<kBank>(sums_, run);
        add_scaled<kInputOperand, kBank>(kept, run);
        add_scaled<kStateOperand, kBank>(integers, run);
      }
    });
    if constexpr (K::kTeam.fetches_late) sums_.hold_all();
    if constexpr (kFetchesLate) fetch();
  }

  template <int kIndex, int kBank, class Unscaled>
  __forceinline__ void add_scaled(const Unscaled& unscaled, int run) {
    constexpr TiledOperand kOperand = K::kGeometry.operand[kIndex];
    constexpr int kGate = kBank < kShared ? kBank : kBank - kOperand.own_bank + kShared;
    if constexpr (kBank < kShared || (kGate >= kShared && kGate < kOperand.gates)) {
      Run scales;
      Base::read_constant(scales, kOperand.first_scales + kGate, run);
#pragma unroll
      for (int i = 0; i < K::kThreadRows * kRun; ++i) {
        const int row = i / kRun, unit = i % kRun;
        sums_.at(kBank, row, run, unit) += unscaled.at(kGate, row, run, unit) * scales[unit];
      }
    }
  }

  __forceinline__ void feed_bytes() {
    const RowMaxima<K> maxima(Base::scratch_, place_, step_ - span_.first);
#pragma unroll
    for (int row = 0; row < K::kThreadRows; ++row) maxima.tell(row, largest_fed(row));
    maxima.gather(largest_);
#pragma unroll
    for (int row = 0; row < K::kThreadRows; ++row) {
      const Rounder rounder(largest_[row]);
      post(range_of(kStateOperand, step_ + 1, row), rounder.scale(),
           place_.unit == 0 && place_.has_row(row));
#pragma unroll
      for (int run = 0; run < K::kRuns; ++run) {
        Run state;
        states_[0][row][run].unpack(state);
        Base::feed_bytes(step_ + 1, state, rounder, next_flags_[row], row, run);
      }
    }
  }

  __forceinline__ float largest_fed(int row) const {
    return next_flags_[row].reset() ? 0 : largest_[row];
  }
  __forceinline__ unsigned* range_of(int operand, int step, int row) const {
    return ranges_of(Base::scratch_, operand, step, segment_.steps(), place_.batch) +
           place_.sequence + Place<K>::sequences_to(row);
  }

  // The four lanes that share a row tell the next step how large this part of its operand is.
  __forceinline__ void widen_range(int row) const {
    const float largest = across_row<4, true>(largest_fed(row), larger_magnitude);
    // A parked state is not among the values here, and keeps its magnitude.
    const bool is_parked = K::kParks && !flags_[row].active() && !next_flags_[row].reset();
    const int magnitude = is_parked ? next_exponent(row) : exponent_of(largest);
    raise_to(range_of(kStateOperand, step_ + 1, row),
             ScaledRange::of(magnitude, next_exponent(row)).word,
             threadIdx.x % 4 == 0 && place_.has_row(row) && step_ + 1 < segment_.steps());
  }

  __forceinline__ void fetch() {
#pragma unroll
    for (int row = 0; row < K::kThreadRows; ++row) {
      flags_[row] = Base::flags(step_, row);
      next_flags_[row] = Base::flags(step_ + 1, row);
    }
    if (step_ > span_.first) {
      fetch_states(
          [&]<int kI>(int row, int run) { return Base::template carried<kI>().load(row, run); });
    } else {
      fetch_states([&]<int kI>(int row, int run) { return Base::given_state(kI).fetch(row, run); });
    }
  }

  template <class Fetch>
  __forceinline__ void fetch_states(const Fetch& fetch_run) {
    for_each_index<K::kStates>([&]<int kI>() {
      if constexpr (K::carries(kI)) {
        for_each_run<K>([&](int row, int run) {
          states_[kI][row][run] = fetch_run.template operator()<kI>(row, run);
        });
      }
    });
  }

  // The caller's states may have 16 bits. They wait until here, since widening waits for the load.
  __forceinline__ void widen_given_states() {
    fetch_states([&]<int kI>(int row, int run) {
      Run values;
      Base::given_state(kI).decode(states_[kI][row][run], values);
      return RawRun<K, float>::of(values);
    });
  }

  __forceinline__ void park_given_state() const {
    for_each_run<K>([&](int row, int run) {
      Run given;
      Base::given_state(0, !flags_[row].active()).read(given, row, run);
      Base::parked(!flags_[row].active()).store(given, row, run);
    });
  }

  // Whether the step sets the first state, and whether the next one or the caller takes it.
  __forceinline__ bool is_new(int row) const { return flags_[row].bits != 0; }
  __forceinline__ bool is_needed(int row) const { return next_flags_[row].active() || is_last(); }

  // The cell has passed zeros on for a skipped step, which the parked state now replaces.
  __forceinline__ void fetch_parked_state(int row) {
    if (is_new(row) || !is_needed(row)) return;
#pragma unroll
    for (int run = 0; run < K::kRuns; ++run)
      states_[0][row][run] = Base::parked(true).load(row, run);
#pragma unroll
    for (int run = 0; run < K::kRuns; ++run) {
      Run state;
      states_[0][row][run].unpack(state);
      pass_on_first(state, row, run);
    }
  }

  __forceinline__ Record run_cell(int row, int run) {
    const auto inputs = Base::read_inputs(step_, row, run);
    const StepFlags<K> flags = flags_[row];
    Results results{};
#pragma unroll
    for (int unit = 0; unit < kRun; ++unit) {
      cells::Unit<float> cell;
      Base::fill(cell, inputs, run, unit);
      for_each_index<K::kStates>([&]<int kI>() {
        if constexpr (K::carries(kI)) results.state[kI][unit] = states_[kI][row][run][unit];
        if (flags.reset()) results.state[kI][unit] = 0;
        cell.state[kI] = results.state[kI][unit];
        if constexpr (K::kLightTape) results.taped[kI][unit] = cell.state[kI];
      });

      Base::run_forward(cell, [&]<int kBank>() { return sum_of<kBank>(row, run, unit); });

      for_each_index<K::kStates>([&]<int kI>() {
        if (flags.active()) results.state[kI][unit] = cell.state[kI];
      });
      for_each_index<K::kScaled ? K::kStates : 1, 1>(
          [&]<int kI>() { widen_largest(kI, results.state[kI][unit], row, run, unit); });
      for_each_index<kOutputs>(
          [&]<int kI>() { results.output[kI][unit] = flags.active() ? cell.output[kI] : 0; });
      for_each_index<K::kLightTape ? 0 : kTaped>([&]<int kI>() {
        if constexpr (is_recorded(kI)) results.taped[kI][unit] = cell.saved[kI];
      });
    }
    pass_on(results, row, run);
    Record record{RawRun<K, Element>::of(results.output[0])};
    for_each_index<kTaped>(
        [&]<int kI>() { record.taped[kI] = RawRun<K, Element>::of(results.taped[kI]); });
    return record;
  }

  __forceinline__ void widen_largest(int state, float value, int row, int run, int unit) {
    if (!place_.has_unit(Place<K>::units_to(run) + unit)) return;
    if (K::kInt8) largest_[row] = larger_magnitude(largest_[row], value);
    if (K::kScaled) largest_[row] = with_state(largest_[row], state, value);
  }

  __forceinline__ void pass_on_first(const Run& state, int row, int run) {
#pragma unroll
    for (int unit = 0; unit < kRun; ++unit) widen_largest(0, state[unit], row, run, unit);
    if constexpr (!K::kInt8) {
      Base::feed(step_ + 1, state, next_flags_[row], row, run,
                 K::kScaled ? scale_for(next_exponent(row)) : 1);
    }
    Base::tape_state(step_ + 1, state, next_flags_[row], row, run);
  }

  __forceinline__ void pass_on(const Results& results, int row, int run) {
    pass_on_first(results.state[0], row, run);
    if constexpr (K::kParks) {
      Base::parked(is_new(row) && !is_needed(row)).store(results.state[0], row, run);
    }
    for_each_index<kOutputs, 1>([&]<int kI>() {
      EitherRuns<K>(segment_.output(kI), step_, place_).store(results.output[kI], row, run);
    });
    for_each_index<K::kStates>([&]<int kI>() {
      if constexpr (K::carries(kI)) {
        Base::template carried<kI>(!is_last()).store(results.state[kI], row, run);
      }
      states_[kI][row][run] = RawRun<K, float>::of(results.state[kI]);
    });
  }

  __forceinline__ bool is_last() const { return step_ + 1 == span_.end; }

  __forceinline__ void store_last_states() const {
    for_each_index<K::kStates>([&]<int kI>() {
      const EitherRuns<K> out(segment_.state_out(kI), 0, place_);
      for_each_run<K>([&](int row, int run) {
        Run values;
        states_[kI][row][run].unpack(values);
        out.store(values, row, run);
      });
    });
  }

  __forceinline__ void store(const Record& record, int row, int run) const {
    Runs<K, Element>(segment_.output(0), step_, place_).store(record.output, row, run);
    for_each_index<kTaped>([&]<int kI>() {
      if constexpr (is_recorded(kI)) {
        constexpr int kAt = Base::taped_at(kI);
        Runs<K, Element, Rows::tape>(segment_.tape(), step_, place_, flags_[row].active())
            .store(record.taped[kI], row, run, kAt);
      }
    });
  }

  int step_;
  StepSpan span_;
  Sums<K> sums_;
  float largest_[K::kThreadRows] = {};  // Of the new states, in the forms that have ranges.
  RowScales<K> scales_[K::kThreadRows];
  StepFlags<K> flags_[K::kThreadRows];
  StepFlags<K> next_flags_[K::kThreadRows];
  typename EitherRuns<K>::Fetched states_[K::kStates][K::kThreadRows][K::kRuns];
};

}  // namespace rondo::cuda
