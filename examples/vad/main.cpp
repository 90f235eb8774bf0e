// Finds the speech in a recording with Silero's voice activity detector, one frame at a time.
//
//   vad silero_vad_16k.safetensors speech.wav
#include <rondo/rondo.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "wav.h"

namespace {

using rondo::Tensor;

constexpr int64_t kFrame = 512;   // New samples for each decision: 32 ms.
constexpr int64_t kContext = 64;  // Earlier samples before them, and reflected ones after.
constexpr int64_t kWindow = 256;  // Of the Fourier transform, which moves by half of it.
constexpr int64_t kWindows = 4;
constexpr int64_t kBins = 129;
constexpr float kThreshold = 0.5F;

/// Rows that overlap in `data`, so that a convolution is one matrix product.
Tensor sliding_rows(const Tensor& data, int64_t rows, int64_t width, int64_t hop) {
  return Tensor::wrap(data.data(), {rows, width}, data.dtype(), {}, {hop, 1}, data.owner());
}

/// A convolution over time with "same" padding, and its activation.
class Convolution {
 public:
  Convolution(const rondo::TensorFile& file, const std::string& name, int64_t steps, int64_t stride,
              rondo::Activation activation = rondo::Activation::relu)
      : bias_(file.at(name + ".bias")), activation_(activation) {
    const Tensor& weight = file.at(name + ".weight");  // [out, in, taps]
    const int64_t channels = weight.size(1);
    const int64_t taps = weight.size(2);
    const int64_t rows = (steps - 1) / stride + 1;
    weight_ = weight.transpose(1, 2).contiguous().reshape({weight.size(0), taps * channels});
    const Tensor padded = Tensor::zeros({steps + taps - 1, channels});
    input_ = padded.slice(0, taps / 2, taps / 2 + steps);
    windows_ = sliding_rows(padded, rows, taps * channels, stride * channels);
    output_ = Tensor::empty({rows, weight.size(0)});
  }

  /// From [steps, in] to [steps / stride, out].
  const Tensor& operator()(const Tensor& x) const {
    rondo::copy(x, input_);
    rondo::copy(bias_, output_);
    rondo::gemm(windows_, weight_, output_, {.transpose_b = true, .beta = 1, .threads = 1});
    rondo::activate(activation_, output_, output_);
    return output_;
  }

 private:
  Tensor weight_, bias_, input_, windows_, output_;
  rondo::Activation activation_;
};

class Detector {
 public:
  explicit Detector(const std::string& path) : Detector(rondo::read_safetensors(path), path) {}

  /// The probability of speech in the next `kFrame` samples; missing ones count as silence.
  float next(std::span<const float> frame) {
    float* const start = samples_.data<float>();
    float* const end = start + kContext + kFrame;
    std::copy(end - kContext, end, start);
    std::fill(std::copy(frame.begin(), frame.end(), start + kContext), end, 0.0F);
    std::reverse_copy(end - 1 - kContext, end - 1, end);

    rondo::gemm(windows_, basis_, spectrum_, {.transpose_b = true, .threads = 1});
    for (int64_t window = 0; window < kWindows; ++window) {
      const float* real = spectrum_.data<float>() + window * 2 * kBins;
      float* magnitude = magnitudes_.data<float>() + window * kBins;
      for (int64_t k = 0; k < kBins; ++k) magnitude[k] = std::hypot(real[k], real[kBins + k]);
    }
    Tensor features = magnitudes_;
    for (const Convolution& convolution : encoder_) features = convolution(features);

    lstm_.run(features, hidden_);
    rondo::activate(rondo::Activation::relu, hidden_, hidden_);
    return *head_(hidden_).data<float>();
  }

 private:
  Detector(const rondo::TensorFile& file, const std::string& path)
      : basis_(file.at("stft_conv.weight").reshape({2 * kBins, kWindow})),
        encoder_{{{file, "conv1", 4, 1},
                  {file, "conv2", 4, 2},
                  {file, "conv3", 2, 2},
                  {file, "conv4", 1, 1}}},
        lstm_(rondo::load(path).session({.batch = 1, .max_steps = 1})),
        head_(file, "final_conv", 1, 1, rondo::Activation::logistic) {}

  Tensor basis_;
  std::array<Convolution, 4> encoder_;
  rondo::Session lstm_;
  Convolution head_;
  Tensor samples_ = Tensor::zeros({kContext + kFrame + kContext});
  Tensor windows_ = sliding_rows(samples_, kWindows, kWindow, kWindow / 2);
  Tensor spectrum_ = Tensor::empty({kWindows, 2 * kBins});
  Tensor magnitudes_ = Tensor::empty({kWindows, kBins});
  Tensor hidden_ = Tensor::empty({1, 128});
};

void print_speech(Detector& detector, std::span<const float> samples) {
  const int64_t total = std::ssize(samples);
  const int64_t frames = (total + kFrame - 1) / kFrame;
  const auto seconds = [&](int64_t frame) {
    return static_cast<double>(std::min(frame * kFrame, total)) / kSampleRate;
  };
  int64_t speech_frames = 0;
  int64_t start = 0;  // Of the speech that is going on.
  for (int64_t i = 0; i <= frames; ++i) {
    if (i < frames) {
      const auto frame = samples.subspan(i * kFrame, std::min(kFrame, total - i * kFrame));
      if (detector.next(frame) > kThreshold) continue;
    }
    if (i > start) std::printf("speech from %.3f s to %.3f s\n", seconds(start), seconds(i));
    speech_frames += i - start;
    start = i + 1;
  }
  std::printf("%d of %d frames are speech\n", static_cast<int>(speech_frames),
              static_cast<int>(frames));
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fputs("usage: vad silero_vad_16k.safetensors speech.wav\n", stderr);
    return 2;
  }
  try {
    Detector detector(argv[1]);
    print_speech(detector, read_wav(argv[2]));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "vad: %s\n", error.what());
    return 2;
  }
}
