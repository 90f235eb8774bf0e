#include "cpu/kernels/kernels.h"

#include <atomic>
#include <vector>
#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "base/fail.h"
#include "base/system.h"

namespace rondo::cpu {
namespace {

// Asking the compiler rather than Highway keeps its shared library out of users' programs.
bool processor_runs(Target target) {
#ifdef __x86_64__
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2");
  if (target == Target::avx2) return avx2;
  if (target == Target::avx512) {
    return avx2 && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512bw");
  }
#endif
  return target == Target::baseline;
}

const Kernels& named(std::string_view name) {
  std::string names;
  for (const Kernels& kernels : all_kernels()) {
    if (name.empty() || name == kernels.name) {
      // The tiles need a permission that changes the whole process, so only their target asks.
      if (!kernels.has_tiles || system::enable_tile_registers()) return kernels;
      if (name.empty()) continue;
      fail("CPU target \"{}\" is refused by the system, as it is if a signal stack is small", name);
    }
    names += fmt::format("{}{}", names.empty() ? "" : ", ", kernels.name);
  }
  fail("CPU target \"{}\" is not available; this machine runs {}", name, names);
}

// It is null until the program chooses.
std::atomic<const Kernels*> chosen{nullptr};

}  // namespace

bool has_byte_dot_products() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512vnni");
#elif defined(HWCAP_ASIMDDP)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

std::span<const Kernels> all_kernels() {
  static const std::vector<Kernels> tables = [] {
    std::vector<Kernels> found;
    for (const Target target : {Target::avx512, Target::avx2, Target::baseline}) {
      Kernels kernels{};
      if (!processor_runs(target) || !add_matrix_kernels(target, kernels)) continue;
      add_forward_kernels(target, kernels);
      add_backward_kernels(target, kernels);
      add_tiny_kernels(target, kernels);
      add_program_kernels(target, kernels);
      add_byte_kernels(target, kernels);
      add_map_kernels(target, kernels);
      if (target == Target::avx512) {
        found = with_bf16_units(kernels);
      } else {
        found.push_back(kernels);
      }
    }
    for (size_t i = 0; i < found.size(); ++i) found[i].index = static_cast<int>(i);
    return found;
  }();
  return tables;
}

const Kernels& current_kernels() {
  if (const Kernels* kernels = chosen) return *kernels;
  static const Kernels& by_default = named(system::environment("RONDO_CPU_TARGET"));
  return by_default;
}

void choose_kernels(std::string_view name) { chosen = &named(name); }

}  // namespace rondo::cpu
