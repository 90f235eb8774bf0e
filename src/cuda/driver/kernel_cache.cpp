#include "cuda/driver/kernel_cache.h"

#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <filesystem>

#include "base/fail.h"
#include "base/hash.h"
#include "base/system.h"
#include "cuda/backend.h"
#include "cuda/driver/compiler.h"

namespace rondo::cuda {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLargestEntryBytes = int64_t{64} << 20;
constexpr uint32_t kDefaultLimitMegabytes = 1024;

uint64_t hash_of_headers() {
  static const uint64_t hash = [] {
    uint64_t all = hash_of("");
    for (const EmbeddedFile& file : embedded_files()) all = hash_of(file.text, all);
    return all;
  }();
  return hash;
}

// An entry's file holds its key, this struct, the cubin, and then the hash of all three.
struct RegisterUse {
  int32_t registers;
  int32_t spilled_bytes;
};

template <class T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

std::string kernels_folder() {
  const std::string folder = cache_folder();
  return folder.empty() ? "" : folder + "/kernels";
}

uintmax_t limit_bytes() {
  const std::string text = system::environment("RONDO_CACHE_MAX_MB");
  uint32_t megabytes = kDefaultLimitMegabytes;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), megabytes);
  if (!text.empty() && (error != std::errc() || end != text.data() + text.size())) {
    fail("RONDO_CACHE_MAX_MB is \"{}\"; it must be a whole number of megabytes", text);
  }
  return uintmax_t{megabytes} << 20;
}

// The user may keep other files in the folder. This matches entries, and the temporary files that a
// killed process has left of them.
bool is_named_as_entry(const fs::path& path) {
  return fnmatch("*-sm_[0-9]*-????????????????", path.stem().c_str(), 0) == 0;
}

}  // namespace

std::string cache_folder() {
  if (std::string folder = system::environment("RONDO_CACHE_DIR"); !folder.empty()) return folder;
  const std::string user = system::user_cache_folder();
  return user.empty() ? "" : user + "/rondo";
}

CacheEntry::CacheEntry(const std::string& name, const std::string& key)
    : key_(fmt::format("// headers {:016x}, {}", hash_of_headers(), key)) {
  if (const std::string folder = kernels_folder(); !folder.empty()) {
    path_ = fmt::format("{}/{}-{:016x}", folder, name, hash_of(key_));
  }
}

std::optional<MachineCode> CacheEntry::read() const {
  const std::optional<std::string> file = system::read_file(path_, kLargestEntryBytes);
  const size_t overhead = key_.size() + sizeof(RegisterUse) + sizeof(uint64_t);
  if (!file || file->size() <= overhead || !file->starts_with(key_)) return {};
  const uint64_t hash = hash_of(std::string_view(*file).substr(0, file->size() - sizeof(uint64_t)));
  if (!file->ends_with(bytes_of(hash))) return {};
  RegisterUse use{};
  std::memcpy(&use, file->data() + key_.size(), sizeof(use));
  std::error_code read_only;
  fs::last_write_time(path_, fs::file_time_type::clock::now(), read_only);
  return MachineCode{file->substr(key_.size() + sizeof(use), file->size() - overhead),
                     use.registers, use.spilled_bytes};
}

bool CacheEntry::write(const MachineCode& code) const {
  std::string file = key_;
  file += bytes_of(RegisterUse{code.registers, code.spilled_bytes});
  file += code.cubin;
  file += bytes_of(hash_of(file));
  return !path_.empty() && system::publish_file(path_, file);
}

std::shared_ptr<void> CacheEntry::try_claim() const {
  const std::string locks = path_.empty() ? "" : fs::path(path_).parent_path().string() + ".lock";
  return system::try_lock(locks, static_cast<uint32_t>(hash_of(key_)));
}

void trim_kernel_cache() {
  struct File {
    fs::file_time_type used;
    uintmax_t bytes;
    fs::path path;
  };
  const uintmax_t limit = limit_bytes();
  std::vector<File> files;
  uintmax_t total = 0;
  // Other processes may delete files meanwhile, so no error here is worth reporting.
  std::error_code error;
  for (fs::directory_iterator file(kernels_folder(), error), end; file != end;
       file.increment(error)) {
    const uintmax_t bytes = file->file_size(error);
    if (error || !is_named_as_entry(file->path())) continue;
    files.push_back({file->last_write_time(error), bytes, file->path()});
    total += bytes;
  }
  std::ranges::sort(files, {}, &File::used);
  for (const File& file : files) {
    if (total <= limit) break;
    fs::remove(file.path, error);
    total -= file.bytes;
  }
}

}  // namespace rondo::cuda
