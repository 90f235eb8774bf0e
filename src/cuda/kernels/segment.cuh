// A kernel's cell and its segment, by name.
#pragma once

#include "cuda/kernels/arguments.h"
#include "cuda/kernels/scalars.cuh"
#include "cuda/kernels/tiling.h"
#include "stack/row_layout.h"

namespace rondo::cuda {

// What follows from the cell and the sizes in a kernel's configuration. All of it is for use at
// compile time only.
template <class Config>
struct CellTraits : Config {
  static constexpr cells::Declaration kCell = Config::Cell::declare();
  static constexpr RowLayout kRow =
      gpu_row_layout(Config::kShape, sizeof(typename Config::Element), Config::kTiling.light_tape);
  static constexpr int kLastStage = kCell.last_stage();
  static constexpr int kGates = kCell.projected_gates();
  static constexpr int kProjectedWidth = Config::kShape.widths[kCell.projected_width()];

  static constexpr int width(int index) { return Config::kShape.widths[index]; }
  static constexpr int stage_width(int stage) { return width(kCell.stages[stage].width); }
  static constexpr int operand_width(int stage) { return width(kCell.operand_width(stage)); }
  // The constant that scales a stage's operand in this kernel, and its source; or `kNone`.
  static constexpr int mask(int stage) {
    return Config::kOperandMasks ? kCell.stages[stage].mask : cells::kNone;
  }
  static constexpr int mask_source(int stage) {
    return mask(stage) == cells::kNone ? cells::kNone
                                       : kCell.constants[mask(stage)].terms[0].source;
  }
};

// One segment among a kernel's arguments. `rondo::Segment` gives the shapes.
template <class K>
class Segment {
 public:
  template <class Arguments>
  __forceinline__ Segment(const Arguments& arguments, int index)
      : numbers_(arguments.numbers),
        sizes_(arguments.sizes[index]),
        views_(arguments.views + index * kSlots.count) {}

  __forceinline__ int steps() const { return sizes_.steps; }
  __forceinline__ int batch() const { return sizes_.batch; }
  __forceinline__ int input_width() const { return sizes_.input; }
  __forceinline__ bool adds_to_totals() const { return sizes_.adds_to_totals != 0; }
  // A constant that is the same for all units.
  template <int kIndex>
  __forceinline__ float uniform() const {
    constexpr cells::Constant kConstant = K::kCell.constants[kIndex];
    constexpr int kNumber = kConstant.terms[0].source;
    return kConstant.extent == cells::Extent::number ? numbers_[kNumber] : sizes_.chain;
  }

  __forceinline__ const View& matrix(int index) const { return views_[kSlots.matrices + index]; }
  __forceinline__ const View& input_matrix() const { return matrix(kInputMatrix); }
  __forceinline__ const View& source(int index) const { return views_[kSlots.sources + index]; }
  __forceinline__ const View& state_in(int index) const { return views_[kSlots.states_in + index]; }
  __forceinline__ const View& state_out(int index) const {
    return views_[kSlots.states_out + index];
  }
  __forceinline__ const View& input(int index) const { return views_[kSlots.inputs + index]; }
  __forceinline__ const View& output(int index) const { return views_[kSlots.outputs + index]; }
  __forceinline__ const View& flags() const { return views_[kSlots.flags]; }
  __forceinline__ const View& tape() const { return views_[kSlots.tape]; }
  __forceinline__ const View& x() const { return views_[kSlots.x]; }
  __forceinline__ const View& gradients() const { return views_[kSlots.gradients]; }
  __forceinline__ const View& totals() const { return views_[kSlots.totals]; }

 private:
  static constexpr ViewSlots kSlots = view_slots(K::kCell);
  static constexpr int kInputMatrix = K::kCell.input_matrix;

  const float* numbers_;
  const SegmentSizes& sizes_;
  const View* views_;
};

// One unit's value of a constant.
template <class K, int kIndex>
__forceinline__ float sum_of_terms(const Segment<K>& segment, int unit, bool wanted) {
  using Any = Either<typename K::Element>;
  float sum = -0.F;
  cells::for_each_index<K::kCell.constants[kIndex].terms.size>([&]<int kI>() {
    constexpr cells::Term kTerm = K::kCell.constants[kIndex].terms[kI];
    const View& source = segment.source(kTerm.source);
    sum += Any::value(source, Any::fetch(source, kTerm.gate, 0, unit, wanted));
  });
  return sum;
}

}  // namespace rondo::cuda
