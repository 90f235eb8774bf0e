// The plan of a pass over a stack, and the one way to run it.
#pragma once

#include "stack/recurrence.h"
#include "stack/tape.h"

namespace rondo {

// The memory of one call. In backward, states and outputs stand for their gradients: `states_in`
// are those of the final states, and `states_out` those of the first.
struct PassArguments {
  int64_t steps = 0;  // At most the plan's `time_axis`, and exactly that in training or if ragged.
  std::span<const Parameters> parameters;  // By layer * chains + chain.
  SharedValues shared;
  View x;                // [steps, batch, input]
  StateViews states_in;  // [layers * chains, batch, width]
  StateViews states_out;
  InputViews inputs;    // [steps, batch, width]; every layer reads them
  OutputViews outputs;  // [steps, batch, chains * width], of the last layer
  void* tape = nullptr;
  float dropout = 0;  // Between layers.
};

// A small contiguous array, which may lie on the host even if the call runs on a GPU.
struct Control {
  View values;
  bool on_host = false;
};

struct ForwardArguments : PassArguments {
  Control lengths;  // [batch]
  Control seed;     // [1], if there is any dropout
  View mask;        // [steps, batch]
  View resets;      // [steps, batch]
  float recurrent_dropout = 0;
};

// Absent gradients are not computed.
struct BackwardArguments : PassArguments {
  View dx;
  InputViews dinputs;
  std::span<const Parameters> dparameters;  // It may be empty.
  bool accumulate = false;                  // Add to `dparameters`.
};

// What a pass keeps in its workspace. Most buffers have an entry for each segment of a wavefront.
struct WorkspaceLayout {
  Buffer packed;                                  // The weights, in the back end's layout.
  std::array<Buffer, cells::kMaxStates> carried;  // The states between chunks, in f32.
  Buffer between;  // The layers' outputs in inference, or their gradients in backward.
  // Forward alone:
  Buffer lengths;  // Their copy on the device.
  Buffer flags;    // In inference, where there is no tape to hold them.
  Buffer addends;  // The outputs of two directions that are summed.
  // Backward alone:
  Buffer gradients;  // The rows of gradients of one window.
  Buffer totals;
  std::array<Buffer, cells::kMaxMatrices> matrix_sums;  // In f32, where the type has 16 bits.
  std::array<Buffer, cells::kMaxInputs> input_sums;     // In f32, over the layers.

  int64_t scratch_at = 0;  // The arena of single operations takes the rest.
};

// A part of a ragged batch's stretch, with the device's plan for a batch of about its size.
struct RaggedChunk : Stretch {
  std::shared_ptr<const RecurrencePlan> recurrence;
  int64_t planned_steps = 0;
};

// It never changes, and holds no pointer to a call's memory, so any thread may run it at any time.
struct PassPlan {
  Problem problem;
  Toolbox* toolbox = nullptr;
  std::shared_ptr<const RecurrencePlan> recurrence;
  std::vector<RaggedChunk> ragged_chunks;  // In the order of time.
  Schedule schedule;
  TapeLayout tape;  // Set in training.
  WorkspaceLayout workspace;
  int64_t workspace_bytes = 0;  // With room to align any memory.
};

// What a device provides.
struct Backend {
  Toolbox& toolbox;
  Recurrence& recurrence;
};

// The steps and the batch are above 0. A plan serves arguments that are laid out like `example`, or
// more conveniently; planning reads none of their memory.
PassPlan plan_pass(const Backend& backend, const Problem& problem, const PlanChoice& choice,
                   const ForwardArguments& example);
PassPlan plan_pass(const Backend& backend, const Problem& problem, const PlanChoice& choice,
                   const BackwardArguments& example);

// `workspace` has the plan's `workspace_bytes`, with any contents.
void run_pass(const PassPlan& plan, const ForwardArguments& arguments, void* workspace,
              Stream stream);
void run_pass(const PassPlan& plan, const BackwardArguments& arguments, void* workspace,
              Stream stream);

}  // namespace rondo
