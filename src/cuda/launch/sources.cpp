#include "cuda/launch/sources.h"

#include <fmt/format.h>

#include "base/text.h"
#include "program/compiled.h"

namespace rondo::cuda {
namespace {

// Every field is named, so the kernel's compiler checks that it means the same there.
std::string tiling_text(const Tiling& t) {
  constexpr const char* kArithmetics[] = {"fma", "half", "tf32", "tf32x3", "int8", "scaled"};
  std::string products;
  for (const ProductTiling& p : t.product) {
    products += fmt::format(
        "\n      {{.splits = {}, .columns_at_once = {}, .fetch = {}, .in_registers = {}, "
        ".in_shared = {}}},",
        p.splits, p.columns_at_once, p.fetch, p.in_registers, p.in_shared);
  }
  return fmt::format(
      "{{.backward = {}, .tier = Tier::{}, .arithmetic = Arithmetic::{},\n"
      "    .blocks = {}, .warps = {}, .tile = {}, .input = {}, .input_slots = {}, .segments = {}, "
      ".light_tape = {},\n"
      "    .product = {{{}}},\n"
      "    .team = {{.units = {}, .slabs = {}, .warpgroups = {}, .teams = {}, .slots = {}, "
      ".slot_panels = {}, .band = {}, .runs_ahead = {}, .kept_tiles = {}, .kept_states = {}, "
      ".hurries = {}, "
      ".fetches_late = {}, .holds_weights = {}, .splits_depth = {}, .warpgroup_mma = {}}}}}",
      t.backward, Candidate{t}.tier(), kArithmetics[static_cast<int>(t.arithmetic)], t.blocks,
      t.warps, t.tile, t.input, t.input_slots, t.segments, t.light_tape, products, t.team.units,
      t.team.slabs, t.team.warpgroups, t.team.teams, t.team.slots, t.team.slot_panels, t.team.band,
      t.team.runs_ahead, t.team.kept_tiles, t.team.kept_states, t.team.hurries, t.team.fetches_late,
      t.team.holds_weights, t.team.splits_depth, t.team.warpgroup_mma);
}

std::string strip_config(DType dtype, const StripTiling& tiling) {
  return fmt::format(
      "  using Element = {};\n  static constexpr StripTiling kTiling{{.left_strips = {}, "
      ".right_strips = {}, .slots = {}}};\n",
      type_name(dtype), tiling.left_strips, tiling.right_strips, tiling.slots);
}

const char* pass_name(const Task& task) { return task.backward ? "backward" : "forward"; }

// What the kernels of all tiers have in common.
KernelSource cell_source(const Task& task, const Tiling& tiling, const char* launch) {
  const Candidate named{.tiling = tiling};
  std::vector<std::string> widths(task.widths.size());
  std::ranges::transform(task.widths, widths.begin(),
                         [](int width) { return std::to_string(width); });
  return {.name = fmt::format("rondo_{}_{}_{}_{}_{}_h{}", pass_name(task), task.cell_name(),
                              to_string(task.precision), named.tier(), named.form(),
                              task.projected_width()),
          .header = {},
          .function = {},
          .arguments = fmt::format("SegmentArguments<{}, {}>", launch,
                                   tiling.segments * view_slots(task.cell()).count),
          .config = fmt::format(
              "  using Cell = cells::{};\n"
              "  using Element = {};\n"
              "  static constexpr cells::CellShape kShape{{.cell = &cells::kDeclarationOf<Cell>, "
              ".widths = {{{}}}}};\n"
              "  static constexpr Tiling kTiling{};\n"
              "  static constexpr bool kExact = {}, kTrain = {}, kMasked = {}, kOperandMasks = {}, "
              "kMoreOutputs = {};\n",
              task.cell_name(), type_name(dtype_of(task.precision)), joined(widths, ", "),
              tiling_text(tiling), task.precision == Precision::f32, task.train, task.masked,
              task.operand_masks, task.more_outputs),
          .threads = tiling.warps * 32,
          .definitions = task.type->compiled != nullptr ? task.type->compiled->source : ""};
}

}  // namespace

const char* type_name(DType dtype) {
  constexpr const char* kNames[] = {"float", "F16",       "Bf16",         "double",
                                    "int",   "long long", "unsigned char"};
  return kNames[static_cast<int>(dtype)];
}

Alignment usual_alignment(const Problem& problem) {
  const StackShape& stack = problem.stack;
  const auto whole = [&](int64_t width) {
    return width * size_of(problem.dtype) % kVectorBytes == 0;
  };
  return {true, whole(stack.input) && whole(stack.input_width(stack.layers - 1))};
}

KernelSource segment_source(const Task& task, const Tiling& tiling, Alignment alignment) {
  const bool stepwise = tiling.tier == Tier::stepwise;
  KernelSource source = cell_source(task, tiling, stepwise ? "StepLaunch" : "ResidentLaunch");
  source.header = stepwise ? "stepwise.cuh" : fmt::format("resident/{}.cuh", pass_name(task));
  source.function = fmt::format("{}_{}", pass_name(task), stepwise ? "stage" : "segment");
  source.config += fmt::format("  static constexpr bool kDenseWeights = {}, kAlignedInput = {};\n",
                               alignment.weights && !stepwise, alignment.input && tiling.input > 0);
  if (stepwise) source.threads = kStepThreads;
  return source;
}

KernelSource tiled_source(const Task& task, const Tiling& tiling, TiledKernel which, bool aligned) {
  const bool prepares = which == TiledKernel::prepare;
  // Setting up depends only on the tiles' columns and any split of the depth, and with flags or
  // remainders on their rows. Tilings that agree on those share that kernel.
  Tiling used = tiling;
  if (prepares) {
    const bool needs_rows = task.masked || tiling.arithmetic == Arithmetic::int8;
    const int columns = ceil_div(task.stage_width(0), tiling.team.units);
    if (columns % tiling.blocks == 0 && !tiling.team.splits_depth) used.blocks = 1;
    used.team = {.units = tiling.team.units,
                 .slabs = needs_rows ? tiling.team.slabs * tiling.team.warpgroups : 1,
                 .splits_depth = tiling.team.splits_depth};
    used.tile = used.warps = 1;
  }
  KernelSource source = cell_source(task, used, "TiledLaunch");
  source.header = prepares ? "tiled/prepare.cuh" : "tiled/kernel.cuh";
  source.function = prepares ? "prepare_tiled" : "run_tiled";
  source.config += fmt::format("  static constexpr bool kAligned = {};\n", aligned);
  source.uses_own_instructions = used.team.warpgroup_mma;
  if (prepares) {
    source.name += "_prepare";
    source.threads = kPrepareThreads;
  }
  return source;
}

KernelSource upload_source() {
  return {"rondo_upload", "toolbox/small.cuh", "upload", "UploadArguments", "", kMapThreads};
}

KernelSource flags_source() {
  return {"rondo_flags", "toolbox/small.cuh", "make_flags", "FlagArguments", "", kMapThreads};
}

KernelSource sum_source(DType in, DType out, int width) {
  return {"rondo_sum_parts",
          "toolbox/small.cuh",
          "sum_parts",
          "SumArguments",
          fmt::format("  using In = {};\n  using Out = {};\n  static constexpr int kWidth = {};\n",
                      type_name(in), type_name(out), width),
          kMapThreads};
}

KernelSource list_source() {
  return {"rondo_list_rows", "toolbox/row_list.cuh", "list_rows", "ListArguments", "",
          kListThreads};
}

KernelSource clear_source() {
  return {"rondo_clear_rows", "toolbox/row_list.cuh", "clear_rows", "ClearArguments", "",
          kListThreads};
}

KernelSource outer_source(DType dtype, const StripTiling& tiling, bool has_list) {
  return {"rondo_outer_gemm",
          "toolbox/outer_gemm.cuh",
          "outer_gemm",
          "OuterArguments",
          strip_config(dtype, tiling) +
              fmt::format("  static constexpr bool kHasList = {};\n", has_list),
          tiling.threads(),
          true};
}

KernelSource listed_source(DType in, DType out, const StripTiling& tiling) {
  return {"rondo_listed_gemm",
          "toolbox/listed_gemm.cuh",
          "listed_gemm",
          "ListedArguments",
          strip_config(in, tiling) + fmt::format("  using Out = {};\n", type_name(out)),
          tiling.threads(),
          true};
}

KernelSource split_source(const SplitLayout& layout, Listed listed) {
  return {
      "rondo_split_gemm",
      "toolbox/split_gemm.cuh",
      "split_gemm",
      "SplitArguments",
      fmt::format("  static constexpr bool kAAlongDepth = {}, kAWide = {}, kBAlongDepth = {}, "
                  "kBWide = {}, kCWide = {};\n  static constexpr auto kListed = Listed({});\n",
                  layout[0], layout[1], layout[2], layout[3], layout[4], static_cast<int>(listed)),
      kSplitThreads,
      true};
}

}  // namespace rondo::cuda
