// Turns a kernel's configuration into machine code, through NVRTC and the cache on disk.
#pragma once

#include <span>
#include <string>

#include "rondo/plan.h"

namespace rondo::cuda {

// The generated source only instantiates `function<Config>` of `header`.
struct KernelSource {
  std::string name;    // Profilers show it. It must be an identifier.
  std::string header;  // Its path begins in src/cuda/kernels.
  std::string function;
  std::string arguments;  // This names the type of the kernel's one parameter.
  std::string config;     // This text declares the members of `Config`.
  int threads = 0;
  // Some instructions exist on one architecture alone, and need a target such as sm_90a.
  bool uses_own_instructions = false;
  std::string definitions{};  // Of any type that the headers lack.

  std::string text() const;
};

struct Binary {
  std::string cubin;
  CompiledKernel report;
};

// Returns 90 for "sm_90". Throws for a text of any other form.
int architecture_number(const std::string& architecture);

// Reads the kernel from the cache, or else compiles and stores it. If another thread or process is
// compiling it, this waits for that instead.
Binary compile_kernel(const KernelSource& source, const std::string& architecture);

struct CompileJob {
  KernelSource source;
  std::string architecture;
};

// Fills the cache, using up to `workers` processes. None of them outlives the call.
std::vector<CompiledKernel> compile_kernels(std::span<const CompileJob> jobs, int workers);

// The headers that NVRTC may include. The build generates this table.
struct EmbeddedFile {
  const char* path;
  const char* text;
};
std::span<const EmbeddedFile> embedded_files();

}  // namespace rondo::cuda
