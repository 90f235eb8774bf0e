// What the host passes to each kernel but the large products.
#pragma once

#include "base/map_op.h"
#include "base/view.h"
#include "cells/contract.h"
#include "stack/step_flags.h"

namespace rondo::cuda {

// Drivers before CUDA 12.1 refuse a kernel with more bytes of arguments than this.
constexpr int kMaxArgumentBytes = 4096;
constexpr int kMaxLaunchSegments = 6;
constexpr int kMaxLaunchViews = 95;

// A segment reaches a kernel as a run of views, with just as many as its cell needs. This says
// where each of `Segment`'s lists and views lies in that run.
struct ViewSlots {
  int matrices = 0;
  int sources = 0;  // The operands' mask takes the place of its source.
  int states_in = 0;
  int states_out = 0;
  int inputs = 0;
  int outputs = 0;
  int flags = 0;
  int tape = 0;
  int x = 0;          // Forward alone. Unless it is folded in, it is already projected.
  int gradients = 0;  // Backward alone, like the totals.
  int totals = 0;
  int count = 0;
};

constexpr ViewSlots view_slots(const cells::Declaration& cell) {
  ViewSlots slots;
  const auto take = [&slots](int views) { return (slots.count += views) - views; };
  slots.matrices = take(cell.matrices.size);
  slots.sources = take(cell.sources());
  slots.states_in = take(cell.states.size);
  slots.states_out = take(cell.states.size);
  slots.inputs = take(cell.inputs.size);
  slots.outputs = take(cell.outputs.size);
  slots.flags = take(1);
  slots.tape = take(1);
  slots.x = slots.gradients = take(1);
  slots.totals = take(1);
  return slots;
}

constexpr int most_launch_segments(const cells::Declaration& cell) {
  const int fitting = kMaxLaunchViews / view_slots(cell).count;
  return fitting < kMaxLaunchSegments ? fitting : kMaxLaunchSegments;
}

// A block that has polled for a peer this often, which takes seconds, gives up.
constexpr int kPatience = 1 << 23;

struct SegmentSizes {
  int steps = 0;
  int batch = 0;
  int input = 0;
  short chain = 0;
  short adds_to_totals = 0;
};

// The steps that a tile of sequences runs. At the others it only writes zeros.
struct alignas(8) StepSpan {
  int first = 0;
  int end = 0;
};

// For the kernels that keep their weights on the chip.
struct ResidentLaunch {
  int first_sequence = 0;
  bool awaits_state = false;  // The kernel ahead may write the first state, or its mask.
  char* mailbox = nullptr;    // [segment, group, Geometry::mailbox_bytes], zeroed
  int* timed_out = nullptr;   // In the host's memory.
};

// The stepwise tier runs one stage a launch: the start of a segment, or a stage of a step.
constexpr int kStartStage = -1;
constexpr int kFirstSumStage = cells::kMaxStages;  // From here, it is the sum before that stage.
constexpr int kStepThreads = 128;
constexpr int kStepItems = 4;

struct StepLaunch {
  int step = 0;
  int stage = 0;
  float* carried = nullptr;  // [states + saved values, batch, widest]
  View sums;                 // [batch, gates * units]: the stage's product
  View operand;              // [batch, depth]: for the next product
};

// What the tiled tier multiplies. Forward has x and the first state. Backward has up to two runs of
// the gradients, and with a light tape the forward operands too.
enum : int {
  kInputOperand,
  kStateOperand,
  kGradientOperand,
  kTiledOperands = kGradientOperand + 2
};
constexpr int kForwardOperands = kGradientOperand;
constexpr int kTiledSegments = 2;
constexpr int kTiledViews = 54;
constexpr int kPrepareThreads = 256;

// The driver's description of a tensor, for the copy engine.
struct alignas(64) TensorMap {
  unsigned long long words[16] = {};
};

// The exponent fields of the largest magnitudes in the two matrices, and among the biases.
struct alignas(16) WeightExponents {
  int matrix[kForwardOperands] = {};
  int bias = 0;
};

struct TiledSegment {
  TensorMap maps[kTiledOperands];
  // The first state is on the tape, or in two steps that take turns. In the int8 form, the steps of
  // x are followed by those of its remainders.
  View operands[kTiledOperands];
  char* weights = nullptr;       // [column tile, TiledGeometry::weight_bytes]
  float* constants = nullptr;    // [constant, padded units]
  float* carried = nullptr;      // [state, batch, padded units]
  float* parked = nullptr;       // [batch, padded units]
  unsigned* finished = nullptr;  // [row tile, kCounterPitch]: the tiles that have been stored
  StepSpan* spans = nullptr;     // [row tile], if the steps have flags
  unsigned* ranges = nullptr;    // [operand, step, range_pitch], in the int8 and scaled forms
  unsigned* maxima = nullptr;    // [batch, maxima_pitch], in the int8 form
  unsigned char* has_remainders = nullptr;  // [step, row tile], in the int8 form
  // In the scaled form: [1 + blocks of the set-up]. The first has the largest of the others.
  WeightExponents* exponents = nullptr;
};

// The segments of one launch have the same sizes.
struct TiledLaunch {
  TiledSegment segment[kTiledSegments];
  int segments = 1;
  // The scaled form sets up twice, first to find its weights' exponents.
  bool only_measures = false;
  int* timed_out = nullptr;  // In the host's memory.
};

// The host fills the form with room for any cell, and a kernel takes as much of it as it needs.
template <class TierLaunch, int kViews = kMaxLaunchViews>
struct SegmentArguments {
  TierLaunch launch;
  float numbers[cells::kMaxNumbers] = {};
  SegmentSizes sizes[kMaxLaunchSegments];
  View views[kViews];  // [segment, ViewSlots::count]
};

constexpr int kMapRank = 8;
constexpr int kMapThreads = 256;
constexpr int kTransposeTile = 64;

struct MapOperand {
  void* data = nullptr;
  long long strides[kMapRank] = {};
};

struct MapArguments {
  MapOperand out, a, b;
  long long sizes[kMapRank] = {};
  long long a_sizes[kMapRank] = {};  // Past these, a padded `a` reads as zero.
  long long items = 0;               // Runs of elements for a thread, or tiles for a block.
  double p = 0, q = 0, r = 0;
  RandomSource random{};
};

// out [rows, columns] = kept * out + the sum over the step axis of in [count, rows, columns].
struct Summation {
  View in, out;
  long long count = 0, rows = 0, columns = 0;
  int sharers = 1;  // Threads for each sum: a power of two up to 32.
  float kept = 0;
};

constexpr int kMostJoinedSums = 8;

struct SumArguments {
  Summation sums[kMostJoinedSums];
};

struct FlagArguments {
  FlagSources sources;
  unsigned char* flags = nullptr;
  long long steps = 0, batch = 0;
};

// Bytes that travel as a kernel's argument, so that a CUDA graph keeps its own copy.
struct UploadArguments {
  static constexpr int kBytes = 2048;
  char* to = nullptr;
  int bytes = 0;
  char payload[kBytes] = {};
};

template <class... Arguments>
constexpr bool kFitDrivers = ((sizeof(Arguments) <= kMaxArgumentBytes) && ...);
static_assert(kFitDrivers<SegmentArguments<ResidentLaunch>, SegmentArguments<StepLaunch>,
                          SegmentArguments<TiledLaunch, kTiledViews>, MapArguments, SumArguments,
                          FlagArguments, UploadArguments>);

}  // namespace rondo::cuda
