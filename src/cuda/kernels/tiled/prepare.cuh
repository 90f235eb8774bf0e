// Sets up a launch of the tiled tier's kernel.
//
// Owns:      A thread takes every so many items of each job. `blockIdx.y` is the segment.
// Per step:  It has no steps. It packs the weights into panels, sums the constants, clears the
//            counters, finds the spans and hands over the first state.
// Progress:  No block waits for another.
#pragma once

#include "cuda/kernels/step_span.cuh"
#include "cuda/kernels/tiled/cell_values.cuh"
#include "cuda/kernels/tiled/items.cuh"
#include "cuda/kernels/tiled/prepare_int8.cuh"
#include "cuda/kernels/tiled/prepare_scaled.cuh"

namespace rondo::cuda {

template <class K, int kIndex>
__forceinline__ void pack_weights(const View& matrix, char* packed, float scale = 1) {
  using Element = typename K::Element;
  constexpr TiledOperand kOperand = K::kGeometry.operand[kIndex];
  constexpr int kUnits = K::kTeam.units;
  constexpr int kRows = kOperand.gates * kUnits;
  constexpr int kPerPanel = kRows * kPanelVectors;
  constexpr int kValues = kVectorBytes / sizeof(typename K::Operand);
  constexpr int kWords = kValues * sizeof(Element) / 4;
  constexpr long long kTiles = K::kGeometry.column_tiles;
  constexpr long long kTileBytes = K::kGeometry.weight_bytes;
  constexpr bool kTransposed = kIndex >= kGradientOperand;
  const bool has_vectors = !kTransposed && matrix.unit == 1 &&
                           matrix.sequence * sizeof(Element) % kVectorBytes == 0 &&
                           reinterpret_cast<unsigned long long>(matrix.data) % kVectorBytes == 0;
  for_each_item(kTiles * kOperand.panels * kPerPanel, [&](long long item) {
    // Neighbouring threads read neighbouring weights, and write whole sectors.
    const int within = item % kPerPanel;
    const int row = kTransposed ? within / 2 % kRows : within / kPanelVectors;
    const int vector = kTransposed ? within / 2 / kRows * 2 + within % 2 : within % kPanelVectors;
    const int panel = static_cast<int>(item / kPerPanel) % kOperand.panels;
    const int tile = static_cast<int>(item / kPerPanel) / kOperand.panels;
    // Where a cluster splits the depth, a tile's banks are its own units and then its neighbours'.
    const int part = tile % K::kDepthParts, bank = row / kUnits;
    const int owner = tile - part + (part + bank) % K::kDepthParts;
    const int unit = owner * kUnits + unit_of_column(row % kUnits, K::kRun);
    const int first_row = (kOperand.first_gate + (kTransposed ? 0 : bank)) * K::kWidth;
    const int depth = ((part * kOperand.panels + panel) * kPanelVectors + vector) * kValues;
    const auto weight = [&](int at) {
      return kTransposed ? element_at<Element>(matrix, 0, first_row + at, unit)
                         : element_at<Element>(matrix, 0, first_row + unit, at);
    };
    unsigned words[kWords] = {};
    if (has_vectors && depth + kValues <= kOperand.depth) {
      load_words<kWords>(words, weight(depth), unit < K::kWidth);
    } else {
#pragma unroll
      for (int i = 0; i < kValues; ++i) {
        const Raw raw = load_raw(weight(depth + i), unit < K::kWidth && depth + i < kOperand.depth);
        words[i * kWords / kValues] |= raw << (i * sizeof(Element) % 4 * 8);
      }
    }
    if constexpr (K::kScaled) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        words[i] = encode_pair<F16>(__uint_as_float(words[2 * i]) * scale,
                                    __uint_as_float(words[2 * i + 1]) * scale);
      }
    } else if constexpr (sizeof(Element) == 4) {
#pragma unroll
      for (unsigned& word : words) word = round_to_tf32(word);
    }
    store_words<4>(packed + tile * kTileBytes + kOperand.weights_at +
                       panel * kOperand.weight_panel_bytes + swizzled(row, vector),
                   words, true);
  });
}

template <class K>
__forceinline__ void sum_constants(const Segment<K>& segment, float* constants) {
  constexpr int kPaddedUnits = K::kGeometry.padded_units;
  for_each_item(kPaddedUnits, [&](int unit) {
    for_each_index<K::kCell.constants.size>([&]<int kI>() {
      if constexpr (K::kCell.constants[kI].extent == cells::Extent::units) {
        constants[kI * kPaddedUnits + unit] = sum_of_terms<K, kI>(segment, unit, unit < K::kWidth);
      }
    });
  });
}

template <class K>
__forceinline__ void hand_over_state(const Segment<K>& segment, const TiledSegment& scratch) {
  constexpr int kRunsInRow = ceil_div(K::kWidth, K::kRun);
  // A single step may take its operand from the caller's state as it lies.
  if (scratch.operands[kStateOperand].data == segment.state_in(0).data) return;
  for_each_item(static_cast<long long>(segment.batch()) * kRunsInRow, [&](long long item) {
    const Place<K> place{static_cast<int>(item / kRunsInRow),
                         static_cast<int>(item % kRunsInRow) * K::kRun, segment.batch()};
    const CellValues<K> values(segment, scratch, place);
    float state[K::kRun];
    values.given_state(0).read(state, 0, 0);
    values.tape_state(0, state, values.flags(0, 0), 0, 0);
    if constexpr (!K::kScaled) values.feed(0, state, values.flags(0, 0), 0, 0);
  });
}

template <class K>
__forceinline__ void find_spans(const Segment<K>& segment, StepSpan* spans) {
  constexpr int kRows = K::kGeometry.rows;
  for_each_item(32LL * ceil_div(segment.batch(), kRows), [&](long long item) {
    const int tile = item / 32;
    spans[tile] = find_span<kRows>(segment.flags(), segment.steps(), tile * kRows, segment.batch());
  });
}

template <class Config, class Arguments>
__forceinline__ void prepare_tiled(const Arguments& arguments) {
  using K = TiledTraits<Config>;
  constexpr int kMatrix = K::kCell.stages[0].matrix;
  const Segment<K> segment(arguments, blockIdx.y);
  const TiledSegment& scratch = arguments.launch.segment[blockIdx.y];
  wait_for_previous_kernel();
  let_next_kernel_start();

  if constexpr (K::kScaled) {
    const bool measures = arguments.launch.only_measures;
    const WeightExponents exponents = largest_in_block(
        measures ? measure_weights(segment) : read_measured(scratch.exponents + 1));
    if (threadIdx.x == 0) scratch.exponents[measures ? 1 + blockIdx.x : 0] = exponents;
    if (measures) return;
    if constexpr (K::kFolded)
      pack_weights<K, kInputOperand>(segment.input_matrix(), scratch.weights,
                                     scale_for(exponents.matrix[kInputOperand]));
    pack_weights<K, kStateOperand>(segment.matrix(kMatrix), scratch.weights,
                                   scale_for(exponents.matrix[kStateOperand]));
    scale_inputs(segment, scratch);
    scale_first_state(segment, scratch);
  } else if constexpr (K::kInt8) {
    pack_bytes<K, kInputOperand>(segment.input_matrix(), scratch);
    pack_bytes<K, kStateOperand>(segment.matrix(kMatrix), scratch);
    round_first_state(segment, scratch);
    round_inputs(segment, scratch);
  } else {
    for_each_index<kTiledOperands>([&]<int kI>() {
      if constexpr (K::kGeometry.operand[kI].depth > 0) {
        pack_weights<K, kI>(kI == kInputOperand ? segment.input_matrix() : segment.matrix(kMatrix),
                            scratch.weights);
      }
    });
  }
  sum_constants(segment, scratch.constants);
  for_each_item(ceil_div(segment.batch(), kSlabRows),
                [&](int tile) { scratch.finished[tile * kCounterPitch] = 0; });
  if constexpr (K::kMasked) find_spans(segment, scratch.spans);
  if constexpr (!K::kBackward && (K::kTrain || !(K::kScaled || K::kInt8)))
    hand_over_state(segment, scratch);
  if constexpr (K::kBackward && K::kRow.totals > 0) {
    constexpr int kTotals = K::kRow.totals;
    if (segment.adds_to_totals()) return;
    for_each_item(static_cast<long long>(ceil_div(segment.batch(), kSlabRows)) * kTotals,
                  [&](long long item) {
                    *element_at<float>(segment.totals(), 0, item / kTotals, item % kTotals) = 0;
                  });
  }
}

}  // namespace rondo::cuda
