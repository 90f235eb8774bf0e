#include "stack/usual_calls.h"

#include <vector>

#include "stack/wavefronts.h"

namespace rondo {
namespace {

struct Habits {
  bool batch_major;
  // Dropout between layers and accumulated gradients in training; a session's state in inference.
  bool extras;
};

class UsualCall {
 public:
  UsualCall(const Problem& problem, Habits habits)
      : problem_(problem), stack_(problem.stack), cell_(problem.cell()), habits_(habits) {}

  void run(const Backend& backend, const PlanChoice& choice) {
    if (problem_.pass == Pass::backward) return run(backend, choice, backward_arguments());
    const ForwardArguments arguments = forward_arguments();
    run(backend, choice, arguments);
    if (!is_session()) return;
    // A session clears its scratch and its states.
    Call call{.toolbox = backend.toolbox, .device = problem_.device, .arena = Arena(nullptr, 0)};
    backend.toolbox.map(call, {.op = MapOp::fill, .out = tensor({kBufferAlignment}, DType::u8)});
    for (int i = 0; i < cell_.states.size; ++i) {
      backend.toolbox.map(call, {.op = MapOp::fill, .out = state(i)});
    }
  }

 private:
  bool is_session() const { return habits_.extras && !problem_.train; }

  template <class Arguments>
  void run(const Backend& backend, const PlanChoice& choice, const Arguments& arguments) {
    const PassPlan plan = plan_pass(backend, problem_, choice, arguments);
    run_pass(plan, arguments, new_address(), {});
  }

  // Nothing is read or written there, so tensors need only begin at different addresses.
  void* new_address() {
    last_address_ += uintptr_t{1} << 40;
    return reinterpret_cast<void*>(last_address_);  // NOLINT(performance-no-int-to-ptr)
  }
  Tensor tensor(const Dims& shape, DType dtype) {
    return Tensor::wrap(new_address(), shape, dtype, problem_.device);
  }
  View sequences(int64_t width) {
    if (!habits_.batch_major)
      return view_of(tensor({problem_.steps, problem_.batch, width}, problem_.dtype));
    return view_of(tensor({problem_.batch, problem_.steps, width}, problem_.dtype).transpose(0, 1));
  }
  Tensor state(int index) {
    return tensor({stack_.layers * stack_.chains(), problem_.batch, stack_.state_width(index)},
                  is_session() ? DType::f32 : problem_.dtype);
  }
  InputViews inputs() {
    InputViews views;
    for (const cells::Input& input : cell_.inputs) {
      views.add(sequences(input.per_unit ? stack_.heads * stack_.widths[input.width] : 1));
    }
    return views;
  }

  std::vector<Parameters> parameters() {
    std::vector<Parameters> all(stack_.layers * stack_.chains());
    for (int64_t index = 0; index < std::ssize(all); ++index) {
      for (int i = 0; i < cell_.matrices.size; ++i) {
        const Dims shape = matrix_shape(stack_, i, index / stack_.chains());
        all[index].matrices.add(view_of(tensor(shape, problem_.dtype)));
      }
      for (int i = 0; i < cell_.sources(); ++i) {
        const cells::Matrix learned = cell_.learned_gates(i);
        const Dims shape{learned.gates, 1, stack_.widths[learned.row_width]};
        all[index].sources.add(learned.gates > 0 ? view_of(tensor(shape, problem_.dtype)) : View());
      }
    }
    return all;
  }

  void set_common(PassArguments& arguments) {
    parameters_ = parameters();
    arguments.steps = problem_.steps;
    arguments.parameters = parameters_;
    if (stack_.has_input_matrix()) arguments.x = sequences(stack_.input);
    for (int i = 0; i < cell_.states.size; ++i) {
      arguments.states_in.add(view_of(state(i)));
      arguments.states_out.add(is_session() ? arguments.states_in[i] : view_of(state(i)));
    }
    arguments.inputs = inputs();
    arguments.outputs.add(sequences(stack_.layer_width()));
    for (int i = 1; i < cell_.outputs.size; ++i) {
      arguments.outputs.add(
          problem_.more_outputs ? sequences(stack_.chains() * stack_.output_width(i)) : View());
    }
    arguments.tape = new_address();
    if (habits_.extras && problem_.train && stack_.layers > 1) arguments.dropout = 0.5F;
  }

  ForwardArguments forward_arguments() {
    ForwardArguments arguments;
    set_common(arguments);
    if (problem_.masked) arguments.lengths.values = view_of(tensor({problem_.batch}, DType::i64));
    if (problem_.operand_masks) arguments.recurrent_dropout = 0.5F;
    if (arguments.dropout > 0 || problem_.operand_masks) {
      arguments.seed.values = view_of(tensor({1}, DType::i64));
    }
    return arguments;
  }

  BackwardArguments backward_arguments() {
    BackwardArguments arguments;
    set_common(arguments);
    dparameters_ = parameters();
    if (stack_.has_input_matrix()) arguments.dx = sequences(stack_.input);
    arguments.dinputs = inputs();
    arguments.dparameters = dparameters_;
    arguments.accumulate = habits_.extras;
    return arguments;
  }

  const Problem& problem_;
  const StackShape& stack_;
  const cells::Declaration& cell_;
  Habits habits_;
  uintptr_t last_address_ = 0;
  std::vector<Parameters> parameters_;
  std::vector<Parameters> dparameters_;
};

}  // namespace

void make_usual_calls(const Backend& backend, const Problem& problem, const PlanChoice& choice) {
  for (const bool batch_major : {false, true}) {
    for (const bool extras : {false, true}) {
      UsualCall(problem, {batch_major, extras}).run(backend, choice);
    }
  }
}

}  // namespace rondo
