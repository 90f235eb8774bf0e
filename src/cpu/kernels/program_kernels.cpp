// Interprets one stage of a program over a run of units whose exchange is done. Each statement runs
// over a strip of many vectors, which pays for choosing its operation.
#include "cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/program_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/cells-inl.h"
#include "cpu/kernels/functions-inl.h"
#include "program/compiled.h"

HWY_BEFORE_NAMESPACE();
namespace rondo::cpu::HWY_NAMESPACE {
namespace {

using program::Field;
constexpr int64_t kStrip = 128;

// Where a strip's vectors of one entry lie.
struct Place {
  float* first = nullptr;  // Null stands for zeros when read, and for nothing to do when written.
  int64_t pitch = kLanes;  // From a vector to the next; 0 if one value serves all units.
  bool has_room = true;    // For whole vectors past the last unit.
  bool accumulates = false;
};

float* unit_of(const Rows& rows, int64_t row, int64_t at) {
  return rows.data == nullptr ? nullptr : rows[row] + at;
}

struct Strip {
  const cells::Declaration& cell;
  int stage;
  int64_t row;
  int64_t at;

  Place common(const UnitRun& run, program::Entry entry) const {
    const int i = entry.index;
    switch (entry.field) {
      case Field::constant:
        return {const_cast<float*>(run.constants) + i * run.plane + at};
      case Field::input:
        return cell.inputs[i].per_unit ? Place{run.inputs[i][row] + at}
                                       : Place{run.inputs[i][row], 0};
      case Field::saved:
        return {unit_of(run.tape, row, run.layout->saved[i] + at)};
      case Field::output:
      case Field::doutput:
        return {.first = unit_of(run.outputs[i], row, at), .has_room = false};
      default:
        return {run.states[i][row] + at};
    }
  }

  Place place(const ForwardRun& run, program::Entry entry, bool is_written) const {
    const int i = entry.index;
    const auto gate_of = [&](const Rows& rows, int gates) {
      return Place{rows[row] + at * gates + i * kLanes, gates * kLanes};
    };
    if (entry.field == Field::projected) return gate_of(run.projected, cell.projected_gates());
    if (entry.field == Field::received) {
      return cell.sums(stage) ? Place{run.received[row] + i, 0}
                              : gate_of(run.received, cell.stages[stage].received.size);
    }
    if (entry.field == Field::sent || (entry.field == Field::state && i == 0 && is_written)) {
      return {run.sent[row] + i * run.plane + at};
    }
    return common(run, entry);
  }

  Place place(const BackwardRun& run, program::Entry entry, bool /*is_written*/) const {
    const int i = entry.index;
    if (entry.field == Field::dsent) {
      return cell.sums(stage + 1) ? Place{run.dsent[row] + i, 0} : Place{run.dsent[row] + at};
    }
    if (entry.field == Field::gradient) {
      return {.first = run.gradients[row] + run.layout->gradient[i] + at, .has_room = false};
    }
    if (entry.field == Field::dconstant) {
      return {.first = run.totals[row] + i * run.plane + at, .accumulates = true};
    }
    return common(run, entry);
  }
};

class Interpreter {
 public:
  template <class Run>
  void run(const program::Routine& routine, const Run& run, const Strip& strip) {
    units_ = std::min(kStrip, run.units - strip.at);
    for (const program::Statement& statement : routine.statements) {
      if (statement.entry.field == Field::none) {
        compute(statement);
      } else {
        read(strip.place(run, statement.entry, false), slots_[statement.to]);
      }
    }
    for (const program::Store& store : routine.stores) {
      write(slots_[store.from], strip.place(run, store.entry, true));
    }
  }

 private:
  HWY_INLINE void fill(float value, float* to) const {
    for (int64_t i = 0; i < units_; i += kLanes) store(splat(value), to + i);
  }

  // Lanes past the last unit repeat it, so that they stay within every function's quick range.
  HWY_INLINE void read(const Place& from, float* to) const {
    if (from.first == nullptr || from.pitch == 0) {
      return fill(from.first == nullptr ? 0 : *from.first, to);
    }
    const float* vector = from.first;
    const int64_t units = units_, pitch = from.pitch;
    int64_t i = 0;
    for (; i + kLanes <= units; i += kLanes, vector += pitch) store(load(vector), to + i);
    if (i == units) return;
    store(hn::IfThenElse(hn::FirstN(Floats(), units - i), load_first(vector, units - i),
                         splat(vector[units - i - 1])),
          to + i);
  }

  HWY_INLINE void write(const float* from, const Place& to) const {
    float* const first = to.first;
    if (first == nullptr) return;
    const int64_t units = units_, whole = to.has_room ? units : units / kLanes * kLanes;
    int64_t i = 0;
    if (to.accumulates) {
      for (; i < whole; i += kLanes) store(load(first + i) + load(from + i), first + i);
    } else {
      for (; i < whole; i += kLanes) store(load(from + i), first + i);
    }
    if (i < units) store_first(load(from + i), units - i, first + i);
  }

  HWY_INLINE void compute(const program::Statement& statement) {
    float* const to = slots_[statement.to];
    const auto operand = [&](int i) { return slots_[std::max(statement.operands[i], 0)]; };
    const float *const first = operand(0), *const second = operand(1), *const third = operand(2);
    const int64_t units = units_;
    // The compiler drops the loads of operands that an operation does not use.
#define RONDO_CASE(name, ...)                                                  \
  case Op::name:                                                               \
    for (int64_t i = 0; i < units; i += kLanes) {                              \
      [[maybe_unused]] const Vector a = load(first + i), b = load(second + i), \
                                    c = load(third + i);                       \
      store(__VA_ARGS__, to + i);                                              \
    }                                                                          \
    return;
    switch (statement.op) {
      RONDO_CASE(add, a + b)
      RONDO_CASE(subtract, a - b)
      RONDO_CASE(multiply, a * b)
      RONDO_CASE(divide, a / b)
      RONDO_CASE(negate, hn::Neg(a))
      RONDO_CASE(abs, hn::Abs(a))
      RONDO_CASE(minimum, keeping_nan(hn::Min(a, b), a, b))
      RONDO_CASE(maximum, keeping_nan(hn::Max(a, b), a, b))
      RONDO_CASE(less, as_number(hn::Lt(a, b)))
      RONDO_CASE(less_equal, as_number(hn::Le(a, b)))
      RONDO_CASE(equal, as_number(hn::Eq(a, b)))
      RONDO_CASE(select, hn::IfThenElse(hn::Eq(a, splat(0)), c, b))
      RONDO_CASE(floor, hn::Floor(a))
      RONDO_CASE(round, hn::Round(a))
      RONDO_CASE(sqrt, hn::Sqrt(a))
      RONDO_CASE(rsqrt, splat(1) / hn::Sqrt(a))
      RONDO_CASE(power, power(a, b))
      RONDO_CASE(sigmoid, Math<1>::sigmoid({a}).at[0])
      RONDO_CASE(tanh, Math<1>::tanh({a}).at[0])
      RONDO_CASE(exp, exp(a))
      RONDO_CASE(expm1, expm1(a))
      RONDO_CASE(log, log(a))
      RONDO_CASE(log1p, log1p(a))
      RONDO_CASE(erf, erf(a))
      RONDO_CASE(sin, sin(a))
      RONDO_CASE(cos, cos(a))
      RONDO_CASE(asin, asin(a))
      RONDO_CASE(atan, atan(a))
      default:
        return fill(statement.literal, to);
    }
#undef RONDO_CASE
  }

  int64_t units_ = 0;
  alignas(64) float slots_[program::kMaxSlots][kStrip];
};

template <class Run>
void interpret(const cells::Declaration& cell, const program::Routine& routine, int stage,
               const Run& run) {
  Interpreter interpreter;
  for (int64_t row = 0; row < run.sequences; ++row) {
    for (int64_t at = 0; at < run.units; at += kStrip) {
      interpreter.run(routine, run, {cell, stage, row, at});
    }
  }
}

void interpret_forward(const program::Compiled& compiled, int stage, const ForwardRun& run) {
  const cells::Declaration& cell = compiled.declaration;
  interpret(cell, compiled.forward[stage], stage, run);
  // The tape also keeps the operand of each product.
  const bool is_last = stage == cell.last_stage();
  const int next = is_last ? 0 : stage + 1;
  if (run.tape.data == nullptr || !cell.multiplies(next)) return;
  for (int64_t row = 0; row < run.sequences; ++row) {
    std::copy_n((is_last ? run.states[0] : run.sent)[row], run.units,
                run.tape[row] + run.layout->operand[next]);
  }
}

void interpret_backward(const program::Compiled& compiled, int stage, const BackwardRun& run) {
  interpret(compiled.declaration, compiled.backward[stage], stage, run);
}

template <bool kSquared>
float sum_around(const float* values, int64_t count, float centre) {
  Vector sum = splat(0);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vector term = hn::IfThenElseZero(hn::FirstN(Floats(), std::min(count - i, kLanes)),
                                           load_first(values + i, count - i) - splat(centre));
    sum = kSquared ? hn::MulAdd(term, term, sum) : sum + term;
  }
  return hn::GetLane(hn::SumOfLanes(Floats(), sum));
}

float sum(const float* values, int64_t count) { return sum_around<false>(values, count, 0); }

}  // namespace

void fill_program_kernels(Kernels& kernels) {
  kernels.interpret_forward = interpret_forward;
  kernels.interpret_backward = interpret_backward;
  kernels.sum = sum;
  kernels.sum_squares = sum_around<true>;
}

}  // namespace rondo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rondo::cpu {
RONDO_EXPORT_KERNELS(add_program_kernels, fill_program_kernels)
}  // namespace rondo::cpu
#endif
