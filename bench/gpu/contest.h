// Measures rondo and its peer on the rows of a suite, in one process.
#pragma once

#include "common/isolate.h"

namespace rondo::bench {

struct ContestSettings {
  PlanChoice choice;
  double budget_ms = 20;
  bool no_reference = false;
  /// cuDNN compiles its dynamic algorithm for this many rows at a time, each on a thread.
  int build_threads = 12;
  /// Rows of an earlier run, whose cuDNN figures stand in for new ones.
  Json earlier_rows;
};

/// The "stage" of a result while cuDNN compiles.
inline constexpr const char* kBuildStage = "building cuDNN's kernels";

/// Reports rows from `first` on; it stops after one that leaves the GPU unusable.
/// The peer is cuDNN's fastest algorithm, or for a variant that cuDNN lacks, rondo's plain cell.
void run_contest(const std::vector<check::NamedWorkload>& rows, size_t first,
                 const ContestSettings& settings, const Progress& progress);

}  // namespace rondo::bench
