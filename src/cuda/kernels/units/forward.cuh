// A thread's unit in the forward pass.
#pragma once

#include "cuda/kernels/units/common.cuh"

namespace rondo::cuda {

template <class K>
class ForwardUnit : public UnitBase<K> {
  using Base = UnitBase<K>;
  using Base::kCell;
  using Base::kRow;
  using Base::kRowWidth;
  using Base::output_;
  using Base::place_;
  using Base::segment_;
  using Base::tape_;
  using typename Base::Any;
  using typename Base::Element;

 public:
  using typename Base::Carried;

  struct Inputs : Base::StepInputs {
    Raw projected[larger(K::kGates, 1)];
  };

  // What `finish` leaves for the next stage, and for `record`.
  struct Values {
    cells::Unit<float> unit;
    float first_operand;
    bool active;
  };

  __forceinline__ ForwardUnit(const Segment<K>& segment, UnitPlace place, int step = 0)
      : Base(segment, place, step),
        write_step_(step),
        projected_(segment.x(), step, place.first_sequence, place.index[kRowWidth]) {}

  __forceinline__ void fetch(Inputs& inputs, Sequence s) const {
    Base::fetch_common(inputs, s);
    if (kFolded) return;
    const Element* row = projected_.at(s.past_first);
#pragma unroll
    for (int gate = 0; gate < K::kGates; ++gate) {
      inputs.projected[gate] = load_raw(row + gate * K::kProjectedWidth,
                                        s.present && place_.has[kRowWidth], inputs.projected[gate]);
    }
  }

  __forceinline__ void start_warming(int steps_ahead) {
    if constexpr (!kFolded) {
      Base::template aim_warming<K::kGates, K::kProjectedWidth>(projected_, steps_ahead);
    }
  }
  __forceinline__ void warm(int steps_ahead, Sequence s) const {
    Base::warm_inputs(steps_ahead, s);
    if constexpr (!kFolded)
      Base::template warm_values<K::kGates, K::kProjectedWidth>(projected_, s);
  }

  // Reads run ahead of writes, so each has its own `advance`.
  __forceinline__ void advance_reads() {
    ++Base::read_step_;
    Base::flags_.advance();
    projected_.advance();
  }
  __forceinline__ void advance_writes() {
    ++write_step_;
    output_.advance();
    tape_.advance();
  }

  // The first stage's operand.
  __forceinline__ float fed(const Carried& carried) const {
    constexpr int kWidth = kCell.states[0].width;
    return place_.has[kWidth] ? Base::template masked<0>(carried, carried.state[0]) : 0;
  }

  // Runs a stage, and returns the operand of the next one's product. `received(i)` is the stage's
  // `i`th product, and `projected(gate)` is the input's.
  template <int kStage, class Received, class Projected>
  __forceinline__ float finish(Carried& carried, Values& values, const Inputs& inputs,
                               const Received& received, const Projected& projected) const {
    constexpr int kWidth = kCell.stages[kStage].width;
    const bool reset = kStage == 0 && inputs.reset();
    cells::Unit<float>& unit = values.unit;
    Base::set_constants_and_inputs(unit, inputs);
    for_each_index<kCell.states.size>([&]<int kI>() {
      if (reset) carried.state[kI] = 0;
      unit.state[kI] = carried.state[kI];
    });
    for_each_index<kCell.stages[kStage].received.size>([&]<int kI>() {
      const float sum = received(kI);
      unit.received[kI] = with_bias<kCell.received_bias(kStage, kI)>(reset ? 0 : sum);
    });
    for_each_index<kWidth == kRowWidth ? K::kGates : 0>(
        [&]<int kI>() { unit.projected[kI] = with_bias<kCell.bias_of(kI)>(projected(kI)); });
    values.first_operand = carried.state[0];
    values.active = inputs.active();

    K::Cell::template forward<typename Base::CellMath, kStage>(unit);

    for_each_index<kCell.states.size>([&]<int kI>() {
      if constexpr (kCell.states[kI].stage == kStage) {
        if (values.active) carried.state[kI] = unit.state[kI];
      }
    });
    if constexpr (kStage == K::kLastStage) {
      return fed(carried);
    } else if constexpr (!kCell.multiplies(kStage + 1)) {
      return 0;
    } else {
      return place_.has[kWidth] ? Base::template masked<kStage + 1>(carried, unit.sent[0]) : 0;
    }
  }

  // Stores a stage's outputs, and in training its part of the tape.
  template <int kStage>
  __forceinline__ void record(const Values& values, Sequence s) const {
    constexpr int kWidth = kCell.stages[kStage].width;
    const auto shown = [&](float value) { return values.active ? value : 0; };
    const bool wanted = s.present && place_.has[kWidth];
    if constexpr (kCell.outputs[0].stage == kStage) {
      store_global(output_.at(s.past_first), shown(values.unit.output[0]), wanted);
    }
    if constexpr (K::kTrain) {
      Element* const tape = tape_.at(s.past_first);
      if constexpr (kStage == 0 && kCell.multiplies(0)) {
        constexpr int kStateWidth = kCell.states[0].width;
        store_global(tape + Base::template to_unit<kStateWidth, kRow.operand[0]>(),
                     shown(values.first_operand), s.present && place_.has[kStateWidth]);
      }
      for_each_index<kCell.saved.size>([&]<int kI>() {
        if constexpr (kCell.saved[kI].stage == kStage && kCell.saved[kI].is_taped &&
                      !kCell.saved[kI].is_operand) {
          store_global(tape + Base::template to_unit<kWidth, kRow.saved[kI]>(),
                       values.unit.saved[kI], wanted && values.active);
        }
      });
      if constexpr (kCell.multiplies(kStage + 1)) {
        store_global(tape + Base::template to_unit<kWidth, kRow.operand[kStage + 1]>(),
                     shown(values.unit.sent[0]), wanted);
      }
    }
    for_each_index<K::kMoreOutputs ? kCell.outputs.size : 1, 1>([&]<int kI>() {
      if constexpr (kCell.outputs[kI].stage == kStage) {
        if (!wanted) return;
        Any::write(segment_.output(kI), write_step_, s.index, place_.index[kWidth],
                   shown(values.unit.output[kI]));
      }
    });
  }

 private:
  static constexpr bool kFolded = K::kTiling.input > 0;

  template <int kBias>
  __forceinline__ float with_bias(float value) const {
    if constexpr (kBias == cells::kNone) {
      return value;
    } else {
      return value + Base::constants_[kBias];
    }
  }

  int write_step_;
  Cursor<Element, kRow.projected> projected_;
};

}  // namespace rondo::cuda
