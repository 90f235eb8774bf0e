// system.h on Linux.
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <utility>

#include "base/fail.h"
#include "base/integers.h"
#include "base/system.h"

namespace rondo::system {
namespace {

// The number of the AMX registers among the parts of a thread's saved state.
[[maybe_unused]] constexpr int kTileData = 18;

std::atomic<bool> forked{false};
[[maybe_unused]] const int kWatchesForks = pthread_atfork(nullptr, nullptr, [] { forked = true; });

// Reads how many cores' worth of time a cgroup of version 2 or 1 may use. 0 means no limit.
double quota_in(const std::filesystem::path& folder) {
  double quota = 0, period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : 0;
}

int cgroup_cores() {
  double least = CPU_SETSIZE;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const size_t slash = line.find('/');
    if (slash == std::string::npos) continue;
    for (std::filesystem::path group = line.substr(slash);; group = group.parent_path()) {
      for (const char* root : {"/sys/fs/cgroup", "/sys/fs/cgroup/cpu"}) {
        const double quota = quota_in(root + group.string());
        if (quota > 0) least = std::min(least, quota);
      }
      if (!group.has_relative_path()) break;
    }
  }
  return std::max(1, static_cast<int>(least));
}

void make_folder_of(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), error);
}

// The file has no name until it is whole, so a signal leaves nothing behind. This fails if `path`
// exists, and on file systems that have no nameless files.
bool create_whole(const std::string& path, std::string_view contents) {
  std::FILE* const file = open_unnamed_file(std::filesystem::path(path).parent_path());
  if (file == nullptr) return false;
  const bool created =
      fchmod(fileno(file), S_IRUSR | S_IWUSR) == 0 &&
      write(fileno(file), contents.data(), contents.size()) == std::ssize(contents) &&
      name_file(file, path);
  std::fclose(file);
  return created;
}

std::string path_of_descriptor(int descriptor) {
  return fmt::format("/proc/self/fd/{}", descriptor);
}

constexpr int64_t kHugePage = int64_t{2} << 20;

// Some systems grant any size, and kill the process when it comes to use the memory.
bool could_be_backed(int64_t bytes) {
  constexpr int64_t kSurelyFits = int64_t{1} << 30;
  struct sysinfo machine {};
  return bytes < kSurelyFits || sysinfo(&machine) != 0 ||
         std::cmp_less_equal(bytes / machine.mem_unit, machine.totalram + machine.totalswap);
}

}  // namespace

std::vector<std::string> command_line(int argc, char** argv) { return {argv, argv + argc}; }

std::string program_path() {
  std::error_code error;
  return std::filesystem::read_symlink("/proc/self/exe", error);
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::shared_ptr<void> allocate(int64_t bytes) {
  const int64_t alignment = bytes >= kHugePage ? kHugePage : 256;
  const auto rounded = static_cast<size_t>(round_up(std::max<int64_t>(bytes, 1), alignment));
  void* memory = could_be_backed(bytes) ? std::aligned_alloc(alignment, rounded) : nullptr;
  if (memory == nullptr) fail("out of host memory: {} bytes could not be allocated", bytes);
  if (bytes >= kHugePage) madvise(memory, rounded, MADV_HUGEPAGE);
  return {memory, std::free};
}

void prefer_huge_pages(void* memory, int64_t bytes) {
  // A smaller block may come from the heap, whose pages are usually in place already.
  if (bytes < 16 * kHugePage) return;
  const auto address = reinterpret_cast<int64_t>(memory);
  const int64_t skipped = round_up(address, kHugePage) - address;
  madvise(static_cast<char*>(memory) + skipped, (bytes - skipped) / kHugePage * kHugePage,
          MADV_HUGEPAGE);
}

int64_t memory_bytes() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

int quota_cores() {
  static const int cores = cgroup_cores();
  return cores;
}

int usable_cores() {
  cpu_set_t mask;
  const bool known = sched_getaffinity(0, sizeof(mask), &mask) == 0;
  return std::min(quota_cores(),
                  known ? CPU_COUNT(&mask) : static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN)));
}

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

int64_t cache_bytes(int level) {
  for (int index = 0; index < 4; ++index) {
    const std::string folder = fmt::format("/sys/devices/system/cpu/cpu0/cache/index{}/", index);
    int its_level = 0;
    int64_t kilobytes = 0;
    std::string type;
    std::ifstream(folder + "level") >> its_level;
    std::ifstream(folder + "type") >> type;
    std::ifstream(folder + "size") >> kilobytes;
    if (its_level == level && type != "Instruction" && kilobytes > 0) return kilobytes << 10;
  }
  return kTypicalCacheBytes[level - 1];
}

int process_id() { return getpid(); }

int thread_count() {
  // A folder has two links, and one more for each folder in it.
  struct stat tasks {};
  const bool is_known = stat("/proc/self/task", &tasks) == 0 && tasks.st_nlink > 2;
  return is_known ? static_cast<int>(tasks.st_nlink - 2) : INT_MAX;
}

bool is_forked_child() { return forked.load(std::memory_order_relaxed); }

bool was_forked_with(std::string_view name) {
  // The kernel's flags for the process are the seventh field after its name in brackets.
  constexpr unsigned kForkedWithoutExec = 0x40;
  std::string line, skipped;
  std::getline(std::ifstream("/proc/self/stat"), line, '\0');
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  for (int i = 0; i < 6; ++i) fields >> skipped;
  if (unsigned flags = 0; !(fields >> flags) || (flags & kForkedWithoutExec) == 0) return false;
  std::ifstream parents_files(fmt::format("/proc/{}/maps", getppid()));
  if (!parents_files) return true;
  while (std::getline(parents_files, line)) {
    if (line.find(name) != std::string::npos) return true;
  }
  return false;
}

void call_before_fork(void (*prepare)()) { pthread_atfork(prepare, nullptr, nullptr); }

void yield() { sched_yield(); }

std::chrono::nanoseconds thread_cpu_time() {
  const auto read = [](clockid_t clock) {
    timespec time{};
    clock_gettime(clock, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  };
  // A precise clock never gives the same time twice.
  static const bool precise = [&] {
    const std::array times{read(CLOCK_THREAD_CPUTIME_ID), read(CLOCK_THREAD_CPUTIME_ID),
                           read(CLOCK_THREAD_CPUTIME_ID)};
    return times[0] < times[1] && times[1] < times[2];
  }();
  return read(precise ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC);
}

bool offers_tile_registers() {
#ifdef __x86_64__
  constexpr int kGetSupported = 0x1021;
  uint64_t supported = 0;
  return syscall(SYS_arch_prctl, kGetSupported, &supported) == 0 && (supported >> kTileData & 1);
#else
  return false;
#endif
}

bool enable_tile_registers() {
#ifdef __x86_64__
  constexpr int kRequestPermission = 0x1023;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

void* open_library(const std::string& path, bool only_if_loaded) {
  return dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | (only_if_loaded ? RTLD_NOLOAD : 0));
}

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

std::string file_of_symbol(void* symbol) {
  Dl_info info{};
  if (dladdr(symbol, &info) == 0 || info.dli_fname == nullptr) return {};
  std::error_code error;
  return std::filesystem::absolute(info.dli_fname, error);
}

std::FILE* open_file(const std::string& path, const char* mode) {
  return std::fopen(path.c_str(), mode);
}

std::FILE* open_unnamed_file(const std::string& folder) {
  const int descriptor = open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (descriptor < 0) return nullptr;
  if (access(path_of_descriptor(descriptor).c_str(), F_OK) == 0) return fdopen(descriptor, "wb");
  close(descriptor);
  return nullptr;
}

bool name_file(std::FILE* unnamed, const std::string& path) {
  return linkat(AT_FDCWD, path_of_descriptor(fileno(unnamed)).c_str(), AT_FDCWD, path.c_str(),
                AT_SYMLINK_FOLLOW) == 0;
}

void copy_permissions(const std::string& from, std::FILE* to) {
  std::error_code error;
  const std::filesystem::perms permissions = std::filesystem::status(from, error).permissions();
  if (!error) fchmod(fileno(to), static_cast<mode_t>(permissions));
}

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) != 0; }

std::string user_cache_folder() {
  if (std::string folder = environment("XDG_CACHE_HOME"); !folder.empty()) return folder;
  if (const std::string home = environment("HOME"); !home.empty()) return home + "/.cache";
  return {};
}

std::optional<std::string> read_file(const std::string& path, int64_t most_bytes) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error)) return {};
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  const int64_t size = file.tellg();
  if (!file || size < 0 || size > most_bytes) return {};
  std::string contents(size, '\0');
  if (!file.seekg(0).read(contents.data(), size)) return {};
  return contents;
}

std::shared_ptr<void> lock_file(const std::string& path) {
  make_folder_of(path);
  FILE* file = std::fopen(path.c_str(), "ae");
  if (file == nullptr) return {};
  flock(fileno(file), LOCK_EX);
  return {file, std::fclose};
}

std::shared_ptr<void> try_lock(const std::string& path, uint32_t index) {
  make_folder_of(path);
  FILE* file = std::fopen(path.c_str(), "ae");
  const auto set = [index](FILE* locked, int16_t type) {
    struct flock range {};
    range.l_type = type;
    range.l_start = index;
    range.l_len = 1;
    return fcntl(fileno(locked), F_OFD_SETLK, &range) == 0;
  };
  if (file == nullptr) return std::make_shared<int>();
  const bool is_taken = !set(file, F_WRLCK) && errno == EAGAIN;
  // Closing alone would leave the lock with any child that was forked meanwhile.
  const std::shared_ptr<void> lock(file, [set](FILE* locked) {
    set(locked, F_UNLCK);
    std::fclose(locked);
  });
  return is_taken ? nullptr : lock;
}

bool publish_file(const std::string& path, std::string_view contents) {
  make_folder_of(path);
  if (create_whole(path, contents)) return true;
  std::string temporary = path + ".XXXXXX";
  const int descriptor = mkstemp(temporary.data());
  if (descriptor < 0) return false;
  const bool whole = write(descriptor, contents.data(), contents.size()) == std::ssize(contents);
  if (close(descriptor) == 0 && whole && rename(temporary.c_str(), path.c_str()) == 0) return true;
  unlink(temporary.c_str());
  return false;
}

}  // namespace rondo::system
