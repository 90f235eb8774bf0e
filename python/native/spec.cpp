// `rondo.Spec`.
#include "rondo/spec.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace rondo::python {
namespace {

using namespace nb::literals;

void construct(Spec* self, const std::string& cell, int64_t input, int64_t hidden, int64_t layers,
               const std::string& direction, bool bias, int64_t projection, bool peephole,
               float leak, const std::vector<std::string>& activations, float clip,
               bool input_forget) {
  const Spec spec{parse_cell(cell),
                  input,
                  hidden,
                  layers,
                  parse_direction(direction),
                  bias,
                  projection,
                  peephole,
                  leak,
                  GateFunctions::parse(activations),
                  clip,
                  input_forget};
  validate(spec);
  new (self) Spec(spec);
}

nb::tuple activations_of(const Spec& spec) { return nb::tuple(nb::cast(spec.activations.texts())); }

nb::tuple arguments(const Spec& spec) {
  return nb::make_tuple(to_string(spec.cell), spec.input, spec.hidden, spec.layers,
                        to_string(spec.direction), spec.bias, spec.projection, spec.peephole,
                        spec.leak, activations_of(spec), spec.clip, spec.input_forget);
}

nb::str describe(const Spec& spec) {
  std::string form =
      "Spec({!r}, input={}, hidden={}, layers={}, direction={!r}, bias={}, projection={}, "
      "peephole={}, leak={}";
  form += spec.is_altered() ? ", activations={}, clip={}, input_forget={})" : ")";
  return nb::str(nb::cast(form).attr("format")(*arguments(spec)));
}

}  // namespace

void bind_spec(nb::module_& module) {
  nb::class_<Spec>(module, "Spec", "The cell and sizes of a stack of layers.")
      .def("__init__", &construct, "cell"_a, "input"_a, "hidden"_a, "layers"_a = 1,
           "direction"_a = "forward", "bias"_a = true, "projection"_a = 0, "peephole"_a = false,
           "leak"_a = 0.0, "activations"_a = nb::tuple(), "clip"_a = 0.0, "input_forget"_a = false)
      .def_prop_ro("cell", [](const Spec& self) { return to_string(self.cell); })
      .def_ro("input", &Spec::input)
      .def_ro("hidden", &Spec::hidden)
      .def_ro("layers", &Spec::layers)
      .def_prop_ro("direction", [](const Spec& self) { return to_string(self.direction); })
      .def_ro("bias", &Spec::bias)
      .def_ro("projection", &Spec::projection)
      .def_ro("peephole", &Spec::peephole)
      .def_ro("leak", &Spec::leak)
      .def_prop_ro("activations", &activations_of)
      .def_ro("clip", &Spec::clip)
      .def_ro("input_forget", &Spec::input_forget)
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
