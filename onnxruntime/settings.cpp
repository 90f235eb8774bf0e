#include "settings.h"

#include <fmt/core.h>

#include <charconv>
#include <fstream>
#include <set>
#include <thread>

namespace rondo::ort {
namespace {

// The host files a provider's options among the session's, under this prefix.
constexpr std::string_view kPrefix = "ep.rondo.";

void read_option(std::string_view name, std::string_view value, Settings& settings) {
  const auto require = [&](bool valid, const char* needed) {
    if (valid) return;
    throw Error(fmt::format(R"(rondo: {} is "{}"; it must be {})", name, value, needed));
  };
  if (name == "weight_dtype") {
    require(value == "f32" || value == "f16" || value == "bf16" || value == "int8",
            "f32, f16, bf16 or int8");
    settings.weight_dtype = parse_dtype(value);
  } else if (name == "intra_op_num_threads") {
    int& threads = settings.intra_op_num_threads;
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), threads);
    require(error == std::errc{} && end == value.data() + value.size() && threads >= 0,
            "the session's count of threads, or 0 for its default");
  } else {
    throw Error(fmt::format(
        R"(rondo: there is no option "{}"; there are weight_dtype and intra_op_num_threads)",
        name));
  }
}

// The host's default pool has a thread for each physical core.
int physical_cores() {
  const unsigned logical = std::max(std::thread::hardware_concurrency(), 1U);
  std::set<std::string> cores;
  for (unsigned cpu = 0; cpu < logical; ++cpu) {
    std::ifstream file(
        fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
    if (std::string siblings; file >> siblings) cores.insert(siblings);
  }
  return static_cast<int>(cores.empty() ? logical : cores.size());
}

}  // namespace

Settings read_settings(const OrtSessionOptions* options) {
  OrtKeyValuePairs* entries = nullptr;
  check(api->GetSessionOptionsConfigEntries(options, &entries));
  const Owned<OrtKeyValuePairs> owned(entries, api->ReleaseKeyValuePairs);
  const char* const* keys = nullptr;
  const char* const* values = nullptr;
  size_t count = 0;
  api->GetKeyValuePairs(entries, &keys, &values, &count);

  Settings settings;
  for (size_t i = 0; i < count; ++i) {
    const std::string_view key = keys[i];
    if (key.starts_with(kPrefix)) read_option(key.substr(kPrefix.size()), values[i], settings);
  }
  if (settings.intra_op_num_threads == 0) settings.intra_op_num_threads = physical_cores();
  return settings;
}

}  // namespace rondo::ort
