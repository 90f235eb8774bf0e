// The layout of packed weights, and products with them.
//
// A forward matrix's columns run [vector of units, gate, lane], so that a run of units is a run of
// panels. A backward matrix is the transpose: its columns are units, and its depth is [gate, unit].
#pragma once

#include "base/views.h"
#include "cpu/kernels/kernels.h"
#include "cpu/threads.h"
#include "stack/recurrence.h"

namespace rondo::cpu {

inline const Kernels& kernels_of(const Problem& problem) {
  return all_kernels()[problem.cpu_target];
}

Packing packing_of(const Problem& problem);

// The units of whole panels on every target.
inline int64_t padded_units(int64_t units) { return round_up(units, 32); }

inline int64_t forward_panels(const Kernels& kernels, int64_t units, int gates) {
  return (kernels.vectors(units) * gates + 1) / 2;
}

// The rows of one of a cell's matrices that one product uses: [gates * units, depth].
struct MatrixLayout {
  int matrix = 0;
  int64_t first_row = 0;
  int gates = 0;
  int64_t units = 0;
  int64_t depth = 0;
  int64_t panel_pitch = 0;  // In elements.
  int64_t at = 0;           // In bytes from the start of its segment's weights.

  View source_in(const Parameters& parameters) const {
    return offset(parameters.matrices[matrix], 0, first_row);
  }
};

// Each segment has a plane of f32 for each constant, and then its matrices if those are packed.
class WeightLayout {
 public:
  explicit WeightLayout(const Problem& problem);

  const Packing& packing() const { return packing_; }
  int64_t plane() const { return plane_; }
  const MatrixLayout& stage(int index) const { return stages_[index]; }
  const MatrixLayout& input(int segment) const {
    return inputs_[segment < stack_.chains() ? 0 : 1];
  }
  int64_t bytes_before(int64_t segment) const {
    const int64_t of_first_layer = std::min(segment, stack_.chains());
    return of_first_layer * segment_bytes_[0] + (segment - of_first_layer) * segment_bytes_[1];
  }
  int64_t bytes() const { return bytes_before(stack_.layers * stack_.chains()); }

  void pack(std::span<const Parameters> parameters, const SharedValues& shared, void* memory,
            int threads) const;
  // Writes the matrices of `parameters`. It serves int8 alone.
  void unpack(const void* memory, std::span<const Parameters> parameters) const;

  // A forward product for some units, which start at a whole panel, with the weights of the segment
  // at `start`. Its `a` and `rows` are left to set.
  Product forward_product(const char* start, const MatrixLayout& matrix, Range units,
                          Rows c) const {
    const int64_t first_panel = forward_panels(kernels_, units.begin, matrix.gates);
    return {.a = nullptr,
            .a_pitch = 0,
            .rows = 0,
            .depth = matrix.depth,
            .w = start + matrix.at + first_panel * matrix.panel_pitch * size_of(packing_.dtype),
            .w_dtype = packing_.dtype,
            .panel_pitch = matrix.panel_pitch,
            .columns = forward_panels(kernels_, units.size(), matrix.gates) * kernels_.panel(),
            .c = c.data,
            .c_pitch = c.pitch};
  }
  // A backward product of some of a stage's gates, for some columns of its matrix.
  Product backward_product(const char* start, int stage, Range columns, int first_gate,
                           int gates) const;

 private:
  void pack_constants(const Parameters& parameters, const SharedValues& shared, int64_t chain,
                      float* planes) const;

  const Kernels& kernels_;
  StackShape stack_;
  Pass pass_;
  Packing packing_;
  int64_t plane_;
  std::array<MatrixLayout, cells::kMaxStages> stages_;
  // Of the first layer, and of every later one.
  std::array<MatrixLayout, 2> inputs_;
  std::array<int64_t, 2> segment_bytes_{};
};

// Runs a forward product on a matrix that is read where it lies.
void multiply_unpacked(const Kernels& kernels, const MatrixLayout& matrix,
                       const Parameters& parameters, Range units, const Product& product);

}  // namespace rondo::cpu
