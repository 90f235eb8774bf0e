#pragma once

#include <cxxabi.h>

// It names this library, which then stays loaded until its threads' objects are gone.
extern "C" void*
    __dso_handle;  // NOLINT(bugprone-reserved-identifier,readability-identifier-naming)

namespace rondo {

/// The calling thread's own `T`. It stands in for a `thread_local` with a destructor, whose memory
/// mingw-w64 frees before that destructor runs.
template <class T>
T& per_thread() {
  thread_local T* own = nullptr;
  if (own == nullptr) {
    own = new T;
    abi::__cxa_thread_atexit([](void* it) { delete static_cast<T*>(it); }, own, &__dso_handle);
  }
  return *own;
}

}  // namespace rondo
