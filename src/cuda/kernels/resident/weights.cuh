// Reads a block's shard of a matrix, where the caller keeps it, in the form that a lane holds.
#pragma once

#include "cuda/kernels/ptx.cuh"
#include "cuda/kernels/resident/geometry.h"
#include "cuda/kernels/segment.cuh"

namespace rondo::cuda {

// The same run of units from each of a matrix's gates.
struct MatrixShard {
  View matrix;
  int first_row;
  int units_left;  // From the block's first unit to the end of a gate.
  int gate_pitch;
  int columns;
};

// A vector of each of two rows, interleaved as the tensor cores take them:
// (top.x, low.x, top.y, low.y), then the same of z and w.
struct RowPair {
  uint4 first, second;
};

template <class K, int kIndex>
class WeightReader {
 public:
  __forceinline__ explicit WeightReader(const MatrixShard& shard) : shard_(shard) {}

  // Of the product's rows `row` and `row + 1`, from value `k`; zeros past the matrix's edges.
  // What only `passes` is the first to leave L2.
  __forceinline__ RowPair read(unsigned row, unsigned k, bool passes) const {
    unsigned top[4] = {}, low[4] = {};
    if constexpr (K::kTiling.backward) {
      read_down(k, row, top, low);
    } else {
      read_along(row, k, top, passes);
      read_along(row + 1, k, low, passes);
    }
    // After the older form, ptxas 13.0 lays a loop's registers out better: 7% at hidden 256,
    // batch 40.
    constexpr bool kLoops = !K::kSingleStep;
#pragma unroll
    for (int i = 0; K::kArithmetic == Arithmetic::tf32 && i < 4; ++i) {
      top[i] = round_to_tf32<kLoops>(top[i]), low[i] = round_to_tf32<kLoops>(low[i]);
    }
    return {{top[0], low[0], top[1], low[1]}, {top[2], low[2], top[3], low[3]}};
  }

  // Asks L2 for the line of a row that has value `k`.
  __forceinline__ void warm(unsigned row, unsigned k, bool wanted) const {
    prefetch(at(row, k), wanted && units_from(row) > 0 && k < shard_.columns);
  }

 private:
  using Element = typename K::Element;
  using Word = typename K::Word;
  static constexpr ProductGeometry P = K::kGeometry.product[kIndex];
  static constexpr bool kInput = kIndex == kInputProduct;
  // Recurrent weights that are contiguous have a known pitch, which makes every address a constant.
  static constexpr bool kDense = !kInput && K::kDenseWeights;
  static constexpr int kColumns = K::operand_width(kInput ? 0 : kIndex);
  static constexpr bool kWholeVectors =
      kInput ? K::kAlignedInput : kDense && kColumns % K::kValues == 0;
  static constexpr bool kWholePairs = kDense && kColumns % 2 == 0;

  __forceinline__ long long pitch() const { return kDense ? kColumns : shard_.matrix.sequence; }
  __forceinline__ long long stride() const {
    return kDense || kWholeVectors ? 1 : shard_.matrix.unit;
  }

  // `own` counts through the shard's gates and units.
  __forceinline__ const Element* at(unsigned own, unsigned column) const {
    const int row = shard_.first_row + own / P.gate_units * shard_.gate_pitch + own % P.gate_units;
    return static_cast<const Element*>(shard_.matrix.data) + row * pitch() + column * stride();
  }
  __forceinline__ int units_from(unsigned own) const {
    const bool inside = own < (K::kTiling.backward ? P.depth : P.rows);
    return inside ? shard_.units_left - static_cast<int>(own % P.gate_units) : 0;
  }

  // `raw` has nothing above its element.
  static __forceinline__ void put(unsigned (&words)[4], int i, Raw raw) {
    if constexpr (K::kValues == 8) {
      words[i / 2] = i % 2 == 0 ? raw : __byte_perm(words[i / 2], raw, 0x5410);
    } else {
      words[i] = __float_as_uint(decode<Element>(raw));
    }
  }

  __forceinline__ void read_along(unsigned own, int k, unsigned (&words)[4], bool passes) const {
    const Element* from = at(own, k);
    const int left = units_from(own) > 0 ? shard_.columns - k : 0;
    if constexpr (kWholeVectors && kSame<Element, Word>) {
      const auto* vector = reinterpret_cast<const uint4*>(from);
      const uint4 whole = left <= 0 ? uint4{} : passes ? __ldcs(vector) : __ldg(vector);
      words[0] = whole.x, words[1] = whole.y, words[2] = whole.z, words[3] = whole.w;
    } else if constexpr (kWholePairs && K::kValues == 8) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        words[i] = load_raw(reinterpret_cast<const unsigned*>(from) + i, 2 * i < left);
    } else {
#pragma unroll
      for (int i = 0; i < K::kValues; ++i) put(words, i, load_raw(from + i * stride(), i < left));
    }
  }

  // The transpose: two neighbouring columns, down a vector's worth of units.
  __forceinline__ void read_down(unsigned own, int column, unsigned (&top)[4],
                                 unsigned (&low)[4]) const {
    const Element* from = at(own, column);
    const int left = column < shard_.columns ? units_from(own) : 0;
#pragma unroll
    for (int i = 0; i < K::kValues; ++i, from += pitch()) {
      Raw first, second;
      if constexpr (kWholePairs && sizeof(Element) == 2) {
        const Raw both = load_raw(reinterpret_cast<const unsigned*>(from), i < left);
        first = both & 0xFFFF, second = both >> 16;
      } else {
        first = load_raw(from, i < left);
        second =
            load_raw(from + stride(), i < left && (kWholePairs || column + 1 < shard_.columns));
      }
      put(top, i, first);
      put(low, i, second);
    }
  }

  MatrixShard shard_;
};

template <class K, int kStage>
__forceinline__ MatrixShard stage_shard(const Segment<K>& segment, int rank) {
  constexpr int kMatrix = K::kCell.stages[kStage].matrix;
  constexpr int kFirstGate = K::kCell.stages[kStage].first_gate;
  constexpr int kWidth = K::stage_width(kStage), kColumns = K::operand_width(kStage);
  constexpr int kUnits = K::kGeometry.product[kStage].gate_units;
  return {.matrix = segment.matrix(kMatrix),
          .first_row = kFirstGate * kWidth + rank * kUnits,
          .units_left = kUnits * K::kBlocks == kWidth ? kUnits : kWidth - rank * kUnits,
          .gate_pitch = kWidth,
          .columns = kColumns};
}

}  // namespace rondo::cuda
