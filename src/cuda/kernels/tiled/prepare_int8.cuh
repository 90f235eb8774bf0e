// What the int8 form needs before its steps: the weights, x and the first state as bytes.
#pragma once

#include "cuda/kernels/tiled/cell_values.cuh"
#include "cuda/kernels/tiled/items.cuh"

namespace rondo::cuda {

// The matrix holds whole numbers times a scale for each row, and this finds both again.
template <class K, int kIndex>
__forceinline__ void pack_bytes(const View& matrix, const TiledSegment& scratch) {
  constexpr TiledOperand kOperand = K::kGeometry.operand[kIndex];
  constexpr int kUnits = K::kTeam.units;
  constexpr int kRows = kOperand.gates * kUnits;
  constexpr int kPaddedUnits = K::kGeometry.padded_units;
  constexpr long long kTileBytes = K::kGeometry.weight_bytes;
  for_each_item(kOperand.gates * kPaddedUnits * kRowLanes, [&](int item) {
    const int lane = item % kRowLanes;
    const int row = item / kRowLanes % kRows;
    const int tile = item / kRowLanes / kRows;
    const int unit = tile * kUnits + unit_of_column(row % kUnits, K::kRun);
    const int gate = row / kUnits;
    const auto weight = [&](int at) {
      return decode<F16>(
          load_raw(element_at<F16>(matrix, 0, (kOperand.first_gate + gate) * K::kWidth + unit, at),
                   unit < K::kWidth && at < kOperand.depth));
    };
    float largest = 0;
#pragma unroll 16
    for (int at = lane; at < kOperand.depth; at += kRowLanes) {
      largest = larger_magnitude(largest, weight(at));
    }
    largest = across_row<kRowLanes>(largest, larger_magnitude);
    scratch.constants[(kOperand.first_scales + gate) * kPaddedUnits + unit] = largest / 127;
    const float multiplier = largest > 0 ? 127 / largest : 0;
    static_assert(kRowLanes == kPanelVectors);
    for (int panel = 0; panel * kPanelBytes < kOperand.depth; ++panel) {
      unsigned words[4] = {};
#pragma unroll
      for (int byte = 0; byte < kVectorBytes; ++byte) {
        const float value = weight(panel * kPanelBytes + lane * kVectorBytes + byte);
        words[byte / 4] |= (__float2int_rn(value * multiplier) & 0xFF) << (byte % 4 * 8);
      }
      store_words<4>(scratch.weights + tile * kTileBytes + kOperand.weights_at +
                         panel * kRows * kPanelBytes + swizzled(row, lane),
                     words, true);
    }
  });
}

// A row of x in the registers of neighbouring lanes, which each have every so many vectors.
template <class K>
class InputRow {
  static constexpr int kDepth = K::kGeometry.operand[kInputOperand].depth;
  static constexpr int kValues = kVectorBytes / sizeof(F16);

 public:
  static constexpr int kLanes = kDepth > 512 ? 32 : kRowLanes;

  __forceinline__ InputRow(const F16* row, bool wanted) {
    for_each_vector([&](int vector, int at) {
      load_words<4, Use::once>(words_[vector], row + at, wanted && at < kDepth);
    });
    float sum = 0;
    for_each_vector([&](int vector, int at) {
#pragma unroll
      for (int i = 0; i < kValues; ++i) {
        largest_ = larger_magnitude(largest_, value(vector, at, i));
        sum += fabsf(value(vector, at, i));
      }
    });
    largest_ = across_row<kLanes>(largest_, larger_magnitude);
    sum = across_row<kLanes>(sum, [](float a, float b) { return a + b; });
    is_uneven_ = largest_ > sum * (kEvenRow / kDepth);
    // The compiler would keep the values as f32, which leaves room for fewer threads.
#pragma unroll
    for (int i = 0; i < 4 * kVectors; ++i) hold(words_[i / 4][i % 4]);
  }

  __forceinline__ bool is_uneven() const { return is_uneven_; }
  __forceinline__ Rounder rounder() const { return Rounder(largest_); }

  template <bool kRemainders>
  __forceinline__ void store(char* to) const {
    for_each_vector([&](int vector, int at) {
      float values[kValues];
#pragma unroll
      for (int i = 0; i < kValues; ++i) values[i] = value(vector, at, i);
      const auto four = [&](int first) {
        if constexpr (kRemainders) return is_uneven_ ? rounder().remainders(values + first) : 0;
        return rounder().bytes(values + first);
      };
      const unsigned words[] = {four(0), four(4)};
      store_words<2>(to + at, words, at < kDepth);
    });
  }

 private:
  static constexpr int kVectors = ceil_div(kDepth, kLanes* kValues);

  template <class Visit>
  static __forceinline__ void for_each_vector(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) visit(i, (i * kLanes + threadIdx.x % kLanes) * kValues);
  }
  __forceinline__ float value(int vector, int at, int i) const {
    const bool exists = kDepth % kValues == 0 || at + i < kDepth;
    return exists ? decode<F16>(words_[vector][i / 2] >> (i % 2 * 16)) : 0;
  }

  unsigned words_[kVectors][4] = {};
  float largest_ = 0;
  bool is_uneven_;
};

// Says whether one of this thread's rows is uneven.
template <bool kRemainders, class K>
__forceinline__ bool round_row_tile(const Segment<K>& segment, const TiledSegment& scratch,
                                    int step, int row_tile) {
  constexpr int kRows = K::kGeometry.rows, kLanes = InputRow<K>::kLanes;
  const int steps = segment.steps(), batch = segment.batch();
  const int end = min(batch, (row_tile + 1) * kRows);
  bool is_uneven = false;
#pragma unroll 1
  for (int sequence = row_tile * kRows + threadIdx.x / kLanes; sequence < end;
       sequence += kPrepareThreads / kLanes) {
    const StepFlags<K> flags = CellValues<K>(segment, scratch, {sequence, 0, batch}).flags(step, 0);
    const InputRow<K> row(element_at<F16>(segment.x(), step, sequence, 0), flags.active());
    row.template store<kRemainders>(element_at<char>(
        scratch.operands[kInputOperand], kRemainders ? steps + step : step, sequence, 0));
    is_uneven |= row.is_uneven();
    if (!kRemainders && threadIdx.x % kLanes == 0) {
      ranges_of(scratch, kInputOperand, step, steps, batch)[sequence] = row.rounder().scale();
    }
  }
  return is_uneven;
}

// A block takes a tile's rows of one step, so that it can leave their remainders out if none has
// any.
template <class K>
__forceinline__ void round_inputs(const Segment<K>& segment, const TiledSegment& scratch) {
  const int row_tiles = ceil_div(segment.batch(), K::kGeometry.rows);
  for (int item = blockIdx.x; item < segment.steps() * row_tiles; item += gridDim.x) {
    const int step = item / row_tiles, row_tile = item % row_tiles;
    const bool is_uneven =
        __syncthreads_or(round_row_tile<false>(segment, scratch, step, row_tile));
    if (is_uneven) round_row_tile<true>(segment, scratch, step, row_tile);
    if (threadIdx.x == 0) scratch.has_remainders[item] = is_uneven;
  }
}

// This also clears the words in which the tiles compare the later states.
template <class K>
__forceinline__ void round_first_state(const Segment<K>& segment, const TiledSegment& scratch) {
  constexpr int kLanes = row_lanes(K::kWidth), kPitch = maxima_pitch(K::kGeometry.column_tiles);
  const int batch = segment.batch();
  for_each_item(1LL * batch * kLanes, [&](long long item) {
    const int sequence = item / kLanes, lane = item % kLanes;
    const bool is_reset = CellValues<K>(segment, scratch, {sequence, 0, batch}).flags(0, 0).reset();
    const auto read = [&](int unit) {
      return Either<F16>::read(segment.state_in(0), sequence, unit, unit < K::kWidth && !is_reset);
    };
    float largest = 0;
#pragma unroll 8
    for (int unit = lane; unit < K::kWidth; unit += kLanes) {
      largest = larger_magnitude(largest, read(unit));
    }
    const Rounder rounder(across_row<kLanes>(largest, larger_magnitude));
    char* const to = element_at<char>(scratch.operands[kStateOperand], 0, sequence, 0);
#pragma unroll 2
    for (int unit = 4 * lane; unit < K::kWidth; unit += 4 * kLanes) {
      const float four[] = {read(unit), read(unit + 1), read(unit + 2), read(unit + 3)};
      *reinterpret_cast<unsigned*>(to + unit) = rounder.bytes(four);
    }
    if (lane == 0)
      ranges_of(scratch, kStateOperand, 0, segment.steps(), batch)[sequence] = rounder.scale();
    for (int tile = lane; tile < kPitch; tile += kLanes)
      scratch.maxima[sequence * kPitch + tile] = 0;
  });
}

}  // namespace rondo::cuda
