#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <new>

#include "base/system.h"
#include "command.h"
#include "console.h"
#include "cuda_wheels.h"
#include "rondo/error.h"

namespace rondo::cli {

std::vector<NamedCommand>& commands() {
  static std::vector<NamedCommand> all;
  return all;
}

void require_usable(Device device) {
  const std::string missing = why_unavailable(device);
  if (!missing.empty()) throw Error("cannot use " + to_string(device) + ": " + missing);
}

Device Context::device() const {
  const Device device = named_device.value_or(Device::cpu());
  require_usable(device);
  return device;
}

namespace {

struct CommonOptions {
  std::string device;
  bool json = false;
  bool verbose = false;
  bool quiet = false;

  std::vector<Option> options() {
    return {{"--device", &device, "cpu (the default), cuda or cuda:N"},
            {"--json", &json, "Report as JSON"},
            {"-v,--verbose", &verbose, "Say more"},
            {"-q,--quiet", &quiet, "Print only results and errors"}};
  }
};

std::string refuse_negative(const std::string& text) {
  return text.starts_with('-') ? text + " is negative" : "";
}

void declare(CLI::App& app, const Option& option) {
  const auto add = [&]<class T>(T* value) {
    if constexpr (std::is_same_v<T, bool>) {
      return app.add_flag(option.names, *value, option.help);
    } else {
      CLI::Option* added = app.add_option(option.names, *value, option.help);
      return std::is_integral_v<T> ? added->check(refuse_negative) : added;
    }
  };
  std::visit(add, option.value)->required(option.required);
}

/// Lists the arguments last first, as CLI11 takes them. benchdnn's levels of verbosity, such as
/// -v5, become -v.
std::vector<std::string> reversed_arguments(int argc, char** argv) {
  std::vector<std::string> arguments;
  for (int i = argc - 1; i > 0; --i) {
    const std::string_view word = argv[i];
    const bool is_level =
        word.starts_with("-v") && word.find_first_not_of("0123456789", 2) > word.size();
    if (word != "-v0") arguments.emplace_back(is_level ? "-v" : word);
  }
  return arguments;
}

int parse_and_run(int argc, char** argv) {
  CLI::App app("Recurrent layers (LSTM, GRU, RNN) on GPU and CPU", "rondo");
  app.set_version_flag("--version", version());
  app.require_subcommand(0, 1);
  CommonOptions common;
  for (const Option& option : common.options()) declare(app, option);

  std::ranges::sort(commands(), {}, &NamedCommand::name);
  for (const auto& [name, summary, command] : commands()) {
    CLI::App& parser = *app.add_subcommand(name, summary);
    for (const Option& option : command->options()) declare(parser, option);
    for (const Option& option : common.options()) declare(parser, option);
    parser.footer(command->words_help())->allow_extras(!command->words_help().empty());
  }
  try {
    app.parse(reversed_arguments(argc, argv));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kExitGood : kExitBadInput;
  }

#ifndef _WIN32
  add_cuda_library_folders(cuda_wheel_folders());
#endif
  if (common.verbose) set_log_level(LogLevel::verbose);
  if (common.quiet) set_log_level(LogLevel::quiet);
  for (const auto& [name, summary, command] : commands()) {
    if (!app.got_subcommand(name)) continue;
    Context context{{}, common.json, app.get_subcommand(name)->remaining()};
    if (!common.device.empty()) context.named_device = Device::parse(common.device);
    return command->run(context);
  }
  std::fputs(app.help().c_str(), stderr);
  return kExitBadInput;
}

}  // namespace
}  // namespace rondo::cli

int main(int argc, char** argv) {
  try {
    std::vector<std::string> words = rondo::system::command_line(argc, argv);
    std::vector<char*> pointers(words.size());
    std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
    const int code = rondo::cli::parse_and_run(static_cast<int>(pointers.size()), pointers.data());
    if (std::ferror(stdout) != 0) throw rondo::Error("cannot write to standard output");
    return code;
  } catch (const std::bad_alloc&) {
    rondo::cli::complain("out of memory");
  } catch (const std::exception& error) {
    rondo::cli::complain(error.what());
  }
  return rondo::cli::kExitBadInput;
}
