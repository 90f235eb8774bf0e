#include "cuda/toolbox/split_product.h"

#include "base/views.h"
#include "cuda/launch/sources.h"
#include "cuda/toolbox/library_product.h"
#include "cuda/toolbox/tensor_ops.h"
#include "stack/scratch.h"

namespace rondo::cuda {
namespace {

// Each sum stays short enough for f32, and its length fits an int.
constexpr int64_t kLongestPart = 1 << 16;
constexpr int64_t kMostParts = 1 << 15;

bool rows_are_contiguous(const Tensor& matrix) {
  return matrix.stride(1) == 1 || matrix.size(1) == 1;
}

bool is_wide(const Tensor& matrix) {
  const bool by_rows = rows_are_contiguous(matrix);
  const int64_t bytes = by_rows ? 16 : 8;
  const int64_t elements = matrix.size(by_rows ? 1 : 0) | matrix.stride(by_rows ? 0 : 1);
  return (reinterpret_cast<int64_t>(matrix.data()) | elements * 4) % bytes == 0;
}

// The parts of the depth that finish soonest, when blocks run in waves of one a multiprocessor.
int64_t count_parts(int64_t tiles, int64_t k, int multiprocessors, int64_t most) {
  const int64_t slices = ceil_div(k, kSplitSlice),
                fewest = std::min(ceil_div(k, kLongestPart), kMostParts);
  int64_t best = fewest;
  double least = 0;
  for (int64_t parts = fewest; parts == fewest || (parts <= std::min(slices / 2, most) &&
                                                   parts * tiles <= 4 * multiprocessors);
       ++parts) {
    // In the time of a slice: starting and ending a block, and adding the parts up.
    const auto waves = static_cast<double>(ceil_div(tiles * parts, multiprocessors));
    const double time =
        waves * static_cast<double>(ceil_div(slices, parts) + 3) + (parts > 1 ? 4 + 2 * waves : 0);
    if (parts == fewest || time < least) best = parts, least = time;
  }
  return best;
}

}  // namespace

bool repays_splitting(const GpuLimits& limits, double m, double k, double n) {
  return limits.architecture == 90 && m * k * n >= 1e8 && std::min({m, k, n}) >= 24;
}

bool suits_splitting(const GpuLimits& limits, const Gemm& gemm) {
  const auto size = [](const Tensor& matrix, int axis) {
    return static_cast<double>(matrix.size(axis));
  };
  return std::ranges::all_of(std::array{&gemm.a, &gemm.b, &gemm.c},
                             [](const Tensor* matrix) { return is_library_layout(*matrix); }) &&
         repays_splitting(limits, size(gemm.a, 0), size(gemm.a, 1), size(gemm.b, 1));
}

void split_product(Call& call, const Gemm& gemm, Listed listed, RowList list) {
  const bool turned = !rows_are_contiguous(gemm.c);
  const Tensor a = turned ? gemm.b.transpose() : gemm.a, b = turned ? gemm.a : gemm.b.transpose();
  const Tensor c = turned ? gemm.c.transpose() : gemm.c;
  const int64_t m = c.size(0), n = c.size(1), k = a.size(1);
  Gpu& gpu = gpu_of(call);
  const int multiprocessors = gpu.limits().multiprocessors;
  const int64_t tiles = ceil_div(m, kSplitTile) * ceil_div(n, kSplitTile);
  const int64_t fitting = call.arena.room() / (m * n * size_of(DType::f32));
  const int64_t each =
      round_up(ceil_div(k, count_parts(tiles, k, multiprocessors, fitting)), kSplitSlice);
  const int64_t parts = ceil_div(k, each);
  const Arena::Scope scope(call.arena);
  auto* scratch = call.arena.take<float>(parts > 1 ? parts * m * n : 0);
  if (call.arena.measuring()) return;

  const Tensor sums =
      parts == 1 ? c.unsqueeze(0) : Tensor::wrap(scratch, {parts, m, n}, DType::f32, call.device);
  const SplitArguments arguments{view_of(a),
                                 view_of(b),
                                 view_of(sums),
                                 m,
                                 n,
                                 k,
                                 static_cast<int>(each),
                                 static_cast<float>(gemm.alpha),
                                 parts == 1 ? static_cast<float>(gemm.beta) : 0,
                                 list};
  const SplitLayout layout{rows_are_contiguous(a), is_wide(a), rows_are_contiguous(b), is_wide(b),
                           is_wide(sums.select(0, 0))};
  gpu.launch(gpu.kernel({kSplitFamily, layout[0], layout[1], layout[2], layout[3], layout[4],
                         static_cast<int>(listed)},
                        [&] { return split_source(layout, listed); }),
             {.blocks = tiles,
              .blocks_y = static_cast<int>(parts),
              .threads = kSplitThreads,
              .shared_bytes = kSplitSharedBytes},
             &arguments, call.stream);
  if (parts > 1) sum_parts(call, {sums, c, gemm.beta});
}

}  // namespace rondo::cuda
