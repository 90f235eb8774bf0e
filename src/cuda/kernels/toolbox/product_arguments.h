// What the host passes to the kernels of the large products, and to those that list their rows.
#pragma once

#include "cuda/kernels/arguments.h"

namespace rondo::cuda {

// The active rows of a long matrix, in their order. Only the GPU knows how many there are.
struct RowList {
  static constexpr int kRowsAt = 4;  // They start on a vector, and the first word is their count.
  const int* words = nullptr;

  constexpr int count() const { return words[0]; }
  constexpr const int* rows() const { return words + kRowsAt; }
  // A gathered row takes longer than one that is read as it lies: up to 1.5 times in a sum over the
  // rows, and 1.1 times in a product of each (H200). So a kernel may take all rows instead.
  constexpr int rows_to_sum(int all) const { return count_below(67, all); }
  constexpr int rows_to_multiply(int all) const { return count_below(90, all); }

  constexpr int count_below(long long percent, int all) const {
    return words != nullptr && 100LL * count() < percent * all ? count() : all;
  }
};

constexpr int kListThreads = 256;
constexpr int kListThreadRows = 16;

// Makes a list from each step of `flags`. With several blocks to a list, they first only count.
struct ListArguments {
  View flags;             // [list, rows]
  View lists;             // [list, words]
  int* counts = nullptr;  // [list, block]
  int rows = 0;
  bool only_counts = false;
};

// A matrix whose rows are contiguous.
struct MatrixBytes {
  char* data = nullptr;
  long long pitch = 0;
  int row_bytes = 0;

  constexpr char* row(int index) const { return data + index * pitch; }
};

// Zeroes the rows of a matrix that are not active.
struct ClearArguments {
  const unsigned char* flags = nullptr;
  MatrixBytes matrix;
  int rows = 0;
};

// Which axis of a product goes by a list.
enum class Listed : unsigned char { none, rows, depth };

constexpr int kSplitTile = 128;
constexpr int kSplitSlice = 32;
constexpr int kSplitThreads = 256;
constexpr int kSplitSharedBytes = 83968;

// c [part, m, n] = alpha * a [m, k] * b [n, k]^T + beta * c, for parts `k_each` deep.
struct SplitArguments {
  View a, b, c;
  long long m = 0, n = 0, k = 0;
  int k_each = 0;
  float alpha = 1, beta = 0;
  RowList list;
};

// Products on `wgmma` cut their factors into strips, which span this much of the result.
constexpr int kStripColumns = 64;
constexpr int kStripBytes = 8192;  // In a slot of the ring.

struct StripTiling {
  int left_strips = 0;  // One for each warpgroup.
  int right_strips = 0;
  int slots = 0;

  constexpr int threads() const { return 128 * (left_strips + 1); }
  constexpr int slot_bytes() const { return (left_strips + right_strips) * kStripBytes; }
};

constexpr int kOuterRights = 2;
constexpr int kOuterTargets = 4;

// Takes a rectangle of a product's sums, in pairs.
struct OuterTarget {
  View sums;  // [part, rows, columns]
  int top = 0, left = 0, rows = 0, columns = 0;
  bool adds = false;
};

// [part, m, n] = left [k, m]^T * [right 0 | right 1], where each right has whole strips.
struct OuterArguments {
  TensorMap left_map;
  TensorMap right_maps[kOuterRights];
  MatrixBytes left;
  MatrixBytes rights[kOuterRights];
  OuterTarget targets[kOuterTargets];
  RowList list;
  int target_count = 0;
  int first_right_strips = 0;
  int left_tiles = 0;
  int rows = 0;
};

constexpr int kListedTerms = 2;
constexpr int kListedLeftStrips = 2;
// A warp turns a panel of its 16 rows of results in shared memory, so that it stores whole lines.
constexpr int kListedTurningBytes = kListedLeftStrips * kStripBytes;

// For each row that is taken, out [n] = the sum over the terms of left [k] * weights [n, k]^T.
struct ListedArguments {
  TensorMap weight_maps[kListedTerms];
  TensorMap left_maps[kListedTerms];
  MatrixBytes lefts[kListedTerms];
  MatrixBytes out;
  RowList list;
  int terms = 0;
  int rows = 0;
};

static_assert(
    kFitDrivers<ListArguments, ClearArguments, SplitArguments, OuterArguments, ListedArguments>);

}  // namespace rondo::cuda
