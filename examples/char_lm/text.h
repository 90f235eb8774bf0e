// Text as byte tokens, and batches of it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace char_lm {

struct Corpus {
  std::string alphabet;  ///< The bytes that occur, in order; a token is an index into it.
  std::vector<uint8_t> training;
  std::vector<uint8_t> held_out;
};

/// Reads files, and the source and text files under folders, and holds out a tenth.
Corpus read_corpus(const std::vector<std::string>& paths);

struct Batch {
  int64_t steps = 0;
  int64_t batch = 0;
  std::vector<uint8_t> inputs;   ///< [steps, batch]
  std::vector<uint8_t> targets;  ///< [steps, batch], the token after each input
};

/// `batch` readers, evenly spread round `tokens`, each take `steps` tokens from `offset` on.
Batch batch_at(std::span<const uint8_t> tokens, int64_t offset, int64_t steps, int64_t batch);

}  // namespace char_lm
