// rondo's int8 form of a matrix: whole numbers from -127 to 127, times a scale for each row.
#pragma once

#include <span>

#include "rondo/tensor.h"

namespace rondo {

// Returns the scale. Quantising the result of `values[i] * scale` gives the same again, to the bit.
// Throws if a weight is not finite.
float quantize_row(std::span<const float> row, int8_t* values);

struct Quantized {
  Tensor values;  // [rows, columns], i32
  Tensor scales;  // [rows], f32
};

// `matrix` is f32, contiguous and on the host, and so is the result of `dequantized`.
Quantized quantized(const Tensor& matrix);
Tensor dequantized(const Quantized& matrix);
void round_to_int8(const Tensor& matrix);

}  // namespace rondo
