// Puts a user's or a file's own words into messages, and reads values from text.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rondo {

/// Returns valid UTF-8 that a terminal will not act on: any other byte becomes \xNN.
std::string printable(std::string_view text);
/// Returns the printable text in double quotes, cut to a readable length.
std::string quote(std::string_view text);
/// Returns the text as one word of a shell command.
std::string shell_word(std::string_view text);

/// Stands in for `fmt::join`, which would need the system's shared fmt; see fmt_functions.cpp.
std::string joined(std::span<const std::string> items, std::string_view separator);
/// Joins the first few items with commas, and counts the rest.
std::string list_of(const std::vector<std::string>& items);
/// Lists the quoted keys of a map.
template <class Map>
std::string list_keys(const Map& map) {
  std::vector<std::string> names;
  names.reserve(map.size());
  for (const auto& entry : map) names.push_back(quote(entry.first));
  return list_of(names);
}

/// Returns the parts between the separators, empty ones too.
std::vector<std::string> split_text(std::string_view text, char separator);
std::string_view trimmed(std::string_view text);
std::string lower_case(std::string_view text);

/// Reads a whole number from 0 up. `what` names the value in the error.
int64_t parse_count(std::string_view text, std::string_view what);
float parse_float(std::string_view text, std::string_view what);
/// Reads true, false, 1 or 0, in any case. `what` names the value in the error.
bool parse_bool(std::string_view text, std::string_view what);

}  // namespace rondo
