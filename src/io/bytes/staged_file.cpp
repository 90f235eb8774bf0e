#include "io/bytes/staged_file.h"

#include <cerrno>
#include <filesystem>
#include <random>

#include "base/fail.h"
#include "base/path.h"
#include "base/system.h"

namespace rondo::io {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to_write(std::error_code error = {errno, std::generic_category()}) {
  fail("cannot write it: {}", error.message());
}

/// A rename would replace even a file that its owner has made read-only.
void require_writable(const std::string& path) {
  std::FILE* file = system::open_file(path, "ab");
  if (file == nullptr || std::fclose(file) != 0) fail_to_write();
}

}  // namespace

StagedFile::StagedFile(const std::string& path) : target_(path) {
  if (path.empty()) fail("the path is empty");
  std::error_code error;
  const fs::file_status status = fs::status(path_of(path), error);
  if (exists(status) && !is_regular_file(status)) {
    file_ = system::open_file(path, "wb");
    if (file_ == nullptr) fail_to_write();
    return;
  }
  if (exists(status)) require_writable(path);
  const fs::path target = fs::weakly_canonical(fs::absolute(path_of(path)), error);
  if (error) fail_to_write(error);
  target_ = target.string();
  std::random_device random;
  neighbour_ =
      (target.parent_path() / fmt::format(".rondo-{:08x}{:08x}.tmp", random(), random())).string();
  file_ = system::open_unnamed_file(target.parent_path().string());
  is_unnamed_ = file_ != nullptr;
  if (!is_unnamed_) file_ = system::open_file(neighbour_, "wbx");
  if (file_ == nullptr) fail_to_write();
  if (exists(status)) system::copy_permissions(target_, file_);
}

StagedFile::~StagedFile() {
  if (file_ != nullptr) std::fclose(file_);
  std::error_code ignored;
  if (!neighbour_.empty()) fs::remove(path_of(neighbour_), ignored);
}

void StagedFile::write(std::string_view bytes) {
  if (bytes.empty()) return;
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_) != bytes.size()) fail_to_write();
}

void StagedFile::write(const Tensor& tensor) {
  const Tensor host = tensor.to(Device::cpu()).contiguous();
  write({static_cast<const char*>(host.data()), static_cast<size_t>(host.bytes())});
}

void StagedFile::finish() {
  if (file_ == nullptr) return;
  // Closing a file without a name would delete it.
  const int status = is_unnamed_ ? std::fflush(file_) : std::fclose(std::exchange(file_, nullptr));
  if (status != 0) fail_to_write();
}

void StagedFile::commit() {
  finish();
  if (is_unnamed_ && system::name_file(file_, target_)) neighbour_.clear();
  if (neighbour_.empty()) return;
  // A link cannot replace a file, so the contents bear the neighbour's name for an instant.
  if (is_unnamed_ && !system::name_file(file_, neighbour_)) fail_to_write();
  std::error_code error;
  fs::rename(path_of(neighbour_), path_of(target_), error);
  if (error) fail_to_write(error);
  neighbour_.clear();
}

}  // namespace rondo::io
