// `wgmma` cannot take TF32 factors whose depth runs down the rows. So a left strip goes through
// registers, and the right ones are transposed in shared memory.
//
// Such a strip is two square panels. Each has 32 rows of the depth and 32 columns.
#pragma once

#include "cuda/kernels/toolbox/strips.cuh"

namespace rondo::cuda {

constexpr int kSquareBytes = kStripBytes / 2;

// The column of a left strip that gives a row of the sums. A lane's two rows are neighbours, and
// half a warp reads from all memory banks.
constexpr int left_column_of(int row) {
  const int warp = row / 16, pair = row % 8;
  return warp / 2 * 32 + pair / 2 % 2 * 16 + warp % 2 * 8 + pair / 4 * 4 + pair % 2 * 2 +
         row / 8 % 2;
}

// The copy engine has rounded what it brought, but gathered values are as they lay.
__forceinline__ void read_left_strip(uint4 (&fragments)[kPanelSlices], unsigned strip,
                                     bool rounds) {
  const int column = left_column_of(threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4);
  const auto read = [&](int slice, int depth) {
    const unsigned at =
        column / 32 * kSquareBytes + swizzled(depth, column % 32 / 4) + column % 4 * 4;
    return shared_pointer<uint2>(strip + at)[slice * 8 * kPanelBytes / sizeof(uint2)];
  };
#pragma unroll
  for (int slice = 0; slice < kPanelSlices; ++slice) {
    const uint2 first = read(slice, threadIdx.x % 4), second = read(slice, threadIdx.x % 4 + 4);
    fragments[slice] = {first.x, first.y, second.x, second.y};
  }
  if (!rounds) return;
#pragma unroll
  for (uint4& fragment : fragments) fragment = round_to_tf32(fragment);
}

// A warp transposes a square in place, and each lane two blocks of four by four values. The blocks
// that eight lanes move at once lie in different memory banks, both before and after.
__forceinline__ void transpose_square(unsigned square, bool rounds) {
  const int across = threadIdx.x % 8;
  const auto down = [&](int half) { return across ^ (half * 4 + threadIdx.x % 32 / 8); };
  uint4 blocks[2][4];
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    blocks[i / 4][i % 4] =
        *shared_pointer<uint4>(square + swizzled(4 * down(i / 4) + i % 4, across));
  }
  if (rounds) {
#pragma unroll
    for (int i = 0; i < 8; ++i) blocks[i / 4][i % 4] = round_to_tf32(blocks[i / 4][i % 4]);
  }
  __syncwarp();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const uint4* v = blocks[half];
    const auto to = [&](int i) {
      return shared_pointer<uint4>(square + swizzled(4 * across + i, down(half)));
    };
    *to(0) = {v[0].x, v[1].x, v[2].x, v[3].x};
    *to(1) = {v[0].y, v[1].y, v[2].y, v[3].y};
    *to(2) = {v[0].z, v[1].z, v[2].z, v[3].z};
    *to(3) = {v[0].w, v[1].w, v[2].w, v[3].w};
  }
}

}  // namespace rondo::cuda
