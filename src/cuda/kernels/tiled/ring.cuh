// The ring of slots between a block's loader and its teams, and the barriers around it.
#pragma once

#include "cuda/kernels/tiled/instructions.cuh"
#include "cuda/kernels/tiled/tile.cuh"

namespace rondo::cuda {

// A position in the ring. The loader and every team each keep their own.
template <class K>
class Ring {
 public:
  static __forceinline__ void make_barriers() {
    constexpr int kLoaders = K::kTeam.warpgroup_mma ? 1 : 32;
    constexpr int kWarps = K::kGeometry.team_warps;
    const int index = threadIdx.x;
    if (index < kSlots) {
      make_barrier(barrier(index), kLoaders);
      // An operand's panel lands in every block that shares it, so all must be done with the slot.
      make_barrier(barrier(kMaxSlots + index), kWarps * K::kSharers);
    }
    if (index < kMaxTeams) {
      make_barrier(turn(index), kWarps);
      make_barrier(stored(index), kWarps);
      make_barrier(noticed(index), 1);
      if constexpr (K::kDepthParts > 1) {
        make_barrier(inbox_filled(index), kWarps);
        make_barrier(inboxes_emptied(index), kWarps * K::kBlocks);
      }
    }
    if (index == 0) {
      make_barrier(weights_landed(), kLoaders);
      store_word(gave_up(), 0);
      store_word(ready_tiles(), 0);
    }
  }

  static __forceinline__ unsigned turn(int team) { return barrier(2 * kMaxSlots + team); }
  // A team has stored a tile's results, and its announcer has seen that.
  static __forceinline__ unsigned stored(int team) { return turn(kMaxTeams + team); }
  static __forceinline__ unsigned noticed(int team) { return turn(2 * kMaxTeams + team); }
  static __forceinline__ unsigned inbox_filled(int team) { return turn(3 * kMaxTeams + team); }
  static __forceinline__ unsigned inboxes_emptied(int team) { return turn(4 * kMaxTeams + team); }
  static __forceinline__ unsigned weights_landed() { return turn(5 * kMaxTeams); }
  // The watcher's words: whether it has stopped waiting for other blocks, and how many of this
  // block's tiles have all that they need from them.
  static __forceinline__ unsigned gave_up() { return weights_landed() + kMbarrierBytes; }
  static __forceinline__ unsigned ready_tiles() { return gave_up() + sizeof(unsigned); }
  static __forceinline__ unsigned held_weights() {
    constexpr int kAt = K::kGeometry.held_at;
    return panel_address(kAt);
  }

  __forceinline__ unsigned operand() const {
    constexpr int kSlotBytes = K::kGeometry.slot_bytes;
    return panel_address(slot_ * kSlotBytes);
  }
  __forceinline__ unsigned streamed_weights() const {
    constexpr int kAt = K::kTeam.slot_panels * K::kGeometry.operand_panel_bytes;
    return operand() + kAt;
  }
  // The first slot of an operand brings the ranges of its rows.
  __forceinline__ unsigned ranges() const {
    constexpr int kAt = K::kGeometry.ranges_at, kBytes = K::kGeometry.range_bytes;
    return panel_address(kAt + slot_ * kBytes);
  }
  __forceinline__ unsigned filled() const { return barrier(slot_); }
  __forceinline__ unsigned emptied() const { return barrier(kMaxSlots + slot_); }

  __forceinline__ void wait_until_filled() const { wait_for_phase(filled(), parity_); }
  // A new barrier counts as past the phase before its first, so the first lap does not wait.
  __forceinline__ void wait_until_emptied() const { wait_for_phase(emptied(), parity_ ^ 1); }

  template <int kCount = 1>
  __forceinline__ void advance() {
    slot_ += kCount % kSlots;
    parity_ ^= kCount / kSlots % 2;
    if (slot_ >= kSlots) {
      slot_ -= kSlots;
      parity_ ^= 1;
    }
  }

 private:
  static constexpr int kSlots = K::kTeam.slots;

  static __forceinline__ unsigned barrier(int index) {
    constexpr int kAt = K::kGeometry.barriers_at;
    return panel_address(kAt + index * kMbarrierBytes);
  }

  int slot_ = 0;
  int parity_ = 0;
};

}  // namespace rondo::cuda
