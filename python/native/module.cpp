// The module itself, and the calls about devices.
#include <fmt/format.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "in_flight.h"

namespace rondo::python {
namespace {

using namespace nb::literals;

void bind_devices(nb::module_& module) {
  nb::class_<DeviceInfo>(module, "DeviceInfo")
      .def_prop_ro("device", [](const DeviceInfo& self) { return to_string(self.device); })
      .def_ro("name", &DeviceInfo::name)
      .def_ro("target", &DeviceInfo::target, "The vector target, or the GPU's architecture.")
      .def_ro("cores", &DeviceInfo::cores)
      .def_ro("memory_bytes", &DeviceInfo::memory_bytes)
      .def("__repr__", [](const DeviceInfo& self) {
        return fmt::format("<DeviceInfo {}: {}, {}>", to_string(self.device), self.name,
                           self.target);
      });

  module.def(
      "devices", [] { return without_gil(devices); }, "The CPU, then every usable GPU.");
  module.def("best_device", [] { return to_string(without_gil(best_device)); });
  module.def(
      "why_unavailable",
      [](const DeviceLike& device) { return without_gil(why_unavailable, to_device(device)); },
      "device"_a, "Empty if `device` can be used; otherwise what is missing.");
  module.def(
      "synchronize",
      [](const DeviceLike& device, uintptr_t stream) {
        without_gil(synchronize, to_device(device), to_stream(stream));
        release_finished(to_device(device), to_stream(stream));
      },
      "device"_a, "stream"_a = 0, "Waits for the work on `stream`.");
  module.def("cpu_targets", &cpu_targets, "The usable vector targets, best first.");
  module.def("set_cpu_target", &set_cpu_target, "name"_a);
  module.def("set_threads", &set_threads, "threads"_a,
             "The threads of CPU calls that name none. `rondo.torch` follows PyTorch instead.");
  module.def("add_cuda_library_folders", &add_cuda_library_folders, "folders"_a);
  module.def("version", &version);
}

}  // namespace
}  // namespace rondo::python

NB_MODULE(_native, module) {
  using namespace rondo::python;
  // Objects that a program still holds at exit are no fault of ours.
  nb::set_leak_warnings(false);
  const nb::exception<rondo::Error> error(module, "Error", PyExc_RuntimeError);
  bind_devices(module);
  bind_tensor(module);
  bind_spec(module);
  bind_toolbox(module);
  bind_layers(module);
  bind_models(module);
  bind_plans(module);
  bind_own_cell(module);
  bind_framework_calls(module);
}
