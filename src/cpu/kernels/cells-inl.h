// The cells, compiled for a few vectors at a time, and their activations.
#if defined(RONDO_CPU_CELLS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RONDO_CPU_CELLS_INL_H
#undef RONDO_CPU_CELLS_INL_H
#else
#define RONDO_CPU_CELLS_INL_H
#endif

#include "cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rondo::cpu::HWY_NAMESPACE {

// A gate is a long chain of dependent operations. Doing each on several vectors before the next
// keeps the processor's queues full of work that is ready.
template <int kCount>
struct Bundle {
  Vector at[kCount];
};

// Returns the bundle whose vector `i` is the given expression.
#define RONDO_RETURN_EACH(...)                                                       \
  Bundle<kCount> each;                                                               \
  _Pragma("GCC unroll 4") for (int i = 0; i < kCount; ++i) each.at[i] = __VA_ARGS__; \
  return each

template <int kCount>
HWY_INLINE Bundle<kCount> operator+(const Bundle<kCount>& a, const Bundle<kCount>& b) {
  RONDO_RETURN_EACH(a.at[i] + b.at[i]);
}
template <int kCount>
HWY_INLINE Bundle<kCount> operator-(const Bundle<kCount>& a, const Bundle<kCount>& b) {
  RONDO_RETURN_EACH(a.at[i] - b.at[i]);
}
template <int kCount>
HWY_INLINE Bundle<kCount> operator*(const Bundle<kCount>& a, const Bundle<kCount>& b) {
  RONDO_RETURN_EACH(a.at[i] * b.at[i]);
}

// Both activations are accurate relative to their own value, near zero too, and pass NaN on.
template <int kCount>
struct Math {
  using V = Bundle<kCount>;

  static HWY_INLINE V constant(float value) { RONDO_RETURN_EACH(splat(value)); }

  static HWY_INLINE V read(const float* from, int64_t pitch = kLanes) {
    RONDO_RETURN_EACH(load(from + i * pitch));
  }
  // `count` values are left, and only the last vector may reach past them.
  static HWY_INLINE V read_first(const float* from, int64_t count) {
    RONDO_RETURN_EACH(load_first(from + i * kLanes, i + 1 < kCount ? kLanes : count - i * kLanes));
  }
  static HWY_INLINE void write_first(const V& value, int64_t count, float* to) {
#pragma GCC unroll 4
    for (int i = 0; i < kCount; ++i) {
      store_first(value.at[i], i + 1 < kCount ? kLanes : count - i * kLanes, to + i * kLanes);
    }
  }
  static HWY_INLINE void write(const V& value, float* to) {
    write_first(value, kCount * kLanes, to);
  }

  static HWY_INLINE V if_positive(const V& test, const V& yes, const V& no) {
    RONDO_RETURN_EACH(hn::IfThenElse(hn::Gt(test.at[i], splat(0)), yes.at[i], no.at[i]));
  }

  // 1 / (1 + e^-x). At -89 the scale overflows to infinity, which gives exactly 0.
  static HWY_INLINE V sigmoid(const V& x) {
    const Exponential e = exponential<-1>(clamp(x, -89, 20));
    const V below = negative_multiply_add(e.rest, e.odd, e.even);
    return divide(below, multiply_add(e.scale, multiply_add(e.rest, e.odd, e.even), below));
  }

  // (e^2x - 1) / (e^2x + 1)
  static HWY_INLINE V tanh(const V& x) {
    const Exponential e = exponential<2>(clamp(x, -10, 10));
    const V less = e.scale - constant(1), more = e.scale + constant(1), odd = e.rest * e.odd;
    return divide_finite(multiply_add(less, e.even, more * odd),
                         multiply_add(more, e.even, less * odd));
  }

 private:
  // e^(kFactor * x) = scale * (even + rest * odd) / (even - rest * odd)
  struct Exponential {
    V scale;  // A power of two.
    V rest;
    V even;
    V odd;
  };

  static HWY_INLINE V divide(const V& a, const V& b) { RONDO_RETURN_EACH(a.at[i] / b.at[i]); }
  // AVX-512's divider is the gates' bottleneck, so some quotients refine an estimate instead.
  static HWY_INLINE V divide_finite(const V& a, const V& b) {
    if constexpr (HWY_TARGET != HWY_AVX3) return divide(a, b);
    const V inverse = estimate_inverse(b), quotient = a * inverse;
    return multiply_add(negative_multiply_add(b, quotient, a), inverse, quotient);
  }
  static HWY_INLINE V estimate_inverse(const V& a) {
    RONDO_RETURN_EACH(hn::ApproximateReciprocal(a.at[i]));
  }
  static HWY_INLINE V multiply_add(const V& a, const V& b, const V& c) {
    RONDO_RETURN_EACH(hn::MulAdd(a.at[i], b.at[i], c.at[i]));
  }
  static HWY_INLINE V negative_multiply_add(const V& a, const V& b, const V& c) {
    RONDO_RETURN_EACH(hn::NegMulAdd(a.at[i], b.at[i], c.at[i]));
  }
  static HWY_INLINE V into_exponent(const V& bits) {
    RONDO_RETURN_EACH(hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Words(), bits.at[i]))));
  }

  static HWY_INLINE V clamp(const V& x, float low, float high) {
    if constexpr (HWY_ARCH_X86 && !kPortable) {  // These return their second operand for NaN.
      RONDO_RETURN_EACH(hn::Min(splat(high), hn::Max(splat(low), x.at[i])));
    } else {
      const V raised = if_positive(constant(low) - x, constant(low), x);
      return if_positive(raised - constant(high), constant(high), raised);
    }
  }

  // A Padé approximant, whose division joins the activation's own. It is off by 6e-9.
  template <int kFactor>
  static HWY_INLINE Exponential exponential(const V& x) {
    constexpr float kF = kFactor;
    // Adding 1.5 * 2^23 rounds to an integer in the low bits, here with the exponent's bias.
    const V magic = constant(12582912.F + 127);
    const V shifted = multiply_add(x, constant(kF * 1.44269504F), magic), n = shifted - magic;
    V rest = negative_multiply_add(n, constant(0.693147182F / kF), x);
    if constexpr (kPortable) {  // Without a fused multiply-add, ln 2 needs two parts.
      rest = x - n * constant(0.693359375F / kF) + n * constant(2.12194440e-4F / kF);
    }
    const V square = rest * rest;
    return {into_exponent(shifted), rest, square + constant(10 / (kF * kF)),
            multiply_add(square, constant(kF / 12), constant(5 / kF))};
  }
};

#undef RONDO_RETURN_EACH

namespace cells {
using namespace rondo::cells;
#include "cells/all.h"
}  // namespace cells

// Opens the body of a loop over one of a cell's lists, in which the index `kI` is a constant.
#ifndef RONDO_AT_INDEX
#define RONDO_AT_INDEX [&]<int kI>() HWY_ATTR __attribute__((always_inline))
#endif

// One stage of a cell on `kCount` vectors of one row of a run, from unit `at`. It reads all that
// the stage could use, and the compiler drops what the cell leaves alone.
template <class Cell, int kStage, int kCount>
struct StageVectors {
  using M = Math<kCount>;
  using V = Bundle<kCount>;
  static constexpr const cells::Declaration& kCell = cells::kDeclarationOf<Cell>;
  static constexpr int kWidth = kCell.stages[kStage].width;
  static constexpr bool kIsLast = kStage == kCell.last_stage();

  const RowLayout& layout;
  int64_t row;
  int64_t at;

  // Adding minus zero changes no value, so the compiler leaves that sum out.
  static HWY_INLINE V nothing() { return M::constant(-0.F); }

  template <int kIndex>
  HWY_INLINE V constant(const UnitRun& run) const {
    if constexpr (kIndex == cells::kNone) return nothing();
    return M::read(run.constants + kIndex * run.plane + at);
  }

  template <class AnyUnit>
  HWY_INLINE void read_constants_and_inputs(AnyUnit& unit, const UnitRun& run) const {
    cells::for_each_index<kCell.constants.size>(RONDO_AT_INDEX {
      if constexpr (kCell.constants[kI].width == kWidth) unit.constant[kI] = constant<kI>(run);
    });
    cells::for_each_index<kCell.inputs.size>(RONDO_AT_INDEX {
      if constexpr (!kCell.inputs[kI].per_unit) {
        unit.input[kI] = M::constant(run.inputs[kI][row][0]);
      } else if constexpr (kCell.inputs[kI].width == kWidth) {
        unit.input[kI] = M::read(run.inputs[kI][row] + at);
      }
    });
  }

  // Runs forward on a unit whose `projected` and `received` are set, and stores what it makes.
  // `state_row` is the row of the states after the first.
  HWY_INLINE void finish(cells::Unit<V>& unit, const ForwardRun& run, const float* first_state,
                         int64_t state_row, float* sent) const {
    read_constants_and_inputs(unit, run);
    cells::for_each_index<kCell.states.size>(RONDO_AT_INDEX {
      if constexpr (kCell.states[kI].width == kWidth) {
        unit.state[kI] = M::read((kI == 0 ? first_state : run.states[kI][state_row]) + at);
      }
    });
    cells::for_each_index<kCell.saved.size>(RONDO_AT_INDEX {
      if constexpr (kCell.saved[kI].stage < kStage && kCell.outlives_stage(kI) &&
                    kCell.saved[kI].width == kWidth) {
        unit.saved[kI] = M::read(run.tape[row] + layout.saved[kI] + at);
      }
    });
    Cell::template forward<M, kStage>(unit);
    M::write(kIsLast ? unit.state[0] : unit.sent[0], sent + at);
    cells::for_each_index<kCell.states.size, 1>(RONDO_AT_INDEX {
      if constexpr (kCell.states[kI].stage == kStage) {
        M::write(unit.state[kI], run.states[kI][state_row] + at);
      }
    });
    cells::for_each_index<kCell.outputs.size>(RONDO_AT_INDEX {
      if constexpr (kCell.outputs[kI].stage == kStage) {
        const Rows& to = run.outputs[kI];
        if (to.data != nullptr) M::write_first(unit.output[kI], run.units - at, to[row] + at);
      }
    });
    if (run.tape.data == nullptr) return;
    float* const tape = run.tape[row] + at;
    cells::for_each_index<kCell.saved.size>(RONDO_AT_INDEX {
      if constexpr (kCell.saved[kI].stage == kStage && !kCell.saved[kI].is_operand) {
        M::write(unit.saved[kI], tape + layout.saved[kI]);
      }
    });
    if constexpr (kIsLast) {
      M::write(M::read(first_state + at), tape + layout.operand[0]);
    } else {
      M::write(unit.sent[0], tape + layout.operand[kStage + 1]);
    }
  }
};

}  // namespace rondo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
