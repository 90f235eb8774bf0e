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

  template <class Unit>
  __forceinline__ void fetch(const Unit& unit, typename Unit::Inputs& inputs, int lead, bool exists,
                             int round) const {
    const Sequence s = sequence(round);
    unit.fetch(inputs, lead, {s.index, s.past_first, s.present && exists});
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

// Calls `visit(step, step % kAhead)`, the second as a constant once the loop is unrolled.
template <int kAhead, class Visit>
__forceinline__ void for_each_step(int steps, const Visit& visit) {
#pragma unroll 1
  for (int first = 0;; first += kAhead) {
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      if (first + i >= steps) return;
      visit(first + i, i);
    }
  }
}

}  // namespace rondo::cuda
