// What a cell reads in both passes of the tiled tier: flags, constants, sums, inputs and the mask.
#pragma once

#include "cuda/kernels/tiled/product.cuh"
#include "cuda/kernels/tiled/rounding.cuh"
#include "cuda/kernels/tiled/runs.cuh"

namespace rondo::cuda {

template <class K>
struct StepFlags {
  Raw bits = 0;
  __forceinline__ bool active() const { return !K::kMasked || (bits & kActive) != 0; }
  __forceinline__ bool reset() const { return K::kMasked && (bits & kReset) != 0; }
};

template <class K>
class CellValues {
 public:
  static constexpr int kRun = K::kRun;
  static constexpr int kPaddedUnits = K::kGeometry.padded_units;
  static constexpr int kShared = K::kGeometry.shared_banks;
  using Run = float[kRun];

  using ForwardMath = typename Choose<K::kInt8 || kSame<typename K::Element, Bf16>, RoughMath,
                                      Math<K::kExact>>::Type;

  // What a row of the tape has: the saved values, or on a light tape the states.
  static constexpr int kTaped = K::kLightTape ? K::kStates : K::kCell.saved.size;
  static constexpr int taped_at(int index) {
    return K::kLightTape ? K::kRow.state[index] : K::kRow.saved[index];
  }

  struct Inputs {
    Run values[larger(K::kCell.inputs.size, 1)];
  };

  __forceinline__ CellValues(const Segment<K>& segment, const TiledSegment& scratch,
                             const Place<K>& place)
      : segment_(segment), scratch_(scratch), place_(place) {}

  __forceinline__ StepFlags<K> flags(int step, int row) const {
    if constexpr (!K::kMasked) return {};
    const int sequence = place_.sequence + Place<K>::sequences_to(row);
    return {load_raw(element_at<unsigned char>(segment_.flags(), step, sequence, 0),
                     place_.has_row(row) && step >= 0 && step < segment_.steps())};
  }

  template <int kState>
  __forceinline__ auto carried(bool wanted = true) const {
    constexpr int kIndex = [] {
      int before = 0;
      for (int state = 0; state < kState; ++state) before += K::carries(state) ? 1 : 0;
      return before;
    }();
    if constexpr (K::kKeepsTiles) {
      return KeptRuns<K>(kIndex, place_);
    } else {
      return CarriedRuns<K>(scratch_.carried, kIndex, place_, wanted);
    }
  }

  __forceinline__ CarriedRuns<K> parked(bool wanted) const {
    return {scratch_.parked, 0, place_, wanted};
  }

  __forceinline__ EitherRuns<K> given_state(int state, bool wanted = true) const {
    return {segment_.state_in(state), 0, place_, wanted};
  }

  // Starts to bring the constants of the tile's units into the team's part of shared memory.
  __forceinline__ void copy_constants() const {
    constexpr int kEach = K::kTeam.units / 4, kVectors = K::kGeometry.constants * kEach;
    const float* first = scratch_.constants + place_.unit - threadIdx.x % 4 * kRun;
    meet_team();
#pragma unroll
    for (int done = 0; done < kVectors; done += kTeamThreads) {
      const unsigned i = done + (threadIdx.x - kWarpgroupThreads) % kTeamThreads;
      copy_async(panel_address(constants_at() + i * kVectorBytes),
                 first + i / kEach * kPaddedUnits + i % kEach * 4, kVectorBytes, i < kVectors);
    }
    end_copy_group();
  }
  static __forceinline__ void wait_for_constants() {
    wait_for_copies<0>();
    meet_team();
  }

  __forceinline__ void read_constant(Run& values, int index, int run) const {
    constexpr int kUnits = K::kTeam.units;
    const float* first = K::kCopiesConstants
                             ? reinterpret_cast<const float*>(panel_memory + constants_at()) +
                                   index * kUnits + threadIdx.x % 4 * kRun
                             : scratch_.constants + index * kPaddedUnits + place_.unit;
    const auto* from = reinterpret_cast<const float4*>(first + Place<K>::units_to(run));
#pragma unroll
    for (int unit = 0; unit < kRun; unit += 4) {
      const float4 four = K::kCopiesConstants ? from[unit / 4] : __ldg(from + unit / 4);
      values[unit] = four.x;
      values[unit + 1] = four.y;
      values[unit + 2] = four.z;
      values[unit + 3] = four.w;
    }
  }

  template <int kBank>
  __forceinline__ void read_bias(Run& bias, int run) const {
    constexpr int kBias = kBank < K::kGates
                              ? K::kCell.bias_of(kBank)
                              : K::kCell.received_bias(0, kBank - K::kGates + kShared);
    if constexpr (kBias != cells::kNone) read_constant(bias, kBias, run);
  }

  template <int kBank>
  __forceinline__ void start_from_bias(Sums<K>& sums, int run) const {
    Run bias = {};
    read_bias<kBank>(bias, run);
#pragma unroll
    for (int i = 0; i < K::kThreadRows * kRun; ++i) {
      sums.at(kBank, i / kRun, run, i % kRun) = bias[i % kRun];
    }
  }

  __forceinline__ void start_from_biases(Sums<K>& sums) const {
    for_each_index<K::kGeometry.gate_banks>([&]<int kBank>() {
#pragma unroll
      for (int run = 0; run < K::kRuns; ++run) start_from_bias<kBank>(sums, run);
    });
  }

  // Runs a unit's step on the sums that `sum_of<kBank>()` gives.
  template <class SumOf>
  static __forceinline__ void run_forward(cells::Unit<float>& cell, const SumOf& sum_of) {
    for_each_index<K::kGates>(
        [&]<int kI>() { cell.projected[kI] = sum_of.template operator()<kI>(); });
    for_each_index<K::kCell.stages[0].received.size>([&]<int kI>() {
      // Adding minus zero changes no value, so the compiler leaves a shared gate's sum out.
      cell.received[kI] = -0.F;
      if constexpr (kI >= kShared)
        cell.received[kI] = sum_of.template operator()<K::kGates + kI - kShared>();
    });
    K::Cell::template forward<ForwardMath, 0>(cell);
  }

  __forceinline__ Inputs read_inputs(int step, int row, int run) const {
    Inputs inputs;
    for_each_index<K::kCell.inputs.size>([&]<int kI>() {
      const View& view = segment_.input(kI);
      if constexpr (K::kCell.inputs[kI].per_unit) {
        EitherRuns<K>(view, step, place_).read(inputs.values[kI], row, run);
      } else {
        using Any = Either<typename K::Element>;
        const int sequence = place_.sequence + Place<K>::sequences_to(row);
        const float value =
            Any::value(view, Any::fetch(view, step, sequence, 0, place_.has_row(row)));
#pragma unroll
        for (float& each : inputs.values[kI]) each = value;
      }
    });
    return inputs;
  }

  // The compiler drops the loads of constants that the cell does not read, and merges the others.
  template <class AnyUnit>
  __forceinline__ void fill(AnyUnit& cell, const Inputs& inputs, int run, int unit) const {
    for_each_index<K::kCell.constants.size>([&]<int kI>() {
      constexpr cells::Constant kConstant = K::kCell.constants[kI];
      if constexpr (kConstant.extent < cells::Extent::units) {
        cell.constant[kI] = segment_.template uniform<kI>();
      } else if constexpr (kConstant.extent == cells::Extent::units &&
                           kConstant.bias_of == cells::kNone) {
        Run values;
        read_constant(values, kI, run);
        cell.constant[kI] = values[unit];
      }
    });
    for_each_index<K::kCell.inputs.size>(
        [&]<int kI>() { cell.input[kI] = inputs.values[kI][unit]; });
  }

  __forceinline__ void apply_mask(Run& operand, int row, int run) const {
    constexpr int kSource = K::mask_source(0);
    if constexpr (kSource != cells::kNone) {
      const auto mask =
          Runs<K, float, Rows::given, Use::shared>(segment_.source(kSource), 0, place_)
              .load(row, run);
#pragma unroll
      for (int unit = 0; unit < kRun; ++unit) operand[unit] *= mask[unit];
    }
  }

  // Hands the first state to a step's product, unless that reads the tape.
  __forceinline__ void feed(int step, const Run& state, StepFlags<K> flags, int row, int run,
                            float scale = 1) const {
    if constexpr (K::kMultipliesTape) return;
    Run operand;
#pragma unroll
    for (int unit = 0; unit < kRun; ++unit) operand[unit] = flags.reset() ? 0 : state[unit] * scale;
    apply_mask(operand, row, run);
    Runs<K, typename K::Operand, Rows::given, Use::shared>(
        scratch_.operands[kStateOperand], step % 2, place_, step < segment_.steps())
        .store(operand, row, run);
  }

  // Its rows are whole panels, so they have room for a run that reaches past the width.
  __forceinline__ void feed_bytes(int step, const Run& state, const Rounder& rounder,
                                  StepFlags<K> flags, int row, int run) const {
    unsigned words[kRun / 4];
#pragma unroll
    for (int i = 0; i < kRun / 4; ++i) words[i] = flags.reset() ? 0 : rounder.bytes(state + 4 * i);
    const View& view = scratch_.operands[kStateOperand];
    char* const first = element_at<char>(view, step % 2, place_.sequence, 0) + place_.unit;
    store_words<kRun / 4>(
        first + Place<K>::sequences_to(row) * view.sequence + Place<K>::units_to(run), words,
        place_.has_row(row) && place_.has_unit(Place<K>::units_to(run)));
  }

  __forceinline__ void tape_state(int step, const Run& state, StepFlags<K> flags, int row,
                                  int run) const {
    Run operand;
#pragma unroll
    for (int unit = 0; unit < kRun; ++unit) {
      operand[unit] = flags.active() && !flags.reset() ? state[unit] : 0;
    }
    if constexpr (K::kTrain) tape_operand(step, operand, row, run);
  }

  __forceinline__ void tape_operand(int step, const Run& operand, int row, int run) const {
    constexpr int kAt = K::kRow.operand[0];
    constexpr Use kUse = K::kMultipliesTape ? Use::shared : Use::once;
    Runs<K, typename K::Element, Rows::tape, kUse>(segment_.tape(), step, place_,
                                                   step < segment_.steps())
        .store(operand, row, run, kAt);
  }

 protected:
  const Segment<K>& segment_;
  const TiledSegment& scratch_;
  Place<K> place_;

 private:
  static constexpr int kTeamThreads = 32 * K::kGeometry.team_warps;

  static __forceinline__ int team() { return (threadIdx.x - kWarpgroupThreads) / kTeamThreads; }
  static __forceinline__ void meet_team() { meet_warps<kTeamThreads>(1 + team()); }
  static __forceinline__ int constants_at() {
    constexpr int kAt = K::kGeometry.constants_at, kBytes = K::kGeometry.team_constants_bytes;
    return kAt + team() * kBytes;
  }
};

}  // namespace rondo::cuda
