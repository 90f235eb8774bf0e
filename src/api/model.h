// What a model holds, for its sessions and runners.
#pragma once

#include <mutex>

#include "api/passes.h"
#include "rondo/model.h"

namespace rondo {

struct Model::Frozen {
  Spec spec;
  // Where the packed form is all that is kept, the matrices are zeros without memory.
  Weights weights;
  Device device;
  DType dtype = DType::f32;
  DType weight_dtype = DType::f32;
  ModelWeights ready;
  mutable std::once_flag unpacking;
  mutable Weights unpacked;

  bool keeps_only_packed() const { return ready.frozen.memory && weight_dtype == DType::int8; }
};

}  // namespace rondo
