#pragma once

#include <memory>

#include "rondo/layer.h"
#include "rondo/program.h"

namespace rondo {

struct OwnSizes {
  std::vector<int64_t> widths{};  ///< Of one head.
  int64_t input = 0;              ///< The width of x, if the program projects it.
  int64_t heads = 1;              ///< Copies of the cell that run side by side, each on its units.
};

/// What both passes of a call have in common.
struct OwnCall {
  int64_t steps = 0;
  int64_t batch = 0;
  DType dtype = DType::f32;
  Device device{};
  bool reverse = false;
  bool masked = false;  ///< The forward pass has lengths.
  bool tf32 = false;
  std::vector<float> numbers{};
  Stream stream{};
  int threads = 0;
  WorkspaceAllocator workspace{};
  PlanChoice plan{};
};

/// What a step reads, or the gradients of that, in the order of the program's indices. x and the
/// matrices have the call's type; the others have that type or f32.
struct OwnOperands {
  Tensor x{};                       ///< [steps, batch, input]
  std::vector<Tensor> matrices{};   ///< [heads, gates * width, the operand's width]
  std::vector<Tensor> constants{};  ///< [heads, gates, width]
  std::vector<Tensor> inputs{};     ///< [steps, batch, heads * width], or [steps, batch, 1]
  std::vector<Tensor> states{};     ///< [batch, heads * width], the first ones
};

/// What a call returns, or the gradients of that. The first output has the call's type; the others
/// have that type or f32.
struct OwnResults {
  std::vector<Tensor> states{};   ///< [batch, heads * width], the final ones
  std::vector<Tensor> outputs{};  ///< [steps, batch, heads * width]
};

/// A program with its sizes, ready to run on any device. Any number of threads may share one.
class OwnCell {
 public:
  /// Throws `Error` if the program is malformed, or past a limit of the kernels.
  OwnCell(const Program& program, const OwnSizes& sizes);

  int64_t tape_bytes(const OwnCall& call) const;
  /// Writes `results`, and `tape` unless it is absent. Past a length, the state is kept and the
  /// outputs are 0. `lengths` is [batch], as in `ForwardOptions`.
  void forward(const OwnCall& call, const OwnOperands& operands, const Tensor& lengths,
               const OwnResults& results, const Tensor& tape = {}) const;
  /// Absent `dresults` stand for zeros, and absent `gradients` are not computed. The first states
  /// of `operands` are not read.
  void backward(const OwnCall& call, const OwnOperands& operands, const Tensor& tape,
                const OwnResults& dresults, const OwnOperands& gradients) const;

  /// One line for each stage of a step, and one for the tape.
  std::vector<std::string> describe() const;
  /// As `rondo::plans` and `rondo::compile` do for a workload.
  std::vector<Plan> plans(const OwnCall& call, bool train) const;
  std::vector<CompiledKernel> compile(const OwnCall& call, bool train,
                                      const CompileOptions& options = {}) const;

 private:
  struct Prepared;
  std::shared_ptr<const Prepared> prepared_;
};

}  // namespace rondo
