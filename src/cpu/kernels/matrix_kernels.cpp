// Packing, and the one register tile behind every matrix product.
#include <utility>

#include "cpu/kernels/row_tiles.h"
#include "cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/matrix_kernels.cpp"
#include <hwy/foreach_target.h>

#include "base/integers.h"
#include "cpu/kernels/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rondo::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kPanel = 2 * kLanes;
constexpr int kMaxRows = 6;
// Sums restart after this many terms, which bounds their rounding error and keeps a panel in L1.
constexpr int64_t kDepthBlock = kLanes < 16 ? 256 : 128;

// Weights past these sizes are worth prefetching for many tiles, and for one or two (Zen 3, Xeon).
constexpr int64_t kNearBytes = 256 << 10, kFarBytes = 6 << 20;

// As many panels as the registers hold beside `rows`.
constexpr int most_panels(int rows) {
  constexpr bool kHas32Registers = HWY_TARGET == HWY_AVX3 || (HWY_ARCH_ARM_A64 && !kPortable);
  constexpr int kOf16[] = {4, 2, 2, 1, 1, 1}, kOf32[] = {4, 4, 4, 3, 2, 2};
  return (kHas32Registers ? kOf32 : kOf16)[rows - 1];
}

void pack(const View& from, int64_t columns, int64_t padded_columns, int64_t depth, float* to,
          int64_t panel_pitch) {
  const int64_t whole = columns / kPanel * kPanel;
  if (from.sequence == 1 && from.type == kF32) {
    // Eight rows at a time, so that both sides use whole cache lines.
    for (int64_t first = 0; first < depth; first += 8) {
      for (int64_t column = 0; column < whole; column += kPanel) {
        for (int64_t k = first; k < std::min(first + 8, depth); ++k) {
          const float* in = static_cast<const float*>(from.data) + k * from.unit + column;
          float* out = to + column / kPanel * panel_pitch + k * kPanel;
          store(load(in), out);
          store(load(in + kLanes), out + kLanes);
        }
      }
    }
  }
  const int64_t done = from.sequence == 1 && from.type == kF32 ? whole : 0;
  for (int64_t column = done; column < padded_columns; column += kPanel) {
    float* panel = to + column / kPanel * panel_pitch;
    const int64_t width = std::min(kPanel, columns - column);
    const int64_t room = std::min(kPanel, padded_columns - column);
    for (int64_t k = 0; width < room && k < depth; ++k) {
      for (int64_t i = 0; i < room; i += kLanes) store(splat(0), panel + k * kPanel + i);
    }
    if (width <= 0) continue;
    if (from.sequence == 1 && from.unit != 1) {
      for (int64_t k = 0; k < depth; ++k) {
        View row = offset(from, 0, column, k);
        row.unit = 1;
        load_row<false>(row, width, panel + k * kPanel);
      }
    } else {
      transpose(offset(from, 0, column), width, depth, panel, kPanel);
    }
  }
}

// A word of bf16 holds a lane of each of the panel's vectors, so that a shift or a mask widens it.
void narrow(const float* from, int64_t count, DType dtype, uint16_t* to) {
  if (dtype == DType::f16) return store_row(from, count, {to, 0, 0, 1, kF16});
  for (int64_t at = 0; at < count; at += kPanel) {
    for (int64_t i = 0; i < kPanel; ++i)
      to[at + i % kLanes * 2 + i / kLanes] = to_bf16(from[at + i]);
  }
}

template <class W>
HWY_INLINE Vector load_half_panel(const W* row, int half) {
  if constexpr (std::is_same_v<W, Bf16>) {
    const auto words = hn::LoadU(Words(), reinterpret_cast<const uint32_t*>(row));
    return hn::BitCast(Floats(), half == 0 ? hn::ShiftLeft<16>(words)
                                           : hn::And(words, hn::Set(Words(), 0xFFFF0000U)));
  } else {
    return load(row + half * kLanes);
  }
}

struct Tile {
  const float* a;
  int64_t a_pitch;
  const void* w;
  int64_t panel_pitch;
  int64_t depth;
  float* c;
  int64_t c_pitch;
  int64_t columns;
  bool accumulate;
  const char* ahead;  // If not null, the next weights, which this tile asks the cache for.
};

HWY_NOINLINE void finish_edge(const Tile& tile, const float* sums, int rows, int64_t pitch) {
  for (int row = 0; row < rows; ++row) {
    float* c = tile.c + row * tile.c_pitch;
    const View from{const_cast<float*>(sums + row * pitch), 0, 0, 1, kF32};
    tile.accumulate ? load_row<true>(from, tile.columns, c)
                    : load_row<false>(from, tile.columns, c);
  }
}

// Adds one term to each sum. Whichever operand has fewer values stays in registers.
template <class W, int kRows, int kVectors>
HWY_INLINE void add_term(const float* a, int64_t a_pitch, const W* w, int64_t panel_pitch,
                         Vector (&sums)[kRows][kVectors]) {
  if constexpr (kRows <= kVectors) {
    Vector left[kRows];
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) left[r] = splat(a[r * a_pitch]);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      const Vector right = load_half_panel(w + v / 2 * panel_pitch, v % 2);
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) sums[r][v] = hn::MulAdd(left[r], right, sums[r][v]);
    }
  } else {
    Vector right[kVectors];
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) right[v] = load_half_panel(w + v / 2 * panel_pitch, v % 2);
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const Vector left = splat(a[r * a_pitch]);
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
    }
  }
}

template <int kRows, int kVectors>
HWY_INLINE void store_sums(const Vector (&sums)[kRows][kVectors], float* c, int64_t c_pitch,
                           bool accumulate) {
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kVectors; ++i) {
    float* to = c + i / kVectors * c_pitch + i % kVectors * kLanes;
    const Vector sum = sums[i / kVectors][i % kVectors];
    store(accumulate ? sum + load(to) : sum, to);
  }
}

// Not inlined: g++ 12 spills the sums of an inlined tile.
template <class W, int kRows, int kPanels>
HWY_NOINLINE void multiply_tile(const Tile& tile) {
  constexpr int kVectors = 2 * kPanels;
  Vector sums[kRows][kVectors];
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = splat(0);
  const float* a = tile.a;
  const auto* w = static_cast<const W*>(tile.w);
  const int64_t a_pitch = tile.a_pitch, panel_pitch = tile.panel_pitch;
  const float* const end = a + tile.depth;
  // With one or two rows, loads are the limit, and the processor's own prefetching does better.
  if (kRows > 2 && tile.ahead != nullptr) {
    constexpr int kLines = ceil_div(kPanel * sizeof(W), 64);
    for (const char* ahead = tile.ahead; a != end; ++a, w += kPanel, ahead += kPanel * sizeof(W)) {
#pragma GCC unroll 8
      for (int i = 0; i < kPanels * kLines; ++i) {
        __builtin_prefetch(ahead + i / kLines * panel_pitch * sizeof(W) + i % kLines * 64, 0, 2);
      }
      add_term(a, a_pitch, w, panel_pitch, sums);
    }
  } else {
#pragma GCC unroll 4
    for (; a != end; ++a, w += kPanel) add_term(a, a_pitch, w, panel_pitch, sums);
  }

  float edge[kRows * kVectors * kLanes];
  const bool whole = tile.columns >= kVectors * kLanes;
  store_sums(sums, whole ? tile.c : edge, whole ? tile.c_pitch : kVectors * kLanes,
             whole && tile.accumulate);
  if (!whole) finish_edge(tile, edge, kRows, kVectors * kLanes);
}

// Stores the sums of a side product's tile, and moves on in the order of `multiply_as`.
HWY_INLINE void finish_side_tile(SideProduct& side, const Vector (&sums)[SideProduct::kRows][2]) {
  const Product& p = side.product;
  const int64_t first = (side.k - 1) / kDepthBlock * kDepthBlock;
  store_sums(sums, p.c + side.row * p.c_pitch + side.column, p.c_pitch, first > 0);
  side.row = side.row + SideProduct::kRows == p.rows ? 0 : side.row + SideProduct::kRows;
  if (side.row > 0) {
    side.k = first;
  } else if (side.k == p.depth) {
    side.k = 0;
    side.column += kPanel;
  }
}

// One row by two whole panels. Each of its terms goes with one of a tile of the side product.
HWY_NOINLINE void multiply_tile_beside(const Tile& tile, SideProduct& side) {
  constexpr int kRows = SideProduct::kRows;
  const Product& p = side.product;
  const int64_t panel_pitch = tile.panel_pitch, side_pitch = p.a_pitch;
  Vector sums[1][4] = {{splat(0), splat(0), splat(0), splat(0)}};
  const float* a = tile.a;
  const auto* w = static_cast<const float*>(tile.w);
  const float* const end = a + tile.depth;
  while (a != end && !side.is_done()) {
    const int64_t into_block = side.k % kDepthBlock;
    const int64_t left = std::min(kDepthBlock - into_block, p.depth - side.k);
    const int64_t terms = std::min(left, end - a);
    Vector side_sums[kRows][2];
#pragma GCC unroll 8
    for (int i = 0; i < 2 * kRows; ++i) {
      side_sums[i / 2][i % 2] =
          into_block == 0 ? splat(0) : load(side.sums[i / 2] + i % 2 * kLanes);
    }
    const float* side_a = p.a + side.row * side_pitch + side.k;
    const float* side_w =
        static_cast<const float*>(p.w) + side.column / kPanel * p.panel_pitch + side.k * kPanel;
#pragma GCC unroll 2
    for (const float* const stop = a + terms; a != stop;
         ++a, ++side_a, w += kPanel, side_w += kPanel) {
      add_term(side_a, side_pitch, side_w, 0, side_sums);
      add_term(a, 0, w, panel_pitch, sums);
    }
    side.k += terms;
    if (terms == left) {
      finish_side_tile(side, side_sums);
    } else {
      store_sums(side_sums, side.sums[0], std::ssize(side.sums[0]), false);
    }
  }
  for (; a != end; ++a, w += kPanel) add_term(a, 0, w, panel_pitch, sums);
  store_sums(sums, tile.c, 0, tile.accumulate);
}

using TileFunction = void (*)(const Tile&);

// Indexed by (rows - 1) * 4 + panels - 1.
template <class W, int... kIndex>
constexpr std::array<TileFunction, sizeof...(kIndex)> tile_table(
    std::integer_sequence<int, kIndex...> /*indices*/) {
  return {
      &multiply_tile<W, kIndex / 4 + 1, std::min(kIndex % 4 + 1, most_panels(kIndex / 4 + 1))>...};
}
template <class W>
constexpr auto kTiles = tile_table<W>(std::make_integer_sequence<int, kMaxRows * 4>());

// From this many tiles on, widening a block of 16-bit weights once beats doing so in each tile.
constexpr int64_t kTilesToWiden = 4;
constexpr int64_t kWidenedPitch = kDepthBlock * kPanel;

template <class W>
HWY_INLINE void widen(const W* from, int64_t panel_pitch, int64_t panels, int64_t depth,
                      float* to) {
  for (int64_t panel = 0; panel < panels; ++panel, from += panel_pitch, to += kWidenedPitch) {
    for (int64_t at = 0; at < depth * kPanel; at += kPanel) {
      store(load_half_panel(from + at, 0), to + at);
      store(load_half_panel(from + at, 1), to + at + kLanes);
    }
  }
}

template <class W>
HWY_INLINE void multiply_as(const Product& p) {
  const RowTiles tiles(p.rows, kMaxRows);
  const int64_t most = most_panels(static_cast<int>(tiles.tallest)),
                panels = ceil_div(p.columns, kPanel);
  Tile tile{};
  tile.a_pitch = p.a_pitch;
  constexpr bool kIsNarrow = sizeof(W) < sizeof(float);
  const bool widens = kIsNarrow && tiles.count >= kTilesToWiden;
  // That many tiles have five rows or six at their tallest.
  HWY_ALIGN float widened[kIsNarrow ? most_panels(5) * kWidenedPitch : 1];
  const auto& functions = widens ? kTiles<float> : kTiles<W>;
  tile.panel_pitch = widens ? kWidenedPitch : p.panel_pitch;
  tile.c_pitch = p.c_pitch;

  const bool asks = p.depth * p.columns * static_cast<int64_t>(sizeof(W)) >
                    (tiles.count > 2 ? kNearBytes : kFarBytes);
  const auto* const w = static_cast<const W*>(p.w);
  Warming warming(p.soon, panels / most * tiles.count * ceil_div(p.depth, kDepthBlock) + 1);
  for (int64_t done = 0, count = 0; done < panels; done += count) {
    const int64_t left = panels - done;
    const bool is_beside = p.beside != nullptr && !p.beside->is_done() && left >= 2;
    count = is_beside ? 2 : left <= most ? left : left == most + 1 && most > 2 ? most - 1 : most;
    const int64_t panel = p.backwards ? left - count : done;
    tile.columns = p.columns - panel * kPanel;
    for (int64_t k = 0; k < p.depth; k += kDepthBlock) {
      tile.a = p.a + k;
      tile.w = w + panel * p.panel_pitch + k * kPanel;
      const int64_t next =
          std::clamp<int64_t>(panel + (p.backwards ? -most : count), 0, panels - 1);
      const auto* const ahead = reinterpret_cast<const char*>(
          k + kDepthBlock < p.depth ? w + panel * p.panel_pitch + (k + kDepthBlock) * kPanel
                                    : w + next * p.panel_pitch);
      tile.depth = std::min(kDepthBlock, p.depth - k);
      if (widens) {
        widen(static_cast<const W*>(tile.w), p.panel_pitch, count, tile.depth, widened);
        tile.w = widened;
      }
      tile.c = p.c + panel * kPanel;
      tile.accumulate = p.accumulate || k > 0;
      for (int64_t i = 0; i < tiles.count; ++i) {
        const int64_t rows = tiles.rows_of(i);
        tile.ahead = asks && i == tiles.count - 1 ? ahead : nullptr;
        if (!kIsNarrow && is_beside && tile.columns >= 2 * kPanel) {
          multiply_tile_beside(tile, *p.beside);
        } else {
          functions[(rows - 1) * 4 + count - 1](tile);
        }
        warming.advance();

        tile.a += rows * p.a_pitch;
        tile.c += rows * p.c_pitch;
      }
    }
  }
}

void multiply(const Product& product) {
  if (product.w_dtype == DType::f32) return multiply_as<float>(product);
  product.w_dtype == DType::f16 ? multiply_as<F16>(product) : multiply_as<Bf16>(product);
}

template <class W>
void dots_as(const Dots& p) {
  constexpr int kColumns = 8;
  const int64_t whole = p.depth / kLanes * kLanes, rest = p.depth - whole;
  for (int64_t first = 0; first < p.columns; first += kColumns) {
    const W* w[kColumns];
    for (int i = 0; i < kColumns; ++i) {
      w[i] = static_cast<const W*>(p.w.data) + std::min(first + i, p.columns - 1) * p.w.sequence;
    }
    for (int64_t row = 0; row < p.rows; ++row) {
      const float* a = p.a + row * p.a_pitch;
      Vector sums[kColumns];
#pragma GCC unroll 8
      for (int i = 0; i < kColumns; ++i) {
        sums[i] =
            rest == 0 ? splat(0) : load_first(a + whole, rest) * load_first(w[i] + whole, rest);
      }
      for (int64_t k = 0; k < whole; k += kLanes) {
        const Vector left = load(a + k);
#pragma GCC unroll 8
        for (int i = 0; i < kColumns; ++i) sums[i] = hn::MulAdd(left, load(w[i] + k), sums[i]);
      }
#pragma GCC unroll 8
      for (int i = 0; i < kColumns; ++i) {
        const int64_t column = first + i;
        if (column >= p.columns) break;
        float& to = p.c[row * p.c_pitch + column / kLanes * p.vector_pitch + column % kLanes];
        const float sum = hn::GetLane(hn::SumOfLanes(Floats(), sums[i]));
        to = p.accumulate ? to + sum : sum;
      }
    }
  }
}

void dots(const Dots& product) {
  if (product.w.type == kF32) return dots_as<float>(product);
  product.w.type == kF16 ? dots_as<F16>(product) : dots_as<Bf16>(product);
}

template <int kDepth>
HWY_INLINE void sum_some_rows(const Product& p, int64_t first) {
  const int64_t pitch = p.panel_pitch, whole = p.columns / kLanes * kLanes,
                rest = p.columns - whole;
  const float* w = static_cast<const float*>(p.w) + first * pitch;
  const bool accumulate = p.accumulate || first > 0;
  for (int64_t row = 0; row < p.rows; ++row) {
    float* c = p.c + row * p.c_pitch;
    Vector factors[kDepth];
#pragma GCC unroll 8
    for (int k = 0; k < kDepth; ++k) factors[k] = splat(p.a[row * p.a_pitch + first + k]);
    const auto sum_at = [&](int64_t column, const auto& read) {
      Vector sum = factors[0] * read(w + column);
#pragma GCC unroll 8
      for (int k = 1; k < kDepth; ++k)
        sum = hn::MulAdd(factors[k], read(w + k * pitch + column), sum);
      return accumulate ? sum + read(c + column) : sum;
    };
#pragma GCC unroll 2
    for (int64_t column = 0; column < whole; column += kLanes)
      store(sum_at(column, [](const float* from) { return load(from); }), c + column);
    if (rest == 0) continue;
    store_first(sum_at(whole, [&](const float* from) { return load_first(from, rest); }), rest,
                c + whole);
  }
}

void sum_rows(const Product& product) {
  constexpr int kRun = 8;
  int64_t k = 0;
  for (; k + kRun <= product.depth; k += kRun) sum_some_rows<kRun>(product, k);
  for (; k + 2 <= product.depth; k += 2) sum_some_rows<2>(product, k);
  if (k < product.depth) sum_some_rows<1>(product, k);
}

void multiply_f64(const double* a, const double* b, int64_t depth, int64_t n,
                  double* HWY_RESTRICT c) {
  int64_t k = 0;
  for (; k + 4 <= depth; k += 4, b += 4 * n) {
    for (int64_t j = 0; j < n; ++j) {
      c[j] += a[k] * b[j] + a[k + 1] * b[n + j] + a[k + 2] * b[2 * n + j] + a[k + 3] * b[3 * n + j];
    }
  }
  for (; k < depth; ++k, b += n) {
    for (int64_t j = 0; j < n; ++j) c[j] += a[k] * b[j];
  }
}

}  // namespace

void fill_matrix_kernels(Kernels& kernels) {
  kernels.name = kPortable                ? "portable"
                 : HWY_ARCH_ARM           ? "NEON"
                 : HWY_TARGET == HWY_AVX3 ? "AVX512"
                                          : hwy::TargetName(HWY_TARGET);
  kernels.lanes = kLanes;
  kernels.load = load_row<false>;
  kernels.add_from = load_row<true>;
  kernels.store = store_row;
  kernels.load_rows = load_rows;
  kernels.transpose = transpose;
  kernels.pack = pack;
  kernels.narrow = narrow;
  kernels.multiply_floats = multiply;
  kernels.dots = dots;
  kernels.sum_rows = sum_rows;
  kernels.multiply_f64 = multiply_f64;
}

}  // namespace rondo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rondo::cpu {
RONDO_EXPORT_KERNELS(add_matrix_kernels, fill_matrix_kernels)
}  // namespace rondo::cpu
#endif
