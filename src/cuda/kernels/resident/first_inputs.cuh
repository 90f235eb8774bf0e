// What a forward kernel reads besides its weights: the input, where its projection is folded in,
// and all of the first state, for a single step.
#pragma once

#include "cuda/kernels/resident/thread_map.cuh"

namespace rondo::cuda {

// The projection of the input, one step ahead of the recurrence, from a ring of asynchronous
// copies.
template <class K>
class FoldedInput {
 public:
  __forceinline__ FoldedInput(const Segment<K>& segment, const ThreadMap<K>& thread)
      : rows_(segment.x(), 0, thread.first_sequence + first_row(), first_k()),
        to_(pinned(static_cast<int>(
            shared_address(P.operand_at + K::operand_offset(first_row(), first_k()))))),
        rows_left_(pinned(first_row() < kRowsAtOnce ? thread.sequences - first_row() : 0)),
        values_left_(pinned(segment.input_width() - first_k())),
        product_({.matrix = segment.input_matrix(),
                  .first_row = thread.rank() * P.gate_units,
                  .units_left = K::kProjectedWidth - thread.rank() * P.gate_units,
                  .gate_pitch = K::kProjectedWidth,
                  .columns = segment.input_width()}) {}

  __forceinline__ void start(StepSpan span) {
    steps_ = span.end - span.first;
    rows_.advance(span.first);
#pragma unroll 1
    for (int step = 0; step < kSlots; ++step) copy(step);
  }

  // Before the barrier after which step 0, or the next step, is multiplied.
  __forceinline__ void wait_for_first() const { wait_for_copies<kSlots - 1>(); }
  __forceinline__ void wait_for_next() const { wait_for_copies<larger(kSlots - 2, 0)>(); }

  __forceinline__ void multiply(int step) const { product_.run(step, operand_, sums_); }

  // After the barrier of `step`, whose own input is no longer needed.
  __forceinline__ void advance(int step) {
    if constexpr (K::kSingleStep) return;
    if (step + 1 < steps_) multiply(step + 1);
    copy(step + kSlots);
  }

  __forceinline__ float total(int step, int item, int gate) const {
    return sums_.total(step, item, gate);
  }

 private:
  using Element = typename K::Element;
  static constexpr ProductGeometry P = K::kGeometry.product[kInputProduct];
  static constexpr int kSlots = P.operand_slots;
  // The last threads copy, since the first ones finish the units.
  static constexpr int kInRow = ceil_div(P.depth, K::kValues);
  static constexpr int kRowThreads = smaller(kInRow, K::kThreads);
  static constexpr int kRowsAtOnce = smaller(K::kThreads / kRowThreads, K::kTile);

  static __forceinline__ int first_row() { return (K::kThreads - 1 - threadIdx.x) / kRowThreads; }
  static __forceinline__ int first_k() {
    return (K::kThreads - 1 - threadIdx.x) % kRowThreads * K::kValues;
  }

  // Steps are copied in order. The host aligns rows to vectors; what is not copied stays zero.
  __forceinline__ void copy(int step) {
#pragma unroll
    for (int row = 0; row < K::kTile; row += kRowsAtOnce) {
#pragma unroll
      for (int k = 0; k < P.depth; k += kRowThreads * K::kValues) {
        const int values = K::kAlignedInput ? K::kValues : min(K::kValues, values_left_ - k);
        copy_async(to_ + operand_.slot_bytes(step) + K::operand_offset(row, k), rows_.at(row) + k,
                   values * static_cast<int>(sizeof(Element)),
                   step < steps_ && row < rows_left_ && k < values_left_);
      }
    }
    end_copy_group();
    rows_.advance();
  }

  int steps_;
  Cursor<Element> rows_;
  unsigned to_;
  int rows_left_, values_left_;
  SharedOperand<K, kInputProduct> operand_;
  LocalSums<K, kInputProduct> sums_;
  Product<K, kInputProduct> product_;
};

// Stands in where a library product has projected the input.
struct ProjectedInput : Absent {
  using Absent::Absent;
  __forceinline__ void start(StepSpan /*span*/) const {}
  __forceinline__ void wait_for_first() const {}
  __forceinline__ void wait_for_next() const {}
  __forceinline__ void multiply(int /*step*/) const {}
  __forceinline__ void advance(int /*step*/) const {}
  __forceinline__ float total(int /*step*/, int /*item*/, int /*gate*/) const { return 0; }
};

// The first state of a single step, for which blocks exchange nothing: each reads all of it.
template <class K>
class WholeState {
 public:
  static __forceinline__ void fetch(const Segment<K>& segment, const ThreadMap<K>& thread) {
    const View& h = segment.state_in(0);
#if __CUDA_ARCH__ >= 800
    const bool is_ready =
        kWidth % K::kValues == 0 && kMask == cells::kNone && h.unit == 1 &&
        Any::is_wide(h) == (sizeof(Word) == 4) &&
        (reinterpret_cast<long long>(h.data) | h.sequence * sizeof(Word)) % kVectorBytes == 0;
    if (h.data != nullptr) is_ready ? copy(h, thread) : convert(segment, thread);
    end_copy_group();
#else
    if (h.data != nullptr) convert(segment, thread);
#endif
  }

  // Before the barrier after which it is multiplied. A folded input was asked for later.
  static __forceinline__ void wait() {
#if __CUDA_ARCH__ >= 800
    wait_for_copies<K::kTiling.input_slots>();
#endif
  }

 private:
  using Word = typename K::Word;
  using Any = Either<typename K::Element>;
  static constexpr int kWidth = K::operand_width(0), kMask = K::mask_source(0);
  static constexpr int kInRow = ceil_div(kWidth, K::kValues);
  static constexpr int kAt = K::kGeometry.product[0].operand_at;

  // Eight lanes take a line of the cache. Every offset but a thread's first is then a constant.
  static __forceinline__ void copy(const View& h, const ThreadMap<K>& thread) {
    constexpr int kRowLanes = 8 * larger(K::kThreads / 8 / K::kTile, 1);
    constexpr int kRowsAtOnce = K::kThreads / kRowLanes;
    const int first_row = threadIdx.x / kRowLanes, first_k = threadIdx.x % kRowLanes * K::kValues;
#pragma unroll 1
    for (int row = first_row; first_row < kRowsAtOnce && row < thread.sequences;
         row += kRowsAtOnce) {
      const Word* from = element_at<Word>(h, 0, thread.first_sequence + row, 0) + first_k;
      const unsigned to = shared_address(kAt + K::operand_offset(row, first_k));
#pragma unroll
      for (int k = 0; k < kWidth; k += kRowLanes * K::kValues) {
        copy_async(to + K::operand_offset(0, k), from + k, kVectorBytes, first_k + k < kWidth);
      }
    }
  }

  static __forceinline__ void convert(const Segment<K>& segment, const ThreadMap<K>& thread) {
#pragma unroll 2
    for (int first = 0; first < K::kTile * kInRow; first += K::kThreads) {
      const unsigned piece = first + threadIdx.x, k = piece % kInRow * K::kValues;
      const int sequence = thread.first_sequence + piece / kInRow;
      const bool present = piece / kInRow < thread.sequences;
      unsigned words[4] = {};
#pragma unroll
      for (int i = 0; i < K::kValues; ++i) {
        const bool wanted = present && k + i < kWidth;
        float value = Any::read(segment.state_in(0), sequence, k + i, wanted);
        if (kMask != cells::kNone && wanted)
          value *= *element_at<float>(segment.source(kMask), 0, sequence, k + i);
        words[i * 4 / K::kValues] |= K::to_word(value) << (K::kValues == 8 ? i % 2 * 16 : 0);
      }
      if (present) {
        *shared_at<uint4>(kAt + K::operand_offset(piece / kInRow, k)) = {words[0], words[1],
                                                                         words[2], words[3]};
      }
    }
  }
};

}  // namespace rondo::cuda
