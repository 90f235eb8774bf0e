// The forward chain of any cell, all steps in one launch.
//
// Owns:      A group of blocks owns a tile of sequences. Each block owns a run of units, and keeps
//            their rows of the weights on chip and their state in registers.
// Per phase: Warps multiply the group's operand into partial sums in shared memory. After a
// barrier,
//            a thread for each unit adds them, runs the cell and broadcasts the next operand. While
//            that travels, it stores the step's results, loads later inputs and, if the projection
//            is folded in, the warps multiply the next step's input.
// Progress:  See exchange.cuh. Every block sends at every step, whatever its sequences' lengths.
#pragma once

#include "cuda/kernels/seat.cuh"

namespace rondo::cuda {

// The projection of the input, one step ahead of the chain, from a ring of asynchronous copies.
template <class K>
class FoldedInput {
 public:
  __forceinline__ FoldedInput(const ForwardChain& chain, int first_sequence, int batch)
      : chain_(chain),
        sequences_(batch - first_sequence),
        rows_(chain.x, 0, first_sequence + first_row(), 0),
        product_(start_copies()) {}

  // Before the barrier after which step 0, or the next step, is multiplied.
  __forceinline__ void wait_for_first() const { wait_for_copies<kSlots - 1>(); }
  __forceinline__ void wait_for_next() const { wait_for_copies<kSlots - 2>(); }

  __forceinline__ void multiply(int step) const {
    product_.run(SharedOperand{slot_at(step)}, LocalSums<K, kInputProduct>{step & 1});
  }

  // After the barrier of `step`, whose own input is no longer needed.
  __forceinline__ void advance(int step) {
    copy(step + kSlots);
    if (step + 1 < chain_.steps) multiply(step + 1);
  }

  static __forceinline__ float total(int step, int sequence, int gate) {
    return LocalSums<K, kInputProduct>{step & 1}.total(
        sequence, gate * P.gate_units + Seat<K>::read_unit(P.gate_units));
  }

 private:
  using Element = typename K::Element;
  static constexpr ProductGeometry P = K::kGeometry.product[kInputProduct];
  static constexpr int kSlots = K::kTiling.input_slots;

  static __forceinline__ int slot_at(int step) {
    return P.operand_at + (step & (kSlots - 1)) * P.operand_bytes;
  }

  // The last threads copy, since the first ones finish the units.
  static constexpr int kInRow = ceil_div(P.depth, K::kValues);
  static constexpr int kLanes = smaller(kInRow, K::kThreads);
  static constexpr int kRowsAtOnce = smaller(K::kThreads / kLanes, K::kTile);
  static __forceinline__ int first_row() { return (K::kThreads - 1 - threadIdx.x) / kLanes; }

  // Steps are copied in order. The host aligns rows to granules; what is not copied stays zero.
  __forceinline__ void copy(int step) {
    const int first_k = (K::kThreads - 1 - threadIdx.x) % kLanes * K::kValues;
    const int sequences =
        first_row() < kRowsAtOnce && step < chain_.steps ? min(sequences_, K::kTile) : 0;
#pragma unroll
    for (int row = 0; row < K::kTile; row += kRowsAtOnce) {
#pragma unroll
      for (int done = 0; done < kInRow; done += kLanes) {
        const int k = first_k + done * K::kValues;
        if (first_row() + row >= sequences || k >= chain_.input) continue;
        const int values = K::kAlignedInput ? K::kValues : min(K::kValues, chain_.input - k);
        copy_async(shared_address(slot_at(step) + K::operand_offset(first_row() + row, k)),
                   rows_.at(row) + k, values * static_cast<int>(sizeof(Element)));
      }
    }
    end_copy_group();
    rows_.advance();
  }

  // So that they travel while the weights load.
  __forceinline__ MatrixSlice start_copies() {
#pragma unroll 1
    for (int step = 0; step < kSlots; ++step) copy(step);
    const int first_unit = Group<K>::rank() * P.gate_units;
    return {chain_.weight_ih, first_unit, K::kHidden - first_unit, K::kHidden, chain_.input};
  }

  const ForwardChain& chain_;
  int sequences_;
  Cursor<Element> rows_;
  Product<K, kInputProduct> product_;
};

// Stands in where a library product has projected the input.
struct ProjectedInput {
  __forceinline__ ProjectedInput(const ForwardChain& /*chain*/, int /*first*/, int /*batch*/) {}
  __forceinline__ void wait_for_first() const {}
  __forceinline__ void wait_for_next() const {}
  __forceinline__ void multiply(int /*step*/) const {}
  __forceinline__ void advance(int /*step*/) const {}
  static __forceinline__ float total(int /*step*/, int /*sequence*/, int /*gate*/) { return 0; }
};

template <class Config>
__forceinline__ void forward_chain(
    const ChainArguments<ForwardChain, Config::kTiling.chains>& arguments) {
  using K = Traits<Config>;
  using Cell = typename K::Cell;
  using Unit = ForwardUnit<K>;
  using Place = Seat<K>;
  constexpr bool kFolded = K::kTiling.input > 0;
  constexpr int kAhead = K::kTiling.ahead, kLast = Cell::kPhases - 1;

  Group<K> group(arguments.launch);
  const ForwardChain& chain = arguments.chains[group.chain()];
  const int steps = chain.steps;
  const Place seat{group.first_sequence(), arguments.launch.batch};
  Unit unit(chain, arguments.launch, seat.place());
  typename Unit::Carried carried[Place::kRounds];
  typename Unit::Values values[Place::kRounds];
  typename Unit::Inputs inputs[kAhead][Place::kRounds] = {};
  Place::for_each_round([&](int round) {
    carried[round] = unit.first_state(seat.sequence(round));
#pragma unroll
    for (int step = 0; step < kAhead; ++step) {
      seat.fetch(unit, inputs[step][round], step, step < steps, round);
    }
  });
  const Product<K, 0> first_product(phase_slice<K, 0>(chain, group.rank()));
  const ProductIfAny<K, 1> second_product(phase_slice<K, kLast>(chain, group.rank()));
  typename Choose<kFolded, FoldedInput<K>, ProjectedInput>::Type input(chain, seat.first_sequence,
                                                                       seat.batch);

  group.start();
  Place::for_each_round([&](int round) {
    Broadcast<K, 0>{group, 0}.send(Place::in_tile(round), Place::unit(), unit.fed(carried[round]),
                                   Place::has_slot(round));
  });
  input.wait_for_first();
  __syncthreads();
  input.multiply(0);

  const auto run_phase = [&](auto phase, const auto& product, int step, int turn) {
    constexpr int kPhase = decltype(phase)::value;
    constexpr int kUnits = K::kGeometry.product[kPhase].gate_units;
    const Broadcast<K, kPhase> operand{group, step};
    const Broadcast<K, kPhase == kLast ? 0 : 1> next{group, kPhase == kLast ? step + 1 : step};
    const LocalSums<K, kPhase> sums;
    operand.wait();
    product.run(operand, sums);
    if constexpr (kPhase == kLast) input.wait_for_next();
    __syncthreads();

    const auto record = [&](int round) {
      unit.template record<kPhase>(values[round], seat.sequence(round));
      if (kPhase == kLast)
        seat.fetch(unit, inputs[turn][round], kAhead, step + kAhead < steps, round);
    };
    Place::for_each_round([&](int round) {
      const int slot = Place::read_slot(round);
      const float result = unit.template finish<kPhase>(
          carried[round], values[round], inputs[turn][round],
          [&](int index) { return sums.total(slot, index * kUnits + Place::read_unit(kUnits)); },
          [&](int gate) {
            return kFolded ? input.total(step, slot, gate)
                           : decode<typename K::Element>(inputs[turn][round].projected[gate]);
          });
      next.send(Place::in_tile(round), Place::unit(), result,
                Place::has_slot(round) && next.step < steps);
      if (!Place::kDefersStores) record(round);
    });
    // In a block, warps that finish no unit multiply the input meanwhile.
    constexpr bool kInputFirst = K::kTier == Tier::block;
    if constexpr (kPhase == kLast && kInputFirst) input.advance(step);
    if constexpr (K::kTier != Tier::cluster) __syncthreads();
    if (Place::kDefersStores) Place::for_each_round(record);
    if constexpr (kPhase == kLast && !kInputFirst) input.advance(step);
  };
  for_each_step<kAhead>(steps, [&](int step, int turn) {
    run_phase(Index<0>(), first_product, step, turn);
    if constexpr (kLast == 1) run_phase(Index<1>(), second_product, step, turn);
    unit.advance();
  });

  Place::for_each_round([&](int round) { unit.store_state(seat.sequence(round), carried[round]); });
  group.report();
  group.end();
}

}  // namespace rondo::cuda
