#include "stack/plan.h"

#include "stack/ragged.h"
#include "stack/wavefronts.h"

namespace rondo {
namespace {

Call call_of(const PassPlan& plan, Stream stream, const Arena& arena) {
  const Problem& problem = plan.problem;
  return {.toolbox = *plan.toolbox,
          .device = problem.device,
          .stream = stream,
          .threads = problem.threads,
          .cpu_target = problem.cpu_target,
          .tf32 = problem.tf32,
          .bf16 = problem.pass == Pass::backward && problem.dtype == DType::bf16,
          .arena = arena};
}

template <class Arguments>
PassPlan plan_with(const Backend& backend, Problem problem, const PlanChoice& choice,
                   const Arguments& example,
                   void (*lay_out)(PassPlan&, const Arguments&, BlockLayout&)) {
  problem.light_tape = backend.recurrence.wants_light_tape(problem);
  PassPlan plan;
  plan.problem = problem;
  plan.toolbox = &backend.toolbox;
  if (problem.is_ragged()) {
    plan.ragged_chunks = plan_ragged_chunks(backend.recurrence, problem, choice);
    plan.recurrence = plan.ragged_chunks[0].recurrence;
    plan.schedule = {.chunk_steps = problem.time_axis()};
  } else {
    plan.recurrence = backend.recurrence.plan(problem, choice);
    plan.schedule = plan.recurrence->schedule;
  }
  if (problem.train) plan.tape = TapeLayout(problem);

  const StackShape& stack = problem.stack;
  BlockLayout block(problem.device);
  if (const int64_t bytes = plan.recurrence->packed_bytes; bytes > 0) {
    plan.workspace.packed = block.contiguous({bytes}, DType::u8);
  }
  const bool has_chunks = problem.is_ragged() || problem.steps > plan.schedule.chunk_steps;
  for (int i = 0; has_chunks && i < stack.cell().states.size; ++i) {
    plan.workspace.carried[i] = block.contiguous(
        {stack.layers * stack.chains(), problem.batch, stack.state_width(i)}, DType::f32);
  }
  lay_out(plan, example, block);
  plan.workspace.scratch_at = block.bytes();

  // The rehearsal touches no memory. It only needs aligned addresses for what does not exist yet.
  alignas(kBufferAlignment) static char nowhere;
  Arguments rehearsed = example;
  rehearsed.tape = &nowhere;
  Call rehearsal = call_of(plan, {}, Arena());
  walk(rehearsal, plan, example.shared, rehearsed, &nowhere);
  const int64_t bytes = block.bytes() + rehearsal.arena.peak_bytes();
  plan.workspace_bytes = bytes == 0 ? 0 : bytes + kBufferAlignment;
  return plan;
}

template <class Arguments>
void run_with(const PassPlan& plan, const Arguments& arguments, void* memory, Stream stream) {
  const auto address = reinterpret_cast<uintptr_t>(memory);
  char* const workspace =
      static_cast<char*>(memory) + (round_up(address, kBufferAlignment) - address);
  const int64_t scratch_at = plan.workspace.scratch_at;
  Call call =
      call_of(plan, stream,
              Arena(workspace + scratch_at, plan.workspace_bytes - kBufferAlignment - scratch_at));
  SharedValues shared = arguments.shared;
  if (plan.workspace.packed) {
    void* const packed = plan.workspace.packed.view_in(workspace).data;
    plan.recurrence->pack(call, arguments.parameters, shared, packed);
    shared.packed = packed;
  }
  if (plan.problem.is_ragged()) load_ragged_states(call, plan, arguments, workspace);
  walk(call, plan, shared, arguments, workspace);
  if (plan.problem.is_ragged()) store_ragged_states(call, plan, arguments, workspace);
}

}  // namespace

PassPlan plan_pass(const Backend& backend, const Problem& problem, const PlanChoice& choice,
                   const ForwardArguments& example) {
  return plan_with(backend, problem, choice, example, lay_out_forward);
}

PassPlan plan_pass(const Backend& backend, const Problem& problem, const PlanChoice& choice,
                   const BackwardArguments& example) {
  return plan_with(backend, problem, choice, example, lay_out_backward);
}

void run_pass(const PassPlan& plan, const ForwardArguments& arguments, void* workspace,
              Stream stream) {
  run_with(plan, arguments, workspace, stream);
}

void run_pass(const PassPlan& plan, const BackwardArguments& arguments, void* workspace,
              Stream stream) {
  run_with(plan, arguments, workspace, stream);
}

}  // namespace rondo
