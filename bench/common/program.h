// The command line and the exit status of a benchmark program.
#pragma once

#include <functional>
#include <memory>
#include <string>

namespace CLI {
class App;
}

namespace rondo::bench {

class Program {
 public:
  explicit Program(const std::string& description);
  ~Program();

  /// `T` is bool (a flag), int, double, std::string, or a comma-separated list of int or string.
  template <class T>
  void option(const std::string& name, T& value, const std::string& help);

  /// Parses the options and calls `body`, which says whether every check held.
  /// Returns 0 if so, 1 if not, and 2 for bad input or an error.
  int run(int argc, char** argv, const std::function<bool()>& body);

 private:
  std::unique_ptr<CLI::App> app_;
};

}  // namespace rondo::bench
