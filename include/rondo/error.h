#pragma once

#include <stdexcept>

namespace rondo {

/// Every failure of the library. The message names the call, what was given and what is needed.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace rondo
