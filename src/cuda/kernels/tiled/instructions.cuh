// The instructions of the kernels that multiply panels. Shared addresses are 32-bit.
#pragma once

#include "cuda/kernels/arguments.h"
#include "cuda/kernels/ptx.cuh"
#include "cuda/kernels/tiled/geometry.h"

namespace rondo::cuda {

// The swizzle of a panel repeats every 1024 bytes, and follows from the address.
extern __shared__ __align__(1024) char panel_memory[];

__forceinline__ unsigned panel_address(int offset) {
  return static_cast<unsigned>(__cvta_generic_to_shared(panel_memory)) + offset;
}

__forceinline__ void arrive(unsigned barrier, bool wanted) {
  asm volatile(RONDO_IF(1) "mbarrier.arrive.shared.b64 _, [%0]; }" ::"r"(barrier), "r"(int{wanted})
               : "memory");
}
// A warp arrives once at this barrier of each block of its cluster.
template <int kBlocks>
__forceinline__ void arrive_in_group(unsigned barrier, bool wanted) {
  const int lane = threadIdx.x % 32;
  if constexpr (kBlocks == 1) {
    arrive(barrier, wanted && lane == 0);
  } else {
    asm volatile(RONDO_IF(1) "mbarrier.arrive.shared::cluster.b64 _, [%0]; }" ::"r"(
                     address_in_block(barrier, lane % kBlocks)),
                 "r"(int{wanted && lane < kBlocks})
                 : "memory");
  }
}
template <int kBlocks>
__forceinline__ void meet_group() {
  if constexpr (kBlocks > 1) {
    arrive_in_cluster();
    wait_for_cluster();
  }
}
// Arrives once this thread's `copy_async` calls so far have landed.
__forceinline__ void arrive_after_copies(unsigned barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

// A barrier for some of a block's warps. The whole block's has the number 0.
template <int kThreads>
__forceinline__ void meet_warps(int number) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "n"(kThreads) : "memory");
}

// Whether this is the one lane that acts for the warp. The compiler then keeps the copy engine's
// arguments in the warp's own registers.
__forceinline__ bool is_elected() {
  int elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.b32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

// Counters in global memory. Counting waits for the stores before it. Reading leaves the L1 cache
// as it is, because everything that another block wrote is read past that cache.
__forceinline__ void count_up(unsigned* counter, bool wanted) {
  asm volatile(RONDO_IF(1) "red.release.gpu.global.add.u32 [%0], 1; }" ::"l"(counter),
               "r"(int{wanted})
               : "memory");
}
__forceinline__ unsigned read_count(const unsigned* counter) {
  unsigned count;
  asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
  return count;
}
__forceinline__ void raise_to(unsigned* largest, unsigned value, bool wanted) {
  asm volatile(RONDO_IF(2) "red.relaxed.gpu.global.max.u32 [%0], %1; }" ::"l"(largest), "r"(value),
               "r"(int{wanted}));
}
__forceinline__ void add_to(float* total, float value) {
  asm volatile("red.relaxed.gpu.global.add.f32 [%0], %1;" ::"l"(total), "f"(value));
}
__forceinline__ void add_to(float* totals, float2 two, bool wanted) {
  asm volatile(RONDO_IF(3) "red.relaxed.gpu.global.add.v2.f32 [%0], {%1,%2}; }" ::"l"(totals),
               "f"(two.x), "f"(two.y), "r"(int{wanted}));
}

// Whether a launch comes back to some memory. What passes once is the first to leave L2.
enum class Use { shared, once };

#define RONDO_ACCESS(shared_way, once_way, rest, ...) \
  if constexpr (kUse == Use::shared) {                \
    asm volatile(shared_way rest __VA_ARGS__);        \
  } else {                                            \
    asm volatile(once_way rest __VA_ARGS__);          \
  }
#define RONDO_LOAD(test, ...) RONDO_ACCESS(test "ld.global.cg", test "ld.global.cs", __VA_ARGS__)
#define RONDO_STORE(test, ...) RONDO_ACCESS(test "st.global", test "st.global.cs", __VA_ARGS__)

// Shared words are loaded past the L1 cache, since another block may have written them. Loads leave
// `words` as they are unless `wanted`.
template <int kWords, Use kUse = Use::shared>
__forceinline__ void load_words(unsigned* words, const void* from, bool wanted) {
  if constexpr (kWords > 4) {
    load_words<4, kUse>(words, from, wanted);
    load_words<kWords - 4, kUse>(words + 4, static_cast<const char*>(from) + 16, wanted);
  } else if constexpr (kWords == 4) {
    RONDO_LOAD(RONDO_IF(5), ".v4.b32 {%0,%1,%2,%3}, [%4]; }",
               : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])
               : "l"(from), "r"(int{wanted}))
  } else if constexpr (kWords == 2) {
    RONDO_LOAD(RONDO_IF(3), ".v2.b32 {%0,%1}, [%2]; }",
               : "+r"(words[0]), "+r"(words[1])
               : "l"(from), "r"(int{wanted}))
  } else {
    RONDO_LOAD(RONDO_IF(2), ".b32 %0, [%1]; }", : "+r"(words[0]) : "l"(from), "r"(int{wanted}))
  }
}
template <int kWords, Use kUse = Use::shared>
__forceinline__ void store_words(void* to, const unsigned* words, bool wanted) {
  if constexpr (kWords > 4) {
    store_words<4, kUse>(to, words, wanted);
    store_words<kWords - 4, kUse>(static_cast<char*>(to) + 16, words + 4, wanted);
  } else if constexpr (kWords == 4) {
    RONDO_STORE(RONDO_IF(5), ".v4.b32 [%0], {%1,%2,%3,%4}; }", ::"l"(to), "r"(words[0]),
                "r"(words[1]), "r"(words[2]), "r"(words[3]), "r"(int{wanted}))
  } else if constexpr (kWords == 2) {
    RONDO_STORE(RONDO_IF(3), ".v2.b32 [%0], {%1,%2}; }", ::"l"(to), "r"(words[0]), "r"(words[1]),
                "r"(int{wanted}))
  } else {
    RONDO_STORE(RONDO_IF(2), ".b32 [%0], %1; }", ::"l"(to), "r"(words[0]), "r"(int{wanted}))
  }
}

template <class T>
__forceinline__ unsigned encode_pair(float low, float high) {
  unsigned pair;
  if constexpr (kSame<T, F16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

// Four blocks of 8 rows by 16 bytes, as `mma` takes them. Each lane names one row.
__forceinline__ uint4 load_fragments(unsigned row) {
  uint4 v;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "r"(row)
               : "memory");
  return v;
}

// One slice of 16 columns of a panel of weights, from its `vector` on.
__forceinline__ uint4 load_weight_fragments(unsigned panel, int column, int vector) {
  const int lane = threadIdx.x % 32;
  return load_fragments(panel + column * kPanelBytes +
                        swizzled(lane / 16 * 8 + lane % 8, vector + lane / 8 % 2));
}

__forceinline__ void mma_of_bytes(int* sums, uint4 a, uint2 b) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// The copy engine. A copy counts its bytes at a barrier.
__forceinline__ void copy_bulk(unsigned to, const void* from, int bytes, unsigned barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(barrier)
      : "memory");
}
__forceinline__ void copy_bulk_once(unsigned to, const void* from, int bytes, unsigned barrier) {
  asm volatile(
      "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1], %2, [%3], policy; }" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier)
      : "memory");
}
// The box lands at the same address in each of the cluster's blocks.
template <int kBlocks>
__forceinline__ void copy_box(unsigned to, const TensorMap& map, int column, int row, int step,
                              unsigned barrier) {
#define RONDO_COPY_BOX "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
  if constexpr (kBlocks == 1) {
    asm volatile(RONDO_COPY_BOX " [%0], [%1, {%2,%3,%4}], [%5];" ::"r"(to), "l"(&map), "r"(column),
                 "r"(row), "r"(step), "r"(barrier)
                 : "memory");
  } else {
    asm volatile(RONDO_COPY_BOX ".multicast::cluster [%0], [%1, {%2,%3,%4}], [%5], %6;" ::"r"(to),
                 "l"(&map), "r"(column), "r"(row), "r"(step), "r"(barrier),
                 "h"(static_cast<unsigned short>((1 << kBlocks) - 1))
                 : "memory");
  }
}
__forceinline__ void prefetch_box(const TensorMap& map, int column, int row, int step) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1,%2,%3}];" ::"l"(&map),
               "r"(column), "r"(row), "r"(step));
}
__forceinline__ void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}
// Lets the copy engine see the ordinary stores that this thread has synchronised with.
__forceinline__ void show_stores_to_copies() {
  asm volatile("fence.proxy.async.global;" ::: "memory");
}

template <int kRegisters>
__forceinline__ void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
__forceinline__ void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// How `wgmma` names a swizzled panel. This is the lower word of a descriptor, to which adding 1
// moves it by 16 bytes. The upper word says that groups of 8 rows lie 1024 bytes apart. Where the
// depth runs down the rows, an instruction spans several panels, which lie `panel_bytes` apart.
__forceinline__ unsigned panel_descriptor(unsigned address, unsigned panel_bytes = kVectorBytes) {
  return panel_bytes << 12 | (address & 0x3FFFF) >> 4;
}
constexpr unsigned long long kPanelLayout = 1ULL << 62 | 64ULL << 32;

__forceinline__ void begin_wgmma_group() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__forceinline__ void end_wgmma_group() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <int kLeftInFlight>
__forceinline__ void wait_for_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kLeftInFlight) : "memory");
}
// Keeps the compiler from moving a use of the sum across the instructions above.
__forceinline__ void hold(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
template <class Word>
__forceinline__ void hold(Word& sum) {
  asm volatile("" : "+r"(sum)::"memory");
}

// Inline assembly has to name every register. The descriptors come first, so that each list is the
// one before it and some more.
#define RONDO_EIGHT(kind, i)                                                    \
  kind(sums[i]), kind(sums[(i) + 1]), kind(sums[(i) + 2]), kind(sums[(i) + 3]), \
      kind(sums[(i) + 4]), kind(sums[(i) + 5]), kind(sums[(i) + 6]), kind(sums[(i) + 7])
#define RONDO_NAMES8 "%2,%3,%4,%5,%6,%7,%8,%9"
#define RONDO_NAMES16 RONDO_NAMES8 ",%10,%11,%12,%13,%14,%15,%16,%17"
#define RONDO_NAMES24 RONDO_NAMES16 ",%18,%19,%20,%21,%22,%23,%24,%25"
#define RONDO_NAMES32 RONDO_NAMES24 ",%26,%27,%28,%29,%30,%31,%32,%33"
#define RONDO_NAMES48 \
  RONDO_NAMES32 ",%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49"
#define RONDO_NAMES64 \
  RONDO_NAMES48 ",%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65"
#define RONDO_NAMES96                                                \
  RONDO_NAMES64                                                      \
  ",%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81" \
  ",%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97"
#define RONDO_NAMES128                                                             \
  RONDO_NAMES96                                                                    \
  ",%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113" \
  ",%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127,%128,%129"
#define RONDO_SUMS8(kind) RONDO_EIGHT(kind, 0)
#define RONDO_SUMS16(kind) RONDO_SUMS8(kind), RONDO_EIGHT(kind, 8)
#define RONDO_SUMS24(kind) RONDO_SUMS16(kind), RONDO_EIGHT(kind, 16)
#define RONDO_SUMS32(kind) RONDO_SUMS24(kind), RONDO_EIGHT(kind, 24)
#define RONDO_SUMS48(kind) RONDO_SUMS32(kind), RONDO_EIGHT(kind, 32), RONDO_EIGHT(kind, 40)
#define RONDO_SUMS64(kind) RONDO_SUMS48(kind), RONDO_EIGHT(kind, 48), RONDO_EIGHT(kind, 56)
#define RONDO_SUMS96(kind)                                                                 \
  RONDO_SUMS64(kind), RONDO_EIGHT(kind, 64), RONDO_EIGHT(kind, 72), RONDO_EIGHT(kind, 80), \
      RONDO_EIGHT(kind, 88)
#define RONDO_SUMS128(kind)                                                                  \
  RONDO_SUMS96(kind), RONDO_EIGHT(kind, 96), RONDO_EIGHT(kind, 104), RONDO_EIGHT(kind, 112), \
      RONDO_EIGHT(kind, 120)
#define RONDO_WGMMA_AS(columns, count, types, options)                                    \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns types " {" RONDO_NAMES##count \
               "}, %0, %1, 1, 1, 1" options ";"                                           \
               : "+l"(a), "+l"(b), RONDO_SUMS##count("+f"))
#define RONDO_WGMMA(columns, count)                                                   \
  if constexpr (kColumns >= (columns)) {                                              \
    if constexpr (kSame<T, F16> && kDepthDown) {                                      \
      RONDO_WGMMA_AS(columns, count, "k16.f32.f16.f16", ", 1, 1");                    \
    } else if constexpr (kDepthDown) {                                                \
      RONDO_WGMMA_AS(columns, count, "k16.f32.bf16.bf16", ", 1, 1");                  \
    } else if constexpr (kSame<T, F16>) {                                             \
      RONDO_WGMMA_AS(columns, count, "k16.f32.f16.f16", ", 0, 0");                    \
    } else if constexpr (kSame<T, Bf16>) {                                            \
      RONDO_WGMMA_AS(columns, count, "k16.f32.bf16.bf16", ", 0, 0");                  \
    } else {                                                                          \
      RONDO_WGMMA_AS(columns, count, "k8.f32.tf32.tf32", "");                         \
    }                                                                                 \
    wgmma<T, kColumns - (columns)>(sums + (count), first_a, first_b + 8 * (columns)); \
  } else

// sums [64, kColumns] += a [64, 32 bytes] * b [kColumns, 32 bytes]^T, for any multiple of 16. With
// `kDepthDown`, both factors have 16 bits and lie transposed, and `b` is up to four whole panels.
template <class T, int kColumns, bool kDepthDown = false>
__forceinline__ void wgmma(float* sums, unsigned first_a, unsigned first_b) {
  [[maybe_unused]] unsigned long long a = kPanelLayout | first_a;
  [[maybe_unused]] unsigned long long b = kPanelLayout | first_b;
  // clang-format off
  RONDO_WGMMA(256, 128) RONDO_WGMMA(192, 96) RONDO_WGMMA(128, 64) RONDO_WGMMA(96, 48)
  RONDO_WGMMA(64, 32) RONDO_WGMMA(48, 24) RONDO_WGMMA(32, 16) RONDO_WGMMA(16, 8) {
    static_assert(kColumns == 0);
  }
  // clang-format on
}

#define RONDO_WGMMA_OF_FRAGMENT(columns, count, a_names)                                     \
  if constexpr (kColumns == (columns)) {                                                     \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns                                \
                 "k8.f32.tf32.tf32 {" RONDO_NAMES##count "}, {%0," a_names "}, %1, 1, 1, 1;" \
                 : "+r"(a.x), "+l"(b), RONDO_SUMS##count("+f")                               \
                 : "r"(a.y), "r"(a.z), "r"(a.w));                                            \
  } else

// The same for TF32, where each warp has its 16 rows of `a` in registers, as `mma` takes them.
template <int kColumns>
__forceinline__ void wgmma_of_fragment(float* sums, uint4 a, unsigned first_b) {
  unsigned long long b = kPanelLayout | first_b;
  // clang-format off
  RONDO_WGMMA_OF_FRAGMENT(256, 128, "%130,%131,%132") RONDO_WGMMA_OF_FRAGMENT(192, 96, "%98,%99,%100")
  RONDO_WGMMA_OF_FRAGMENT(128, 64, "%66,%67,%68") {
    static_assert(kColumns == 0);
  }
  // clang-format on
}

#define RONDO_WGMMA_OF_BYTES(columns, count, adds_name)                                            \
  if constexpr (kColumns >= (columns)) {                                                           \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, " adds_name                                       \
                 ", 0;"                                                                            \
                 "wgmma.mma_async.sync.aligned.m64n" #columns "k32.s32.s8.s8 {" RONDO_NAMES##count \
                 "}, %0, %1, p; }"                                                                 \
                 : "+l"(a), "+l"(b), RONDO_SUMS##count("+r")                                       \
                 : "r"(int{adds}));                                                                \
    wgmma_of_bytes<kColumns - (columns)>(sums + (count), first_a, first_b + 8 * (columns), adds);  \
  } else

// The same for int8. Unless it `adds`, it replaces the sums.
template <int kColumns>
__forceinline__ void wgmma_of_bytes(int* sums, unsigned first_a, unsigned first_b, bool adds) {
  [[maybe_unused]] unsigned long long a = kPanelLayout | first_a;
  [[maybe_unused]] unsigned long long b = kPanelLayout | first_b;
  // clang-format off
  RONDO_WGMMA_OF_BYTES(256, 128, "%130") RONDO_WGMMA_OF_BYTES(192, 96, "%98")
  RONDO_WGMMA_OF_BYTES(128, 64, "%66") RONDO_WGMMA_OF_BYTES(96, 48, "%50")
  RONDO_WGMMA_OF_BYTES(64, 32, "%34") RONDO_WGMMA_OF_BYTES(48, 24, "%26")
  RONDO_WGMMA_OF_BYTES(32, 16, "%18") RONDO_WGMMA_OF_BYTES(16, 8, "%10") {
    static_assert(kColumns == 0);
  }
  // clang-format on
}

__forceinline__ void store_word(unsigned address, unsigned word) {
  asm volatile("st.volatile.shared.b32 [%0], %1;" ::"r"(address), "r"(word) : "memory");
}
__forceinline__ unsigned load_word(unsigned address) {
  unsigned word;
  asm volatile("ld.volatile.shared.b32 %0, [%1];" : "=r"(word) : "r"(address) : "memory");
  return word;
}

}  // namespace rondo::cuda
