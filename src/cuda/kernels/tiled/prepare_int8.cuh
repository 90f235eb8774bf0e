// What the int8 form needs before its steps: weights as bytes, and the ranges of the operands.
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
        const float value = weight(panel * kPanelBytes + lane * kVectorBytes + depth_of_byte(byte));
        words[byte / 4] |= (__float2int_rn(value * multiplier) & 0xFF) << (byte % 4 * 8);
      }
      store_words<4>(scratch.weights + tile * kTileBytes + kOperand.weights_at +
                         panel * kRows * kPanelBytes + swizzled(row, lane),
                     words, true);
    }
  });
}

template <class K>
__forceinline__ Range range_of_input(const F16* row, int lane, bool wanted) {
  constexpr int kDepth = K::kGeometry.operand[0].depth;
  constexpr int kValues = kVectorBytes / sizeof(F16);
  float largest = 0, sum = 0;
#pragma unroll 8
  for (int first = 0; first < kDepth; first += kRowLanes * kValues) {
    const int at = first + lane * kValues;
    unsigned words[4] = {};
    load_words<4, Use::once>(words, row + at, wanted && at < kDepth);
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      const bool exists = kDepth % kValues == 0 || at + i < kDepth;
      const float value = exists ? decode<F16>(words[i / 2] >> (i % 2 * 16)) : 0;
      largest = larger_magnitude(largest, value);
      sum += fabsf(value);
    }
  }
  return Range::of(
      across_row<kRowLanes>(largest, larger_magnitude),
      across_row<kRowLanes>(sum, [](float a, float b) { return a + b; }) * (1.F / kDepth));
}

template <class K>
__forceinline__ Range range_of_given_state(const Segment<K>& segment, int sequence, int lane,
                                           bool wanted) {
  float largest = 0;
#pragma unroll 8
  for (int unit = lane; unit < K::kWidth; unit += kRowLanes) {
    largest =
        larger_magnitude(largest, Either<F16>::read(segment.state_in(0), sequence, unit, wanted));
  }
  return Range::of(across_row<kRowLanes>(largest, larger_magnitude));
}

// The later states' ranges start at zero, and the tiles that make those states widen them.
template <class K>
__forceinline__ void find_ranges(const Segment<K>& segment, const TiledSegment& scratch) {
  const int steps = segment.steps(), batch = segment.batch(), pitch = range_pitch(batch);
  for_each_item(static_cast<long long>(steps) * pitch * kRowLanes, [&](long long item) {
    const int lane = item % kRowLanes;
    const int step = item / kRowLanes / pitch;
    const int sequence = item / kRowLanes - static_cast<long long>(step) * pitch;
    const StepFlags<K> flags = CellValues<K>(segment, scratch, {sequence, 0, batch}).flags(step, 0);
    const bool runs = sequence < batch && flags.active();
    const Range input =
        range_of_input<K>(element_at<F16>(segment.x(), step, sequence, 0), lane, runs);
    Range state;
    if (step == 0) state = range_of_given_state(segment, sequence, lane, runs && !flags.reset());
    if (lane < kForwardOperands) {
      ranges_of(scratch, lane, step, steps, batch)[sequence] = lane == 0 ? input.word : state.word;
    }
  });
}

}  // namespace rondo::cuda
