#pragma once

#include <filesystem>
#include <random>
#include <stdexcept>
#include <string>

namespace rondo::test {

#ifdef _WIN32
inline constexpr bool kHasLinks = false;
#else
inline constexpr bool kHasLinks = true;
#endif

/// A new, empty folder that is the working directory while this lives, and is then removed.
class ScratchFolder {
 public:
  ScratchFolder() {
    if (!std::filesystem::create_directory(path_))
      throw std::runtime_error("cannot make " + path_.string());
    std::filesystem::current_path(path_);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::current_path(before_, ignored);
    std::filesystem::remove_all(path_, ignored);
  }

 private:
  std::filesystem::path before_ = std::filesystem::current_path();
  std::filesystem::path path_ =
      std::filesystem::temp_directory_path() / ("rondo_" + std::to_string(std::random_device()()));
};

}  // namespace rondo::test
