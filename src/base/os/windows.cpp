// system.h on Windows, as far as the CPU's library needs it.
#include <io.h>
#include <windows.h>
// It needs windows.h first.
#include <cpuid.h>
#include <shellapi.h>

#include <bit>
#include <cstring>
#include <filesystem>

#include "base/fail.h"
#include "base/path.h"
#include "base/system.h"
#include "base/text.h"

namespace rondo::system {

std::vector<std::string> command_line(int /*argc*/, char** /*argv*/) {
  // The narrow arguments are in the system's code page, which loses most of Unicode.
  int count = 0;
  const std::unique_ptr<wchar_t*[], decltype(&LocalFree)> wide(
      CommandLineToArgvW(GetCommandLineW(), &count), LocalFree);
  std::vector<std::string> words;
  for (int i = 0; i < count; ++i) words.push_back(std::filesystem::path(wide[i]).string());
  return words;
}

std::string program_path() {
  std::wstring path(32768, L'\0');
  path.resize(GetModuleFileNameW(nullptr, path.data(), path.size()));
  return std::filesystem::path(path).string();
}

std::string environment(const char* name) {
  const wchar_t* value = _wgetenv(std::filesystem::path(name).c_str());
  return value == nullptr ? "" : std::filesystem::path(value).string();
}

std::shared_ptr<void> allocate(int64_t bytes) {
  // A size past all memory could be reserved, and would fail only once it is touched.
  void* memory =
      bytes > 4 * memory_bytes() ? nullptr : _aligned_malloc(std::max<int64_t>(bytes, 1), 256);
  if (memory == nullptr) fail("out of host memory: {} bytes could not be allocated", bytes);
  return {memory, _aligned_free};
}

void prefer_huge_pages(void* /*memory*/, int64_t /*bytes*/) {}

int64_t memory_bytes() {
  // It is asked once, since Wine may answer 0 to threads that ask at the same time.
  static const int64_t bytes = [] {
    MEMORYSTATUSEX status{};
    status.dwLength = sizeof(status);
    GlobalMemoryStatusEx(&status);
    return static_cast<int64_t>(status.ullTotalPhys);
  }();
  return bytes;
}

int quota_cores() { return static_cast<int>(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS)); }

int usable_cores() {
  DWORD_PTR own = 0, all = 0;
  const bool known = GetProcessAffinityMask(GetCurrentProcess(), &own, &all) != 0 && own != 0;
  return known ? std::popcount(own) : quota_cores();
}

std::string processor_name() {
  unsigned words[13] = {};
  for (unsigned part = 0; part < 3; ++part) {
    unsigned* const to = words + 4 * part;
    __get_cpuid(0x80000002 + part, to, to + 1, to + 2, to + 3);
  }
  return std::string(trimmed(reinterpret_cast<const char*>(words)));
}

int64_t cache_bytes(int level) {
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> parts(
      bytes / sizeof(SYSTEM_LOGICAL_PROCESSOR_INFORMATION));
  GetLogicalProcessorInformation(parts.data(), &bytes);
  for (const auto& part : parts) {
    if (part.Relationship == RelationCache && part.Cache.Level == level &&
        part.Cache.Type != CacheInstruction) {
      return part.Cache.Size;
    }
  }
  return kTypicalCacheBytes[level - 1];
}

int thread_count() { return INT_MAX; }

bool is_forked_child() { return false; }
bool was_forked_with(std::string_view /*name*/) { return false; }
void call_before_fork(void (* /*prepare*/)()) {}
void* find_symbol(void* /*library*/, const char* /*name*/) { return nullptr; }

void yield() { SwitchToThread(); }

std::chrono::nanoseconds thread_cpu_time() {
  return std::chrono::steady_clock::now().time_since_epoch();
}

// AMX has not been tried on Windows, so it stays off.
bool offers_tile_registers() { return false; }
bool enable_tile_registers() { return false; }

std::FILE* open_file(const std::string& path, const char* mode) {
  // Older C libraries of Windows refuse "x", which asks for a file that is new.
  std::wstring wide_mode = std::filesystem::path(mode);
  std::erase(wide_mode, L'x');
  return _wfopen(path_of(path).c_str(), wide_mode.c_str());
}

std::FILE* open_unnamed_file(const std::string& /*folder*/) { return nullptr; }
bool name_file(std::FILE* /*unnamed*/, const std::string& /*path*/) { return false; }
void copy_permissions(const std::string& /*from*/, std::FILE* /*to*/) {}
bool is_terminal(std::FILE* stream) { return _isatty(_fileno(stream)) != 0; }

}  // namespace rondo::system
