// What the scaled form needs before its steps: the exponents of the weights, and x and the first
// state as f16.
#pragma once

#include "cuda/kernels/tiled/cell_values.cuh"
#include "cuda/kernels/tiled/items.cuh"
#include "cuda/kernels/tiled/scaling.cuh"

namespace rondo::cuda {

template <class K, int kIndex>
__forceinline__ float largest_weight(const View& matrix) {
  constexpr TiledOperand kOperand = K::kGeometry.operand[kIndex];
  float largest = 0;
  for_each_item(kOperand.gates * K::kWidth * 32LL, [&](long long item) {
    const float* row = element_at<float>(matrix, 0, kOperand.first_gate * K::kWidth + item / 32, 0);
#pragma unroll 8
    for (int at = item % 32; at < kOperand.depth; at += 32) {
      largest = fmaxf(largest, fabsf(__ldg(row + at * matrix.unit)));
    }
  });
  return largest;
}

// Whole blocks call this.
__forceinline__ WeightExponents largest_in_block(const WeightExponents& own) {
  __shared__ int largest[3];
  if (threadIdx.x < 3) largest[threadIdx.x] = 0;
  __syncthreads();
  const int values[] = {own.matrix[0], own.matrix[1], own.bias};
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    const int of_warp = __reduce_max_sync(~0U, values[i]);
    if (threadIdx.x % 32 == 0) atomicMax(largest + i, of_warp);
  }
  __syncthreads();
  return {{largest[0], largest[1]}, largest[2]};
}

// The exponents of this block's share of the weights.
template <class K>
__forceinline__ WeightExponents measure_weights(const Segment<K>& segment) {
  constexpr int kMatrix = K::kCell.stages[0].matrix;
  float bias = 0;
  for_each_item(K::kWidth, [&](int unit) {
    for_each_index<K::kCell.constants.size>([&]<int kI>() {
      if constexpr (K::kCell.constants[kI].bias_of != cells::kNone) {
        bias = fmaxf(bias, fabsf(sum_of_terms<K, kI>(segment, unit, true)));
      }
    });
  });
  // A projected input counts as multiplied by weights that need no scale.
  return {{K::kFolded ? exponent_of(largest_weight<K, kInputOperand>(segment.input_matrix()))
                      : kExponentOfTop,
           exponent_of(largest_weight<K, kStateOperand>(segment.matrix(kMatrix)))},
          exponent_of(bias)};
}

// A thread's share of what the blocks of the launch before have measured.
__forceinline__ WeightExponents read_measured(const WeightExponents* of_blocks) {
  WeightExponents own;
  for (int block = threadIdx.x; block < gridDim.x; block += kPrepareThreads) {
    const WeightExponents other = of_blocks[block];
    own = {{max(own.matrix[0], other.matrix[0]), max(own.matrix[1], other.matrix[1])},
           max(own.bias, other.bias)};
  }
  return own;
}

// Neighbouring lanes look through one row. `read(i)` is 0 past its end.
template <int kDepth>
struct RowOfFloats {
  static constexpr int kLanes = row_lanes(kDepth), kPairs = ceil_div(kDepth, 2 * kLanes);
  // A longer row is read twice.
  static constexpr int kUnrolled = kPairs <= 16 ? kPairs : 8;

  template <class Read>
  static __forceinline__ int exponent(const Read& read) {
    float largest = 0;
    for_each_pair(
        [&](int at) { largest = fmaxf(largest, fmaxf(fabsf(read(at)), fabsf(read(at + 1)))); });
    return exponent_of(across_row<kLanes>(largest, larger_number));
  }

  // Turns it into f16, and returns its exponent.
  template <class Read>
  static __forceinline__ int scale(F16* to, const Read& read) {
    const int found = exponent(read);
    const float scale = scale_for(found);
    for_each_pair([&](int at) {
      const unsigned pair = encode_pair<F16>(read(at) * scale, read(at + 1) * scale);
      if (at < kDepth) *reinterpret_cast<unsigned*>(to + at) = pair;
    });
    return found;
  }

 private:
  template <class Visit>
  static __forceinline__ void for_each_pair(const Visit& visit) {
#pragma unroll kUnrolled
    for (int i = 0; i < kPairs; ++i) visit(static_cast<int>(i * kLanes + threadIdx.x % kLanes) * 2);
  }
};

// A projected input is only measured.
template <class K>
__forceinline__ void scale_inputs(const Segment<K>& segment, const TiledSegment& scratch) {
  constexpr int kDepth =
      K::kFolded ? K::kGeometry.operand[kInputOperand].depth : K::kGates * K::kWidth;
  using Row = RowOfFloats<kDepth>;
  const int steps = segment.steps(), batch = segment.batch();
  const View& x = segment.x();
  for_each_item(1LL * steps * batch * Row::kLanes, [&](long long item) {
    const unsigned row = item / Row::kLanes;
    const int step = row / batch, sequence = row % batch;
    const float* from = element_at<float>(x, step, sequence, 0);
    const auto read = [&](int at) { return at < kDepth ? __ldg(from + at * x.unit) : 0; };
    const int exponent =
        K::kFolded
            ? Row::scale(element_at<F16>(scratch.operands[kInputOperand], step, sequence, 0), read)
            : Row::exponent(read);
    if (item % Row::kLanes != 0) return;
    ranges_of(scratch, kInputOperand, step, steps, batch)[sequence] =
        ScaledRange::of(exponent, exponent).word;
    // The tiles that make the later states widen their ranges.
    if (step > 0) ranges_of(scratch, kStateOperand, step, steps, batch)[sequence] = 0;
  });
}

template <class K>
__forceinline__ void scale_first_state(const Segment<K>& segment, const TiledSegment& scratch) {
  constexpr int kLanes = row_lanes(K::kWidth);
  const int batch = segment.batch();
  for_each_item(1LL * batch * kLanes, [&](long long item) {
    const int sequence = item / kLanes;
    const bool is_reset = CellValues<K>(segment, scratch, {sequence, 0, batch}).flags(0, 0).reset();
    const auto read = [&](int state, int unit) {
      const View& view = segment.state_in(state);
      const bool exists = unit < K::kWidth && view.data != nullptr && !is_reset;
      return exists ? __ldg(element_at<float>(view, 0, sequence, unit)) : 0;
    };
    const int exponent = RowOfFloats<K::kWidth>::scale(
        element_at<F16>(scratch.operands[kStateOperand], 0, sequence, 0),
        [&](int unit) { return read(0, unit); });
    float later = 0;
    for (int state = 1; state < (segment.steps() > 1 ? K::kStates : 0); ++state) {
#pragma unroll 4
      for (int unit = item % kLanes; unit < K::kWidth; unit += kLanes) {
        later = with_state(later, state, read(state, unit));
      }
    }
    const int magnitude = max(exponent, exponent_of(across_row<kLanes>(later, larger_number)));
    ranges_of(scratch, kStateOperand, 0, segment.steps(), batch)[sequence] =
        ScaledRange::of(magnitude, exponent).word;
  });
}

}  // namespace rondo::cuda
