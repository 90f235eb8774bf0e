// Predicts a plan's time as a sum of terms: each is a count that follows from the tiling, times the
// clocks that one of its kind takes.
#pragma once

#include "cuda/placement.h"

namespace rondo::cuda {

// The clocks are a robust least-squares fit to 830 measured plans.
// name, what it counts as, clocks on an H100, whether blocks on one multiprocessor take turns at it
#define RONDO_COST_TERMS(X)                           \
  X(block_step, "latency", 260, false)                \
  X(cluster_step, "exchange", 320, false)             \
  X(grid_step, "exchange", 790, false)                \
  X(backward_step, "latency", 25, false)              \
  X(grid_backward_step, "exchange", 190, false)       \
  X(exact_step, "latency", 27, false)                 \
  X(fma_step, "latency", 1.5, false)                  \
  X(warps, "latency", 0.09, true)                     \
  X(mma_chain, "latency", 2.7, false)                 \
  X(fma_chain, "latency", 0.06, false)                \
  X(passes, "latency", 0.9, false)                    \
  X(mma, "arithmetic", 3.6, true)                     \
  X(fma, "arithmetic", 0.75, true)                    \
  X(splitting, "arithmetic", 1.4, true)               \
  X(mma_emits, "shared memory", 11, true)             \
  X(fma_emits, "shared memory", 0.36, true)           \
  X(operand_reads, "shared memory", 0.55, true)       \
  X(weight_reads, "shared memory", 0.59, true)        \
  X(sum_reads, "shared memory", 1.7, true)            \
  X(rounds, "gates", 84, false)                       \
  X(busy_unit_warps, "gates", 8.1, false)             \
  X(crowded_scheduler, "gates", 57, false)            \
  X(gates, "gates", 1.3, true)                        \
  X(unit_accesses, "gates", 0.43, true)               \
  X(input_mma, "arithmetic", 3.5, true)               \
  X(input_fma, "arithmetic", 1.3, true)               \
  X(input_block_step, "latency", 2.4, false)          \
  X(input_step, "latency", 12, false)                 \
  X(cluster_peers, "exchange", 7.2, false)            \
  X(cluster_kilobytes, "exchange", 75, true)          \
  X(cluster_messages, "exchange", 0.009, true)        \
  X(polls, "exchange", 550, false)                    \
  X(polled_kilobytes, "exchange", 7.1, false)         \
  X(all_polled_kilobytes, "exchange", 0.068, false)   \
  X(all_posted_kilobytes, "exchange", 0.38, false)    \
  X(grid_peers, "exchange", 6.5, false)               \
  X(streamed_kilobytes, "weight bytes", 30, false)    \
  X(memory_clocks, "memory", 0.38, false)             \
  X(launches, "launches", 10000, false)               \
  X(grid_launches, "launches", 8200, false)           \
  X(loaded_kilobytes, "weight bytes", 6.8, true)      \
  X(narrow_loads, "weight bytes", 6.8, true)          \
  X(library_calls, "launches", 6900, false)           \
  X(library_clocks, "large products", 0.82, false)    \
  X(f32_library_calls, "large products", 5300, false) \
  X(f32_library_clocks, "large products", 1.4, false) \
  X(stages, "launches", 150, false)                   \
  X(stage_clocks, "memory", 2.6, false)

#define RONDO_COST_FIELD(name, bound, clocks, takes_turns) double name = 0;
struct Counts {
  RONDO_COST_TERMS(RONDO_COST_FIELD)
};

// For the whole pass, but for the gradients' products, which no plan changes.
Counts count_work(const Task& task, const GpuLimits& limits, const Placed& placed,
                  int overlap_steps);
Counts count_stepwise_work(const Task& task, const GpuLimits& limits);
double predicted_us(const Counts& counts, const GpuLimits& limits);
const char* largest_share(const Counts& counts);

}  // namespace rondo::cuda
