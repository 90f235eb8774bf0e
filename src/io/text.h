// Puts a file's own words into messages, and reads numbers from them.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "rondo/error.h"

namespace rondo::io {

/// Throws `Error`, or another `Kind` of it.
template <class Kind = Error, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Kind(fmt::format(format, std::forward<Args>(args)...));
}

/// Valid UTF-8 that a terminal will not act on: any other byte becomes \xNN.
std::string printable(std::string_view text);
/// Printable, cut to a readable length, and in double quotes.
std::string quote(std::string_view text);
/// Joins the first few with commas, and counts the rest.
std::string list_of(const std::vector<std::string>& items);
/// The quoted keys of a map, as a list.
template <class Map>
std::string list_keys(const Map& map) {
  std::vector<std::string> names;
  names.reserve(map.size());
  for (const auto& entry : map) names.push_back(quote(entry.first));
  return list_of(names);
}

/// A whole number from 0 up; `what` names it in the error.
int64_t parse_count(std::string_view text, std::string_view what);

}  // namespace rondo::io
