#include "cpu/plan/packing.h"

#include "base/views.h"
#include "cpu/plan/byte_packing.h"

namespace rondo::cpu {
namespace {

constexpr int64_t kBytesPerThread = 128 << 10;

// Bf16 instructions read whole blocks of this many rows, wherever in a panel they start.
constexpr int64_t kPairedBlock = 32;

// Packing costs about as much as reading the weights where they lie for this many rows.
constexpr int64_t kRowsThatRepayPacking = 8;

// Below this width, converting the state at every step costs more than bf16 instructions gain.
constexpr int64_t kNarrowestPaired = 48;

// One matrix of one segment, while it is packed.
struct Matrix : MatrixLayout {
  View source;  // [gates * units, depth]
  char* packed;
  Packing packing;
};

// Makes a panel from `fill(first row, rows, to)`, which gives them as f32.
template <class Fill>
void pack_panel(const Kernels& kernels, const Matrix& matrix, int64_t panel, int64_t depth,
                const Fill& fill) {
  const int64_t start = panel * matrix.panel_pitch, width = kernels.panel();
  if (matrix.packing.dtype == DType::f32)
    return fill(0, depth, reinterpret_cast<float*>(matrix.packed) + start);
  constexpr int64_t kRows = 128, kWidestPanel = 32;
  alignas(64) float wide[kRows * kWidestPanel];
  uint16_t* const to = reinterpret_cast<uint16_t*>(matrix.packed) + start;
  if (matrix.packing.paired) std::fill_n(to + depth * width, kPairedBlock * width, 0);
  for (int64_t first = 0; first < depth; first += kRows) {
    const int64_t rows = std::min(kRows, depth - first);
    fill(first, rows, wide);
    matrix.packing.paired
        ? kernels.pair(wide, rows, to + first * width)
        : kernels.narrow(wide, rows * width, matrix.packing.dtype, to + first * width);
  }
}

void pack_forward(const Kernels& kernels, const Matrix& matrix, int member, int members) {
  const Range panels = share(forward_panels(kernels, matrix.units, matrix.gates), members, member);
  for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
    pack_panel(kernels, matrix, panel, matrix.depth, [&](int64_t first, int64_t rows, float* to) {
      for (int64_t v = 2 * panel; v < 2 * panel + 2; ++v) {
        const int64_t unit = v / matrix.gates * kernels.lanes;
        kernels.pack(offset(matrix.source, 0, v % matrix.gates * matrix.units + unit, first),
                     std::clamp<int64_t>(matrix.units - unit, 0, kernels.lanes), kernels.lanes,
                     rows, to + v % 2 * kernels.lanes, 0);
      }
    });
  }
}

void pack_backward(const Kernels& kernels, const Matrix& matrix, int member, int members) {
  const int64_t width = kernels.panel();
  const Range panels = share(ceil_div(matrix.depth, width), members, member);
  View transposed = matrix.source;
  std::swap(transposed.sequence, transposed.unit);
  for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
    pack_panel(kernels, matrix, panel, matrix.gates * matrix.units,
               [&](int64_t first, int64_t rows, float* to) {
                 kernels.pack(offset(transposed, 0, panel * width, first),
                              std::min(width, matrix.depth - panel * width), width, rows, to, 0);
               });
  }
}

}  // namespace

Packing packing_of(const Problem& problem) {
  if (problem.frozen) return *problem.frozen;
  const bool paired = problem.dtype == DType::bf16 && kernels_of(problem).pair != nullptr &&
                      problem.stack.projected_width() >= kNarrowestPaired;
  return {.dtype = paired ? DType::bf16 : DType::f32,
          .paired = paired,
          .has_matrices = problem.pass == Pass::backward || problem.strided_weights ||
                          problem.is_ragged() ||
                          problem.steps * problem.batch > kRowsThatRepayPacking,
          .target = problem.cpu_target};
}

WeightLayout::WeightLayout(const Problem& problem)
    : kernels_(kernels_of(problem)),
      stack_(problem.stack),
      pass_(problem.pass),
      packing_(packing_of(problem)),
      plane_(round_up(stack_.cell_shape().widest(), 16)) {
  const cells::Declaration& cell = stack_.cell();
  int64_t used = cell.constants.size * plane_ * size_of(DType::f32);
  const auto place = [&](MatrixLayout matrix) {
    const bool forward = pass_ == Pass::forward;
    const int64_t depth = forward ? matrix.depth : matrix.gates * matrix.units;
    const int64_t panels = forward ? forward_panels(kernels_, matrix.units, matrix.gates)
                                   : ceil_div(matrix.depth, kernels_.panel());
    // A cache line between panels keeps those that are read together out of each other's cache
    // sets.
    matrix.panel_pitch = (depth + (packing_.paired ? kPairedBlock : 0)) * kernels_.panel() + 32;
    if (packing_.dtype == DType::int8) {
      // A kernel takes the quads of up to four vectors of the operand at once.
      const int64_t quads = round_up(ceil_div(depth, 4), kernels_.lanes);
      matrix.panel_pitch = 4 * (1 + quads) * kernels_.panel();
    }
    matrix.at = used;
    if (packing_.has_matrices) {
      used += round_up(panels * matrix.panel_pitch, 32) * size_of(packing_.dtype);
    }
    return matrix;
  };
  for (int index = 0; index < cell.stages.size; ++index) {
    const cells::Stage& stage = cell.stages[index];
    if (!cell.multiplies(index)) continue;
    stages_[index] = place({.matrix = stage.matrix,
                            .first_row = stage.first_gate * stack_.stage_width(index),
                            .gates = stage.received.size,
                            .units = stack_.stage_width(index),
                            .depth = stack_.operand_width(index)});
  }
  // The input's matrix comes last, since its size alone differs between the first layer and the
  // rest.
  const int64_t common = used;
  for (const int layer : {0, 1}) {
    used = common;
    if (pass_ == Pass::forward && stack_.has_input_matrix()) {
      inputs_[layer] = place({.matrix = cell.input_matrix,
                              .gates = cell.projected_gates(),
                              .units = stack_.projected_width(),
                              .depth = stack_.input_width(layer)});
    }
    segment_bytes_[layer] = used;
  }
}

void WeightLayout::pack_constants(const Parameters& parameters, const SharedValues& shared,
                                  int64_t chain, float* planes) const {
  const cells::Declaration& cell = stack_.cell();
  for (int index = 0; index < cell.constants.size; ++index) {
    const cells::Constant& constant = cell.constants[index];
    const float uniform = constant.extent == cells::Extent::number
                              ? shared.numbers[constant.terms[0].source]
                          : constant.extent == cells::Extent::chain ? static_cast<float>(chain)
                                                                    : 0;
    float* const plane = planes + index * plane_;
    std::fill_n(plane, plane_, uniform);
    if (constant.extent != cells::Extent::units) continue;
    for (const cells::Term& term : constant.terms) {
      kernels_.add_from(offset(parameters.sources[term.source], term.gate),
                        stack_.widths[constant.width], plane);
    }
  }
}

void WeightLayout::pack(std::span<const Parameters> parameters, const SharedValues& shared,
                        void* memory, int threads) const {
  parallel(threads, bytes() / kBytesPerThread, [&](int member, int members) {
    for (int index = 0; index < std::ssize(parameters); ++index) {
      char* const start = static_cast<char*>(memory) + bytes_before(index);
      if (member == 0) {
        pack_constants(parameters[index], shared, index % stack_.chains(),
                       reinterpret_cast<float*>(start));
      }
      if (!packing_.has_matrices) continue;
      const auto pack_matrix = [&](const MatrixLayout& layout) {
        if (layout.gates == 0) return;
        if (packing_.dtype == DType::int8) {
          if (member == 0)
            pack_bytes(kernels_, layout, layout.source_in(parameters[index]), start + layout.at);
          return;
        }
        const Matrix matrix{layout, layout.source_in(parameters[index]), start + layout.at,
                            packing_};
        (pass_ == Pass::forward ? pack_forward : pack_backward)(kernels_, matrix, member, members);
      };
      for (int stage = 0; stage < stack_.cell().stages.size; ++stage) pack_matrix(stages_[stage]);
      if (pass_ == Pass::forward) pack_matrix(input(index));
    }
  });
}

void WeightLayout::unpack(const void* memory, std::span<const Parameters> parameters) const {
  for (int index = 0; index < std::ssize(parameters); ++index) {
    const char* const start = static_cast<const char*>(memory) + bytes_before(index);
    for (int stage = 0; stage <= stack_.cell().stages.size; ++stage) {
      const MatrixLayout& layout =
          stage < stack_.cell().stages.size ? stages_[stage] : input(index);
      unpack_bytes(kernels_, layout, start + layout.at, layout.source_in(parameters[index]));
    }
  }
}

void multiply_unpacked(const Kernels& kernels, const MatrixLayout& matrix,
                       const Parameters& parameters, Range units, const Product& product) {
  for (int64_t gate = 0; gate < matrix.gates; ++gate) {
    kernels.dots({.a = product.a,
                  .a_pitch = product.a_pitch,
                  .rows = product.rows,
                  .depth = matrix.depth,
                  .w = offset(matrix.source_in(parameters), 0, gate * matrix.units + units.begin),
                  .columns = units.size(),
                  .c = product.c + gate * kernels.lanes,
                  .c_pitch = product.c_pitch,
                  .vector_pitch = int64_t{matrix.gates} * kernels.lanes});
  }
}

Product WeightLayout::backward_product(const char* start, int stage, Range columns, int first_gate,
                                       int gates) const {
  const MatrixLayout& matrix = stages_[stage];
  const int64_t first = kernels_.vectors(columns.begin) / 2 * matrix.panel_pitch +
                        first_gate * matrix.units * kernels_.panel();
  return {.a = nullptr,
          .a_pitch = 0,
          .rows = 0,
          .depth = gates * matrix.units,
          .w = start + matrix.at + first * size_of(packing_.dtype),
          .w_dtype = packing_.dtype,
          .panel_pitch = matrix.panel_pitch,
          .columns = forward_panels(kernels_, columns.size(), 1) * kernels_.panel(),
          .c = nullptr,
          .c_pitch = 0};
}

}  // namespace rondo::cpu
