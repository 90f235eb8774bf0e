#include "cuda/toolbox/listed_product.h"

#include "base/views.h"
#include "cuda/launch/sources.h"
#include "cuda/toolbox/split_product.h"
#include "cuda/toolbox/strip_ring.h"
#include "cuda/toolbox/tensor_ops.h"
#include "stack/scratch.h"

namespace rondo::cuda {
namespace {

constexpr int kTileRows = kListedLeftStrips * kStripColumns;
constexpr int kMostRightStrips = 4;  // More would not fit the registers.

int64_t column_tiles(const Tensor& c) {
  return ceil_div(c.size(1), kMostRightStrips * kStripColumns);
}
int64_t count_tiles(const Tensor& c) { return ceil_div(c.size(0), kTileRows) * column_tiles(c); }

StripTiling tiling_for(const Tensor& c, const GpuLimits& limits) {
  const int64_t strips = ceil_div(c.size(1), column_tiles(c) * kStripColumns);
  StripTiling tiling{kListedLeftStrips, static_cast<int>(strips)};
  tiling.slots = slots_within(limits.shared_bytes - kListedTurningBytes, tiling);
  return tiling;
}

// The rows of `out` are whole vectors.
void multiply(Call& call, std::span<const Gemm> terms, const Tensor& out, RowList list) {
  Gpu& gpu = gpu_of(call);
  const StripTiling tiling = tiling_for(out, gpu.limits());
  ListedArguments arguments;
  arguments.out = bytes_of_matrix(out);
  arguments.list = list;
  arguments.rows = static_cast<int>(out.size(0));
  for (const Gemm& term : terms) {
    const int index = arguments.terms++;
    const Tensor left = aligned_rows(call, term.a);
    const Tensor weights = listed_weights(call, term.b).transpose();
    if (call.arena.measuring()) continue;
    arguments.lefts[index] = bytes_of_matrix(left);
    arguments.left_maps[index] = map_of_matrix(call, left, kTileRows);
    arguments.weight_maps[index] =
        map_of_matrix(call, weights, tiling.right_strips * kStripColumns);
  }
  if (call.arena.measuring()) return;
  const DType dtype = terms[0].a.dtype();
  gpu.launch(gpu.kernel({kListedFamily, static_cast<int>(dtype), static_cast<int>(out.dtype()),
                         tiling.right_strips},
                        [&] { return listed_source(dtype, out.dtype(), tiling); }),
             {.blocks = std::min<int64_t>(count_tiles(out), gpu.limits().multiprocessors),
              .threads = tiling.threads(),
              .shared_bytes = kListedTurningBytes + ring_bytes(tiling),
              .starts_early = true},
             &arguments, call.stream);
}

}  // namespace

bool suits_listing(const Call& call, std::span<const Gemm> terms) {
  const GpuLimits& limits = gpu_of(call).limits();
  const Tensor& c = terms[0].c;
  if (!can_list(call, c.size(0)) || terms.size() > kListedTerms) return false;
  for (const Gemm& term : terms) {
    if (term.a.stride(1) != 1 || c.stride(1) != 1) return false;
    if (is_exact_f32(call, term.a) && !suits_splitting(limits, term)) return false;
  }
  // However few rows are active, a product lasts as long as one tile.
  return 2 * count_tiles(c) >= 3 * limits.multiprocessors;
}

Tensor listed_weights(Call& call, const Tensor& b) {
  return is_exact_f32(call, b) ? b : aligned_rows(call, b.transpose()).transpose();
}

void listed_product(Call& call, std::span<const Gemm> terms, RowList list) {
  const Tensor& c = terms[0].c;
  if (is_exact_f32(call, terms[0].a)) {
    for (const Gemm& term : terms) split_product(call, term, Listed::rows, list);
    return;
  }
  const Arena::Scope scope(call.arena);
  const int64_t padded = round_up(c.size(1), row_alignment(c.dtype(), call.device));
  if (padded == c.size(1) && has_aligned_rows(c)) return multiply(call, terms, c, list);
  const Tensor out = take_contiguous(call, {c.size(0), padded}, c.dtype());
  multiply(call, terms, out, list);
  map(call, {.out = c, .a = out.slice(1, 0, c.size(1))});
}

bool try_listed_product(Call& call, std::span<const Gemm> terms) {
  const Tensor& flags = terms[0].row_flags;
  if (!repays_list(call, flags, terms) || !suits_listing(call, terms)) return false;
  const Arena::Scope scope(call.arena);
  listed_product(call, terms, list_of(call, flags));
  return true;
}

bool try_whole_product(Call& call, std::span<const Gemm> terms) {
  // Up to this width, memory bounds a product of 16-bit factors (H200).
  constexpr int kWidestThin = 192;
  const Gemm& first = terms[0];
  // The library is slow at TF32 weights whose depth is not contiguous. It also writes and reads the
  // result again for each term.
  const bool gains = first.a.dtype() == DType::f32
                         ? uses_tf32(call) && first.b.stride(0) != 1
                         : terms.size() > 1 && first.c.size(1) <= kWidestThin;
  if (!gains || !suits_listing(call, terms)) return false;
  listed_product(call, terms, {});
  return true;
}

}  // namespace rondo::cuda
