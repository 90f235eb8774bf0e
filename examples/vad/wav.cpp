#include "wav.h"

#include <cstdint>
#include <cstring>
#include <fstream>
#include <iterator>
#include <stdexcept>
#include <string_view>

namespace {

constexpr uint16_t kInteger = 1;
constexpr uint16_t kFloat = 3;
constexpr uint16_t kExtensible = 0xfffe;

template <class T>
T field(std::string_view bytes, size_t offset) {
  if (offset + sizeof(T) > bytes.size()) throw std::runtime_error("the WAV file is truncated");
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof(T));
  return value;
}

/// A chunk that claims more than the file holds, as a streamed recording's does, ends with it.
std::string_view find_chunk(std::string_view file, const std::string& name) {
  for (size_t offset = 12; offset + 8 <= file.size();) {
    const size_t size = field<uint32_t>(file, offset + 4);
    if (file.substr(offset, 4) == name) return file.substr(offset + 8, size);
    offset += 8 + size + size % 2;
  }
  throw std::runtime_error("the WAV file has no \"" + name + "\" chunk");
}

}  // namespace

std::vector<float> read_wav(const std::string& path) {
  std::ifstream stream(path, std::ios::binary);
  if (!stream) throw std::runtime_error("cannot open " + path);
  const std::string file(std::istreambuf_iterator<char>(stream), {});
  if (file.size() < 12 || !file.starts_with("RIFF") || file.compare(8, 4, "WAVE") != 0) {
    throw std::runtime_error(path + " is not a WAV file");
  }
  const std::string_view format = find_chunk(file, "fmt ");
  const auto encoding = field<uint16_t>(format, field<uint16_t>(format, 0) == kExtensible ? 24 : 0);
  const size_t channels = field<uint16_t>(format, 2);
  const auto rate = field<uint32_t>(format, 4);
  const size_t bits = field<uint16_t>(format, 14);
  const bool known = (encoding == kInteger && bits == 16) || (encoding == kFloat && bits == 32);
  if (rate != kSampleRate || channels == 0 || !known) {
    throw std::runtime_error(path + " has " + std::to_string(bits) + "-bit samples at " +
                             std::to_string(rate) +
                             " Hz; the model needs 16000 Hz, as 16-bit integers or 32-bit floats");
  }

  const std::string_view data = find_chunk(file, "data");
  std::vector<float> samples(data.size() / (channels * bits / 8));
  for (size_t i = 0; i < samples.size() * channels; ++i) {
    const float value = encoding == kFloat
                            ? field<float>(data, 4 * i)
                            : static_cast<float>(field<int16_t>(data, 2 * i)) / 32768;
    samples[i / channels] += value / static_cast<float>(channels);
  }
  return samples;
}
