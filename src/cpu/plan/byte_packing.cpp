#include "cpu/plan/byte_packing.h"

#include <cstring>

#include "base/quantize.h"

namespace rondo::cpu {
namespace {

// Where one row of the matrix lies, in bytes.
struct Column {
  int64_t scale;
  int64_t quad_pitch;

  Column(const Kernels& kernels, const MatrixLayout& layout, int64_t row)
      : quad_pitch(int64_t{4} * kernels.panel()) {
    const int64_t unit = row % layout.units;
    const int64_t vector = unit / kernels.lanes * layout.gates + row / layout.units;
    scale =
        vector / 2 * layout.panel_pitch + 4 * (vector % 2 * kernels.lanes + unit % kernels.lanes);
  }
  int64_t weight(int64_t k) const { return scale + (1 + k / 4) * quad_pitch + k % 4; }
};

}  // namespace

void pack_bytes(const Kernels& kernels, const MatrixLayout& layout, const View& matrix,
                char* packed) {
  std::vector<float> weights(layout.depth);
  std::vector<int8_t> values(layout.depth);
  for (int64_t row = 0; row < layout.gates * layout.units; ++row) {
    kernels.load(offset(matrix, 0, row), layout.depth, weights.data());
    const float scale = quantize_row(weights, values.data());
    const Column column(kernels, layout, row);
    std::memcpy(packed + column.scale, &scale, sizeof(scale));
    for (int64_t k = 0; k < layout.depth; ++k) {
      packed[column.weight(k)] = static_cast<char>(values[k] + kWeightOffset);
    }
  }
}

void unpack_bytes(const Kernels& kernels, const MatrixLayout& layout, const char* packed,
                  const View& matrix) {
  std::vector<float> weights(layout.depth);
  for (int64_t row = 0; row < layout.gates * layout.units; ++row) {
    const Column column(kernels, layout, row);
    float scale = 0;
    std::memcpy(&scale, packed + column.scale, sizeof(scale));
    for (int64_t k = 0; k < layout.depth; ++k) {
      weights[k] = scale * static_cast<float>(static_cast<uint8_t>(packed[column.weight(k)]) -
                                              kWeightOffset);
    }
    kernels.store(weights.data(), layout.depth, offset(matrix, 0, row));
  }
}

}  // namespace rondo::cpu
