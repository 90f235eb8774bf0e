#pragma once

#include <memory>
#include <optional>

#include "rondo/layer.h"

namespace rondo {

struct ModelOptions {
  std::optional<DType> dtype{};  ///< Of inputs and outputs. Default: the weights' (f32 for f64).
  /// Rounds the matrices, which then take less memory and less time on a CPU: to f16, bf16 or int8
  /// under f32 activations there, and to int8 under f32 or f16 on a GPU.
  std::optional<DType> weight_dtype{};
  bool tf32 = false;
};

struct SessionOptions {
  int64_t batch = 1;
  int64_t max_steps = 64;  ///< Sizes the workspace. A longer one-way call runs in pieces.
  int threads = 1;
  Stream stream{};
};

/// The memory of one call of a `Runner`. All of it is contiguous and on the model's device.
struct RunBuffers {
  const void* x = nullptr;  ///< [steps, batch, input], of the model's type
  void* y = nullptr;        ///< [steps, batch, output_width], of the model's type
  /// The first and the final state, [layers * directions, batch, width]. A null `h0` or `c0` stands
  /// for zeros, and a null `h` or `c` is not written. `h` may be `h0`, and `c` may be `c0`.
  const float* h0 = nullptr;
  const float* c0 = nullptr;
  float* h = nullptr;
  float* c = nullptr;
  void* scratch = nullptr;  ///< `scratch_bytes()` with any alignment and any contents
  /// Counting a stream's calls here lets a CPU reuse its cache better. It never changes a result.
  int64_t calls_before = 0;
};

/// A model's plan for one batch size, for callers that keep the state and the scratch themselves.
/// It never changes, so any number of threads may run it at once. It keeps the weights alive.
class Runner {
 public:
  int64_t scratch_bytes() const;
  /// Runs from 1 to `max_steps` steps, as cheaply as `Session::run`. Returns false if it cannot,
  /// as for the AUGRU cells, which need attention.
  bool run(const RunBuffers& buffers, int64_t steps) const noexcept;

 private:
  friend class Model;
  friend class Session;
  struct Prepared;
  explicit Runner(std::shared_ptr<const Prepared> prepared);
  std::shared_ptr<const Prepared> prepared_;
};

/// The state and workspace of one batch of streams. One thread at a time may use it.
class Session {
 public:
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  /// Continues from the state: `x` is [steps, batch, input] and `y` [steps, batch, output_width];
  /// for one step both may leave out the first axis. It allocates nothing, and on one CPU thread
  /// takes no lock and makes no system call. `attention` is [steps, batch], for AUGRU.
  void run(const Tensor& x, const Tensor& y, const Tensor& attention = {});
  /// The same on contiguous memory of the model's type and device. Returns false if it cannot run.
  bool run(const void* x, void* y, int64_t steps) noexcept;

  /// The live state, f32, [layers * directions, batch, width], to read or to write in place.
  const Tensor& h() const;
  const Tensor& c() const;  ///< Absent unless the cell is an LSTM.
  /// Copies the state in; an absent tensor leaves its part as it is.
  void set_state(const Tensor& h, const Tensor& c = {});
  /// Zeroes the state of every sequence, or of one.
  void reset();
  void reset(int64_t sequence);

 private:
  friend class Model;
  struct State;
  explicit Session(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

/// Layers with frozen, packed weights. Copies share them, and any number of threads may share one.
class Model {
 public:
  /// Copies `weights`, from any device and floating type.
  Model(const Spec& spec, Weights weights, Device device = {}, const ModelOptions& options = {});

  const Spec& spec() const;
  /// To read, not to write. An int8 model unpacks them at the first call, and then keeps them.
  const Weights& weights() const;
  Device device() const;
  DType dtype() const;
  DType weight_dtype() const;

  /// A session at zero state. It keeps the weights alive.
  Session session(const SessionOptions& options = {}) const;
  Runner runner(const SessionOptions& options = {}) const;
  /// `rondo::forward` and `rondo::forward_into` on these weights.
  Output forward(const Tensor& x, const ForwardOptions& options = {}) const;
  void forward_into(const Tensor& x, Output& out, const ForwardOptions& options = {}) const;

 private:
  friend class Runner;
  friend class Session;
  struct Frozen;
  std::shared_ptr<const Frozen> frozen_;
};

}  // namespace rondo
