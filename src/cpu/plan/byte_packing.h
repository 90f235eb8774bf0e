// Packs a forward matrix as int8, in the layout of cpu/kernels/bytes.h, and back.
#pragma once

#include "cpu/plan/packing.h"

namespace rondo::cpu {

// `packed` is zeroed. `matrix` is [gates * units, depth].
void pack_bytes(const Kernels& kernels, const MatrixLayout& layout, const View& matrix,
                char* packed);
void unpack_bytes(const Kernels& kernels, const MatrixLayout& layout, const char* packed,
                  const View& matrix);

}  // namespace rondo::cpu
