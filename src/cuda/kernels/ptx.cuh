// The instructions that CUDA C++ reaches only through its headers. Shared addresses are 32-bit.
#pragma once

#include "cuda/kernels/scalars.cuh"

namespace rondo::cuda {

extern __shared__ __align__(16) char shared_memory[];

template <class T>
__forceinline__ T* shared_at(int offset) {
  return reinterpret_cast<T*>(shared_memory + offset);
}

__forceinline__ unsigned shared_address(int offset) {
  return static_cast<unsigned>(__cvta_generic_to_shared(shared_memory)) + offset;
}

template <class T>
__forceinline__ T* shared_pointer(unsigned address) {
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

// ptxas works out whatever follows from the thread's index anew at each use, which puts dozens of
// dependent instructions into every step. It cannot see through a shuffle. Whole warps call these.
__forceinline__ int pinned(int value) { return __shfl_sync(~0U, value, threadIdx.x); }
__forceinline__ bool pinned_for_warp(bool value) { return __shfl_sync(~0U, value ? 1 : 0, 0) != 0; }
__forceinline__ char* pinned_shared(int offset) {
  return shared_pointer<char>(pinned(shared_address(offset)));
}
__forceinline__ long long pinned(long long value) { return __shfl_sync(~0U, value, threadIdx.x); }
__forceinline__ char* pinned(char* global) {
  return reinterpret_cast<char*>(pinned(reinterpret_cast<long long>(global)));
}

// sums [16, 8] += a [16, 32 bytes] * b [32 bytes, 8]; T is F16, Bf16, or float for TF32.
template <class T>
__forceinline__ void mma(float4& sums, uint4 a, uint2 b) {
#define RONDO_MMA(shape)                                                                 \
  asm("mma.sync.aligned." shape " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)                           \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))
  if constexpr (kSame<T, F16>) {
    RONDO_MMA("m16n8k16.row.col.f32.f16.f16.f32");
  } else if constexpr (kSame<T, Bf16>) {
    RONDO_MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
  } else {
    RONDO_MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
  }
}

// The tensor cores would cut the low bits off instead. From sm_90 there is a form of one
// instruction, where the older one has three.
template <bool kOlderForm = false>
__forceinline__ unsigned round_to_tf32(unsigned bits) {
  if constexpr (kOlderForm || __CUDA_ARCH__ < 900) {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  } else {
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  }
  return bits;
}
__forceinline__ uint4 round_to_tf32(uint4 v) {
  return {round_to_tf32(v.x), round_to_tf32(v.y), round_to_tf32(v.z), round_to_tf32(v.w)};
}

// Global memory that another block reads or writes while this one runs.
__forceinline__ void peek(uint4& v, const void* from, bool wanted) {
  asm volatile(RONDO_IF(5) "ld.relaxed.gpu.global.v4.b32 {%0,%1,%2,%3}, [%4]; }"
               : "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w)
               : "l"(from), "r"(int{wanted})
               : "memory");
}
__forceinline__ void post(void* to, uint4 v, bool wanted) {
  asm volatile(RONDO_IF(5) "st.relaxed.gpu.global.v4.b32 [%0], {%1,%2,%3,%4}; }" ::"l"(to),
               "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w), "r"(int{wanted})
               : "memory");
}
__forceinline__ void post(void* to, unsigned v, bool wanted) {
  asm volatile(RONDO_IF(2) "st.relaxed.gpu.global.b32 [%0], %1; }" ::"l"(to), "r"(v),
               "r"(int{wanted})
               : "memory");
}

__forceinline__ void prefetch(const void* address, bool wanted) {
  asm volatile(RONDO_IF(1) "prefetch.global.L2 [%0]; }" ::"l"(address), "r"(int{wanted}));
}

// A kernel may be launched to start before the one ahead of it ends, and then waits here for it.
__forceinline__ void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
__forceinline__ void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Copies `bytes` of a vector and zeroes the rest.
__forceinline__ void copy_async(unsigned to, const void* from, int bytes, bool wanted) {
  asm volatile(RONDO_IF(3) "cp.async.cg.shared.global [%0], [%1], 16, %2; }" ::"r"(to), "l"(from),
               "r"(bytes), "r"(int{wanted})
               : "memory");
}
__forceinline__ void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int kLeftInFlight>
__forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kLeftInFlight) : "memory");
}

// Lets `wgmma` see the shared memory that this thread has stored, or has synchronised with.
__forceinline__ void show_stores_to_wgmma() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__forceinline__ void pause(unsigned clocks) {
  const unsigned start = clock();
  while (static_cast<unsigned>(clock()) - start < clocks) {
  }
}

// Clusters.
__forceinline__ unsigned address_in_block(unsigned address, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}
__forceinline__ void make_barrier(unsigned barrier, int arrivals = 1) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
}
__forceinline__ void expect_bytes(unsigned barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}
__forceinline__ void wait_for_phase(unsigned barrier, int parity) {
#if __CUDA_ARCH__ >= 900
#define RONDO_WAIT "try_wait"
#else
#define RONDO_WAIT "test_wait"
#endif
  asm volatile("{ .reg .pred done; again: mbarrier." RONDO_WAIT
               ".parity.shared.b64 done, [%0], %1;"
               " @!done bra again; }" ::"r"(barrier),
               "r"(parity)
               : "memory");
#undef RONDO_WAIT
}
// These cannot take a predicate, and each branch around one costs some 40 clocks.
__forceinline__ void push(unsigned to, uint4 v, unsigned barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 "
      "[%0], {%1,%2,%3,%4}, [%5];" ::"r"(to),
      "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w), "r"(barrier)
      : "memory");
}
__forceinline__ void push(unsigned to, unsigned v, unsigned barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(to),
      "r"(v), "r"(barrier)
      : "memory");
}
__forceinline__ void arrive_in_cluster() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
__forceinline__ void arrive_in_cluster_unordered() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}
__forceinline__ void wait_for_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

}  // namespace rondo::cuda
