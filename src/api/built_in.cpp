#include "api/built_in.h"

#include "api/altered_cell.h"
#include "base/fail.h"
#include "cpu/backend.h"

namespace rondo {
namespace {

// What a spec must say to get a cell type.
struct Variant {
  Cell cell;
  bool projection;
  bool peephole;
};

constexpr Variant variant_of(Cell cell, const cells::Declaration& declaration) {
  return {cell, declaration.matrices.size > cells::kWeightHr,
          declaration.sources() > cells::kPeephole};
}

#define RONDO_VARIANT(Type, value) variant_of(Cell::value, cells::Type::declare()),
constexpr Variant kVariants[] = {RONDO_FOR_EACH_CELL(RONDO_VARIANT)};

// A bias is [gates * hidden], and the peepholes are [gates, hidden].
View gates_of(const Tensor& tensor, int64_t hidden) {
  const View view = view_of(tensor);
  return {view.data, tensor.rank() == 2 ? view.sequence : hidden * view.unit, 0, view.unit,
          view.type};
}

}  // namespace

const cells::CellType& cell_type(const Spec& spec) {
  // A spec that asks for a variant that its cell lacks gets the plain one, and `validate` refuses
  // it.
  const cells::CellType* plain = nullptr;
  for (const cells::CellType& type : cells::kCellTypes) {
    const Variant& variant = kVariants[type.index];
    if (variant.cell != spec.cell) continue;
    if (variant.projection == (spec.projection > 0) && variant.peephole == spec.peephole)
      return type;
    if (plain == nullptr) plain = &type;
  }
  if (plain != nullptr) return *plain;
  fail("spec: cell {} is not a value of rondo::Cell", static_cast<int>(spec.cell));
}

StackShape stack_of(const Spec& spec) {
  StackShape stack{.type = spec.is_altered() ? &altered_type(spec) : &cell_type(spec),
                   .input = spec.input,
                   .layers = spec.layers,
                   .direction = spec.direction};
  stack.widths[cells::kHiddenWidth] = static_cast<int>(spec.hidden);
  stack.widths[cells::kProjectedWidth] = static_cast<int>(spec.projection);
  return stack;
}

std::vector<float> numbers_of(const Spec& spec) {
  static_assert(cells::kLeak == 0);
  return spec.is_altered() ? altered_numbers(spec) : std::vector{spec.leak};
}

std::vector<Parameters> parameters_of(const Spec& spec, const Weights& weights) {
  std::vector<Parameters> all(weights.size());
  for (size_t index = 0; index < weights.size(); ++index) {
    const LayerWeights& given = weights[index];
    Parameters& layer = all[index];
    layer.matrices.add(view_of(given.weight_ih));
    layer.matrices.add(view_of(given.weight_hh));
    if (spec.projection > 0) layer.matrices.add(view_of(given.weight_hr));
    layer.sources.add(gates_of(given.bias_ih, spec.hidden));
    layer.sources.add(gates_of(given.bias_hh, spec.hidden));
    layer.sources.add({});  // The stack draws the recurrent dropout mask itself.
    if (spec.peephole) layer.sources.add(gates_of(given.peephole, spec.hidden));
  }
  return all;
}

std::vector<Problem> problems_of(const Workload& workload) {
  std::optional<Packing> frozen;
  if (workload.device.is_cuda() && workload.weight_dtype) {
    frozen = {.dtype = *workload.weight_dtype, .has_matrices = false};
  }
  return passes_of({.stack = stack_of(workload.spec),
                    .steps = workload.steps,
                    .batch = workload.batch,
                    .dtype = dtype_of(workload.precision),
                    .device = workload.device,
                    .threads = cpu::usable_threads(workload.threads),
                    .cpu_target = cpu::current_target(),
                    .tf32 = workload.precision == Precision::tf32,
                    .train = workload.train,
                    .masked = workload.masked,
                    .frozen = frozen});
}

std::vector<Problem> passes_of(const Problem& forward) {
  std::vector<Problem> problems{forward};
  if (forward.train) problems.emplace_back(forward).pass = Pass::backward;
  return problems;
}

}  // namespace rondo
