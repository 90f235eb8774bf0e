// How the column tiles of the int8 form find the largest magnitude in each row of a new state.
//
// Each tile posts that of its own units and polls for the others. A word's last bit marks the step,
// so no fence is needed. One word for each tile is enough, since none starts a step before all have
// finished the one before.
#pragma once

#include "cuda/kernels/tiled/items.cuh"
#include "cuda/kernels/tiled/ring.cuh"
#include "cuda/kernels/tiled/rounding.cuh"

namespace rondo::cuda {

template <class K>
class RowMaxima {
 public:
  __forceinline__ RowMaxima(const TiledSegment& scratch, const Place<K>& place, int earlier_steps)
      : place_(place),
        first_(scratch.maxima + place.sequence * kPitch),
        mark_(~earlier_steps & 1) {}

  // The four lanes that share a row each give the largest of their units.
  __forceinline__ void tell(int row, float largest) const {
    const unsigned word = __float_as_uint(across_row<4, true>(largest, larger_magnitude));
    post(words_of(row) + place_.unit / K::kTeam.units, (word & ~1U) | mark_,
         threadIdx.x % 4 == 0 && place_.has_row(row));
  }

  __forceinline__ void gather(float (&largest)[K::kThreadRows]) const {
    for (int polls = 1; !__all_sync(~0U, poll(largest)); ++polls) {
      if (polls == kPatience) store_word(Ring<K>::gave_up(), 1);
      if (__any_sync(~0U, load_word(Ring<K>::gave_up()) != 0)) break;
    }
#pragma unroll
    for (float& each : largest) each = across_row<4, true>(each, larger_magnitude);
  }

 private:
  static constexpr int kTiles = K::kGeometry.column_tiles;
  static constexpr int kPitch = maxima_pitch(kTiles);

  __forceinline__ unsigned* words_of(int row) const {
    return first_ + Place<K>::sequences_to(row) * kPitch;
  }

  // Reads this lane's share of the words, and says whether all of those have come.
  __forceinline__ bool poll(float (&largest)[K::kThreadRows]) const {
    constexpr int kVectors = ceil_div(kTiles, 16);
    const auto first_tile = [](int vector) { return vector * 16 + threadIdx.x % 4 * 4; };
    uint4 seen[K::kThreadRows][kVectors];
#pragma unroll
    for (int i = 0; i < K::kThreadRows * kVectors; ++i) {
      const int row = i / kVectors, vector = i % kVectors;
      seen[row][vector] = {mark_, mark_, mark_, mark_};
      peek(seen[row][vector], words_of(row) + first_tile(vector),
           first_tile(vector) < kTiles && place_.has_row(row));
    }
    unsigned missing = 0;
#pragma unroll
    for (int row = 0; row < K::kThreadRows; ++row) {
      unsigned most = 0;  // Magnitudes order as their bits do.
#pragma unroll
      for (int i = 0; i < 4 * kVectors; ++i) {
        const uint4& v = seen[row][i / 4];
        const unsigned words[] = {v.x, v.y, v.z, v.w};
        if (kTiles % 4 == 0 || first_tile(i / 4) + i % 4 < kTiles) missing |= words[i % 4] ^ mark_;
        most = max(most, words[i % 4]);
      }
      largest[row] = __uint_as_float(most);
    }
    return missing % 2 == 0;
  }

  Place<K> place_;
  unsigned* first_;
  unsigned mark_;
};

}  // namespace rondo::cuda
