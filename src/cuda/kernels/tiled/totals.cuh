// The gradients of a cell's constants in the tiled tier. All tiles of a block have the same units,
// so its warps sum them in registers until the launch ends. The order of every sum is fixed.
#pragma once

#include "cuda/kernels/tiled/instructions.cuh"
#include "cuda/kernels/tiled/tile.cuh"

namespace rondo::cuda {

template <class K>
class Totals {
  static constexpr cells::Declaration kCell = K::kCell;
  static constexpr int kConstants = larger(kCell.constants.size, 1);

 public:
  // A thread's sums over its rows of one run.
  using Shares = float[kConstants][K::kRun];

  __forceinline__ void add(Shares& shares, int run) {
    for_each_learned([&]<int kI>() { sums_[kI][run] += sum_over_lanes(shares[kI]); });
  }

  // All warps of all teams call this. The blocks of each row tile of the first round fill one row.
  template <class Arguments>
  __forceinline__ void store(const Arguments& arguments) const {
    constexpr int kWarps = K::kTeam.teams * K::kGeometry.team_warps;
    constexpr int kUnits = K::kTeam.units;
    constexpr int kLanesPerUnit = 32 / K::kRun;
    const Tile<K> tile(arguments.launch, arguments.sizes[0]);
    const Segment<K> segment(arguments, tile.segment());
    const int thread = threadIdx.x - kWarpgroupThreads, lane = thread % 32;
    const int first_unit = tile.column_tile() * kUnits;
    // The ring is idle by now.
    auto* const of_warps = reinterpret_cast<float(*)[kUnits]>(panel_memory);
    for_each_learned([&]<int kI>() {
      meet_warps<32 * kWarps>(1);
#pragma unroll
      for (int run = 0; run < K::kRuns; ++run) {
        const int unit = Place<K>::units_to(run) + lane % 4 * K::kRun + lane / kLanesPerUnit;
        if (lane % kLanesPerUnit < 4) of_warps[thread / 32][unit] = sums_[kI][run];
      }
      meet_warps<32 * kWarps>(1);
      for (int unit = thread; unit < min(kUnits, K::kWidth - first_unit); unit += 32 * kWarps) {
        float sum = 0;
#pragma unroll
        for (int warp = 0; warp < kWarps; ++warp) sum += of_warps[warp][unit];
        for_each_index<kCell.constants[kI].terms.size>([&]<int kJ>() {
          constexpr cells::Term kTerm = kCell.constants[kI].terms[kJ];
          constexpr int kAt = K::kRow.total[kTerm.source] + kTerm.gate * K::kWidth;
          add_to(element_at<float>(segment.totals(), 0, tile.row_tile(), kAt + first_unit + unit),
                 sum);
        });
      }
    });
  }

 private:
  template <class Visit>
  static __forceinline__ void for_each_learned(const Visit& visit) {
    for_each_index<kCell.constants.size>([&]<int kI>() {
      if constexpr (kCell.constants[kI].stage != cells::kNone) visit.template operator()<kI>();
    });
  }

  // Sums over the eight lanes that have the same units. Each round a lane hands over half of its
  // values, so it ends with the sum of one unit.
  static __forceinline__ float sum_over_lanes(float (&values)[K::kRun]) {
#pragma unroll
    for (int round = 0; round < 3; ++round) {
      const int distance = 16 >> round;
      const int half = K::kRun >> (round + 1);
      const bool is_upper = (threadIdx.x & distance) != 0;
      if (half == 0) values[0] += __shfl_xor_sync(~0U, values[0], distance);
#pragma unroll
      for (int i = 0; i < half; ++i) {
        const float kept = is_upper ? values[i + half] : values[i];
        const float given = is_upper ? values[i] : values[i + half];
        values[i] = kept + __shfl_xor_sync(~0U, given, distance);
      }
    }
    return values[0];
  }

  float sums_[kConstants][K::kRuns] = {};
};

}  // namespace rondo::cuda
