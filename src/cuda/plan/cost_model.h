// Predicts a plan's time as a sum of terms: each is a count that follows from the tiling, times the
// clocks that one of its kind takes.
#pragma once

#include "cuda/plan/placement.h"

namespace rondo::cuda {

// The clocks are a robust least-squares fit to about 1000 measured plans.
// name, what it counts as, clocks on an H100, whether blocks on one multiprocessor take turns at it
#define RONDO_COST_TERMS(X)                           \
  X(block_step, "latency", 290, false)                \
  X(cluster_step, "exchange", 310, false)             \
  X(grid_step, "exchange", 650, false)                \
  X(backward_step, "latency", 17, false)              \
  X(grid_backward_step, "exchange", 210, false)       \
  X(exact_step, "latency", 47, false)                 \
  X(dependent_mma, "latency", 2.3, false)             \
  X(mma, "arithmetic", 4.1, true)                     \
  X(fma, "arithmetic", 0.79, true)                    \
  X(splitting, "arithmetic", 1.3, true)               \
  X(mma_emits, "shared memory", 17, true)             \
  X(operand_reads, "shared memory", 0.55, true)       \
  X(weight_reads, "shared memory", 0.58, true)        \
  X(sum_reads, "shared memory", 2.1, true)            \
  X(items, "gates", 66, false)                        \
  X(busy_unit_warps, "gates", 7.3, false)             \
  X(crowded_scheduler, "gates", 49, false)            \
  X(input_mma, "arithmetic", 3.9, true)               \
  X(input_fma, "arithmetic", 1.4, true)               \
  X(cluster_peers, "exchange", 5.9, false)            \
  X(cluster_kilobytes, "exchange", 71, true)          \
  X(polls, "exchange", 260, false)                    \
  X(poll_loads, "exchange", 34, false)                \
  X(ragged_steps, "latency", 71, false)               \
  X(polled_kilobytes, "exchange", 4.8, false)         \
  X(all_polled_kilobytes, "exchange", 0.028, false)   \
  X(all_posted_kilobytes, "exchange", 0.49, false)    \
  X(grid_peers, "exchange", 5.3, false)               \
  X(streamed_kilobytes, "weight bytes", 34, false)    \
  X(memory_clocks, "memory", 0.42, false)             \
  X(launches, "launches", 8000, false)                \
  X(grid_launches, "launches", 10000, false)          \
  X(loaded_kilobytes, "weight bytes", 9.4, true)      \
  X(one_step_megabytes, "L2", 400, false)             \
  X(narrow_loads, "weight bytes", 8.4, true)          \
  X(library_calls, "launches", 6600, false)           \
  X(library_clocks, "large products", 0.86, false)    \
  X(f32_library_calls, "large products", 6300, false) \
  X(f32_library_clocks, "large products", 1.4, false) \
  X(stages, "launches", 120, false)                   \
  X(backward_stages, "launches", 16000, false)        \
  X(stage_clocks, "memory", 1.9, false)               \
  X(tiled_launches, "launches", 12000, false)         \
  X(tiled_set_up, "memory", 1.5, false)               \
  X(tiled_products, "arithmetic", 1, false)           \
  X(tiled_cache, "L2", 1, false)                      \
  X(tiled_loads, "L2", 1, false)                      \
  X(tiled_cells, "gates", 1, false)                   \
  X(tiled_waits, "exchange", 1.1, false)              \
  X(tiled_memory, "memory", 1, false)

#define RONDO_COST_FIELD(name, bound, clocks, takes_turns) double name = 0;
struct Counts {
  RONDO_COST_TERMS(RONDO_COST_FIELD)
};

double memory_clocks(const GpuLimits& limits, double bytes);
// Values that a step moves to and from memory for each unit of each sequence.
double unit_accesses(const Task& task, bool folded);
// Adds the library's products that project `steps` steps of every layer's input, that many times.
void count_projection(const Task& task, const GpuLimits& limits, double steps, double launches,
                      Counts& counts);

// For the whole pass, but for the gradients' products, which no plan changes.
Counts count_work(const Task& task, const GpuLimits& limits, const Placed& placed,
                  int overlap_steps);
Counts count_tiled_work(const Task& task, const GpuLimits& limits, const Tiling& tiling);
Counts count_stepwise_work(const Task& task, const GpuLimits& limits);
double predicted_us(const Counts& counts, const GpuLimits& limits);
// The terms that are not 0, by name.
std::map<std::string, double> terms_us(const Counts& counts, const GpuLimits& limits);
const char* largest_share(const Counts& counts);

}  // namespace rondo::cuda
