#pragma once

#include <functional>

#include "rondo/plan.h"
#include "rondo/random.h"
#include "rondo/spec.h"

namespace rondo {

/// Supplies a call's scratch memory, as a contiguous tensor of at least `bytes` on the call's
/// device. It is asked at most once a call. Without one, rondo allocates.
using WorkspaceAllocator = std::function<Tensor(int64_t bytes)>;

/// States have the input's type or f32. Every tensor may have any strides.
struct ForwardOptions {
  Tensor h0{};  ///< [layers * directions, batch, state_width]; zeros if absent
  Tensor c0{};  ///< [layers * directions, batch, hidden]; zeros if absent
  /// [batch], i32 or i64, in any order. Checked if on the host, clamped to [0, steps] if on the
  /// GPU.
  Tensor lengths{};
  /// [steps, batch], u8. Where it is 0, as past a length, the state is kept and the output is 0.
  Tensor mask{};
  /// [steps, batch], u8. Where it is not 0, each direction zeroes its state before that step.
  Tensor resets{};
  Tensor attention{};  ///< [steps, batch], for the AUGRU cells; every layer reads it
  bool train = false;  ///< Keep a tape for `backward`, and apply dropout.
  bool return_cells = false;
  float dropout = 0;               ///< On the output of every layer but the last.
  float recurrent_dropout = 0;     ///< On what `weight_hh` multiplies; one mask for all steps.
  Generator* generator = nullptr;  ///< Dropout takes its `next_seed()`, unless `seed` is given.
  Tensor seed{};                   ///< One i64, on the host or on the input's device.
  bool tf32 = false;               ///< Lets a GPU round the factors of f32 products to TF32.
  Stream stream{};
  int threads = 0;  ///< CPU threads at most; 0 follows `set_threads`.
  WorkspaceAllocator workspace{};
  PlanChoice plan{};
  /// [steps], i64, on the host: how many sequences each step has, longest sequences first. Tensors
  /// of steps then hold only the real rows, as a `PackedSequence` does, in the shape [rows, 1,
  /// ...].
  Tensor batch_sizes{};
};

/// The forward call that an `Output` came from.
struct TapeOrigin {
  Spec spec{};
  int64_t steps = 0;
  int64_t batch = 0;
  DType dtype = DType::f32;
  bool train = false;
};

/// What `backward` must know of the forward call, beside the tape's contents.
struct TapeInfo {
  bool masked = false;  ///< Lengths, a mask or resets were given.
  bool tf32 = false;
  float dropout = 0;
  float recurrent_dropout = 0;
  /// `backward` refuses a tape of another layer or input. Without this, it can only check the size.
  std::optional<TapeOrigin> origin{};
};

struct Output {
  Tensor y{};      ///< [steps, batch, output_width]
  Tensor h{};      ///< [layers * directions, batch, state_width], the final state
  Tensor c{};      ///< [layers * directions, batch, hidden]; LSTM only
  Tensor cells{};  ///< [steps, batch, directions * hidden], the last layer's c; 0 at skipped steps
  Tensor tape{};   ///< Contiguous, of at least `exact_tape_bytes`, aligned to 16 bytes
  Tensor attention{};  ///< The forward call's, which `backward` reads again
  TapeInfo tape_info{};
  Tensor batch_sizes{};  ///< The forward call's, which `backward` reads again
};

struct BackwardOptions {
  Tensor dh{};              ///< Gradient of `Output::h`; zeros if absent, like the next two
  Tensor dc{};              ///< Of `Output::c`
  Tensor dcells{};          ///< Of `Output::cells`
  bool input = true;        ///< `backward` returns the gradients of x and the attention,
  bool states = true;       ///< of h0 and c0,
  bool weights = true;      ///< and of the weights.
  bool accumulate = false;  ///< `backward_into` adds to the weight gradients, not overwrites.
  Stream stream{};
  int threads = 0;
  WorkspaceAllocator workspace{};
  PlanChoice plan{};
};

/// Each has the shape of what it is the gradient of, and the input's type or f32.
struct Gradients {
  Tensor x{};
  Tensor h0{};
  Tensor c0{};
  Tensor attention{};
  Weights weights{};
};

/// Runs the layers over `x` [steps, batch, input], which is f32, f16 or bf16; for batch-major data
/// pass `x.transpose(0, 1)`. The weights are read as they are now: nothing made from them is kept.
///
/// On a GPU the work is queued on the stream, and the call does not wait for it.
/// Throws `Error`, before writing anything, if a shape, type or device does not fit.
Output forward(const Spec& spec, const Weights& weights, const Tensor& x,
               const ForwardOptions& options = {});

/// Gradients from `dy`, the gradient of `out.y` (zeros if absent). `out` comes from a forward call
/// with `train` set; its `y`, `h`, `c` and `cells` are not read, and nothing is changed.
Gradients backward(const Spec& spec, const Weights& weights, const Tensor& x, const Output& out,
                   const Tensor& dy, const BackwardOptions& options = {});

/// `forward` into the caller's tensors. It needs `out.y`, and `out.tape` to train; it skips the
/// other absent ones, and sets `tape_info` and `attention`. `h` may be `h0`, and `c` may be `c0`;
/// nothing else may overlap.
void forward_into(const Spec& spec, const Weights& weights, const Tensor& x, Output& out,
                  const ForwardOptions& options = {});

/// `backward` into the caller's tensors. Absent ones are not computed; `weights` may be empty.
void backward_into(const Spec& spec, const Weights& weights, const Tensor& x, const Output& out,
                   const Tensor& dy, const Gradients& gradients,
                   const BackwardOptions& options = {});

/// The size of a call's tape. For a large batch on a GPU it may be a third of `tape_bytes`.
int64_t exact_tape_bytes(const Spec& spec, int64_t steps, int64_t batch, DType dtype, Device device,
                         bool has_recurrent_dropout);
/// A size that serves every call's tape. It is linear in `steps` and in `batch`.
int64_t tape_bytes(const Spec& spec, int64_t steps, int64_t batch, DType dtype, Device device);
/// The same for a call with `batch_sizes`, which add up to `rows` and start with `batch`.
int64_t ragged_tape_bytes(const Spec& spec, int64_t rows, int64_t batch, DType dtype,
                          Device device);

/// The factors that dropout applies for `seed`: 0, or 1 / (1 - rate).
/// The mask after `layer` is [steps, batch, output_width].
void dropout_mask(const Tensor& mask, float rate, const Tensor& seed, int64_t layer,
                  Stream stream = {});
/// The recurrent masks are [layers * directions, batch, state_width].
void recurrent_dropout_mask(const Tensor& mask, float rate, const Tensor& seed, Stream stream = {});

}  // namespace rondo
