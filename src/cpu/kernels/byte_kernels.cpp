// Products with int8 weights. The sums are exact, so a row's result depends on that row alone.
#include <utility>

#include "cpu/kernels/row_tiles.h"
#include "cpu/kernels/targets.h"
#include "stack/operand_rounding.h"
#ifdef __x86_64__
#include "cpu/kernels/tiles.h"
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/byte_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/byte_units-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rondo::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kPanel = 2 * kLanes;
constexpr int kLargestByte = 127;

// One block of the depth of some rows of the operand.
struct Operand {
  int32_t* words;  // [row, plane, pitch]
  int64_t pitch;
  int64_t quads;
  int64_t rows;
  float scales[kBytesRows];
  int32_t excess[kBytesRows];  // What the weights' offset adds to each of a row's sums.
  uint64_t even_rows;          // A bit for each row that is rounded to low bytes alone.
};
static_assert(kBytesRows <= 8 * sizeof(Operand::even_rows));

// A row is even if its largest magnitude is up to this many times its mean one. Bytes with one
// scale then lose little of it, where they would lose most of a raw spectrum.
constexpr float kEvenInput = 8, kEvenState = 16;

// NaN or infinity in a row makes its scale NaN.
template <class Engine>
HWY_INLINE void round_row(const float* from, int64_t depth, Rounding rounding, Operand& to,
                          int64_t row) {
  using Unit = typename Engine::Unit;
  Sums bits = splat_word(0);
  Vector magnitudes = splat(0);
  for (int64_t i = 0; i < depth; i += kLanes) {
    const Vector magnitude = hn::Abs(load_first(from + i, depth - i));
    bits = hn::Max(bits, hn::BitCast(Integers(), magnitude));
    magnitudes += magnitude;
  }
  const auto largest = std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(Integers(), bits)));
  const bool is_finite = largest <= std::numeric_limits<float>::max();
  const float range = std::max(largest, 1e-30F);
  const bool is_even = Engine::kGainsFromEvenRows && rounding != Rounding::fine &&
                       largest * static_cast<float>(depth) <=
                           (rounding == Rounding::of_state ? kEvenState : kEvenInput) *
                               hn::GetLane(hn::SumOfLanes(Floats(), magnitudes));
  to.even_rows |= uint64_t{is_even} << row;
  const Vector factor = splat(is_finite ? (is_even ? kLargestByte : kLargestOperand) / range : 0);
  char* const first = reinterpret_cast<char*>(to.words + 2 * row * to.pitch);
  char* const second = first + 4 * to.pitch;
  Sums sum = splat_word(0);
  const int64_t known = is_finite ? depth : 0;
  for (int64_t i = 0; i < 4 * to.quads; i += Unit::kVectors * kLanes) {
    Vector values[Unit::kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < Unit::kVectors; ++v) {
      const int64_t at = i + v * kLanes;
      values[v] = at < known ? load_first(from + at, known - at) * factor : splat(0);
    }
    sum += Unit::store(values, first + i, second + i);
  }
  to.scales[row] = is_finite ? range * (is_even ? 1.F / kLargestByte : 1.F / kLargestOperand) : NAN;
  const auto total = static_cast<uint32_t>(hn::GetLane(hn::SumOfLanes(Integers(), sum)));
  to.excess[row] = static_cast<int32_t>(total * Unit::kOffset);
}

// Some rows of an operand by some panels.
struct Tile {
  const Operand& a;
  int64_t row;
  const int32_t* scales;  // The first panel's start.
  const int32_t* w;       // Its first quad of the block.
  int64_t panel_pitch;    // In words.
  float* c;
  int64_t c_pitch;
  bool accumulate;

  Tile from_panel(int64_t panel) const {
    Tile rest = *this;
    rest.scales += panel * panel_pitch;
    rest.w += panel * panel_pitch;
    rest.c += panel * kPanel;
    return rest;
  }

  HWY_INLINE void finish(Sums sums, int64_t r, int vector) const {
    const Sums scale = load_words(scales + vector / 2 * panel_pitch + vector % 2 * kLanes);
    const Vector value = hn::ConvertTo(Floats(), sums - splat_word(a.excess[row + r])) *
                         (hn::BitCast(Floats(), scale) * splat(a.scales[row + r]));
    float* const to = c + r * c_pitch + vector * kLanes;
    store(accumulate ? load(to) + value : value, to);
  }
};

// Those that a unit stores together, unless it takes each quad on its own.
template <class Unit>
constexpr int quads_at_once() {
  return Unit::kVectors == 1 ? 1 : Unit::kVectors * kLanes / 4;
}

// Adds one quad from each of the vectors that the unit has stored together.
template <class Unit, int kQuad = 0, int kRows, int kVectors>
HWY_INLINE void add_quads(const int32_t* a, int64_t pitch, const int32_t* w, int64_t panel_pitch,
                          Sums (&sums)[kRows][kVectors][Unit::kSumsEach]) {
  const auto second = [&](int row) HWY_ATTR { return splat_word(a[(2 * row + 1) * pitch]); };
  // Whichever operand has fewer values stays in registers.
  constexpr bool kHoldsRows = kRows < kVectors;
  constexpr int kInner = kHoldsRows ? kRows : kVectors;
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int r = kHoldsRows ? i % kInner : i / kInner, v = kHoldsRows ? i / kInner : i % kInner;
    Unit::template add<kQuad>(sums[r][v], load_words(w + v / 2 * panel_pitch + v % 2 * kLanes),
                              splat_word(a[2 * r * pitch]), second(r));
  }
  if constexpr (kQuad + 1 < Unit::kVectors) {
    add_quads<Unit, kQuad + 1>(a + kLanes / 4, pitch, w + kLanes / 4 * kPanel, panel_pitch, sums);
  } else {
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i)
      Unit::settle(sums[i / kVectors][i % kVectors], second(i / kVectors));
  }
}

template <class Unit, int kRows, int kPanels>
HWY_NOINLINE void multiply_tile(const Tile& tile) {
  constexpr int kVectors = 2 * kPanels, kEach = Unit::kSumsEach;
  Sums sums[kRows][kVectors][kEach];
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kVectors * kEach; ++i) {
    sums[i / kEach / kVectors][i / kEach % kVectors][i % kEach] = splat_word(0);
  }
  const int64_t pitch = tile.a.pitch, panel_pitch = tile.panel_pitch;
  const int32_t* a = tile.a.words + 2 * tile.row * pitch;
  const int32_t* w = tile.w;
  constexpr int kApart = quads_at_once<Unit>() / Unit::kVectors;
  const int32_t* const end = a + tile.a.quads;
  for (; a != end; a += quads_at_once<Unit>(), w += quads_at_once<Unit>() * kPanel) {
#pragma GCC unroll 2
    for (int first = 0; first < kApart; ++first) {
      add_quads<Unit>(a + first, pitch, w + first * kPanel, panel_pitch, sums);
    }
  }
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kVectors; ++i) {
    tile.finish(Unit::total(sums[i / kVectors][i % kVectors]), i / kVectors, i % kVectors);
  }
}

// Vector registers hold the sums.
template <class ItsUnit, int kPanelsOfManyRows = 1>
struct InRegisters {
  using Unit = ItsUnit;
  static constexpr bool kGainsFromEvenRows = false;
  static constexpr int kQuadsAtOnce = quads_at_once<Unit>();
  static constexpr bool kHas16Registers = HWY_TARGET == HWY_AVX2;
  static constexpr int kMostRows = kHas16Registers ? 3 : 6;
  static constexpr int most_panels(int64_t rows) {
    if (kHas16Registers) return rows == 1 ? 3 : 1;
    return rows == 1 ? 4 : rows == 2 ? 2 : kPanelsOfManyRows;
  }

  static HWY_INLINE void multiply(const Tile& tile, int64_t rows, int64_t panels) {
    static constexpr auto kTiles = []<int... kI>(std::integer_sequence<int, kI...>) {
      return std::array{
          &multiply_tile<Unit, kI / 4 + 1, std::min(kI % 4 + 1, most_panels(kI / 4 + 1))>...};
    }
    (std::make_integer_sequence<int, kMostRows * 4>());
    kTiles[(rows - 1) * 4 + panels - 1](tile);
  }
};

#ifdef RONDO_HAS_DOT_UNIT
// A tile of even rows leaves out the high bytes. They are zeros, so a row's sums are the same in
// any tile.
struct WithDotProducts : InRegisters<LowByteUnit, 2> {
  using Unit = DotUnit;
  static constexpr bool kGainsFromEvenRows = true;

  static HWY_INLINE void multiply(const Tile& tile, int64_t rows, int64_t panels) {
    const uint64_t all = (uint64_t{1} << rows) - 1;
    if ((tile.a.even_rows >> tile.row & all) == all)
      return InRegisters::multiply(tile, rows, panels);
    using BothBytes = InRegisters<DotUnit>;
    const int64_t most = BothBytes::most_panels(rows);
    for (int64_t done = 0; done < panels; done += most) {
      BothBytes::multiply(tile.from_panel(done), rows, std::min(most, panels - done));
    }
  }
};
#endif

template <class Engine>
HWY_INLINE void multiply_rows(const Product& p, const Operand& a, int64_t first_row, int64_t k) {
  const RowTiles tiles(a.rows, Engine::kMostRows);
  const int64_t panels = p.columns / kPanel, most = Engine::most_panels(tiles.tallest);
  const auto* const start = static_cast<const int32_t*>(p.w);
  const Tile whole{.a = a,
                   .row = 0,
                   .scales = start,
                   .w = start + (1 + k / 4) * kPanel,
                   .panel_pitch = p.panel_pitch / 4,
                   .c = p.c + first_row * p.c_pitch,
                   .c_pitch = p.c_pitch,
                   .accumulate = p.accumulate || k > 0};
  for (int64_t done = 0; done < panels; done += most) {
    const int64_t count = std::min(most, panels - done);
    const int64_t panel = p.backwards ? panels - done - count : done;
    Tile tile = whole.from_panel(panel);
    for (int64_t i = 0; i < tiles.count; ++i) {
      const int64_t rows = tiles.rows_of(i);
      Engine::multiply(tile, rows, count);
      tile.row += rows;
      tile.c += rows * p.c_pitch;
    }
  }
}

template <class Engine>
void multiply(const Product& p) {
  Operand a;
  a.words = reinterpret_cast<int32_t*>(p.scratch);
  const int64_t share = RowTiles(p.rows, kBytesRows).tallest;
  for (int64_t k = 0; k < p.depth; k += kBytesDepth) {
    const int64_t depth = std::min(kBytesDepth, p.depth - k);
    a.quads = round_up(ceil_div(depth, 4), Engine::kQuadsAtOnce);
    a.pitch = padded_quads(depth) + 16;
    for (int64_t first = 0; first < p.rows; first += share) {
      a.rows = std::min(share, p.rows - first);
      a.even_rows = 0;
      for (int64_t row = 0; row < a.rows; ++row) {
        round_row<Engine>(p.a + (first + row) * p.a_pitch + k, depth, p.rounding, a, row);
      }
      multiply_rows<Engine>(p, a, first, k);
    }
  }
}

void multiply_plainly(const Product& product) {
  static constexpr std::array kByRounding{&multiply<InRegisters<FineUnit>>,
                                          &multiply<InRegisters<InputUnit>>,
                                          &multiply<InRegisters<StateUnit>>};
  kByRounding[static_cast<int>(product.rounding)](product);
}

#if HWY_TARGET == HWY_AVX3
// A tile of the operand holds both planes of eight rows. Registers 0 to 3 hold the sums, 4 and 5
// the operand, and 6 and 7 the halves of the panel.
struct OnTiles {
  using Unit = DotUnit;
  static constexpr bool kGainsFromEvenRows = false;
  static constexpr int kQuadsAtOnce = 16;
  static constexpr int kMostRows = 16;
  static constexpr int most_panels(int64_t /*rows*/) { return 1; }

  template <bool kTwo>
  static HWY_INLINE void sum(const Tile& tile, int32_t* sums) {
    const int64_t pitch = tile.a.pitch;
    const int32_t* const a = tile.a.words + 2 * tile.row * pitch;
    zero_tile<0>(), zero_tile<1>();
    if (kTwo) zero_tile<2>(), zero_tile<3>();
    for (int64_t quad = 0; quad < tile.a.quads; quad += 16) {
      load_tile<4>(a + quad, pitch);
      load_tile<6>(tile.w + quad * kPanel, kPanel);
      multiply_byte_tiles<0, 4, 6>();
      load_tile<7>(tile.w + quad * kPanel + kLanes, kPanel);
      multiply_byte_tiles<1, 4, 7>();
      if (!kTwo) continue;
      load_tile<5>(a + 16 * pitch + quad, pitch);
      multiply_byte_tiles<2, 5, 6>();
      multiply_byte_tiles<3, 5, 7>();
    }
    store_tile<0>(sums, kPanel), store_tile<1>(sums + kLanes, kPanel);
    if (kTwo)
      store_tile<2>(sums + 16 * kPanel, kPanel), store_tile<3>(sums + 16 * kPanel + kLanes, kPanel);
  }

  static HWY_INLINE void multiply(const Tile& tile, int64_t rows, int64_t /*panels*/) {
    alignas(64) int32_t sums[2 * kMostRows * kPanel];
    rows > 8 ? sum<true>(tile, sums) : sum<false>(tile, sums);
    for (int64_t r = 0; r < rows; ++r) {
      for (int vector = 0; vector < 2; ++vector) {
        const int32_t* const high = sums + 2 * r * kPanel + vector * kLanes;
        tile.finish(Unit::total({load_words(high), load_words(high + kPanel)}), r, vector);
      }
    }
  }
};

void multiply_on_tiles(const Product& product) {
  // With few rows, reading the weights is the limit, and vectors do that faster.
  if (product.rows < 3) return multiply<InRegisters<DotUnit>>(product);
  struct {
    uint8_t palette = 1, reserved[15] = {};
    uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
    uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
  } const shapes;
  configure_tiles(shapes);
  multiply<OnTiles>(product);
  release_tiles();
}
#endif

}  // namespace

void fill_byte_kernels(Kernels& kernels) {
  kernels.multiply_bytes = kernels.multiply_bytes_plainly = multiply_plainly;
  // At an input scale of 10, `ShortSums` gives an LSTM an error of 2.7% with this many, and of 3.8%
  // with 32.
  kernels.inputs_per_unit = 8;
#ifdef RONDO_HAS_DOT_UNIT
  if (has_byte_dot_products()) {
    kernels.multiply_bytes = multiply<WithDotProducts>;
    kernels.inputs_per_unit = kByteInputsPerUnit;
  }
#endif
#if HWY_TARGET == HWY_AVX3
  kernels.multiply_bytes_on_tiles = multiply_on_tiles;
#endif
}

}  // namespace rondo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rondo::cpu {
RONDO_EXPORT_KERNELS(add_byte_kernels, fill_byte_kernels)
}  // namespace rondo::cpu
#endif
