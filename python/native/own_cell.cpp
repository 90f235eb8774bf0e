// `OwnCell`, in the form that `rondo.torch.scan` calls: the framework owns every tensor.
#include "rondo/own_cell.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"

namespace rondo::python {
namespace {

using namespace nb::literals;
using Fields = std::tuple<std::string, int, std::array<int, 3>, int, int, float>;

void construct_cell(OwnCell* self, const std::vector<Fields>& instructions,
                    std::vector<int64_t> widths, int64_t input, int64_t heads) {
  Program program;
  for (const auto& [op, width, operands, index, gate, literal] : instructions) {
    program.push_back({parse_op(op), width, operands, index, gate, literal});
  }
  new (self) OwnCell(program, {std::move(widths), input, heads});
}

void construct_call(OwnCall* self, int64_t steps, int64_t batch, const DTypeLike& dtype, int gpu,
                    bool reverse, bool masked, bool tf32, std::vector<float> numbers,
                    uintptr_t stream, int threads) {
  new (self) OwnCall{steps,
                     batch,
                     to_dtype(dtype),
                     gpu < 0 ? Device::cpu() : Device::cuda(gpu),
                     reverse,
                     masked,
                     tf32,
                     std::move(numbers),
                     to_stream(stream),
                     threads};
}

std::vector<Tensor> to_tensors(nb::handle arrays, const char* name) {
  std::vector<Tensor> tensors;
  for (const nb::handle array : arrays) tensors.push_back(to_tensor(array, name));
  return tensors;
}

OwnOperands to_operands(const nb::tuple& lists) {
  return {to_tensor(lists[0], "x"), to_tensors(lists[1], "a matrix"),
          to_tensors(lists[2], "a constant"), to_tensors(lists[3], "an input"),
          to_tensors(lists[4], "a state")};
}

OwnResults to_results(const nb::tuple& lists) {
  return {to_tensors(lists[0], "a state"), to_tensors(lists[1], "an output")};
}

void run_forward(const OwnCell& cell, OwnCall call, const nb::tuple& operands, nb::handle lengths,
                 const nb::tuple& results, nb::handle tape, nb::handle allocate) {
  call.workspace = to_allocator(allocate);
  without_gil(std::mem_fn(&OwnCell::forward), cell, call, to_operands(operands),
              to_tensor(lengths, "lengths"), to_results(results), to_tensor(tape, "tape"));
}

void run_backward(const OwnCell& cell, OwnCall call, const nb::tuple& operands, nb::handle tape,
                  const nb::tuple& dresults, const nb::tuple& gradients, nb::handle allocate) {
  call.workspace = to_allocator(allocate);
  without_gil(std::mem_fn(&OwnCell::backward), cell, call, to_operands(operands),
              to_tensor(tape, "tape"), to_results(dresults), to_operands(gradients));
}

}  // namespace

void bind_own_cell(nb::module_& module) {
  nb::class_<OwnCall>(module, "OwnCall")
      .def("__init__", &construct_call, "steps"_a, "batch"_a, "dtype"_a, "gpu"_a, "reverse"_a,
           "masked"_a, "tf32"_a, "numbers"_a, "stream"_a, "threads"_a, "`gpu` is -1 for the CPU.")
      .def(
          "choose_plan",
          [](OwnCall& call, const std::string& tier, const std::string& form,
             const std::string& gpu, int rank) {
            call.plan = {tier, form, gpu, rank};
          },
          "tier"_a = "", "form"_a = "", "gpu"_a = "", "rank"_a = 0);
  const nb::call_guard<ReleasedGil> release_gil;
  nb::class_<OwnCell>(module, "OwnCell")
      .def("__init__", &construct_cell, "instructions"_a, "widths"_a, "input"_a, "heads"_a,
           "An instruction is (op, width, operands, index, gate, literal).")
      .def("tape_bytes", &OwnCell::tape_bytes, "call"_a)
      .def("forward", &run_forward, "call"_a, "operands"_a, "lengths"_a.none(), "results"_a,
           "tape"_a.none(), "allocate"_a.none(),
           "operands: x, matrices, constants, inputs, states. results: states, outputs.")
      .def("backward", &run_backward, "call"_a, "operands"_a, "tape"_a, "dresults"_a, "gradients"_a,
           "allocate"_a.none())
      .def("describe", &OwnCell::describe)
      .def("plans", &OwnCell::plans, "call"_a, "train"_a, release_gil)
      .def(
          "compile",
          [](const OwnCell& cell, const OwnCall& call, bool train) {
            return cell.compile(call, train, {.choice = call.plan});
          },
          "call"_a, "train"_a, release_gil);
}

}  // namespace rondo::python
