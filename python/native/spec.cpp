// `rondo.Spec`.
#include "rondo/spec.h"

#include <nanobind/stl/string.h>

#include "bindings.h"

namespace rondo::python {
namespace {

using namespace nb::literals;

void construct(Spec* self, const std::string& cell, int64_t input, int64_t hidden, int64_t layers,
               const std::string& direction, bool bias, int64_t projection, bool peephole,
               float leak) {
  const Spec spec{parse_cell(cell), input,    hidden, layers, parse_direction(direction), bias,
                  projection,       peephole, leak};
  validate(spec);
  new (self) Spec(spec);
}

nb::tuple arguments(const Spec& spec) {
  return nb::make_tuple(to_string(spec.cell), spec.input, spec.hidden, spec.layers,
                        to_string(spec.direction), spec.bias, spec.projection, spec.peephole,
                        spec.leak);
}

nb::str describe(const Spec& spec) {
  const nb::str form(
      "Spec({!r}, input={}, hidden={}, layers={}, direction={!r}, bias={}, projection={}, "
      "peephole={}, leak={})");
  return nb::str(form.attr("format")(*arguments(spec)));
}

}  // namespace

void bind_spec(nb::module_& module) {
  nb::class_<Spec>(module, "Spec", "The cell and sizes of a stack of layers.")
      .def("__init__", &construct, "cell"_a, "input"_a, "hidden"_a, "layers"_a = 1,
           "direction"_a = "forward", "bias"_a = true, "projection"_a = 0, "peephole"_a = false,
           "leak"_a = 0.0)
      .def_prop_ro("cell", [](const Spec& self) { return to_string(self.cell); })
      .def_ro("input", &Spec::input)
      .def_ro("hidden", &Spec::hidden)
      .def_ro("layers", &Spec::layers)
      .def_prop_ro("direction", [](const Spec& self) { return to_string(self.direction); })
      .def_ro("bias", &Spec::bias)
      .def_ro("projection", &Spec::projection)
      .def_ro("peephole", &Spec::peephole)
      .def_ro("leak", &Spec::leak)
      .def_prop_ro("gates", &Spec::gates)
      .def_prop_ro("directions", &Spec::directions)
      .def_prop_ro("state_width", &Spec::state_width)
      .def_prop_ro("output_width", &Spec::output_width)
      .def(
          "__eq__",
          [](const Spec& self, nb::handle other) {
            return nb::isinstance<Spec>(other) && self == nb::cast<const Spec&>(other);
          },
          "other"_a.none())
      .def("__hash__", [](const Spec& self) { return nb::hash(arguments(self)); })
      .def("__reduce__",
           [](const Spec& self) { return nb::make_tuple(nb::type<Spec>(), arguments(self)); })
      .def("__repr__", &describe);
}

}  // namespace rondo::python
