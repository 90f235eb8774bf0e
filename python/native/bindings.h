// Each of these functions defines one part of the module, and has a source file of its own.
#pragma once

#include <nanobind/nanobind.h>

#include <utility>

#include "rondo/interrupt.h"

namespace rondo::python {

namespace nb = nanobind;

void bind_tensor(nb::module_& module);
void bind_spec(nb::module_& module);
void bind_toolbox(nb::module_& module);
void bind_layers(nb::module_& module);
void bind_models(nb::module_& module);
void bind_own_cell(nb::module_& module);
void bind_plans(nb::module_& module);
void bind_framework_calls(nb::module_& module);

/// Releases the GIL while it lives, and lets Ctrl-C stop a long call of the library.
class ReleasedGil {
  static void run_signal_handlers() {
    const nb::gil_scoped_acquire acquire;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }

  nb::gil_scoped_release release_;
  InterruptCheck interrupt_check_{run_signal_handlers};
};

/// Calls `function` with the GIL released. The arguments are converted before that, and freed
/// after.
template <class Function, class... Arguments>
auto without_gil(Function&& function, Arguments&&... arguments) {
  const ReleasedGil release;
  return std::forward<Function>(function)(std::forward<Arguments>(arguments)...);
}

}  // namespace rondo::python
