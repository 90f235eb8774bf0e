#include "cuda/plan/cost_model.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cuda/toolbox/split_product.h"

namespace rondo::cuda {
namespace {

struct Term {
  const char* name;
  double Counts::*count;
  const char* bound;
  double clocks;
  bool takes_turns;
};

#define RONDO_COST_TERM(name, bound, clocks, takes_turns) \
  {#name, &Counts::name, bound, clocks, takes_turns},
constexpr Term kTerms[] = {RONDO_COST_TERMS(RONDO_COST_TERM)};

// A launch's own latency hides this much traffic from L2.
constexpr double kHiddenMegabytes = 20;

// A multiprocessor has four schedulers; the busiest one sets the pace.
double per_scheduler(int warps) { return ceil_div(warps, 4); }

// The library's product of [rows, depth] and [depth, columns].
double library_clocks(const Task& task, const GpuLimits& limits, double rows, double depth,
                      double columns, bool is_forward_step) {
  const GpuRates rates = rates_of(limits);
  const bool splits =
      task.precision == Precision::f32 && repays_splitting(limits, rows, depth, columns);
  if (splits) rows = std::ceil(rows / 128) * 128;
  const double flops_per_clock = splits ? rates.half_flops_per_clock / 4.5
                                 : task.precision == Precision::f32 ? rates.f32_flops_per_clock
                                 : task.precision == Precision::tf32
                                     ? rates.half_flops_per_clock / 2.2
                                     : rates.half_flops_per_clock;
  // A product with few tiles leaves multiprocessors idle.
  const double tile_rows = task.precision == Precision::f32 ? 32 : 64;
  const double busy = std::min<double>(limits.multiprocessors,
                                       std::ceil(rows / tile_rows) * std::ceil(columns / 32) * 2);
  // A forward step's product finds about half of its weights in L2, if they fit there.
  const bool is_cached =
      is_forward_step && task.element_bytes() * depth * columns < 0.7 * limits.l2_bytes;
  const double bytes = task.element_bytes() *
                       (rows * depth + depth * columns * (is_cached ? 0.5 : 1) + rows * columns);
  return std::max(2 * std::max(rows, tile_rows / 2) * depth * columns / (flops_per_clock * busy),
                  memory_clocks(limits, bytes));
}

void count_product(const Task& task, const GpuLimits& limits, const Tiling& tiling,
                   const ProductGeometry& p, bool is_input, Counts& step) {
  const bool fma = tiling.arithmetic == Arithmetic::fma;
  const bool split = tiling.arithmetic == Arithmetic::tf32x3;
  const double busiest = per_scheduler(p.warps()), sweeps = ceil_div(p.columns, p.columns_at_once);
  const double fragments = busiest * p.fragments_each * p.slices_each;
  // Outside the block tier, the input is multiplied while the exchange travels.
  const bool hidden = is_input && tiling.tier != Tier::block;
  if (fma) {
    (hidden ? step.input_fma : step.fma) += 8 * fragments * p.columns;
  } else {
    (hidden ? step.input_mma : step.mma) +=
        (split ? 6 : 2) * fragments * p.columns * rates_of(limits).mma_slowdown;
  }
  if (split) step.splitting += 16 * fragments * sweeps + 12 * busiest * p.slices_each * p.columns;
  step.mma_emits += fma ? 0 : busiest * p.fragments_each * p.columns;
  const bool polled = tiling.tier == Tier::grid && !task.backward && !is_input;
  if (!polled) {
    step.operand_reads +=
        p.warps() * p.slices_each * p.columns * (fma || tiling.tile <= 4 ? 2. : 4.);
  }
  step.weight_reads += 8. * p.warps() * p.fragments_each * p.in_shared * sweeps;
  step.streamed_kilobytes +=
      static_cast<double>(p.warps()) * p.fragments_each * p.streamed() * sweeps;
  if (hidden || fma) return;
  step.dependent_mma += sweeps * p.slices_each * (split ? 4. : 2. / p.ways);
}

void count_exchange(const Task& task, const Tiling& tiling, const ProductGeometry& p,
                    double resident_blocks, Counts& step) {
  const bool words = task.backward && tiling.arithmetic == Arithmetic::fma;
  const double kilobytes = p.exchanged_bytes / 1024.;
  if (tiling.tier == Tier::block) {
    step.block_step += 1;
  } else if (tiling.tier == Tier::cluster) {
    step.cluster_step += 1;
    step.cluster_peers += tiling.blocks;
    step.cluster_kilobytes += kilobytes;
  } else {
    const double polled = task.backward ? kilobytes : kilobytes * p.row_warps;
    step.grid_step += 1;
    step.grid_backward_step += task.backward ? 1 : 0;
    // Where the tensor cores can stand in, the FMA form loses to them among many peers.
    const bool polls_slowly = tiling.arithmetic == Arithmetic::fma && !task.backward &&
                              task.precision != Precision::f32 && p.streamed() == 0;
    step.grid_peers += tiling.blocks + (polls_slowly ? std::max(tiling.blocks - 32, 0) : 0);
    step.polls +=
        task.backward
            ? std::ceil(kilobytes * 64 / (kGathered * tiling.warps * 32)) - 1
            : ceil_div(p.columns, p.columns_at_once) * ceil_div(p.slices_each, p.fetch) - 1;
    step.polled_kilobytes += polled;
    step.poll_loads += task.backward ? 0 : p.slices_each * p.columns;
    step.all_polled_kilobytes += polled * resident_blocks;
    step.all_posted_kilobytes +=
        kilobytes * resident_blocks * (task.backward ? (words ? 2 : 1) : 1. / tiling.blocks);
  }
}

void count_sums(const Tiling& tiling, const Geometry& g, const SumGeometry& s, Counts& step) {
  (tiling.tier == Tier::block     ? step.block_step
   : tiling.tier == Tier::cluster ? step.cluster_step
                                  : step.grid_step) += 1;
  if (tiling.tier == Tier::cluster) {
    step.cluster_peers += tiling.blocks;
    step.cluster_kilobytes += s.slot_bytes / 1024.;
  }
  if (tiling.tier == Tier::grid) {
    step.polls += g.items * ceil_div(s.parts, s.readers * kPartsAtOnce) - 1;
    step.grid_peers += tiling.blocks;
  }
  step.sum_reads += 4. * g.items * per_scheduler(g.unit_warps) * ceil_div(s.parts, s.readers);
}

Counts count_step(const Task& task, const GpuLimits& limits, const Placed& placed,
                  double resident_blocks) {
  const Tiling& tiling = placed.tiling;
  const Geometry& g = placed.geometry;
  const double unit_turns = g.items * per_scheduler(g.unit_warps);
  Counts step;
  for (int i = 0; i < kProducts; ++i) {
    const ProductGeometry& p = g.product[i];
    if (p.rows == 0) continue;
    count_product(task, limits, tiling, p, i == kInputProduct, step);
    step.sum_reads += unit_turns * p.parts * (task.backward ? 1 : p.rows / p.gate_units);
    if (i == kInputProduct) continue;
    count_exchange(task, tiling, p, resident_blocks, step);
    step.backward_step += task.backward ? 1 : 0;
    step.items += g.items - 1;
    // A warp that finishes units and also multiplies starts its product late.
    if (p.warps() + g.unit_warps > tiling.warps)
      step.busy_unit_warps += g.items * unit_accesses(task, tiling.input > 0);
    step.crowded_scheduler += per_scheduler(g.unit_warps) - 1;
  }
  for (int stage = 0; stage < task.cell().stages.size; ++stage) {
    if (task.cell().multiplies(stage)) continue;
    if (task.cell().sums(stage)) count_sums(tiling, g, g.sum[stage], step);
    step.items += g.items - 1;
    step.crowded_scheduler += per_scheduler(g.unit_warps) - 1;
  }
  if (!task.cell().has_exchange()) step.block_step += 1;
  // Runs of units that are not whole slices travel in short pieces.
  const int units = g.units[task.cell().projected_width()];
  step.ragged_steps =
      tiling.blocks > 1 && units % (4 * vector_values(tiling.arithmetic)) != 0 ? g.items : 0;
  step.exact_step = task.precision == Precision::f32 ? 1 : 0;
  return step;
}

void count_library(const Task& task, const GpuLimits& limits, double calls, double rows,
                   double depth, double columns, Counts& counts, bool is_forward_step = false) {
  const bool f32 = task.precision == Precision::f32;
  counts.library_calls += calls;
  counts.f32_library_calls += f32 && rows * depth * columns > 1e7 ? calls : 0;
  (f32 ? counts.f32_library_clocks : counts.library_clocks) +=
      calls * library_clocks(task, limits, rows, depth, columns, is_forward_step);
}

}  // namespace

void count_projection(const Task& task, const GpuLimits& limits, double steps, double launches,
                      Counts& counts) {
  if (task.cell().input_matrix == cells::kNone) return;
  const double columns = task.cell().projected_gates() * task.projected_width(),
               calls = launches * task.chains;
  count_library(task, limits, calls, steps * task.batch, task.first_input, columns, counts);
  // The library has only slow kernels for 16-bit rows of an odd length.
  if (task.element_bytes() == 2 && task.first_input % 2 != 0) counts.library_calls += calls / 2;
  count_library(task, limits, calls * (task.layers - 1), steps * task.batch, task.input, columns,
                counts);
}

double memory_clocks(const GpuLimits& limits, double bytes) {
  const GpuRates rates = rates_of(limits);
  return bytes / rates.memory_bytes_per_us * rates.clocks_per_us;
}

double unit_accesses(const Task& task, bool folded) {
  const cells::Declaration& cell = task.cell();
  // A light tape has the later states, and its backward pass also reads the first one and x.
  const int taped =
      task.light_tape ? cell.states.size + (task.backward ? 0 : -1) : cell.taped_values();
  if (task.backward) return taped + 2 + cell.projected_gates();
  return 1 + (folded ? 0 : cell.projected_gates()) + (task.train ? taped + cell.stages.size : 0);
}

Counts count_work(const Task& task, const GpuLimits& limits, const Placed& placed,
                  int overlap_steps) {
  const Tiling& tiling = placed.tiling;
  const bool folded = tiling.input > 0;
  const double steps = overlap_steps > 0 ? overlap_steps : task.steps;
  const double chunks = std::ceil(task.steps / steps);
  const double wavefronts = overlap_steps > 0
                                ? chunks + task.layers - 1
                                : task.layers * ceil_div(task.chains, tiling.segments);
  const int groups = ceil_div(task.batch, tiling.tile), resident = resident_groups(tiling, limits);
  // The groups take `turns` on the multiprocessors, some of them at the same time.
  const bool grid = tiling.tier == Tier::grid;
  const int turns = grid ? ceil_div(groups, resident / tiling.segments)
                         : ceil_div(groups * tiling.segments, resident);
  const int together =
      grid ? 1
           : std::max(1,
                      std::min({65536 / (round_up(placed.registers + 24, 8) * tiling.warps * 32),
                                limits.shared_bytes / (placed.geometry.shared_bytes + 1024), 16}));
  const double in_series = ceil_div(turns, together);
  const double resident_blocks = std::min(groups * tiling.segments, resident) * tiling.blocks;

  Counts step = count_step(task, limits, placed, resident_blocks), once;
  for (const ProductGeometry& p : placed.geometry.product) {
    const double kilobytes =
        static_cast<double>(p.warps()) * p.fragments_each * (p.in_registers + p.in_shared);
    const int values = vector_values(tiling.arithmetic);
    const bool narrow =
        task.backward || task.operand_width(0) % values != 0 || values * task.element_bytes() != 16;
    once.loaded_kilobytes += kilobytes;
    once.narrow_loads += narrow ? kilobytes * 2 * values : 0;
  }
  Counts counts;
  for (const Term& term : kTerms) {
    counts.*term.count = wavefronts * (term.takes_turns ? turns : in_series) *
                         (steps * step.*term.count + once.*term.count);
  }
  counts.launches = wavefronts * (grid ? turns : 1);
  counts.grid_launches = grid ? counts.launches : 0;
  counts.memory_clocks = memory_clocks(
      limits, static_cast<double>(task.steps) * task.batch * task.projected_width() * task.layers *
                  task.chains * task.element_bytes() * unit_accesses(task, folded));
  // In a single step, every group reads all the weights and every block its group's operands.
  if (runs_one_step(task.cell(), tiling)) {
    const double depth = task.operand_width(0) + tiling.input;
    const double rows = 1. * task.cell().stages[0].received.size * task.stage_width(0) * groups +
                        1. * task.batch * tiling.blocks;
    const double megabytes = rows * depth * task.element_bytes() * task.chains / 1e6;
    counts.one_step_megabytes = task.layers * std::max(0., megabytes - kHiddenMegabytes);
  }
  // Weights past L2 come from memory at every step, at 1.8 TB/s on an H100 (hidden 4096).
  const double streamed_bytes = step.streamed_kilobytes * 1024 * resident_blocks;
  if (streamed_bytes > 0.6 * limits.l2_bytes) counts.streamed_kilobytes *= 2.8;
  if (!task.backward && !folded) count_projection(task, limits, steps, chunks, counts);
  if (task.backward && overlap_steps > 0) {
    counts.library_calls += (chunks - 1) * (task.layers - 1);
    counts.f32_library_calls +=
        task.precision == Precision::f32 ? (chunks - 1) * (task.layers - 1) : 0;
  }
  return counts;
}

Counts count_stepwise_work(const Task& task, const GpuLimits& limits) {
  const cells::Declaration& cell = task.cell();
  const double steps = static_cast<double>(task.steps) * task.layers * task.chains;
  Counts counts;
  for (int stage = 0; stage < cell.stages.size; ++stage) {
    const double rows = cell.stages[stage].received.size * task.stage_width(stage);
    const double depth = task.operand_width(stage);
    (task.backward ? counts.backward_stages : counts.stages) += steps;
    // The clocks of a product's call include the launch of its stage.
    if (!cell.multiplies(stage)) {
      counts.launches += cell.sums(stage) ? 2 * steps : steps;
      continue;
    }
    count_library(task, limits, steps, task.batch, task.backward ? rows : depth,
                  task.backward ? depth : rows, counts, !task.backward);
  }
  counts.launches += task.layers * task.chains;
  counts.stage_clocks =
      steps *
      memory_clocks(
          limits,
          static_cast<double>(task.batch) * task.projected_width() *
              (task.element_bytes() * (unit_accesses(task, false) + cell.projected_gates()) + 8));
  if (!task.backward) count_projection(task, limits, task.steps, 1, counts);
  return counts;
}

double predicted_us(const Counts& counts, const GpuLimits& limits) {
  double clocks = 0;
  for (const Term& term : kTerms) clocks += counts.*term.count * term.clocks;
  return clocks / rates_of(limits).clocks_per_us;
}

std::map<std::string, double> terms_us(const Counts& counts, const GpuLimits& limits) {
  std::map<std::string, double> terms;
  for (const Term& term : kTerms) {
    const double clocks = counts.*term.count * term.clocks;
    if (clocks > 0) terms[term.name] = clocks / rates_of(limits).clocks_per_us;
  }
  return terms;
}

const char* largest_share(const Counts& counts) {
  const char* largest = "";
  double most = 0;
  for (const Term& kind : kTerms) {
    if (counts.*kind.count == 0) continue;
    double clocks = 0;
    for (const Term& term : kTerms) {
      if (std::strcmp(term.bound, kind.bound) == 0) clocks += counts.*term.count * term.clocks;
    }
    if (clocks > most) most = clocks, largest = kind.bound;
  }
  return largest;
}

}  // namespace rondo::cuda
