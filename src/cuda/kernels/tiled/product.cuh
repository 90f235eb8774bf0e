// A team's products, from the panels in the ring to sums in registers.
#pragma once

#include "cuda/kernels/tiled/integer_sums.cuh"
#include "cuda/kernels/tiled/ring.cuh"

namespace rondo::cuda {

// A thread's sums, in the order of the tensor cores.
template <class K>
struct Sums {
  static constexpr int kSlabs = K::kTeam.slabs;
  static constexpr int kPerBank = K::kTeam.units / 2;
  static constexpr int kPerSlab = K::kGeometry.banks * kPerBank;

  float slab[kSlabs][kPerSlab];

  __forceinline__ float& at(int bank, int row, int run, int unit) {
    return slab[row / 2][sum_index<K>(bank, row, run, unit)];
  }
  __forceinline__ void hold_all() {
#pragma unroll
    for (int i = 0; i < kSlabs * kPerSlab; ++i) hold(slab[i / kPerSlab][i % kPerSlab]);
  }
  __forceinline__ void spoil() {
    constexpr int kBank = K::kBackward ? K::kGeometry.gate_banks : 0;
#pragma unroll
    for (int row = 0; row < K::kThreadRows; ++row) at(kBank, row, 0, 0) = __uint_as_float(~0U);
  }
};

// The teams of a block multiply in turn, in the order in which the loader fills the ring.
template <class K>
class Product {
 public:
  __forceinline__ Product(int team, int team_warp)
      : team_(team), team_warp_(team_warp), turn_parity_(team == 0 ? 1 : 0) {
    if constexpr (K::kTeam.holds_weights) wait_for_phase(Ring<K>::weights_landed(), 0);
  }

  // Moves past the slots of another team's tile.
  __forceinline__ void skip(const Tile<K>& tile) {
    constexpr auto slots_from = [](int first) {
      return K::kGeometry.operand[first].slots + K::kGeometry.operand[first + 1].slots;
    };
    if (tile.multiplies_inputs()) ring_.template advance<slots_from(kInputOperand)>();
    if (tile.has_remainders()) ring_.template advance<K::kGeometry.operand[kInputOperand].slots>();
    if (tile.multiplies_gradients()) ring_.template advance<slots_from(kGradientOperand)>();
  }

  __forceinline__ void wait_for_turn() {
    if constexpr (kTeams > 1) {
      wait_for_phase(Ring<K>::turn(team_), turn_parity_);
      turn_parity_ ^= 1;
    }
  }
  __forceinline__ void pass_turn() const {
    if constexpr (kTeams > 1) {
      arrive(Ring<K>::turn(team_ + 1 == kTeams ? 0 : team_ + 1), threadIdx.x % 32 == 0);
    }
  }

  // Once the sums have been set, and before a product adds to them.
  __forceinline__ void start(Sums<K>& sums) const {
    if constexpr (kIsAsync) sums.hold_all();
  }
  __forceinline__ void start(IntegerSums<K>& sums) const {
    unsigned ranges[K::kThreadRows];
    read_ranges(ranges);
    sums.start(ranges);
  }

  // Those of this thread's rows of the next operand.
  __forceinline__ void read_ranges(unsigned (&words)[K::kThreadRows]) const {
    ring_.wait_until_filled();
    const int first = first_row_of<K>(team_warp_) + threadIdx.x % 32 / 4;
#pragma unroll
    for (int row = 0; row < K::kThreadRows; ++row) {
      words[row] = load_word(ring_.ranges() + (first + Place<K>::sequences_to(row)) * 4);
    }
  }

  // `meanwhile` runs while the tensor cores work on the first slot. Once a panel of the last
  // round's results has come, so has all else that the round stored.
  template <int kIndex, class AnySums, class Meanwhile>
  __forceinline__ void add(AnySums& sums, const Meanwhile& meanwhile) {
    constexpr int kInSlot = K::kGeometry.slot_slices;
    constexpr int kSlices = K::kGeometry.operand[kIndex].slices;
    add_slot<kIndex, smaller(kInSlot, kSlices)>(sums, 0);
    meanwhile();
#pragma unroll 1
    for (int slot = 1; slot < kSlices / kInSlot; ++slot) add_slot<kIndex, kInSlot>(sums, slot);
    if constexpr (kSlices > kInSlot && kSlices % kInSlot != 0) {
      add_slot<kIndex, kSlices % kInSlot>(sums, kSlices / kInSlot);
    }
  }
  template <int kIndex, class AnySums>
  __forceinline__ void add(AnySums& sums) {
    add<kIndex>(sums, [] {});
  }

  template <class AnySums>
  __forceinline__ void finish(AnySums& sums) {
    if constexpr (kIsAsync) {
      wait_for_wgmma<0>();
      sums.hold_all();
      release(in_use_);
      in_use_ = 0;
    }
    // Sums from operands that never arrived must not pass for results.
    if (load_word(Ring<K>::gave_up()) != 0) sums.spoil();
  }

  // Gives the cluster's other blocks their banks, and adds what they give to this one's. A thread
  // swaps with those that have its number, since they have the same sequences and units.
  __forceinline__ void swap_parts(Sums<K>& sums) {
    constexpr int kOwn = K::kGeometry.gate_banks, kVectors = kSlabs * Sums<K>::kPerBank / 4;
    constexpr int kInboxesAt = K::kGeometry.inboxes_at, kBytes = K::kGeometry.team_inbox_bytes;
    constexpr int kWarps = K::kGeometry.team_warps, kPitch = 32 * kWarps * kVectorBytes;
    const unsigned inbox = panel_address(kInboxesAt + team_ * kBytes +
                                         (team_warp_ * 32 + threadIdx.x % 32) * kVectorBytes);
    const unsigned filled = Ring<K>::inbox_filled(team_);
    const auto four_sums = [&](int part, int i) {
      return sums.slab[i % kSlabs] + (kOwn + part) * Sums<K>::kPerBank + i / kSlabs * 4;
    };
    if (threadIdx.x % 32 == 0) expect_bytes(filled, kBytes / kWarps);
    wait_for_phase(Ring<K>::inboxes_emptied(team_), swap_parity_ ^ 1);
#pragma unroll
    for (int part = 1; part < K::kDepthParts; ++part) {
      const int owner = (blockIdx.x + part) % K::kDepthParts;
      const unsigned to = address_in_block(inbox + (part - 1) * kVectors * kPitch, owner);
#pragma unroll
      for (int i = 0; i < kVectors; ++i) {
        const float* four = four_sums(part, i);
        push(to + i * kPitch,
             uint4{__float_as_uint(four[0]), __float_as_uint(four[1]), __float_as_uint(four[2]),
                   __float_as_uint(four[3])},
             address_in_block(filled, owner));
      }
    }
    wait_for_phase(filled, swap_parity_);
    swap_parity_ ^= 1;
#pragma unroll
    for (int i = 0; i < (K::kDepthParts - 1) * kVectors; ++i) {
      const float4 given = *shared_pointer<float4>(inbox + i * kPitch);
      float* const four = four_sums(0, i % kVectors);
      four[0] += given.x, four[1] += given.y, four[2] += given.z, four[3] += given.w;
    }
    __syncwarp();
    arrive_in_group<K::kBlocks>(Ring<K>::inboxes_emptied(team_), true);
  }

 private:
  using Element = typename K::Operand;
  static constexpr bool kIsAsync = K::kTeam.warpgroup_mma;
  static constexpr int kTeams = K::kTeam.teams;
  static constexpr int kSlabs = K::kTeam.slabs;
  static constexpr int kUnits = K::kTeam.units;
  static constexpr int kOperandPitch = K::kGeometry.operand_panel_bytes;

  template <int kIndex, int kSlices, class AnySums>
  __forceinline__ void add_slot(AnySums& sums, int slot) {
    constexpr int kWeightsAt = K::kGeometry.operand[kIndex].weights_at;
    constexpr int kPitch = K::kGeometry.operand[kIndex].weight_panel_bytes;
    constexpr int kColumns = K::kGeometry.operand[kIndex].gates * kUnits;
    // Integer sums are those of one operand, and so lie in one run.
    constexpr int kSharedColumns =
        K::kInt8 ? kColumns : K::kGeometry.operand[kIndex].shared_gates * kUnits;
    constexpr int kOwnColumns = kColumns - kSharedColumns;
    constexpr int kOwnAt = K::kGeometry.operand[kIndex].own_bank * Sums<K>::kPerBank;
    constexpr bool kHeld = K::kTeam.holds_weights;
    const unsigned weights =
        kHeld ? Ring<K>::held_weights() + kWeightsAt + slot * (K::kTeam.slot_panels * kPitch)
              : ring_.streamed_weights();
    ring_.wait_until_filled();
    if constexpr (kIsAsync) {
      multiply_as_warpgroup<kSlices, kPitch, kSharedColumns, kOwnColumns, kOwnAt>(sums, weights);
      // This slot's instructions are queued, so the tensor cores stay busy during the wait.
      wait_for_wgmma<1>();
      release(in_use_);
      in_use_ = ring_.emptied();
    } else {
      multiply_as_warp<kSlices, kPitch, kSharedColumns, kOwnColumns, kOwnAt>(sums, weights);
      __syncwarp();
      release(ring_.emptied());
    }
    ring_.advance();
  }

  template <int kSlices, int kPitch, int kSharedColumns, int kOwnColumns, int kOwnAt, class AnySums>
  __forceinline__ void multiply_as_warpgroup(AnySums& sums, unsigned weights) const {
    constexpr int kSlabBytes = kSlabRows * kPanelBytes;
    const auto a = panel_descriptor(ring_.operand() + team_warp_ / 4 * kSlabs * kSlabBytes);
    const auto b = panel_descriptor(weights);
    begin_wgmma_group();
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      const int panel = slice / kPanelSlices, at = slice % kPanelSlices * kMmaBytes;
      const auto columns = b + (panel * kPitch + at) / kVectorBytes;
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        const auto rows = a + (panel * kOperandPitch + slab * kSlabBytes + at) / kVectorBytes;
        if constexpr (K::kInt8) {
          wgmma_of_bytes<kSharedColumns>(sums.slab[slab], rows, columns, !sums.is_empty);
        } else {
          wgmma<Element, kSharedColumns>(sums.slab[slab], rows, columns);
          wgmma<Element, kOwnColumns>(sums.slab[slab] + kOwnAt, rows,
                                      columns + kSharedColumns * kPanelVectors);
        }
      }
      if constexpr (K::kInt8) sums.is_empty = false;
    }
    end_wgmma_group();
  }

  template <int kSlices, int kPitch, int kSharedColumns, int kOwnColumns, int kOwnAt, class AnySums>
  __forceinline__ void multiply_as_warp(AnySums& sums, unsigned weights) const {
    const int lane = threadIdx.x % 32;
    const unsigned rows = ring_.operand() + first_row_of<K>(team_warp_) * kPanelBytes;
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      const int panel = slice / kPanelSlices, vector = slice % kPanelSlices * 2;
      uint4 a[kSlabs];
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        uint4& v = a[slab];
        v = load_fragments(rows + panel * kOperandPitch + slab * kSlabRows * kPanelBytes +
                           swizzled(lane % 16, vector + lane / 16));
        if constexpr (sizeof(Element) == 4) v = round_to_tf32(v);
      }
#pragma unroll
      for (int column = 0; column < kSharedColumns + kOwnColumns; column += 16) {
        const uint4 b = load_weight_fragments(weights + panel * kPitch, column, vector);
        const int at =
            column < kSharedColumns ? column / 2 : kOwnAt + (column - kSharedColumns) / 2;
#pragma unroll
        for (int slab = 0; slab < kSlabs; ++slab) {
          add_fragment(sums.slab[slab] + at, a[slab], {b.x, b.y});
          add_fragment(sums.slab[slab] + at + 4, a[slab], {b.z, b.w});
        }
      }
    }
  }

  static __forceinline__ void add_fragment(float* sums, uint4 a, uint2 b) {
    float4 four = {sums[0], sums[1], sums[2], sums[3]};
    mma<Element>(four, a, b);
    sums[0] = four.x;
    sums[1] = four.y;
    sums[2] = four.z;
    sums[3] = four.w;
  }

  static __forceinline__ void add_fragment(int* sums, uint4 a, uint2 b) {
    mma_of_bytes(sums, a, b);
  }

  static __forceinline__ void release(unsigned emptied) {
    arrive_in_group<K::kSharers>(emptied, emptied != 0);
  }

  Ring<K> ring_;
  int team_;
  int team_warp_;
  int turn_parity_;
  int swap_parity_ = 0;
  unsigned in_use_ = 0;  // The barrier of the slot that queued instructions still read, or 0.
};

}  // namespace rondo::cuda
