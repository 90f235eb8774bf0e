// The tensor operations that a device provides. Arguments are already validated, and all lie on
// that device.
#pragma once

#include <memory>
#include <span>

#include "base/map_op.h"
#include "rondo/tensor.h"
#include "stack/arena.h"
#include "stack/step_flags.h"

namespace rondo {

class Toolbox;

// Where and how one call runs. While `arena` measures, operations take their scratch and do nothing
// else.
struct Call {
  Toolbox& toolbox;
  Device device;
  Stream stream{};
  int threads = 0;
  int cpu_target = 0;  // Fixed for the call, whatever another thread chooses meanwhile.
  bool tf32 = false;
  bool bf16 = false;  // Large products may round their operands to it.
  Arena arena{};
};

// `a` and `b`, where present, have the shape of `out`.
struct Map {
  MapOp op = MapOp::copy;
  Tensor out{};
  Tensor a{};
  Tensor b{};
  double p = 0;
  double q = 0;
  double r = 0;
  RandomSource random{};
};

// c [m, n] = alpha * a [m, k] * b [k, n] + beta * c, with no size 0.
struct Gemm {
  Tensor a;
  Tensor b;
  Tensor c;
  double alpha = 1;
  double beta = 0;
  // Step flags for `a`'s rows [m] or its columns [k], if those that are not active are all zeros. A
  // device may then leave them out. Such a product has an `alpha` of 1 and a `beta` of 0 or 1.
  Tensor row_flags{};
  Tensor column_flags{};
};

// Sets out [n] to the sum of the rows of in [m, n], or adds that sum. The order is fixed.
struct RowSum {
  Tensor in;
  Tensor out;
  bool accumulate = false;
};

class Toolbox {
 public:
  virtual ~Toolbox() = default;

  virtual std::shared_ptr<void> allocate(int64_t bytes, std::optional<Stream> stream) = 0;
  // These copy contiguous bytes from or to the host, whose memory is free for reuse on return.
  virtual void upload(const Call& call, const void* host, void* device, int64_t bytes) = 0;
  virtual void download(const Call& call, const void* device, void* host, int64_t bytes) = 0;

  virtual void map(Call& call, const Map& map) = 0;
  virtual void gemm(Call& call, const Gemm& gemm) = 0;
  // Some products with an `alpha` of 1, whose left factors may be rows of one matrix.
  virtual void gemms(Call& call, std::span<const Gemm> gemms) {
    for (const Gemm& each : gemms) gemm(call, each);
  }
  // Some products with one `c` and the same `row_flags`. The first sets it, and the others add.
  virtual void sum_of_gemms(Call& call, std::span<const Gemm> terms) {
    for (const Gemm& each : terms) gemm(call, each);
  }
  // No sum reads another's result.
  virtual void sum_rows(Call& call, std::span<const RowSum> sums) = 0;
  virtual void make_flags(Call& call, const FlagSources& sources, const Tensor& flags) = 0;
};

}  // namespace rondo
