#include "cuda/toolbox/library_product.h"

#include "cuda/plan/cost_model.h"
#include "cuda/toolbox/tensor_ops.h"

namespace rondo::cuda {
namespace {

// cuBLASLt's numbers for them.
enum Compute : int { kComputeF32 = 68, kComputeF64 = 70, kComputeTf32 = 77 };
enum Attribute : int {
  kTransposeA = 3,
  kTransposeB = 4,
  kBatchCount = 5,
  kBatchStride = 6,
  kMostWorkspace = 1,
  kReductionSchemes = 3,
  kAlignmentOfA = 5,  // Then of b, c and d.
};
constexpr uint32_t kReduceInComputeType = 2;

int library_type(DType dtype) {
  constexpr int kTypes[] = {0, 2, 14, 1};
  return kTypes[static_cast<int>(dtype)];
}

void check_library(Status status, const char* what) {
  constexpr Status kOutOfMemory = 3;
  if (status == kOutOfMemory) fail("out of GPU memory: cuBLASLt could not {}", what);
  if (status != 0) fail("cuda: cuBLASLt could not {} (status {})", what, status);
}

bool has_contiguous(const Tensor& matrix, int along, int across) {
  return (matrix.stride(along) == 1 || matrix.size(along) == 1) &&
         (matrix.size(across) == 1 || matrix.stride(across) >= matrix.size(along));
}

// A matrix as the library stores it: by columns.
struct Stored {
  int64_t rows, columns, pitch, batch_stride;
  int type;
  uint32_t alignment;
  int32_t transposed;

  auto operator<=>(const Stored&) const = default;
};

Stored stored(const Tensor& matrix) {
  const bool transposed = !has_contiguous(matrix, -2, -1);
  const int along = transposed ? -1 : -2, across = transposed ? -2 : -1;
  const int64_t element = size_of(matrix.dtype());
  const int64_t pitch =
      matrix.size(across) == 1 ? round_up(matrix.size(along), 16 / element) : matrix.stride(across);
  const int64_t batch_stride = matrix.rank() == 3 ? matrix.stride(0) : 0;
  const int64_t bits =
      reinterpret_cast<int64_t>(matrix.data()) | (pitch | batch_stride) * element | 16;
  return {matrix.size(along), matrix.size(across),          pitch,
          batch_stride,       library_type(matrix.dtype()), static_cast<uint32_t>(bits & -bits),
          transposed ? 1 : 0};
}

struct Shape {
  int device;
  std::array<Stored, 3> matrices;
  int32_t batch;
  Compute compute;
  uint64_t workspace_bytes;

  auto operator<=>(const Shape&) const = default;
};

using Owned = std::shared_ptr<void>;

struct Algorithm {
  Handle library;
  Owned operation;
  std::array<Owned, 3> layouts;
  MatmulHeuristic heuristic{};
};

Handle library_of(int device) {
  static auto* handles = new Memo<int, Handle>;
  return *handles->get(device, [] {
    Handle handle = nullptr;
    check_library(blas().cublasLtCreate(&handle), "start");
    return handle;
  });
}

template <class Set, class Value>
void set(Set setter, const Owned& target, int attribute, Value value) {
  check_library(setter(target.get(), attribute, &value, sizeof(value)), "describe a product");
}

Algorithm find_algorithm(const Shape& shape) {
  const Blas& api = blas();
  const Gpu::SetUp set_up(Gpu::get(shape.device));
  Algorithm found{library_of(shape.device), {}, {}};
  Handle made = nullptr;
  const int scalar = library_type(shape.compute == kComputeF64 ? DType::f64 : DType::f32);
  check_library(api.cublasLtMatmulDescCreate(&made, shape.compute, scalar), "describe a product");
  found.operation = Owned(made, api.cublasLtMatmulDescDestroy);
  set(api.cublasLtMatmulDescSetAttribute, found.operation, kTransposeA,
      shape.matrices[0].transposed);
  set(api.cublasLtMatmulDescSetAttribute, found.operation, kTransposeB,
      shape.matrices[1].transposed);
  check_library(api.cublasLtMatmulPreferenceCreate(&made), "describe a product");
  const Owned preference(made, api.cublasLtMatmulPreferenceDestroy);
  const auto prefer = api.cublasLtMatmulPreferenceSetAttribute;
  set(prefer, preference, kMostWorkspace, shape.workspace_bytes);
  // The other schemes add in 16 bits, or in an order that varies.
  set(prefer, preference, kReductionSchemes, kReduceInComputeType);
  for (int i = 0; i < 4; ++i) {
    set(prefer, preference, kAlignmentOfA + i, shape.matrices[std::min(i, 2)].alignment);
  }
  for (size_t i = 0; i < 3; ++i) {
    const Stored& matrix = shape.matrices[i];
    check_library(api.cublasLtMatrixLayoutCreate(&made, matrix.type, matrix.rows, matrix.columns,
                                                 matrix.pitch),
                  "describe a matrix");
    found.layouts[i] = Owned(made, api.cublasLtMatrixLayoutDestroy);
    if (shape.batch == 1) continue;
    set(api.cublasLtMatrixLayoutSetAttribute, found.layouts[i], kBatchCount, shape.batch);
    set(api.cublasLtMatrixLayoutSetAttribute, found.layouts[i], kBatchStride, matrix.batch_stride);
  }
  int count = 0;
  const auto& [a, b, c] = found.layouts;
  check_library(api.cublasLtMatmulAlgoGetHeuristic(found.library, found.operation.get(), a.get(),
                                                   b.get(), c.get(), c.get(), preference.get(), 1,
                                                   &found.heuristic, &count),
                "choose a kernel");
  if (count == 0) {
    fail("cuda: cuBLASLt has no kernel for a product of {} by {}", shape.matrices[2].rows,
         shape.matrices[2].columns);
  }
  return found;
}

}  // namespace

bool is_library_layout(const Tensor& matrix) {
  return has_contiguous(matrix, -1, -2) || has_contiguous(matrix, -2, -1);
}

double library_clocks(const Call& call, std::span<const Gemm> gemms) {
  // The multiplications of one multiprocessor in a clock, and a call's own time, on an H100.
  constexpr double kHalfRate = 1300, kTf32Rate = 430, kF32Rate = 260, kCallClocks = 15000;
  const GpuLimits& limits = gpu_of(call).limits();
  double clocks = 0;
  for (const Gemm& gemm : gemms) {
    const auto m = static_cast<double>(gemm.c.size(0)), n = static_cast<double>(gemm.c.size(1)),
               k = static_cast<double>(gemm.a.size(1));
    const auto bytes = static_cast<double>(size_of(gemm.a.dtype()));
    const double rate = bytes == 2 ? kHalfRate : uses_tf32(call) ? kTf32Rate : kF32Rate;
    clocks += kCallClocks + std::max(m * n * k / rate / limits.multiprocessors,
                                     memory_clocks(limits, ((m + n) * k + m * n) * bytes));
  }
  return clocks;
}

void library_product(Call& call, const Gemm& gemm) {
  // The library's c is stored by columns; otherwise c^T = b^T a^T is.
  const bool turned = !has_contiguous(gemm.c, -2, -1);
  const Tensor a = turned ? gemm.b.transpose() : gemm.a, b = turned ? gemm.a.transpose() : gemm.b;
  const Tensor c = turned ? gemm.c.transpose() : gemm.c;
  // Room for the parts of a long sum, which is split if the result is small.
  const bool may_split = c.rank() == 2 && c.elements() < (1 << 18);
  const int64_t workspace_bytes =
      a.size(-1) < 256
          ? 0
          : std::min(call.arena.room(), (1 << 16) + (may_split ? c.elements() * 32 : 0));
  const Arena::Scope scope(call.arena);
  void* workspace = call.arena.take(workspace_bytes);
  if (call.arena.measuring() || gpu_of(call).is_stand_in()) return;

  const bool wide = a.dtype() == DType::f64;
  const Shape shape{call.device.index,
                    {stored(a), stored(b), stored(c)},
                    static_cast<int32_t>(c.rank() == 3 ? c.size(0) : 1),
                    wide                                         ? kComputeF64
                    : uses_tf32(call) && a.dtype() == DType::f32 ? kComputeTf32
                                                                 : kComputeF32,
                    static_cast<uint64_t>(workspace_bytes)};
  static auto* algorithms = new Memo<Shape, Algorithm>;
  const auto found = algorithms->get(shape, [&] { return find_algorithm(shape); });
  const auto alpha = static_cast<float>(gemm.alpha), beta = static_cast<float>(gemm.beta);
  const Gpu::Scope current(gpu_of(call));
  check_library(
      blas().cublasLtMatmul(
          found->library, found->operation.get(),
          wide ? static_cast<const void*>(&gemm.alpha) : &alpha, a.data(), found->layouts[0].get(),
          b.data(), found->layouts[1].get(), wide ? static_cast<const void*>(&gemm.beta) : &beta,
          c.data(), found->layouts[2].get(), c.data(), found->layouts[2].get(),
          found->heuristic.algorithm, workspace, workspace_bytes, call.stream.handle),
      "run a product");
}

}  // namespace rondo::cuda
