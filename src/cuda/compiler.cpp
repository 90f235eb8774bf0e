#include "cuda/compiler.h"

#include <chrono>
#include <cstdlib>
#include <cstring>

#include "core/fail.h"
#include "core/system.h"
#include "cuda/backend.h"
#include "cuda/libraries.h"

namespace rondo::cuda {
namespace {

constexpr int64_t kLargestEntry = int64_t{64} << 20;

// FNV-1a. It guards against accidents; an entry also holds its whole key.
uint64_t hash_of(std::string_view bytes, uint64_t hash = 0xCBF29CE484222325) {
  for (const char byte : bytes) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001B3;
  return hash;
}

uint64_t hash_of_headers() {
  static const uint64_t hash = [] {
    uint64_t all = hash_of("");
    for (const EmbeddedFile& file : embedded_files()) all = hash_of(file.text, all);
    return all;
  }();
  return hash;
}

// An entry is its key, this, the cubin, and then the hash of all three.
struct Facts {
  int32_t registers;
  int32_t spilled_bytes;
};

template <class T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

bool read_entry(const std::string& path, const std::string& key, Binary& binary) {
  const std::optional<std::string> entry = system::read_file(path, kLargestEntry);
  const size_t overhead = key.size() + sizeof(Facts) + sizeof(uint64_t);
  if (!entry || entry->size() <= overhead || !entry->starts_with(key)) return false;
  const uint64_t hash =
      hash_of(std::string_view(*entry).substr(0, entry->size() - sizeof(uint64_t)));
  if (!entry->ends_with(bytes_of(hash))) return false;
  Facts facts{};
  std::memcpy(&facts, entry->data() + key.size(), sizeof(facts));
  binary.report.registers = facts.registers;
  binary.report.spilled_bytes = facts.spilled_bytes;
  binary.cubin = entry->substr(key.size() + sizeof(facts), entry->size() - overhead);
  return true;
}

void write_entry(const std::string& path, std::string entry, const Binary& binary) {
  entry += bytes_of(Facts{binary.report.registers, binary.report.spilled_bytes});
  entry += binary.cubin;
  entry += bytes_of(hash_of(entry));
  system::publish_file(path, entry);
}

// The number that ends just before `label` in the assembler's report.
int number_before(const std::string& log, const char* label) {
  const size_t end = log.find(label);
  if (end == std::string::npos || end == 0) return 0;
  return static_cast<int>(std::strtol(log.c_str() + log.rfind(' ', end - 1), nullptr, 10));
}

void run_nvrtc(const std::string& text, const std::vector<std::string>& options, Binary& binary) {
  const Nvrtc& api = nvrtc();
  std::vector<const char*> paths, texts, arguments;
  for (const EmbeddedFile& file : embedded_files()) {
    paths.push_back(file.path);
    texts.push_back(file.text);
  }
  for (const std::string& option : options) arguments.push_back(option.c_str());
  Handle program = nullptr;
  if (api.nvrtcCreateProgram(&program, text.c_str(), "kernel.cu", static_cast<int>(paths.size()),
                             texts.data(), paths.data()) != 0) {
    fail("cuda: NVRTC could not start on {}", binary.report.name);
  }
  const Status status =
      api.nvrtcCompileProgram(program, static_cast<int>(arguments.size()), arguments.data());
  const auto fetch = [&](auto get_size, auto get) {
    size_t size = 0;
    get_size(program, &size);
    std::string bytes(size, '\0');
    if (size > 0) get(program, bytes.data());
    return bytes;
  };
  const std::string log = fetch(api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);
  if (status == 0) binary.cubin = fetch(api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
  api.nvrtcDestroyProgram(&program);
  if (binary.cubin.empty()) {
    fail("cuda: NVRTC {}.{} could not compile {} for {}: {}", api.major, api.minor,
         binary.report.name, binary.report.architecture, log.substr(0, 4000).c_str());
  }
  binary.report.registers = number_before(log, " registers");
  binary.report.spilled_bytes = number_before(log, " bytes spill stores");
}

}  // namespace

std::string KernelSource::text() const {
  return fmt::format(
      "#include \"cuda/kernels/{}\"\n"
      "using namespace rondo;\n"
      "using namespace rondo::cuda;\n"
      "struct Config {{\n{}}};\n"
      "extern \"C\" __global__ void __launch_bounds__({}, 1)\n"
      "{}(const __grid_constant__ {} arguments) {{ {}<Config>(arguments); }}\n",
      header, config, threads, name, arguments, function);
}

std::string cache_folder() {
  if (std::string folder = system::environment("RONDO_CACHE_DIR"); !folder.empty()) return folder;
  const std::string user = system::user_cache_folder();
  return user.empty() ? "" : user + "/rondo";
}

Binary compile_kernel(const KernelSource& source, const std::string& architecture) {
  const Nvrtc& api = nvrtc();
  if (!api.missing.empty()) fail("cuda: {}", api.missing);
  const std::string text = source.text();
  const std::vector<std::string> options{"--std=c++20", "--device-as-default-execution-space",
                                         "--gpu-architecture=" + architecture,
                                         "--ptxas-options=-v"};
  std::string key =
      fmt::format("// NVRTC {}.{}, headers {:016x},", api.major, api.minor, hash_of_headers());
  for (const std::string& option : options) key += " " + option;
  key += "\n" + text;

  const std::string folder = cache_folder();
  const std::string path =
      fmt::format("{}/kernels/{}-{}-{:016x}", folder, source.name, architecture, hash_of(key));
  Binary binary{.cubin = {}, .report = {.name = source.name, .architecture = architecture}};
  if (!folder.empty() && read_entry(path, key, binary)) return binary;
  const auto start = std::chrono::steady_clock::now();
  run_nvrtc(text, options, binary);
  binary.report.compile_seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  if (!folder.empty()) write_entry(path, key, binary);
  return binary;
}

}  // namespace rondo::cuda
