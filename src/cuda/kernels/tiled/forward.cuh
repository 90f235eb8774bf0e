// A thread's part of one tile in the forward pass: the cell is the product's epilogue.
#pragma once

#include "cuda/kernels/tiled/cell_values.cuh"
#include "cuda/kernels/tiled/product.cuh"

namespace rondo::cuda {

template <class K>
class ForwardTile : CellValues<K> {
  using Base = CellValues<K>;
  using Base::kRun;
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
  __forceinline__ void run(Product<K>& product, const Announce& announce) {
    if constexpr (K::kInt8) {
      multiply_bytes(product);
    } else {
      multiply(product);
    }
    if (step_ == span_.first) widen_given_states();
    Record records[K::kThreadRows][K::kRuns];
#pragma unroll
    for (int row = 0; row < K::kThreadRows; ++row) {
#pragma unroll
      for (int run = 0; run < K::kRuns; ++run) {
        records[row][run] = run_cell(row, run);
        if constexpr (!kRecordsLate) store(records[row][run], row, run);
      }
      if constexpr (K::kInt8) widen_range(row);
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
  static constexpr int kShared = K::kGeometry.shared_banks;
  static constexpr int kOutputs = K::kMoreOutputs ? kCell.outputs.size : 1;
  static constexpr bool kRecordsLate = K::kTeam.hurries;

  using CellMath =
      typename Choose<K::kInt8 || kSame<Element, Bf16>, RoughMath, Math<K::kExact>>::Type;

  struct Results {
    Run state[K::kStates];
    Run output[kOutputs];
    Run saved[larger(kCell.saved.size, 1)];
  };

  // The results that no later step reads.
  struct Record {
    RawRun<K, Element> output;
    RawRun<K, Element> saved[larger(kCell.saved.size, 1)];
  };

  static constexpr int bias_of_bank(int bank) {
    return bank < K::kGates ? kCell.bias_of(bank)
                            : kCell.received_bias(0, bank - K::kGates + kShared);
  }

  __forceinline__ void multiply(Product<K>& product) {
    for_each_index<K::kGeometry.banks>([&]<int kBank>() {
#pragma unroll
      for (int run = 0; run < K::kRuns; ++run) start_from_bias<kBank>(run);
    });
    product.wait_for_turn();
    product.template add<0>(sums_);
    product.template add<1>(sums_, [&] { fetch(); });
    product.pass_turn();
    product.finish(sums_);
  }

  // The two operands have different scales, so their sums meet only as floats.
  __forceinline__ void multiply_bytes(Product<K>& product) {
    product.wait_for_turn();
    IntegerSums<K> integers;
    product.template start<0>(integers);
    product.template add<0>(integers);
    product.finish(integers);
    const auto kept = integers.keep();
    product.template start<1>(integers);
    product.template add<1>(integers);
    product.pass_turn();
    product.finish(integers);
    fetch();
    for_each_index<K::kGeometry.banks>([&]<int kBank>() {
#pragma unroll
      for (int run = 0; run < K::kRuns; ++run) {
        start_from_bias<kBank>(run);
        add_scaled<0, kBank>(kept, run);
        add_scaled<1, kBank>(integers, run);
      }
    });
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

  // The four lanes that share a row tell the next step how large this part of its operand is.
  __forceinline__ void widen_range(int row) const {
    float largest = largest_[row];
    largest = larger_magnitude(largest, __shfl_xor_sync(~0U, largest, 1));
    largest = larger_magnitude(largest, __shfl_xor_sync(~0U, largest, 2));
    unsigned* ranges = ranges_of(Base::scratch_, 1, step_ + 1, segment_.steps(), place_.batch);
    raise_to(ranges + place_.sequence + Place<K>::sequences_to(row), Range::of(largest).word,
             threadIdx.x % 4 == 0 && place_.has_row(row) && step_ + 1 < segment_.steps() &&
                 !next_flags_[row].reset());
  }

  template <int kBank>
  __forceinline__ void start_from_bias(int run) {
    constexpr int kBias = bias_of_bank(kBank);
    Run bias = {};
    if constexpr (kBias != cells::kNone) Base::read_constant(bias, kBias, run);
#pragma unroll
    for (int i = 0; i < K::kThreadRows * kRun; ++i) {
      sums_.at(kBank, i / kRun, run, i % kRun) = bias[i % kRun];
    }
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
      });
      for_each_index<K::kGates>(
          [&]<int kI>() { cell.projected[kI] = sums_.at(kI, row, run, unit); });
      // Adding minus zero changes no value, so the compiler leaves a shared gate's sum out.
      for_each_index<kCell.stages[0].received.size>([&]<int kI>() {
        cell.received[kI] =
            kI < kShared ? -0.F : sums_.at(K::kGates + kI - kShared, row, run, unit);
      });

      K::Cell::template forward<CellMath, 0>(cell);

      for_each_index<K::kStates>([&]<int kI>() {
        if (flags.active()) results.state[kI][unit] = cell.state[kI];
      });
      if (K::kInt8 && place_.has_unit(Place<K>::units_to(run) + unit)) {
        largest_[row] = larger_magnitude(largest_[row], results.state[0][unit]);
      }
      for_each_index<kOutputs>(
          [&]<int kI>() { results.output[kI][unit] = flags.active() ? cell.output[kI] : 0; });
      for_each_index<kCell.saved.size>([&]<int kI>() {
        if constexpr (!kCell.saved[kI].is_operand) results.saved[kI][unit] = cell.saved[kI];
      });
    }
    pass_on(results, row, run);
    Record record{RawRun<K, Element>::of(results.output[0])};
    for_each_index<kCell.saved.size>(
        [&]<int kI>() { record.saved[kI] = RawRun<K, Element>::of(results.saved[kI]); });
    return record;
  }

  __forceinline__ void pass_on(const Results& results, int row, int run) const {
    Base::feed(step_ + 1, results.state[0], next_flags_[row], row, run);
    for_each_index<kOutputs, 1>([&]<int kI>() {
      EitherRuns<K>(segment_.output(kI), step_, place_).store(results.output[kI], row, run);
    });
    const bool is_last = step_ + 1 == span_.end;
    for_each_index<K::kStates>([&]<int kI>() {
      if constexpr (K::carries(kI)) {
        Base::template carried<kI>(!is_last).store(results.state[kI], row, run);
      }
      EitherRuns<K>(segment_.state_out(kI), 0, place_, is_last).store(results.state[kI], row, run);
    });
  }

  __forceinline__ void store(const Record& record, int row, int run) const {
    Runs<K, Element>(segment_.output(0), step_, place_).store(record.output, row, run);
    for_each_index<K::kTrain ? kCell.saved.size : 0>([&]<int kI>() {
      if constexpr (!kCell.saved[kI].is_operand) {
        constexpr int kAt = K::kRow.saved[kI];
        Runs<K, Element, Rows::tape>(segment_.tape(), step_, place_, flags_[row].active())
            .store(record.saved[kI], row, run, kAt);
      }
    });
  }

  int step_;
  StepSpan span_;
  Sums<K> sums_;
  float largest_[K::kThreadRows] = {};  // Of the first state, in the int8 form.
  StepFlags<K> flags_[K::kThreadRows];
  StepFlags<K> next_flags_[K::kThreadRows];
  typename EitherRuns<K>::Fetched states_[K::kStates][K::kThreadRows][K::kRuns];
};

}  // namespace rondo::cuda
