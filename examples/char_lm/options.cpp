#include "options.h"

#include <unistd.h>

#include <charconv>
#include <cstdio>
#include <filesystem>
#include <stdexcept>

namespace char_lm {
namespace {

namespace fs = std::filesystem;

constexpr const char* kUsage =
    R"(Trains a character-level LSTM language model, saves it, and prints a sample.

char_lm [OPTIONS] [FILE or FOLDER]...     default: rondo's own sources
  --device cpu|cuda[:N]   default: a GPU if there is one
  --seconds S             train for this long (20)
  --updates N             or for this many batches, which repeats exactly
  --hidden N              units in a layer (128)
  --layers N              (1)
  --sample N              characters to print (400)
  --seed N                (0)
  -o, --output FILE       (char_lm.safetensors)
)";

template <class T>
T number(const std::string& option, const std::string& text, int64_t least) {
  constexpr int64_t kMost = 1'000'000'000;
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool in_range = value >= static_cast<T>(least) && value <= static_cast<T>(kMost);
  if (error != std::errc{} || end != text.data() + text.size() || !in_range) {
    throw std::runtime_error(option + " is \"" + text + "\"; it needs a number from " +
                             std::to_string(least) + " to " + std::to_string(kMost));
  }
  return value;
}

void set_option(Options& options, const std::string& name, const std::string& value) {
  if (name == "--device") {
    options.device = rondo::Device::parse(value);
  } else if (name == "--seconds") {
    options.seconds = number<double>(name, value, 0);
  } else if (name == "--updates") {
    options.updates = number<int64_t>(name, value, 1);
  } else if (name == "--hidden") {
    options.hidden = number<int64_t>(name, value, 1);
  } else if (name == "--layers") {
    options.layers = number<int64_t>(name, value, 1);
  } else if (name == "--sample") {
    options.sample = number<int64_t>(name, value, 0);
  } else if (name == "--seed") {
    options.seed = number<uint64_t>(name, value, 0);
  } else if (name == "-o" || name == "--output") {
    options.output = value;
  } else {
    throw std::runtime_error("unknown option " + name + "; --help lists them");
  }
}

// Finds a bad output before the training, not after it.
void check_output(const Options& options) {
  const fs::path output = fs::absolute(options.output);
  if (!fs::is_directory(output.parent_path()) || fs::is_directory(output)) {
    throw std::runtime_error("the output " + options.output +
                             " is not a file in an existing folder");
  }
  if (access(output.parent_path().c_str(), W_OK) != 0) {
    throw std::runtime_error("the folder of the output " + options.output + " is not writable");
  }
  for (const std::string& path : options.paths) {
    std::error_code absent;
    if (fs::equivalent(path, output, absent)) {
      throw std::runtime_error("the output " + options.output + " is also an input");
    }
  }
}

}  // namespace

std::optional<Options> parse_options(const std::vector<std::string>& arguments) {
  Options options;
  options.device = rondo::best_device();
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& argument = arguments[i];
    if (argument == "-h" || argument == "--help") {
      std::fputs(kUsage, stdout);
      return std::nullopt;
    }
    if (!argument.starts_with('-')) {
      options.paths.push_back(argument);
    } else if (const size_t equals = argument.find('='); equals != std::string::npos) {
      set_option(options, argument.substr(0, equals), argument.substr(equals + 1));
    } else if (++i < arguments.size()) {
      set_option(options, argument, arguments[i]);
    } else {
      throw std::runtime_error(argument + " has no value; --help lists the options");
    }
  }
  if (options.paths.empty()) {
    for (const char* folder : {"include", "src", "cli", "examples", "tests"}) {
      options.paths.push_back(fs::path(RONDO_SOURCE_DIR) / folder);
    }
  }
  check_output(options);
  return options;
}

}  // namespace char_lm
