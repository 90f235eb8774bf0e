#include "network.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace char_lm {
namespace {

using rondo::DType;
using rondo::Tensor;

constexpr int64_t kEmbeddingWidth = 32;
constexpr float kDropout = 0.1F;
// Below 1, a sample prefers the likelier characters.
constexpr float kTemperature = 0.7F;

Tensor product(const Tensor& a, const Tensor& b) {
  Tensor c = Tensor::empty({a.size(0), b.size(1)}, DType::f32, a.device(), rondo::Stream{});
  rondo::gemm(a, b, c);
  return c;
}

// The scores [rows, tokens] of the next token after each row of `y`, on the host.
std::vector<float> scores_of(const Tensor& y, const Tensor& readout, const Tensor& bias) {
  const Tensor scores = product(y, readout.transpose());
  rondo::add(scores, bias, scores);
  return scores.to_vector<float>();
}

void softmax(std::span<float> scores, float temperature = 1) {
  const float highest = *std::max_element(scores.begin(), scores.end());
  float sum = 0;
  for (float& score : scores) {
    score = std::exp((score - highest) / temperature);
    sum += score;
  }
  for (float& score : scores) score /= sum;
}

size_t draw(std::span<const float> probabilities, rondo::Generator& generator) {
  float left = 0;
  generator.uniform(Tensor::wrap(&left, {1}));
  for (size_t token = 0; token + 1 < probabilities.size(); ++token) {
    left -= probabilities[token];
    if (left < 0) return token;
  }
  return probabilities.size() - 1;
}

}  // namespace

std::vector<Tensor> Parameters::list() const {
  std::vector<Tensor> tensors{embedding, readout, readout_bias};
  for (const rondo::LayerWeights& layer : rnn) {
    tensors.insert(tensors.end(), {layer.weight_ih, layer.weight_hh, layer.bias_ih, layer.bias_hh});
  }
  return tensors;
}

struct Network::Pass {
  Tensor one_hot;  // [steps * batch, tokens]
  Tensor x;        // [steps, batch, input]
  rondo::Output out;
  std::vector<float> probabilities;  // [steps * batch, tokens]
};

Network::Network(std::string alphabet, int64_t hidden, int64_t layers, rondo::Device device,
                 rondo::Generator& generator)
    : alphabet_(std::move(alphabet)),
      spec_{.input = kEmbeddingWidth, .hidden = hidden, .layers = layers},
      device_(device) {
  const int64_t tokens = std::ssize(alphabet_);
  parameters_.rnn = rondo::init::make_weights(spec_, generator, DType::f32, device);
  parameters_.embedding = Tensor::empty({tokens, spec_.input}, DType::f32, device);
  parameters_.readout = Tensor::empty({tokens, hidden}, DType::f32, device);
  parameters_.readout_bias = Tensor::zeros({tokens}, DType::f32, device);
  generator.gaussian(parameters_.embedding);
  rondo::init::xavier_uniform(parameters_.readout, generator);
}

Network::Pass Network::run(const Batch& batch, const rondo::ForwardOptions& options) const {
  const int64_t rows = batch.steps * batch.batch;
  const int64_t tokens = std::ssize(alphabet_);
  std::vector<float> one_hot(rows * tokens);
  for (int64_t row = 0; row < rows; ++row) one_hot[row * tokens + batch.inputs[row]] = 1;

  Pass pass;
  pass.one_hot = Tensor::from(std::move(one_hot)).reshape({rows, -1}).to(device_, rondo::Stream{});
  pass.x = product(pass.one_hot, parameters_.embedding).reshape({batch.steps, batch.batch, -1});
  pass.out = rondo::forward(spec_, parameters_.rnn, pass.x, options);
  pass.probabilities =
      scores_of(pass.out.y.reshape({rows, -1}), parameters_.readout, parameters_.readout_bias);
  for (int64_t row = 0; row < rows; ++row) {
    softmax(std::span(pass.probabilities).subspan(row * tokens, tokens));
  }
  return pass;
}

double Network::loss(const Batch& batch) const {
  const Pass pass = run(batch, {});
  double bits = 0;
  for (size_t row = 0; row < batch.targets.size(); ++row) {
    bits -= std::log2(pass.probabilities[row * alphabet_.size() + batch.targets[row]]);
  }
  return bits / static_cast<double>(batch.targets.size());
}

Parameters Network::gradients(const Batch& batch, State& state, rondo::Generator& generator) const {
  Pass pass = run(batch, {.h0 = state.h,
                          .c0 = state.c,
                          .train = true,
                          .dropout = kDropout,
                          .recurrent_dropout = kDropout,
                          .generator = &generator});
  state = {pass.out.h, pass.out.c};

  // The cross-entropy's gradient in the scores is the probabilities, less 1 at the target.
  const int64_t rows = batch.steps * batch.batch;
  for (int64_t row = 0; row < rows; ++row) {
    pass.probabilities[row * alphabet_.size() + batch.targets[row]] -= 1;
  }
  const Tensor dscores =
      Tensor::from(std::move(pass.probabilities)).reshape({rows, -1}).to(device_, rondo::Stream{});
  const Tensor dy = product(dscores, parameters_.readout).reshape(pass.out.y.shape());
  const rondo::Gradients rnn =
      rondo::backward(spec_, parameters_.rnn, pass.x, pass.out, dy, {.states = false});

  const Tensor ones = Tensor::empty({1, rows}, DType::f32, device_, rondo::Stream{});
  rondo::fill(ones, 1);
  return {.embedding = product(pass.one_hot.transpose(), rnn.x.reshape({rows, -1})),
          .rnn = rnn.weights,
          .readout = product(dscores.transpose(), pass.out.y.reshape({rows, -1})),
          .readout_bias = product(ones, dscores).select(0, 0)};
}

void Network::save(const std::string& path) const {
  rondo::TensorFile file{.tensors = {{"alphabet", Tensor::from(std::vector<uint8_t>(
                                                      alphabet_.begin(), alphabet_.end()))},
                                     {"embedding.weight", parameters_.embedding},
                                     {"readout.weight", parameters_.readout},
                                     {"readout.bias", parameters_.readout_bias}}};
  rondo::add_layer(file, {.name = "rnn", .spec = spec_, .weights = parameters_.rnn});
  rondo::write_safetensors(path, file);
}

std::string sample(const std::string& path, int64_t characters, rondo::Device device,
                   rondo::Generator& generator) {
  const rondo::TensorFile file = rondo::read_safetensors(path);
  const std::vector<uint8_t> alphabet = file.at("alphabet").to_vector<uint8_t>();
  const Tensor embedding = file.at("embedding.weight").to(device);
  const Tensor readout = file.at("readout.weight").to(device);
  const Tensor bias = file.at("readout.bias").to(device);
  const rondo::Model model = rondo::load(path, device);
  rondo::Session session = model.session({.batch = 1, .max_steps = 1});
  const Tensor y = Tensor::empty({1, model.spec().hidden}, DType::f32, device);

  // Start as after a line's end, if the text has lines.
  auto token =
      (std::find(alphabet.begin(), alphabet.end(), '\n') - alphabet.begin()) % std::ssize(alphabet);
  std::string text;
  while (std::ssize(text) < characters) {
    session.run(embedding.slice(0, token, token + 1), y);
    std::vector<float> scores = scores_of(y, readout, bias);
    softmax(scores, kTemperature);
    token = static_cast<int64_t>(draw(scores, generator));
    text.push_back(static_cast<char>(alphabet[token]));
  }
  return text;
}

}  // namespace char_lm
