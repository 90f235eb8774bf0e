// Cuts a product's rows into register tiles.
#pragma once

#include <cstdint>

#include "base/integers.h"

namespace rondo::cpu {

// Rows are shared evenly: 8 are 4 + 4, since a tile of 2 would run at half speed.
struct RowTiles {
  RowTiles(int64_t rows, int64_t most_rows) : tallest(rows) {
    if (rows <= most_rows) return;  // This spares a one-step call its divisions.
    count = ceil_div(rows, most_rows);
    tallest = ceil_div(rows, count);
    tall_ones = rows - count * (tallest - 1);
  }

  int64_t rows_of(int64_t tile) const { return tile < tall_ones ? tallest : tallest - 1; }

  int64_t count = 1;
  int64_t tallest;
  int64_t tall_ones = 1;
};

}  // namespace rondo::cpu
