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
      : chain_(start_copies(chain, first_sequence, batch)),
        first_sequence_(first_sequence),
        batch_(batch),
        product_({chain.weight_ih, Group<K>::rank() * P.gate_units,
                  K::kHidden - Group<K>::rank() * P.gate_units, K::kHidden, chain.input}) {}

  // Before the barrier after which step 0, or the next step, is multiplied.
  __forceinline__ void wait_for_first() const { wait_for_copies<kSlots - 1>(); }
  __forceinline__ void wait_for_next() const { wait_for_copies<kSlots - 2>(); }

  __forceinline__ void multiply(int step) const {
    product_.run(SharedOperand{slot_at(step)}, LocalSums<K, kInputProduct>{step & 1});
  }

  // After the barrier of `step`, whose own input is no longer needed.
  __forceinline__ void advance(int step) const {
    copy(chain_, step + kSlots, first_sequence_, batch_);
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

  // The host gives rows that are aligned to granules. What is not copied stays zero.
  static __forceinline__ void copy(const ForwardChain& chain, int step, int first_sequence,
                                   int batch) {
    constexpr int kInRow = ceil_div(P.depth, K::kValues);
#pragma unroll
    for (int first = 0; first < K::kTile * kInRow; first += K::kThreads) {
      const int item = first + (K::kThreads - 1 - threadIdx.x);
      const int sequence = item / kInRow, k = item % kInRow * K::kValues;
      if (step < chain.steps && sequence < K::kTile && first_sequence + sequence < batch &&
          k < chain.input) {
        copy_async(shared_address(slot_at(step) + K::operand_offset(sequence, k)),
                   element_at<Element>(chain.x, step, first_sequence + sequence, 0) + k,
                   min(K::kValues, chain.input - k) * static_cast<int>(sizeof(Element)));
      }
    }
    end_copy_group();
  }

  static __forceinline__ const ForwardChain& start_copies(const ForwardChain& chain,
                                                          int first_sequence, int batch) {
#pragma unroll 1
    for (int step = 0; step < kSlots; ++step) copy(chain, step, first_sequence, batch);
    return chain;
  }

  const ForwardChain& chain_;
  int first_sequence_, batch_;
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
  const Unit unit(chain, arguments.launch, Place::place());
  typename Unit::Carried carried[Place::kRounds];
  typename Unit::Values values[Place::kRounds];
  typename Unit::Inputs inputs[kAhead][Place::kRounds] = {};
  Place::for_each_round([&](int round) {
    carried[round] = unit.first_state(seat.sequence(round));
#pragma unroll
    for (int step = 0; step < kAhead; ++step) {
      seat.fetch(unit, inputs[step][round], step, steps, round);
    }
  });
  const Product<K, 0> first_product(phase_slice<K, 0>(chain, group.rank()));
  const ProductIfAny<K, 1> second_product(phase_slice<K, kLast>(chain, group.rank()));
  const typename Choose<kFolded, FoldedInput<K>, ProjectedInput>::Type input(
      chain, seat.first_sequence, seat.batch);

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
      unit.template record<kPhase>(values[round], step, seat.sequence(round));
      if (kPhase == kLast) seat.fetch(unit, inputs[turn][round], step + kAhead, steps, round);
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
  });

  Place::for_each_round([&](int round) { unit.store_state(seat.sequence(round), carried[round]); });
  group.report();
  group.end();
}

}  // namespace rondo::cuda
