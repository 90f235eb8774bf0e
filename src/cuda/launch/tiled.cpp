// The tier for thousands of sequences: one launch sets a wavefront up, and one runs all its steps.
#include "base/views.h"
#include "cuda/launch/tiers.h"
#include "cuda/plan/tiled_tier.h"
#include "stack/scratch.h"

namespace rondo::cuda {
namespace {

using Arguments = SegmentArguments<TiledLaunch, kTiledViews>;

// Whether runs of that many units each move with one instruction.
bool moves_in_pieces(const View& view, int piece) {
  if (view.data == nullptr) return true;
  const int64_t size = size_of(dtype_of(view));
  const int64_t bits = reinterpret_cast<int64_t>(view.data) | (view.step | view.sequence) * size;
  return view.unit == 1 && bits % std::min<int64_t>(piece * size, kVectorBytes) == 0;
}

bool is_aligned(const Segment& segment, const cells::Declaration& cell, int piece) {
  const auto moves = [piece](const View& view) { return moves_in_pieces(view, piece); };
  for (int i = 0; i < static_cast<int>(segment.inputs.size()); ++i) {
    if (cell.inputs[i].per_unit && !moves(segment.inputs[i])) return false;
  }
  return moves(segment.mask) && std::ranges::all_of(segment.states_in, moves) &&
         std::ranges::all_of(segment.states_out, moves) &&
         std::ranges::all_of(segment.outputs, moves);
}

class TiledRun {
 public:
  TiledRun(Call& call, const Setting& setting, const Segment& first)
      : call_(call),
        setting_(setting),
        is_scaled_(setting.tiling().arithmetic == Arithmetic::scaled),
        is_int8_(setting.tiling().arithmetic == Arithmetic::int8),
        dtype_(is_int8_     ? DType::u8
               : is_scaled_ ? DType::f16
                            : setting.problem.dtype),
        steps_(first.steps),
        batch_(first.batch),
        tiling_(tiling_for_input(setting.tiling(), first.input)),
        geometry_(tiled_geometry(setting.chosen->task.shape(), tiling_)) {}

  template <class SegmentType>
  void run(const SharedValues& shared, std::span<SegmentType> segments) {
    const int count = static_cast<int>(segments.size());
    const int piece = std::min(geometry_.run, geometry_.width & -geometry_.width);
    Arguments arguments;
    bool aligned = true;
    for (int i = 0; i < count; ++i) {
      TiledSegment& scratch = arguments.launch.segment[i];
      take_scratch(scratch);
      find_operands(segments[i], scratch);
      aligned &= is_aligned(segments[i], setting_.problem.cell(), piece);
    }
    if (call_.arena.measuring()) return;
    arguments.launch.segments = count;
    arguments.launch.timed_out = setting_.gpu.timeout_flag();
    setting_.fill(arguments, shared, segments);
    for (int i = 0; i < count && tiling_.team.warpgroup_mma; ++i) {
      map_operands(arguments.launch.segment[i]);
    }
    launch(arguments, aligned);
  }

 private:
  template <class T>
  T* take(int64_t count) {
    return reinterpret_cast<T*>(call_.arena.take(count * int64_t{sizeof(T)}));
  }

  void take_scratch(TiledSegment& scratch) {
    const int64_t units = geometry_.padded_units;
    const bool carries = (steps_ > 1 || tiling_.backward) && tiling_.team.kept_tiles == 0;
    const Task& task = setting_.chosen->task;
    const bool parks = parks_state(task.cell(), task.backward, task.masked, task.operand_masks);
    const int64_t state_values = units * round_up(batch_, kSlabRows);
    scratch.weights = take<char>(int64_t{geometry_.column_tiles} * geometry_.weight_bytes);
    scratch.constants = take<float>(geometry_.constants * units);
    scratch.carried = take<float>(carries ? carried_states(task) * state_values : 0);
    scratch.parked = take<float>(parks ? state_values : 0);
    scratch.finished = take<unsigned>(int64_t{ceil_div(batch_, kSlabRows)} * kCounterPitch);
    scratch.spans = take<StepSpan>(setting_.problem.masked ? ceil_div(batch_, kSlabRows) : 0);
    // The last tile's copy reaches past the batch.
    scratch.ranges =
        take<unsigned>(kForwardOperands * rows_with_ranges() + geometry_.range_bytes / 4);
    scratch.exponents = take<WeightExponents>(is_scaled_ ? 1 + most_set_up_blocks() : 0);
    if (!is_int8_) return;
    scratch.maxima = take<unsigned>(int64_t{batch_} * maxima_pitch(geometry_.column_tiles));
    scratch.has_remainders =
        take<unsigned char>(int64_t{steps_} * ceil_div(batch_, geometry_.rows));
  }

  int most_set_up_blocks() const {
    return (has_ranges(tiling_.arithmetic) ? 12 : 4) * setting_.chosen->limits.multiprocessors;
  }

  int64_t rows_with_ranges() const {
    return has_ranges(tiling_.arithmetic) ? int64_t{steps_} * range_pitch(batch_) : 0;
  }

  // A single step multiplies the caller's state as it lies, unless it also writes there.
  bool multiplies_state_in_place(const ForwardSegment& segment) const {
    const Problem& problem = setting_.problem;
    const View& state = segment.states_in[0];
    if (steps_ > 1 || problem.train || problem.masked || problem.operand_masks) return false;
    const auto is_state = [&](const View& view) { return view.data == state.data; };
    return state.data != nullptr && dtype_of(state) == dtype_ &&
           state.sequence >= geometry_.width && moves_in_pieces(state, kVectorBytes) &&
           std::ranges::none_of(segment.states_out, is_state) &&
           std::ranges::none_of(segment.outputs, is_state);
  }

  bool reads_state_from_tape() const {
    const Task& task = setting_.chosen->task;
    return multiplies_tape(setting_.row, tiling_.arithmetic, task.train, task.operand_masks);
  }

  View taped_state(const Segment& segment) const {
    return offset(segment.tape, 0, 0, setting_.row.operand[0]);
  }

  int input_steps() const { return is_int8_ ? 2 * steps_ : steps_; }

  View input_operand(Segment& segment) {
    if (!is_scaled_) align_shared_input(segment);
    if (!has_ranges(tiling_.arithmetic)) return segment.x;
    return view_of(take_rows(call_, {input_steps(), batch_, segment.input}, dtype_));
  }

  void align_shared_input(Segment& segment) {
    // The two directions of a layer read the same input, and so can share a copy of it.
    if (given_x_.data != nullptr && segment.x == reversed(given_x_, steps_)) {
      segment.x = reversed(aligned_x_, steps_);
    } else {
      given_x_ = segment.x;
      align_input(call_, segment);
      aligned_x_ = segment.x;
    }
  }

  void find_operands(ForwardSegment& segment, TiledSegment& scratch) {
    if (tiling_.input > 0) {
      scratch.operands[kInputOperand] = input_operand(segment);
    } else {
      project_input(call_, setting_, segment);
    }
    if (reads_state_from_tape()) {
      scratch.operands[kStateOperand] = taped_state(segment);
      return;
    }
    // Rows of whole panels keep every panel within one line of the cache.
    const int64_t pitch =
        geometry_.operand[kStateOperand].panels * int64_t{kPanelBytes} / size_of(dtype_);
    const Tensor turns = take_contiguous(call_, {std::min(steps_, 2), batch_, pitch}, dtype_);
    scratch.operands[kStateOperand] =
        multiplies_state_in_place(segment) ? segment.states_in[0] : view_of(turns);
  }

  void find_operands(BackwardSegment& segment, TiledSegment& scratch) {
    if (tiling_.light_tape) {
      scratch.operands[kInputOperand] = input_operand(segment);
      scratch.operands[kStateOperand] = taped_state(segment);
    }
    for (int i = kGradientOperand; i < kTiledOperands; ++i) {
      scratch.operands[i] = offset(segment.gradients, 0, 0, geometry_.operand[i].column);
    }
  }

  void map_operands(TiledSegment& scratch) const {
    for (int i = 0; i < kTiledOperands; ++i) {
      if (geometry_.operand[i].depth == 0) continue;
      const bool takes_turns = !tiling_.backward && i == kStateOperand && !reads_state_from_tape();
      const int steps = takes_turns          ? std::min(steps_, 2)
                        : i == kInputOperand ? input_steps()
                                             : steps_;
      const View& view = scratch.operands[i];
      scratch.maps[i] = setting_.gpu.map_panels(view.step < 0 ? reversed(view, steps) : view,
                                                {steps, batch_, geometry_.operand[i].depth},
                                                geometry_.rows / operand_sharers(tiling_));
    }
  }

  Handle kernel(TiledKernel which, bool aligned) const {
    const Task& task = setting_.chosen->task;
    const int variant = (which == TiledKernel::prepare ? 4 : 0) + (aligned ? 2 : 0) +
                        (tiling_.input == task.first_input ? 1 : 0);
    return setting_.kernel(variant, [&] { return tiled_source(task, tiling_, which, aligned); });
  }

  void launch(Arguments& arguments, bool aligned) const {
    const GpuLimits& limits = setting_.chosen->limits;
    const int count = arguments.launch.segments;
    const int64_t items = std::max(
        {int64_t{geometry_.column_tiles} * geometry_.weight_bytes / kVectorBytes,
         int64_t{batch_} * geometry_.width / geometry_.run, rows_with_ranges() * kRowLanes});
    const auto set_up = [&](bool only_measures) {
      arguments.launch.only_measures = only_measures;
      setting_.gpu.launch(kernel(TiledKernel::prepare, aligned),
                          {.blocks = std::min<int64_t>(ceil_div(items, kPrepareThreads),
                                                       most_set_up_blocks() / count),
                           .blocks_y = count,
                           .threads = kPrepareThreads,
                           .starts_early = may_start_early(limits)},
                          &arguments, call_.stream);
    };
    if (is_scaled_) set_up(true);
    set_up(false);
    const bool tiles_wait = steps_ > 1 || tiling_.backward;
    setting_.gpu.launch(kernel(TiledKernel::steps, aligned),
                        {.blocks = tiled_blocks(tiling_, geometry_, limits, count, batch_),
                         .threads = geometry_.threads,
                         .shared_bytes = geometry_.shared_bytes,
                         .cluster = tiling_.blocks,
                         .cooperative = tiles_wait,
                         .starts_early = may_start_early(limits) && !tiles_wait},
                        &arguments, call_.stream);
  }

  Call& call_;
  const Setting& setting_;
  bool is_scaled_;
  bool is_int8_;
  DType dtype_;  // Of the operands.
  int steps_;
  int batch_;
  Tiling tiling_;
  TiledGeometry geometry_;
  View given_x_;
  View aligned_x_;
};

}  // namespace

void run_tiled(Call& call, const Setting& setting, const SharedValues& shared,
               std::span<ForwardSegment> segments) {
  TiledRun(call, setting, segments[0]).run(shared, segments);
}

void run_tiled(Call& call, const Setting& setting, const SharedValues& shared,
               std::span<BackwardSegment> segments) {
  TiledRun(call, setting, segments[0]).run(shared, segments);
}

}  // namespace rondo::cuda
