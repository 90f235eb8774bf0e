#include "cuda/toolbox/outer_products.h"

#include <cmath>

#include "base/views.h"
#include "cuda/kernels/tiled/geometry.h"
#include "cuda/launch/sources.h"
#include "cuda/plan/cost_model.h"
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
  OuterTiling tiling;
  Rates rates;
};

// Larger tiles would not fit the registers.
constexpr RatedTiling kTilings[] = {{{2, 2}, {1120, 380}},
                                    {{3, 2}, {1150, 430}},
                                    {{2, 3}, {1400, 430}},
                                    {{2, 4}, {1470, 470}},
                                    {{3, 3}, {1540, 510}}};
constexpr Rates kLibraryRates{1300, 430};
constexpr double kLibraryCallClocks = 15000;

// The products as one: left^T * [right 0 | right 1].
struct Joined {
  Tensor left;
  std::vector<Tensor> rights;

  int64_t rows() const { return left.size(0); }
  int64_t element_bytes() const { return size_of(left.dtype()); }
  int strips(int right) const {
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
  if (joined.rows() < kFewestRows || joined.rows() > INT32_MAX / 2) return {};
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
  if (joined.rights.size() != kOuterRights || !has_aligned_rows(joined.left)) return {};
  return joined;
}

// How the blocks of one wave share the joined product.
struct Cut {
  OuterTiling tiling;
  int left_tiles = 0;
  int right_tiles = 0;
  int parts = 0;
  double clocks = INFINITY;

  Dims sums_shape() const {
    return {parts, int64_t{left_tiles} * tiling.left_strips * kStripColumns,
            int64_t{right_tiles} * tiling.right_strips * kStripColumns};
  }
};

double real(int64_t count) { return static_cast<double>(count); }

Cut cut_with(const OuterTiling& tiling, const Joined& joined, const GpuLimits& limits,
             double rate) {
  constexpr double kCacheBytesPerClock = 40;  // From L2 to one multiprocessor.
  Cut cut{tiling,
          static_cast<int>(ceil_div(joined.left.size(1), tiling.left_strips * kStripColumns)),
          ceil_div(joined.strips(0) + joined.strips(1), tiling.right_strips)};
  cut.tiling.blocks = cut.left_tiles % 2 == 0 && limits.clusters[2] > 0 ? 2 : 1;
  cut.tiling.slots = limits.shared_bytes / (tiling.slot_bytes() + 2 * kMbarrierBytes);
  cut.parts = static_cast<int>(
      std::min(limits.multiprocessors / (int64_t{cut.left_tiles} * cut.right_tiles),
               joined.rows() / kFewestRowsOfPart));
  if (cut.parts == 0) return cut;
  const double m = tiling.left_strips * kStripColumns, n = tiling.right_strips * kStripColumns;
  const double fetched = (m + n / cut.tiling.blocks) * real(joined.element_bytes());
  cut.clocks =
      real(joined.rows()) / cut.parts * std::max(m * n / rate, fetched / kCacheBytesPerClock) +
      memory_clocks(limits, 2 * sizeof(float) * real(checked_elements(cut.sums_shape())));
  return cut;
}

double library_clocks(const Gemm& gemm, const GpuLimits& limits) {
  const double m = real(gemm.c.size(0)), n = real(gemm.c.size(1)), k = real(gemm.a.size(1));
  return kLibraryCallClocks +
         std::max(m * n * k / kLibraryRates.of(gemm.a) / limits.multiprocessors,
                  memory_clocks(limits, (m + n) * k * real(size_of(gemm.a.dtype()))));
}

// Returns the sums of each part.
Tensor multiply(Call& call, const Joined& joined, const Cut& cut) {
  const std::array rights{aligned_rows(call, joined.rights[0]),
                          aligned_rows(call, joined.rights[1])};
  Tensor sums = take_contiguous(call, cut.sums_shape(), DType::f32);
  if (call.arena.measuring()) return sums;

  Gpu& gpu = gpu_of(call);
  const OuterTiling& tiling = cut.tiling;
  const auto map_of = [&](const Tensor& matrix, int sharers) {
    const auto rows = static_cast<int>(kStripBytes / kStripColumns / joined.element_bytes());
    return gpu.map_panels(view_of(matrix), {1, joined.rows(), matrix.size(1)}, rows / sharers);
  };
  const OuterArguments arguments{
      .left = map_of(joined.left, 1),
      .rights = {map_of(rights[0], tiling.blocks), map_of(rights[1], tiling.blocks)},
      .sums = view_of(sums),
      .first_right_strips = joined.strips(0),
      .left_tiles = cut.left_tiles,
      .rows = static_cast<int>(joined.rows())};
  const DType dtype = joined.left.dtype();
  gpu.launch(gpu.kernel({kOuterFamily, static_cast<int>(dtype), tiling.left_strips,
                         tiling.right_strips, tiling.blocks},
                        [&] { return outer_source(dtype, tiling); }),
             {.blocks = int64_t{cut.left_tiles} * cut.right_tiles,
              .blocks_y = cut.parts,
              .threads = tiling.threads(),
              .shared_bytes = tiling.slots * (tiling.slot_bytes() + 2 * kMbarrierBytes),
              .cluster = tiling.blocks},
             &arguments, call.stream);
  return sums;
}

}  // namespace

bool try_outer_products(Call& call, std::span<const Gemm> gemms) {
  const GpuLimits& limits = gpu_of(call).limits();
  const bool is_half = size_of(gemms[0].a.dtype()) == 2;
  if (!limits.has_wgmma || !(is_half || uses_tf32(call))) return false;
  const std::optional<Joined> joined = join(gemms);
  if (!joined) return false;
  Cut best;
  for (const auto& [tiling, rates] : kTilings) {
    const Cut cut = cut_with(tiling, *joined, limits, rates.of(joined->left));
    if (cut.clocks < best.clocks) best = cut;
  }
  double apart = 0;
  for (const Gemm& gemm : gemms) apart += library_clocks(gemm, limits);
  if (best.clocks >= apart) return false;

  const Arena::Scope scope(call.arena);
  const Tensor sums = multiply(call, *joined, best);
  for (const Gemm& gemm : gemms) {
    const int64_t top = joined->top_of(gemm), left = joined->left_of(gemm);
    sum_parts(call, sums.slice(1, top, top + gemm.c.size(0)).slice(2, left, left + gemm.c.size(1)),
              gemm.c, gemm.beta);
  }
  return true;
}

}  // namespace rondo::cuda
