// A block's slice of one matrix, held on chip, and its product with a tile of sequences.
//
// Lane (pair, quad) = (lane / 4, lane % 4) holds rows 2 * pair and 2 * pair + 1 of each tile, and
// granule `quad` of each chunk. The order of a sum is free, so the tensor cores take both operands
// in that order too, and every load is 16 bytes wide.
#pragma once

#include "cuda/kernels/weights.cuh"

namespace rondo::cuda {

// What follows from a kernel's configuration.
template <class Config>
struct Traits : Config {
  using Cell = typename Config::Cell;
  static constexpr Tiling kTiling = Config::kTiling;
  static constexpr Geometry kGeometry = geometry({Config::kHidden,
                                                  Config::kState,
                                                  Cell::kGates,
                                                  Cell::kPhases,
                                                  {Cell::phase(0), Cell::phase(Cell::kPhases - 1)}},
                                                 kTiling);
  static constexpr Tier kTier = kTiling.tier;
  static constexpr Arithmetic kArithmetic = kTiling.arithmetic;
  static constexpr int kTile = kTiling.tile;
  static constexpr int kBlocks = kTiling.blocks;
  // Several blocks that do not talk to each other can run one step, and no more.
  static constexpr bool kSingleStep = kTier == Tier::block && kBlocks > 1;
  static constexpr int kThreads = kTiling.warps * 32;
  static constexpr int kValues = granule_values(kArithmetic);
  // The type of a product's factors.
  using Word =
      typename Choose<kArithmetic == Arithmetic::half, typename Config::Element, float>::Type;

  static __forceinline__ Raw to_word(float value) {
    const Raw raw = encode<Word>(value);
    return kArithmetic == Arithmetic::tf32 ? round_to_tf32(raw) : raw;
  }

  // The byte offset of value `k` of a sequence in an operand.
  static __forceinline__ int operand_offset(unsigned sequence, unsigned k) {
    constexpr int kChunk = 4 * kValues;
    return ((k / kChunk * kTile + sequence) * kChunk + k % kChunk) * static_cast<int>(sizeof(Word));
  }
};

// An operand in shared memory.
struct SharedOperand {
  int at;
  template <int kCount, class Offset>
  __forceinline__ void fetch(uint4 (&granules)[kCount], const Offset& offset_of) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) granules[i] = *shared_at<uint4>(at + offset_of(i));
  }
};

template <class K, int kIndex>
class Product {
 public:
  static constexpr ProductGeometry P = K::kGeometry.product[kIndex];
  static constexpr bool kFma = K::kArithmetic == Arithmetic::fma;

  __forceinline__ explicit Product(const MatrixSlice& slice) : reader_(slice) {
    if (!takes_part()) return;
#pragma unroll
    for (int chunk = 0; chunk < P.in_registers; ++chunk) {
#pragma unroll
      for (int tile = 0; tile < P.tiles_each; ++tile) held_[chunk][tile] = read(tile, chunk);
    }
#pragma unroll(P.tiles_each >= 4 ? 1 : 2)
    for (int chunk = 0; chunk < P.in_shared; ++chunk) {
#pragma unroll
      for (int tile = 0; tile < P.tiles_each; ++tile) {
        const RowPair rows = read(tile, P.in_registers + chunk);
        shared_rows(tile, chunk)[0] = rows.first;
        shared_rows(tile, chunk)[32] = rows.second;
      }
    }
  }

  // Calls `emit(split, row, sequence, sum)` in FMA form, from half the lanes. In tensor-core form
  // all lanes call `emit(split, row, sequence, sums)` with rows {row, row + 1} of sequences
  // {sequence, sequence + 1}, as (x, y; z, w). Both may be past the end.
  template <class Operand, class Emit>
  __forceinline__ void run(Operand&& operand, const Emit& emit) const {
    if (!takes_part()) return;
#pragma unroll 1
    for (int first = 0; first < P.columns; first += P.pass) {
      Sums sums[P.tiles_each][P.pass] = {};
      run_chunks<0>(operand, first, sums);
#pragma unroll
      for (int tile = 0; tile < P.tiles_each; ++tile) {
#pragma unroll
        for (int column = 0; column < P.pass; ++column) {
          const float4 total = sums[tile][column].total();
          const int row = row_of(tile);
          if constexpr (kFma) {
            const float top = total.x + total.y, low = total.z + total.w;
            const bool odd = quad() % 2 != 0;
            float sum = (odd ? low : top) + __shfl_xor_sync(~0U, odd ? top : low, 1);
            sum += __shfl_xor_sync(~0U, sum, 2);
            if (quad() < 2) emit(split(), row + quad(), first + column, sum);
          } else {
            emit(split(), row, (first + column) * 8 + 2 * quad(), total);
          }
        }
      }
    }
  }

 private:
  using Word = typename K::Word;
  static constexpr bool kSplitWords = K::kArithmetic == Arithmetic::tf32x3;

  // The tensor cores round their sums towards zero, so small terms are kept apart from large ones.
  struct Sums {
    float4 way[P.ways];
    float4 small;

    __forceinline__ float4 total() const {
      float4 sum = way[0];
#pragma unroll
      for (int i = 1; i < P.ways + (kSplitWords ? 1 : 0); ++i) {
        const float4 next = i < P.ways ? way[i % P.ways] : small;
        sum = {sum.x + next.x, sum.y + next.y, sum.z + next.z, sum.w + next.w};
      }
      return sum;
    }
  };

  // Counted from the last warp, since the first ones finish the units.
  static __forceinline__ unsigned warp() { return K::kTiling.warps - 1 - threadIdx.x / 32; }
  static __forceinline__ bool takes_part() {
    return P.warps() == K::kTiling.warps || warp() < P.warps();
  }
  static __forceinline__ int split() { return P.splits == 1 ? 0 : warp() / P.row_warps; }
  static __forceinline__ int pair() { return threadIdx.x % 32 / 4; }
  static __forceinline__ int quad() { return threadIdx.x % 4; }
  static __forceinline__ int row_of(int tile) {
    return (warp() % P.row_warps * P.tiles_each + tile) * kTileRows + 2 * pair();
  }
  static __forceinline__ uint4* shared_rows(int tile, int chunk) {
    const int place = (warp() * P.in_shared + chunk) * P.tiles_each + tile;
    return shared_at<uint4>(P.weights_at + place * kTileBytes) + threadIdx.x % 32;
  }

  __forceinline__ RowPair read(int tile, int chunk) const {
    return reader_.read(row_of(tile),
                        ((split() * P.chunks_each + chunk) * 4 + quad()) * K::kValues);
  }

  __forceinline__ RowPair rows_of(int tile, int chunk) const {
    if (chunk < P.in_registers) return held_[chunk < P.in_registers ? chunk : 0][tile];
    if (chunk >= P.in_registers + P.in_shared) return read(tile, chunk);
    const uint4* rows = shared_rows(tile, chunk - P.in_registers);
    return {rows[0], rows[32]};
  }

  // What is left of a value once the tensor cores have cut it to TF32. `mask` only seems to
  // change at every step, or the compiler would keep every weight's rest in a register of its own.
  static __forceinline__ unsigned rest_of(unsigned bits, unsigned mask) {
    return __float_as_uint(__uint_as_float(bits) - __uint_as_float(bits & mask));
  }

  // Half a chunk: `a` is two values of each of two rows, and `b` two of each column.
  static __forceinline__ void accumulate(Sums (&sums)[P.pass], int way, uint4 a,
                                         const uint2 (&b)[P.pass], unsigned mask) {
    uint4 a_rest;
    if constexpr (kSplitWords) {
      a_rest = {rest_of(a.x, mask), rest_of(a.y, mask), rest_of(a.z, mask), rest_of(a.w, mask)};
    }
#pragma unroll
    for (int column = 0; column < P.pass; ++column) {
      float4& sum = sums[column].way[way % P.ways];
      const uint2 v = b[column];
      if constexpr (kFma) {
        sum.x = fmaf(__uint_as_float(a.x), __uint_as_float(v.x), sum.x);
        sum.z = fmaf(__uint_as_float(a.y), __uint_as_float(v.x), sum.z);
        sum.y = fmaf(__uint_as_float(a.z), __uint_as_float(v.y), sum.y);
        sum.w = fmaf(__uint_as_float(a.w), __uint_as_float(v.y), sum.w);
      } else if constexpr (kSplitWords) {
        // Rounded, so that the product of the two rests, which is left out, has no bias. If this
        // carries a NaN away, its rest still holds it.
        const uint2 high{(v.x + 0x1000) & 0xFFFFE000U, (v.y + 0x1000) & 0xFFFFE000U};
        const uint2 rest{__float_as_uint(__uint_as_float(v.x) - __uint_as_float(high.x)),
                         __float_as_uint(__uint_as_float(v.y) - __uint_as_float(high.y))};
        mma<float>(sums[column].small, a, rest);
        mma<float>(sum, a, high);
        mma<float>(sums[column].small, a_rest, high);
      } else {
        mma<Word>(sum, a, v);
      }
    }
  }

  template <int kFirst, class Operand>
  __forceinline__ void run_chunks(Operand& operand, int first_column,
                                  Sums (&sums)[P.tiles_each][P.pass]) const {
    constexpr int kChunks = smaller(P.fetch, P.chunks_each - kFirst);
    uint4 granules[kChunks * P.pass];
    operand.fetch(granules, [&](int i) {
      const int column = first_column + i % P.pass;
      int sequence = kFma ? column : column * 8 + pair();
      if (!kFma && K::kTile % 8 != 0) sequence = min(sequence, K::kTile - 1);
      const int chunk = split() * P.chunks_each + kFirst + i / P.pass;
      return ((chunk * K::kTile + sequence) * 4 + quad()) * kGranuleBytes;
    });
    if constexpr (kIndex == kInputProduct && K::kArithmetic == Arithmetic::tf32) {
#pragma unroll
      for (uint4& v : granules) {
        v = {round_to_tf32(v.x), round_to_tf32(v.y), round_to_tf32(v.z), round_to_tf32(v.w)};
      }
    }

    const unsigned mask = 0xFFFFE000U | (granules[0].x & (gridDim.z - 1));
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      uint2 first[P.pass], second[P.pass];
#pragma unroll
      for (int column = 0; column < P.pass; ++column) {
        const uint4 v = granules[i * P.pass + column];
        first[column] = {v.x, v.y}, second[column] = {v.z, v.w};
      }
#pragma unroll
      for (int tile = 0; tile < P.tiles_each; ++tile) {
        const RowPair rows = rows_of(tile, kFirst + i);
        accumulate(sums[tile], 2 * (kFirst + i), rows.first, first, mask);
        accumulate(sums[tile], 2 * (kFirst + i) + 1, rows.second, second, mask);
      }
    }
    if constexpr (kFirst + kChunks < P.chunks_each) {
      run_chunks<kFirst + kChunks>(operand, first_column, sums);
    }
  }

  WeightReader<K, kIndex> reader_;
  RowPair held_[larger(P.in_registers, 1)][P.tiles_each];
};

// Stands in for a product that a kernel does not have.
struct NoProduct {
  __forceinline__ explicit NoProduct(const MatrixSlice& /*slice*/) {}
};

template <class K, int kIndex>
using ProductIfAny =
    typename Choose<(K::kGeometry.product[kIndex].rows > 0), Product<K, kIndex>, NoProduct>::Type;

// A product's sums in this block's own shared memory.
template <class K, int kIndex>
struct LocalSums {
  static constexpr ProductGeometry P = K::kGeometry.product[kIndex];
  int slot = 0;

  __forceinline__ float* at(int part, int sequence, int row) const {
    return shared_at<float>(P.sums_at + slot * P.sums_bytes) +
           (part * K::kTile + sequence) * P.sums_pitch + row;
  }
  static __forceinline__ bool has_row(int row) {
    return P.tiles % P.tiles_each == 0 || row < P.tiles * kTileRows;
  }

  __forceinline__ void operator()(int split, int row, int sequence, float sum) const {
    if (has_row(row)) *at(split, sequence, row) = sum;
  }
  __forceinline__ void operator()(int split, int row, int sequence, float4 sums) const {
    if (!has_row(row)) return;
    const auto put = [&](int to, float2 pair) {
      if (K::kTile % 8 == 0 || to < K::kTile) *reinterpret_cast<float2*>(at(split, to, row)) = pair;
    };
    put(sequence, {sums.x, sums.z});
    if (K::kTile > 1) put(sequence + 1, {sums.y, sums.w});
  }

  __forceinline__ float total(int sequence, int row) const {
    constexpr int kApart = K::kTile * P.sums_pitch;
    const float* first = at(0, sequence, row);
    float sums[2] = {first[0], P.parts > 1 ? first[kApart] : 0};
#pragma unroll
    for (int part = 2; part < P.parts; ++part) sums[part % 2] += first[part * kApart];
    return P.parts > 1 ? sums[0] + sums[1] : sums[0];
  }
};

}  // namespace rondo::cuda
