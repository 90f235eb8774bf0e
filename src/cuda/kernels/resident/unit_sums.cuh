// The exchange of a stage that sums values over all units of a sequence, in either pass.
//
// Owns:      A part is a few neighbouring lanes, which have units of one sequence.
// Per step:  Each part adds its values by shuffles, and sends one vector to every block of the
//            group, as exchange.cuh does. Every thread then adds the parts of its own sequences,
//            in one order, so that all blocks get the same bits.
// Progress:  See exchange.cuh.
#pragma once

#include "cuda/kernels/resident/exchange.cuh"

namespace rondo::cuda {

// Sums of how far some values lie from one of them, which keeps the terms small.
struct Moments {
  float sum = 0;
  float squares = 0;

  __forceinline__ void add(float offset, float count) {
    sum += count * offset;
    squares += count * offset * offset;
  }
  __forceinline__ float spread(float inverse_count) const {
    const float spread = squares - sum * sum * inverse_count;
    return spread < 0 ? 0 : spread;
  }
};

template <class K, int kStage>
class UnitSums {
 public:
  static constexpr int kValues = K::kCell.stages[kStage].received.size;
  static constexpr int kItems = ThreadMap<K>::kItems;
  using Values = float[cells::kMaxSums];

  __forceinline__ UnitSums(Group<K>& group, const ThreadMap<K>& thread)
      : group_(group),
        items_(thread.items_passed(G.row_threads)),
        has_unit_(thread.place().has[kWidth]),
        inverse_count_(1.F / fmaxf(count_of(own_part()), 1)) {
    const int to = offset_of(thread.in_tile(), own_part());
    const int from = offset_of(thread.in_tile(), lane() % S.readers);
    if constexpr (K::kTier == Tier::grid) {
      to_ = group.pinned_mailbox(S.at + to);
      from_ = group.pinned_mailbox(S.at + from);
    } else {
      to_ = pinned_shared(S.at + to);
      from_ = pinned_shared(S.at + from);
    }
    if constexpr (K::kTier == Tier::cluster) {
      at_ = pinned(S.at + to);
#pragma unroll
      for (int i = 0; i < kPeersEach; ++i) {
        peers_[i] = pinned(static_cast<int>(
            address_in_block(shared_address(0), min(i * S.lanes + lane(), K::kBlocks - 1))));
      }
    }
  }

  // Whole warps call this and `total`. `value(item, i)` is the thread's share of sum i.
  template <class Value>
  __forceinline__ void send(int step, const Value& value) const {
    uint4 vectors[kItems];
    ThreadMap<K>::for_each_item([&](int item) {
      Values part = {};
#pragma unroll
      for (int i = 0; i < kValues; ++i) part[i] = has_unit_ ? value(item, i) : 0;
      reduce_lanes(part);
      vectors[item] = {__float_as_uint(part[0]), __float_as_uint(part[1]), __float_as_uint(part[2]),
                       __float_as_uint(part[3])};
    });
    ThreadMap<K>::for_each_item([&](int item) {
      const int offset = slot_bytes(step) + offset_of(item * G.side_by_side, 0);
      const bool has_place = item < items_;
      if constexpr (K::kTier == Tier::block) {
        if (has_place && lane() == 0) *reinterpret_cast<uint4*>(to_ + offset) = vectors[item];
      } else if constexpr (K::kTier == Tier::grid) {
        vectors[item].x = group_.tagged(vectors[item].x, step);
        post(to_ + offset, vectors[item], has_place && lane() == 0);
      } else {
#pragma unroll
        for (int i = 0; i < kPeersEach; ++i) {
          if (!has_place || i * S.lanes + lane() >= K::kBlocks) continue;
          push(peers_[i] + at_ + offset, vectors[item],
               peers_[i] + group_.barrier_at(kStage, step));
        }
      }
    });
  }

  // Every thread calls this. In the block tier, a barrier must also lie between it and `send`.
  __forceinline__ void wait(int step) const {
    if constexpr (K::kTier == Tier::cluster) group_.wait_for_bytes(S.slot_bytes, kStage, step);
  }

  __forceinline__ void total(int step, int item, Values& totals) const {
    Moments moments[larger(kSpreads, 1)];
    Values centres;
#pragma unroll
    for (float& total : totals) total = 0;
#pragma unroll
    for (int first = 0; first < kPartsEach; first += kAtOnce) {
      uint4 vectors[kAtOnce];
      fetch(vectors, step, item, first);
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j) {
        const uint4 v = vectors[j];
        const Values part = {__uint_as_float(v.x), __uint_as_float(v.y), __uint_as_float(v.z),
                             __uint_as_float(v.w)};
#pragma unroll
        for (int i = 0; i < kValues; ++i) {
          if (i >= 2 * kSpreads || i % 2 != 0) {
            totals[i] += part[i];
            continue;
          }
          if (first + j == 0) centres[i] = from_first_of<S.readers>(part[i]);
          moments[i / 2].add(part[i] - centres[i], count_of(part_read(first + j)));
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      if (i >= 2 * kSpreads || i % 2 != 0) totals[i] = sum_of<S.readers>(totals[i]);
    }
#pragma unroll
    for (int i = 0; i < kSpreads; ++i) {
      const Moments all{sum_of<S.readers>(moments[i].sum), sum_of<S.readers>(moments[i].squares)};
      totals[2 * i] = centres[2 * i] * kUnits + all.sum;
      totals[2 * i + 1] += all.spread(1.F / kUnits);
    }
  }

 private:
  static constexpr Geometry G = K::kGeometry;
  static constexpr SumGeometry S = G.sum[kStage];
  // Backward sums the gradients of what forward received, and they are plain sums.
  static constexpr int kWidth =
      K::kTiling.backward ? K::kCell.stages[kStage].width : K::kCell.operand_width(kStage);
  static constexpr int kSpreads = K::kTiling.backward ? 0 : K::kCell.stages[kStage].spreads;
  static constexpr int kUnits = K::width(kWidth), kBlockUnits = G.units[kWidth];
  static constexpr int kBlockParts = G.row_threads / S.lanes;
  static constexpr int kPartsEach = ceil_div(S.parts, S.readers);
  static constexpr int kAtOnce = ceil_div(kPartsEach, ceil_div(kPartsEach, kPartsAtOnce));
  static constexpr int kPeersEach = K::kTier == Tier::cluster ? ceil_div(K::kBlocks, S.lanes) : 1;

  static __forceinline__ int lane() { return threadIdx.x % S.lanes; }
  static __forceinline__ int own_part() {
    return ThreadMap<K>::rank() * kBlockParts + ThreadMap<K>::unit() / S.lanes;
  }
  static __forceinline__ int part_read(int index) { return index * S.readers + lane() % S.readers; }
  static __forceinline__ int slot_bytes(int step) { return (step & 1) * S.slot_bytes; }
  static __forceinline__ int offset_of(int sequence, int part) {
    return (sequence * S.parts + part) * kVectorBytes;
  }

  // How many of a part's lanes have a unit.
  static __forceinline__ float count_of(int part) {
    if (kUnits == S.parts * S.lanes && kAtOnce * S.readers == S.parts) return S.lanes;
    const int in_block = part % kBlockParts * S.lanes;
    const int left = min(kBlockUnits, kUnits - part / kBlockParts * kBlockUnits) - in_block;
    return static_cast<float>(max(min(left, S.lanes), 0));
  }

  template <int kLanes>
  static __forceinline__ float sum_of(float value) {
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2) {
      value += __shfl_xor_sync(~0U, value, distance);
    }
    return value;
  }
  template <int kLanes>
  static __forceinline__ float from_first_of(float value) {
    return kLanes == 1 ? value : __shfl_sync(~0U, value, 0, kLanes);
  }

  // The first of a pair travels as the part's mean.
  __forceinline__ void reduce_lanes(Values& part) const {
#pragma unroll
    for (int i = 0; i < 2 * kSpreads; i += 2) {
      const float centre = from_first_of<S.lanes>(part[i]);
      const float offset = has_unit_ ? part[i] - centre : 0;
      const Moments all{sum_of<S.lanes>(offset), sum_of<S.lanes>(offset * offset + part[i + 1])};
      part[i] = centre + all.sum * inverse_count_;
      part[i + 1] = all.spread(inverse_count_);
    }
#pragma unroll
    for (int i = 2 * kSpreads; i < kValues; ++i) part[i] = sum_of<S.lanes>(part[i]);
  }

  // Parts past the last, and those of an item without a place in the tile, are zero.
  __forceinline__ void fetch(uint4 (&vectors)[kAtOnce], int step, int item, int first) const {
    const char* from = from_ + slot_bytes(step) + offset_of(item * G.side_by_side, 0);
    const auto address = [&](int j) { return from + offset_of(0, (first + j) * S.readers); };
    const auto exists = [&](int j) {
      return item < items_ &&
             ((first + j + 1) * S.readers <= S.parts || part_read(first + j) < S.parts);
    };
    if constexpr (K::kTier == Tier::grid) {
      group_.template poll<false>(vectors, step, address, exists);
    } else {
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j) {
        vectors[j] = exists(j) ? *reinterpret_cast<const uint4*>(address(j)) : uint4{};
      }
    }
  }

  Group<K>& group_;
  int items_;
  bool has_unit_;
  float inverse_count_;
  char* to_;
  const char* from_;
  unsigned at_, peers_[kPeersEach];
};

// Whether a stage that multiplies nothing must still begin with a barrier. Warps of one width run
// in step through their exchanges. Idle warps of a cluster need one barrier a step, or they could
// miss a phase.
template <class K>
constexpr bool needs_barrier(int stage) {
  for (const cells::Stage& other : K::kCell.stages) {
    if (other.width != K::kCell.stages[stage].width) return true;
  }
  const bool meets_input = K::kTiling.input > 0 && (stage == 0 || stage == K::kLastStage);
  return meets_input ||
         (K::kTier == Tier::cluster && K::kCell.count_stages(cells::Exchange::product) == 0);
}

}  // namespace rondo::cuda
