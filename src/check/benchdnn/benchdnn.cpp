#include "check/benchdnn/benchdnn.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "base/fail.h"
#include "base/path.h"
#include "base/text.h"
#include "check/benchdnn/benchdnn_problem.h"
#include "check/cases/pattern.h"
#include "check/text_file.h"

namespace rondo::check {
namespace {

namespace fs = std::filesystem;

// These steer oneDNN or benchdnn itself, or serve int8 alone.
constexpr std::string_view kOptionsWithoutEffect =
    " allow-enum-tags-only attr-acc-mode attr-deterministic attr-dropout attr-post-ops"
    " attr-precomputed-reductions attr-rounding-mode attr-same-pd-check attr-scales"
    " attr-scratchpad attr-zero-points canonical check-ref-impl cold-cache cpu-isa-hints ctx-exe"
    " ctx-init execution-mode fast-ref fix-times-per-prb global-impl global-skip-impl impl"
    " max-ms-per-prb mem-check memory-kind mode mode-modifier num-streams perf-template"
    " repeats-per-prb skip-impl start stream-kind summary verbose ";
// Opening a file costs about as much as reading this much of one.
constexpr int64_t kBytesForAFile = 1024;

struct Token {
  std::string text;
  int64_t line = 0;
};

std::vector<Token> tokens_of(std::string_view bytes) {
  const std::string text = normalized_text(bytes);
  constexpr std::string_view kSpace = " \t\n\v\f";
  std::vector<Token> tokens;
  int64_t line = 1;
  bool glued = false;
  for (size_t at = 0; at < text.size();) {
    if (kSpace.find(text[at]) != std::string_view::npos) {
      line += text[at++] == '\n' ? 1 : 0;
      continue;
    }
    const bool is_comment = text[at] == '#';
    const size_t end = std::min(text.find_first_of(is_comment ? "\n" : kSpace, at), text.size());
    std::string_view word = std::string_view(text).substr(at, end - at);
    at = end;
    if (is_comment) continue;
    const bool glues = word.ends_with('\\');
    if (glues) word.remove_suffix(1);
    if (tokens.empty() || (!glued && !word.empty())) tokens.push_back({"", line});
    tokens.back().text += word;
    glued = glues;
  }
  std::erase_if(tokens, [](const Token& token) { return token.text.empty(); });
  return tokens;
}

/// An error that already names its file and line.
struct PlacedError : Error {
  using Error::Error;
};

class Reader {
 public:
  Reader() { reset(); }

  void read_text(std::string_view text, const std::string& origin) {
    bytes_ += std::ssize(text) + kBytesForAFile;
    if (bytes_ > kMaxBenchdnnBytes) {
      fail("the batch files add up to over {} MiB", kMaxBenchdnnBytes >> 20);
    }
    for (const Token& token : tokens_of(text)) {
      try {
        read_word(token.text);
      } catch (const PlacedError&) {
        throw;
      } catch (const Error& error) {
        throw PlacedError(fmt::format("{}:{}: {}", origin, token.line, error.what()));
      }
    }
  }

  void read_word(std::string_view word) {
    if (!word.starts_with('-')) return expand(parse_descriptor(word));
    if (word == "--reset") return reset();
    if (word == "--rnn") return;
    const size_t equals = word.find('=');
    const std::string_view name = word.starts_with("--") ? word.substr(2, equals - 2) : "";
    const auto options = benchdnn_options();
    const auto option = std::ranges::find(options, name, &BenchdnnOption::name);
    const bool has_effect =
        option != options.end() || name == "batch" || name == "match" || name == "engine";
    if (!has_effect) {
      if (kOptionsWithoutEffect.find(fmt::format(" {} ", name)) == std::string_view::npos) {
        throw Error("unknown option " + quote(word.substr(0, equals)));
      }
      list_.notes.insert(fmt::format("--{} has no effect on rondo", name));
      return;
    }
    if (equals == std::string_view::npos) fail("write --{}=VALUE", name);
    const std::string_view value = word.substr(equals + 1);
    if (name == "batch") {
      include(std::string(value));
    } else if (name == "match") {
      pattern_ = Pattern(value);
    } else if (name == "engine") {
      list_.engine = Device::parse(value.starts_with("gpu") ? fmt::format("cuda{}", value.substr(3))
                                                            : std::string(value));
    } else {
      set(*option, value, lists_[option - options.begin()]);
    }
  }

  BenchdnnList release() { return std::move(list_); }

 private:
  static void set(const BenchdnnOption& option, std::string_view values,
                  std::vector<std::string>& list) {
    list.clear();
    for (const std::string& value : split_text(values, ',')) {
      list.push_back(value.empty() ? option.default_value() : option.checked(value));
    }
  }

  void reset() {
    lists_.clear();
    for (const BenchdnnOption& option : benchdnn_options())
      lists_.push_back({option.default_value()});
    pattern_ = Pattern();
  }

  fs::path find_file(const std::string& text) const {
    const fs::path name = path_of(text);
    std::error_code ignored;
    if (fs::exists(name, ignored) && !fs::is_directory(name, ignored)) return name;
    for (const fs::path& folder : folders_) {
      if (fs::exists(folder / name, ignored)) return folder / name;
    }
    return name;
  }

  void include(const std::string& name) {
    const fs::path path = find_file(name);
    for (const fs::path& open : open_files_) {
      std::error_code ignored;
      if (fs::equivalent(open, path, ignored)) {
        fail("an include cycle: {} is already being read", quote(name));
      }
    }
    if (std::ssize(open_files_) == kMaxBatchFileDepth) {
      fail("batch files nest over {} deep", kMaxBatchFileDepth);
    }
    const std::string text = read_text_file(path.string());
    if (std::ranges::count(folders_, path.parent_path()) == 0)
      folders_.push_back(path.parent_path());
    open_files_.push_back(path);
    read_text(text, path.string());
    open_files_.pop_back();
  }

  void expand(const Descriptor& descriptor) {
    int64_t count = 1;
    for (const auto& list : lists_) {
      count *= std::ssize(list);
      if (expanded_ + count > kMaxBenchdnnCases) {
        fail("the lists expand to over {} cases", kMaxBenchdnnCases);
      }
    }
    expanded_ += count;
    for (int64_t number = 0; number < count; ++number) {
      BenchdnnChoice choice;
      int64_t rest = number;
      for (size_t i = lists_.size(); i-- > 0; rest /= std::ssize(lists_[i])) {
        choice.*benchdnn_options()[i].member = lists_[i][rest % std::ssize(lists_[i])];
      }
      add(choice, descriptor);
    }
  }

  void add(const BenchdnnChoice& choice, const Descriptor& descriptor) {
    BenchdnnProblem problem = make_problem(choice, descriptor);
    if (!problem.skip_reason.empty()) {
      ++list_.skipped[problem.skip_reason];
      return;
    }
    if (!pattern_.found_in(problem.words) && !pattern_.found_in(descriptor.name)) return;
    if (choice.skip_nonlinear == "true") {
      list_.notes.insert("--skip-nonlinear=true: the real activations run all the same");
    }
    list_.cases.push_back(
        {descriptor.name.empty() ? problem.words : descriptor.name, problem.words, problem.test});
  }

  std::vector<std::vector<std::string>> lists_;  ///< One for each of `benchdnn_options()`
  Pattern pattern_;
  std::vector<fs::path> folders_;
  std::vector<fs::path> open_files_;
  int64_t expanded_ = 0;
  int64_t bytes_ = 0;
  BenchdnnList list_;
};

}  // namespace

BenchdnnList read_benchdnn(std::span<const std::string> words) {
  Reader reader;
  for (const std::string& word : words) reader.read_word(word);
  return reader.release();
}

BenchdnnList parse_batch_file(std::string_view text, const std::string& origin) {
  Reader reader;
  reader.read_text(text, origin);
  return reader.release();
}

}  // namespace rondo::check
