// How the threads share a wavefront: by segment (direction or layer), by sequences, or by units.
#pragma once

#include "cpu/plan/packing.h"

namespace rondo::cpu {

// The `Product::parts` of the stages. Splitting f32 weights anew at every step would cost about
// what AMX gains.
inline int state_parts(const Packing& packing) { return packing.paired ? 1 : 0; }

// The `Product::parts` of the projection in a call of `steps` steps. They do not depend on how
// threads share it, and so neither do its bits.
inline int input_parts(const Problem& problem, const Packing& packing, int64_t steps,
                       int64_t input) {
  if (packing.dtype != DType::f32) return state_parts(packing);
  return kernels_of(problem).parts_for(
      false, steps * problem.batch, input,
      problem.cell().projected_gates() * problem.stack.projected_width());
}

// A team runs one tile of the batch of one segment, and its members share the units.
struct Split {
  int side_by_side = 1;  // Segments at a time.
  int tiles = 1;
  int members = 1;
  double predicted_us = 0;
  const char* bound = "";

  int teams() const { return side_by_side * tiles; }
  int threads() const { return teams() * members; }
};

// The independent segments that a split shares out.
struct Load {
  int segments = 1;
  int64_t steps = 1;
  // Every layer counts as the widest, so that each thread keeps its units from layer to layer.
  int64_t input = 1;
  int fused_layers = 1;  // The threads start once for this many such loads.
};

// That of a wavefront of `segments` segments.
Load load_of(const Problem& problem, const Schedule& schedule, int64_t segments);

// Up to this width, a layer's weights lie in or near L1, and a step is bound by its latency.
constexpr int64_t kTinyWidth = 64;

inline bool is_tiny(const Problem& problem) {
  return problem.pass == Pass::forward && problem.batch == 1 &&
         problem.stack.type->compiled == nullptr && has_tiny_kernel(problem.cell()) &&
         problem.stack.projected_width() <= kTinyWidth;
}

// A wide batch runs one part after another, so that the scratch does not grow with it. This is the
// problem of the widest part.
Problem widest_part(Problem problem);

Split best_split(const Problem& problem, const Load& load);
std::vector<Split> ranked_splits(const Problem& problem, const Load& load);
Schedule best_schedule(const Problem& problem);

}  // namespace rondo::cpu
