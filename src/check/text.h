// What the readers of suite files, batch files and descriptors share.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::check {

constexpr int64_t kMaxTextFileBytes = int64_t{16} << 20;

/// The file's bytes. Throws if it cannot be read or is over `kMaxTextFileBytes`.
std::string read_text_file(const std::string& path);
/// UTF-8 with "\n" line ends, from UTF-8 or UTF-16 with any byte-order mark and line ends.
std::string normalized_text(std::string_view bytes);

std::vector<std::string> split(std::string_view text, char separator);
std::string_view trimmed(std::string_view text);
std::string lower_case(std::string_view text);
/// `text` without control characters.
std::string printable(std::string_view text);
/// The same in quotes and cut short, for a message.
std::string quote(std::string_view text);
/// `text` as one word of a shell command.
std::string shell_word(std::string_view text);

/// Both throw an error that starts with `what`.
int64_t parse_count(std::string_view text, std::string_view what);
bool parse_bool(std::string_view text, std::string_view what);

}  // namespace rondo::check
