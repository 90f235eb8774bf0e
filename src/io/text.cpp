#include "io/text.h"

#include <algorithm>
#include <charconv>

namespace rondo::io {
namespace {

constexpr size_t kMaxQuotedBytes = 400;
constexpr size_t kMaxListed = 32;

/// The bytes of the first character; 0 if it is a control character or not UTF-8.
size_t printable_length(std::string_view text) {
  const auto byte = [&](size_t i) { return static_cast<unsigned char>(text[i]); };
  if (byte(0) < 0x80) return byte(0) >= 0x20 && byte(0) != 0x7f ? 1 : 0;
  const size_t length = byte(0) >= 0xf0 ? 4 : byte(0) >= 0xe0 ? 3 : 2;
  if (byte(0) < 0xc2 || byte(0) > 0xf4 || text.size() < length) return 0;
  uint32_t code = byte(0) & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte(i) & 0x3f);
  }
  const uint32_t least = length == 2 ? 0xa0 : length == 3 ? 0x800 : 0x10000;
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return code >= least && code <= 0x10ffff && !surrogate ? length : 0;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t length = printable_length(text);
    if (length > 0) {
      result += text.substr(0, length);
    } else {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::string quote(std::string_view text) {
  return fmt::format("\"{}{}\"", printable(text.substr(0, kMaxQuotedBytes)),
                     text.size() > kMaxQuotedBytes ? "..." : "");
}

std::string list_of(const std::vector<std::string>& items) {
  if (items.empty()) return "nothing";
  std::string list = items[0];
  for (size_t i = 1; i < std::min(items.size(), kMaxListed); ++i) list += ", " + items[i];
  if (items.size() > kMaxListed) list += fmt::format(" and {} more", items.size() - kMaxListed);
  return list;
}

int64_t parse_count(std::string_view text, std::string_view what) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size() || value < 0) {
    fail("{} is {}; it needs a whole number from 0 to 2^63 - 1", what, quote(text));
  }
  return value;
}

}  // namespace rondo::io
