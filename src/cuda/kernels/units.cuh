// A thread's unit in both passes: its loads, its call of the cell and its stores, in every tier.
// A thread has one hidden unit and one unit of h (the same but for a projection) in a few
// sequences.
#pragma once

#include "cuda/kernels/arguments.h"
#include "cuda/kernels/ptx.cuh"
// After the cells.
#include "cuda/kernels/geometry.h"

namespace rondo::cuda {

struct UnitPlace {
  int hidden;
  int state;
  bool has_hidden;
  bool has_state;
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
      : view_(view), at_(element_at<T>(view, step, sequence, unit)) {}

  __forceinline__ void advance() { at_ += view_.step; }
  __forceinline__ T* at(int sequences_on, int steps_on = 0) const {
    return at_ + steps_on * view_.step + sequences_on * (kPitch > 0 ? kPitch : view_.sequence);
  }

 private:
  const View& view_;
  T* at_;
};

template <class K, class ChainType>
class UnitBase {
 public:
  using Cell = typename K::Cell;
  using Element = typename K::Element;
  using CellMath = Math<K::kExact>;
  static constexpr RowLayout kRow = K::kRow;
  static constexpr int kLast = Cell::kPhases - 1;

  __forceinline__ UnitBase(const ChainType& chain, const ChainLaunch& launch, UnitPlace place,
                           int step)
      : chain_(chain),
        place_(place),
        step_(step),
        flags_(chain.flags, step, place.first_sequence, 0),
        y_(chain.y, step, place.first_sequence, place.state),
        tape_(chain.tape, step, place.first_sequence, place.hidden) {
    extras_.leak = launch.leak;
#pragma unroll
    for (int i = 0; Cell::kPeephole && i < cells::kPeepholes; ++i) {
      extras_.peephole[i] = Any::read(chain.peephole, i, place.hidden, place.has_hidden);
    }
  }

  struct Carried {
    float h, c;  // Or their gradients.
    float keep;
  };

  __forceinline__ float keep_of(Sequence s) const {
    return K::kDropout && s.present && place_.has_state
               ? *element_at<float>(chain_.keep, 0, s.index, place_.state)
               : 1;
  }

  __forceinline__ Carried first_state(Sequence s) const {
    return {Any::read(chain_.h_in, s.index, place_.state, s.present && place_.has_state),
            Cell::kCellState
                ? Any::read(chain_.c_in, s.index, place_.hidden, s.present && place_.has_hidden)
                : 0,
            keep_of(s)};
  }

  __forceinline__ void store_state(Sequence s, const Carried& carried) const {
    if (s.present && place_.has_state)
      Any::write(chain_.h_out, 0, s.index, place_.state, carried.h);
    if (Cell::kCellState && s.present && place_.has_hidden) {
      Any::write(chain_.c_out, 0, s.index, place_.hidden, carried.c);
    }
  }

 protected:
  using Any = Either<Element>;

  struct StepInputs {
    unsigned flags;
    Raw attention;
    __forceinline__ bool active() const { return !K::kMasked || (flags & kActive) != 0; }
    __forceinline__ bool reset() const { return K::kMasked && (flags & kReset) != 0; }
  };

  __forceinline__ void fetch_common(StepInputs& inputs, int lead, Sequence s) const {
    if constexpr (K::kMasked) {
      inputs.flags = load_raw(flags_.at(s.past_first, lead), s.present);
    }
    if constexpr (Cell::kAttention) {
      inputs.attention = Any::fetch(chain_.attention, step_ + lead, s.index, 0, s.present);
    }
  }

  __forceinline__ void set_extras(cells::Extras<float>& extras, const StepInputs& inputs) const {
    extras = extras_;
    if constexpr (Cell::kAttention)
      extras.attention = Any::value(chain_.attention, inputs.attention);
  }

  // Neighbouring lanes have neighbouring units, so each need only ask for one of the planes.
  template <int kPlanes, int kPitch>
  __forceinline__ void warm_planes(const Element* first, Sequence s, unsigned lane) const {
    constexpr int kSharers = 16 / sizeof(Element);
#pragma unroll
    for (int done = 0; done < kPlanes; done += kSharers) {
      const int plane = done + lane % smaller(kSharers, kPlanes == 1 ? 1 : kPlanes <= 4 ? 4 : 8);
      if (s.present && place_.has_hidden && plane < kPlanes) prefetch(first + plane * kPitch);
    }
  }

  __forceinline__ void advance_common() {
    ++step_;
    flags_.advance();
    y_.advance();
    tape_.advance();
  }

  const ChainType& chain_;
  UnitPlace place_;
  int step_;
  Cursor<unsigned char> flags_;
  Cursor<Element> y_;
  Cursor<Element, kRow.tape> tape_;
  cells::Extras<float> extras_{};
};

template <class K>
class ForwardUnit : public UnitBase<K, ForwardChain> {
  using Base = UnitBase<K, ForwardChain>;
  using Base::chain_;
  using Base::kLast;
  using Base::kRow;
  using Base::place_;
  using Base::step_;
  using Base::tape_;
  using Base::y_;
  using typename Base::Any;
  using typename Base::Cell;
  using typename Base::Element;

 public:
  using typename Base::Carried;

  struct Inputs : Base::StepInputs {
    Raw projected[Cell::kGates];
  };

  // What `finish` leaves for the next phase, and for `record`.
  struct Values {
    cells::Unit<float> unit;
    float returned;
    bool active;
  };

  __forceinline__ ForwardUnit(const ForwardChain& chain, const ChainLaunch& launch, UnitPlace place,
                              int step = 0)
      : Base(chain, launch, place, step),
        projected_(chain.x, step, place.first_sequence, place.hidden) {
#pragma unroll
    for (int g = 0; g < Cell::kGates; ++g) {
      const bool apart = Cell::kSplitGate && g == Cell::kGates - 1;
      bias_[g] = Any::read(chain.bias_ih, 0, g * K::kHidden + place.hidden, place.has_hidden);
      bias_[apart ? g + 1 : g] +=
          Any::read(chain.bias_hh, 0, g * K::kHidden + place.hidden, place.has_hidden);
    }
  }

  // Loads what the step `lead` steps from now needs.
  __forceinline__ void fetch(Inputs& inputs, int lead, Sequence s) const {
    Base::fetch_common(inputs, lead, s);
    if (K::kTiling.input > 0) return;
    const Element* row = projected_.at(s.past_first, lead);
#pragma unroll
    for (int g = 0; g < Cell::kGates; ++g) {
      inputs.projected[g] = load_raw(row + g * K::kHidden, s.present && place_.has_hidden);
    }
  }

  __forceinline__ void warm(int lead, Sequence s, unsigned lane) const {
    if constexpr (K::kTiling.input == 0) {
      Base::template warm_planes<Cell::kGates, K::kHidden>(projected_.at(s.past_first, lead), s,
                                                           lane);
    }
  }

  __forceinline__ void advance() {
    Base::advance_common();
    projected_.advance();
  }

  // The first phase's operand.
  __forceinline__ float fed(const Carried& carried) const {
    return place_.has_state ? (K::kDropout ? carried.h * carried.keep : carried.h) : 0;
  }

  // Returns the next product's operand. `product(g)` is the phase's `g`th product, and
  // `projected(g)` is gate g of the input's.
  template <int kPhase, class Product, class Projected>
  __forceinline__ float finish(Carried& carried, Values& values, const Inputs& inputs,
                               const Product& product, const Projected& projected) const {
    constexpr cells::Phase kThis = Cell::phase(kPhase);
    const bool reset = kPhase == 0 && inputs.reset();
    if (reset) carried.h = carried.c = 0;
    cells::Unit<float>& unit = values.unit;
    Base::set_extras(unit, inputs);
    unit.h = carried.h;
    unit.c = carried.c;
#pragma unroll
    for (int i = 0; i < kThis.gates; ++i) {
      const int g = kThis.first_gate + i;
      const float sum = product(i);
      unit.product[g] = reset ? 0 : sum;
      if (!kThis.projects) unit.input[g] = projected(g) + bias_[g];
    }
    if constexpr (Cell::kSplitGate) unit.product[Cell::kGates - 1] += bias_[Cell::kGates];
    values.returned = Cell::template forward<typename Base::CellMath, kPhase>(unit);
    values.active = inputs.active();
    if (values.active) carried.c = unit.c;
    if constexpr (kPhase == kLast) {
      if (values.active) carried.h = values.returned;
      return fed(carried);
    } else {
      const bool dropped = K::kDropout && !Cell::phase(kLast).projects;
      return place_.has_hidden ? (dropped ? values.returned * carried.keep : values.returned) : 0;
    }
  }

  template <int kPhase>
  __forceinline__ void record(const Values& values, Sequence s) const {
    constexpr cells::Phase kThis = Cell::phase(kPhase);
    const auto shown = [&](float value) { return values.active ? value : 0; };
    if (s.present && place_.has_state) {
      if constexpr (kPhase == kLast) {
        store(y_.at(s.past_first), shown(values.returned));
      }
      if constexpr (K::kTrain && kPhase == 0) {
        store(tape_.at(s.past_first) + (place_.state - place_.hidden) + kRow.operand[0],
              shown(values.unit.h));
      }
    }
    if (kThis.projects || !s.present || !place_.has_hidden) return;
    if constexpr (K::kTrain) {
      Element* tape = tape_.at(s.past_first);
#pragma unroll
      for (int i = kThis.first_saved; i < kThis.first_saved + kThis.saved; ++i) {
        store(tape + i * kRow.plane, values.unit.saved[i]);
      }
      if constexpr (kPhase < kLast) store(tape + kRow.operand[1], shown(values.returned));
    }
    if constexpr (K::kCells) {
      Any::write(chain_.cells, step_, s.index, place_.hidden, shown(values.unit.c));
    }
  }

 private:
  Cursor<Element, kRow.extra_dgate> projected_;
  float bias_[Cell::kGates + 1] = {};
};

template <class K>
class BackwardUnit : public UnitBase<K, BackwardChain> {
  using Base = UnitBase<K, BackwardChain>;
  using Base::chain_;
  using Base::kLast;
  using Base::kRow;
  using Base::place_;
  using Base::step_;
  using Base::tape_;
  using Base::y_;
  using typename Base::Any;
  using typename Base::Cell;
  using typename Base::Element;

 public:
  using typename Base::Carried;
  using Values = cells::UnitGradient<float>;

  struct Inputs : Base::StepInputs {
    Raw saved[Cell::kSaved];
    Raw h_before, dy, dcell;
  };

  __forceinline__ BackwardUnit(const BackwardChain& chain, const ChainLaunch& launch,
                               UnitPlace place, int step = 0)
      : Base(chain, launch, place, step),
        dgates_(chain.dgates, step, place.first_sequence, place.hidden) {}

  __forceinline__ void warm(int lead, Sequence s, unsigned lane) const {
    // h follows the saved planes.
    constexpr int kPlanes = Cell::kSaved + (Cell::kBackwardReadsState ? 1 : 0);
    Base::template warm_planes<kPlanes, kRow.plane>(tape_.at(s.past_first, lead), s, lane);
    if (s.present && place_.has_state && chain_.y.data != nullptr)
      prefetch(y_.at(s.past_first, lead));
  }

  __forceinline__ void advance() {
    Base::advance_common();
    dgates_.advance();
  }

  // Loads what the step `lead` steps from now needs.
  __forceinline__ void fetch(Inputs& inputs, int lead, Sequence s) const {
    Base::fetch_common(inputs, lead, s);
    inputs.dy = load_raw(y_.at(s.past_first, lead),
                         s.present && place_.has_state && chain_.y.data != nullptr);
    const bool wanted = s.present && place_.has_hidden;
    const Element* tape = tape_.at(s.past_first, lead);
#pragma unroll
    for (int i = 0; i < Cell::kSaved; ++i)
      inputs.saved[i] = load_raw(tape + i * kRow.plane, wanted);
    if constexpr (Cell::kBackwardReadsState)
      inputs.h_before = load_raw(tape + kRow.operand[0], wanted);
    if constexpr (K::kCells)
      inputs.dcell = Any::fetch(chain_.cells, step_ + lead, s.index, place_.hidden, wanted);
  }

  // The gradient of the phase's `index`th product, once `differentiate` has run.
  template <int kPhase>
  static __forceinline__ float dproduct(const Values& unit, int index) {
    return unit.dgate[cells::gradient_of_product(Cell::phase(kPhase), index, Cell::kGates,
                                                 Cell::kSplitGate)];
  }

  // `sum` is the transposed product of the next phase, if there is one.
  template <int kPhase>
  __forceinline__ void differentiate(Carried& carried, Values& unit, const Inputs& inputs,
                                     float sum, Sequence s) {
    constexpr cells::Phase kThis = Cell::phase(kPhase);
    Base::set_extras(unit, inputs);
#pragma unroll
    for (int i = 0; i < Cell::kSaved; ++i) unit.saved[i] = decode<Element>(inputs.saved[i]);
    unit.h_before = decode<Element>(inputs.h_before);
    unit.dh = kPhase == kLast ? carried.h + decode<Element>(inputs.dy) : carried.h;
    unit.dc = carried.c;
    if constexpr (K::kCells && !kThis.projects) unit.dc += Any::value(chain_.cells, inputs.dcell);
    unit.dreturned = K::kDropout && !Cell::phase(kLast).projects ? sum * carried.keep : sum;
    Cell::template backward<typename Base::CellMath, kPhase>(unit);
    if (inputs.active()) carried.h = unit.dh, carried.c = unit.dc;
    const bool counts =
        inputs.active() && s.present && (kThis.projects ? place_.has_state : place_.has_hidden);
    for_each_gradient<kPhase>([&](int index) {
      unit.dgate[index] = counts ? unit.dgate[index] : 0;
      if (!kThis.projects) totals_[index] += unit.dgate[index];
    });
    if constexpr (Cell::kAttention && kPhase == 0) unit.dattention = counts ? unit.dattention : 0;
#pragma unroll
    for (int i = 0; Cell::kPeephole && kPhase == 0 && i < cells::kPeepholes; ++i) {
      totals_[Cell::kGates + 1 + i] += counts ? unit.dpeephole[i] : 0;
    }
  }

  // Ends a step with the first phase's transposed product.
  static __forceinline__ void absorb(Carried& carried, float sum, bool reset) {
    carried.h += K::kDropout ? sum * carried.keep : sum;
    if (reset) carried.h = carried.c = 0;
  }

  template <int kPhase>
  __forceinline__ void record(const Values& unit, Sequence s) const {
    constexpr bool kProjects = Cell::phase(kPhase).projects;
    if (!s.present || !(kProjects ? place_.has_state : place_.has_hidden)) return;
    Element* row = dgates_.at(s.past_first) + (kProjects ? place_.state - place_.hidden : 0);
    for_each_gradient<kPhase>([&](int index) {
      store(row + (index < Cell::kGates ? index * K::kHidden : kRow.extra_dgate),
            unit.dgate[index]);
    });
    if constexpr (Cell::kAttention && kPhase == 0) store(row + kRow.dattention, unit.dattention);
  }

  // The thread's sums over all its sequences go into the row of one; the other rows get zeros.
  __forceinline__ void store_totals(Sequence s, bool has_sums, bool adds) const {
    if (!s.present || !place_.has_hidden || (adds && !has_sums)) return;
    float* row = element_at<float>(chain_.totals, 0, s.index, place_.hidden);
    const auto put = [&](int from, int to) {
      float& total = row[to * K::kHidden];
      total = (adds ? total : 0) + (has_sums ? totals_[from] : 0);
    };
#pragma unroll
    for (int g = 0; g < Cell::kGates; ++g) {
      put(g, g);
      put(Cell::kSplitGate && g == Cell::kGates - 1 ? g + 1 : g, Cell::kGates + g);
    }
#pragma unroll
    for (int i = 0; Cell::kPeephole && i < cells::kPeepholes; ++i) {
      put(Cell::kGates + 1 + i, 2 * Cell::kGates + i);
    }
  }

 private:
  // The entries of `dgate` that a phase sets.
  template <int kPhase, class Visit>
  static __forceinline__ void for_each_gradient(const Visit& visit) {
    constexpr cells::Phase kThis = Cell::phase(kPhase);
#pragma unroll
    for (int i = 0; !kThis.projects && i < kThis.gates; ++i) visit(kThis.first_gate + i);
    if constexpr (kThis.projects || Cell::kSplitGate) visit(Cell::kGates);
  }

  Cursor<Element, kRow.dgates> dgates_;
  float totals_[Cell::kGates + 1 + cells::kPeepholes] = {};
};

}  // namespace rondo::cuda
