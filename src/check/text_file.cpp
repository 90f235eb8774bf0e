#include "check/text_file.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "base/fail.h"
#include "base/system.h"

namespace rondo::check {
namespace {

void append_utf8(std::string& text, uint32_t code) {
  const int tail = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  constexpr std::array<uint32_t, 4> kLead{0x00, 0xC0, 0xE0, 0xF0};
  text += static_cast<char>(kLead[tail] | code >> (6 * tail));
  for (int i = tail - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3F));
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](size_t at) -> uint32_t {
    return static_cast<uint8_t>(bytes[at + (big_endian ? 0 : 1)]) << 8 |
           static_cast<uint8_t>(bytes[at + (big_endian ? 1 : 0)]);
  };
  std::string text;
  for (size_t at = 0; at + 1 < bytes.size(); at += 2) {
    uint32_t code = unit(at);
    if (code >> 10 == 0x36 && at + 3 < bytes.size() && unit(at + 2) >> 10 == 0x37) {
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10 | (unit(at) & 0x3FF));
    }
    append_utf8(text, code);
  }
  return text;
}

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

}  // namespace

std::string read_text_file(const std::string& path) {
  const auto fail_to_read = [&] {
    fail("cannot read {}: {}", path, std::generic_category().message(errno));
  };
  const std::unique_ptr<std::FILE, FileCloser> file(system::open_file(path, "rb"));
  if (!file) fail_to_read();
  std::string bytes;
  std::array<char, 1 << 14> block{};
  while (std::feof(file.get()) == 0) {
    const size_t count = std::fread(block.data(), 1, block.size(), file.get());
    if (std::ferror(file.get()) != 0) fail_to_read();
    bytes.append(block.data(), count);
    if (std::ssize(bytes) > kMaxTextFileBytes) {
      fail("{} is over the limit of {} MiB", path, kMaxTextFileBytes >> 20);
    }
  }
  return bytes;
}

std::string normalized_text(std::string_view bytes) {
  std::string decoded;
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    decoded = from_utf16(bytes, bytes[0] == '\xFE');
    bytes = decoded;
  }
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  std::string text;
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (bytes.substr(i, 2) != "\r\n") text += bytes[i] == '\r' ? '\n' : bytes[i];
  }
  return text;
}

}  // namespace rondo::check
