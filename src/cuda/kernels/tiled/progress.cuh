// How blocks tell each other which tiles are finished. Both jobs wait for L2 most of the time, so
// each has warps of its own, and neither the loader nor a team is held up.
#pragma once

#include "cuda/kernels/tiled/ring.cuh"

namespace rondo::cuda {

constexpr int kAnnouncers = 2;

template <class K>
__forceinline__ unsigned* finished_tiles(const TiledLaunch& launch, const Tile<K>& tile) {
  return launch.segment[tile.segment()].finished + tile.row_tile() * kCounterPitch;
}

// A tile is ready once every column tile of its rows has stored the round before. Each lane looks
// after one of the block's next tiles.
template <class K>
__forceinline__ void watch_tiles(const TiledLaunch& launch, const SegmentSizes& sizes) {
  constexpr unsigned kColumns = K::kGeometry.column_tiles;
  constexpr int kPolledAtOnce = 4;
  const int lane = threadIdx.x % 32;
  Tile<K> tile(launch, sizes);
  tile.advance(lane);
  unsigned polls = 0;
  for (unsigned first = 0; __any_sync(~0U, tile.exists()); first += 32, tile.advance(32)) {
    const unsigned* const finished = finished_tiles(launch, tile);
    bool is_ready = !tile.exists() || tile.earlier_rounds() == 0;
    for (int ready = 0; ready < 32;) {
      if (!is_ready && lane < ready + kPolledAtOnce) {
        is_ready = read_count(finished) >= tile.earlier_rounds() * kColumns || polls >= kPatience;
      }
      const unsigned waiting = __ballot_sync(~0U, !is_ready);
      const int leading = waiting == 0 ? 32 : __ffs(waiting) - 1;
      if (leading > ready) {
        if constexpr (K::kTeam.warpgroup_mma) show_stores_to_copies();
        __syncwarp();
        ready = leading;
        store_word(Ring<K>::ready_tiles(), first + ready);
        if (polls < kPatience) polls = 0;
      } else if (++polls == kPatience) {
        store_word(Ring<K>::gave_up(), 1);
      }
    }
  }
}

// A team calls this when it has stored its `count`th tile, counted from 0. In a hurry it then waits
// until the tile has been counted.
template <class K>
__forceinline__ void report_stored(int team, int count) {
  if constexpr (!K::kTeam.hurries) wait_for_phase(Ring<K>::noticed(team), ~count & 1);
  __syncwarp();
  arrive(Ring<K>::stored(team), threadIdx.x % 32 == 0);
  if constexpr (K::kTeam.hurries) wait_for_phase(Ring<K>::noticed(team), count & 1);
}

// Counts the tiles of every other team as finished, once their stores have reached L2.
template <class K>
__forceinline__ void announce_tiles(const TiledLaunch& launch, const SegmentSizes& sizes,
                                    int announcer) {
  const bool leads = threadIdx.x % 32 == 0;
  int team = 0;
  int parity = 0;
  for (Tile<K> tile(launch, sizes); tile.has_later_round(); tile.advance()) {
    if (team % kAnnouncers == announcer) {
      wait_for_phase(Ring<K>::stored(team), parity);
      __syncwarp();
      if constexpr (!K::kTeam.hurries) arrive(Ring<K>::noticed(team), leads);
      count_up(finished_tiles(launch, tile), leads && !tile.is_skipped());
      if constexpr (K::kTeam.hurries) arrive(Ring<K>::noticed(team), leads);
    }
    if (++team == K::kTeam.teams) {
      team = 0;
      parity ^= 1;
    }
  }
}

}  // namespace rondo::cuda
