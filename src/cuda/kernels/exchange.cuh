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

#include "cuda/kernels/arguments.h"
#include "cuda/kernels/product.cuh"

namespace rondo::cuda {

template <class K>
class Group {
 public:
  __forceinline__ explicit Group(const ChainLaunch& launch)
      : launch_(launch),
        mailbox_(launch.mailbox +
                 static_cast<long long>((blockIdx.y * gridDim.x + blockIdx.x) / K::kBlocks) *
                     K::kGeometry.mailbox_bytes) {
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
  static __forceinline__ void end() {
    if constexpr (K::kTier == Tier::cluster) {
      arrive_in_cluster_unordered();
      wait_for_cluster();
    }
  }

  static __forceinline__ int rank() { return K::kBlocks == 1 ? 0 : blockIdx.x % K::kBlocks; }
  static __forceinline__ int chain() { return K::kTiling.chains == 1 ? 0 : blockIdx.y; }
  __forceinline__ int first_sequence() const {
    return launch_.first_sequence + blockIdx.x / K::kBlocks * K::kTile;
  }

  static __forceinline__ int slot(int step) { return K::kTier == Tier::block ? 0 : step & 1; }
  static __forceinline__ unsigned tag(int step) { return (step >> 1 & 1) ^ 1; }
  static __forceinline__ unsigned tagged(unsigned word, int step) {
    return (word & ~1U) | tag(step);
  }

  __forceinline__ char* mailbox() const { return mailbox_; }

  template <class Value>
  static __forceinline__ void send(int to_rank, int at, Value value, int phase, int step) {
    const unsigned base = address_in_block(shared_address(0), to_rank);
    push(base + at, value, base + barrier_at(phase, step));
  }

  static __forceinline__ void wait_for_bytes(int bytes, int phase, int step) {
    const unsigned barrier = shared_address(barrier_at(phase, step));
    if (threadIdx.x == K::kThreads - 1) expect_bytes(barrier, bytes);
    wait_for_phase(barrier, step >> 1 & 1);
  }

  // Waits for the granules that `address_of` names; an absent one is zero. If a peer stays silent
  // for seconds, this tells the host, and gives NaN from then on.
  template <bool kEveryWordTagged, int kCount, class Address>
  __forceinline__ void poll(uint4 (&granules)[kCount], int step, const Address& address_of) {
    constexpr int kPatience = 1 << 23;
    const unsigned wanted = tag(step), filler = kEveryWordTagged ? wanted : 0;
    for (int tries = 0;; ++tries) {
      unsigned wrong = 0;
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const auto [address, present] = address_of(i);
        granules[i] = present ? peek(address) : uint4{wanted, filler, filler, filler};
      }
#pragma unroll
      for (const uint4& v : granules) {
        wrong |= v.x ^ wanted;
        if (kEveryWordTagged) wrong |= (v.y ^ wanted) | (v.z ^ wanted) | (v.w ^ wanted);
      }
      if ((wrong & 1) == 0) break;
      if (gave_up_ || tries == kPatience) {
        gave_up_ = true;
        granules[0] = {~0U, ~0U, ~0U, ~0U};
        break;
      }
    }
    __syncwarp();
#pragma unroll
    for (uint4& v : granules) {
      v.x &= ~1U;
      if (kEveryWordTagged) v.y &= ~1U, v.z &= ~1U, v.w &= ~1U;
    }
  }

  __forceinline__ void report() const {
    if (K::kTier == Tier::grid && gave_up_) *launch_.timed_out = 1;
  }

 private:
  static __forceinline__ int barrier_at(int phase, int step) {
    return (phase * 2 + slot(step)) * 8;
  }

  const ChainLaunch& launch_;
  char* mailbox_;
  bool gave_up_ = false;
};

struct MaybeAddress {
  const char* address;
  bool present;
};

// Forward: every block gets every block's part of a phase's operand.
template <class K, int kPhase>
struct Broadcast {
  static constexpr ProductGeometry P = K::kGeometry.product[kPhase];
  Group<K>& group;
  int step;

  __forceinline__ int shared_slot() const {
    return P.operand_at + group.slot(step) * P.operand_bytes;
  }
  __forceinline__ char* mailbox_slot() const {
    return group.mailbox() + P.mailbox_at + group.slot(step) * P.operand_bytes;
  }

  // Whole warps call this, neighbouring lanes with neighbouring units.
  __forceinline__ void send(int sequence, int unit, float value, bool present) const {
    present = present && (P.operand_units == K::kGeometry.lanes || unit < P.operand_units);
    Raw word = K::to_word(value);
    if constexpr (K::kTier == Tier::block) {
      using Word = typename K::Word;
      if (present)
        store_raw(shared_at<Word>(shared_slot() + K::operand_offset(sequence, unit)), word);
    } else {
      constexpr int kApart = K::kValues / 4;
      if constexpr (kApart == 2) word |= __shfl_down_sync(~0U, word, 1) << 16;
      const auto from = [&](int i) { return __shfl_sync(~0U, word, i * kApart, K::kValues); };
      uint4 granule{from(0), from(1), from(2), from(3)};
      const int lane = unit % K::kValues;
      const int at = K::operand_offset(sequence, group.rank() * P.operand_units + unit - lane);
      if constexpr (K::kTier == Tier::grid) {
        granule.x = group.tagged(granule.x, step);
        if (present && lane == 0) post(mailbox_slot() + at, granule);
      } else {
#pragma unroll
        for (int first = 0; first < K::kBlocks; first += K::kValues) {
          if (present && first + lane < K::kBlocks) {
            group.send(first + lane, shared_slot() + at, granule, kPhase, step);
          }
        }
      }
    }
  }

  __forceinline__ void wait() const {
    if constexpr (K::kTier == Tier::cluster) group.wait_for_bytes(P.exchanged_bytes, kPhase, step);
  }

  // The grid polls straight into the product's registers, each warp its own part of the depth.
  template <int kCount, class Offset>
  __forceinline__ void fetch(uint4 (&granules)[kCount], const Offset& offset_of) const {
    if constexpr (K::kTier == Tier::grid) {
      const char* slot = mailbox_slot();
      group.template poll<false>(granules, step, [&](int i) {
        constexpr int kChunkBytes = K::kTile * 4 * kGranuleBytes;
        const unsigned at = offset_of(i);
        const bool sent = P.exchanged_bytes == P.operand_bytes ||
                          (at / kChunkBytes * 4 + threadIdx.x % 4) * K::kValues < P.depth;
        return MaybeAddress{slot + at, sent};
      });
    } else {
      SharedOperand{shared_slot()}.fetch(granules, offset_of);
    }
  }
};

// Backward: every block has a partial sum for every unit, and sends each to the unit's owner.
// That moves a quarter of what broadcasting an LSTM's gate gradients would.
template <class K, int kPhase>
struct Reduction {
  static constexpr ProductGeometry P = K::kGeometry.product[kPhase];
  static constexpr int kSources = K::kBlocks * P.splits;
  Group<K>& group;
  int step;

  __forceinline__ LocalSums<K, kPhase> sums() const {
    return {K::kTier == Tier::cluster ? group.slot(step) : 0};
  }

  __forceinline__ void operator()(int split, int row, int sequence, float sum) const {
    if constexpr (K::kTier == Tier::block) {
      sums()(split, row, sequence, sum);
    } else {
      const unsigned word = __float_as_uint(sum);
      send(split, row, sequence, K::kTier == Tier::grid ? group.tagged(word, step) : word);
    }
  }

  __forceinline__ void operator()(int split, int row, int sequence, float4 v) const {
    if constexpr (K::kTier == Tier::block) {
      sums()(split, row, sequence, v);
    } else {
      // Neighbouring pairs of rows swap, so that each lane has four rows of one sequence.
      const bool odd = (row & 2) != 0;
      const float a = __shfl_xor_sync(~0U, odd ? v.x : v.y, 4);
      const float b = __shfl_xor_sync(~0U, odd ? v.z : v.w, 4);
      uint4 granule{__float_as_uint(odd ? a : v.x), __float_as_uint(odd ? b : v.z),
                    __float_as_uint(odd ? v.y : a), __float_as_uint(odd ? v.w : b)};
      if constexpr (K::kTier == Tier::grid) granule.x = group.tagged(granule.x, step);
      sequence += odd ? 1 : 0;
      if (K::kTile % 8 == 0 || sequence < K::kTile) send(split, row & ~3, sequence, granule);
    }
  }

  // After this, `sums().total` is ready.
  __forceinline__ void wait() const {
    if constexpr (K::kTier == Tier::cluster) {
      group.wait_for_bytes(P.exchanged_bytes, kPhase, step);
    } else {
      if constexpr (K::kTier == Tier::grid) gather();
      __syncthreads();
    }
  }

 private:
  __forceinline__ char* inboxes() const {
    return group.mailbox() + P.mailbox_at + group.slot(step) * K::kBlocks * P.exchanged_bytes;
  }

  template <class Value>
  __forceinline__ void send(int split, unsigned row, int sequence, Value value) const {
    if (P.row_warps * P.tiles_each * kTileRows > P.rows && row >= P.rows) return;
    const int owner = row / P.operand_units, source = group.rank() * P.splits + split;
    const int at = ((source * K::kTile + sequence) * P.operand_units + row % P.operand_units) * 4;
    if constexpr (K::kTier == Tier::grid) {
      post(inboxes() + static_cast<unsigned>(owner * P.exchanged_bytes + at), value);
    } else {
      group.send(owner, P.sums_at + group.slot(step) * P.sums_bytes + at, value, kPhase, step);
    }
  }

  // A thread adds up one granule of every `parts`th source.
  __forceinline__ void gather() const {
    constexpr int kGranules = K::kTile * P.operand_units / 4, kItems = kGranules * P.parts;
    constexpr int kEach = ceil_div(kSources, P.parts);
    constexpr int kAtOnce = ceil_div(kEach, ceil_div(kEach, 8));
#pragma unroll 1
    for (int first = threadIdx.x / 32 * 32; first < kItems; first += K::kThreads) {
      const int item = first + threadIdx.x % 32;
      float4 sum{};
#pragma unroll 1
      for (int done = 0; done < kEach; done += kAtOnce) {
        uint4 granules[kAtOnce];
        const char* inbox =
            inboxes() + static_cast<unsigned>(group.rank() * P.exchanged_bytes +
                                              (item + done * kItems) * kGranuleBytes);
        group.template poll<K::kArithmetic == Arithmetic::fma>(granules, step, [&](int i) {
          const bool sent = kEach % kAtOnce == 0 && kSources % P.parts == 0
                                ? true
                                : item + (done + i) * kItems < kSources * kGranules;
          return MaybeAddress{inbox + i * kItems * kGranuleBytes,
                              sent && (kItems % 32 == 0 || item < kItems)};
        });
#pragma unroll
        for (const uint4& v : granules) {
          sum.x += __uint_as_float(v.x), sum.y += __uint_as_float(v.y);
          sum.z += __uint_as_float(v.z), sum.w += __uint_as_float(v.w);
        }
      }
      if (item < kItems) shared_at<float4>(P.sums_at)[item] = sum;
    }
  }
};

}  // namespace rondo::cuda
