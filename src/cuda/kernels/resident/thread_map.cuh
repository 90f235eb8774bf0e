// Which unit and sequences a thread of a resident kernel finishes, and its way to their data.
#pragma once

#include "cuda/kernels/resident/product.cuh"
#include "cuda/kernels/step_span.cuh"
#include "cuda/kernels/units/backward.cuh"
#include "cuda/kernels/units/forward.cuh"

namespace rondo::cuda {

template <class K>
class ThreadMap {
 public:
  static constexpr Geometry G = K::kGeometry;
  static constexpr int kItems = G.items;
  // With few sequences, a step's stores wait in registers until its peers have been served.
  static constexpr bool kDefersStores = kItems <= 2;

  __forceinline__ ThreadMap(const ResidentLaunch& launch, int batch)
      : first_sequence(launch.first_sequence + blockIdx.x / K::kBlocks * K::kTile),
        sequences(min(batch - first_sequence, K::kTile)),
        slots_(kAllItemsUsed ? kItems : pinned(items_below(K::kTile))),
        present_(pinned(items_below(sequences))) {}

  static __forceinline__ int rank() { return K::kBlocks == 1 ? 0 : blockIdx.x % K::kBlocks; }
  static __forceinline__ int unit() { return threadIdx.x % G.row_threads; }
  // Of the thread's first item. Threads without one share the last, and write nothing.
  static __forceinline__ int in_tile() {
    return min(threadIdx.x / G.row_threads, G.side_by_side - 1);
  }
  // How many items' values a thread passes to a product with `units` from each block.
  __forceinline__ int items_passed(int units) const {
    return units == G.row_threads ? slots_ : pinned(unit() < units ? slots_ : 0);
  }

  __forceinline__ Sequence sequence(int item) const {
    const int past_first = item * G.side_by_side;
    return {first_sequence + in_tile() + past_first, past_first, item < present_};
  }

  __forceinline__ UnitPlace place() const {
    UnitPlace place{.first_sequence = sequence(0).index};
    cells::for_each_index<cells::kMaxWidths>([&]<int kI>() {
      constexpr int kUnits = G.units[kI], kWidth = K::width(kI);
      place.index[kI] = rank() * kUnits + unit();
      if constexpr (kWidth > 0) {
        place.has[kI] = (kUnits == G.row_threads && kUnits * K::kBlocks == kWidth) ||
                        pinned(unit() < kUnits && place.index[kI] < kWidth ? 1 : 0) != 0;
      }
    });
    return place;
  }

  template <class Work>
  __forceinline__ void if_has_units(const Work& work) const {
    if (finishes_units_) work();
  }
  template <class Visit>
  static __forceinline__ void for_each_item(const Visit& visit) {
#pragma unroll
    for (int item = 0; item < kItems; ++item) visit(item);
  }

  __forceinline__ StepSpan span(const Segment<K>& segment) const {
    if constexpr (K::kSingleStep) return {0, 1};
    if constexpr (!K::kMasked) return {0, segment.steps()};
    return find_span<K::kTile>(segment.flags(), segment.steps(), first_sequence, segment.batch());
  }

  // Moves `unit` over steps outside the span, and writes their zeros.
  template <class Unit>
  __forceinline__ void pass_over(Unit& unit, int steps) const {
#pragma unroll 1
    for (int step = 0; K::kMasked && step < steps; ++step) {
      cells::for_each_index<K::kLastStage + 1>([&]<int kStage>() {
        for_each_item([&](int item) { unit.template record<kStage>({}, sequence(item)); });
      });
      unit.advance_reads();
      unit.advance_writes();
    }
  }

  const int first_sequence;  // Of the group.
  const int sequences;

 private:
  static constexpr bool kAllItemsUsed =
      G.side_by_side * G.row_threads % 32 == 0 && kItems * G.side_by_side == K::kTile;

  static __forceinline__ int items_below(int count) {
    const int own = threadIdx.x / G.row_threads;
    return own < G.side_by_side ? ceil_div(max(count - own, 0), G.side_by_side) : 0;
  }

  int slots_;    // Items that have a place in the tile.
  int present_;  // Items that have a sequence.
  bool finishes_units_ =
      G.unit_warps == K::kTiling.warps || pinned_for_warp(threadIdx.x < G.unit_warps * 32);
};

// A product's sums in this block's shared memory: lanes put them, and the units' threads add them
// up.
template <class K, int kIndex>
class LocalSums {
 public:
  static constexpr ProductGeometry P = K::kGeometry.product[kIndex];
  static constexpr int kUnits = K::kTiling.backward ? P.operand_units : P.gate_units;

  template <class Sum>
  __forceinline__ void put(int step, int first_column,
                           const Sum (&sums)[P.columns_at_once][P.fragments_each]) const {
#pragma unroll
    for (int i = 0; i < P.columns_at_once; ++i) {
      const int sequence = (first_column + i) * Place::kColumnSequences;
      const auto has = [&](int next) { return K::kTile % 8 == 0 || sequence + next < sequences_; };
#pragma unroll
      for (int fragment = 0; fragment < P.fragments_each; ++fragment) {
        float* to = slot(to_, step) + sequence * P.sums_pitch + fragment * kFragmentRows;
        const Sum v = sums[i][fragment];
        if constexpr (Place::kFma) {
          *to = v;
        } else {
          if (has(0)) *reinterpret_cast<float2*>(to) = {v.x, v.z};
          if (K::kTile > 1 && has(1)) *reinterpret_cast<float2*>(to + P.sums_pitch) = {v.y, v.w};
        }
      }
    }
  }

  __forceinline__ float total(int step, int item, int gate = 0) const {
    constexpr int kApart = P.sums_bytes / P.parts / 4,
                  kWays = smaller(P.parts, P.parts > 4 ? 4 : 2);
    const float* first =
        slot(from_, step) + item * K::kGeometry.side_by_side * P.sums_pitch + gate * kUnits;
    float sums[kWays];
#pragma unroll
    for (int part = 0; part < P.parts; ++part) {
      sums[part % kWays] =
          part < kWays ? first[part * kApart] : sums[part % kWays] + first[part * kApart];
    }
    if constexpr (kWays == 4) return (sums[0] + sums[1]) + (sums[2] + sums[3]);
    return kWays == 2 ? sums[0] + sums[kWays - 1] : sums[0];
  }

  static __forceinline__ int slot_bytes(int step) {
    return (step & (P.sums_slots - 1)) * P.sums_bytes;
  }

 private:
  using Place = Lane<K, kIndex>;
  static constexpr bool kWrittenHere = !K::kTiling.backward || K::kTier == Tier::block;

  static __forceinline__ float* slot(char* start, int step) {
    return reinterpret_cast<float*>(start + slot_bytes(step));
  }
  static __forceinline__ char* at(int sequence, int row) {
    return pinned_shared(P.sums_at + P.sum_offset(sequence, row) * 4);
  }

  char* to_ = !kWrittenHere ? nullptr
              : Place::kFma ? at(Place::split() * K::kTile, Place::row(0) + Place::quad() % 2)
                            : at(Place::split() * K::kTile + 2 * Place::quad(), Place::row(0));
  int sequences_ = kWrittenHere && !Place::kFma && K::kTile % 8 != 0
                       ? pinned(K::kTile - 2 * static_cast<int>(Place::quad()))
                       : 0;
  char* from_ = at(ThreadMap<K>::in_tile(), min(ThreadMap<K>::unit(), kUnits - 1));
};

// A thread's loads for the next step. A warp can only wait for all its loads at once, so registers
// cannot look further ahead; later steps are asked for into L2.
template <class K, class Unit>
class InputQueue {
 public:
  __forceinline__ InputQueue(const ThreadMap<K>& thread, Unit& unit, int steps)
      : thread_(thread), unit_(unit), steps_(steps) {
    unit.start_warming(kWarmed);
    fetch(-1);
  }

  __forceinline__ const typename Unit::Inputs& operator[](int item) const {
    return kFetchesEarly ? current_[item] : inputs_[item];
  }

  __forceinline__ void start_step(int step) {
    if constexpr (!kFetchesEarly) return;
    ThreadMap<K>::for_each_item([&](int item) { current_[item] = inputs_[item]; });
    fetch(step);
  }
  // Once the step has used its inputs.
  __forceinline__ void pop(int step) {
    if constexpr (!kFetchesEarly) fetch(step);
  }

 private:
  // Without a product between two steps, nothing would hide loads that start at the end of one.
  static constexpr bool kFetchesEarly = !K::kCell.multiplies(0);
  static constexpr int kWarmed = K::kTier == Tier::grid ? 2 : K::kCell.has_exchange() ? 4 : 8;

  // Of the step after `step`.
  __forceinline__ void fetch(int step) {
    ThreadMap<K>::for_each_item([&](int item) { unit_.fetch(inputs_[item], at(item, step + 1)); });
    ThreadMap<K>::for_each_item(
        [&](int item) { unit_.warm(kWarmed, at(item, step + 1 + kWarmed)); });
    unit_.advance_reads();
  }

  __forceinline__ Sequence at(int item, int step) const {
    const Sequence s = thread_.sequence(item);
    return {s.index, s.past_first, s.present && step < steps_};
  }

  const ThreadMap<K>& thread_;
  Unit& unit_;
  int steps_;
  typename Unit::Inputs inputs_[ThreadMap<K>::kItems] = {};
  typename Unit::Inputs current_[ThreadMap<K>::kItems];
};

// Stands in for a part that a kernel's configuration leaves out.
struct Absent {
  template <class... Any>
  __forceinline__ explicit Absent(const Any&... /*unused*/) {}
};

// A `Stage<K, i>` for each stage of the cell, all made from the same arguments.
template <template <class, int> class Stage, class K, int kFirst = 0>
class Stages {
 public:
  template <class... Arguments>
  __forceinline__ explicit Stages(Arguments&... arguments)
      : first_(arguments...), rest_(arguments...) {}

  template <int kIndex>
  __forceinline__ const Stage<K, kIndex>& at() const {
    if constexpr (kIndex == kFirst) {
      return first_;
    } else {
      return rest_.template at<kIndex>();
    }
  }

 private:
  Stage<K, kFirst> first_;
  typename Choose<kFirst == K::kLastStage, Absent, Stages<Stage, K, kFirst + 1>>::Type rest_;
};

}  // namespace rondo::cuda
