// A character-level language model, trained with rondo alone.
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <chrono>
#include <cstdio>

#include "lion.h"
#include "network.h"
#include "options.h"
#include "text.h"

namespace char_lm {
namespace {

constexpr int64_t kSteps = 32;
constexpr int64_t kBatch = 32;
constexpr int64_t kHeldOutSteps = 256;
constexpr double kPeakRate = 1e-2;  // Falls in a straight line to 0.
constexpr int kReports = 10;

// Shown on a terminal alone, and redrawn only when it changes.
class ProgressBar {
 public:
  void show(double done) {
    const int percent = static_cast<int>(100 * std::min(done, 1.0));
    if (!on_terminal_ || percent == percent_) return;
    percent_ = percent;
    const std::string bar(percent * kWidth / 100, '#');
    std::fprintf(stderr, "\r[%-*s] %3d%%", kWidth, bar.c_str(), percent);
  }
  void erase() {
    if (on_terminal_) std::fputs("\r\x1b[K", stderr);
    percent_ = -1;
  }

 private:
  static constexpr int kWidth = 40;
  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  int percent_ = -1;
};

void train(const Network& network, const Corpus& corpus, const Options& options,
           rondo::Generator& generator) {
  using Clock = std::chrono::steady_clock;
  const Batch held_out = batch_at(
      corpus.held_out, 0, std::min(kHeldOutSteps, std::ssize(corpus.held_out) / kBatch), kBatch);
  Lion optimiser(network.parameters().list());
  ProgressBar bar;
  State state;
  int64_t updates = 0;

  std::printf("%8s %8s %12s   %s\n", "seconds", "updates", "characters/s",
              "held-out bits/character");
  std::printf("%8.1f %8d %12s   %.3f\n", 0.0, 0, "-", network.loss(held_out));
  std::fflush(stdout);

  const Clock::time_point start = Clock::now();
  double done = 0;
  for (int reports = 0; done < 1;) {
    const Batch batch = batch_at(corpus.training, updates * kSteps, kSteps, kBatch);
    optimiser.step(network.gradients(batch, state, generator).list(), kPeakRate * (1 - done));
    ++updates;

    const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
    done = options.updates > 0 ? static_cast<double>(updates) / static_cast<double>(options.updates)
                               : seconds / std::max(seconds, options.seconds);
    bar.show(done);
    if (const int due = static_cast<int>(done * kReports); due > reports) {
      reports = due;
      const double loss = network.loss(held_out);
      bar.erase();
      std::printf("%8.1f %8lld %12.0f   %.3f\n", seconds, static_cast<long long>(updates),
                  static_cast<double>(updates * kSteps * kBatch) / seconds, loss);
      std::fflush(stdout);
    }
  }
}

// The text's own control characters would be commands to the terminal.
std::string printable(std::string text) {
  std::erase_if(text, [](unsigned char c) { return std::iscntrl(c) && c != '\n' && c != '\t'; });
  return text;
}

void run(const Options& options) {
  const Corpus corpus = read_corpus(options.paths);
  rondo::Generator generator(options.seed);
  const Network network(corpus.alphabet, options.hidden, options.layers, options.device, generator);
  std::printf("Training an LSTM of %lld x %lld units on %zu characters of %zu kinds, on %s\n",
              static_cast<long long>(options.layers), static_cast<long long>(options.hidden),
              corpus.training.size(), corpus.alphabet.size(), to_string(options.device).c_str());
  train(network, corpus, options, generator);

  network.save(options.output);
  const std::string text = sample(options.output, options.sample, options.device, generator);
  std::printf("\nSaved %s. Loaded again, it writes:\n\n%s\n", options.output.c_str(),
              printable(text).c_str());
}

}  // namespace
}  // namespace char_lm

int main(int argc, char** argv) {
  try {
    if (const auto options = char_lm::parse_options({argv + 1, argv + argc})) {
      char_lm::run(*options);
    }
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "char_lm: %s\n", error.what());
    return 2;
  }
}
