// The tiled tier's kernel, for thousands of sequences.
//
// Owns:      A block takes every `gridDim.x`th tile, and its teams take those in turn. If it holds
//            weights, runs backward or multiplies bytes, the grid is such that its tiles all have
//            the same units. If it keeps its tiles, their states never leave it.
// Per step:  The loader streams a tile's panels into the ring. A team multiplies them, runs the
//            cell on the sums in its registers and stores the results. An announcer then counts the
//            tile as finished, and the watchers of other blocks let their loaders go on.
// Progress:  A tile waits only for the same rows of the step before, and in the int8 form for those
//            of its own step, which other blocks have. With more than one round the launch is
//            cooperative, so those blocks are running; the waits also time out.
#pragma once

#include "cuda/kernels/tiled/backward.cuh"
#include "cuda/kernels/tiled/forward.cuh"
#include "cuda/kernels/tiled/loader.cuh"
#include "cuda/kernels/tiled/progress.cuh"

namespace rondo::cuda {

template <class K, class Arguments>
__forceinline__ void run_team(const Arguments& arguments, int team, int team_warp) {
  using Work = typename Choose<K::kBackward, BackwardTile<K>, ForwardTile<K>>::Type;
  constexpr int kTeams = K::kTeam.teams;
  Product<K> product(team, team_warp);
  Totals<K> totals;
  int owner = 0;
  int stored = 0;
  Tile<K> tile(arguments.launch, arguments.sizes[0]);
  if constexpr (K::kCopiesConstants && K::kKeepsUnits) {
    const Segment<K> segment(arguments, tile.segment());
    const Place<K> place = place_in(tile, team_warp, segment.batch());
    CellValues<K>(segment, arguments.launch.segment[tile.segment()], place).copy_constants();
    CellValues<K>::wait_for_constants();
  }
  for (; tile.exists(); tile.advance()) {
    if (owner == team) {
      const Segment<K> segment(arguments, tile.segment());
      Work work(segment, arguments.launch.segment[tile.segment()],
                place_in(tile, team_warp, segment.batch()), tile.round(), tile.span());
      const auto announce = [&] {
        if (tile.has_later_round()) report_stored<K>(team, stored++);
      };
      if (tile.is_skipped()) {
        product.wait_for_turn();
        product.pass_turn();
        announce();
        work.write_zeros();
      } else if constexpr (K::kBackward) {
        work.run(product, announce, totals);
      } else {
        work.run(product, announce, tile.has_remainders());
      }
    } else {
      product.skip(tile);
    }
    owner = owner + 1 == kTeams ? 0 : owner + 1;
  }
  if constexpr (K::kBackward) totals.store(arguments);
  if (load_word(Ring<K>::gave_up()) != 0) *arguments.launch.timed_out = 1;
}

template <class Config, class Arguments>
__forceinline__ void run_tiled(const Arguments& arguments) {
  using K = TiledTraits<Config>;
  constexpr bool kHasEngine = K::kTeam.warpgroup_mma;
  constexpr int kWarpgroups = K::kTeam.teams * K::kTeam.warpgroups;
  constexpr int kTeamWarps = K::kGeometry.team_warps;
  constexpr bool kMovesRegisters = kHasEngine && kWarpgroups > 1;

  Ring<K>::make_barriers();
  if constexpr (kHasEngine) {
    for_each_index<kTiledOperands>([&]<int kI>() {
      if constexpr (K::kGeometry.operand[kI].depth > 0) {
        if (threadIdx.x < arguments.launch.segments)
          prefetch_map(arguments.launch.segment[threadIdx.x].maps[kI]);
      }
    });
  }
  __syncthreads();
  meet_group<K::kBlocks>();
  wait_for_previous_kernel();

  // The shuffle tells the compiler that a warp's lanes agree.
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0) - 4;
  // A block must outlive its peers' arrivals at its barriers, so both roles end with a meeting.
  if (warp < 0) {
    if constexpr (kMovesRegisters) give_up_registers<service_registers(kWarpgroups)>();
    if (warp == -4) {
      Loader<K>(arguments.launch, arguments.sizes[0]).run();
    } else if (warp == -3) {
      watch_tiles<K>(arguments.launch, arguments.sizes[0]);
    } else {
      announce_tiles<K>(arguments.launch, arguments.sizes[0], warp + kAnnouncers);
    }
    __syncwarp();
    meet_group<K::kBlocks>();
  } else {
    if constexpr (kMovesRegisters) take_registers<K::kGeometry.registers>();
    run_team<K>(arguments, warp / kTeamWarps, warp % kTeamWarps);
    meet_group<K::kBlocks>();
  }
}

}  // namespace rondo::cuda
