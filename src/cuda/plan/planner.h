// Lists the ways to run a pass on a GPU and ranks them. A pure function of the two descriptions.
#pragma once

#include <vector>

#include "cuda/kernels/resident/geometry.h"
#include "cuda/plan/limits.h"
#include "stack/problem.h"

namespace rondo::cuda {

// All of a problem that its plan depends on.
struct Task {
  const cells::CellType* type = nullptr;
  int input = 0;  // The widest layer's.
  int first_input = 0;
  std::array<int, cells::kMaxWidths> widths{};
  int layers = 0;
  int chains = 0;
  int batch = 0;
  int steps = 0;  // Rounded, so that nearby lengths share a plan.
  Precision precision = Precision::f32;
  bool backward = false;
  bool train = false;
  bool masked = false;
  bool operand_masks = false;
  bool more_outputs = false;
  bool light_tape = false;    // Only the tiled tier writes and reads one.
  bool int8_weights = false;  // A model has rounded them, and this call may multiply bytes.

  auto operator<=>(const Task&) const = default;
  const char* cell_name() const { return type->name; }
  const cells::Declaration& cell() const { return type->declaration; }
  int projected_width() const { return widths[cell().projected_width()]; }
  int stage_width(int stage) const { return widths[cell().stages[stage].width]; }
  int operand_width(int stage) const { return widths[cell().operand_width(stage)]; }
  int element_bytes() const { return static_cast<int>(size_of(dtype_of(precision))); }
  cells::CellShape shape() const;
};

Task task_of(const Problem& problem);

struct Candidate {
  Tiling tiling;
  int overlap_steps = 0;  // The chunk of overlapped layers; 0 if they run in turn.
  double predicted_us = 0;
  const char* bound = "";
  std::map<std::string, double> terms_us{};

  std::string tier() const;
  std::string form() const;
  std::string description() const;
  // It tells the candidate from every other of its task, and is part of the tuning file's format.
  std::string name() const;
};

// Best first. Of tilings that differ only within a block it keeps the best two; of those far behind
// the best, only one of each tier and form. The stepwise one is always there but for a light tape,
// and so is the one named `tuned` if the card can run it, however the model ranks it.
std::vector<Candidate> ranked_candidates(const Task& task, const GpuLimits& limits,
                                         std::string_view tuned = {});

// The first of those, found in about half the time.
Candidate best_candidate(const Task& task, const GpuLimits& limits);

// Groups that are resident at one block a multiprocessor.
int resident_groups(const Tiling& tiling, const GpuLimits& limits);

}  // namespace rondo::cuda
