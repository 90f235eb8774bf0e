// Which tiles a block runs, and where a thread lies in one.
#pragma once

#include "cuda/kernels/segment.cuh"
#include "cuda/kernels/tiled/geometry.h"

namespace rondo::cuda {

using cells::for_each_index;

template <class Config>
struct TiledTraits : CellTraits<Config> {
  static constexpr TiledGeometry kGeometry = tiled_geometry(Config::kShape, Config::kTiling);
  static constexpr TeamTiling kTeam = Config::kTiling.team;
  static constexpr bool kBackward = Config::kTiling.backward;
  static constexpr bool kInt8 = Config::kTiling.arithmetic == Arithmetic::int8;
  static constexpr bool kScaled = Config::kTiling.arithmetic == Arithmetic::scaled;
  // The type of the operands in memory.
  using Operand =
      typename Choose<kInt8, signed char,
                      typename Choose<kScaled, F16, typename Config::Element>::Type>::Type;
  static constexpr bool kLightTape = Config::kTiling.light_tape;
  static constexpr bool kCopiesConstants = kGeometry.team_constants_bytes > 0;
  static constexpr bool kKeepsUnits = keeps_units(Config::kTiling);
  static constexpr bool kFolded = Config::kTiling.input > 0;
  static constexpr int kBlocks = Config::kTiling.blocks;
  static constexpr int kDepthParts = depth_parts(Config::kTiling);
  static constexpr int kSharers = operand_sharers(Config::kTiling);
  static constexpr int kWidth = kGeometry.width;
  static constexpr int kRun = kGeometry.run;
  static constexpr int kRuns = kGeometry.runs;
  static constexpr int kThreadRows = 2 * kTeam.slabs;
  static constexpr int kStates = CellTraits<Config>::kCell.states.size;
  // The units that move with one instruction.
  static constexpr int kPiece = Config::kAligned ? smaller(kRun, kWidth & -kWidth) : 1;

  static constexpr bool kKeepsTiles = kTeam.kept_tiles > 0;
  static constexpr bool kMultipliesTape = multiplies_tape(
      CellTraits<Config>::kRow, Config::kTiling.arithmetic, Config::kTrain, Config::kOperandMasks);

  static constexpr bool carries(int state) {
    return carries_state(CellTraits<Config>::kCell.states[state], kBackward, Config::kOperandMasks);
  }
  static constexpr bool kParks =
      parks_state(CellTraits<Config>::kCell, kBackward, Config::kMasked, Config::kOperandMasks);
};

// Tiles are numbered by step, row tile, segment and column tile, and dealt out to the blocks in
// that order. A tile needs only tiles with lower numbers, so no block waits for ever. Where blocks
// keep their tiles, the dealing starts again with the first block in every round. Within a band of
// row tiles, the columns come first in that order.
//
// Backward has one round of tiles more than steps. Its round `n` multiplies the gradients of step
// `n - 1`, and then differentiates step `n`.
template <class K>
class Tile {
 public:
  __forceinline__ Tile(const TiledLaunch& launch, const SegmentSizes& sizes)
      : launch_(launch),
        segment_bits_(launch.segments - 1),
        steps_(sizes.steps),
        row_tiles_(ceil_div(sizes.batch, kRows)),
        per_round_(row_tiles_ * launch.segments * kColumns) {
    if constexpr (K::kKeepsTiles) per_round_ = round_up(per_round_ - blockIdx.x, gridDim.x);
    move_by(blockIdx.x);
  }

  __forceinline__ bool exists() const { return round_ < steps_ + kExtraRounds; }
  __forceinline__ void advance(int turns = 1) { move_by(turns * gridDim.x); }

  __forceinline__ int round() const { return round_; }
  __forceinline__ StepSpan span() const { return K::kMasked ? span_ : StepSpan{0, steps_}; }
  __forceinline__ bool is_skipped() const {
    return K::kMasked && (round_ < span_.first || round_ >= span_.end + kExtraRounds);
  }
  // In which its rows have run so far.
  __forceinline__ int earlier_rounds() const { return is_skipped() ? 0 : round_ - span().first; }
  __forceinline__ bool has_later_round() const { return round_ + 1 < steps_ + kExtraRounds; }
  __forceinline__ bool multiplies_inputs() const {
    return (!K::kBackward || K::kLightTape) && !is_skipped() && round_ < span().end;
  }
  __forceinline__ bool multiplies_gradients() const { return K::kBackward && earlier_rounds() > 0; }
  __forceinline__ bool has_remainders() const {
    return K::kInt8 && multiplies_inputs() &&
           __ldg(launch_.segment[segment()].has_remainders + round_ * row_tiles_ + row_tile()) != 0;
  }
  __forceinline__ int place_in_block() const { return index_ / gridDim.x; }
  __forceinline__ int column_tile() const { return number_ % kColumns; }
  __forceinline__ int segment() const { return number_ / kColumns & segment_bits_; }
  __forceinline__ int row_tile() const { return number_ / kColumns >> segment_bits_; }

 private:
  static constexpr int kRows = K::kGeometry.rows;
  static constexpr unsigned kColumns = K::kGeometry.column_tiles;
  static constexpr unsigned kBand = K::kTeam.band;
  static constexpr int kExtraRounds = K::kBackward ? 1 : 0;
  static_assert(kTiledSegments == 2, "a segment's index is one bit");

  __forceinline__ void move_by(unsigned tiles) {
    for (index_ += tiles; index_ >= per_round_; index_ -= per_round_) ++round_;
    number_ = kBand > 1 ? in_band() : index_;
    if constexpr (K::kMasked) {
      const int2 span =
          __ldg(reinterpret_cast<const int2*>(launch_.segment[segment()].spans + row_tile()));
      span_ = {span.x, span.y};
    }
  }

  // The blocks of a cluster keep neighbouring columns of the same rows.
  __forceinline__ unsigned in_band() const {
    const unsigned in_row = kColumns << segment_bits_;
    const unsigned first = (index_ / (kBand * kColumns) >> segment_bits_) * kBand;
    const unsigned rows = min(kBand, row_tiles_ - first);
    const unsigned cluster = (index_ - first * in_row) / K::kBlocks;
    return (first + cluster % rows) * in_row + cluster / rows * K::kBlocks + index_ % K::kBlocks;
  }

  const TiledLaunch& launch_;
  int segment_bits_;
  int steps_;
  int row_tiles_;
  unsigned per_round_;
  int round_ = 0;
  unsigned index_ = 0;  // In the order of dealing.
  unsigned number_;     // By row tile, segment and column tile.
  StepSpan span_;
};

// A thread's first sequence and unit. Its others lie at fixed distances from those.
template <class K>
struct Place {
  int sequence;
  int unit;
  int batch;
  int kept_at = 0;  // In shared memory: its first vector of the kept states.

  static constexpr int sequences_to(int row) { return row / 2 * kSlabRows + row % 2 * 8; }
  static constexpr int units_to(int run) { return run * 4 * K::kRun; }

  __forceinline__ bool has_row(int row) const { return sequence + sequences_to(row) < batch; }
  __forceinline__ bool has_unit(int past_first) const {
    constexpr bool kHasPadding = K::kGeometry.padded_units != K::kWidth;
    return !kHasPadding || unit + past_first < K::kWidth;
  }
};

template <class K, class Visit>
__forceinline__ void for_each_run(const Visit& visit) {
#pragma unroll
  for (int i = 0; i < K::kThreadRows * K::kRuns; ++i) visit(i / K::kRuns, i % K::kRuns);
}

// Where the tensor cores keep a thread's sum, among those of one slab.
template <class K>
constexpr int sum_index(int bank, int row, int run, int unit) {
  constexpr int kPerBank = K::kTeam.units / 2;
  return bank * kPerBank + (run * K::kRun + unit) / 2 * 4 + row % 2 * 2 + unit % 2;
}

// The first of a warp's rows in a tile.
template <class K>
__forceinline__ int first_row_of(int team_warp) {
  constexpr int kWarpgroupRows = K::kTeam.slabs * kSlabRows;
  return team_warp / 4 * kWarpgroupRows + team_warp % 4 * 16;
}

template <class K>
__forceinline__ Place<K> place_in(const Tile<K>& tile, int team_warp, int batch) {
  constexpr int kRows = K::kGeometry.rows;
  constexpr int kUnits = K::kTeam.units;
  constexpr int kKeptAt = K::kGeometry.kept_at, kKeptBytes = K::kGeometry.kept_tile_bytes;
  const int lane = threadIdx.x % 32;
  return {tile.row_tile() * kRows + first_row_of<K>(team_warp) + lane / 4,
          tile.column_tile() * kUnits + lane % 4 * K::kRun, batch,
          kKeptAt + tile.place_in_block() * kKeptBytes + (team_warp * 32 + lane) * kVectorBytes};
}

}  // namespace rondo::cuda
