// One stage of one step of any cell, between two library products. It serves any size.
//
// Owns:      A thread owns one unit of a few sequences, for one launch.
// Per step:  Each stage's launch takes up the exchange before it, and writes the operands of the
//            next. A sum is a launch of its own. The states wait in global memory, as f32. A
//            product may leave any values in the rows of sequences that are not active.
// Progress:  No thread waits for another.
#pragma once

#include "cuda/kernels/units/backward.cuh"
#include "cuda/kernels/units/forward.cuh"

namespace rondo::cuda {

template <class K>
struct StepThread {
  static constexpr int kWidest = K::kShape.widest();
  static constexpr int kItems = K::kTiling.tile;
  static constexpr int kStates = K::kCell.states.size;
  const StepLaunch& launch;
  int batch;

  static __forceinline__ long long index() {
    return static_cast<long long>(blockIdx.x) * kStepThreads + threadIdx.x;
  }
  static __forceinline__ int unit() { return static_cast<int>(index() % kWidest); }
  __forceinline__ UnitPlace place() const {
    UnitPlace place{.first_sequence = sequence(0).index};
    for_each_index<cells::kMaxWidths>([&]<int kI>() {
      constexpr int kWidth = K::width(kI);
      place.index[kI] = unit();
      place.has[kI] = unit() < kWidth;
    });
    return place;
  }
  __forceinline__ Sequence sequence(int item) const {
    const int sequence = static_cast<int>(index() / kWidest) * kItems + item;
    return {sequence, item, sequence < batch};
  }
  __forceinline__ float& carried(int plane, Sequence s) const {
    return launch.carried[(static_cast<long long>(plane) * batch + s.index) * kWidest + unit()];
  }
  // Value `index` of what a stage's exchange gave, where this thread's units are `kWidth` wide.
  template <class T, int kStage, int kWidth>
  __forceinline__ float result(Sequence s, int index) const {
    if constexpr (K::kCell.sums(kStage)) return *element_at<float>(launch.sums, 0, s.index, index);
    if constexpr (!K::kCell.multiplies(kStage)) return 0;
    const T* row = element_at<T>(launch.sums, 0, s.index, 0);
    return unit() < kWidth ? load(row + index * kWidth + unit()) : 0;
  }
  template <int kStage, int kWidth>
  __forceinline__ void feed(Sequence s, int index, float value) const {
    using T = typename Choose<K::kCell.sums(kStage), float, typename K::Element>::Type;
    constexpr bool kExchanges = K::kCell.operands(kStage) > 0;
    if (!kExchanges || unit() >= kWidth) return;
    store(element_at<T>(launch.operand, 0, s.index, 0) + index * kWidth + unit(), value);
  }
  __forceinline__ unsigned flags(const Segment<K>& segment, int step, Sequence s) const {
    if constexpr (!K::kMasked) return kActive;
    return load_raw(element_at<unsigned char>(segment.flags(), step, s.index, 0), s.present);
  }
  // Whether none of the thread's sequences runs or is reset at `step`.
  __forceinline__ bool is_blank(const Segment<K>& segment, int step) const {
    unsigned any = 0;
#pragma unroll
    for (int item = 0; item < kItems; ++item) any |= flags(segment, step, sequence(item));
    return any == 0;
  }
  // Calls `run.operator()<kStage>()` for the launch's stage.
  template <class Run>
  __forceinline__ void run_stage(const Run& run) const {
    for_each_index<K::kLastStage + 1>([&]<int kStage>() {
      if (K::kLastStage == 0 || launch.stage == kStage) run.template operator()<kStage>();
    });
  }
};

// A warp sums the shares of one sequence. Returns false if the launch has another job.
template <class K>
__forceinline__ bool sum_shares(const StepLaunch& launch, int batch) {
  if constexpr (K::kCell.count_stages(cells::Exchange::sum) == 0) return false;
  const int sequence = static_cast<int>(StepThread<K>::index() / 32);
  for_each_index<K::kLastStage + 1>([&]<int kStage>() {
    if constexpr (K::kCell.sums(kStage)) {
      constexpr bool kBackward = K::kTiling.backward;
      constexpr int kUnits = kBackward ? K::stage_width(kStage) : K::operand_width(kStage);
      constexpr int kValues = K::kCell.operands(kStage);
      constexpr int kSpreads = kBackward ? 0 : K::kCell.stages[kStage].spreads;
      if (launch.stage != kFirstSumStage + kStage || sequence >= batch) return;
      const auto sum_of = [&](int index, const auto& term) {
        const float* shares = element_at<float>(launch.operand, 0, sequence, index * kUnits);
        float sum = 0;
        for (int unit = threadIdx.x % 32; unit < kUnits; unit += 32) sum += term(shares[unit]);
        for (int distance = 1; distance < 32; distance *= 2)
          sum += __shfl_xor_sync(~0U, sum, distance);
        return sum;
      };
      float sum = 0;
      for (int i = 0; i < kValues; ++i) {
        const float mean = sum / kUnits;
        sum = sum_of(i, [](float share) { return share; });
        if (i < 2 * kSpreads && i % 2 != 0) {
          sum += sum_of(i - 1, [mean](float share) { return (share - mean) * (share - mean); });
        }
        *element_at<float>(launch.sums, 0, sequence, i) = sum;
      }
    }
  });
  return launch.stage >= kFirstSumStage;
}

// One stage of one of a thread's sequences. All of those load before any stores, so that their
// waits overlap.
template <class K, int kStage>
class ForwardItem {
 public:
  __forceinline__ void load(const StepThread<K>& thread, const ForwardUnit<K>& unit, Sequence s) {
    for_each_index<kStates>([&]<int kI>() {
      if constexpr (is_carried(kI)) carried_.state[kI] = thread.carried(kI, s);
    });
    unit.load_masks(carried_, s);
    unit.fetch(inputs_, s);
    for_each_index<K::kCell.saved.size>([&]<int kI>() {
      if constexpr (K::kCell.saved[kI].stage < kStage && K::kCell.outlives_stage(kI)) {
        values_.unit.saved[kI] = thread.carried(kStates + kI, s);
      }
    });
    for_each_index<kReceived>(
        [&]<int kI>() { received_[kI] = thread.template result<Element, kStage, kWidth>(s, kI); });
  }

  __forceinline__ void finish(const Segment<K>& segment, const StepThread<K>& thread,
                              const ForwardUnit<K>& unit, Sequence s) {
    const float sent = unit.template finish<kStage>(
        carried_, values_, inputs_, [&](int index) { return received_[index]; },
        [&](int gate) { return decode<Element>(inputs_.projected[gate]); });
    constexpr int kNext = kStage == K::kLastStage ? 0 : kStage + 1;
    for_each_index<K::kCell.operands(kNext)>([&]<int kI>() {
      constexpr bool kSums = K::kCell.sums(kNext);
      thread.template feed<kNext, kWidth>(s, kI, kSums ? values_.unit.sent[kI] : sent);
    });
    unit.template record<kStage>(values_, s);
    for_each_index<K::kCell.saved.size>([&]<int kI>() {
      if constexpr (K::kCell.saved[kI].stage == kStage && K::kCell.outlives_stage(kI)) {
        thread.carried(kStates + kI, s) = values_.unit.saved[kI];
      }
    });
    for_each_index<kStates>([&]<int kI>() {
      if constexpr (is_carried(kI)) thread.carried(kI, s) = carried_.state[kI];
    });
    if (kStage == K::kLastStage && thread.launch.step == segment.steps() - 1)
      unit.store_state(s, carried_);
  }

 private:
  using Unit = ForwardUnit<K>;
  using Element = typename K::Element;
  static constexpr int kStates = StepThread<K>::kStates, kWidth = K::stage_width(kStage);
  static constexpr int kReceived = K::kCell.stages[kStage].received.size;

  // A state that no step reads, tapes or keeps need not be carried.
  static constexpr bool is_carried(int state) {
    return K::kMasked || K::kTrain || K::kLastStage > 0 || K::kCell.states[state].is_read;
  }

  typename Unit::Carried carried_{};
  typename Unit::Inputs inputs_{};
  typename Unit::Values values_;
  float received_[larger(kReceived, 1)];
};

template <class Config, class Arguments>
__forceinline__ void forward_stage(const Arguments& arguments) {
  using K = CellTraits<Config>;
  const Segment<K> segment(arguments, 0);
  wait_for_previous_kernel();
  let_next_kernel_start();
  if (sum_shares<K>(arguments.launch, segment.batch())) return;
  const StepThread<K> thread{arguments.launch, segment.batch()};
  constexpr int kItems = StepThread<K>::kItems;
  if (!thread.sequence(0).present) return;
  const ForwardUnit<K> unit(segment, thread.place(), arguments.launch.step);
  const auto for_each_present = [&](const auto& visit) {
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      if (thread.sequence(item).present) visit(item, thread.sequence(item));
    }
  };
  if (arguments.launch.stage == kStartStage) {
    return for_each_present([&](int /*item*/, Sequence s) {
      const auto carried = unit.first_state(s);
      for_each_index<StepThread<K>::kStates>(
          [&]<int kI>() { thread.carried(kI, s) = carried.state[kI]; });
      thread.template feed<0, K::operand_width(0)>(s, 0, unit.fed(carried));
    });
  }
  const int step = arguments.launch.step;
  const bool only_writes_zeros = step + 1 < segment.steps() && thread.is_blank(segment, step);
  thread.run_stage([&]<int kStage>() {
    if (only_writes_zeros) {
      return for_each_present(
          [&](int /*item*/, Sequence s) { unit.template record<kStage>({}, s); });
    }
    ForwardItem<K, kStage> items[kItems];
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      items[item].load(thread, unit, thread.sequence(thread.sequence(item).present ? item : 0));
    }
    for_each_present([&](int item, Sequence s) { items[item].finish(segment, thread, unit, s); });
  });
}

template <class K, int kStage>
__forceinline__ void backward_item(const StepThread<K>& thread, BackwardUnit<K>& unit,
                                   typename BackwardUnit<K>::Carried& carried, Sequence s) {
  using Unit = BackwardUnit<K>;
  constexpr int kWidth = K::stage_width(kStage);
  typename Unit::Inputs inputs{};
  typename Unit::Values values;
  unit.fetch(inputs, s);
  unit.template reload_later_gradients<kStage>(values, s);
  const auto dsent = [&](int index) {
    return thread.template result<float, kStage + 1, kWidth>(s, index);
  };
  unit.template differentiate<kStage>(carried, values, inputs, dsent, s);
  Unit::template for_each_dreceived<kStage>(
      values, [&](int gate, float value) { thread.template feed<kStage, kWidth>(s, gate, value); });
  unit.template record<kStage>(values, s);
}

// The launch of the last stage also ends the step before it. One more launch, after the last step,
// ends the segment.
template <class Config, class Arguments>
__forceinline__ void backward_stage(const Arguments& arguments) {
  using K = CellTraits<Config>;
  using Unit = BackwardUnit<K>;
  constexpr int kStates = StepThread<K>::kStates;
  const Segment<K> segment(arguments, 0);
  wait_for_previous_kernel();
  let_next_kernel_start();
  if (sum_shares<K>(arguments.launch, segment.batch())) return;
  const StepThread<K> thread{arguments.launch, segment.batch()};
  const int step = arguments.launch.step;
  const bool starts_step = arguments.launch.stage == K::kLastStage;
  const bool starts_segment = starts_step && step == 0;
  Unit unit(segment, thread.place(), step);
  if (K::kMasked && step > 0 && step < segment.steps() && thread.is_blank(segment, step - 1) &&
      thread.is_blank(segment, step)) {
    return thread.run_stage([&]<int kStage>() {
#pragma unroll
      for (int item = 0; item < StepThread<K>::kItems; ++item) {
        unit.template record<kStage>({}, thread.sequence(item));
      }
    });
  }
#pragma unroll
  for (int item = 0; item < thread.kItems; ++item) {
    const Sequence s = thread.sequence(item);
    if (!s.present) break;
    typename Unit::Carried carried;
    if (starts_segment) {
      carried = unit.first_state(s);
    } else {
      for_each_index<kStates>([&]<int kI>() { carried.state[kI] = thread.carried(kI, s); });
      unit.load_masks(carried, s);
    }
    if (starts_step && step > 0) {
      const unsigned flags = thread.flags(segment, step - 1, s);
      const float sum = thread.template result<float, 0, K::operand_width(0)>(s, 0);
      Unit::absorb(carried, (flags & kActive) != 0 ? sum : 0, (flags & kReset) != 0);
    }
    if (step == segment.steps()) {
      unit.store_state(s, carried);
      continue;
    }
    thread.run_stage([&]<int kStage>() { backward_item<K, kStage>(thread, unit, carried, s); });
    for_each_index<kStates>([&]<int kI>() { thread.carried(kI, s) = carried.state[kI]; });
  }
#pragma unroll
  for (int item = 0; step < segment.steps() && item < thread.kItems; ++item) {
    unit.store_totals(thread.sequence(item), item == 0,
                      segment.adds_to_totals() || !starts_segment);
  }
}

}  // namespace rondo::cuda
