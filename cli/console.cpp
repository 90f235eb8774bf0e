#include "console.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <mutex>

#include "base/system.h"

namespace rondo::cli {
namespace {

constexpr std::chrono::milliseconds kRedrawEvery{200};
constexpr int kBarColumns = 30;

LogLevel level = LogLevel::normal;
std::mutex terminal;
bool bar_is_drawn = false;

void erase_bar() {
  if (bar_is_drawn) std::fputs("\r\033[K", stderr);
  bar_is_drawn = false;
}

void write_line(std::FILE* stream, std::string_view line) {
  const std::lock_guard lock(terminal);
  erase_bar();
  std::fwrite(line.data(), 1, line.size(), stream);
  std::fputc('\n', stream);
  std::fflush(stream);
}

}  // namespace

void set_log_level(LogLevel new_level) { level = new_level; }
LogLevel log_level() { return level; }

void print(std::string_view line) { write_line(stdout, line); }

void note(std::string_view line) {
  if (level >= LogLevel::normal) write_line(stderr, line);
}

void detail(std::string_view line) {
  if (level >= LogLevel::verbose) write_line(stderr, line);
}

void complain(std::string_view line) { write_line(stderr, fmt::format("rondo: {}", line)); }

Progress::Progress(std::string label, int64_t total)
    : label_(std::move(label)),
      total_(std::max<int64_t>(total, 1)),
      next_draw_(std::chrono::steady_clock::now() + kRedrawEvery) {}

Progress::~Progress() {
  const std::lock_guard lock(terminal);
  erase_bar();
}

void Progress::advance() {
  const std::lock_guard lock(terminal);
  done_ = std::min(done_ + 1, total_);
  const auto now = std::chrono::steady_clock::now();
  if (level == LogLevel::quiet || now < next_draw_ || !system::is_terminal(stderr)) return;
  next_draw_ = now + kRedrawEvery;
  const std::string filled(static_cast<size_t>(kBarColumns * done_ / total_), '#');
  fmt::print(stderr, "\r{} [{:<{}}] {}/{}", label_, filled, kBarColumns, done_, total_);
  bar_is_drawn = true;
}

}  // namespace rondo::cli
