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
        product_({chain.weight_ih, Group<K>::rank() * P.gate_units,
                  K::kHidden - Group<K>::rank() * P.gate_units, K::kHidden, chain.input}) {}

  __forceinline__ void start() {
#pragma unroll 1
    for (int step = 0; step < kSlots; ++step) copy(step);
  }

  // Before the barrier after which step 0, or the next step, is multiplied.
  __forceinline__ void wait_for_first() const {
    wait_for_copies<K::kSingleStep ? 0 : kSlots - 1>();
  }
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

  const ForwardChain& chain_;
  int sequences_;
  Cursor<Element> rows_;
  Product<K, kInputProduct> product_;
};

// Stands in where a library product has projected the input.
struct ProjectedInput {
  __forceinline__ ProjectedInput(const ForwardChain& /*chain*/, int /*first*/, int /*batch*/) {}
  __forceinline__ void start() const {}
  __forceinline__ void wait_for_first() const {}
  __forceinline__ void wait_for_next() const {}
  __forceinline__ void multiply(int /*step*/) const {}
  __forceinline__ void advance(int /*step*/) const {}
  static __forceinline__ float total(int /*step*/, int /*sequence*/, int /*gate*/) { return 0; }
};

// For a single step, blocks exchange nothing: each reads all of h for itself.
template <class K>
__forceinline__ void load_whole_state(const Chain& chain, const Seat<K>& seat) {
  using Word = typename K::Word;
  using Any = Either<typename K::Element>;
  constexpr int kInRow = ceil_div(K::kState, K::kValues), kItems = K::kTile * kInRow;
  const View& h = chain.h_in;
  const bool whole_granules =
      K::kState % K::kValues == 0 && !K::kDropout && h.unit == 1 && h.data != nullptr &&
      Any::is_wide(h) == (sizeof(Word) == 4) &&
      (reinterpret_cast<long long>(h.data) | h.sequence * sizeof(Word)) % kGranuleBytes == 0;
  const auto for_each_granule = [&](const auto& read) {
#pragma unroll 4
    for (int first = 0; first < kItems; first += K::kThreads) {
      const unsigned item = first + threadIdx.x, k = item % kInRow * K::kValues;
      const int sequence = seat.first_sequence + item / kInRow;
      const bool present = item < kItems && sequence < seat.batch;
      const uint4 granule = read(sequence, k, present);
      if (present)
        *shared_at<uint4>(K::kGeometry.product[0].operand_at +
                          K::operand_offset(item / kInRow, k)) = granule;
    }
  };
  if (whole_granules) {
    for_each_granule([&](int sequence, int k, bool present) {
      const uint4 v = present
                          ? *reinterpret_cast<const uint4*>(element_at<Word>(h, 0, sequence, 0) + k)
                          : uint4{};
      if constexpr (K::kArithmetic != Arithmetic::tf32)
        return v;
      else
        return uint4{round_to_tf32(v.x), round_to_tf32(v.y), round_to_tf32(v.z),
                     round_to_tf32(v.w)};
    });
  } else if (h.data != nullptr) {
    for_each_granule([&](int sequence, int k, bool present) {
      unsigned words[4] = {};
#pragma unroll
      for (int i = 0; i < K::kValues; ++i) {
        const bool wanted = present && k + i < K::kState;
        float value = Any::read(h, sequence, k + i, wanted);
        if (K::kDropout && wanted) value *= *element_at<float>(chain.keep, 0, sequence, k + i);
        words[i * 4 / K::kValues] |= K::to_word(value) << (K::kValues == 8 ? i % 2 * 16 : 0);
      }
      return uint4{words[0], words[1], words[2], words[3]};
    });
  }
}

template <class Config>
__forceinline__ void forward_chain(
    const ChainArguments<ForwardChain, Config::kTiling.chains>& arguments) {
  using K = Traits<Config>;
  using Cell = typename K::Cell;
  using Unit = ForwardUnit<K>;
  using Place = Seat<K>;
  constexpr bool kFolded = K::kTiling.input > 0;
  constexpr int kLast = Cell::kPhases - 1;

  Group<K> group(arguments.launch);
  const ForwardChain& chain = arguments.chains[group.chain()];
  const int steps = K::kSingleStep ? 1 : chain.steps;
  const Place seat{group.first_sequence(), arguments.launch.batch};
  const Product<K, 0> first_product(phase_slice<K, 0>(chain, group.rank()));
  const ProductIfAny<K, 1> second_product(phase_slice<K, kLast>(chain, group.rank()));
  typename Choose<kFolded, FoldedInput<K>, ProjectedInput>::Type input(chain, seat.first_sequence,
                                                                       seat.batch);
  Unit unit(chain, arguments.launch, seat.place());

  // Nothing ahead of this kernel writes the weights.
  wait_for_previous_kernel();
  if constexpr (K::kSingleStep) {
    let_next_kernel_start();
    load_whole_state<K>(chain, seat);
  }
  input.start();
  typename Unit::Carried carried[Place::kRounds];
  typename Unit::Values values[Place::kRounds];
  Place::for_each_round(
      [&](int round) { carried[round] = unit.first_state(seat.sequence(round)); });
  InputQueue<K, Unit> inputs(seat, unit, steps);

  group.start();
  Place::for_each_round([&](int round) {
    if constexpr (K::kSingleStep) return;
    Broadcast<K, 0>{group, 0}.send(Place::in_tile(round), Place::unit(), unit.fed(carried[round]),
                                   Place::has_slot(round));
  });
  input.wait_for_first();
  __syncthreads();
  input.multiply(0);

  const auto run_phase = [&](auto phase, const auto& product, int step) {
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
      if (kPhase == kLast && !K::kSingleStep) inputs.pop(step, round);
    };
    Place::for_each_round([&](int round) {
      const int slot = Place::read_slot(round);
      const float result = unit.template finish<kPhase>(
          carried[round], values[round], inputs[round],
          [&](int index) { return sums.total(slot, index * kUnits + Place::read_unit(kUnits)); },
          [&](int gate) {
            return kFolded ? input.total(step, slot, gate)
                           : decode<typename K::Element>(inputs[round].projected[gate]);
          });
      next.send(Place::in_tile(round), Place::unit(), result,
                Place::has_slot(round) && next.step < steps && !K::kSingleStep);
      if (!Place::kDefersStores) record(round);
    });
    // In a block, warps that finish no unit multiply the input meanwhile.
    constexpr bool kInputFirst = K::kTier == Tier::block;
    if constexpr (kPhase == kLast && kInputFirst) input.advance(step);
    if constexpr (K::kTier != Tier::cluster) __syncthreads();
    if (Place::kDefersStores) Place::for_each_round(record);
    if constexpr (kPhase == kLast && !kInputFirst) input.advance(step);
  };
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    run_phase(Index<0>(), first_product, step);
    if constexpr (kLast == 1) run_phase(Index<1>(), second_product, step);
    unit.advance();
  }

  Place::for_each_round([&](int round) { unit.store_state(seat.sequence(round), carried[round]); });
  group.report();
  group.end();
}

}  // namespace rondo::cuda
