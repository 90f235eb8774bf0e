// Hands the segments of a wavefront to teams of threads, each with scratch of its own.
#pragma once

#include <cstring>
#include <memory>
#include <vector>

#include "cpu/plan/planner.h"
#include "rondo/interrupt.h"
#include "stack/wavefronts.h"

namespace rondo::cpu {

// What stays the same in every call of a plan.
struct Setting {
  explicit Setting(const Problem& its_problem)
      : problem(its_problem),
        cell(problem.cell()),
        kernels(kernels_of(problem)),
        row(row_layout(problem)),
        weights(problem) {}

  Problem problem;
  const cells::Declaration& cell;
  const Kernels& kernels;
  RowLayout row;
  WeightLayout weights;
};

// Rows in a block of scratch that does not exist yet.
struct Area {
  int64_t at = 0;
  int64_t pitch = 0;

  Rows in(float* block) const { return {block + at, pitch}; }
};

// Places areas one after another.
class ScratchBlock {
 public:
  Area take(int64_t rows, int64_t width) {
    // Rows a multiple of 1 KB apart would compete for a few cache sets.
    const Area taken{used_, padded_units(width) + (padded_units(width) % 256 == 0 ? 16 : 0)};
    used_ += rows * taken.pitch;
    return taken;
  }
  // Whole pages, so that one core's prefetcher leaves the next core's block alone.
  int64_t floats() const { return round_up(used_, 1024); }

 private:
  int64_t used_ = 0;
};

// One thread's part in one team's work on one segment.
struct Member {
  Range sequences;
  int index;
  int members;
  Arrivals* arrivals;  // Of each member.
  float* own_scratch;
  float* team_scratch;

  void arrive() const {
    if (members > 1) cpu::arrive(arrivals[index]);
  }
  void wait_for_others() const {
    if (members > 1) wait_for_team({arrivals, static_cast<size_t>(members)}, index);
  }
  void wait() const {
    arrive();
    wait_for_others();
  }
};

// A `Worker` runs one member's part of one segment. Its `Scratch` says where its rows lie, in a
// block of its `own` and one for its `team`. It is sized for a member that gets all the units,
// which happens if fewer threads start than the plan asks for.
template <class Worker, class SegmentType>
class TeamPlan final : public RecurrencePlan {
 public:
  explicit TeamPlan(const Problem& problem) : setting_(problem), part_(widest_part(problem)) {
    schedule = best_schedule(problem);
    if (!problem.frozen) packed_bytes = setting_.weights.bytes();
    for (int64_t segments = 1; segments <= wavefront_size(problem, schedule); ++segments) {
      const Load load = load_of(problem, schedule, segments);
      const Split split = best_split(part_, load);
      sharings_.push_back({split,
                           {setting_, load, ceil_div(part_.batch, split.tiles)},
                           {setting_, load, part_.batch}});
    }
  }

  void pack(Call& call, std::span<const Parameters> parameters, const SharedValues& shared,
            void* memory) const override {
    setting_.weights.pack(parameters, shared, memory, call.threads);
  }

  using RecurrencePlan::run;
  void run(Call& call, const SharedValues& shared, std::span<SegmentType> segments) const override {
    const Sharing& sharing = sharings_[segments.size() - 1];
    const int threads = sharing.split.threads();
    const Arena::Scope scope(call.arena);
    auto* const memory = call.arena.take<float>(sharing.floats());
    auto* const arrivals = call.arena.take<Arrivals>(sharing.split.members > 1 ? threads : 0);
    auto* const copies = call.arena.take<SegmentType>(threads > 1 ? std::ssize(segments) : 0);
    if (call.arena.measuring()) return;
    if (threads > 1) segments = updated(copies, segments);
    for (int64_t first = 0; first < setting_.problem.batch; first += part_.batch) {
      InterruptCheck::poll();
      const Job job{*this, sharing, shared, segments, first, memory, arrivals};
      if (sharing.split.members > 1) std::uninitialized_default_construct_n(arrivals, threads);
      // The threads get a copy, since each look at this thread's stack would cost them a cache
      // miss.
      parallel(call.threads, threads, [job](int thread, int granted) {
        granted == 1 ? job.run_alone() : job.run_share(thread, granted);
      });
    }
  }

 private:
  struct Sharing {
    Split split;
    typename Worker::Scratch scratch;
    // One thread takes all sequences at once, even if the split has tiles, to read the weights
    // once.
    typename Worker::Scratch scratch_alone;

    // A team has two blocks for its segments in turn, so a member can start the next one while
    // another still reads the last. The members' own blocks follow those of all teams.
    int64_t own_at() const { return 2 * scratch.team.floats() * split.teams(); }
    int64_t floats() const {
      return std::max(own_at() + scratch.own.floats() * split.threads(),
                      scratch_alone.team.floats() + scratch_alone.own.floats());
    }
  };

  // One part of the batch in one wavefront.
  struct Job {
    const TeamPlan& plan;
    const Sharing& sharing;
    SharedValues shared;
    std::span<SegmentType> segments;
    int64_t first_sequence;
    float* memory;
    Arrivals* arrivals;

    Range sequences_of(const SegmentType& segment, int tiles, int tile) const {
      const int64_t count =
          std::clamp<int64_t>(segment.batch - first_sequence, 0, plan.part_.batch);
      const Range part = share(count, tiles, tile);
      return {first_sequence + part.begin, first_sequence + part.end};
    }

    void run_alone() const {
      const FastFloatMode mode;
      float* const own = memory + sharing.scratch_alone.team.floats();
      for (const SegmentType& segment : segments) {
        const Member alone{sequences_of(segment, 1, 0), 0, 1, nullptr, own, memory};
        if (alone.sequences.size() == 0) continue;
        Worker(plan.setting_, sharing.scratch_alone, shared, alone, segment).run();
      }
    }

    void run_share(int thread, int granted) const {
      const Split& split = sharing.split;
      prefetch(segments);
      const int teams = std::min(split.teams(), granted), members = granted / teams;
      const int team = thread / members, index = thread % members;
      if (team >= teams) return;
      const FastFloatMode mode;
      float* const own = memory + sharing.own_at() + thread * sharing.scratch.own.floats();
      int turn = 0;
      // A team takes one tile through its segments in order, which is what fused layers need.
      for (int task = team; task < split.teams(); task += teams) {
        for (size_t at = task / split.tiles; at < segments.size(); at += split.side_by_side) {
          const Member member{sequences_of(segments[at], split.tiles, task % split.tiles),
                              index,
                              members,
                              arrivals + (thread - index),
                              own,
                              memory + (2 * team + turn++ % 2) * sharing.scratch.team.floats()};
          // A ragged batch may have shrunk to fewer sequences than there are tiles.
          if (member.sequences.size() == 0) continue;
          Worker(plan.setting_, sharing.scratch, shared, member, segments[at]).run();
        }
      }
    }
  };

  // A stream's calls repeat nearly all of their segments. Lines of the cache that are not written
  // again stay with the other cores, which saves a tenth of a one-step call.
  static std::span<SegmentType> updated(SegmentType* copies, std::span<SegmentType> segments) {
    constexpr size_t kLine = 64;
    auto* const to = reinterpret_cast<char*>(copies);
    const auto* const from = reinterpret_cast<const char*>(segments.data());
    for (size_t at = 0; at < segments.size_bytes(); at += kLine) {
      const size_t bytes = std::min(kLine, segments.size_bytes() - at);
      if (std::memcmp(to + at, from + at, bytes) != 0) std::memcpy(to + at, from + at, bytes);
    }
    return {copies, segments.size()};
  }

  // Another core may just have written the segments. Asking for all at once overlaps the waits for
  // them.
  static void prefetch(std::span<SegmentType> segments) {
    for (const SegmentType& segment : segments) {
      const std::array<const void*, 8> parts{
          &segment,           &segment.flags,        &segment.tape,
          &segment.states_in, &segment.states_in[1], &segment.states_out,
          &segment.outputs,   &segment.outputs[1]};
      for (const void* part : parts) __builtin_prefetch(part);
    }
  }

  Setting setting_;
  Problem part_;
  std::vector<Sharing> sharings_;  // For a wavefront of 1, 2, ... segments.
};

}  // namespace rondo::cpu
