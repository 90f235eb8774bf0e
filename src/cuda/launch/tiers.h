// How each tier runs its segments, and what their launches share.
#pragma once

#include "cuda/ahead/family.h"
#include "cuda/kernels/arguments.h"
#include "cuda/launch/choice.h"
#include "cuda/launch/sources.h"
#include "stack/recurrence.h"

namespace rondo::cuda {

// What stays the same in every call of a plan.
struct Setting {
  Gpu& gpu;
  Problem problem;
  RowLayout row;
  ViewSlots slots;
  std::shared_ptr<const Chosen> chosen;

  const Tiling& tiling() const { return chosen->candidate.tiling; }
  // Each variant of the plan's kernel is compiled or loaded at its first use.
  template <class MakeSource>
  Handle kernel(int variant, const MakeSource& make_source) const {
    std::atomic<Handle>& loaded = chosen->kernels[variant];
    if (loaded == nullptr) loaded = load_with_family(gpu, problem, make_source());
    return loaded;
  }
  Handle kernel(Alignment alignment) const;

  // Writes a segment into its place among a kernel's arguments.
  void put(const ForwardSegment& segment, SegmentSizes& sizes, View* views) const;
  void put(const BackwardSegment& segment, SegmentSizes& sizes, View* views) const;

  template <class TierLaunch, int kViews, class SegmentType>
  void fill(SegmentArguments<TierLaunch, kViews>& arguments, const SharedValues& shared,
            std::span<SegmentType> segments) const {
    std::ranges::copy(shared.numbers, arguments.numbers);
    for (size_t i = 0; i < segments.size(); ++i) {
      put(segments[i], arguments.sizes[i], arguments.views + i * slots.count);
    }
  }
};

Tensor matrix_of(const Call& call, const View& view, int64_t rows, int64_t columns);
// A kernel that folds the projection in copies whole vectors of x, so some inputs need a copy.
void align_input(Call& call, Segment& segment);
// Replaces the segment's input by its projection, which lies in the arena.
void project_input(Call& call, const Setting& setting, ForwardSegment& segment);

void run_resident(Call& call, const Setting& setting, const SharedValues& shared,
                  std::span<ForwardSegment> segments);
void run_resident(Call& call, const Setting& setting, const SharedValues& shared,
                  std::span<BackwardSegment> segments);
void run_tiled(Call& call, const Setting& setting, const SharedValues& shared,
               std::span<ForwardSegment> segments);
void run_tiled(Call& call, const Setting& setting, const SharedValues& shared,
               std::span<BackwardSegment> segments);
void run_stepwise(Call& call, const Setting& setting, const SharedValues& shared,
                  ForwardSegment& segment);
void run_stepwise(Call& call, const Setting& setting, const SharedValues& shared,
                  BackwardSegment& segment);

}  // namespace rondo::cuda
