// A layer on one of cuDNN's algorithms.
#pragma once

#include <cudnn.h>

#include <array>
#include <optional>

#include "common/layer_call.h"
#include "gpu/timer.h"

namespace rondo::bench {

/// Indexed by `cudnnRNNAlgo_t`.
inline constexpr std::array<const char*, 4> kCudnnAlgorithms{"standard", "static", "dynamic",
                                                             "small_h"};

/// cuDNN's answer that an algorithm does not serve a problem.
class CudnnRefusal : public Error {
 public:
  using Error::Error;
};

bool cudnn_has(const Spec& spec);
Owned<cudnnHandle_t> make_cudnn_handle(cudaStream_t stream);

struct CudnnLayer {
  /// The dynamic algorithm compiles its kernels here. Throws `CudnnRefusal`.
  CudnnLayer(const Owned<cudnnHandle_t>& builder, const Workload& workload,
             cudnnRNNAlgo_t algorithm);
  Owned<cudnnHandle_t> builder;
  Owned<cudnnDropoutDescriptor_t> dropout;
  Owned<cudnnRNNDescriptor_t> rnn;
};

/// The same work as `LayerCall`'s, on the same data. Each member may throw `CudnnRefusal`.
class CudnnCall {
 public:
  CudnnCall(cudnnHandle_t handle, CudnnLayer layer, const Workload& workload, const Call& inputs);

  void run();
  /// Runs once more from zeroed weight gradients, since cuDNN only ever adds to them.
  const Results& results();
  /// As the last run left them, without the weights' gradients.
  const Results& partial_results() const { return results_; }
  /// The reserve and the workspace.
  int64_t memory_bytes() const { return static_cast<int64_t>(reserve_bytes_ + workspace_bytes_); }

 private:
  /// Pairs each gate of `weights` with its place in one of cuDNN's weight spaces.
  void for_each_part(const Weights& weights, const Tensor& space,
                     const std::function<void(const Tensor& ours, const Tensor& theirs)>& visit);

  cudnnHandle_t handle_;
  CudnnLayer layer_;
  Workload workload_;
  Call inputs_;
  Results results_;
  cudnnForwardMode_t mode_;
  Owned<cudnnRNNDataDescriptor_t> x_, y_;
  Owned<cudnnTensorDescriptor_t> h_, c_;
  size_t weight_bytes_ = 0, workspace_bytes_ = 0, reserve_bytes_ = 0;
  Tensor lengths_, weights_, weight_gradients_, workspace_, reserve_;
};

}  // namespace rondo::bench
