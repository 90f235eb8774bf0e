#include "cuda/toolbox/outer_products.h"

#include <cmath>

#include "base/views.h"
#include "cuda/launch/sources.h"
#include "cuda/plan/cost_model.h"
#include "cuda/toolbox/library_product.h"
#include "cuda/toolbox/row_list.h"
#include "cuda/toolbox/split_product.h"
#include "cuda/toolbox/strip_ring.h"
#include "cuda/toolbox/tensor_ops.h"
#include "stack/scratch.h"

namespace rondo::cuda {
namespace {

// With fewer rows, summing the parts costs more than a second reading.
constexpr int64_t kFewestRows = 1024;
constexpr int64_t kFewestRowsOfPart = 512;
// The multiplications of one multiprocessor in a clock, measured on an H100 and an H200. In TF32,
// shared memory bounds them.
struct Rates {
  double half;
  double tf32;

  double of(const Tensor& factor) const { return factor.dtype() == DType::f32 ? tf32 : half; }
};

struct RatedTiling {
  StripTiling tiling;
  Rates rates;
};

// Larger tiles would not fit the registers.
constexpr RatedTiling kTilings[] = {{{2, 2}, {1120, 520}},
                                    {{3, 2}, {1150, 610}},
                                    {{2, 3}, {1400, 570}},
                                    {{2, 4}, {1470, 600}},
                                    {{3, 3}, {1540, 700}}};
// Only the GPU knows which rows are active. The host's choice supposes this share.
constexpr double kSupposedActiveShare = 0.75;

// The products as one: left^T * [right 0 | right 1].
struct Joined {
  Tensor left;
  std::vector<Tensor> rights;
  bool can_fill_results = false;  // Without a buffer, if the rows are not cut into parts.

  int64_t rows() const { return left.size(0); }
  int64_t element_bytes() const { return size_of(left.dtype()); }
  int strips(size_t right) const {
    if (right >= rights.size()) return 0;
    return static_cast<int>(ceil_div(rights[right].size(1), kStripColumns));
  }
  // Where a product lies in the joined one.
  int64_t top_of(const Gemm& gemm) const {
    return (static_cast<char*>(gemm.a.data()) - static_cast<char*>(left.data())) / element_bytes();
  }
  int64_t left_of(const Gemm& gemm) const {
    return same_view(gemm.b, rights[0]) ? 0 : int64_t{strips(0)} * kStripColumns;
  }
};

bool is_target(const Gemm& gemm) {
  return gemm.c.dtype() == DType::f32 && gemm.c.size(1) % 2 == 0 && has_aligned_runs(gemm.c, 2) &&
         (gemm.beta == 0 || gemm.beta == 1);
}

OuterTarget target_of(const Tensor& sums, int64_t top = 0, int64_t left = 0, bool adds = false) {
  return {view_of(sums),
          static_cast<int>(top),
          static_cast<int>(left),
          static_cast<int>(sums.size(-2)),
          static_cast<int>(sums.size(-1)),
          adds};
}

std::optional<Joined> join(std::span<const Gemm> gemms) {
  const Tensor first = gemms[0].a.transpose();
  Joined joined{first, {}, gemms.size() <= kOuterTargets && std::ranges::all_of(gemms, is_target)};
  if (joined.rows() < kFewestRows || joined.rows() > kMostProductRows) return {};
  int64_t columns = 0;
  for (const Gemm& gemm : gemms) {
    const int64_t top = joined.top_of(gemm), end = top + gemm.a.size(0);
    if (gemm.a.strides() != gemms[0].a.strides() || top < 0 || end > first.stride(0)) return {};
    columns = std::max(columns, end);
    if (joined.rights.empty() || !same_view(gemm.b, joined.rights.back())) {
      joined.rights.push_back(gemm.b);
    }
  }
  joined.left = Tensor::wrap(first.data(), {joined.rows(), columns}, first.dtype(), first.device(),
                             first.strides());
  if (joined.rights.size() > kOuterRights || !has_aligned_rows(joined.left)) return {};
  return joined;
}

// How the blocks share the joined product.
struct Cut {
  StripTiling tiling;
  int left_tiles = 0;
  int right_tiles = 0;
  int parts = 0;
  int64_t waves = 0;
  bool fills_results = false;
  double clocks = INFINITY;
  double sums_clocks = 0;  // The share of them that goes into writing and reading the sums.

  // The sums are also much of a short call's workspace, so they count twice.
  double price() const { return clocks + sums_clocks; }
  Dims sums_shape() const {
    return {parts, int64_t{left_tiles} * tiling.left_strips * kStripColumns,
            int64_t{right_tiles} * tiling.right_strips * kStripColumns};
  }
};

double real(int64_t count) { return static_cast<double>(count); }

// Each of `more_waves` lets the rows be cut into more parts, which may leave fewer blocks idle.
Cut cut_with(const RatedTiling& rated, int more_waves, const Joined& joined,
             const GpuLimits& limits) {
  constexpr double kLaunchClocks = 10000, kWaveClocks = 6000;
  const StripTiling& tiling = rated.tiling;
  Cut cut{tiling,
          static_cast<int>(ceil_div(joined.left.size(1), tiling.left_strips * kStripColumns)),
          ceil_div(joined.strips(0) + joined.strips(1), tiling.right_strips)};
  cut.tiling.slots = slots_within(limits.shared_bytes, tiling);
  const int64_t tiles = int64_t{cut.left_tiles} * cut.right_tiles;
  const int64_t blocks =
      (ceil_div(tiles, limits.multiprocessors) + more_waves) * limits.multiprocessors;
  cut.parts = static_cast<int>(std::min(blocks / tiles, joined.rows() / kFewestRowsOfPart));
  cut.waves = ceil_div(cut.parts * tiles, limits.multiprocessors);
  const double row_clocks = tiling.left_strips * tiling.right_strips * kStripColumns *
                            kStripColumns / rated.rates.of(joined.left);
  cut.fills_results = cut.parts == 1 && joined.can_fill_results;
  cut.sums_clocks = memory_clocks(limits, (cut.fills_results ? 1 : 2) * sizeof(float) *
                                              real(checked_elements(cut.sums_shape())));
  cut.clocks = kLaunchClocks + cut.sums_clocks +
               real(cut.waves) * (kWaveClocks + real(joined.rows()) / cut.parts * row_clocks);
  return cut;
}

Cut best_cut(const Joined& joined, const GpuLimits& limits, int64_t most_waves) {
  Cut best;
  for (const RatedTiling& rated : kTilings) {
    for (const int more_waves : {0, 1}) {
      const Cut cut = cut_with(rated, more_waves, joined, limits);
      if (cut.price() < best.price() && cut.waves <= most_waves) best = cut;
    }
  }
  return best;
}

void multiply(Call& call, const Joined& joined, const Cut& cut, RowList list,
              std::span<const OuterTarget> targets) {
  const Tensor first = aligned_rows(call, joined.rights[0]);
  const std::array rights{first,
                          joined.rights.size() > 1 ? aligned_rows(call, joined.rights[1]) : first};
  if (call.arena.measuring()) return;

  Gpu& gpu = gpu_of(call);
  const StripTiling& tiling = cut.tiling;
  const auto slot_rows = static_cast<int>(kStripBytes / kStripColumns / joined.element_bytes());
  OuterArguments arguments{.left_map = map_of_matrix(call, joined.left, slot_rows),
                           .right_maps = {map_of_matrix(call, rights[0], slot_rows),
                                          map_of_matrix(call, rights[1], slot_rows)},
                           .left = bytes_of_matrix(joined.left),
                           .rights = {bytes_of_matrix(rights[0]), bytes_of_matrix(rights[1])},
                           .targets = {},
                           .list = list,
                           .target_count = static_cast<int>(targets.size()),
                           .first_right_strips = joined.strips(0),
                           .left_tiles = cut.left_tiles,
                           .rows = static_cast<int>(joined.rows())};
  std::ranges::copy(targets, arguments.targets);
  const DType dtype = joined.left.dtype();
  const bool has_list = list.words != nullptr;
  gpu.launch(gpu.kernel({kOuterFamily, static_cast<int>(dtype), tiling.left_strips,
                         tiling.right_strips, has_list},
                        [&] { return outer_source(dtype, tiling, has_list); }),
             {.blocks = int64_t{cut.left_tiles} * cut.right_tiles,
              .blocks_y = cut.parts,
              .threads = tiling.threads(),
              .shared_bytes = ring_bytes(tiling),
              .starts_early = true},
             &arguments, call.stream);
}

void multiply_into_results(Call& call, std::span<const Gemm> gemms, const Joined& joined,
                           const Cut& cut, RowList list) {
  std::vector<OuterTarget> targets;
  for (const Gemm& gemm : gemms) {
    targets.push_back(target_of(gemm.c, joined.top_of(gemm), joined.left_of(gemm), gemm.beta != 0));
  }
  multiply(call, joined, cut, list, targets);
}

void multiply_in_parts(Call& call, std::span<const Gemm> gemms, const Joined& joined,
                       const Cut& cut, RowList list) {
  const Tensor sums = take_contiguous(call, cut.sums_shape(), DType::f32);
  multiply(call, joined, cut, list, std::array{target_of(sums)});
  std::vector<PartSum> results;
  for (const Gemm& gemm : gemms) {
    const int64_t top = joined.top_of(gemm), left = joined.left_of(gemm);
    results.push_back(
        {sums.slice(1, top, top + gemm.c.size(0)).slice(2, left, left + gemm.c.size(1)), gemm.c,
         gemm.beta});
  }
  sum_parts(call, results);
}

// Runs the products in one kernel, unless that cannot or would not win. Says whether it has.
bool try_together(Call& call, std::span<const Gemm> gemms, RowList list) {
  const GpuLimits& limits = gpu_of(call).limits();
  if (!limits.has_wgmma || is_exact_f32(call, gemms[0].a)) return false;
  const std::optional<Joined> joined = join(gemms);
  if (!joined) return false;
  // With 16 bits and every row, only sharing the left factor beats the library, and only in one
  // wave.
  const bool has_list = list.words != nullptr;
  const bool is_library_good = !has_list && joined->element_bytes() == 2;
  if (is_library_good && joined->rights.size() == 1) return false;
  const Cut best = best_cut(*joined, limits, is_library_good ? 1 : INT64_MAX);
  if (best.clocks * (has_list ? kSupposedActiveShare : 1) >= library_clocks(call, gemms))
    return false;

  const Arena::Scope scope(call.arena);
  (best.fills_results ? multiply_into_results : multiply_in_parts)(call, gemms, *joined, best,
                                                                   list);
  return true;
}

bool try_split(Call& call, const Gemm& gemm, RowList list) {
  if (list.words == nullptr || !is_exact_f32(call, gemm.a) || gemm.a.stride(0) != 1 ||
      gemm.b.stride(1) != 1 || !suits_splitting(gpu_of(call).limits(), gemm)) {
    return false;
  }
  split_product(call, gemm, Listed::depth, list);
  return true;
}

}  // namespace

void outer_products(Call& call, std::span<const Gemm> gemms) {
  const Arena::Scope scope(call.arena);
  const Tensor& flags = gemms[0].column_flags;
  const RowList list = repays_list(call, flags, gemms) ? list_of(call, flags) : RowList();
  if (try_together(call, gemms, list)) return;
  for (const Gemm& each : gemms) {
    if (!try_together(call, {&each, 1}, list) && !try_split(call, each, list)) gemm(call, each);
  }
}

}  // namespace rondo::cuda
