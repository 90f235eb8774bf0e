#include "gpu/timer.h"

#include <chrono>
#include <vector>

namespace rondo::bench {
namespace {

Owned<cudaEvent_t> make_event() {
  cudaEvent_t event = nullptr;
  require(cudaEventCreate(&event), "cudaEventCreate");
  return {event, cudaEventDestroy};
}

}  // namespace

void require(cudaError_t status, const char* call) {
  if (status != cudaSuccess) throw Error(std::string(call) + ": " + cudaGetErrorString(status));
}

Timer::Timer(double budget_ms) : budget_ms_(budget_ms), start_(make_event()), stop_(make_event()) {
  cudaStream_t stream = nullptr;
  require(cudaStreamCreate(&stream), "cudaStreamCreate");
  stream_ = {stream, cudaStreamDestroy};
}

double Timer::once_us(const std::function<void()>& work) const {
  require(cudaDeviceSynchronize(), "before a call");
  const auto start = std::chrono::steady_clock::now();
  work();
  require(cudaDeviceSynchronize(), "after a call");
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
      .count();
}

GpuTime Timer::time(const std::function<void()>& work) const {
  return {.eager_us = median_us(work), .graph_us = graph_us(work)};
}

double Timer::median_us(const std::function<void()>& work) const {
  const auto sample_ms = [&] {
    require(cudaEventRecord(start_.get(), cuda_stream()), "cudaEventRecord");
    work();
    require(cudaEventRecord(stop_.get(), cuda_stream()), "cudaEventRecord");
    require(cudaEventSynchronize(stop_.get()), "cudaEventSynchronize");
    float ms = 0;
    require(cudaEventElapsedTime(&ms, start_.get(), stop_.get()), "cudaEventElapsedTime");
    return ms;
  };
  double warm_up_ms = 0;
  for (int i = 0; i < 3 && (i == 0 || warm_up_ms < budget_ms_ / 4); ++i) warm_up_ms += sample_ms();

  std::vector<double> samples;
  for (double spent_ms = 0; samples.size() < 3 || (samples.size() < 40 && spent_ms < budget_ms_);) {
    spent_ms += samples.emplace_back(sample_ms());
  }
  std::ranges::sort(samples);
  return samples[samples.size() / 2] * 1000;
}

double Timer::graph_us(const std::function<void()>& work) const {
  require(cudaStreamBeginCapture(cuda_stream(), cudaStreamCaptureModeRelaxed),
          "cudaStreamBeginCapture");
  bool captured = true;
  try {
    work();
  } catch (const Error&) {
    captured = false;
  }
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  captured = cudaStreamEndCapture(cuda_stream(), &graph) == cudaSuccess && captured &&
             cudaGraphInstantiate(&executable, graph, 0) == cudaSuccess;
  if (graph != nullptr) cudaGraphDestroy(graph);
  if (!captured) {
    cudaGetLastError();
    return 0;
  }
  const Owned<cudaGraphExec_t> owner(executable, cudaGraphExecDestroy);
  return median_us([&] { require(cudaGraphLaunch(executable, cuda_stream()), "cudaGraphLaunch"); });
}

}  // namespace rondo::bench
