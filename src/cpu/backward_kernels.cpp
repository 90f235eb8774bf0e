// The gradient of each phase of each cell, over a run of units.
#include "cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/backward_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/cells-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rondo::cpu::HWY_NAMESPACE {
namespace {

template <class Cell, int kPhase>
struct BackwardUnits {
  static constexpr cells::Phase kThis = Cell::phase(kPhase);
  // Before a projection, the units are not those of h.
  static constexpr bool kHasState = kThis.projects == Cell::phase(Cell::kPhases - 1).projects;

  const BackwardRun& all;
  int64_t row;

  template <int kCount>
  HWY_INLINE void run(int64_t at) const {
    using M = Math<kCount>;
    cells::UnitGradient<Bundle<kCount>> unit;
    unit.dh = kHasState ? M::read(all.dh[row] + at) : M::constant(0);
    if (kPhase == Cell::kPhases - 1 && all.dy.data != nullptr) {
      unit.dh = unit.dh + M::read_first(all.dy[row] + at, all.units - at);
    }
    if constexpr (!kThis.projects) {
      read_extras<Cell>(unit, all, row, at);
#pragma GCC unroll 8
      for (int i = 0; i < Cell::kSaved; ++i) {
        unit.saved[i] = M::read(all.saved[row] + i * all.plane + at);
      }
      if constexpr (Cell::kBackwardReadsState) unit.h_before = M::read(all.h_before[row] + at);
      if constexpr (Cell::kCellState) unit.dc = M::read(all.dc[row] + at);
      if constexpr (kPhase < Cell::kPhases - 1) unit.dreturned = M::read(all.dreturned[row] + at);
    }
    Cell::template backward<M, kPhase>(unit);
    if constexpr (kHasState) M::write(unit.dh, all.dh[row] + at);
    if constexpr (kThis.projects || Cell::kSplitGate) {
      write_dgate(unit.dgate[Cell::kGates], all.extra_dgate, at);
    }
    if constexpr (!kThis.projects) write_gates(unit, at);
  }

  template <int kCount>
  HWY_INLINE void write_gates(const cells::UnitGradient<Bundle<kCount>>& unit, int64_t at) const {
#pragma GCC unroll 4
    for (int g = kThis.first_gate; g < kThis.first_gate + kThis.gates; ++g) {
      write_dgate(unit.dgate[g], g * all.hidden, at);
      add_to_total(unit.dgate[g], g, at);
    }
    if constexpr (Cell::kSplitGate) add_to_total(unit.dgate[Cell::kGates], Cell::kGates, at);
    if constexpr (Cell::kCellState) Math<kCount>::write(unit.dc, all.dc[row] + at);
    if constexpr (Cell::kAttention && kPhase == 0) write_dgate(unit.dattention, all.dattention, at);
#pragma GCC unroll 4
    for (int i = 0; i < (Cell::kPeephole ? cells::kPeepholes : 0); ++i) {
      add_to_total(unit.dpeephole[i], Cell::kGates + 1 + i, at);
    }
  }

  template <int kCount>
  HWY_INLINE void write_dgate(const Bundle<kCount>& value, int64_t start, int64_t at) const {
    Math<kCount>::write_first(value, all.units - at, all.dgates[row] + start + at);
  }

  template <int kCount>
  HWY_INLINE void add_to_total(const Bundle<kCount>& value, int plane, int64_t at) const {
    float* const total = all.totals[row] + plane * all.plane + at;
    Math<kCount>::write(Math<kCount>::read(total) + value, total);
  }
};

template <class Cell, int kPhase>
void backward_units(const BackwardRun& given) {
  const BackwardRun run = given;  // Stores cannot alias a copy.
  for (int64_t row = 0; row < run.sequences; ++row) {
    for_each_bundle<2>(run.units, BackwardUnits<Cell, kPhase>{run, row});
  }
}

template <class Cell>
void fill_backward(CellKernels& kernels) {
  kernels.backward = {backward_units<Cell, 0>, backward_units<Cell, Cell::kPhases - 1>};
}

}  // namespace

void fill_backward_kernels(Kernels& kernels) {
  CellKernels* cell = kernels.cells.data();
#define RONDO_FILL_CELL(Type) fill_backward<cells::Type>(*cell++);
  RONDO_FOR_EACH_CELL(RONDO_FILL_CELL)
}

}  // namespace rondo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rondo::cpu {
RONDO_EXPORT_KERNELS(add_backward_kernels, fill_backward_kernels)
}  // namespace rondo::cpu
#endif
