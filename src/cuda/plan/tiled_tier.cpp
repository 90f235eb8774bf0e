#include "cuda/plan/tiled_tier.h"

#include <algorithm>

namespace rondo::cuda {
namespace {

constexpr int kUnits[] = {16, 32, 48, 64, 96, 128, 192};
constexpr int kWidestInstruction = 256;
constexpr int kMostRows = 256;  // The copy engine's largest box.
constexpr int kMostKeptTiles = 8;
constexpr int kBandRows = 1024;
// A large product projects the input only if its weights are many and each serves few sequences.
constexpr int64_t kSurelyFoldedBytes = 4 << 20;
constexpr int kSurelyFoldedBatch = 512;
// Loads in flight wait in L1, which gets what shared memory leaves. On an H100, backward gains a
// sixth from this much more of it, unless the ring then falls short.
constexpr int kCacheForLoads = 64 << 10;
constexpr int kLeastRingBytes = 64 << 10;
// Past this, the offsets within a column tile's weights would not fit an int.
constexpr int kDeepest = 1 << 17;

struct Teams {
  int warpgroups;
  int teams;
};
constexpr Teams kTeams[] = {{1, 1}, {2, 1}, {3, 1}, {4, 1}, {1, 2}, {1, 3}, {1, 4}, {2, 2}};

// What a thread of a team needs so as not to spill. The constants follow the compiler's counts.
int registers_needed(const Task& task, const Tiling& tiling, const TiledGeometry& g) {
  const cells::Declaration& cell = task.cell();
  const TeamTiling& team = tiling.team;
  const int per_bank = g.sums / g.banks;
  const int carried = carried_states(task);
  const int extras = (task.masked ? 14 : 0) + (task.operand_masks ? g.run : 0) +
                     (team.warpgroup_mma ? 0 : 16 + 6 * task.element_bytes()) +
                     cell.inputs.size * g.run +
                     (tiling.arithmetic == Arithmetic::scaled ? 14 + 10 * team.slabs : 0);
  const int words = g.run * task.element_bytes() / 4;
  if (task.backward) {
    const int fetched = (team.kept_tiles > 0 ? 0 : carried * g.run) +
                        ((task.light_tape ? cell.states.size : cell.saved.size) + 1) * words;
    const int later = team.runs_ahead < 2 * team.slabs * g.runs ? 1 : 0;
    return g.sums + (later + team.runs_ahead) * fetched + cell.states.size * g.run +
           cell.gradients.size * (g.run + words + g.runs) + 40 + 14 * (team.slabs - 1) +
           (g.padded_units > g.width ? 8 : 0) + (words == g.run ? 10 : 0) + extras;
  }
  if (tiling.arithmetic == Arithmetic::int8) {
    const int products =
        g.operand[kInputOperand].gates * per_bank / 2 + g.operand[kStateOperand].gates * per_bank;
    const int states = carried * per_bank;
    const bool fetches_early = team.kept_tiles == 0 && !team.fetches_late;
    return std::max(products + (fetches_early ? states : 0), g.sums + states) + 34 + extras;
  }
  const int recorded = 1 + (task.light_tape ? cell.states.size - 1
                            : task.train    ? cell.taped_values()
                                            : 0);
  const int waiting = team.hurries ? recorded * words * per_bank / g.run : 0;
  return std::max(g.sums + carried * per_bank, waiting > 0 ? waiting + 2 * per_bank : 0) + 28 +
         2 * g.runs + (task.train ? cell.saved.size * g.run / 2 : 0) + extras;
}

int64_t count_tiles(const TiledGeometry& g, int segments, int64_t batch) {
  return ceil_div(batch, g.rows) * segments * g.column_tiles;
}

// Gives the ring as many slots as fit, and says whether the tiling then runs.
bool complete(Tiling& tiling, const Task& task, const GpuLimits& limits) {
  TeamTiling& team = tiling.team;
  const TiledGeometry g = tiled_geometry(task.shape(), tiling);
  const int gates = std::ranges::max(g.operand, {}, &TiledOperand::gates).gates;
  const int padding = g.padded_units - g.width;
  if (gates * team.units > kWidestInstruction || g.rows > kMostRows) return false;
  if (team.units > kUnits[0] && 2 * padding >= g.padded_units) return false;
  // A cluster may be filled up with a few tiles that have no units. They still do their part of a
  // split depth.
  const int most_empty = team.splits_depth ? g.column_tiles / 8
                         : task.backward   ? 0
                                           : g.column_tiles / 16;
  if (padding / team.units > most_empty) return false;
  if (g.rows > kSlabRows && g.rows >= 2 * task.batch) return false;
  const int blocks = tiled_blocks(tiling, g, limits, task.chains, task.batch);
  if (blocks == 0) return false;
  const int64_t tiles = count_tiles(g, task.chains, task.batch);
  if (team.kept_states > 0) {
    if (tiles > kMostKeptTiles * blocks) return false;
    team.kept_tiles = static_cast<int>(ceil_div(tiles, blocks));
  }
  const int64_t weight_bytes = int64_t{task.chains} * g.column_tiles * g.weight_bytes;
  if (!keeps_units(tiling) && tiles > blocks && weight_bytes > kCachedWeightBytes) {
    team.band = kBandRows / g.rows;
  }
  team.hurries = task.steps > 1 && 2 * tiles < 3 * blocks;
  if (team.hurries && team.teams > 2) return false;  // The others would only take registers.
  const auto fits_registers = [&] { return registers_needed(task, tiling, g) <= g.registers; };
  team.hurries = team.hurries && fits_registers();
  team.fetches_late = tiling.arithmetic == Arithmetic::int8 && !fits_registers();
  if (!fits_registers()) return false;
  if (task.backward) team.runs_ahead = 2 * team.slabs * g.runs;
  while (!fits_registers()) --team.runs_ahead;
  // With so few runs ahead, a thread mostly waits for its loads.
  if (task.backward && 2 * team.runs_ahead < team.slabs * g.runs) return false;
  if (team.slot_panels > std::ranges::max(g.operand, {}, &TiledOperand::panels).panels)
    return false;
  // A slot that keeps the tensor cores busy for long gains nothing from growing.
  if (team.slot_panels > 1 && team.slot_panels * team.slabs * gates * team.units > 256)
    return false;
  const int taken = g.shared_bytes + team.kept_tiles * g.kept_tile_bytes;
  const int slot_bytes = g.slot_bytes + g.range_bytes;
  team.slots = std::min(kMaxSlots, (limits.shared_bytes - taken) / slot_bytes);
  if (task.backward && !team.hurries) {
    if (team.holds_weights && team.slot_panels > 1 && 4 * slot_bytes > kLeastRingBytes)
      return false;
    const int modest = (limits.shared_bytes - kCacheForLoads - taken) / slot_bytes;
    team.slots = std::min(team.slots, std::max({modest, kLeastRingBytes / slot_bytes, 4}));
  }
  tiling.tile = g.rows;
  tiling.warps = g.threads / 32;
  // One slot is being read, and with `wgmma` the one before it may still be.
  return team.slots >= (team.warpgroup_mma ? 3 : 2);
}

void try_rings(Tiling tiling, const Task& task, const GpuLimits& limits,
               std::vector<Tiling>& found) {
  for (const int slot_panels : {1, 2, 4}) {
    tiling.team.slot_panels = slot_panels;
    Tiling tried = tiling, keeping = tiling;
    keeping.team.kept_states = task.steps > 1 ? carried_states(task) : 0;
    if (complete(tried, task, limits)) found.push_back(tried);
    if (keeping.team.kept_states > 0 && complete(keeping, task, limits)) found.push_back(keeping);
  }
}

void try_loads(const Tiling& tiling, const Task& task, const GpuLimits& limits,
               std::vector<Tiling>& found) {
  for (const bool holds_weights : {true, false}) {
    for (const int blocks : {1, 2, 4}) {
      if (blocks > 1 && !tiling.team.warpgroup_mma) break;
      Tiling tried = tiling;
      tried.team.holds_weights = holds_weights;
      tried.blocks = blocks;
      // Sharing the operand's copies pays only where weights compete with them.
      if (blocks == 1 || !holds_weights) try_rings(tried, task, limits, found);
      tried.team.splits_depth = true;
      if (blocks > 1 && task.backward && !task.light_tape) try_rings(tried, task, limits, found);
    }
  }
}

void try_teams(Tiling tiling, const Task& task, const GpuLimits& limits,
               std::vector<Tiling>& found) {
  const bool is_int8 = tiling.arithmetic == Arithmetic::int8;
  const int most_slabs = is_int8 ? 1 : 2;
  for (const int units : kUnits) {
    // In the int8 form a tile waits for the slowest of its row, and narrow ones are too many.
    if (is_int8 && units == kUnits[0] && task.stage_width(0) > units) continue;
    for (int slabs = 1; slabs <= most_slabs; ++slabs) {
      for (const auto [warpgroups, teams] : kTeams) {
        tiling.team = {.units = units,
                       .slabs = slabs,
                       .warpgroups = warpgroups,
                       .teams = teams,
                       .warpgroup_mma = limits.has_wgmma};
        try_loads(tiling, task, limits, found);
      }
    }
  }
}

}  // namespace

bool repays_light_tape(const Task& task, bool is_ragged, const GpuLimits& card) {
  // The products grow with the depth, and the saving does not. On an H100, a training step gains
  // 21% at a depth of 128, and 3 to 10% from 176 to 256.
  constexpr int kDeepestLight = 288;
  const cells::Declaration& cell = task.cell();
  const int width = task.stage_width(0);
  // With fewer than three tiles a block, a step waits for its exchange rather than for memory.
  const bool fills_card = int64_t{task.batch} * task.chains * width >=
                          int64_t{3} * kSlabRows * 32 * card.multiprocessors;
  // A user's cell may have thresholds, which rounded states could cross.
  const bool suits_cell = cell.states[0].is_squashed && suits_tiled_tier(cell) &&
                          cell.taped_values() > cell.states.size + 1;
  return card.has_wgmma && task.train && task.element_bytes() == 2 && !is_ragged &&
         !task.operand_masks && suits_cell && fills_card && task.steps > 1 && width % 32 == 0 &&
         task.input + width <= kDeepestLight;
}

int carried_states(const Task& task) {
  return static_cast<int>(std::ranges::count_if(task.cell().states, [&](const cells::State& state) {
    return carries_state(state, task.backward, task.operand_masks);
  }));
}

std::vector<Tiling> tiled_tilings(const Task& task, const GpuLimits& limits) {
  if ((limits.architecture < 80 && !task.light_tape) || task.precision == Precision::f32 ||
      !suits_tiled_tier(task.cell()) || task.chains > kTiledSegments ||
      task.chains * view_slots(task.cell()).count > kTiledViews ||
      task.input + int64_t{task.cell().gradients.size} * task.shape().widest() > kDeepest) {
    return {};
  }
  const int64_t input_bytes = int64_t{task.input} * task.cell().projected_gates() *
                              task.projected_width() * task.element_bytes();
  const bool may_project = !task.backward && !task.light_tape && task.steps > 1 &&
                           task.batch < kSurelyFoldedBatch && input_bytes > kSurelyFoldedBytes;
  std::vector<Tiling> found;
  const auto try_form = [&](Arithmetic arithmetic) {
    Tiling tiling{.backward = task.backward,
                  .tier = Tier::tiled,
                  .arithmetic = arithmetic,
                  .input = task.backward && !task.light_tape ? 0 : task.input,
                  .segments = task.chains,
                  .light_tape = task.light_tape};
    try_teams(tiling, task, limits, found);
    tiling.input = 0;
    if (may_project && arithmetic != Arithmetic::int8) try_teams(tiling, task, limits, found);
  };
  try_form(task.precision == Precision::tf32 ? Arithmetic::tf32 : Arithmetic::half);
  if (task.operand_masks) return found;
  if (task.int8_weights && std::max(task.input, task.shape().widest()) <= kDeepestInt8) {
    try_form(Arithmetic::int8);
  }
  if (task.precision == Precision::tf32 && !task.backward && task.cell().states[0].is_squashed) {
    try_form(Arithmetic::scaled);
  }
  return found;
}

Tiling tiling_for_input(Tiling tiling, int64_t input) {
  if (tiling.input > 0) tiling.input = static_cast<int>(input);
  return tiling;
}

int tiled_blocks(const Tiling& tiling, const TiledGeometry& geometry, const GpuLimits& limits,
                 int segments, int64_t batch) {
  const int resident =
      tiling.blocks > 1 ? limits.clusters[tiling.blocks] * tiling.blocks : limits.multiprocessors;
  const int in_row = segments * geometry.column_tiles;
  const int usable = keeps_units(tiling) ? resident / in_row * in_row : resident;
  return static_cast<int>(std::min<int64_t>(usable, count_tiles(geometry, segments, batch)));
}

}  // namespace rondo::cuda
