// What a device must provide to run the steps of a layer. Arguments are already validated.
#pragma once

#include <span>

#include "base/small_list.h"
#include "stack/problem.h"
#include "stack/toolbox.h"

namespace rondo {

// The tensors of one chain of one layer, in the order of the cell's declaration.
struct Parameters {
  SmallList<View, cells::kMaxMatrices> matrices;  // [gates * rows, columns]
  SmallList<View, cells::kMaxSources> sources;    // [gate, batch, width], broadcast by strides of 0
};

using StateViews = SmallList<View, cells::kMaxStates>;
using InputViews = SmallList<View, cells::kMaxInputs>;
using OutputViews = SmallList<View, cells::kMaxOutputs>;

// One chain of one layer over a chunk of steps: the unit of work of a back end. Step 0 of each
// view is the one that runs first.
struct Segment {
  int index;  // layer * chains + chain
  int chain;
  int steps;
  int call_steps;  // Those of the whole call.
  int batch;       // It runs the first `batch` sequences, which lets a batch shrink between chunks.
  int input;       // The width of x.
  bool reverse;    // It runs against time, so the views' steps have negative strides.
  const Parameters* parameters;
  View x;      // [steps, batch, input]; backward has it only with a light tape
  View mask;   // [batch, width], f32. It stands for the source of the cell's operand masks.
  View flags;  // [steps, batch]; absent if every step is active
  View tape;   // [steps, batch, RowLayout::tape]
  // [batch, width] each: the states, or in backward their gradients, before and after the segment.
  StateViews states_in;
  StateViews states_out;
  InputViews inputs;    // [steps, batch, width]
  OutputViews outputs;  // [steps, batch, width]; backward reads their gradients here
};

struct ForwardSegment : Segment {};

struct BackwardSegment : Segment {
  View gradients;  // [steps, batch, RowLayout::gradients], written
  View totals;     // [batch or fewer, RowLayout::totals], f32: sums over the steps
  bool adds_to_totals;
};

// The most segments that a back end gets at once.
constexpr int kMaxSegments = 8;

// Which segments a back end gets at once. Each such set is a wavefront.
enum class LayerOrder : uint8_t {
  in_turn,     // The chains of one layer, which are independent.
  overlapped,  // The layers of a one-way stack, each a chunk behind the one that feeds it.
  fused,       // The layers of a one-way stack on one chunk, to be run one after another.
};

// How a pass is cut into segments.
struct Schedule {
  int64_t chunk_steps = 0;
  LayerOrder order = LayerOrder::in_turn;
  // A one-way stack's backward pass keeps its rows of gradients for a window of this many chunks.
  int64_t window_chunks = 1;
  // Backward sums this many neighbouring sequences into each row of its totals.
  int64_t sequences_per_total = 1;
};

// What all segments of a call share.
struct SharedValues {
  const void* packed = nullptr;  // The weights in the back end's own layout, if it has one.
  std::span<const float> numbers{};
  // A stream's earlier calls. They never change a result, only what a CPU finds in its cache.
  int64_t calls_before = 0;
};

// A device's part of a plan. It is immutable, so any number of threads may run it at once.
class RecurrencePlan {
 public:
  virtual ~RecurrencePlan() = default;

  // Fills `packed_bytes` of memory for `SharedValues::packed`.
  virtual void pack(Call& /*call*/, std::span<const Parameters> /*parameters*/,
                    const SharedValues& /*shared*/, void* /*memory*/) const {}
  // A plan overrides the one for its own pass. It may change the segments.
  virtual void run(Call& /*call*/, const SharedValues& /*shared*/,
                   std::span<ForwardSegment> /*wavefront*/) const {
    fail("internal error: this is not the plan of a forward pass");
  }
  virtual void run(Call& /*call*/, const SharedValues& /*shared*/,
                   std::span<BackwardSegment> /*wavefront*/) const {
    fail("internal error: this is not the plan of a backward pass");
  }

  Schedule schedule;
  int64_t packed_bytes = 0;  // 0 if a call has nothing to pack.
};

// A model's weights in a back end's own layout.
struct FrozenWeights {
  Packing packing;
  std::shared_ptr<void> memory;  // Null if the back end reads weights where they lie.
};

class Recurrence {
 public:
  virtual ~Recurrence() = default;

  // `problem` gives the stack, its type and the device; `matrices` is the type to keep them in.
  virtual FrozenWeights freeze(const Problem& problem, std::span<const Parameters> parameters,
                               const SharedValues& shared, DType matrices) = 0;
  // Writes the matrices back from what `freeze` made. Only a back end that packs int8 is asked to.
  virtual void unpack(const Problem& /*frozen*/, const void* /*memory*/,
                      std::span<const Parameters> /*parameters*/) {}
  // Both passes of a call get the same answer, whatever their plans.
  virtual bool wants_light_tape(const Problem& /*problem*/) const { return false; }
  virtual std::unique_ptr<const RecurrencePlan> plan(const Problem& problem,
                                                     const PlanChoice& choice) = 0;
  // It changes whenever earlier plans are out of date, as they are after tuning.
  virtual int64_t revision() const { return 0; }
};

}  // namespace rondo
