#pragma once

#include "check/cases/placement.h"
#include "check/reference/compose.h"

namespace rondo::check {

/// A case whose inputs and outputs lie ready on its device, so that it can be run many times.
class Execution {
 public:
  enum class Workspace : uint8_t { kept, poisoned };

  /// `call` is on the host, as `make_call` gives it.
  Execution(const Case& test, const Call& call, Workspace workspace = Workspace::poisoned);
  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;

  /// Runs the forward pass, then the backward pass if the call has one. It does not wait for a GPU.
  void run(Stream stream = {});

  const Call& call() const { return call_; }
  const Results& results() const { return results_; }
  Results host_results() const;
  std::vector<std::string> overrun_outputs() const { return placement_.overrun_outputs(); }

 private:
  void allocate_output(const Case& test);
  void allocate_gradients(const Case& test);
  Passes allocating_passes();
  Passes model_passes(const Case& test);

  Placement placement_;
  Call call_;
  Results results_;
  Tensor workspace_;
  Stream stream_;
  Passes passes_;
};

}  // namespace rondo::check
