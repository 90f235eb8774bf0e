// Checks the calls of a user's own cell, and runs them as a stack of one layer.
#include "rondo/own_cell.h"

#include "api/arguments.h"
#include "api/call.h"
#include "api/passes.h"
#include "api/plan_cache.h"
#include "base/limits.h"
#include "cpu/backend.h"
#include "cuda/backend.h"
#include "cuda/kernels/arguments.h"
#include "program/compiled.h"
#include "program/description.h"
#include "stack/wavefronts.h"

namespace rondo {
namespace {

// Turns the tensors of one call into views, once they are known to fit.
class Views {
 public:
  Views(const char* name, const StackShape& stack, const OwnCall& call)
      : name_(name), stack_(stack), cell_(stack.cell()), call_(call) {}

  // `needed` refuses absent tensors, and `written` those that overlap themselves.
  Views& as(bool needed, bool written) {
    needed_ = needed;
    written_ = written;
    return *this;
  }

  View x(const Tensor& tensor) const {
    if (!stack_.has_input_matrix()) return {};
    return checked("x", tensor, {call_.steps, call_.batch, stack_.input}, false);
  }

  std::vector<Parameters> parameters(const OwnOperands& given) const {
    std::vector<Parameters> all(stack_.heads);
    for (int i = 0; i < cell_.matrices.size; ++i) {
      const Dims shape = matrix_shape(stack_, i, 0);
      const View view =
          checked("a matrix", entry(given.matrices, i, cell_.matrices.size, "matrices"),
                  {stack_.heads, shape[0], shape[1]}, false);
      for (int head = 0; head < stack_.heads; ++head) all[head].matrices.add(offset(view, head));
    }
    for (int i = 0; i < cell_.sources(); ++i) {
      const cells::Matrix read = cell_.gates_of(i);
      const View view =
          checked("a constant", entry(given.constants, i, cell_.sources(), "constants"),
                  {stack_.heads, read.gates, stack_.widths[read.row_width]}, true);
      for (int head = 0; head < stack_.heads; ++head) {
        all[head].sources.add({offset(view, head).data, view.sequence, 0, view.unit, view.type});
      }
    }
    return all;
  }

  void add_inputs(InputViews& views, const std::vector<Tensor>& given) const {
    for (int i = 0; i < cell_.inputs.size; ++i) {
      const cells::Input& input = cell_.inputs[i];
      const int64_t width = input.per_unit ? stack_.heads * stack_.widths[input.width] : 1;
      views.add(checked("an input", entry(given, i, cell_.inputs.size, "inputs"),
                        {call_.steps, call_.batch, width}, true));
    }
  }

  void add_outputs(OutputViews& views, const std::vector<Tensor>& given) const {
    for (int i = 0; i < cell_.outputs.size; ++i) {
      views.add(checked("an output", entry(given, i, cell_.outputs.size, "outputs"),
                        {call_.steps, call_.batch, stack_.heads * stack_.output_width(i)}, i > 0));
    }
  }

  void add_states(StateViews& views, const std::vector<Tensor>& given) const {
    // Places only ever swap, so the same list leads both ways.
    const std::vector<int>& places = stack_.type->compiled->state_places;
    for (int i = 0; i < cell_.states.size; ++i) {
      const int64_t width = stack_.state_width(i);
      View view = checked("a state", entry(given, places[i], cell_.states.size, "states"),
                          {call_.batch, stack_.heads * width}, true);
      view.step = width * view.unit;
      views.add(view);
    }
  }

 private:
  const Tensor& entry(const std::vector<Tensor>& list, int index, int count,
                      const char* what) const {
    static const Tensor absent;
    if (list.empty() && !needed_) return absent;
    if (std::ssize(list) != count) {
      fail("{}: {} {} are given; the cell has {}", name_, list.size(), what, count);
    }
    return list[index];
  }

  View checked(const char* what, const Tensor& tensor, const Dims& shape, bool may_be_f32) const {
    const Arguments arguments(name_, call_.device);
    if (needed_) arguments.present(what, tensor);
    if (written_) arguments.writable(what, tensor);
    arguments.fits(what, tensor, shape, call_.dtype, may_be_f32 ? DType::f32 : call_.dtype);
    return view_of(tensor);
  }

  const char* name_;
  const StackShape& stack_;
  const cells::Declaration& cell_;
  const OwnCall& call_;
  bool needed_ = true;
  bool written_ = false;
};

void require_size(const char* name, int64_t value, int64_t least, int64_t most) {
  if (value >= least && value <= most) return;
  fail("own cell: {} is {}; it must be from {} to {}", name, value, least, most);
}

template <class PassArguments>
void run(const char* name, const Problem& problem, const OwnCall& call, PassArguments& arguments,
         const Tensor& tape) {
  arguments.steps = call.steps;
  arguments.shared.numbers = call.numbers;
  arguments.tape = tape.data();
  const auto plan = plan_for(problem, call.plan, arguments);
  if (problem.train) {
    Arguments(name, call.device).present("tape", tape).placed("tape", tape);
    if (!tape.is_contiguous() || reinterpret_cast<uintptr_t>(tape.data()) % 16 != 0) {
      fail("{}: the tape must be contiguous, and aligned to 16 bytes", name);
    }
    check_tape_bytes(name, tape, plan->tape.bytes);
  }
  run_pass(*plan, arguments, take_workspace(*plan, call.stream, call.workspace).data(),
           call.stream);
}

}  // namespace

struct OwnCell::Prepared {
  StackShape stack;
  int numbers = 0;

  Problem problem_of(const OwnCall& call, bool train) const {
    require_size("steps", call.steps, 1, limits::kSteps);
    require_size("batch", call.batch, 1, limits::kBatch);
    const int64_t row = (cells::kMaxSaved + cells::kMaxStages) * stack.heads *
                        std::max<int64_t>({stack.cell_shape().widest(), stack.input, 16});
    require_size("steps times batch", call.steps * call.batch, 1, limits::kElements / row);
    if (call.dtype > DType::bf16) {
      fail("own cell: the type is {}; it runs in f32, f16 or bf16", to_string(call.dtype));
    }
    Problem problem{.stack = stack,
                    .steps = call.steps,
                    .batch = call.batch,
                    .dtype = call.dtype,
                    .device = call.device,
                    .threads = threads_for(call.device, call.threads),
                    .cpu_target = call.device.is_cuda() ? 0 : cpu::current_target(),
                    .tf32 = call.tf32,
                    .train = train,
                    .masked = call.masked,
                    .more_outputs = stack.cell().outputs.size > 1};
    if (call.reverse) problem.stack.direction = Direction::reverse;
    return problem;
  }

  void check_numbers(const OwnCall& call) const {
    require_size("the count of numbers", std::ssize(call.numbers), numbers, cells::kMaxNumbers);
  }
};

OwnCell::OwnCell(const Program& program, const OwnSizes& sizes) {
  Prepared prepared{{.type = &program::cell_type_of(program::Graph(program)),
                     .input = sizes.input,
                     .heads = sizes.heads}};
  StackShape& stack = prepared.stack;
  const int last_width = std::ranges::max(program, {}, &Instruction::width).width;
  require_size("the count of widths", std::ssize(sizes.widths), last_width + 1, last_width + 1);
  for (size_t i = 0; i < sizes.widths.size(); ++i) {
    require_size("a width", sizes.widths[i], 1, limits::kWidth);
    stack.widths[i] = static_cast<int>(sizes.widths[i]);
  }
  require_size("heads", sizes.heads, 1, kMaxSegments);
  const bool projects = stack.has_input_matrix();
  require_size("input", sizes.input, projects ? 1 : 0, projects ? limits::kWidth : 0);
  require_size("the count of tensors", cuda::view_slots(stack.cell()).count, 0,
               cuda::kMaxLaunchViews);
  for (const Instruction& instruction : program) {
    if (instruction.op != Op::number) continue;
    prepared.numbers = std::max(prepared.numbers, instruction.index + 1);
  }
  prepared_ = std::make_shared<const Prepared>(prepared);
}

int64_t OwnCell::tape_bytes(const OwnCall& call) const {
  return TapeLayout(prepared_->problem_of(call, true)).bytes;
}

void OwnCell::forward(const OwnCall& call, const OwnOperands& operands, const Tensor& lengths,
                      const OwnResults& results, const Tensor& tape) const {
  Problem problem = prepared_->problem_of(call, static_cast<bool>(tape));
  prepared_->check_numbers(call);
  if (call.masked != static_cast<bool>(lengths)) {
    fail("forward: `masked` must be set if and only if lengths are given");
  }
  check_lengths(lengths, call.steps, call.batch, call.device);
  const Tensor dense_lengths =
      lengths && lengths.device() != call.device ? lengths.contiguous() : lengths;
  Views views("forward", problem.stack, call);
  const std::vector<Parameters> parameters = views.parameters(operands);
  for (const View& matrix : parameters[0].matrices) problem.strided_weights |= matrix.unit != 1;
  ForwardArguments arguments;
  arguments.parameters = parameters;
  arguments.x = views.x(operands.x);
  arguments.lengths = control_of(dense_lengths, call.device);
  views.add_inputs(arguments.inputs, operands.inputs);
  views.add_states(arguments.states_in, operands.states);
  views.as(true, true).add_outputs(arguments.outputs, results.outputs);
  views.as(false, true).add_states(arguments.states_out, results.states);
  run("forward", problem, call, arguments, tape);
}

void OwnCell::backward(const OwnCall& call, const OwnOperands& operands, const Tensor& tape,
                       const OwnResults& dresults, const OwnOperands& gradients) const {
  Problem problem = prepared_->problem_of(call, true);
  problem.pass = Pass::backward;
  prepared_->check_numbers(call);
  Views views("backward", problem.stack, call);
  const std::vector<Parameters> parameters = views.parameters(operands);
  BackwardArguments arguments;
  arguments.parameters = parameters;
  arguments.x = views.x(operands.x);
  views.add_inputs(arguments.inputs, operands.inputs);
  views.as(false, false).add_outputs(arguments.outputs, dresults.outputs);
  views.add_states(arguments.states_in, dresults.states);
  const std::vector<Parameters> dparameters = views.as(false, true).parameters(gradients);
  arguments.dparameters = dparameters;
  arguments.dx = views.x(gradients.x);
  views.add_inputs(arguments.dinputs, gradients.inputs);
  views.add_states(arguments.states_out, gradients.states);
  run("backward", problem, call, arguments, tape);
}

std::vector<std::string> OwnCell::describe() const {
  return program::describe(prepared_->stack.cell_shape(), *prepared_->stack.type->compiled);
}

std::vector<Plan> OwnCell::plans(const OwnCall& call, bool train) const {
  return plans_of(passes_of(prepared_->problem_of(call, train)), call.plan);
}

std::vector<CompiledKernel> OwnCell::compile(const OwnCall& call, bool train,
                                             const CompileOptions& options) const {
  return cuda::compile(passes_of(prepared_->problem_of(call, train)), options);
}

}  // namespace rondo
