// Predicts a plan's time as a sum of terms: each is a count that follows from the tiling, times the
// clocks that one of its kind takes.
#pragma once

#include "cuda/placement.h"

namespace rondo::cuda {

// name, what it counts as, clocks on an H100, whether blocks on one multiprocessor take turns at it
#define RONDO_COST_TERMS(X)                        \
  X(block_step, "latency", 330, false)             \
  X(cluster_step, "exchange", 560, false)          \
  X(grid_step, "exchange", 1400, false)            \
  X(backward_step, "latency", 20, false)           \
  X(grid_backward_step, "exchange", 200, false)    \
  X(exact_step, "latency", 50, false)              \
  X(fma_step, "latency", 50, false)                \
  X(warps, "latency", 3, true)                     \
  X(mma_chain, "latency", 10, false)               \
  X(fma_chain, "latency", 2, false)                \
  X(passes, "latency", 30, false)                  \
  X(mma, "arithmetic", 6.5, true)                  \
  X(fma, "arithmetic", 1.05, true)                 \
  X(splitting, "arithmetic", 0.9, true)            \
  X(mma_emits, "shared memory", 6, true)           \
  X(fma_emits, "shared memory", 12, true)          \
  X(operand_reads, "shared memory", 0.4, true)     \
  X(weight_reads, "shared memory", 0.8, true)      \
  X(sum_reads, "shared memory", 2.5, true)         \
  X(rounds, "gates", 35, false)                    \
  X(gates, "gates", 45, true)                      \
  X(unit_accesses, "gates", 4, true)               \
  X(input_mma, "arithmetic", 6, true)              \
  X(input_fma, "arithmetic", 0.9, true)            \
  X(input_block_step, "latency", 80, false)        \
  X(input_step, "latency", 40, false)              \
  X(cluster_peers, "exchange", 5, false)           \
  X(cluster_kilobytes, "exchange", 30, true)       \
  X(cluster_messages, "exchange", 0.3, true)       \
  X(polls, "exchange", 350, false)                 \
  X(polled_kilobytes, "exchange", 20, false)       \
  X(all_polled_kilobytes, "exchange", 0.08, false) \
  X(all_posted_kilobytes, "exchange", 0.4, false)  \
  X(grid_peers, "exchange", 2, false)              \
  X(streamed_kilobytes, "weight bytes", 45, false) \
  X(memory_clocks, "memory", 0.5, false)           \
  X(launches, "launches", 5000, false)             \
  X(grid_launches, "launches", 4000, false)        \
  X(loaded_kilobytes, "weight bytes", 35, true)    \
  X(narrow_loads, "weight bytes", 4, true)         \
  X(library_calls, "launches", 5000, false)        \
  X(library_clocks, "large products", 1, false)    \
  X(stage_clocks, "memory", 1, false)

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
