#include "cuda/plan/placement.h"

#include <algorithm>

namespace rondo::cuda {
namespace {

constexpr int kMaxItems = 8;
constexpr int kLeastUnitRegisters = 38;
// Unrolled products longer than this take seconds to compile, and overflow the instruction cache.
constexpr int kMaxUnrolledFragments = 200;

int register_limit(int warps) { return std::min(255, 65536 / (round_up(warps, 4) * 32) / 8 * 8); }

int sum_registers(const ProductGeometry& p, Arithmetic arithmetic) {
  return p.fragments_each * p.columns_at_once *
         (p.ways + (arithmetic == Arithmetic::tf32x3 ? 1 : 0)) * 4;
}

// The streams that a thread follows besides the tape, x and the first output.
int extra_streams(const Task& task) { return (task.masked ? 1 : 0) + task.cell().inputs.size; }
int extra_outputs(const Task& task) { return task.more_outputs ? task.cell().outputs.size - 1 : 0; }

// Values that a thread loads for one unit of one step.
int step_inputs(const Task& task, const Tiling& tiling) {
  const cells::Declaration& cell = task.cell();
  if (!task.backward) return (tiling.input > 0 ? 0 : cell.projected_gates()) + extra_streams(task);
  // Where the first state is the only one, backward also holds its old value.
  return cell.taped_values() + (cell.states.size == 1 ? 2 : 1) + extra_outputs(task) +
         extra_streams(task);
}

// Fitted to ptxas 13.0, which then spills in about one plan in seventy, and only a few words.
int unit_registers(const Task& task, const Tiling& tiling, const Geometry& g) {
  const cells::Declaration& cell = task.cell();
  const int later_stages = cell.last_stage();
  const int pointers = 2 * (1 + (tiling.input > 0 ? 0 : 1) + (task.train ? 1 : 0) +
                            extra_streams(task) + extra_outputs(task));
  // Values that pass between stages stay in registers, and so do inputs that are fetched early.
  const auto passed = static_cast<int>(
      task.backward
          ? cell.gradients.size -
                std::ranges::count(cell.gradients, true, &cells::Gradient::is_kept)
          : cell.saved.size - std::ranges::count(cell.saved, true, &cells::Saved::is_taped));
  const int early = cell.multiplies(0) ? 0 : step_inputs(task, tiling);
  const int each = passed + early + 1 + std::max(cell.states.size, 2) +
                   (task.operand_masks ? 1 : 0) + step_inputs(task, tiling) + pointers +
                   4 * later_stages + (task.backward && g.items <= 2 ? cell.projected_gates() : 0);
  return kLeastUnitRegisters + 2 * cell.learned_factors() + 8 * later_stages +
         (tiling.input > 0 ? 10 : 0) + g.items * each;
}

// Sums more columns at once while that takes few registers, or saves reading weights again.
void choose_columns_at_once(const cells::CellShape& shape, Tiling& tiling, const Geometry& g,
                            int index, int budget) {
  ProductTiling& p = tiling.product[index];
  const int columns = g.product[index].columns, slices = g.product[index].slices_each;
  for (p.columns_at_once = std::min(columns, tiling.arithmetic == Arithmetic::fma ? 6 : 4);
       p.columns_at_once > 1; --p.columns_at_once) {
    if (columns % p.columns_at_once != 0) continue;
    const ProductGeometry tried = product_geometry(shape, tiling, index);
    if (sum_registers(tried, tiling.arithmetic) <= budget) break;
  }
  const bool polled = tiling.tier == Tier::grid && !tiling.backward && index != kInputProduct;
  const int most = std::max(1, (polled ? 8 : 4) / p.columns_at_once);
  p.fetch = ceil_div(slices, ceil_div(slices, most));
}

int product_registers(const Tiling& tiling, const ProductGeometry& p) {
  const bool polls_sums = tiling.tier == Tier::grid && tiling.backward;
  const int working = sum_registers(p, tiling.arithmetic) + 4 * p.fetch * p.columns_at_once +
                      (tiling.arithmetic == Arithmetic::tf32x3 ? 8 + 4 * p.columns_at_once : 0) +
                      (tiling.backward && tiling.tier != Tier::block ? 2 * p.fragments_each : 0);
  return polls_sums ? std::max(working, 4 * kGathered + 12) : working;
}

}  // namespace

bool might_fit(const Task& task, const GpuLimits& limits, const Tiling& tiling) {
  const cells::Declaration& cell = task.cell();
  const int threads = tiling.warps * 32;
  const int row_threads = block_units(tiling, task.shape().widest());
  if (row_threads > threads || ceil_div(tiling.tile, threads / row_threads) > kMaxItems)
    return false;
  int64_t weights = int64_t{cell.projected_gates()} * task.projected_width() * tiling.input;
  for (int stage = 0; stage < cell.stages.size; ++stage) {
    if (!cell.multiplies(stage)) continue;
    weights += int64_t{cell.stages[stage].received.size} * task.stage_width(stage) *
               task.operand_width(stage);
  }
  const int64_t bytes = weights * kVectorBytes / vector_values(tiling.arithmetic) / tiling.blocks;
  const bool may_stream = tiling.tier == Tier::grid && !tiling.backward && tiling.input == 0;
  const int64_t room =
      limits.shared_bytes + 4 * threads * (register_limit(tiling.warps) - kLeastUnitRegisters);
  return bytes <= int64_t{kMaxUnrolledFragments} * kFragmentBytes * tiling.warps &&
         (may_stream || bytes <= room);
}

std::optional<Placed> place_weights(const Task& task, const GpuLimits& limits, Tiling tiling) {
  const cells::CellShape shape = task.shape();
  const bool single_step = runs_one_step(task.cell(), tiling);
  tiling.input_slots = tiling.input == 0                              ? 0
                       : single_step                                  ? 1
                       : task.steps <= 2 || tiling.tier == Tier::grid ? 2
                                                                      : 4;
  const Geometry g = geometry(shape, tiling);
  if (g.shared_bytes > limits.shared_bytes) return {};
  int fragments = 0;
  for (const ProductGeometry& p : g.product) {
    if (p.rows > 0 &&
        (p.splits - 1) * p.slices_each * 4 * vector_values(tiling.arithmetic) >= p.depth) {
      return {};  // A split would have nothing to add.
    }
    fragments += p.fragments_each * p.slices_each;
  }

  const int limit = register_limit(tiling.warps), for_units = unit_registers(task, tiling, g);
  const bool all_held = 8 * fragments + for_units + 48 <= limit;
  for (int i = 0; i < kProducts; ++i) {
    if (g.product[i].rows > 0)
      choose_columns_at_once(shape, tiling, g, i, all_held || limit < 200 ? 32 : 64);
  }
  int working = 0, unrolled = 0;
  for (int i = 0; i < kProducts; ++i) {
    if (g.product[i].rows == 0) continue;
    const ProductGeometry p = product_geometry(shape, tiling, i);
    working = std::max(working, product_registers(tiling, p));
    unrolled += p.fragments_each * p.slices_each * p.columns_at_once;
  }
  if (task.cell().count_stages(cells::Exchange::sum) > 0)
    working = std::max(working, 4 * kPartsAtOnce);
  int registers = for_units + working;
  // Weights that do not stay in registers need some on their way in.
  if (registers + 8 * fragments > limit) registers += tiling.tier == Tier::grid ? 28 : 20;
  if (registers > limit || unrolled > kMaxUnrolledFragments) return {};

  int shared_left = limits.shared_bytes - g.shared_bytes;
  for (int i = 0; i < kProducts; ++i) {
    const ProductGeometry& p = g.product[i];
    if (p.rows == 0) continue;
    ProductTiling& placed = tiling.product[i];
    const int slice_bytes = p.warps() * p.fragments_each * kFragmentBytes;
    placed.in_registers = std::min(p.slices_each, (limit - registers) / (8 * p.fragments_each));
    placed.in_shared = std::min(p.slices_each - placed.in_registers, shared_left / slice_bytes);
    registers += 8 * p.fragments_each * placed.in_registers;
    shared_left -= slice_bytes * placed.in_shared;
    // Streaming needs wide loads, which only the forward pass has.
    const bool may_stream = tiling.tier == Tier::grid && !tiling.backward && tiling.input == 0 &&
                            (tiling.arithmetic != Arithmetic::fma || task.element_bytes() == 4) &&
                            task.operand_width(i) % vector_values(tiling.arithmetic) == 0;
    if (placed.in_registers + placed.in_shared < p.slices_each && !may_stream) return {};
  }
  return Placed{tiling, geometry(shape, tiling), registers};
}

}  // namespace rondo::cuda
