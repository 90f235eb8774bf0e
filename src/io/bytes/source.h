// The bytes of a file or of memory, read piece by piece so that a header is judged before its
// claims cost anything.
#pragma once

#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>

#include "rondo/io.h"

namespace rondo::io {

class Source {
 public:
  explicit Source(const std::string& path);
  explicit Source(Bytes bytes);

  /// The path is empty for bytes in memory.
  const std::string& path() const { return path_; }
  int64_t size() const { return size_; }

  /// Throws unless the source holds these bytes; `what` names them.
  void require(int64_t offset, int64_t bytes, std::string_view what) const;
  void read(int64_t offset, int64_t bytes, void* to) const;
  /// Returns fewer than `bytes` bytes if the source ends first.
  std::string text(int64_t offset, int64_t bytes) const;
  /// A little-endian number of up to 8 bytes.
  uint64_t number(int64_t offset, int64_t bytes) const;

 private:
  std::string path_;
  std::shared_ptr<std::istream> file_;
  Bytes bytes_;
  int64_t size_ = 0;
};

/// Opens a file that a model names. It must lie in the model's folder, or below it.
Source open_beside(const std::string& model_path, std::string_view location);

inline Bytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

/// Rethrows the exception in flight as an `Error` that starts with the call and the file.
[[noreturn]] void rethrow_for(std::string_view call, std::string_view path);

inline std::string_view path_if_any(const std::string& path) { return path; }
inline std::string_view path_if_any(Bytes /*file*/) { return {}; }

/// Opens a path or bytes for `parse`, whose errors then name the call and the file.
template <class File, class Parse>
auto read_with(std::string_view call, const File& file, const Parse& parse) {
  try {
    return parse(Source(file));
  } catch (...) {
    rethrow_for(call, path_if_any(file));
  }
}

}  // namespace rondo::io
