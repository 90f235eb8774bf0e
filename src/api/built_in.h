// From the public description of a layer to the lists of the cell contract.
#pragma once

#include <vector>

#include "rondo/layer.h"
#include "stack/plan.h"

namespace rondo {

// The built-in cell, without what alters it. Throws if `spec.cell` is not a value of `Cell`.
const cells::CellType& cell_type(const Spec& spec);
StackShape stack_of(const Spec& spec);
std::vector<float> numbers_of(const Spec& spec);
// Absent tensors give absent views.
std::vector<Parameters> parameters_of(const Spec& spec, const Weights& weights);

// The problem of each pass that a workload stands for.
std::vector<Problem> problems_of(const Workload& workload);

// The forward problem, and in training the backward one after it.
std::vector<Problem> passes_of(const Problem& forward);
// Of each problem in turn.
std::vector<Plan> plans_of(std::span<const Problem> problems, const PlanChoice& choice);

// Each sets as many entries of its list as the cell declares.
inline void set_states(StateViews& states, const cells::Declaration& cell, const View& h,
                       const View& c) {
  states.add(h);
  if (cell.states.size > cells::kC) states.add(c);
}
inline void set_outputs(OutputViews& outputs, const cells::Declaration& cell, const View& y,
                        const View& every_c) {
  outputs.add(y);
  if (cell.outputs.size > cells::kEveryC) outputs.add(every_c);
}
inline void set_inputs(InputViews& inputs, const cells::Declaration& cell, const View& attention) {
  if (cell.inputs.size > cells::kAttention) inputs.add(attention);
}

}  // namespace rondo
