// The gradient of each stage of each cell, over a run of units.
#include "cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/backward_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/cells-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rondo::cpu::HWY_NAMESPACE {
namespace {

using M = Math<1>;

HWY_INLINE void add_to(const M::V& value, float* total) { M::write(M::read(total) + value, total); }

template <class Cell, int kStage>
HWY_INLINE void backward_vector(const BackwardRun& run,
                                const StageVectors<Cell, kStage, 1>& vector) {
  static constexpr const cells::Declaration& kCell = cells::kDeclarationOf<Cell>;
  constexpr int kWidth = kCell.stages[kStage].width;
  const RowLayout& layout = vector.layout;
  const int64_t row = vector.row, at = vector.at, left = run.units - at;
  float* const gradients = run.gradients[row] + at;
  cells::UnitGradient<M::V> unit;
  vector.read_constants_and_inputs(unit, run);
  cells::for_each_index<kCell.saved.size>(RONDO_AT_INDEX {
    if constexpr (kCell.saved[kI].width == kWidth) {
      unit.saved[kI] = M::read(run.tape[row] + layout.saved[kI] + at);
    }
  });
  cells::for_each_index<kCell.states.size>(RONDO_AT_INDEX {
    if constexpr (kCell.states[kI].width == kWidth) {
      unit.dstate[kI] = M::read(run.states[kI][row] + at);
    }
  });
  cells::for_each_index<kCell.outputs.size>(RONDO_AT_INDEX {
    if constexpr (kCell.outputs[kI].stage == kStage) {
      const Rows& from = run.outputs[kI];
      unit.doutput[kI] =
          from.data == nullptr ? vector.nothing() : M::read_first(from[row] + at, left);
    }
  });
  cells::for_each_index<kCell.gradients.size>(RONDO_AT_INDEX {
    if constexpr (kCell.gradients[kI].stage > kStage && kCell.gradients[kI].width == kWidth) {
      unit.gradient[kI] = M::read_first(gradients + layout.gradient[kI], left);
    }
  });
  if constexpr (kStage < kCell.last_stage()) unit.dsent[0] = M::read(run.dsent[row] + at);

  Cell::template backward<M, kStage>(unit);

  cells::for_each_index<kCell.states.size>(RONDO_AT_INDEX {
    if constexpr (kCell.states[kI].width == kWidth) {
      M::write(unit.dstate[kI], run.states[kI][row] + at);
    }
  });
  cells::for_each_index<kCell.gradients.size>(RONDO_AT_INDEX {
    if constexpr (kCell.gradients[kI].stage == kStage) {
      M::write_first(unit.gradient[kI], left, gradients + layout.gradient[kI]);
    }
  });
  cells::for_each_index<kCell.constants.size>(RONDO_AT_INDEX {
    constexpr cells::Constant kConstant = kCell.constants[kI];
    float* const total = run.totals[row] + kI * run.plane + at;
    if constexpr (kConstant.stage == kStage && kConstant.bias_of != cells::kNone) {
      add_to(unit.gradient[kConstant.bias_of], total);
    } else if constexpr (kConstant.stage == kStage) {
      add_to(unit.dconstant[kI], total);
    }
  });
}

template <class Cell, int kStage>
void backward_units(const BackwardRun& HWY_RESTRICT run) {
  const RowLayout& layout = *run.layout;
  for (int64_t row = 0; row < run.sequences; ++row) {
    for (int64_t at = 0; at < run.units; at += kLanes) {
      backward_vector<Cell, kStage>(run, {layout, row, at});
    }
  }
}

template <class Cell>
void fill_backward(CellKernels& kernels) {
  cells::for_each_index<cells::kDeclarationOf<Cell>.stages.size>(
      RONDO_AT_INDEX { kernels.backward[kI] = backward_units<Cell, kI>; });
}

}  // namespace

void fill_backward_kernels(Kernels& kernels) {
  CellKernels* cell = kernels.cells.data();
#define RONDO_FILL_CELL(Type, value) fill_backward<cells::Type>(*cell++);
  RONDO_FOR_EACH_CELL(RONDO_FILL_CELL)
}

}  // namespace rondo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rondo::cpu {
RONDO_EXPORT_KERNELS(add_backward_kernels, fill_backward_kernels)
}  // namespace rondo::cpu
#endif
