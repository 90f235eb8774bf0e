// The tiers that keep the weights on the chip: one launch runs all steps of a wavefront.
#include "base/views.h"
#include "cuda/launch/tiers.h"
#include "cuda/toolbox/tensor_ops.h"
#include "stack/scratch.h"

namespace rondo::cuda {
namespace {

bool is_aligned(const View& matrix, int64_t columns) {
  const int64_t bits = reinterpret_cast<int64_t>(matrix.data) |
                       (matrix.sequence | columns) * size_of(dtype_of(matrix));
  return matrix.unit == 1 && bits % kVectorBytes == 0;
}

bool is_dense(const View& matrix, int64_t columns) {
  return matrix.unit == 1 && matrix.sequence == columns &&
         reinterpret_cast<uintptr_t>(matrix.data) % kVectorBytes == 0;
}

// Blocks that do not wait for each other cannot replace a state that all of them read. This copies
// such a state, and says whether it did.
bool keep_first_state(Call& call, const Setting& setting, ForwardSegment& segment) {
  View& state = segment.states_in[0];
  if (state.data == nullptr || state.data != segment.states_out[0].data) return false;
  const Tensor given = matrix_of(call, state, segment.batch, setting.problem.stack.state_width(0));
  const Tensor kept = take_rows(call, given.shape(), given.dtype());
  map(call, {.out = kept, .a = given});
  state = view_of(kept);
  return true;
}

// What the kernels just ahead of a launch have written for it.
struct Made {
  bool input = false;
  bool state = false;
};

template <class SegmentType>
void launch_segments(Call& call, const Setting& setting, const SharedValues& shared,
                     std::span<SegmentType> segments, Alignment alignment, Made made) {
  const StackShape& stack = setting.problem.stack;
  const Chosen& chosen = *setting.chosen;
  const Tiling& tiling = setting.tiling();
  int batch = 0;
  for (const SegmentType& segment : segments) {
    batch = std::max(batch, segment.batch);
    for (int stage = 0; stage < stack.cell().stages.size; ++stage) {
      if (!stack.cell().multiplies(stage)) continue;
      alignment.weights &= is_dense(segment.parameters->matrices[stack.cell().stages[stage].matrix],
                                    stack.operand_width(stage));
    }
  }
  // A cooperative grid must be resident, so a large batch takes several launches.
  const bool grid = tiling.tier == Tier::grid;
  const int count = static_cast<int>(segments.size());
  const int64_t groups = ceil_div(batch, tiling.tile);
  const int64_t at_once =
      grid ? std::min<int64_t>(groups, resident_groups(tiling, chosen.limits) / tiling.segments)
           : groups;
  const int64_t mailbox_bytes = at_once * count * chosen.geometry.mailbox_bytes;
  char* const mailbox = call.arena.take(mailbox_bytes);
  if (call.arena.measuring()) return;

  Gpu& gpu = setting.gpu;
  Handle kernel = setting.kernel(alignment);
  // A kernel may load its weights early only behind rondo's own work, which never writes them.
  const int64_t layer = segments[0].index / stack.chains();
  const bool follows_own_work =
      tiling.backward ? layer < stack.layers - 1 : layer > 0 || made.input || made.state;
  // The library's product may itself start before the kernel that writes the state has ended.
  const bool awaits_state = made.state || setting.problem.operand_masks || tiling.input == 0;
  SegmentArguments<ResidentLaunch> arguments;
  arguments.launch = {
      .awaits_state = awaits_state, .mailbox = mailbox, .timed_out = gpu.timeout_flag()};
  setting.fill(arguments, shared, segments);
  for (int64_t first = 0; first < groups; first += at_once) {
    arguments.launch.first_sequence = static_cast<int>(first * tiling.tile);
    if (grid) gpu.zero(mailbox, mailbox_bytes, call.stream);
    gpu.launch(kernel,
               {.blocks = std::min(at_once, groups - first) * tiling.blocks,
                .blocks_y = count,
                .threads = tiling.warps * 32,
                .shared_bytes = chosen.geometry.shared_bytes,
                .cluster = tiling.tier == Tier::cluster ? tiling.blocks : 1,
                .cooperative = grid,
                .starts_early = !grid && follows_own_work && may_start_early(chosen.limits)},
               &arguments, call.stream);
  }
}

}  // namespace

void run_resident(Call& call, const Setting& setting, const SharedValues& shared,
                  std::span<ForwardSegment> segments) {
  const Tiling& tiling = setting.tiling();
  // Starting from what every layer has lets them all share one kernel.
  Alignment alignment = usual_alignment(setting.problem);
  const cells::Declaration& cell = setting.problem.cell();
  const void* const given_x = segments[0].x.data;
  Made made;
  for (ForwardSegment& segment : segments) {
    alignment.input &= tiling.input > 0 &&
                       is_aligned(segment.parameters->matrices[cell.input_matrix], segment.input);
    if (runs_one_step(cell, tiling)) made.state |= keep_first_state(call, setting, segment);
    tiling.input > 0 ? align_input(call, segment) : project_input(call, setting, segment);
  }
  made.input = segments[0].x.data != given_x;
  launch_segments(call, setting, shared, segments, alignment, made);
}

void run_resident(Call& call, const Setting& setting, const SharedValues& shared,
                  std::span<BackwardSegment> segments) {
  launch_segments(call, setting, shared, segments, {}, {});
}

}  // namespace rondo::cuda
