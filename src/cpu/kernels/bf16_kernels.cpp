// The bf16 instructions of x86 processors, and the targets that use them.
#include "base/system.h"
#include "cpu/kernels/kernels.h"

#if defined(__x86_64__) && (defined(__clang__) ? __clang_major__ >= 13 : __GNUC__ >= 11)
#define RONDO_HAS_BF16_KERNELS
#include <cpuid.h>
#include <immintrin.h>

#include "cpu/kernels/tiles.h"

#define RONDO_BF16 __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")))
#define RONDO_BF16_INLINE inline __attribute__((always_inline)) RONDO_BF16

namespace rondo::cpu {
namespace {

// The lanes of `first`, then of `second`, as bf16.
RONDO_BF16_INLINE __m512i rounded(__m512 first, __m512 second) {
  return (__m512i)_mm512_cvtne2ps_pbh(second, first);
}
RONDO_BF16_INLINE __m512 add_pair_products(__m512 sums, __m512i a, __m512i b) {
  return _mm512_dpbf16_ps(sums, (__m512bh)a, (__m512bh)b);
}

// Registers and bits of CPUID's leaf 7.
constexpr int kEax = 0, kEdx = 3, kAvx512Bf16 = 5, kAmxBf16 = 22, kAmxTile = 24, kAmxInt8 = 25;

bool has_feature(unsigned subleaf, int word, int bit) {
  std::array<unsigned, 4> words{};
  __get_cpuid_count(7, subleaf, &words[0], &words[1], &words[2], &words[3]);
  return (words[word] >> bit & 1) != 0;
}

}  // namespace
}  // namespace rondo::cpu

#include "cpu/kernels/bf16_products-inl.h"
#endif

namespace rondo::cpu {

std::vector<Kernels> with_bf16_units(const Kernels& plain) {
  std::vector<Kernels> tables{plain};
#ifdef RONDO_HAS_BF16_KERNELS
  const auto with = [&](const char* name, void (*multiply)(const Product&), bool has_tiles) {
    Kernels kernels = plain;
    kernels.name = name;
    kernels.pair = pair;
    kernels.multiply_parts = multiply;
    kernels.has_tiles = has_tiles;
    if (has_tiles) kernels.multiply_bytes = plain.multiply_bytes_on_tiles;
    return kernels;
  };
  if (!has_feature(1, kEax, kAvx512Bf16)) return tables;
  // On a Xeon, these instructions run at 0.6 times the rate of f32's.
  tables.insert(__builtin_cpu_is("intel") ? tables.end() : tables.begin(),
                with("AVX512_BF16", multiply_in_pieces<Avx512Bf16, 1>, false));
  if (has_feature(0, kEdx, kAmxTile) && has_feature(0, kEdx, kAmxBf16) &&
      has_feature(0, kEdx, kAmxInt8) && system::offers_tile_registers()) {
    tables.insert(tables.begin(), with("AMX", multiply_on_tiles, true));
  }
#endif
  return tables;
}

}  // namespace rondo::cpu
