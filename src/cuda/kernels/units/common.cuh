// What both passes need of a thread's unit. A thread has one unit of each of the cell's widths, in
// a few sequences. It loads that unit's values, calls the cell and stores the results.
#pragma once

#include "cuda/kernels/ptx.cuh"
#include "cuda/kernels/segment.cuh"

namespace rondo::cuda {

using cells::for_each_index;

struct UnitPlace {
  int index[cells::kMaxWidths];
  bool has[cells::kMaxWidths];  // Otherwise the index is past the width.
  int first_sequence;
};

struct Sequence {
  int index;
  int past_first;  // A constant, once loops are unrolled.
  bool present;
};

// A thread's address in a view, moved along step by step: working it out anew takes a dozen
// dependent instructions. `kPitch` is that of rondo's own rows, or 0 for the caller's strides.
template <class T, int kPitch = 0>
class Cursor {
 public:
  __forceinline__ Cursor(const View& view, int step, int sequence, int unit)
      : view_(view), step_(view.step), at_(element_at<T>(view, step, sequence, unit)) {}

  __forceinline__ long long step() const { return step_; }
  __forceinline__ void advance(int steps = 1) { at_ += steps * step_; }
  __forceinline__ T* at(int sequences_on) const {
    return at_ + sequences_on * (kPitch > 0 ? kPitch : view_.sequence);
  }

 private:
  const View& view_;
  long long step_;
  T* at_;
};

template <class K>
class UnitBase {
 public:
  // What stays with a sequence from step to step.
  struct Carried {
    float state[K::kCell.states.size];  // In backward, its gradient.
    float mask[larger(K::kCell.constants.size, 1)];
  };

  __forceinline__ void load_masks(Carried& carried, Sequence s) const {
    for_each_index<kCell.constants.size>([&]<int kI>() {
      if constexpr (K::kOperandMasks && kCell.is_mask(kI)) {
        constexpr int kWidth = kCell.constants[kI].width;
        constexpr int kSource = kCell.constants[kI].terms[0].source;
        const float* mask =
            element_at<float>(segment_.source(kSource), 0, s.index, place_.index[kWidth]);
        carried.mask[kI] = s.present && place_.has[kWidth] ? *mask : 1;
      }
    });
  }

  __forceinline__ Carried first_state(Sequence s) const {
    Carried carried;
    for_each_index<kCell.states.size>([&]<int kI>() {
      constexpr int kWidth = kCell.states[kI].width;
      carried.state[kI] = Any::read(segment_.state_in(kI), s.index, place_.index[kWidth],
                                    s.present && place_.has[kWidth]);
    });
    load_masks(carried, s);
    return carried;
  }

  __forceinline__ void store_state(Sequence s, const Carried& carried) const {
    for_each_index<kCell.states.size>([&]<int kI>() {
      constexpr int kWidth = kCell.states[kI].width;
      if (!s.present || !place_.has[kWidth]) return;
      Any::write(segment_.state_out(kI), 0, s.index, place_.index[kWidth], carried.state[kI]);
    });
  }

 protected:
  using Element = typename K::Element;
  using Any = Either<Element>;
  using CellMath = Math<K::kExact>;
  static constexpr cells::Declaration kCell = K::kCell;
  static constexpr RowLayout kRow = K::kRow;
  // Cursors in rondo's own rows point at the thread's unit of this width.
  static constexpr int kRowWidth = kCell.projected_width();
  static constexpr int kOutputWidth = kCell.outputs[0].width;

  __forceinline__ UnitBase(const Segment<K>& segment, UnitPlace place, int step)
      : segment_(segment),
        place_(place),
        read_step_(step),
        flags_(segment.flags(), step, place.first_sequence, 0),
        output_(segment.output(0), step, place.first_sequence, place.index[kOutputWidth]),
        tape_(segment.tape(), step, place.first_sequence, place.index[kRowWidth]) {
    for_each_index<kCell.constants.size>([&]<int kI>() {
      constexpr cells::Constant kConstant = kCell.constants[kI];
      if constexpr (kConstant.extent < cells::Extent::units) {
        constants_[kI] = segment.template uniform<kI>();
      } else if constexpr (kConstant.extent == cells::Extent::units &&
                           (!K::kTiling.backward || kConstant.bias_of == cells::kNone)) {
        constants_[kI] =
            sum_of_terms<K, kI>(segment, place.index[kConstant.width], place.has[kConstant.width]);
      }
    });
  }

  // What a step loads in both passes.
  struct StepInputs {
    unsigned flags;
    Raw input[larger(K::kCell.inputs.size, 1)];
    __forceinline__ bool active() const { return !K::kMasked || (flags & kActive) != 0; }
    __forceinline__ bool reset() const { return K::kMasked && (flags & kReset) != 0; }
  };

  __forceinline__ void fetch_common(StepInputs& inputs, Sequence s) const {
    if constexpr (K::kMasked) {
      inputs.flags = load_raw(flags_.at(s.past_first), s.present, inputs.flags);
    }
    for_each_index<kCell.inputs.size>([&]<int kI>() {
      constexpr cells::Input kInput = kCell.inputs[kI];
      if constexpr (!K::kTiling.backward || kInput.is_read_in_backward) {
        inputs.input[kI] = Any::fetch(segment_.input(kI), read_step_, s.index,
                                      kInput.per_unit ? place_.index[kInput.width] : 0,
                                      s.present && (!kInput.per_unit || place_.has[kInput.width]));
      }
    });
  }

  __forceinline__ void warm_inputs(int steps_ahead, Sequence s) const {
    for_each_index<kCell.inputs.size>([&]<int kI>() {
      constexpr cells::Input kInput = kCell.inputs[kI];
      if constexpr (kInput.per_unit && (!K::kTiling.backward || kInput.is_read_in_backward)) {
        warm_either<kInput.width>(segment_.input(kI), steps_ahead, s);
      }
    });
  }
  template <int kWidth>
  __forceinline__ void warm_either(const View& view, int steps_ahead, Sequence s) const {
    const long long element = (read_step_ + steps_ahead) * view.step + s.index * view.sequence +
                              place_.index[kWidth] * view.unit;
    prefetch(static_cast<const char*>(view.data) + element * (Any::is_wide(view) ? 4 : 2),
             s.present && place_.has[kWidth] && view.data != nullptr);
  }

  template <class AnyUnit>
  __forceinline__ void set_constants_and_inputs(AnyUnit& unit, const StepInputs& inputs) const {
    for_each_index<kCell.constants.size>([&]<int kI>() { unit.constant[kI] = constants_[kI]; });
    for_each_index<kCell.inputs.size>(
        [&]<int kI>() { unit.input[kI] = Any::value(segment_.input(kI), inputs.input[kI]); });
  }

  template <int kStage>
  static __forceinline__ float masked(const Carried& carried, float operand) {
    constexpr int kMask = K::mask(kStage);
    if constexpr (kMask == cells::kNone) {
      return operand;
    } else {
      return operand * carried.mask[kMask];
    }
  }

  // From a cursor's address in a row to the thread's unit of a value at `kOffset` in that row.
  template <int kWidth, int kOffset>
  __forceinline__ int to_unit() const {
    return kOffset + (kWidth == kRowWidth ? 0 : place_.index[kWidth] - place_.index[kRowWidth]);
  }

  // Asks L2 for the values of a later step, which lie `kPitch` apart in a row. Neighbouring lanes
  // would ask for the same bytes, so each takes another of the values.
  template <int kValues, int kPitch, class Rows>
  __forceinline__ void warm_values(const Rows& rows, Sequence s) const {
    const Element* first = rows.at(s.past_first) + warm_offset_;
    const bool wanted = s.present && place_.has[kRowWidth];
#pragma unroll
    for (int value = 0; value < kValues; value += 4) {
      prefetch(first + smaller(value, larger(kValues - 4, 0)) * kPitch, wanted);
    }
  }
  template <int kValues, int kPitch, class Rows>
  __forceinline__ void aim_warming(const Rows& rows, int steps_ahead) {
    warm_offset_ = pinned(steps_ahead * rows.step() + min(threadIdx.x % 4, kValues - 1) * kPitch);
  }

  const Segment<K>& segment_;
  UnitPlace place_;
  int read_step_;
  long long warm_offset_ = 0;
  Cursor<unsigned char> flags_;
  Cursor<Element> output_;  // The first one, or its gradient.
  Cursor<Element, kRow.tape> tape_;
  float constants_[larger(K::kCell.constants.size, 1)] = {};
};

}  // namespace rondo::cuda
