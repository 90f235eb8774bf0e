// The planner, the tuner and the kernel cache.
#include <fmt/format.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "rondo/plan.h"

namespace rondo::python {
namespace {

using namespace nb::literals;

void construct_workload(Workload* self, const Spec& spec, int64_t steps, int64_t batch,
                        const std::string& precision, bool train, bool masked,
                        const DeviceLike& device, int threads,
                        const std::optional<std::string>& weight_dtype) {
  new (self) Workload{
      spec, steps, batch, parse_precision(precision), train, masked, to_device(device), threads};
  if (weight_dtype) self->weight_dtype = parse_dtype(*weight_dtype);
}

std::string describe(const Plan& plan) {
  return fmt::format(
      "<Plan layer {} {}: {} {} {}, predicted {:.1f} us ({}){}>", plan.layer, plan.pass, plan.tier,
      plan.form, plan.description, plan.predicted_us, plan.bound,
      plan.measured_us > 0 ? fmt::format(", measured {:.1f} us", plan.measured_us) : "");
}

}  // namespace

void bind_plans(nb::module_& module) {
  nb::class_<Workload>(module, "Workload", "All that the choice of a plan depends on.")
      .def("__init__", &construct_workload, "spec"_a, "steps"_a, "batch"_a, nb::kw_only(),
           "precision"_a = "f32", "train"_a = false, "masked"_a = false, "device"_a = "cpu",
           "threads"_a = 0, "weight_dtype"_a = nb::none());
  nb::class_<Plan>(module, "Plan", "One way to run one pass of one layer.")
      .def_ro("layer", &Plan::layer)
      .def_ro("pass_name", &Plan::pass, "\"forward\" or \"backward\"")
      .def_ro("tier", &Plan::tier)
      .def_ro("form", &Plan::form)
      .def_ro("description", &Plan::description)
      .def_ro("predicted_us", &Plan::predicted_us)
      .def_ro("bound", &Plan::bound, "The largest share of the prediction.")
      .def_ro("measured_us", &Plan::measured_us, "Set by `tune` alone.")
      .def_ro("tuned", &Plan::tuned, "It leads because `tune` stored it.")
      .def("__repr__", &describe);
  nb::class_<CompiledKernel>(module, "CompiledKernel")
      .def_ro("name", &CompiledKernel::name)
      .def_ro("architecture", &CompiledKernel::architecture)
      .def_ro("registers", &CompiledKernel::registers)
      .def_ro("spilled_bytes", &CompiledKernel::spilled_bytes)
      .def_ro("compile_seconds", &CompiledKernel::compile_seconds, "0 if it was in the cache.");

  const nb::call_guard<ReleasedGil> release_gil;
  module.def(
      "plans",
      [](const Workload& workload, const std::string& gpu) {
        return plans(workload, {.gpu = gpu});
      },
      "workload"_a, nb::kw_only(), "gpu"_a = "", release_gil,
      "Every plan that fits, best first for each pass. `gpu` names a card, which may be absent.");
  module.def(
      "tune",
      [](const Workload& workload, int top, bool store) {
        return tune(workload, {.top = top, .store = store});
      },
      "workload"_a, nb::kw_only(), "top"_a = TuneOptions{}.top, "store"_a = true, release_gil,
      "Measures the best predicted plans on the GPU, and stores the winners for later runs.");
  module.def(
      "compile",
      [](const std::vector<Workload>& workloads, const std::string& gpu, int top, int threads,
         bool recurrent_dropout, bool return_cells) {
        return compile(workloads, {.top = top,
                                   .threads = threads,
                                   .choice = {.gpu = gpu},
                                   .recurrent_dropout = recurrent_dropout,
                                   .return_cells = return_cells});
      },
      "workloads"_a, nb::kw_only(), "gpu"_a = "", "top"_a = 1, "threads"_a = 0,
      "recurrent_dropout"_a = false, "return_cells"_a = false, release_gil,
      "Fills the kernel cache in parallel. Given `gpu`, it needs NVRTC but no GPU.");
  module.def("set_compile_ahead", &set_compile_ahead, "on"_a);
  module.def("cache_folder", &cache_folder, "Where kernels and the tuning file are kept.");
}

}  // namespace rondo::python
