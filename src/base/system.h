// Everything that rondo asks of the operating system. The folder os/ has it for each system; what
// only the GPU's back end needs is there for Linux alone. Paths and other texts are UTF-8.
#pragma once

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::system {

std::vector<std::string> command_line(int argc, char** argv);
std::string program_path();
// Returns an empty text if the variable is not set.
std::string environment(const char* name);

// The block is aligned to 256 bytes, and a large one asks for huge pages. Throws `Error` if there
// is no memory.
std::shared_ptr<void> allocate(int64_t bytes);
// For another's large block that is about to be written for the first time, which costs a fault a
// page.
void prefer_huge_pages(void* memory, int64_t bytes);
int64_t memory_bytes();

// Counts the cores' worth of time that the cgroup's quota allows. Without one, it is a large
// number.
int quota_cores();
// Counts the cores that both that quota and the calling thread's affinity mask allow.
int usable_cores();
std::string processor_name();
// Levels 1 and 2 are one core's data caches, and level 3 is the cache that the cores share.
int64_t cache_bytes(int level);
constexpr int64_t kTypicalCacheBytes[] = {32 << 10, 512 << 10, 16 << 20};
int process_id();
// Counts this process's threads. Where the system does not say, it is a large number.
int thread_count();
// Tells whether this process is a child of `fork`, where the parent's threads do not exist.
bool is_forked_child();
// Tells whether this process was forked, before rondo was loaded, from one that may have loaded a
// library with `name` in its path.
bool was_forked_with(std::string_view name);
// Has `prepare` called by any thread that is about to fork.
void call_before_fork(void (*prepare)());
void yield();
// Counts the time for which the calling thread has had a core. Where the system only counts that in
// ticks, it is the time by the wall clock.
std::chrono::nanoseconds thread_cpu_time();
// Tells whether the kernel supports the AMX registers. It changes nothing.
bool offers_tile_registers();
// Asks the kernel to let this process use them. That raises the least size of a signal stack for
// good, and is refused if some thread already has a smaller one.
bool enable_tile_registers();

// Returns null if the library cannot be opened, or if `only_if_loaded` is set and the process does
// not have it yet.
void* open_library(const std::string& path, bool only_if_loaded = false);
// A null `library` stands for all that rondo's own code can see.
void* find_symbol(void* library, const char* name);
std::string file_of_symbol(void* symbol);

// As `fopen`.
std::FILE* open_file(const std::string& path, const char* mode);
// Returns null where a file cannot be made without a name, as on NFS, or cannot be given one later.
std::FILE* open_unnamed_file(const std::string& folder);
// It fails if `path` exists.
bool name_file(std::FILE* unnamed, const std::string& path);
// Some file systems keep no permissions, so a failure is no error.
void copy_permissions(const std::string& from, std::FILE* to);
bool is_terminal(std::FILE* stream);

std::string user_cache_folder();
// Returns nothing if the file is missing, unreadable or longer than `most_bytes`.
std::optional<std::string> read_file(const std::string& path, int64_t most_bytes);
// Other processes that ask for the same file wait until the result is dropped. The result is null
// if the file cannot be opened.
std::shared_ptr<void> lock_file(const std::string& path);
// Takes lock number `index` of a file until the result is dropped, or returns null if another
// thread or process has it. Where the file cannot be locked at all, everyone gets it.
std::shared_ptr<void> try_lock(const std::string& path, uint32_t index);
// Writes the file, and any missing folder, so that readers see either the old file or the whole new
// one. Returns whether it worked.
bool publish_file(const std::string& path, std::string_view contents);

}  // namespace rondo::system
