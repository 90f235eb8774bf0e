// How the blocks of a group pass values to each other, once for each stage of each step.
//
// Block:    Shared memory, between two barriers.
// Cluster:  `st.async` into each peer's shared memory, counted by its mbarrier.
// Grid:     A mailbox in global memory, polled. The lowest bit of a vector is a tag that flips
//           whenever its slot is reused, so no value, NaN or not, can pass for a missing one.
//
// Step t uses slot t % 2. A block sends step t + 1 only after a barrier that follows its reads of
// step t, and nobody can send step t + 2 before hearing step t + 1 from all; so two slots do.
// Clusters and cooperative grids are resident together, so other work cannot deadlock them.
#pragma once

#include "cuda/kernels/resident/thread_map.cuh"

namespace rondo::cuda {

template <class K>
class Group {
 public:
  __forceinline__ explicit Group(const ResidentLaunch& launch, bool zeroes_operands = true)
      : launch_(launch) {
    for (int at = kBarrierBytes + threadIdx.x * kVectorBytes;
         zeroes_operands && at < K::kGeometry.zeroed_bytes; at += K::kThreads * kVectorBytes) {
      *shared_at<uint4>(at) = {};
    }
    if constexpr (K::kTier == Tier::cluster) {
      if (threadIdx.x < 2 * (K::kLastStage + 1)) make_barrier(shared_address(threadIdx.x * 8));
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

  static __forceinline__ int segment() { return K::kTiling.segments == 1 ? 0 : blockIdx.y; }
  static __forceinline__ unsigned tag(int step) { return (step >> 1 & 1) ^ 1; }
  static __forceinline__ unsigned tagged(unsigned word, int step) {
    return (word & ~1U) | tag(step);
  }
  static __forceinline__ int barrier_at(int stage, int step) {
    return (stage * 2 + (step & 1)) * 8;
  }

  // Null outside the grid tier.
  __forceinline__ char* pinned_mailbox(int offset) const {
    const long long group = (blockIdx.y * gridDim.x + blockIdx.x) / K::kBlocks;
    return K::kTier == Tier::grid
               ? pinned(launch_.mailbox + group * K::kGeometry.mailbox_bytes + offset)
               : nullptr;
  }

  __forceinline__ void wait_for_bytes(int bytes, int stage, int step) const {
    const unsigned barrier = barriers_ + barrier_at(stage, step);
    if (counts_bytes_ != 0) expect_bytes(barrier, bytes);
    wait_for_phase(barrier, step >> 1 & 1);
  }

  // Waits for each vector i that is `sent(i)`, at `address(i)`; the others are zero. If a peer
  // stays silent for seconds, this tells the host, and gives NaN from then on.
  template <bool kEveryWordTagged, int kCount, class Address, class Sent>
  __forceinline__ void poll(uint4 (&vectors)[kCount], int step, const Address& address,
                            const Sent& sent) {
    const unsigned wanted = tag(step), filler = kEveryWordTagged ? wanted : 0;
#pragma unroll
    for (uint4& v : vectors) v = {wanted, filler, filler, filler};
    unsigned wrong;
    int tries = gave_up_;
    do {
#pragma unroll
      for (int i = 0; i < kCount; ++i) peek(vectors[i], address(i), sent(i));
      unsigned all = ~0U, any = 0;
#pragma unroll
      for (const uint4& v : vectors) {
        all &= kEveryWordTagged ? v.x & v.y & v.z & v.w : v.x;
        any |= kEveryWordTagged ? v.x | v.y | v.z | v.w : v.x;
      }
      wrong = (wanted != 0 ? ~all : any) & 1;
    } while (wrong != 0 && ++tries < kPatience);
    __syncwarp();
#pragma unroll
    for (uint4& v : vectors) {
      v.x &= ~1U;
      if (kEveryWordTagged) v.y &= ~1U, v.z &= ~1U, v.w &= ~1U;
    }
    if (wrong != 0) gave_up_ = kPatience, vectors[0] = {~0U, ~0U, ~0U, ~0U};
  }

 private:
  static constexpr bool kCluster = K::kTier == Tier::cluster;

  const ResidentLaunch& launch_;
  unsigned barriers_ = kCluster ? pinned(static_cast<int>(shared_address(0))) : 0;
  int counts_bytes_ = kCluster ? pinned(threadIdx.x == K::kThreads - 1 ? 1 : 0) : 0;
  int gave_up_ = 0;
};

// Forward: every block gets every block's part of a stage's operand.
template <class K, int kStage>
class Broadcast {
 public:
  static constexpr ProductGeometry P = K::kGeometry.product[kStage];

  __forceinline__ Broadcast(Group<K>& group, const ThreadMap<K>& thread)
      : group_(group), items_(thread.items_passed(P.operand_units)) {
    const int at =
        P.operand_at +
        K::operand_offset(thread.in_tile(), thread.rank() * P.operand_units + thread.unit());
    if constexpr (K::kTier == Tier::block) {
      to_ = pinned_shared(at);
      return;
    }
    // Neighbouring lanes send neighbouring vectors to one peer, so that they travel together.
    const int first_peer = threadIdx.x % 32 / kVectors;
    source_ = pinned(static_cast<int>(threadIdx.x % kVectors * K::kValues));
    at_ = __shfl_sync(~0U, at, source_);
    items_ = __shfl_sync(~0U, items_, source_);
    if constexpr (K::kTier == Tier::grid) {
      to_ = group.pinned_mailbox(P.mailbox_at + (at_ - P.operand_at));
      from_ = group.pinned_mailbox(P.mailbox_at + Place::operand_start());
      items_ = pinned(first_peer == 0 ? items_ : 0);
      if (P.exchanged_bytes != P.operand_bytes)
        values_left_ = pinned(P.depth - static_cast<int>(Place::first_value(0)));
    } else if constexpr (K::kTier == Tier::cluster) {
#pragma unroll
      for (int i = 0; i < kPeersEach; ++i) {
        peers_[i] = pinned(static_cast<int>(address_in_block(
            shared_address(0), min(i * kPeersAtOnce + first_peer, K::kBlocks - 1))));
      }
      peers_left_ = pinned(K::kBlocks - first_peer);
    }
  }

  // Whole warps call this.
  __forceinline__ void send(int step, const float (&values)[ThreadMap<K>::kItems]) const {
    const auto offset = [&](int item) {
      return item * G.side_by_side * Place::kSequenceBytes + slot_bytes(step);
    };
    uint4 vectors[ThreadMap<K>::kItems];
    ThreadMap<K>::for_each_item([&](int item) {
      Raw word = K::to_word(values[item]);
      if constexpr (K::kTier == Tier::block) {
        if (item < items_) store_raw(reinterpret_cast<typename K::Word*>(to_ + offset(item)), word);
      } else {
        constexpr int kApart = K::kValues / 4;
        if constexpr (kApart == 2) word = __byte_perm(word, __shfl_down_sync(~0U, word, 1), 0x5410);
        const auto from = [&](int i) { return __shfl_sync(~0U, word, source_ + i * kApart); };
        vectors[item] = {from(0), from(1), from(2), from(3)};
      }
    });
    if constexpr (K::kTier == Tier::grid) {
      ThreadMap<K>::for_each_item([&](int item) {
        vectors[item].x = group_.tagged(vectors[item].x, step);
        post(to_ + offset(item), vectors[item], item < items_);
      });
    } else if constexpr (K::kTier == Tier::cluster) {
      const auto push_to = [&](int first, int last) {
        if (!kAllSend && items_ == 0) return;
        ThreadMap<K>::for_each_item([&](int item) {
          if ((item + 1) * G.side_by_side > K::kTile && item >= items_) return;
#pragma unroll
          for (int i = first; i < last; ++i) {
            push(peers_[i] + at_ + offset(item), vectors[item],
                 peers_[i] + group_.barrier_at(kStage, step));
          }
        });
      };
      constexpr int kWhole = K::kBlocks / kPeersAtOnce;
      push_to(0, kWhole);
      if (kWhole < kPeersEach && kWhole * kPeersAtOnce < peers_left_) push_to(kWhole, kPeersEach);
    }
  }

  __forceinline__ void wait(int step) const {
    if constexpr (K::kTier == Tier::cluster) group_.wait_for_bytes(P.exchanged_bytes, kStage, step);
    // A poll that comes too early costs a whole round trip. On an H100 this gains 2 to 8% at hidden
    // sizes from 1024, where 400 clocks lose. The FMA form gains 3% at hidden 512.
    if constexpr (K::kTier == Tier::grid && K::kTiling.input == 0) pause(Place::kFma ? 30 : 200);
  }

  // The grid polls straight into the product's registers, each warp its own part of the depth.
  template <int kCount>
  __forceinline__ void fetch(uint4 (&vectors)[kCount], int step, int first_slice,
                             int first_column) const {
    if constexpr (K::kTier == Tier::grid) {
      const char* from = from_ + slot_bytes(step) + Place::operand_step(0, first_column);
      group_.template poll<false>(
          vectors, step,
          [&](int i) {
            return from +
                   Place::operand_step(first_slice + i / P.columns_at_once, i % P.columns_at_once);
          },
          [&](int i) {
            constexpr bool kRagged = !Place::kFma && K::kTile > 8 && K::kTile % 8 != 0;
            return (P.exchanged_bytes == P.operand_bytes ||
                    (first_slice + i / P.columns_at_once) * 4 * K::kValues < values_left_) &&
                   (!kRagged ||
                    (first_column + i % P.columns_at_once) * 8 + Place::pair() < K::kTile);
          });
    } else {
      shared_.fetch(vectors, step, first_slice, first_column);
    }
  }

 private:
  using Place = Lane<K, kStage>;
  static constexpr Geometry G = K::kGeometry;
  static constexpr int kUnitThreads = G.side_by_side * G.row_threads;
  // The vectors that a warp's units make for one item.
  static constexpr int kVectors = (kUnitThreads > 16 ? 32 : kUnitThreads > 8 ? 16 : 8) / K::kValues;
  static constexpr bool kAllSend =
      kUnitThreads % (kVectors * K::kValues) == 0 && P.operand_units == G.row_threads;
  static constexpr int kPeersAtOnce = 32 / kVectors;
  static constexpr int kPeersEach =
      K::kTier == Tier::cluster ? ceil_div(K::kBlocks, kPeersAtOnce) : 1;

  static __forceinline__ int slot_bytes(int step) {
    return K::kTier == Tier::block ? 0 : (step & 1) * P.operand_bytes;
  }

  Group<K>& group_;
  int items_;
  typename Choose<K::kTier == Tier::grid, Absent, SharedOperand<K, kStage>>::Type shared_{};
  char* to_;
  const char* from_;
  int values_left_ = 0;
  unsigned at_, peers_[kPeersEach];
  int source_, peers_left_;
};

// Backward: every block has a partial sum for every unit, and sends each to the unit's owner.
// That moves a quarter of what broadcasting an LSTM's gate gradients would.
template <class K, int kStage>
class Reduction {
 public:
  static constexpr ProductGeometry P = K::kGeometry.product[kStage];

  __forceinline__ explicit Reduction(Group<K>& group) : group_(group) {
    if constexpr (K::kTier != Tier::block) {
      // In tensor-core form, neighbouring pairs swap, so that a lane has four rows of one sequence.
      odd_ = pinned(static_cast<int>(Place::pair() % 2));
      const int sequence = Place::kFma ? 0 : 2 * Place::quad() + Place::pair() % 2;
      const int source = ThreadMap<K>::rank() * P.splits + Place::split();
      const auto row_of = [](int fragment) {
        return Place::kFma ? Place::row(fragment) + Place::quad() % 2 : Place::row(fragment) & ~3U;
      };
      sequences_ = pinned(Place::kFma ? (Place::quad() < 2 ? K::kTile : 0) : K::kTile - sequence);
      rows_ = pinned(P.rows - static_cast<int>(row_of(0)));
#pragma unroll
      for (int fragment = 0; fragment < P.fragments_each; ++fragment) {
        const unsigned owner = min(row_of(fragment) / P.operand_units, K::kBlocks - 1);
        const unsigned row = row_of(fragment) % P.operand_units;
        if constexpr (K::kTier == Tier::grid) {
          // As in shared memory, without the padding.
          const int at = 4 * (source * K::kTile * P.operand_units +
                              (Place::kFma ? row : (row / 4 * K::kTile + sequence) * 4));
          to_[fragment] = pinned(static_cast<int>(owner * P.exchanged_bytes + at));
        } else {
          const unsigned base = address_in_block(shared_address(0), owner);
          to_[fragment] =
              pinned(static_cast<int>(base + P.sums_at + source * (P.sums_bytes / P.parts) +
                                      4 * P.sum_offset(sequence, row)));
          barriers_[fragment] = pinned(static_cast<int>(base));
        }
      }
      inboxes_ = group.pinned_mailbox(P.mailbox_at);
      inbox_ = group.pinned_mailbox(P.mailbox_at + ThreadMap<K>::rank() * P.exchanged_bytes +
                                    threadIdx.x * kVectorBytes);
    }
  }

  template <class Sum>
  __forceinline__ void put(int step, int first_column,
                           const Sum (&sums)[P.columns_at_once][P.fragments_each]) const {
    if constexpr (K::kTier == Tier::block) {
      sums_.put(step, first_column, sums);
    } else {
      decltype(message(step, Sum())) messages[P.columns_at_once][P.fragments_each];
#pragma unroll
      for (int i = 0; i < P.columns_at_once * P.fragments_each; ++i) {
        messages[i / P.fragments_each][i % P.fragments_each] =
            message(step, sums[i / P.fragments_each][i % P.fragments_each]);
      }
      if (K::kTier == Tier::cluster && !kAllSend && sequences_ <= 0) return;
#pragma unroll
      for (int i = 0; i < P.columns_at_once * P.fragments_each; ++i) {
        send(step, i % P.fragments_each,
             (first_column + i / P.fragments_each) * Place::kColumnSequences,
             messages[i / P.fragments_each][i % P.fragments_each]);
      }
    }
  }

  // Every thread calls this before `total`.
  __forceinline__ void wait(int step) const {
    if constexpr (K::kTier == Tier::cluster) {
      group_.wait_for_bytes(P.exchanged_bytes, kStage, step);
    } else {
      if constexpr (K::kTier == Tier::grid) gather(step);
      __syncthreads();
    }
  }

  __forceinline__ float total(int step, int item) const { return sums_.total(step, item); }

 private:
  using Place = Lane<K, kStage>;
  static constexpr int kSources = K::kBlocks * P.splits;
  static constexpr bool kAllSend = !Place::kFma && K::kTile % 8 == 0;

  static __forceinline__ unsigned mailbox_slot(int step) {
    return (step & 1) * K::kBlocks * P.exchanged_bytes;
  }

  __forceinline__ unsigned message(int step, float sum) const {
    return K::kTier == Tier::grid ? group_.tagged(__float_as_uint(sum), step)
                                  : __float_as_uint(sum);
  }

  __forceinline__ uint4 message(int step, float4 v) const {
    const bool odd = odd_ != 0;
    const float a = __shfl_xor_sync(~0U, odd ? v.x : v.y, 4);
    const float b = __shfl_xor_sync(~0U, odd ? v.z : v.w, 4);
    return {message(step, odd ? a : v.x), __float_as_uint(odd ? b : v.z),
            __float_as_uint(odd ? v.y : a), __float_as_uint(odd ? v.w : b)};
  }

  template <class Message>
  __forceinline__ void send(int step, int fragment, int sequence, Message message) const {
    const bool has_row =
        ((P.row_warps - 1) * P.fragments_each + fragment + 1) * kFragmentRows <= P.rows ||
        fragment * kFragmentRows < rows_;
    const unsigned to = to_[fragment] + sequence * P.sums_pitch * 4;
    if constexpr (K::kTier == Tier::grid) {
      post(inboxes_ + (to + mailbox_slot(step)), message,
           has_row && (kAllSend || sequence < sequences_));
    } else if (has_row &&
               (Place::kFma || K::kTile < 8 || K::kTile % 8 == 0 || sequence < sequences_)) {
      push(to + sums_.slot_bytes(step), message,
           barriers_[fragment] + group_.barrier_at(kStage, step));
    }
  }

  // A thread adds up one vector of every `parts`th source.
  __forceinline__ void gather(int step) const {
    constexpr int kVectors = K::kTile * P.operand_units / 4, kPieces = kVectors * P.parts;
    constexpr int kEach = ceil_div(kSources, P.parts);
    constexpr int kAtOnce = ceil_div(kEach, ceil_div(kEach, kGathered));
    constexpr bool kEven = kEach % kAtOnce == 0 && kSources % P.parts == 0;
#pragma unroll 1
    for (int first = 0; first < kPieces; first += K::kThreads) {
      const int piece = first + threadIdx.x;
      const bool has_piece = kPieces % K::kThreads == 0 || piece < kPieces;
      float4 sum{};
#pragma unroll 1
      for (int done = 0; done < kEach; done += kAtOnce) {
        const char* inbox = inbox_ + (mailbox_slot(step) + (first + done * kPieces) * kVectorBytes);
        uint4 vectors[kAtOnce];
        group_.template poll<Place::kFma>(
            vectors, step, [&](int i) { return inbox + i * kPieces * kVectorBytes; },
            [&](int i) {
              return has_piece && (kEven || piece + (done + i) * kPieces < kSources * kVectors);
            });
#pragma unroll
        for (const uint4& v : vectors) {
          sum.x += __uint_as_float(v.x), sum.y += __uint_as_float(v.y);
          sum.z += __uint_as_float(v.z), sum.w += __uint_as_float(v.w);
        }
      }
      const unsigned padding =
          Place::kFma || K::kTile % 2 != 0 ? 0 : static_cast<unsigned>(piece) / K::kTile;
      if (has_piece) shared_at<float4>(P.sums_at)[piece + padding] = sum;
    }
  }

  Group<K>& group_;
  LocalSums<K, kStage> sums_;
  int odd_, sequences_, rows_;
  unsigned to_[P.fragments_each], barriers_[P.fragments_each];
  char* inboxes_;
  const char* inbox_;
};

}  // namespace rondo::cuda
