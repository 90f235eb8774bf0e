#include "text.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <set>
#include <stdexcept>

namespace char_lm {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLeastBytes = 1000;
constexpr size_t kMostBytes = size_t{1} << 28;
// Every tenth piece is held out, so that both parts come from all over the text.
constexpr size_t kHeldOutPeriod = 10;
constexpr size_t kPieceBytes = 1000;

void append_file(const fs::path& path, std::string& text) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot open " + path.string());
  std::array<char, 1 << 16> buffer{};
  while (file.read(buffer.data(), buffer.size()) || file.gcount() > 0) {
    text.append(buffer.data(), static_cast<size_t>(file.gcount()));
    if (text.size() > kMostBytes) throw std::runtime_error("the text is longer than 256 MiB");
  }
  if (file.bad()) throw std::runtime_error("cannot read " + path.string());
}

std::set<fs::path> text_files_under(const fs::path& folder) {
  const std::set<fs::path> extensions{".txt", ".md", ".h", ".cpp", ".cu", ".cuh", ".py"};
  std::set<fs::path> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file() && extensions.contains(entry.path().extension())) {
      files.insert(entry.path());
    }
  }
  return files;
}

std::string read_text(const std::vector<std::string>& paths) {
  std::string text;
  for (const fs::path path : paths) {
    for (const fs::path& file : fs::is_directory(path) ? text_files_under(path) : std::set{path}) {
      append_file(file, text);
    }
  }
  if (text.size() < kLeastBytes) {
    throw std::runtime_error("the text has " + std::to_string(text.size()) +
                             " bytes; it needs at least " + std::to_string(kLeastBytes));
  }
  return text;
}

}  // namespace

Corpus read_corpus(const std::vector<std::string>& paths) {
  const std::string text = read_text(paths);
  std::array<bool, 256> occurs{};
  for (const unsigned char byte : text) occurs[byte] = true;

  Corpus corpus;
  std::array<uint8_t, 256> token_of{};
  for (size_t byte = 0; byte < occurs.size(); ++byte) {
    if (!occurs[byte]) continue;
    token_of[byte] = static_cast<uint8_t>(corpus.alphabet.size());
    corpus.alphabet.push_back(static_cast<char>(byte));
  }

  const size_t piece = std::min(kPieceBytes, text.size() / kHeldOutPeriod);
  for (size_t i = 0; i < text.size(); ++i) {
    const bool held_out = i / piece % kHeldOutPeriod == kHeldOutPeriod - 1;
    (held_out ? corpus.held_out : corpus.training)
        .push_back(token_of[static_cast<unsigned char>(text[i])]);
  }
  return corpus;
}

Batch batch_at(std::span<const uint8_t> tokens, int64_t offset, int64_t steps, int64_t batch) {
  const int64_t size = std::ssize(tokens);
  Batch result{steps, batch, {}, {}};
  for (int64_t step = 0; step < steps; ++step) {
    for (int64_t reader = 0; reader < batch; ++reader) {
      const int64_t at = reader * size / batch + offset + step;
      result.inputs.push_back(tokens[at % size]);
      result.targets.push_back(tokens[(at + 1) % size]);
    }
  }
  return result;
}

}  // namespace char_lm
