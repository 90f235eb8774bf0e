// How the blocks of a group pass values to each other, once for each phase of each step.
//
// Block:    Shared memory, between two barriers.
// Cluster:  `st.async` into each peer's shared memory, counted by its mbarrier.
// Grid:     A mailbox in global memory, polled. The lowest bit of a granule is a tag that flips
// each
//           time its slot is reused, so no value, NaN or not, can be taken for a missing one.
//
// Step t uses slot t % 2. A block sends step t + 1 only after a barrier that follows its reads of
// step t, and nobody can send step t + 2 before hearing step t + 1 from all; so two slots do.
// Clusters and cooperative grids are resident together, so other work cannot deadlock them.
#pragma once

#include "cuda/kernels/seat.cuh"

namespace rondo::cuda {

template <class K>
class Group {
 public:
  __forceinline__ explicit Group(const ChainLaunch& launch) : launch_(launch) {
    for (int at = kBarrierBytes + threadIdx.x * kGranuleBytes; at < K::kGeometry.zeroed_bytes;
         at += K::kThreads * kGranuleBytes) {
      *shared_at<uint4>(at) = {};
    }
    if constexpr (K::kTier == Tier::cluster) {
      if (threadIdx.x < 4) make_barrier(shared_address(threadIdx.x * 8));
      arrive_in_cluster();
    }
    __syncthreads();
  }

  // Before the first send: keeps writes away from blocks that are not running yet.
  static __forceinline__ void start() {
    if constexpr (K::kTier == Tier::cluster) wait_for_cluster();
  }
  __forceinline__ void end() const {
    if (K::kTier == Tier::grid && gave_up_ != 0) *launch_.timed_out = 1;
    if constexpr (K::kTier == Tier::cluster) {
      arrive_in_cluster_unordered();
      wait_for_cluster();
    }
  }

  static __forceinline__ int chain() { return K::kTiling.chains == 1 ? 0 : blockIdx.y; }
  static __forceinline__ unsigned tag(int step) { return (step >> 1 & 1) ^ 1; }
  static __forceinline__ unsigned tagged(unsigned word, int step) {
    return (word & ~1U) | tag(step);
  }
  static __forceinline__ int barrier_at(int phase, int step) {
    return (phase * 2 + (step & 1)) * 8;
  }

  // Null outside the grid tier.
  __forceinline__ char* pinned_mailbox(int offset) const {
    const long long group = (blockIdx.y * gridDim.x + blockIdx.x) / K::kBlocks;
    return K::kTier == Tier::grid
               ? pinned(launch_.mailbox + group * K::kGeometry.mailbox_bytes + offset)
               : nullptr;
  }

  __forceinline__ void wait_for_bytes(int bytes, int phase, int step) const {
    const unsigned barrier = barriers_ + barrier_at(phase, step);
    if (counts_bytes_ != 0) expect_bytes(barrier, bytes);
    wait_for_phase(barrier, step >> 1 & 1);
  }

  // Waits for each granule i that is `sent(i)`, at `address(i)`; the others are zero. If a peer
  // stays silent for seconds, this tells the host, and gives NaN from then on.
  template <bool kEveryWordTagged, int kCount, class Address, class Sent>
  __forceinline__ void poll(uint4 (&granules)[kCount], int step, const Address& address,
                            const Sent& sent) {
    constexpr int kPatience = 1 << 23;
    const unsigned wanted = tag(step), filler = kEveryWordTagged ? wanted : 0;
#pragma unroll
    for (uint4& v : granules) v = {wanted, filler, filler, filler};
    unsigned wrong;
    int tries = gave_up_;
    do {
#pragma unroll
      for (int i = 0; i < kCount; ++i) peek(granules[i], address(i), sent(i));
      unsigned all = ~0U, any = 0;
#pragma unroll
      for (const uint4& v : granules) {
        all &= kEveryWordTagged ? v.x & v.y & v.z & v.w : v.x;
        any |= kEveryWordTagged ? v.x | v.y | v.z | v.w : v.x;
      }
      wrong = (wanted != 0 ? ~all : any) & 1;
    } while (wrong != 0 && ++tries < kPatience);
    __syncwarp();
#pragma unroll
    for (uint4& v : granules) {
      v.x &= ~1U;
      if (kEveryWordTagged) v.y &= ~1U, v.z &= ~1U, v.w &= ~1U;
    }
    if (wrong != 0) gave_up_ = kPatience, granules[0] = {~0U, ~0U, ~0U, ~0U};
  }

 private:
  static constexpr bool kCluster = K::kTier == Tier::cluster;

  const ChainLaunch& launch_;
  unsigned barriers_ = kCluster ? pinned(static_cast<int>(shared_address(0))) : 0;
  int counts_bytes_ = kCluster ? pinned(threadIdx.x == K::kThreads - 1 ? 1 : 0) : 0;
  int gave_up_ = 0;
};

// Forward: every block gets every block's part of a phase's operand.
template <class K, int kPhase>
class Broadcast {
 public:
  static constexpr ProductGeometry P = K::kGeometry.product[kPhase];

  __forceinline__ Broadcast(Group<K>& group, const Seat<K>& seat)
      : group_(group), rounds_(seat.rounds_passed(P.operand_units)) {
    const int lane = K::kTier == Tier::block ? 0 : seat.unit() % K::kValues;
    const int at =
        K::operand_offset(seat.in_tile(), seat.rank() * P.operand_units + seat.unit() - lane);
    if constexpr (K::kTier == Tier::block) {
      to_ = pinned_shared(P.operand_at + at);
    } else if constexpr (K::kTier == Tier::grid) {
      to_ = group.pinned_mailbox(P.mailbox_at + at);
      from_ = group.pinned_mailbox(P.mailbox_at + Place::operand_start());
      rounds_ = pinned(lane == 0 ? rounds_ : 0);
      if (P.exchanged_bytes != P.operand_bytes)
        values_left_ = pinned(P.depth - static_cast<int>(Place::first_value(0)));
    } else {
      // The lanes that made a granule share its peers.
      at_ = pinned(P.operand_at + at);
#pragma unroll
      for (int i = 0; i < kPeersEach; ++i) {
        peers_[i] = pinned(static_cast<int>(
            address_in_block(shared_address(0), min(i * K::kValues + lane, K::kBlocks - 1))));
      }
      last_peer_rounds_ = K::kBlocks % K::kValues == 0
                              ? rounds_
                              : pinned(lane < K::kBlocks % K::kValues ? rounds_ : 0);
    }
  }

  // Whole warps call this.
  __forceinline__ void send(int step, int round, float value) const {
    const int at = round * K::kGeometry.side_by_side * Place::kSequenceBytes + slot_bytes(step);
    Raw word = K::to_word(value);
    if constexpr (K::kTier == Tier::block) {
      if (round < rounds_) store_raw(reinterpret_cast<typename K::Word*>(to_ + at), word);
    } else {
      constexpr int kApart = K::kValues / 4;
      if constexpr (kApart == 2) word = __byte_perm(word, __shfl_down_sync(~0U, word, 1), 0x5410);
      const auto from = [&](int i) { return __shfl_sync(~0U, word, i * kApart, K::kValues); };
      if constexpr (K::kTier == Tier::grid) {
        post(to_ + at, uint4{group_.tagged(word, step), from(1), from(2), from(3)},
             round < rounds_);
      } else {
        const uint4 granule{from(0), from(1), from(2), from(3)};
#pragma unroll
        for (int i = 0; i < kPeersEach; ++i) {
          push(peers_[i] + at_ + at, granule, peers_[i] + group_.barrier_at(kPhase, step),
               round < (i == kPeersEach - 1 ? last_peer_rounds_ : rounds_));
        }
      }
    }
  }

  __forceinline__ void wait(int step) const {
    if constexpr (K::kTier == Tier::cluster) group_.wait_for_bytes(P.exchanged_bytes, kPhase, step);
  }

  // The grid polls straight into the product's registers, each warp its own part of the depth.
  template <int kCount>
  __forceinline__ void fetch(uint4 (&granules)[kCount], int step, int first_chunk,
                             int first_column) const {
    if constexpr (K::kTier == Tier::grid) {
      const char* from = from_ + slot_bytes(step) + Place::operand_step(0, first_column);
      group_.template poll<false>(
          granules, step,
          [&](int i) { return from + Place::operand_step(first_chunk + i / P.pass, i % P.pass); },
          [&](int i) {
            constexpr bool kRagged = !Place::kFma && K::kTile > 8 && K::kTile % 8 != 0;
            return (P.exchanged_bytes == P.operand_bytes ||
                    (first_chunk + i / P.pass) * 4 * K::kValues < values_left_) &&
                   (!kRagged || (first_column + i % P.pass) * 8 + Place::pair() < K::kTile);
          });
    } else {
      shared_.fetch(granules, step, first_chunk, first_column);
    }
  }

 private:
  using Place = Lane<K, kPhase>;
  static constexpr int kPeersEach =
      K::kTier == Tier::cluster ? ceil_div(K::kBlocks, K::kValues) : 1;

  static __forceinline__ int slot_bytes(int step) {
    return K::kTier == Tier::block ? 0 : (step & 1) * P.operand_bytes;
  }

  Group<K>& group_;
  int rounds_;
  typename Choose<K::kTier == Tier::grid, NoPhase, SharedOperand<K, kPhase>>::Type shared_{};
  char* to_;
  const char* from_;
  int values_left_ = 0;
  unsigned at_, peers_[kPeersEach];
  int last_peer_rounds_;
};

// Backward: every block has a partial sum for every unit, and sends each to the unit's owner.
// That moves a quarter of what broadcasting an LSTM's gate gradients would.
template <class K, int kPhase>
class Reduction {
 public:
  static constexpr ProductGeometry P = K::kGeometry.product[kPhase];

  __forceinline__ explicit Reduction(Group<K>& group) : group_(group) {
    if constexpr (K::kTier != Tier::block) {
      // In tensor-core form, neighbouring pairs swap, so that a lane has four rows of one sequence.
      odd_ = pinned(static_cast<int>(Place::pair() % 2));
      const int sequence = Place::kFma ? 0 : 2 * Place::quad() + Place::pair() % 2;
      const int source = Seat<K>::rank() * P.splits + Place::split();
      const auto row_of = [](int tile) {
        return Place::kFma ? Place::row(tile) + Place::quad() % 2 : Place::row(tile) & ~3U;
      };
      sequences_ = pinned(Place::kFma ? (Place::quad() < 2 ? K::kTile : 0) : K::kTile - sequence);
      rows_ = pinned(P.rows - static_cast<int>(row_of(0)));
#pragma unroll
      for (int tile = 0; tile < P.tiles_each; ++tile) {
        const unsigned owner = min(row_of(tile) / P.operand_units, K::kBlocks - 1);
        const int at =
            ((source * K::kTile + sequence) * P.operand_units + row_of(tile) % P.operand_units) * 4;
        if constexpr (K::kTier == Tier::grid) {
          to_[tile] = pinned(static_cast<int>(owner * P.exchanged_bytes + at));
        } else {
          const unsigned base = address_in_block(shared_address(0), owner);
          to_[tile] = pinned(static_cast<int>(base + P.sums_at + at));
          barriers_[tile] = pinned(static_cast<int>(base));
        }
      }
      inboxes_ = group.pinned_mailbox(P.mailbox_at);
      inbox_ = group.pinned_mailbox(P.mailbox_at + Seat<K>::rank() * P.exchanged_bytes +
                                    threadIdx.x * kGranuleBytes);
    }
  }

  __forceinline__ void put(int step, int tile, int column, float sum) const {
    if constexpr (K::kTier == Tier::block) {
      sums_.put(step, tile, column, sum);
    } else {
      const unsigned word = __float_as_uint(sum);
      send(step, tile, column, K::kTier == Tier::grid ? group_.tagged(word, step) : word);
    }
  }

  __forceinline__ void put(int step, int tile, int column, float4 v) const {
    if constexpr (K::kTier == Tier::block) {
      sums_.put(step, tile, column, v);
    } else {
      const bool odd = odd_ != 0;
      const float a = __shfl_xor_sync(~0U, odd ? v.x : v.y, 4);
      const float b = __shfl_xor_sync(~0U, odd ? v.z : v.w, 4);
      uint4 granule{__float_as_uint(odd ? a : v.x), __float_as_uint(odd ? b : v.z),
                    __float_as_uint(odd ? v.y : a), __float_as_uint(odd ? v.w : b)};
      if constexpr (K::kTier == Tier::grid) granule.x = group_.tagged(granule.x, step);
      send(step, tile, column * 8, granule);
    }
  }

  // Every thread calls this before `total`.
  __forceinline__ void wait(int step) const {
    if constexpr (K::kTier == Tier::cluster) {
      group_.wait_for_bytes(P.exchanged_bytes, kPhase, step);
    } else {
      if constexpr (K::kTier == Tier::grid) gather(step);
      __syncthreads();
    }
  }

  __forceinline__ float total(int step, int round) const { return sums_.total(step, round); }

 private:
  using Place = Lane<K, kPhase>;
  static constexpr int kSources = K::kBlocks * P.splits;

  static __forceinline__ unsigned mailbox_slot(int step) {
    return (step & 1) * K::kBlocks * P.exchanged_bytes;
  }

  template <class Value>
  __forceinline__ void send(int step, int tile, int sequence, Value value) const {
    const bool wanted =
        (P.row_warps * P.tiles_each * kTileRows == P.rows || tile * kTileRows < rows_) &&
        ((!Place::kFma && K::kTile % 8 == 0) || sequence < sequences_);
    const unsigned to = to_[tile] + sequence * P.operand_units * 4;
    if constexpr (K::kTier == Tier::grid) {
      post(inboxes_ + (to + mailbox_slot(step)), value, wanted);
    } else {
      push(to + sums_.slot_bytes(step), value, barriers_[tile] + group_.barrier_at(kPhase, step),
           wanted);
    }
  }

  // A thread adds up one granule of every `parts`th source.
  __forceinline__ void gather(int step) const {
    constexpr int kGranules = K::kTile * P.operand_units / 4, kItems = kGranules * P.parts;
    constexpr int kEach = ceil_div(kSources, P.parts);
    constexpr int kAtOnce = ceil_div(kEach, ceil_div(kEach, kGathered));
    constexpr bool kEven = kEach % kAtOnce == 0 && kSources % P.parts == 0;
#pragma unroll 1
    for (int first = 0; first < kItems; first += K::kThreads) {
      const int item = first + threadIdx.x;
      const bool has_item = kItems % K::kThreads == 0 || item < kItems;
      float4 sum{};
#pragma unroll 1
      for (int done = 0; done < kEach; done += kAtOnce) {
        const char* inbox = inbox_ + (mailbox_slot(step) + (first + done * kItems) * kGranuleBytes);
        uint4 granules[kAtOnce];
        group_.template poll<Place::kFma>(
            granules, step, [&](int i) { return inbox + i * kItems * kGranuleBytes; },
            [&](int i) {
              return has_item && (kEven || item + (done + i) * kItems < kSources * kGranules);
            });
#pragma unroll
        for (const uint4& v : granules) {
          sum.x += __uint_as_float(v.x), sum.y += __uint_as_float(v.y);
          sum.z += __uint_as_float(v.z), sum.w += __uint_as_float(v.w);
        }
      }
      if (has_item) shared_at<float4>(P.sums_at)[item] = sum;
    }
  }

  Group<K>& group_;
  LocalSums<K, kPhase> sums_;
  int odd_, sequences_, rows_;
  unsigned to_[P.tiles_each], barriers_[P.tiles_each];
  char* inboxes_;
  const char* inbox_;
};

}  // namespace rondo::cuda
