#include "cpu/packing.h"

#include "core/views.h"

namespace rondo::cpu {
namespace {

// A cache line between panels keeps those that are read together out of each other's cache sets.
int64_t panel_pitch(const Kernels& kernels, int64_t depth) { return depth * kernels.panel() + 32; }

int64_t forward_panels(const Kernels& kernels, int64_t units, int gates) {
  return ceil_div(ceil_div(units, kernels.lanes) * gates, 2);
}

int64_t packed_elements(const Kernels& kernels, const Matrix& matrix, Pass pass) {
  const int64_t elements =
      pass == Pass::forward
          ? forward_panels(kernels, matrix.units, matrix.gates) * panel_pitch(kernels, matrix.depth)
          : ceil_div(matrix.depth, kernels.panel()) *
                panel_pitch(kernels, matrix.gates * matrix.units);
  return round_up(elements, 32);
}

ChainWeights lay_out(const Problem& problem, const PackedWeights& packed, char* start,
                     const Chain& chain, const View& weight_ih) {
  const Spec& spec = problem.spec;
  const CellInfo& cell = problem.cell;
  const Kernels& kernels = all_kernels()[packed.target];
  const int64_t plane = round_up(spec.hidden, 16);
  ChainWeights weights;
  weights.bias = reinterpret_cast<float*>(start);
  weights.peephole = weights.bias + (cell.gates + 1) * plane;
  weights.end = reinterpret_cast<char*>(weights.peephole + cells::kPeepholes * plane);
  const auto place = [&](Matrix& matrix, const View& source, int gates, int64_t units,
                         int64_t depth) {
    matrix = {source, gates, units, depth, nullptr, packed.dtype};
    if (!packed.has_matrices) return;
    matrix.packed = weights.end;
    weights.end += packed_elements(kernels, matrix, problem.pass) * size_of(packed.dtype);
  };
  if (problem.pass == Pass::forward) {
    place(weights.input, weight_ih, cell.gates, spec.hidden, chain.input);
  }
  for (int p = 0; p < cell.phases; ++p) {
    const cells::Phase phase = cell.phase[p];
    place(weights.phase[p],
          phase.projects ? chain.weight_hr
                         : offset(chain.weight_hh, 0, phase.first_gate * spec.hidden),
          phase.gates, phase_units(spec, phase), phase_depth(spec, p));
  }
  return weights;
}

Chain bare_chain(const Spec& spec, int index) {
  Chain chain;
  chain.index = index;
  chain.input = static_cast<int>(spec.input_width(index / spec.directions()));
  return chain;
}

// The bytes of the chains before `index`.
int64_t bytes_before(const Problem& problem, const PackedWeights& packed, int64_t index) {
  const auto bytes_of = [&](int64_t chain) {
    alignas(64) static char origin;
    return lay_out(problem, packed, &origin, bare_chain(problem.spec, static_cast<int>(chain)), {})
               .end -
           &origin;
  };
  const int64_t first = problem.spec.directions();
  if (index == 0) return 0;
  return std::min(index, first) * bytes_of(0) +
         (index > first ? (index - first) * bytes_of(first) : 0);
}

void pack_vectors(const Kernels& kernels, const Problem& problem, const LayerWeights& source,
                  const ChainWeights& weights) {
  const int64_t hidden = problem.spec.hidden, plane = round_up(hidden, 16);
  const CellInfo& cell = problem.cell;
  std::fill(weights.bias, weights.peephole + cells::kPeepholes * plane, 0.F);
  for (int g = 0; g < cell.gates; ++g) {
    const int hh_plane = cell.split_gate && g == cell.gates - 1 ? cell.gates : g;
    kernels.load(offset(view_of(source.bias_ih), 0, 0, g * hidden), hidden,
                 weights.bias + g * plane);
    kernels.add_from(offset(view_of(source.bias_hh), 0, 0, g * hidden), hidden,
                     weights.bias + hh_plane * plane);
  }
  for (int i = 0; cell.peephole && i < cells::kPeepholes; ++i) {
    kernels.load(offset(view_of(source.peephole), 0, i), hidden, weights.peephole + i * plane);
  }
}

void pack_forward(const Kernels& kernels, const Matrix& matrix, int member, int members) {
  const int64_t pitch = panel_pitch(kernels, matrix.depth);
  const Range vectors =
      share(2 * forward_panels(kernels, matrix.units, matrix.gates), members, member, 2);
  for (int64_t v = vectors.begin; v < vectors.end; ++v) {
    const int64_t unit = v / matrix.gates * kernels.lanes;
    const int64_t count = std::clamp<int64_t>(matrix.units - unit, 0, kernels.lanes);
    kernels.pack(offset(matrix.source, 0, v % matrix.gates * matrix.units + unit), count,
                 kernels.lanes, matrix.depth,
                 reinterpret_cast<float*>(matrix.packed) + v / 2 * pitch + v % 2 * kernels.lanes,
                 pitch);
  }
}

void pack_backward(const Kernels& kernels, const Matrix& matrix, int member, int members) {
  const int64_t depth = matrix.gates * matrix.units, pitch = panel_pitch(kernels, depth);
  const Range columns = share(matrix.depth, members, member, kernels.panel());
  View transposed = offset(matrix.source, 0, 0, columns.begin);
  std::swap(transposed.sequence, transposed.unit);
  kernels.pack(transposed, columns.size(), round_up(columns.size(), kernels.panel()), depth,
               reinterpret_cast<float*>(matrix.packed) + columns.begin / kernels.panel() * pitch,
               pitch);
}

}  // namespace

ChainWeights chain_weights(const Problem& problem, const PackedWeights& packed, const Chain& chain,
                           const View& weight_ih) {
  char* start = static_cast<char*>(packed.data) + bytes_before(problem, packed, chain.index);
  return lay_out(problem, packed, start, chain, weight_ih);
}

int64_t packed_bytes(const Problem& problem, const PackedWeights& packed) {
  return bytes_before(problem, packed, problem.spec.layers * problem.spec.directions());
}

void pack_weights(const Problem& problem, const Weights& weights, const PackedWeights& packed,
                  int threads) {
  const Kernels& kernels = all_kernels()[packed.target];
  parallel(threads, [&](int member, int members) {
    for (int index = 0; index < std::ssize(weights); ++index) {
      Chain chain = bare_chain(problem.spec, index);
      chain.weight_hh = view_of(weights[index].weight_hh);
      chain.weight_hr = view_of(weights[index].weight_hr);
      const ChainWeights to =
          chain_weights(problem, packed, chain, view_of(weights[index].weight_ih));
      if (member == 0) pack_vectors(kernels, problem, weights[index], to);
      for (const Matrix& matrix : {to.input, to.phase[0], to.phase[1]}) {
        if (matrix.packed == nullptr) continue;
        (problem.pass == Pass::forward ? pack_forward : pack_backward)(kernels, matrix, member,
                                                                       members);
      }
    }
  });
}

void narrow_weights(const Problem& problem, const PackedWeights& from, const PackedWeights& to) {
  const Kernels& kernels = all_kernels()[from.target];
  for (int index = 0; index < problem.spec.layers * problem.spec.directions(); ++index) {
    const Chain chain = bare_chain(problem.spec, index);
    const ChainWeights wide = chain_weights(problem, from, chain);
    const ChainWeights narrow = chain_weights(problem, to, chain);
    std::copy(wide.bias, reinterpret_cast<float*>(wide.input.packed), narrow.bias);
    kernels.narrow(reinterpret_cast<const float*>(wide.input.packed),
                   (wide.end - wide.input.packed) / size_of(DType::f32), to.dtype,
                   reinterpret_cast<uint16_t*>(narrow.input.packed));
  }
}

Product forward_product(const Kernels& kernels, const Matrix& matrix, Range units, Rows c) {
  const int64_t pitch = panel_pitch(kernels, matrix.depth);
  const int64_t first_panel = units.begin / kernels.panel() * matrix.gates;
  return {.a = nullptr,
          .a_pitch = 0,
          .rows = 0,
          .depth = matrix.depth,
          .w = matrix.packed == nullptr
                   ? nullptr
                   : matrix.packed + first_panel * pitch * size_of(matrix.dtype),
          .w_dtype = matrix.dtype,
          .panel_pitch = pitch,
          .columns = forward_panels(kernels, units.size(), matrix.gates) * kernels.panel(),
          .c = c.data,
          .c_pitch = c.pitch};
}

void multiply_unpacked(const Kernels& kernels, const Matrix& matrix, Range units,
                       const Product& product) {
  for (int64_t g = 0; g < matrix.gates; ++g) {
    kernels.dots({.a = product.a,
                  .a_pitch = product.a_pitch,
                  .rows = product.rows,
                  .depth = matrix.depth,
                  .w = offset(matrix.source, 0, g * matrix.units + units.begin),
                  .columns = units.size(),
                  .c = product.c + g * kernels.lanes,
                  .c_pitch = product.c_pitch,
                  .vector_pitch = int64_t{matrix.gates} * kernels.lanes});
  }
}

Product backward_product(const Kernels& kernels, const Matrix& matrix, Range columns,
                         int first_gate, int gates) {
  const int64_t pitch = panel_pitch(kernels, matrix.gates * matrix.units);
  return {.a = nullptr,
          .a_pitch = 0,
          .rows = 0,
          .depth = gates * matrix.units,
          .w = reinterpret_cast<const float*>(matrix.packed) +
               columns.begin / kernels.panel() * pitch +
               first_gate * matrix.units * kernels.panel(),
          .w_dtype = DType::f32,
          .panel_pitch = pitch,
          .columns = round_up(columns.size(), kernels.panel()),
          .c = nullptr,
          .c_pitch = 0};
}

}  // namespace rondo::cpu
