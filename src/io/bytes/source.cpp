#include "io/bytes/source.h"

#include <bit>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "base/fail.h"
#include "base/path.h"
#include "base/text.h"

namespace rondo::io {
namespace {

namespace fs = std::filesystem;

bool lies_in(const fs::path& file, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first ==
         folder.end();
}

}  // namespace

static_assert(std::endian::native == std::endian::little, "every format here is little-endian");

Source::Source(const std::string& path) : path_(path) {
  std::error_code error;
  const auto status = fs::status(path_of(path), error);
  if (error) fail("cannot open it: {}", error.message());
  if (is_directory(status)) fail("it is a folder; a file is needed");
  if (!is_regular_file(status)) fail("it is a pipe or a device; a file is needed");
  file_ = std::make_shared<std::ifstream>(path_of(path), std::ios::binary | std::ios::ate);
  size_ = file_->tellg();
  if (size_ < 0) fail("cannot open it: {}", std::generic_category().message(errno));
}

Source::Source(Bytes bytes) : bytes_(bytes), size_(std::ssize(bytes)) {}

void Source::require(int64_t offset, int64_t bytes, std::string_view what) const {
  if (offset < 0 || bytes < 0 || offset > size_ || bytes > size_ - offset) {
    fail("truncated or damaged: {} needs {} bytes from offset {}, but the file has {} in all", what,
         static_cast<uint64_t>(bytes), offset, size_);
  }
}

void Source::read(int64_t offset, int64_t bytes, void* to) const {
  require(offset, bytes, "the next field");
  if (bytes == 0) return;
  if (!file_) {
    std::memcpy(to, bytes_.data() + offset, bytes);
  } else if (!file_->seekg(offset).read(static_cast<char*>(to), bytes)) {
    fail("cannot read {} bytes from offset {}", bytes, offset);
  }
}

std::string Source::text(int64_t offset, int64_t bytes) const {
  std::string text(std::clamp<int64_t>(size_ - offset, 0, bytes), '\0');
  if (!text.empty()) read(offset, std::ssize(text), text.data());
  return text;
}

uint64_t Source::number(int64_t offset, int64_t bytes) const {
  uint64_t value = 0;
  read(offset, bytes, &value);
  return value;
}

Source open_beside(const std::string& model_path, std::string_view location) {
  if (model_path.empty()) fail("a model in memory has no folder; load it by its path");
  const fs::path relative = path_of(location).lexically_normal();
  if (relative.empty() || relative.has_root_path() || *relative.begin() == ".." ||
      location.find('\0') != std::string_view::npos) {
    fail("it must be a path inside the model's folder");
  }
  const fs::path model = path_of(model_path);
  const fs::path folder = fs::canonical(fs::absolute(model).parent_path());
  std::error_code error;
  const fs::path file = fs::canonical(folder / relative, error);
  if (error) fail("cannot open it beside the model: {}", error.message());
  // Download caches keep a model and its data in one folder, and link to both from another.
  if (!lies_in(file, folder) && !lies_in(file, fs::canonical(model).parent_path())) {
    fail("it is a link that leads outside the model's folder");
  }
  return Source(file.string());
}

void rethrow_for(std::string_view call, std::string_view path) {
  const std::string where = fmt::format("{}: {}", call, path.empty() ? "" : quote(path) + ": ");
  try {
    throw;
  } catch (const std::bad_alloc&) {
    throw Error(where + "out of host memory");
  } catch (const std::runtime_error& error) {
    throw Error(where + error.what());
  }
}

}  // namespace rondo::io
