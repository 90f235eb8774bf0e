// Finds the steps that some sequences need, so that a kernel can pass over the others.
#pragma once

#include "cuda/kernels/arguments.h"
#include "cuda/kernels/scalars.cuh"

namespace rondo::cuda {

// How many steps at one end of `flags` have no flag in any of the sequences.
template <int kSequences>
__forceinline__ int count_blank_steps(const View& flags, int steps, int first_sequence, int batch,
                                      bool from_end) {
  constexpr int kAtOnce = 8;
  int blank = steps;
#pragma unroll 1
  for (int seen = 0; blank == steps && seen < steps * kSequences; seen += 32 * kAtOnce) {
    const auto item = [&](int i) { return seen + i * 32 + threadIdx.x % 32; };
    Raw found[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int step = item(i) / kSequences, sequence = first_sequence + item(i) % kSequences;
      found[i] = load_raw(
          element_at<unsigned char>(flags, from_end ? steps - 1 - step : step, sequence, 0),
          step < steps && sequence < batch);
    }
#pragma unroll
    for (int i = kAtOnce - 1; i >= 0; --i) {
      if (found[i] != 0) blank = item(i) / kSequences;
    }
#pragma unroll
    for (int apart = 16; apart > 0; apart /= 2) {
      blank = min(blank, __shfl_xor_sync(~0U, blank, apart));
    }
  }
  return blank;
}

// Whole warps call this. A span is never empty, and unless it starts at step 0 it starts with a
// blank step. That one hands the first states on, whatever its product holds.
template <int kSequences>
__forceinline__ StepSpan find_span(const View& flags, int steps, int first_sequence, int batch) {
  const int leading = count_blank_steps<kSequences>(flags, steps, first_sequence, batch, false);
  if (leading == steps) return {0, 1};
  return {max(leading - 1, 0),
          steps - count_blank_steps<kSequences>(flags, steps, first_sequence, batch, true)};
}

}  // namespace rondo::cuda
