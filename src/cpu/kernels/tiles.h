// AMX's tile registers. GCC's own intrinsics do not declare the memory that they touch.
#pragma once

#include <cstdint>

namespace rondo::cpu {

template <class Shapes>
void configure_tiles(const Shapes& shapes) {
  asm volatile("ldtilecfg %0" ::"m"(shapes));
}
inline void release_tiles() { asm volatile("tilerelease"); }

template <int kTile>
inline void load_tile(const void* from, int64_t pitch_words) {
  asm volatile("tileloadd (%0,%1,4), %%tmm%c2" ::"r"(from), "r"(pitch_words), "i"(kTile)
               : "memory");
}
template <int kTile>
inline void store_tile(void* to, int64_t pitch_words) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,4)" ::"r"(to), "r"(pitch_words), "i"(kTile) : "memory");
}
template <int kTile>
inline void zero_tile() {
  asm volatile("tilezero %%tmm%c0" ::"i"(kTile));
}
template <int kSums, int kLeft, int kRight>
inline void multiply_tiles() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kSums), "i"(kLeft), "i"(kRight));
}

// Signed bytes on the left, and unsigned ones on the right.
template <int kSums, int kLeft, int kRight>
inline void multiply_byte_tiles() {
  asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kSums), "i"(kLeft), "i"(kRight));
}

}  // namespace rondo::cpu
