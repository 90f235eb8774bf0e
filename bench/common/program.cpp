#include "common/program.h"

#include <CLI/CLI.hpp>
#include <cstdio>
#include <vector>

namespace rondo::bench {

Program::Program(const std::string& description) : app_(std::make_unique<CLI::App>(description)) {}
Program::~Program() = default;

template <class T>
void Program::option(const std::string& name, T& value, const std::string& help) {
  if constexpr (std::is_same_v<T, bool>) {
    app_->add_flag(name, value, help);
  } else if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
    app_->add_option(name, value, help)->capture_default_str();
  } else {
    app_->add_option(name, value, help)->delimiter(',');
  }
}

template void Program::option(const std::string&, bool&, const std::string&);
template void Program::option(const std::string&, int&, const std::string&);
template void Program::option(const std::string&, double&, const std::string&);
template void Program::option(const std::string&, std::string&, const std::string&);
template void Program::option(const std::string&, std::vector<int>&, const std::string&);
template void Program::option(const std::string&, std::vector<std::string>&, const std::string&);

int Program::run(int argc, char** argv, const std::function<bool()>& body) {
  std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);
  try {
    app_->parse(argc, argv);
    return body() ? 0 : 1;
  } catch (const CLI::ParseError& error) {
    return app_->exit(error) == 0 ? 0 : 2;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 2;
  }
}

}  // namespace rondo::bench
