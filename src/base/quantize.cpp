#include "base/quantize.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/fail.h"

namespace rondo {
namespace {

constexpr float kLargest = 127;

template <class Visit>
void for_each_row(const Tensor& matrix, const Visit& visit) {
  std::vector<int8_t> values(matrix.size(1));
  for (int64_t row = 0; row < matrix.size(0); ++row) {
    const std::span weights(matrix.data<float>() + row * matrix.size(1), values.size());
    const float scale = quantize_row(weights, values.data());
    visit(row, weights, values, scale);
  }
}

}  // namespace

float quantize_row(std::span<const float> row, int8_t* values) {
  float largest = 0;
  for (const float weight : row) {
    if (!std::isfinite(weight)) fail("int8: a weight is {}; all must be finite", weight);
    largest = std::max(largest, std::abs(weight));
  }
  // With 16 significant bits, the scale's products with the values are exact. A row that is too
  // small for a normal scale becomes zero.
  float scale = std::bit_cast<float>(std::bit_cast<uint32_t>(largest / kLargest) & ~0xFFU);
  if (!std::isnormal(scale)) scale = 0;
  for (size_t i = 0; i < row.size(); ++i) {
    values[i] = static_cast<int8_t>(scale == 0 ? 0 : std::lrint(row[i] / scale));
  }
  return scale;
}

Quantized quantized(const Tensor& matrix) {
  Quantized result{Tensor::empty(matrix.shape(), DType::i32), Tensor::empty({matrix.size(0)})};
  for_each_row(matrix, [&](int64_t row, auto /*weights*/, const auto& values, float scale) {
    std::ranges::copy(values, result.values.data<int32_t>() + row * matrix.size(1));
    result.scales.data<float>()[row] = scale;
  });
  return result;
}

Tensor dequantized(const Quantized& matrix) {
  Tensor result = Tensor::empty(matrix.values.shape());
  const int32_t* const values = matrix.values.data<int32_t>();
  const float* const scales = matrix.scales.data<float>();
  float* const weights = result.data<float>();
  const int64_t rows = result.size(0), columns = result.size(1);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = row * columns; i < (row + 1) * columns; ++i) {
      weights[i] = static_cast<float>(values[i]) * scales[row];
    }
  }
  return result;
}

void round_to_int8(const Tensor& matrix) {
  for_each_row(matrix,
               [](int64_t /*row*/, std::span<float> weights, const auto& values, float scale) {
                 for (size_t i = 0; i < weights.size(); ++i)
                   weights[i] = static_cast<float>(values[i]) * scale;
               });
}

}  // namespace rondo
