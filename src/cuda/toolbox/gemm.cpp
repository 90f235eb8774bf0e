// Brings a matrix product into a form that the library runs at full speed.
#include "cuda/toolbox/library_product.h"
#include "cuda/toolbox/split_product.h"
#include "cuda/toolbox/tensor_ops.h"
#include "stack/scratch.h"

namespace rondo::cuda {
namespace {

// Below this many multiplications, copies would cost more than aligned kernels gain.
constexpr double kWorthAligning = 4e8;

bool by_columns(const Tensor& matrix) { return matrix.stride(1) != 1 && matrix.stride(0) == 1; }

bool is_aligned(const Tensor& matrix) {
  return is_library_layout(matrix) &&
         has_aligned_rows(by_columns(matrix) ? matrix.transpose() : matrix);
}

// Room for `like`, padded, and contiguous along the same axis.
Tensor take_like(Call& call, const Tensor& like, int64_t rows, int64_t columns) {
  return by_columns(like) ? take_rows(call, {columns, rows}, like.dtype()).transpose()
                          : take_rows(call, {rows, columns}, like.dtype());
}

Tensor copied(Call& call, const Tensor& matrix, int64_t rows, int64_t columns) {
  Tensor copy = take_like(call, matrix, rows, columns);
  map(call, {.out = copy, .a = matrix});
  return copy;
}

// Parts whose length is a multiple of this keep their rows aligned.
int64_t grain_of(const Gemm& gemm) {
  return by_columns(gemm.a) && !by_columns(gemm.b) ? 1 : 16 / size_of(gemm.a.dtype());
}

// A weight gradient is a small matrix summed over very many rows. Cut into a batch of shorter sums,
// it fills the GPU, and its rounding error stops growing with their number.
int64_t count_parts(const Gemm& gemm, int multiprocessors, int64_t room_bytes) {
  const int64_t k = gemm.a.size(1);
  const DType dtype = gemm.a.dtype();
  // The library splits 16-bit sums of middling length well by itself.
  if (k < (dtype == DType::f32 ? 2048 : 16384) || dtype == DType::f64) return 1;
  const int64_t tiles = ceil_div(gemm.c.size(0), 128) * ceil_div(gemm.c.size(1), 128);
  const int64_t part_bytes = gemm.c.size(0) * round_up(gemm.c.size(1), 4) * size_of(DType::f32);
  const int64_t most =
      std::min({k / 256, 2 * multiprocessors / tiles, room_bytes / part_bytes - 1});
  // The best count fills its waves of tiles. Costs are shares of one tile's whole sum, and a
  // remainder's own launch takes as long as about 2000 bytes of that.
  const double launch = 2000. / static_cast<double>(k * size_of(dtype));
  const auto cost = [&](int64_t parts) {
    const auto waves = static_cast<double>(ceil_div(parts * tiles, multiprocessors));
    const double share = (waves + 0.1 * (waves - 1)) / static_cast<double>(parts);
    return parts == 1 ? 0.9 * share : share + (k % (parts * grain_of(gemm)) == 0 ? 0 : launch);
  };
  int64_t best = 1;
  for (int64_t parts = 2; parts <= most; ++parts) {
    if (cost(parts) < cost(best)) best = parts;
  }
  return best;
}

// The terms that do not fill a part go into a last, shorter one, so any count of rows can be cut.
void product_in_parts(Call& call, const Gemm& gemm, int64_t parts) {
  const Arena::Scope scope(call.arena);
  const int64_t k = gemm.a.size(1);
  const int64_t grain = grain_of(gemm);
  const int64_t each = k / (parts * grain) * grain;
  const int64_t even = parts * each;
  const Tensor sums =
      take_rows(call, {parts + (even < k ? 1 : 0), gemm.c.size(0), gemm.c.size(1)}, DType::f32);
  const auto cut = [&](const Tensor& matrix, int axis) {
    const Tensor part = matrix.slice(axis, 0, each);
    return Tensor::wrap(part.data(), {parts, part.size(0), part.size(1)}, part.dtype(),
                        part.device(),
                        {each * matrix.stride(axis), part.stride(0), part.stride(1)});
  };
  library_product(call, {cut(gemm.a, 1), cut(gemm.b, 0), sums.slice(0, 0, parts), gemm.alpha});
  if (even < k) {
    library_product(call, {gemm.a.slice(1, even, k), gemm.b.slice(0, even, k),
                           sums.select(0, parts), gemm.alpha});
  }
  sum_parts(call, {sums, gemm.c, gemm.beta});
}

}  // namespace

void product(Call& call, const Gemm& gemm) {
  const GpuLimits& limits = gpu_of(call).limits();
  if (is_exact_f32(call, gemm.a) && suits_splitting(limits, gemm)) return split_product(call, gemm);
  const int64_t parts = count_parts(gemm, limits.multiprocessors, call.arena.room());
  parts > 1 ? product_in_parts(call, gemm, parts) : library_product(call, gemm);
}

Tensor library_matrix(Call& call, const Tensor& matrix, int64_t rows, int64_t columns) {
  const bool fits = matrix.shape() == Dims{rows, columns} && is_aligned(matrix);
  return fits ? matrix : copied(call, matrix, rows, columns);
}

void gemm(Call& call, const Gemm& gemm) {
  const Arena::Scope scope(call.arena);
  const Tensor &a = gemm.a, &b = gemm.b, &c = gemm.c;
  int64_t m = c.size(0), n = c.size(1), k = a.size(1);
  const bool tensor_cores = size_of(a.dtype()) == 2 || (uses_tf32(call) && a.dtype() == DType::f32);
  const bool aligns =
      tensor_cores && static_cast<double>(m * n) * static_cast<double>(k) >= kWorthAligning;
  if (aligns) {
    const int multiple = row_alignment(a.dtype(), call.device);
    const auto pad = [&](int64_t& size) { size = round_up(size, multiple); };
    pad(by_columns(a) ? m : k);
    pad(by_columns(b) ? k : n);
    pad(by_columns(c) ? m : n);
  }
  const auto readable = [&](const Tensor& matrix, int64_t rows, int64_t columns) {
    if (aligns) return library_matrix(call, matrix, rows, columns);
    return is_library_layout(matrix) ? matrix : copied(call, matrix, rows, columns);
  };
  const Tensor left = readable(a, m, k), right = readable(b, k, n);
  if (aligns ? c.shape() == Dims{m, n} && is_aligned(c) : is_library_layout(c)) {
    return product(call, {left, right, c, gemm.alpha, gemm.beta});
  }
  const Tensor result = gemm.beta == 0 ? take_like(call, c, m, n) : copied(call, c, m, n);
  product(call, {left, right, result, gemm.alpha, gemm.beta});
  map(call, {.out = c, .a = result.slice(0, 0, c.size(0)).slice(1, 0, c.size(1))});
}

}  // namespace rondo::cuda
