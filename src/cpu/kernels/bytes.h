// The layout of products with int8 weights, whose other operand is rounded to at most 15 bits.
//
// A quad is four neighbouring terms of a sum, which the dot-product instructions take as one word.
// A panel of weights starts with its columns' scales, and then has a word for each column and quad.
// Each weight is stored plus 128, since those instructions want one unsigned factor.
#pragma once

#include <cstdint>

#include "base/integers.h"

namespace rondo::cpu {

constexpr int kWeightOffset = 128;
// Each row of the operand has a scale for every block of this many terms. With the largest value
// below, a block's sum fits 32 bits, so nothing saturates. See `ShortSums` for its factors.
constexpr int64_t kBytesDepth = 1024;
constexpr int kLargestOperand = 63 * 31 * 8;
// The operand is rounded this many rows at a time, which stay in L2.
constexpr int64_t kBytesRows = 48;

// How much a product may round its operand. Every unit but AMX is quicker with about a byte.
enum class Rounding : uint8_t {
  fine,      // To 15 bits.
  of_input,  // To about a byte, but its small values must survive beside large ones.
  of_state,  // A little more, since a state is never large.
};

// In words. A kernel takes up to 16 quads at once.
constexpr int64_t padded_quads(int64_t depth) { return round_up(ceil_div(depth, 4), 16); }

// In floats: two planes of words for each row, and AMX reads up to eight rows past the last.
// One more line a plane spreads them over the cache.
constexpr int64_t bytes_scratch(int64_t rows, int64_t depth) {
  return 2 * ((rows < kBytesRows ? rows : kBytesRows) + 8) *
         (padded_quads(depth < kBytesDepth ? depth : kBytesDepth) + 16);
}

}  // namespace rondo::cpu
