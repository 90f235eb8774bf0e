// Each stage of each cell, over a run of units whose products are done.
#include "cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/forward_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/cells-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rondo::cpu::HWY_NAMESPACE {
namespace {

template <class Cell, int kStage, int kCount>
HWY_INLINE void forward_vectors(const ForwardRun& run,
                                const StageVectors<Cell, kStage, kCount>& vector) {
  using M = Math<kCount>;
  static constexpr const cells::Declaration& kCell = cells::kDeclarationOf<Cell>;
  constexpr int kGates = kCell.projected_gates(), kReceived = kCell.stages[kStage].received.size;
  const int64_t row = vector.row, at = vector.at;
  cells::Unit<typename M::V> unit;
  cells::for_each_index<kCell.projected_width() == kCell.stages[kStage].width ? kGates : 0>(
      RONDO_AT_INDEX {
        unit.projected[kI] =
            M::read(run.projected[row] + at * kGates + kI * kLanes, kGates * kLanes) +
            vector.template constant<kCell.bias_of(kI)>(run);
      });
  cells::for_each_index<kReceived>(RONDO_AT_INDEX {
    unit.received[kI] =
        M::read(run.received[row] + at * kReceived + kI * kLanes, kReceived * kLanes) +
        vector.template constant<kCell.received_bias(kStage, kI)>(run);
  });
  vector.finish(unit, run, run.states[0][row], row, run.sent[row]);
}

template <class Cell, int kStage>
void forward_units(const ForwardRun& HWY_RESTRICT run) {
  const RowLayout& layout = *run.layout;
  for (int64_t row = 0; row < run.sequences; ++row) {
    int64_t at = 0;
    if constexpr (!kPortable) {
      for (; at + kLanes < run.units; at += 2 * kLanes)
        forward_vectors<Cell, kStage, 2>(run, {layout, row, at});
    }
    for (; at < run.units; at += kLanes) forward_vectors<Cell, kStage, 1>(run, {layout, row, at});
  }
}

template <class Cell>
void fill_forward(CellKernels& kernels) {
  cells::for_each_index<cells::kDeclarationOf<Cell>.stages.size>(
      RONDO_AT_INDEX { kernels.forward[kI] = forward_units<Cell, kI>; });
}

}  // namespace

void fill_forward_kernels(Kernels& kernels) {
  CellKernels* cell = kernels.cells.data();
#define RONDO_FILL_CELL(Type, value) fill_forward<cells::Type>(*cell++);
  RONDO_FOR_EACH_CELL(RONDO_FILL_CELL)
}

}  // namespace rondo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rondo::cpu {
RONDO_EXPORT_KERNELS(add_forward_kernels, fill_forward_kernels)
}  // namespace rondo::cpu
#endif
