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
constexpr int64_t kFewestRows = 4096;
constexpr int64_t kFewestRowsOfPart = 512;
// The multiplications of one multiprocessor in a clock, measured on an H100.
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
constexpr RatedTiling kTilings[] = {{{2, 2}, {1120, 380}},
                                    {{3, 2}, {1150, 430}},
                                    {{2, 3}, {1400, 430}},
                                    {{2, 4}, {1470, 470}},
                                    {{3, 3}, {1540, 510}}};
// Only the GPU knows which rows are active. The host's choice supposes this share.
constexpr double kSupposedActiveShare = 0.75;

// The products as one: left^T * [right 0 | right 1].
struct Joined {
  Tensor left;
  std::vector<Tensor> rights;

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

std::optional<Joined> join(std::span<const Gemm> gemms) {
  const Tensor first = gemms[0].a.transpose();
  Joined joined{first, {}};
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

Cut cut_with(const StripTiling& tiling, const Joined& joined, const GpuLimits& limits,
             double rate) {
  constexpr double kCacheBytesPerClock = 40;  // From L2 to one multiprocessor.
  Cut cut{tiling,
          static_cast<int>(ceil_div(joined.left.size(1), tiling.left_strips * kStripColumns)),
          ceil_div(joined.strips(0) + joined.strips(1), tiling.right_strips)};
  cut.tiling.blocks = cut.left_tiles % 2 == 0 && limits.clusters[2] > 0 ? 2 : 1;
  cut.tiling.slots = slots_within(limits.shared_bytes, tiling);
  const int64_t tiles = int64_t{cut.left_tiles} * cut.right_tiles;
  cut.waves = ceil_div(tiles, limits.multiprocessors);
  cut.parts = static_cast<int>(
      std::clamp<int64_t>(limits.multiprocessors / tiles, 1, joined.rows() / kFewestRowsOfPart));
  const double m = tiling.left_strips * kStripColumns, n = tiling.right_strips * kStripColumns;
  const double fetched = (m + n / cut.tiling.blocks) * real(joined.element_bytes());
  cut.sums_clocks =
      memory_clocks(limits, 2 * sizeof(float) * real(checked_elements(cut.sums_shape())));
  cut.clocks = real(joined.rows() * cut.waves) / cut.parts *
                   std::max(m * n / rate, fetched / kCacheBytesPerClock) +
               cut.sums_clocks;
  return cut;
}

// Returns the sums of each part.
Tensor multiply(Call& call, const Joined& joined, const Cut& cut, RowList list) {
  const Tensor first = aligned_rows(call, joined.rights[0]);
  const std::array rights{first,
                          joined.rights.size() > 1 ? aligned_rows(call, joined.rights[1]) : first};
  Tensor sums = take_contiguous(call, cut.sums_shape(), DType::f32);
  if (call.arena.measuring()) return sums;

  Gpu& gpu = gpu_of(call);
  const StripTiling& tiling = cut.tiling;
  const auto map_of = [&](const Tensor& matrix, int sharers) {
    const auto rows = static_cast<int>(kStripBytes / kStripColumns / joined.element_bytes());
    return gpu.map_panels(view_of(matrix), {1, joined.rows(), matrix.size(1)}, rows / sharers);
  };
  const OuterArguments arguments{
      .left_map = map_of(joined.left, 1),
      .right_maps = {map_of(rights[0], tiling.blocks), map_of(rights[1], tiling.blocks)},
      .left = bytes_of_matrix(joined.left),
      .rights = {bytes_of_matrix(rights[0]), bytes_of_matrix(rights[1])},
      .sums = view_of(sums),
      .list = list,
      .first_right_strips = joined.strips(0),
      .left_tiles = cut.left_tiles,
      .rows = static_cast<int>(joined.rows())};
  const DType dtype = joined.left.dtype();
  const bool has_list = list.words != nullptr;
  gpu.launch(gpu.kernel({kOuterFamily, static_cast<int>(dtype), tiling.left_strips,
                         tiling.right_strips, tiling.blocks, has_list},
                        [&] { return outer_source(dtype, tiling, has_list); }),
             {.blocks = int64_t{cut.left_tiles} * cut.right_tiles,
              .blocks_y = cut.parts,
              .threads = tiling.threads(),
              .shared_bytes = ring_bytes(tiling),
              .cluster = tiling.blocks},
             &arguments, call.stream);
  return sums;
}

// Runs the products in one kernel, unless that cannot or would not win. Says whether it has.
bool try_together(Call& call, std::span<const Gemm> gemms, RowList list) {
  const GpuLimits& limits = gpu_of(call).limits();
  if (!limits.has_wgmma || is_exact_f32(call, gemms[0].a)) return false;
  const std::optional<Joined> joined = join(gemms);
  // With every row, only sharing the left factor beats the library, and only in one wave.
  const bool has_list = list.words != nullptr;
  if (!joined || (!has_list && joined->rights.size() == 1)) return false;
  Cut best;
  for (const auto& [tiling, rates] : kTilings) {
    const Cut cut = cut_with(tiling, *joined, limits, rates.of(joined->left));
    if (cut.price() < best.price() && (has_list || cut.waves == 1)) best = cut;
  }
  if (best.clocks * (has_list ? kSupposedActiveShare : 1) >= library_clocks(call, gemms))
    return false;

  const Arena::Scope scope(call.arena);
  const Tensor sums = multiply(call, *joined, best, list);
  for (const Gemm& gemm : gemms) {
    const int64_t top = joined->top_of(gemm), left = joined->left_of(gemm);
    sum_parts(call, sums.slice(1, top, top + gemm.c.size(0)).slice(2, left, left + gemm.c.size(1)),
              gemm.c, gemm.beta);
  }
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
