// The vector kernels, as plain functions. There is one table for each target.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/integers.h"
#include "base/map_op.h"
#include "base/small_list.h"
#include "base/view.h"
#include "cells/cell_types.h"
#include "cpu/kernels/bytes.h"
#include "rondo/tensor.h"
#include "stack/row_layout.h"

namespace rondo::cpu {

// Rows of f32.
struct Rows {
  float* data = nullptr;
  int64_t pitch = 0;

  float* operator[](int64_t row) const { return data + row * pitch; }
  // Absent rows stay absent.
  Rows from(int64_t row, int64_t column = 0) const {
    return {data == nullptr ? nullptr : data + row * pitch + column, pitch};
  }
};

// Asks the cache for some memory, a share at a time.
class Warming {
 public:
  Warming(std::span<const float> memory, int64_t shares)
      : next_(memory.data()),
        end_(memory.data() + memory.size()),
        share_(memory.empty() ? 0 : ceil_div(std::ssize(memory), shares)) {}

  void advance() {
    constexpr int64_t kLine = 16;
    for (int64_t i = 0; i < share_ && end_ - next_ >= kLine; i += kLine, next_ += kLine) {
      __builtin_prefetch(next_, 0, 2);
    }
  }

 private:
  const float *next_, *end_;
  int64_t share_;
};

struct SideProduct;

// c [rows, columns] (+)= a [rows, depth] * w. `w` is packed in panels of [depth, 2 vectors].
struct Product {
  const float* a;
  int64_t a_pitch;
  int64_t rows;
  int64_t depth;
  const void* w;
  DType w_dtype;
  int64_t panel_pitch;  // In elements.
  int64_t columns;
  float* c;
  int64_t c_pitch;
  bool accumulate = false;
  // Last panel first: what the previous step left in the cache is then used before it is evicted.
  bool backwards = false;
  // What the caller will touch next; it is fetched meanwhile.
  std::span<const float> soon{};
  // If not 0, each operand is taken in this many bf16 parts: 1, or on tiles 3 for f32's precision.
  // `w` is then f32, or bf16 from `Kernels::pair`.
  int parts = 0;
  float* scratch = nullptr;            // Of `parts_scratch` values, or for int8 of `bytes_scratch`.
  Rounding rounding = Rounding::fine;  // Only for int8 weights.
  SideProduct* beside = nullptr;       // Only for one row and f32 weights.
};

// A product of one row waits for its weights, and leaves the multipliers idle. They can work on
// another one meanwhile, which has f32 weights and many rows. Its bits are the same either way.
struct SideProduct {
  static constexpr int kRows = 4;  // Of a tile.

  Product product;  // Of whole tiles and whole panels.
  // How far it has come.
  int64_t column = 0;
  int64_t row = 0;
  int64_t k = 0;
  float sums[kRows][32] = {};

  bool is_done() const { return column == product.columns; }
};

// A product in parts is cut into pieces of this size, whose converted operands stay in L2.
constexpr int64_t kPartsRows = 192, kPartsDepth = 1536;

constexpr int64_t parts_scratch(int parts, int64_t rows, int64_t depth) {
  return (round_up(std::min(rows, kPartsRows), 16) + 64) *
         std::min(round_up(depth, 32) * parts, kPartsDepth) / 2;
}

// The same with `w` [columns, depth] read where it lies; c's vectors lie `vector_pitch` apart.
struct Dots {
  const float* a;
  int64_t a_pitch;
  int64_t rows;
  int64_t depth;
  View w;
  int64_t columns;
  float* c;
  int64_t c_pitch;
  int64_t vector_pitch;
  bool accumulate = false;
};

// One stage of a cell on a run of units of some sequences. Every row starts at the run's first
// unit, and has room for whole vectors unless noted. The lists follow those of the cell's
// declaration.
struct UnitRun {
  int64_t sequences;
  int64_t units;
  const RowLayout* layout;
  const float* constants;  // A plane for each.
  int64_t plane;
  SmallList<Rows, cells::kMaxInputs> inputs;  // One that is not per unit has one value in a row.
  SmallList<Rows, cells::kMaxStates> states;  // In backward, their gradients.
  // In backward, their gradients. They may be absent, and have no room past the last unit.
  SmallList<Rows, cells::kMaxOutputs> outputs;
  Rows tape;  // Forward needs none unless a stage reads what an earlier one saved.
};

// The states are updated in place, but for the first, which other threads may still be reading.
struct ForwardRun : UnitRun {
  Rows projected;  // [vector, gate, lane]
  Rows received;   // [vector, value, lane], or after a sum [value]
  // The next stage's operands, a plane apart; after the last stage, the new first state.
  Rows sent;
};

struct BackwardRun : UnitRun {
  Rows dsent;      // By unit, or before a sum by value.
  Rows totals;     // A plane for each constant.
  Rows gradients;  // It has no room past the last unit.
};

// The products for many steps of one sequence of a tiny layer. The rows of its `ForwardRun` are
// steps, but each state is one row, and the first state and `sent` swap places at every step.
struct TinyRun {
  Product recurrent;  // Its weights are f32. With `backwards`, every other step turns round.
  Product folded;     // With a depth of 0, `projected` holds the projected input instead.
  Rows x;
};

// The tiny kernel keeps one set of sums in registers for both products.
constexpr bool has_tiny_kernel(const cells::Declaration& cell) {
  return cell.stages.size == 1 && cell.stages[0].received.size == cell.projected_gates();
}

struct CellKernels {
  std::array<void (*)(const ForwardRun&), cells::kMaxStages> forward;
  std::array<void (*)(const BackwardRun&), cells::kMaxStages> backward;
  void (*tiny)(const TinyRun&, const ForwardRun&);
};

// A run of an element-wise operation. Buffers have room for whole vectors and whole random blocks.
template <class T>
struct MapRun {
  MapOp op;
  int64_t count;
  const T* a;
  const T* b;
  const float* random;
  T* out;
  T p, q, r;
};

struct Kernels {
  const char* name;
  int index;
  int lanes;

  // Between `count` elements along a view's `unit` axis and f32.
  void (*load)(const View& from, int64_t count, float* to);
  void (*add_from)(const View& from, int64_t count, float* to);
  void (*store)(const float* from, int64_t count, const View& to);
  // The same for each of `rows` along its `sequence` axis.
  void (*load_rows)(const View& from, int64_t rows, int64_t count, Rows to);

  // to [depth, columns] = from [columns, depth], with rows `to_pitch` apart.
  void (*transpose)(const View& from, int64_t columns, int64_t depth, float* to, int64_t to_pitch);
  // `from` is [columns, depth]. The rest of the last panel, or of a lone vector, is zeroed.
  void (*pack)(const View& from, int64_t columns, int64_t padded_columns, int64_t depth, float* to,
               int64_t panel_pitch);
  // Converts packed panels to the 16-bit form that `multiply_floats` reads.
  void (*narrow)(const float* from, int64_t count, DType dtype, uint16_t* to);
  void (*multiply_floats)(const Product&);
  // These two are null without bf16 instructions. `pair` converts `depth` rows of a panel.
  void (*multiply_parts)(const Product&);
  void (*pair)(const float* from, int64_t depth, uint16_t* to);
  bool has_tiles;
  // For int8 weights. The first is whichever of its kind is best for this table.
  void (*multiply_bytes)(const Product&);
  void (*multiply_bytes_plainly)(const Product&);
  void (*multiply_bytes_on_tiles)(const Product&);
  int inputs_per_unit;  // The most that `multiply_bytes` bears with `Rounding::of_input`.
  void (*dots)(const Dots&);
  // Reads an f32 `w` [depth, columns] where it lies, with rows `panel_pitch` apart.
  void (*sum_rows)(const Product&);
  // c [n] += a [depth] * b [depth, n]
  void (*multiply_f64)(const double* a, const double* b, int64_t depth, int64_t n, double* c);

  void (*map)(const MapRun<float>&);
  void (*map_f64)(const MapRun<double>&);
  // Four values for each of at most `kRandomBlocks` blocks.
  void (*draw)(uint64_t seed, uint64_t position, unsigned series, int blocks, bool gaussian,
               float* to);

  // They serve the built-in cells, and the next two any other.
  std::array<CellKernels, cells::kCellCount> cells;
  void (*interpret_forward)(const program::Compiled&, int stage, const ForwardRun&);
  void (*interpret_backward)(const program::Compiled&, int stage, const BackwardRun&);
  float (*sum)(const float* values, int64_t count);
  float (*sum_squares)(const float* values, int64_t count, float centre);

  void run_stage(const rondo::cells::CellType& type, int stage, const ForwardRun& run) const {
    if (type.compiled != nullptr) return interpret_forward(*type.compiled, stage, run);
    cells[type.index].forward[stage](run);
  }
  void run_stage(const rondo::cells::CellType& type, int stage, const BackwardRun& run) const {
    if (type.compiled != nullptr) return interpret_backward(*type.compiled, stage, run);
    cells[type.index].backward[stage](run);
  }

  int panel() const { return 2 * lanes; }
  // How many vectors hold `count` values. A division would show in the time of a one-step call.
  int64_t vectors(int64_t count) const {
    return (count + lanes - 1) >> std::countr_zero(static_cast<unsigned>(lanes));
  }
  void multiply(const Product& product) const {
    if (product.w_dtype == DType::int8) return multiply_bytes(product);
    (product.parts == 0 ? multiply_floats : multiply_parts)(product);
  }
  // The `Product::parts` that are fastest for these sizes, where `bf16` allows rounding to that.
  int parts_for(bool bf16, int64_t rows, int64_t depth, int64_t columns) const {
    if (multiply_parts == nullptr || depth < 16 || columns < 16) return 0;
    if (bf16) return rows >= 8 ? 1 : 0;
    return has_tiles && rows >= 32 && depth >= 48 && columns >= 64 ? 3 : 0;
  }
};

constexpr int kRandomBlocks = 144;

// AVX-512 VNNI, or NEON's dot products.
bool has_byte_dot_products();

// Those that this processor runs, best first.
std::span<const Kernels> all_kernels();
const Kernels& current_kernels();
void choose_kernels(std::string_view name);

enum class Target : uint8_t { avx512, avx2, baseline };
// Each fills its part of the table, and returns whether the target was compiled.
bool add_matrix_kernels(Target target, Kernels& kernels);
bool add_forward_kernels(Target target, Kernels& kernels);
bool add_backward_kernels(Target target, Kernels& kernels);
bool add_tiny_kernels(Target target, Kernels& kernels);
bool add_program_kernels(Target target, Kernels& kernels);
bool add_byte_kernels(Target target, Kernels& kernels);
bool add_map_kernels(Target target, Kernels& kernels);
// The AVX-512 table, alone and with each kind of bf16 instructions that this processor has, best
// first.
std::vector<Kernels> with_bf16_units(const Kernels& plain);

}  // namespace rondo::cpu
