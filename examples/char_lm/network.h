// An embedding, LSTM layers and a linear readout.
#pragma once

#include <rondo/rondo.h>

#include <string>
#include <vector>

#include "text.h"

namespace char_lm {

/// The weights, or their gradients.
struct Parameters {
  rondo::Tensor embedding;  ///< [tokens, input]
  rondo::Weights rnn;
  rondo::Tensor readout;       ///< [tokens, hidden]
  rondo::Tensor readout_bias;  ///< [tokens]

  std::vector<rondo::Tensor> list() const;
};

/// What the LSTM carries from one batch to the next; zeros if absent.
struct State {
  rondo::Tensor h;
  rondo::Tensor c;
};

class Network {
 public:
  Network(std::string alphabet, int64_t hidden, int64_t layers, rondo::Device device,
          rondo::Generator& generator);

  const Parameters& parameters() const { return parameters_; }
  /// The mean cross-entropy from a zero state, in bits a character.
  double loss(const Batch& batch) const;
  /// The gradients of the summed cross-entropy, with dropout. Moves `state` past the batch.
  Parameters gradients(const Batch& batch, State& state, rondo::Generator& generator) const;
  /// Writes safetensors with PyTorch's names: embedding.*, rnn.* and readout.*.
  void save(const std::string& path) const;

 private:
  struct Pass;
  Pass run(const Batch& batch, const rondo::ForwardOptions& options) const;

  std::string alphabet_;
  rondo::Spec spec_;
  rondo::Device device_;
  Parameters parameters_;
};

/// Loads a file that `Network::save` wrote, and draws text from it one character at a time.
std::string sample(const std::string& path, int64_t characters, rondo::Device device,
                   rondo::Generator& generator);

}  // namespace char_lm
