// Brings a matrix product into a form that the library runs at full speed.
#include "core/scratch.h"
#include "cuda/library_product.h"
#include "cuda/tensor_ops.h"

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

// A weight gradient is a small matrix summed over very many rows. Cut into a batch of shorter sums,
// it fills the GPU, and its rounding error stops growing with their number.
void product_in_parts(Call& call, const Gemm& gemm, int64_t parts) {
  const int64_t m = gemm.c.size(0), n = gemm.c.size(1), k = gemm.a.size(1);
  const int64_t each = round_up(k / parts, 64), whole = k / each, rest = k - whole * each;
  const Tensor sums = take_contiguous(call, {whole + (rest > 0 ? 1 : 0), m, n}, DType::f32);
  const auto cut = [&](const Tensor& matrix, int axis) {
    const Tensor part = matrix.slice(axis, 0, each);
    return Tensor::wrap(part.data(), {whole, part.size(0), part.size(1)}, part.dtype(),
                        part.device(),
                        {each * matrix.stride(axis), part.stride(0), part.stride(1)});
  };
  library_product(call, {cut(gemm.a, 1), cut(gemm.b, 0), sums.slice(0, 0, whole), gemm.alpha});
  if (rest > 0) {
    library_product(call, {gemm.a.slice(1, k - rest, k), gemm.b.slice(0, k - rest, k),
                           sums.select(0, whole), gemm.alpha});
  }
  sum_rows(call, sums.reshape({-1, m * n}), gemm.c.reshape({-1}), gemm.beta == 1);
}

void product(Call& call, const Gemm& gemm) {
  const Tensor& c = gemm.c;
  const int64_t tiles = ceil_div(c.size(0), 128) * ceil_div(c.size(1), 128);
  const int64_t parts =
      std::min(gemm.a.size(1) / 1024, gpu_of(call).limits().multiprocessors / tiles);
  const bool may_cut =
      c.is_contiguous() && c.dtype() != DType::f64 && (gemm.beta == 0 || gemm.beta == 1);
  if (may_cut && parts >= 4 && gemm.a.size(1) >= 16384) return product_in_parts(call, gemm, parts);
  library_product(call, gemm);
}

}  // namespace

Tensor library_matrix(Call& call, const Tensor& matrix, int64_t rows, int64_t columns) {
  const bool fits = matrix.shape() == Dims{rows, columns} && is_aligned(matrix);
  return fits ? matrix : copied(call, matrix, rows, columns);
}

void gemm(Call& call, const Gemm& gemm) {
  const Arena::Scope scope(call.arena);
  const Tensor &a = gemm.a, &b = gemm.b, &c = gemm.c;
  int64_t m = c.size(0), n = c.size(1), k = a.size(1);
  const bool tensor_cores = size_of(a.dtype()) == 2 || (call.tf32 && a.dtype() == DType::f32);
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
