// Which unit and sequences a thread of a persistent kernel finishes.
#pragma once

#include "cuda/kernels/exchange.cuh"
#include "cuda/kernels/units.cuh"

namespace rondo::cuda {

template <class K>
struct Seat {
  static constexpr Geometry G = K::kGeometry;
  static constexpr int kRounds = G.rounds;
  // With few sequences, a step's stores wait in registers until its peers have been served.
  static constexpr bool kDefersStores = kRounds <= 2;

  int first_sequence;
  int batch;

  static __forceinline__ bool finishes_units() {
    return G.unit_warps == K::kTiling.warps || threadIdx.x < G.unit_warps * 32;
  }
  static __forceinline__ int unit() { return threadIdx.x % G.lanes; }
  static __forceinline__ int in_tile(int round) {
    return threadIdx.x / G.lanes + round * G.side_by_side;
  }
  // Threads without a sequence read the last one's sums, and write nothing.
  static __forceinline__ bool has_slot(int round) {
    const bool seated =
        G.side_by_side * G.lanes % 32 == 0 || threadIdx.x < G.side_by_side * G.lanes;
    return seated && ((round + 1) * G.side_by_side <= K::kTile || in_tile(round) < K::kTile);
  }
  static __forceinline__ int read_slot(int round) {
    return has_slot(round) ? in_tile(round) : K::kTile - 1;
  }
  static __forceinline__ int read_unit(int units) {
    return units == G.lanes ? unit() : min(unit(), units - 1);
  }

  __forceinline__ Sequence sequence(int round) const {
    const int index = first_sequence + in_tile(round);
    return {index, round * G.side_by_side, has_slot(round) && index < batch};
  }

  __forceinline__ UnitPlace place() const {
    const auto has = [](int units, int width) {
      return (units == G.lanes || unit() < units) &&
             (units * K::kBlocks == width || Group<K>::rank() * units + unit() < width);
    };
    return {Group<K>::rank() * G.units + unit(), Group<K>::rank() * G.state_units + unit(),
            has(G.units, K::kHidden), has(G.state_units, K::kState), sequence(0).index};
  }

  template <class Visit>
  static __forceinline__ void for_each_round(const Visit& visit) {
    if (!finishes_units()) return;
#pragma unroll
    for (int round = 0; round < kRounds; ++round) visit(round);
  }
};

// A thread's loads for the coming steps. Memory is asked for into L2 several steps early, and into
// registers one or two. A warp can only wait for all its loads at once, so the second set is handed
// on before new ones start.
template <class K, class Unit>
class InputQueue {
 public:
  __forceinline__ InputQueue(const Seat<K>& seat, const Unit& unit, int steps)
      : seat_(seat), unit_(unit), steps_(steps) {
    Seat<K>::for_each_round([&](int round) {
#pragma unroll
      for (int lead = 0; lead < kAhead; ++lead)
        unit.fetch(inputs_[lead][round], lead, at(round, lead));
#pragma unroll 1
      for (int lead = kAhead; lead < kWarmed; ++lead)
        unit.warm(lead, at(round, lead), Seat<K>::unit());
    });
  }

  __forceinline__ const typename Unit::Inputs& operator[](int round) const {
    return inputs_[0][round];
  }

  __forceinline__ void pop(int step, int round) {
    if constexpr (kAhead == 2) inputs_[0][round] = inputs_[1][round];
    unit_.fetch(inputs_[kAhead - 1][round], kAhead, at(round, step + kAhead));
    unit_.warm(kWarmed, at(round, step + kWarmed), Seat<K>::unit());
  }

 private:
  static constexpr int kAhead = K::kTiling.ahead;
  static constexpr int kWarmed = kAhead == 2 ? 6 : 3;

  __forceinline__ Sequence at(int round, int step) const {
    const Sequence s = seat_.sequence(round);
    return {s.index, s.past_first, s.present && step < steps_};
  }

  const Seat<K>& seat_;
  const Unit& unit_;
  int steps_;
  typename Unit::Inputs inputs_[kAhead][Seat<K>::kRounds] = {};
};

}  // namespace rondo::cuda
