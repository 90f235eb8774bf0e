#include "layer.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "base/per_thread.h"
#include "node.h"
#include "pool.h"

namespace rondo::ort {
namespace {

// Every node that a thread runs uses the same scratch memory, which so stays in its cache.
const Tensor& thread_scratch(int64_t bytes) {
  struct Scratch {
    Tensor memory;
  };
  Tensor& scratch = per_thread<Scratch>().memory;
  if (!scratch || scratch.bytes() < bytes) scratch = Tensor::empty({bytes}, DType::u8);
  return scratch;
}

// How long to wait for the pool's threads: a small part of the time that one thread would take, but
// enough for threads that are spinning, and no more than sleeping ones need.
std::chrono::microseconds patience_for(int64_t multiplications) {
  constexpr int64_t kMultiplicationsPerUs = 32 << 10;
  return std::chrono::microseconds(
      std::clamp<int64_t>(multiplications / kMultiplicationsPerUs / 16, 4, 500));
}

std::span<float> state_of(const Tensor& states, int64_t direction, int64_t sequence) {
  if (!states) return {};
  const int64_t hidden = states.size(2);
  return {states.data<float>() + (direction * states.size(1) + sequence) * hidden,
          static_cast<size_t>(hidden)};
}

bool is_finite(std::span<const float> values) {
  int others = 0;  // Counted, since a loop without an early exit is vectorised.
  for (const float value : values) others += !(std::abs(value) <= FLT_MAX);
  return others == 0;
}

// A copy with 0 for each NaN and infinity, and no value so large that a product would overflow.
Tensor tamed(const Tensor& tensor) {
  if (!tensor) return {};
  Tensor result = tensor.clone();
  for (float& value : std::span(result.data<float>(), result.elements())) {
    value = std::isfinite(value) ? std::clamp(value, -kLargestFactor, kLargestFactor) : 0;
  }
  return result;
}

// rondo writes each step of y as [batch, directions, hidden], and ONNX wants the first two swapped.
void put_directions_first(const Tensor& y) {
  const int64_t directions = y.size(1), batch = y.size(2), hidden = y.size(3);
  const int64_t step_size = directions * batch * hidden;
  auto* const written = static_cast<float*>(thread_scratch(step_size * size_of(y.dtype())).data());
  for (int64_t step = 0; step < y.size(0); ++step) {
    float* const rows = y.data<float>() + step * step_size;
    std::copy_n(rows, step_size, written);
    for (int64_t direction = 0; direction < directions; ++direction) {
      for (int64_t sequence = 0; sequence < batch; ++sequence) {
        std::copy_n(written + (sequence * directions + direction) * hidden, hidden,
                    rows + (direction * batch + sequence) * hidden);
      }
    }
  }
}

}  // namespace

Layer::Layer(Model model, int pool_threads)
    : model_(std::move(model)), pool_threads_(std::min(pool_threads, HostPool::kMostThreads)) {}

int64_t Layer::multiplications(int64_t steps, int64_t batch) const {
  const Spec& layer = spec();
  return steps * batch * layer.directions() * layer.gates() * layer.hidden *
         (layer.input + layer.hidden);
}

int Layer::threads_for(int64_t multiplications) const {
  // A thread with less to do than this does not repay the few microseconds of gathering.
  constexpr int64_t kLeastForAThread = 128 << 10;
  return static_cast<int>(
      std::clamp<int64_t>(multiplications / kLeastForAThread, 1, pool_threads_));
}

void Layer::run(const OrtKernelContext* context, const NodeCall& call) {
  const int64_t steps = call.x.size(0), batch = call.x.size(1);
  const int64_t directions = spec().directions(), hidden = spec().hidden;
  if (batch == 0) return;
  const Dims joined{steps, batch, directions * hidden};
  Output out{.y = call.y ? Tensor::wrap(call.y.data(), joined, DType::f32) : Tensor::empty(joined),
             .h = call.h ? call.h : Tensor::empty({directions, batch, hidden}),
             .c = call.c};
  if (steps > 0) forward(context, call, out);

  for (int64_t sequence = 0; sequence < batch; ++sequence) {
    const bool is_empty = (call.lengths ? call.lengths.data<int32_t>()[sequence] : steps) == 0;
    for (int64_t direction = 0; direction < directions; ++direction) {
      if (is_empty) {
        std::ranges::fill(state_of(out.h, direction, sequence), 0.0F);
        std::ranges::fill(state_of(out.c, direction, sequence), 0.0F);
      } else if (!is_finite(state_of(out.h, direction, sequence))) {
        // A NaN at any step stays in the state, so the final h is all that needs a look.
        run_again_finite(call, out, sequence);
      }
    }
  }
  if (call.y && directions > 1 && batch > 1) put_directions_first(call.y);
}

void Layer::forward(const OrtKernelContext* context, const NodeCall& call, Output& out) {
  const int64_t steps = call.x.size(0), batch = call.x.size(1);
  const int64_t work = multiplications(steps, batch);
  const int threads = threads_for(work);
  const HostPool pool(context, patience_for(work));
  // A runner takes no lengths.
  const Runner* const runner =
      call.lengths
          ? nullptr
          : runners_.find_or_make(model_, {.batch = batch, .max_steps = steps, .threads = threads});
  if (runner == nullptr) {
    return model_.forward_into(call.x, out,
                               {.h0 = call.h0,
                                .c0 = call.c0,
                                .lengths = call.lengths,
                                .threads = threads,
                                .workspace = thread_scratch});
  }
  const auto floats = [](const Tensor& tensor) { return static_cast<float*>(tensor.data()); };
  const RunBuffers buffers{.x = call.x.data(),
                           .y = out.y.data(),
                           .h0 = floats(call.h0),
                           .c0 = floats(call.c0),
                           .h = floats(out.h),
                           .c = floats(out.c),
                           .scratch = thread_scratch(runner->scratch_bytes()).data(),
                           .calls_before = calls_.fetch_add(1, std::memory_order_relaxed)};
  if (!runner->run(buffers, steps)) throw Error("rondo could not run the node; Y must not be X");
}

// rondo passes a NaN on for ever, while the host's activations turn it into a number. Users rely on
// that for a stream to outlive one bad sample.
void Layer::run_again_finite(const NodeCall& call, const Output& out, int64_t sequence) const {
  const auto own = [&](const Tensor& tensor, int batch_axis = 1) {
    return tensor ? tensor.slice(batch_axis, sequence, sequence + 1) : Tensor{};
  };
  Output own_out{.y = own(out.y), .h = own(out.h), .c = own(out.c)};
  model_.forward_into(tamed(own(call.x)), own_out,
                      {.h0 = tamed(own(call.h0)),
                       .c0 = tamed(own(call.c0)),
                       .lengths = own(call.lengths, 0),
                       .threads = 1});
}

}  // namespace rondo::ort
