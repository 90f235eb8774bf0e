// What lies between two library products when the weights do not fit on chip, or the batch is huge.
//
// A launch runs one stage for every unit of every sequence: it takes up the product before it, and
// writes the operand of the next. The state waits in global memory, as f32.
#pragma once

#include "cuda/kernels/units.cuh"

namespace rondo::cuda {

template <class K>
struct StepSeat {
  static constexpr int kWidest = larger(K::kHidden, K::kState);
  static constexpr int kRounds = K::kTiling.tile;
  const StepLaunch& launch;
  int batch;

  static __forceinline__ long long thread() {
    return static_cast<long long>(blockIdx.x) * kStepThreads + threadIdx.x;
  }
  static __forceinline__ int unit() { return static_cast<int>(thread() % kWidest); }
  __forceinline__ UnitPlace place() const {
    return {unit(), unit(), unit() < K::kHidden, unit() < K::kState, sequence(0).index};
  }
  __forceinline__ Sequence sequence(int round) const {
    const int index = static_cast<int>(thread() / kWidest) * kRounds + round;
    return {index, round, index < batch};
  }
  __forceinline__ float& carried(int plane, Sequence s) const {
    return launch.carried[(static_cast<long long>(plane) * batch + s.index) * kWidest + unit()];
  }
  template <class T>
  __forceinline__ float sum(Sequence s, int index, int width) const {
    return unit() < width ? load(element_at<T>(launch.sums, 0, s.index, 0) + index * width + unit())
                          : 0;
  }
  __forceinline__ void feed(Sequence s, int index, int width, float value) const {
    using Element = typename K::Element;
    if (unit() >= width) return;
    store(element_at<Element>(launch.operand, 0, s.index, 0) + index * width + unit(), value);
  }
};

template <class K>
__forceinline__ void forward_stage(const StepArguments<ForwardChain>& arguments) {
  using Cell = typename K::Cell;
  using Unit = ForwardUnit<K>;
  using Element = typename K::Element;
  constexpr int kLast = Cell::kPhases - 1;
  const ForwardChain& chain = arguments.chains[0];
  const StepSeat<K> seat{arguments.step, arguments.launch.batch};
  const int step = arguments.step.step;
  const Unit unit(chain, arguments.launch, seat.place(), step);

  const auto run_phase = [&](auto phase, Sequence s) {
    constexpr int kPhase = decltype(phase)::value;
    constexpr cells::Phase kThis = Cell::phase(kPhase);
    // Where a step neither reads h nor can be skipped, h need not be carried.
    constexpr bool kCarriesH = Cell::kBackwardReadsState || K::kMasked || K::kTrain || kLast > 0;
    typename Unit::Carried carried{kCarriesH ? seat.carried(0, s) : 0,
                                   Cell::kCellState ? seat.carried(1, s) : 0, unit.keep_of(s)};
    typename Unit::Inputs inputs{};
    typename Unit::Values values;
    unit.fetch(inputs, s);
#pragma unroll
    for (int i = 0; !kThis.projects && i < kThis.first_saved; ++i) {
      values.unit.saved[i] = seat.carried(2 + i, s);
    }
    const float result = unit.template finish<kPhase>(
        carried, values, inputs,
        [&](int i) {
          return seat.template sum<Element>(s, i, kThis.projects ? K::kState : K::kHidden);
        },
        [&](int gate) { return decode<Element>(inputs.projected[gate]); });
    seat.feed(s, 0, kPhase == kLast ? K::kState : K::kHidden, result);
    unit.template record<kPhase>(values, s);
#pragma unroll
    for (int i = 0; kPhase < kLast && !Cell::phase(kLast).projects && i < kThis.saved; ++i) {
      seat.carried(2 + i, s) = values.unit.saved[i];
    }
    if constexpr (kCarriesH) seat.carried(0, s) = carried.h;
    if constexpr (Cell::kCellState) seat.carried(1, s) = carried.c;
    if (kPhase == kLast && step == chain.steps - 1) unit.store_state(s, carried);
  };
#pragma unroll
  for (int round = 0; round < seat.kRounds; ++round) {
    const Sequence s = seat.sequence(round);
    if (!s.present) return;
    if (arguments.step.stage == kStartStage) {
      const typename Unit::Carried carried = unit.first_state(s);
      seat.carried(0, s) = carried.h;
      seat.carried(1, s) = carried.c;
      seat.feed(s, 0, K::kState, unit.fed(carried));
    } else if (kLast == 0 || arguments.step.stage == 0) {
      run_phase(Index<0>(), s);
    } else {
      run_phase(Index<kLast>(), s);
    }
  }
}

// The stage of the last phase also ends the step before it; one more, after the last step, ends
// the chain.
template <class K>
__forceinline__ void backward_stage(const StepArguments<BackwardChain>& arguments) {
  using Cell = typename K::Cell;
  using Unit = BackwardUnit<K>;
  constexpr int kLast = Cell::kPhases - 1;
  const BackwardChain& chain = arguments.chains[0];
  const StepSeat<K> seat{arguments.step, arguments.launch.batch};
  const int step = arguments.step.step;
  const bool starts_step = arguments.step.stage == kLast, starts_chain = starts_step && step == 0;
  Unit unit(chain, arguments.launch, seat.place(), step);

  const auto run_phase = [&](auto phase, typename Unit::Carried& carried, Sequence s) {
    constexpr int kPhase = decltype(phase)::value;
    constexpr cells::Phase kThis = Cell::phase(kPhase);
    typename Unit::Inputs inputs{};
    typename Unit::Values values;
    unit.fetch(inputs, s);
    const float returned = kPhase < kLast ? seat.template sum<float>(s, 0, K::kHidden) : 0;
    unit.template differentiate<kPhase>(carried, values, inputs, returned, s);
#pragma unroll
    for (int i = 0; i < kThis.gates; ++i) {
      seat.feed(s, i, kThis.projects ? K::kState : K::kHidden,
                Unit::template dproduct<kPhase>(values, i));
    }
    unit.template record<kPhase>(values, s);
  };
#pragma unroll
  for (int round = 0; round < seat.kRounds; ++round) {
    const Sequence s = seat.sequence(round);
    if (!s.present) break;
    typename Unit::Carried carried;
    if (starts_chain) {
      carried = unit.first_state(s);
    } else {
      carried = {seat.carried(0, s), Cell::kCellState ? seat.carried(1, s) : 0, unit.keep_of(s)};
    }
    if (starts_step && step > 0) {
      const bool reset =
          K::kMasked &&
          (*element_at<unsigned char>(chain.flags, step - 1, s.index, 0) & kReset) != 0;
      Unit::absorb(carried, seat.template sum<float>(s, 0, K::kState), reset);
    }
    if (step == chain.steps) {
      unit.store_state(s, carried);
      continue;
    }
    starts_step ? run_phase(Index<kLast>(), carried, s) : run_phase(Index<0>(), carried, s);
    seat.carried(0, s) = carried.h;
    if constexpr (Cell::kCellState) seat.carried(1, s) = carried.c;
  }
#pragma unroll
  for (int round = 0; step < chain.steps && round < seat.kRounds; ++round) {
    unit.store_totals(seat.sequence(round), round == 0, chain.adds_to_totals || !starts_chain);
  }
}

}  // namespace rondo::cuda
