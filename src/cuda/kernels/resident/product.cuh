// A block's shard of one matrix, held on chip, and its product with a tile of sequences.
//
// Lane (pair, quad) = (lane / 4, lane % 4) holds rows 2 * pair and 2 * pair + 1 of each fragment,
// and vector `quad` of each slice. The order of a sum is free, so the tensor cores take both
// operands in that order too, and every load is 16 bytes wide.
#pragma once

#include "cuda/kernels/resident/weights.cuh"

namespace rondo::cuda {

// What follows from a resident kernel's configuration.
template <class Config>
struct Traits : CellTraits<Config> {
  static constexpr Tiling kTiling = Config::kTiling;
  static constexpr Geometry kGeometry = geometry(Config::kShape, kTiling);
  static constexpr Tier kTier = kTiling.tier;
  static constexpr Arithmetic kArithmetic = kTiling.arithmetic;
  static constexpr int kTile = kTiling.tile;
  static constexpr int kBlocks = kTiling.blocks;
  static constexpr bool kSingleStep = runs_one_step(*Config::kShape.cell, kTiling);
  static constexpr int kThreads = kTiling.warps * 32;
  static constexpr int kValues = vector_values(kArithmetic);
  // The type of a product's factors.
  using Word =
      typename Choose<kArithmetic == Arithmetic::half, typename Config::Element, float>::Type;

  static __forceinline__ Raw to_word(float value) {
    const Raw raw = encode<Word>(value);
    return kArithmetic == Arithmetic::tf32 ? round_to_tf32(raw) : raw;
  }

  // The byte offset of value `k` of a sequence in an operand.
  static __forceinline__ int operand_offset(unsigned sequence, unsigned k) {
    constexpr int kSlice = 4 * kValues;
    return ((k / kSlice * kTile + sequence) * kSlice + k % kSlice) * static_cast<int>(sizeof(Word));
  }
};

// A lane's place in a product. Warps count from the last, since the first ones finish the units.
template <class K, int kIndex>
struct Lane {
  static constexpr ProductGeometry P = K::kGeometry.product[kIndex];
  static constexpr bool kFma = K::kArithmetic == Arithmetic::fma;
  static constexpr int kColumnSequences = kFma ? 1 : 8;
  static constexpr int kSequenceBytes = 4 * kVectorBytes;
  static constexpr int kSliceBytes = K::kTile * kSequenceBytes;

  static __forceinline__ unsigned warp() { return K::kTiling.warps - 1 - threadIdx.x / 32; }
  static __forceinline__ unsigned split() { return P.splits == 1 ? 0 : warp() / P.row_warps; }
  static __forceinline__ unsigned pair() { return threadIdx.x % 32 / 4; }
  static __forceinline__ unsigned quad() { return threadIdx.x % 4; }
  static __forceinline__ unsigned row(int fragment) {
    return (warp() % P.row_warps * P.fragments_each + fragment) * kFragmentRows + 2 * pair();
  }
  static __forceinline__ unsigned first_value(int slice) {
    return ((split() * P.slices_each + slice) * 4 + quad()) * K::kValues;
  }

  // The bytes to the lane's first vector of the operand, and from there to any other.
  static __forceinline__ int operand_start() {
    return K::operand_offset(kFma ? 0 : min(pair(), K::kTile - 1), first_value(0));
  }
  static __forceinline__ int operand_step(int slice, int column) {
    return slice * kSliceBytes + column * kColumnSequences * kSequenceBytes;
  }
};

// An operand in shared memory, with several slots.
template <class K, int kIndex>
class SharedOperand {
 public:
  static constexpr ProductGeometry P = K::kGeometry.product[kIndex];

  static __forceinline__ int slot_bytes(int step) {
    return (step & (P.operand_slots - 1)) * P.operand_bytes;
  }

  template <int kCount>
  __forceinline__ void fetch(uint4 (&vectors)[kCount], int step, int first_slice,
                             int first_column) const {
    const char* from = start_ + slot_bytes(step) + Lane<K, kIndex>::operand_step(0, first_column);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      vectors[i] = *reinterpret_cast<const uint4*>(
          from + Lane<K, kIndex>::operand_step(first_slice + i / P.columns_at_once,
                                               i % P.columns_at_once));
    }
  }

 private:
  const char* start_ = pinned_shared(P.operand_at + Lane<K, kIndex>::operand_start());
};

template <class K, int kIndex>
class Product {
 public:
  static constexpr ProductGeometry P = K::kGeometry.product[kIndex];
  using Place = Lane<K, kIndex>;
  static constexpr bool kFma = Place::kFma;

  __forceinline__ explicit Product(const MatrixShard& shard) : reader_(shard) {
    if (!takes_part_) return;
#pragma unroll
    for (int slice = 0; slice < P.in_registers; ++slice) {
#pragma unroll
      for (int fragment = 0; fragment < P.fragments_each; ++fragment)
        held_[slice][fragment] = read(fragment, slice);
    }
#pragma unroll(P.fragments_each >= 4 ? 1 : 2)
    for (int slice = 0; slice < P.in_shared; ++slice) {
#pragma unroll
      for (int fragment = 0; fragment < P.fragments_each; ++fragment) {
        const RowPair rows = read(fragment, P.in_registers + slice);
        shared_rows(fragment, slice)[0] = rows.first;
        shared_rows(fragment, slice)[32] = rows.second;
      }
    }
  }

  // Calls `sink.put(step, first_column, sums [columns, fragments])` from every lane. In FMA form a
  // sum is of row `row(fragment) + quad % 2`. In tensor-core form it is of rows `row(fragment)` +
  // {0, 1} of the column's sequences 2 * quad + {0, 1}, as (x, y; z, w). Rows and sequences may be
  // past the end.
  template <class Operand, class Sink>
  __forceinline__ void run(int step, Operand& operand, const Sink& sink) const {
    if (!takes_part_) return;
#pragma unroll 1
    for (int first = 0; first < P.columns; first += P.columns_at_once) {
      Sums sums[P.fragments_each][P.columns_at_once] = {};
      run_slices<0>(step, operand, first, sums);
      typename Choose<kFma, float, float4>::Type totals[P.columns_at_once][P.fragments_each];
#pragma unroll
      for (int fragment = 0; fragment < P.fragments_each; ++fragment) {
#pragma unroll
        for (int column = 0; column < P.columns_at_once; ++column) {
          const float4 total = sums[fragment][column].total();
          if constexpr (kFma) {
            const float top = total.x + total.y, low = total.z + total.w;
            const float sum =
                (odd_ != 0 ? low : top) + __shfl_xor_sync(~0U, odd_ != 0 ? top : low, 1);
            totals[column][fragment] = sum + __shfl_xor_sync(~0U, sum, 2);
          } else {
            totals[column][fragment] = total;
          }
        }
      }
      sink.put(step, first, totals);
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

  static constexpr int kFirstStreamed = P.in_registers + P.in_shared;
  static constexpr long long kGroupSliceBytes =
      1LL * kFragmentBytes * P.warps() * P.fragments_each * K::kBlocks;
  static constexpr bool kOutgrowsCache = kGroupSliceBytes * P.streamed() > kCachedWeightBytes;
  // Such weights would all be gone by the next step. So the first ones get to stay, and the others
  // leave first. Between 16 and 24 MB is best at hidden 4096 on an H200.
  static constexpr int kStayingBytes = 20 << 20;
  static constexpr int kFirstPassing =
      kOutgrowsCache ? kFirstStreamed + kStayingBytes / kGroupSliceBytes : P.slices_each;

  __forceinline__ uint4* shared_rows(int fragment, int slice) const {
    return reinterpret_cast<uint4*>(shared_start_ +
                                    (slice * P.fragments_each + fragment) * kFragmentBytes);
  }

  __forceinline__ RowPair read(int fragment, int slice, bool passes = false) const {
    return reader_.read(Place::row(fragment), Place::first_value(slice), passes);
  }

  __forceinline__ RowPair rows_of(int fragment, int slice) const {
    if (slice < P.in_registers) return held_[slice < P.in_registers ? slice : 0][fragment];
    if (slice >= kFirstStreamed) return read(fragment, slice, slice >= kFirstPassing);
    const uint4* rows = shared_rows(fragment, slice - P.in_registers);
    return {rows[0], rows[32]};
  }

  // Weights that outgrow L2 come from memory at every step, and loads alone would not have enough
  // of them under way. The last slices ask for the next step's first.
  __forceinline__ void warm_streamed(int fragment, int slice) const {
    constexpr int kSlicesAhead = 4;  // The best of 2, 4 and 8 at hidden 4096 on an H100.
    if constexpr (kOutgrowsCache) {
      if (slice < kFirstStreamed || slice % 2 != 0) return;
      const int later = kFirstStreamed + (slice - kFirstStreamed + kSlicesAhead) % P.streamed();
      reader_.warm(Place::row(fragment) + Place::quad() % 2, Place::first_value(later),
                   Place::quad() < 2);
    }
  }

  // What is left of a value once the tensor cores have cut it to TF32. `mask` only seems to
  // change at every step, or the compiler would keep every weight's rest in a register of its own.
  static __forceinline__ unsigned rest_of(unsigned bits, unsigned mask) {
    return __float_as_uint(__uint_as_float(bits) - __uint_as_float(bits & mask));
  }

  // Half a slice: `a` is two values of each of two rows, and `b` two of each column.
  static __forceinline__ void accumulate(Sums (&sums)[P.columns_at_once], int way, uint4 a,
                                         const uint2 (&b)[P.columns_at_once], unsigned mask) {
    uint4 a_rest;
    if constexpr (kSplitWords) {
      a_rest = {rest_of(a.x, mask), rest_of(a.y, mask), rest_of(a.z, mask), rest_of(a.w, mask)};
    }
#pragma unroll
    for (int column = 0; column < P.columns_at_once; ++column) {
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
  __forceinline__ void run_slices(int step, Operand& operand, int first_column,
                                  Sums (&sums)[P.fragments_each][P.columns_at_once]) const {
    constexpr int kSlices = smaller(P.fetch, P.slices_each - kFirst);
    uint4 vectors[kSlices * P.columns_at_once];
    operand.fetch(vectors, step, kFirst, first_column);
    // These operands were copied from memory, so nobody has rounded them yet.
    if constexpr ((kIndex == kInputProduct || K::kSingleStep) &&
                  K::kArithmetic == Arithmetic::tf32) {
#pragma unroll
      for (uint4& v : vectors) {
        v = round_to_tf32(v);
      }
    }

    const unsigned mask = 0xFFFFE000U | (vectors[0].x & (gridDim.z - 1));
#pragma unroll
    for (int i = 0; i < kSlices; ++i) {
      uint2 first[P.columns_at_once], second[P.columns_at_once];
#pragma unroll
      for (int column = 0; column < P.columns_at_once; ++column) {
        const uint4 v = vectors[i * P.columns_at_once + column];
        first[column] = {v.x, v.y}, second[column] = {v.z, v.w};
      }
#pragma unroll
      for (int fragment = 0; fragment < P.fragments_each; ++fragment) {
        warm_streamed(fragment, kFirst + i);
        const RowPair rows = rows_of(fragment, kFirst + i);
        accumulate(sums[fragment], 2 * (kFirst + i), rows.first, first, mask);
        accumulate(sums[fragment], 2 * (kFirst + i) + 1, rows.second, second, mask);
      }
    }
    if constexpr (kFirst + kSlices < P.slices_each) {
      run_slices<kFirst + kSlices>(step, operand, first_column, sums);
    }
  }

  WeightReader<K, kIndex> reader_;
  bool takes_part_ = P.warps() == K::kTiling.warps || pinned_for_warp(Place::warp() < P.warps());
  int odd_ = kFma ? pinned(static_cast<int>(threadIdx.x % 2)) : 0;
  char* shared_start_ =
      P.in_shared == 0
          ? nullptr
          : pinned_shared(P.weights_at +
                          Place::warp() * P.in_shared * P.fragments_each * kFragmentBytes +
                          threadIdx.x % 32 * kVectorBytes);
  RowPair held_[larger(P.in_registers, 1)][P.fragments_each];
};

}  // namespace rondo::cuda
