#pragma once

#include <filesystem>
#include <string_view>

namespace rondo {

/// rondo's paths are UTF-8. On Windows, a path made from a plain string may read it in a code page.
inline std::filesystem::path path_of(std::string_view text) {
  return std::u8string(text.begin(), text.end());
}

}  // namespace rondo
