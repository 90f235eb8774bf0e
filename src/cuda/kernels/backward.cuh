// The backward chain of any cell, all steps in one launch.
//
// Owns:      As in forward.cuh; a block keeps the same rows of the weights, transposed.
// Per phase: Last phase first, a thread for each unit runs the cell backwards and writes its gate
//            gradients to shared memory. After a barrier, warps multiply them into a partial sum
//            for every unit of the group, and send each to its owner.
// Progress:  See exchange.cuh.
#pragma once

#include "cuda/kernels/seat.cuh"

namespace rondo::cuda {

template <class Config>
__forceinline__ void backward_chain(
    const ChainArguments<BackwardChain, Config::kTiling.chains>& arguments) {
  using K = Traits<Config>;
  using Cell = typename K::Cell;
  using Unit = BackwardUnit<K>;
  using Place = Seat<K>;
  constexpr int kLast = Cell::kPhases - 1;

  Group<K> group(arguments.launch);
  const BackwardChain& chain = arguments.chains[group.chain()];
  const int steps = chain.steps;
  const Place seat{group.first_sequence(), arguments.launch.batch};
  const Product<K, 0> first_product(phase_slice<K, 0>(chain, group.rank()));
  const ProductIfAny<K, 1> second_product(phase_slice<K, kLast>(chain, group.rank()));
  Unit unit(chain, arguments.launch, seat.place());

  // Nothing ahead of this kernel writes the weights.
  wait_for_previous_kernel();
  typename Unit::Carried carried[Place::kRounds];
  typename Unit::Values values[Place::kRounds];
  float returned[Place::kRounds] = {};
  bool reset[Place::kRounds] = {};
  Place::for_each_round(
      [&](int round) { carried[round] = unit.first_state(seat.sequence(round)); });
  InputQueue<K, Unit> inputs(seat, unit, steps);
  group.start();

  const auto run_phase = [&](auto phase, const auto& product, int step) {
    constexpr int kPhase = decltype(phase)::value;
    constexpr ProductGeometry P = K::kGeometry.product[kPhase];
    const int operand_at =
        P.operand_at + (K::kTier == Tier::cluster ? step & 1 : 0) * P.operand_bytes;
    const Reduction<K, kPhase> reduction{group, step};
    const auto record = [&](int round) {
      unit.template record<kPhase>(values[round], seat.sequence(round));
      if (kPhase == 0) inputs.pop(step, round);
    };
    Place::for_each_round([&](int round) {
      unit.template differentiate<kPhase>(carried[round], values[round], inputs[round],
                                          returned[round], seat.sequence(round));
      reset[round] = inputs[round].reset();
      const bool owns = P.gate_units == K::kGeometry.lanes || Place::unit() < P.gate_units;
#pragma unroll
      for (int i = 0; i < Cell::phase(kPhase).gates; ++i) {
        const int at = K::operand_offset(Place::in_tile(round), i * P.gate_units + Place::unit());
        const Raw word = K::to_word(Unit::template dproduct<kPhase>(values[round], i));
        if (owns && Place::has_slot(round))
          store_raw(shared_at<typename K::Word>(operand_at + at), word);
      }
      if (!Place::kDefersStores) record(round);
    });
    __syncthreads();
    product.run(SharedOperand{operand_at}, reduction);
    if (Place::kDefersStores) Place::for_each_round(record);
    reduction.wait();
    Place::for_each_round([&](int round) {
      returned[round] =
          reduction.sums().total(Place::read_slot(round), Place::read_unit(P.operand_units));
      if (kPhase == 0) Unit::absorb(carried[round], returned[round], reset[round]);
    });
  };
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    if constexpr (kLast == 1) run_phase(Index<1>(), second_product, step);
    run_phase(Index<0>(), first_product, step);
    unit.advance();
  }

  Place::for_each_round([&](int round) {
    unit.store_state(seat.sequence(round), carried[round]);
    unit.store_totals(seat.sequence(round), round == 0, chain.adds_to_totals);
  });
  group.report();
  group.end();
}

}  // namespace rondo::cuda
