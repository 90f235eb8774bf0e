#include "api/passes.h"

#include "api/arguments.h"
#include "api/call.h"
#include "api/plan_cache.h"
#include "cpu/backend.h"
#include "rondo/ops.h"
#include "stack/ragged.h"

namespace rondo {
namespace {

// With no steps, a state passes through, and so does its gradient.
void pass_through(const Tensor& from, const Tensor& to, Stream stream) {
  if (to) from ? copy(from, to, stream) : fill(to, 0, stream);
}

Tensor dropout_seed(const ForwardOptions& options, const TapeInfo& info) {
  if (info.dropout == 0 && info.recurrent_dropout == 0) return {};
  if (options.seed) return options.seed;
  if (options.generator == nullptr) fail("forward: dropout needs a generator or a seed");
  return Tensor::from(std::vector{static_cast<int64_t>(options.generator->next_seed())});
}

void set_sizes(Problem& problem, const Tensor& x, const Tensor& batch_sizes) {
  problem.steps = (batch_sizes ? batch_sizes : x).size(0);
  problem.batch = batch_of(x, batch_sizes);
  if (batch_sizes) problem.stretches = stretches_of(batch_sizes.to_vector<int64_t>());
}

void provide_tape(Output& out, int64_t bytes, Device device, Stream stream) {
  if (out.tape) return check_tape_bytes("forward", out.tape, bytes);
  out.tape = Tensor::empty({bytes}, DType::u8, device, stream);
}

void run_steps(const Problem& problem, const ModelWeights& weights, const Tensor& x, Output& out,
               const ForwardOptions& options, const TapeInfo& info) {
  const cells::Declaration& cell = problem.cell();
  const Tensor seed = dropout_seed(options, info);
  const bool uploads = options.lengths && options.lengths.device() != problem.device;
  const Tensor lengths = uploads ? options.lengths.contiguous() : options.lengths;
  ForwardArguments arguments;
  arguments.steps = problem.time_axis();
  arguments.parameters = weights.parameters;
  arguments.shared.numbers = weights.numbers;
  arguments.shared.packed = weights.frozen.memory.get();
  arguments.x = view_of(x);
  set_states(arguments.states_in, cell, view_of(options.h0), view_of(options.c0));
  set_states(arguments.states_out, cell, view_of(out.h), view_of(out.c));
  set_inputs(arguments.inputs, cell, step_view_of(options.attention));
  set_outputs(arguments.outputs, cell, view_of(out.y), view_of(out.cells));
  arguments.dropout = info.dropout;
  arguments.recurrent_dropout = info.recurrent_dropout;
  arguments.lengths = control_of(lengths, problem.device);
  arguments.seed = control_of(seed, problem.device);
  arguments.mask = step_view_of(options.mask);
  arguments.resets = step_view_of(options.resets);

  const auto plan = plan_for(problem, options.plan, arguments);
  if (problem.train) provide_tape(out, plan->tape.bytes, problem.device, options.stream);
  arguments.tape = out.tape.data();
  run_pass(*plan, arguments, take_workspace(*plan, options.stream, options.workspace).data(),
           options.stream);
}

}  // namespace

Control control_of(const Tensor& tensor, Device device) {
  if (!tensor) return {};
  return {view_of(tensor.rank() == 1 ? tensor : tensor.reshape({1})), tensor.device() != device};
}

Tensor take_workspace(const PassPlan& plan, Stream stream, const WorkspaceAllocator& allocator) {
  const int64_t bytes = plan.workspace_bytes;
  const Device device = plan.problem.device;
  if (bytes == 0) return {};
  if (!allocator) return Tensor::empty({bytes}, DType::u8, device, stream);
  Tensor workspace = allocator(bytes);
  if (!workspace || workspace.device() != device || !workspace.is_contiguous() ||
      workspace.bytes() < bytes) {
    fail("workspace: the allocator gave {} bytes on {}; the call needs {} contiguous bytes on {}",
         workspace.bytes(), to_string(workspace.device()), bytes, to_string(device));
  }
  return workspace;
}

Problem problem_of(const Spec& spec, const ModelWeights& weights, DType dtype, Device device,
                   int threads) {
  Problem problem{.stack = stack_of(spec),
                  .dtype = dtype,
                  .device = device,
                  .threads = threads_for(device, threads),
                  .tf32 = weights.tf32};
  if (weights.frozen.memory || weights.frozen.packing.dtype == DType::int8) {
    problem.frozen = weights.frozen.packing;
    problem.cpu_target = weights.frozen.packing.target;
  } else if (!device.is_cuda()) {
    problem.cpu_target = cpu::current_target();
    for (const Parameters& layer : weights.parameters) {
      for (const View& matrix : layer.matrices) problem.strided_weights |= matrix.unit != 1;
    }
  }
  return problem;
}

Output allocate_output(const Spec& spec, const Tensor& x, const ForwardOptions& options) {
  const int64_t steps = x.size(0), batch = x.size(1);
  const auto make = [&](const Dims& shape, DType dtype) {
    return Tensor::empty(shape, dtype, x.device(), options.stream);
  };
  const auto type_after = [&](const Tensor& state) { return state ? state.dtype() : x.dtype(); };
  Output out;
  out.y = make({steps, batch, spec.output_width()}, x.dtype());
  const int64_t sequences = batch_of(x, options.batch_sizes);
  out.h = make(state_shape(spec, sequences, spec.state_width()), type_after(options.h0));
  if (spec.has_cell_state())
    out.c = make(state_shape(spec, sequences, spec.hidden), type_after(options.c0));
  if (options.return_cells)
    out.cells = make({steps, batch, spec.directions() * spec.hidden}, x.dtype());
  return out;
}

void run_forward(const Spec& spec, const ModelWeights& weights, const Tensor& x, Output& out,
                 const ForwardOptions& options) {
  const TapeInfo info{.masked = options.lengths || options.mask || options.resets,
                      .tf32 = weights.tf32 || options.tf32,
                      .dropout = options.train && spec.layers > 1 ? options.dropout : 0,
                      .recurrent_dropout = options.train ? options.recurrent_dropout : 0,
                      .origin = TapeOrigin{spec, x.size(0), x.size(1), x.dtype(), options.train}};
  Problem problem = problem_of(spec, weights, x.dtype(), x.device(), options.threads);
  set_sizes(problem, x, options.batch_sizes);
  problem.tf32 = info.tf32;
  problem.train = options.train;
  problem.masked = info.masked;
  problem.operand_masks = info.recurrent_dropout > 0;
  problem.more_outputs = static_cast<bool>(out.cells);
  if (x.elements() > 0) {
    run_steps(problem, weights, x, out, options, info);
  } else {
    dropout_seed(options, info);  // An empty call advances the generator like any other.
    if (options.train) provide_tape(out, TapeLayout(problem).bytes, x.device(), options.stream);
    pass_through(options.h0, out.h, options.stream);
    pass_through(options.c0, out.c, options.stream);
  }
  out.tape_info = info;
  out.attention = options.attention;
  out.batch_sizes = options.batch_sizes;
}

void run_backward(const Spec& spec, const Weights& weights, const Tensor& x, const Output& out,
                  const Tensor& dy, const Gradients& gradients, const BackwardOptions& options) {
  const ModelWeights given{.parameters = parameters_of(spec, weights),
                           .numbers = numbers_of(spec),
                           .tf32 = out.tape_info.tf32};
  Problem problem = problem_of(spec, given, x.dtype(), x.device(), options.threads);
  problem.pass = Pass::backward;
  set_sizes(problem, x, out.batch_sizes);
  problem.train = true;
  problem.masked = out.tape_info.masked;
  problem.operand_masks = out.tape_info.recurrent_dropout > 0;
  problem.more_outputs = static_cast<bool>(options.dcells);
  if (x.elements() == 0) {
    check_tape_bytes("backward", out.tape, TapeLayout(problem).bytes);
    pass_through(options.dh, gradients.h0, options.stream);
    pass_through(options.dc, gradients.c0, options.stream);
    if (options.accumulate) return;
    for (const LayerWeights& layer : gradients.weights) {
      for (const WeightField& field : kWeightFields)
        pass_through({}, layer.*field.member, options.stream);
    }
    return;
  }
  const cells::Declaration& cell = problem.cell();
  const std::vector<Parameters> dparameters = parameters_of(spec, gradients.weights);
  BackwardArguments arguments;
  arguments.steps = problem.time_axis();
  arguments.parameters = given.parameters;
  arguments.shared.numbers = given.numbers;
  arguments.x = view_of(x);
  set_states(arguments.states_in, cell, view_of(options.dh), view_of(options.dc));
  set_states(arguments.states_out, cell, view_of(gradients.h0), view_of(gradients.c0));
  set_inputs(arguments.inputs, cell, step_view_of(out.attention));
  set_inputs(arguments.dinputs, cell, step_view_of(gradients.attention));
  set_outputs(arguments.outputs, cell, view_of(dy), view_of(options.dcells));
  arguments.tape = out.tape.data();
  arguments.dropout = out.tape_info.dropout;
  arguments.dx = view_of(gradients.x);
  arguments.dparameters = dparameters;
  arguments.accumulate = options.accumulate;

  const auto plan = plan_for(problem, options.plan, arguments);
  check_tape_bytes("backward", out.tape, plan->tape.bytes);
  run_pass(*plan, arguments, take_workspace(*plan, options.stream, options.workspace).data(),
           options.stream);
}

}  // namespace rondo
