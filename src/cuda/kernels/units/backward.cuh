// A thread's unit in the backward pass.
#pragma once

#include "cuda/kernels/units/common.cuh"

namespace rondo::cuda {

template <class K>
class BackwardUnit : public UnitBase<K> {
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
  using Values = cells::UnitGradient<float>;

  struct Inputs : Base::StepInputs {
    Raw saved[larger(K::kCell.saved.size, 1)];
    Raw doutput[K::kCell.outputs.size];
  };

  __forceinline__ BackwardUnit(const Segment<K>& segment, UnitPlace place, int step = 0)
      : Base(segment, place, step),
        gradients_(segment.gradients(), step, place.first_sequence, place.index[kRowWidth]) {}

  __forceinline__ void start_warming(int steps_ahead) {
    Base::template aim_warming<kTaped, kSavedPitch>(tape_, steps_ahead);
  }
  __forceinline__ void warm(int steps_ahead, Sequence s) const {
    Base::template warm_values<kTaped, kSavedPitch>(tape_, s);
    Base::warm_inputs(steps_ahead, s);
    for_each_index<kOutputs, 1>([&]<int kI>() {
      Base::template warm_either<kCell.outputs[kI].width>(segment_.output(kI), steps_ahead, s);
    });
    prefetch(output_.at(s.past_first) + steps_ahead * output_.step(), s.present && has_doutput());
  }

  // Reads run ahead of writes, so each has its own `advance`.
  __forceinline__ void advance_reads() {
    ++Base::read_step_;
    Base::flags_.advance();
    output_.advance();
    tape_.advance();
  }
  __forceinline__ void advance_writes() { gradients_.advance(); }

  __forceinline__ void fetch(Inputs& inputs, Sequence s) const {
    Base::fetch_common(inputs, s);
    inputs.doutput[0] =
        load_raw(output_.at(s.past_first), s.present && has_doutput(), inputs.doutput[0]);
    for_each_index<kTaped>([&]<int kI>() {
      constexpr int kWidth = kCell.saved[kI].width;
      inputs.saved[kI] =
          load_raw(tape_.at(s.past_first) + Base::template to_unit<kWidth, kRow.saved[kI]>(),
                   s.present && place_.has[kWidth], inputs.saved[kI]);
    });
    for_each_index<kOutputs, 1>([&]<int kI>() {
      constexpr int kWidth = kCell.outputs[kI].width;
      inputs.doutput[kI] = Any::fetch(segment_.output(kI), Base::read_step_, s.index,
                                      place_.index[kWidth], s.present && place_.has[kWidth]);
    });
  }

  // For a thread that has not run the later stages of this step itself.
  template <int kStage>
  __forceinline__ void reload_later_gradients(Values& unit, Sequence s) const {
    constexpr int kWidth = kCell.stages[kStage].width;
    for_each_index<kCell.gradients.size>([&]<int kI>() {
      if constexpr (kCell.gradients[kI].stage > kStage && kCell.gradients[kI].width == kWidth) {
        const Element* from =
            gradients_.at(s.past_first) + Base::template to_unit<kWidth, kRow.gradient[kI]>();
        unit.gradient[kI] = place_.has[kWidth] ? load(from) : 0;
      }
    });
  }

  // `dsent(i)` is what the next stage's exchange gave back for its operand i.
  template <int kStage, class Dsent>
  __forceinline__ void differentiate(Carried& carried, Values& unit, const Inputs& inputs,
                                     const Dsent& dsent, Sequence s) {
    constexpr int kWidth = kCell.stages[kStage].width;
    Base::set_constants_and_inputs(unit, inputs);
    for_each_index<kTaped>([&]<int kI>() { unit.saved[kI] = decode<Element>(inputs.saved[kI]); });
    for_each_index<kCell.states.size>([&]<int kI>() { unit.dstate[kI] = carried.state[kI]; });
    // Adding minus zero changes no value, so the compiler leaves that sum out.
    for_each_index<kCell.outputs.size>([&]<int kI>() {
      unit.doutput[kI] = kI == 0         ? decode<Element>(inputs.doutput[0])
                         : kI < kOutputs ? Any::value(segment_.output(kI), inputs.doutput[kI])
                                         : -0.F;
    });
    for_each_index<kCell.operands(kStage + 1)>(
        [&]<int kI>() { unit.dsent[kI] = Base::template masked<kStage + 1>(carried, dsent(kI)); });

    K::Cell::template backward<typename Base::CellMath, kStage>(unit);

    for_each_index<kCell.states.size>([&]<int kI>() {
      if (inputs.active()) carried.state[kI] = unit.dstate[kI];
    });
    const bool counts = inputs.active() && s.present && place_.has[kWidth];
    for_each_index<kCell.gradients.size>([&]<int kI>() {
      if constexpr (kCell.gradients[kI].stage == kStage) {
        unit.gradient[kI] = counts ? unit.gradient[kI] : 0;
      }
    });
    for_each_index<kCell.constants.size>([&]<int kI>() {
      constexpr int kBiasOf = kCell.constants[kI].bias_of;
      if constexpr (kCell.constants[kI].stage == kStage && kBiasOf != cells::kNone) {
        totals_[kI] += unit.gradient[kBiasOf];
      } else if constexpr (kCell.constants[kI].stage == kStage) {
        totals_[kI] += counts ? unit.dconstant[kI] : 0;
      }
    });
  }

  // Calls `visit(i, gradient)` for each value that a stage received, once `differentiate` has run.
  template <int kStage, class Visit>
  static __forceinline__ void for_each_dreceived(const Values& unit, const Visit& visit) {
    for_each_index<kCell.stages[kStage].received.size>([&]<int kI>() {
      constexpr int kGradient = kCell.stages[kStage].received[kI];
      visit(kI, unit.gradient[kGradient]);
    });
  }

  // Ends a step with the first stage's transposed product.
  static __forceinline__ void absorb(Carried& carried, float sum, bool reset) {
    if constexpr (kCell.multiplies(0)) carried.state[0] += Base::template masked<0>(carried, sum);
    for_each_index<kCell.states.size>([&]<int kI>() {
      if (reset) carried.state[kI] = 0;
    });
  }

  template <int kStage>
  __forceinline__ void record(const Values& unit, Sequence s) const {
    constexpr int kWidth = kCell.stages[kStage].width;
    for_each_index<kCell.gradients.size>([&]<int kI>() {
      constexpr bool kIsStored = kCell.gradients[kI].is_kept || K::kTiling.tier == Tier::stepwise;
      if constexpr (kCell.gradients[kI].stage == kStage && kIsStored) {
        store_global(
            gradients_.at(s.past_first) + Base::template to_unit<kWidth, kRow.gradient[kI]>(),
            unit.gradient[kI], s.present && place_.has[kWidth]);
      }
    });
  }

  // The thread's sums over all its sequences go into the row of one; the other rows get zeros.
  __forceinline__ void store_totals(Sequence s, bool has_sums, bool adds) const {
    if (!s.present || (adds && !has_sums)) return;
    float* const row = element_at<float>(segment_.totals(), 0, s.index, 0);
    for_each_index<kCell.constants.size>([&]<int kI>() {
      constexpr int kWidth = kCell.constants[kI].width;
      constexpr int kTerms =
          kCell.constants[kI].stage == cells::kNone ? 0 : kCell.constants[kI].terms.size;
      if (!place_.has[kWidth]) return;
      for_each_index<kTerms>([&]<int kJ>() {
        constexpr cells::Term kTerm = kCell.constants[kI].terms[kJ];
        constexpr int kAt = kRow.total[kTerm.source] + kTerm.gate * K::width(kWidth);
        float& total = row[kAt + place_.index[kWidth]];
        total = (adds ? total : 0) + (has_sums ? totals_[kI] : 0);
      });
    });
  }

 private:
  static constexpr int kOutputs = K::kMoreOutputs ? kCell.outputs.size : 1;
  static constexpr int kTaped = [] {
    int count = 0;
    for (const cells::Saved& value : K::kCell.saved) count += value.is_taped ? 1 : 0;
    return count;
  }();
  static constexpr int kSavedPitch = kRow.saved[1];

  __forceinline__ bool has_doutput() const {
    return place_.has[Base::kOutputWidth] && segment_.output(0).data != nullptr;
  }

  Cursor<Element, kRow.gradients> gradients_;
  float totals_[larger(K::kCell.constants.size, 1)] = {};
};

}  // namespace rondo::cuda
