// The one routine that times both rondo and its peers on a GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>
#include <type_traits>

#include "rondo/tensor.h"

namespace rondo::bench {

void require(cudaError_t status, const char* call);

/// A CUDA or cuDNN handle, with the function that destroys it.
template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

struct GpuTime {
  double eager_us = 0;
  double graph_us = 0;  ///< 0 where the call cannot be captured.
  double best_us() const { return graph_us > 0 ? std::min(eager_us, graph_us) : eager_us; }
};

class Timer {
 public:
  /// A measurement takes up to 40 samples, and stops at 3 once `budget_ms` is spent.
  explicit Timer(double budget_ms);

  cudaStream_t cuda_stream() const { return stream_.get(); }
  Stream stream() const { return {stream_.get()}; }

  /// One call on the host's clock, with the wait for it.
  double once_us(const std::function<void()>& work) const;
  /// The median of calls that are each timed alone between two events: as they are, and as a graph.
  GpuTime time(const std::function<void()>& work) const;

 private:
  double median_us(const std::function<void()>& work) const;
  double graph_us(const std::function<void()>& work) const;

  double budget_ms_;
  Owned<cudaStream_t> stream_;
  Owned<cudaEvent_t> start_;
  Owned<cudaEvent_t> stop_;
};

}  // namespace rondo::bench
