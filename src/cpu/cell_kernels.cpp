// Each phase of each cell, over a run of units.
#include "cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/cell_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rondo::cpu::HWY_NAMESPACE {
namespace {

template <class Cell>
HWY_INLINE void load_extras(cells::Extras<Vector>& extras, const UnitRun& run, int64_t at) {
  extras.attention = splat(run.attention);
  extras.leak = splat(run.leak);
  if constexpr (Cell::kPeephole) {
    for (int i = 0; i < cells::kPeepholes; ++i) {
      extras.peephole[i] = load(run.peephole + i * run.plane + at);
    }
  }
}

template <class Cell, int kPhase>
void forward_units(const ForwardRun& given) {
  constexpr cells::Phase kThis = Cell::phase(kPhase);
  const ForwardRun run = given;  // Stores cannot alias a copy.
  for (int64_t at = 0; at < run.units; at += kLanes) {
    cells::Unit<Vector> unit;
    for (int g = 0; g < kThis.gates; ++g) {
      unit.product[kThis.first_gate + g] = load(run.product + at * kThis.gates + g * kLanes);
    }
    if constexpr (!kThis.projects) {
      load_extras<Cell>(unit, run, at);
      unit.h = Cell::kBackwardReadsState ? load(run.h + at) : splat(0);
      if constexpr (Cell::kCellState) unit.c = load(run.c + at);
      for (int g = kThis.first_gate; g < kThis.first_gate + kThis.gates; ++g) {
        unit.input[g] =
            load(run.input + at * Cell::kGates + g * kLanes) + load(run.bias + g * run.plane + at);
      }
      if constexpr (Cell::kSplitGate) {
        unit.product[Cell::kGates - 1] += load(run.bias + Cell::kGates * run.plane + at);
      }
      for (int i = 0; i < kThis.first_saved; ++i)
        unit.saved[i] = load(run.saved + i * run.plane + at);
    }
    store(Cell::template forward<Math, kPhase>(unit), run.result + at);
    if constexpr (Cell::kCellState && !kThis.projects) store(unit.c, run.c + at);
    if (run.saved == nullptr) continue;
    for (int i = kThis.first_saved; i < kThis.first_saved + kThis.saved; ++i) {
      store(unit.saved[i], run.saved + i * run.plane + at);
    }
  }
}

HWY_INLINE void add_to(Vector value, float* total) { store(load(total) + value, total); }

template <class Cell, int kPhase>
void backward_units(const BackwardRun& given) {
  constexpr cells::Phase kThis = Cell::phase(kPhase);
  // Before a projection, the units are not those of h.
  constexpr bool kHasState = kThis.projects == Cell::phase(Cell::kPhases - 1).projects;
  const BackwardRun run = given;
  for (int64_t at = 0; at < run.units; at += kLanes) {
    const int64_t left = run.units - at;
    cells::UnitGradient<Vector> unit;
    unit.dh = kHasState ? load(run.dh + at) : splat(0);
    if constexpr (!kThis.projects) {
      load_extras<Cell>(unit, run, at);
      for (int i = 0; i < Cell::kSaved; ++i) unit.saved[i] = load(run.saved + i * run.plane + at);
      if constexpr (Cell::kBackwardReadsState) unit.h_before = load(run.h_before + at);
      if constexpr (Cell::kCellState) unit.dc = load(run.dc + at);
      if constexpr (kPhase < Cell::kPhases - 1) unit.dreturned = load(run.dreturned + at);
    }
    Cell::template backward<Math, kPhase>(unit);
    if constexpr (kHasState) store(unit.dh, run.dh + at);
    if constexpr (kThis.projects || Cell::kSplitGate) {
      store_first(unit.dgate[Cell::kGates], left, run.extra_dgate + at);
    }
    if constexpr (!kThis.projects) {
      for (int g = kThis.first_gate; g < kThis.first_gate + kThis.gates; ++g) {
        store_first(unit.dgate[g], left, run.dgates + g * run.hidden + at);
        add_to(unit.dgate[g], run.totals + g * run.plane + at);
      }
      float* const more_totals = run.totals + Cell::kGates * run.plane + at;
      if constexpr (Cell::kSplitGate) add_to(unit.dgate[Cell::kGates], more_totals);
      if constexpr (Cell::kCellState) store(unit.dc, run.dc + at);
      if constexpr (Cell::kAttention && kPhase == 0) {
        store_first(unit.dattention, left, run.dattention + at);
      }
      for (int i = 0; Cell::kPeephole && i < cells::kPeepholes; ++i) {
        add_to(unit.dpeephole[i], more_totals + (1 + i) * run.plane);
      }
    }
  }
}

template <class Cell>
CellKernels kernels_of() {
  return {{forward_units<Cell, 0>, forward_units<Cell, Cell::kPhases - 1>},
          {backward_units<Cell, 0>, backward_units<Cell, Cell::kPhases - 1>}};
}

}  // namespace

void fill_cell_kernels(Kernels& kernels) {
#define RONDO_CELL_KERNELS(Type) kernels_of<cells::Type>(),
  kernels.cells = {RONDO_FOR_EACH_CELL(RONDO_CELL_KERNELS)};
}

}  // namespace rondo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rondo::cpu {
RONDO_EXPORT_KERNELS(add_cell_kernels, fill_cell_kernels)
}  // namespace rondo::cpu
#endif
