// Runners and sessions. A runner is a plan that a model keeps, and a session adds a state and
// scratch.
#include "api/arguments.h"
#include "api/call.h"
#include "api/model.h"
#include "rondo/ops.h"

namespace rondo {

struct Runner::Prepared {
  std::shared_ptr<const Model::Frozen> model;
  Stream stream;
  PassPlan plan{};

  int64_t batch() const { return plan.problem.batch; }
  int64_t max_steps() const { return plan.problem.steps; }

  View contiguous(const void* data, int64_t batch, int64_t width, DType dtype) const {
    return {const_cast<void*>(data), batch * width, width, 1, static_cast<int>(dtype)};
  }
  View input(const void* x) const {
    return contiguous(x, batch(), model->spec.input, model->dtype);
  }
  View output(void* y) const {
    return contiguous(y, batch(), model->spec.output_width(), model->dtype);
  }

  // Sets all that `buffers` says but x and y, which may have any layout.
  void set(ForwardArguments& arguments, int64_t batch, const RunBuffers& buffers, const View& x,
           const View& y, const View& attention, const cells::Declaration& cell) const {
    const Spec& spec = model->spec;
    const auto h = [&](const float* data) {
      return contiguous(data, batch, spec.state_width(), DType::f32);
    };
    const auto c = [&](const float* data) {
      return contiguous(data, batch, spec.hidden, DType::f32);
    };
    arguments.parameters = model->ready.parameters;
    arguments.shared.numbers = model->ready.numbers;
    arguments.shared.packed = model->ready.frozen.memory.get();
    arguments.shared.calls_before = buffers.calls_before;
    arguments.x = x;
    set_states(arguments.states_in, cell, h(buffers.h0), c(buffers.c0));
    set_states(arguments.states_out, cell, h(buffers.h), c(buffers.c));
    set_inputs(arguments.inputs, cell, attention);
    set_outputs(arguments.outputs, cell, y, {});
  }

  void run(const RunBuffers& buffers, const View& x, const View& y, const View& attention,
           int64_t steps) const {
    ForwardArguments arguments;
    arguments.steps = steps;
    set(arguments, batch(), buffers, x, y, attention, plan.problem.cell());
    run_pass(plan, arguments, buffers.scratch, stream);
  }
};

Runner Model::runner(const SessionOptions& options) const {
  if (options.batch < 1 || options.max_steps < 1) {
    fail("session: batch is {} and max_steps is {}; both must be at least 1", options.batch,
         options.max_steps);
  }
  check_sizes("session", spec(), options.max_steps, options.batch);
  Problem problem = problem_of(spec(), frozen_->ready, dtype(), device(), options.threads);
  problem.steps = options.max_steps;
  problem.batch = options.batch;
  auto prepared = std::make_shared<Runner::Prepared>(Runner::Prepared{frozen_, options.stream});

  // The plan is made for the least convenient call, so that any other fits too: nothing is aligned
  // or contiguous, and the state is updated in place. Planning reads no memory.
  alignas(16) static float nowhere[2];
  float* const unaligned = nowhere + 1;
  const auto awkward = [&](int64_t width) {
    const int64_t row = 2 * width + 1;
    return View{unaligned, row * options.batch + 1, row, 2, static_cast<int>(dtype())};
  };
  ForwardArguments example;
  example.steps = options.max_steps;
  prepared->set(example, options.batch,
                {.h0 = unaligned, .c0 = unaligned, .h = unaligned, .c = unaligned},
                awkward(spec().input), awkward(spec().output_width()), awkward(1), problem.cell());
  prepared->plan = plan_pass(backend_for(device()), problem, {}, example);
  return Runner(std::move(prepared));
}

Runner::Runner(std::shared_ptr<const Prepared> prepared) : prepared_(std::move(prepared)) {}

int64_t Runner::scratch_bytes() const { return prepared_->plan.workspace_bytes; }

bool Runner::run(const RunBuffers& buffers, int64_t steps) const noexcept {
  const Prepared& prepared = *prepared_;
  if (buffers.x == nullptr || buffers.y == nullptr || buffers.x == buffers.y || steps < 1 ||
      steps > prepared.max_steps() || (buffers.scratch == nullptr && scratch_bytes() > 0) ||
      prepared.plan.problem.cell().inputs.size > 0) {
    return false;
  }
  try {
    prepared.run(buffers, prepared.input(buffers.x), prepared.output(buffers.y), {}, steps);
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

struct Session::State {
  std::shared_ptr<const Runner::Prepared> prepared;
  Tensor h{}, c{}, scratch{};
  RunBuffers buffers{};

  bool takes(int64_t steps) const {
    return steps <= prepared->max_steps() || prepared->model->spec.directions() == 1;
  }

  // It takes views without an owner, so that the session keeps none of the caller's memory alive.
  void run(const View& x, const View& y, const View& attention, int64_t steps) {
    const int64_t most = prepared->max_steps();
    const bool reverse = prepared->model->spec.direction == Direction::reverse;
    for (int64_t done = 0; done < steps; done += most, ++buffers.calls_before) {
      const int64_t count = std::min(most, steps - done);
      const int64_t first = reverse ? steps - done - count : done;
      prepared->run(buffers, offset(x, first), offset(y, first), offset(attention, first), count);
    }
  }
};

Session Model::session(const SessionOptions& options) const {
  const Runner planned = runner(options);
  auto state = std::make_unique<Session::State>(Session::State{planned.prepared_});
  const auto make_state = [&](int64_t width) {
    return Tensor::empty(state_shape(spec(), options.batch, width), DType::f32, device());
  };
  state->h = make_state(spec().state_width());
  if (spec().has_cell_state()) state->c = make_state(spec().hidden);
  state->scratch = Tensor::empty({planned.scratch_bytes()}, DType::u8, device());
  fill(state->scratch, 0, options.stream);  // No page is left to fault in a later call.
  auto* const h = static_cast<float*>(state->h.data());
  auto* const c = static_cast<float*>(state->c.data());
  state->buffers = {.h0 = h, .c0 = c, .h = h, .c = c, .scratch = state->scratch.data()};
  Session session(std::move(state));
  session.reset();
  return session;
}

Session::Session(std::unique_ptr<State> state) : state_(std::move(state)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

void Session::run(const Tensor& x, const Tensor& y, const Tensor& attention) {
  const auto& model = *state_->prepared->model;
  const Spec& spec = model.spec;
  const Arguments arguments("session", model.device);
  arguments.present("input", x).present("output", y);
  const int64_t batch = state_->prepared->batch(), steps = x.rank() == 3 ? x.size(0) : 1;
  const auto shape = [&](const Tensor& tensor, int64_t width) {
    return tensor.rank() == 2 && steps == 1 ? Dims{batch, width} : Dims{steps, batch, width};
  };
  arguments.fits("input", x, shape(x, spec.input), model.dtype)
      .fits("output", y, shape(y, spec.output_width()), model.dtype)
      .writable("output", y)
      .apart("output", y, "input", x);
  if (attention || spec.has_attention()) {
    arguments.present("attention", attention)
        .only_if(spec.has_attention(), "attention", attention, spec)
        .fits("attention", attention,
              attention.rank() == 1 && steps == 1 ? Dims{batch} : Dims{steps, batch}, model.dtype,
              DType::f32);
  }
  if (!state_->takes(steps)) {
    fail("session: {} steps are given; with two directions it takes at most max_steps, which is {}",
         steps, state_->prepared->max_steps());
  }
  state_->run(view_of(x), view_of(y), step_view_of(attention), steps);
}

bool Session::run(const void* x, void* y, int64_t steps) noexcept {
  const Runner::Prepared& prepared = *state_->prepared;
  if (x == nullptr || y == nullptr || x == y || steps < 0 || !state_->takes(steps) ||
      prepared.plan.problem.cell().inputs.size > 0) {
    return false;
  }
  try {
    state_->run(prepared.input(x), prepared.output(y), {}, steps);
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

const Tensor& Session::h() const { return state_->h; }
const Tensor& Session::c() const { return state_->c; }

void Session::set_state(const Tensor& h, const Tensor& c) {
  const auto check = [](const char* name, const Tensor& given, const Tensor& own) {
    if (!given || given.shape() == own.shape()) return;
    fail("set_state: {} has shape {}; the session's has {}", name, to_string(given.shape()),
         to_string(own.shape()));
  };
  Arguments("set_state", {})
      .only_if(static_cast<bool>(this->c()), "c", c, state_->prepared->model->spec);
  check("h", h, this->h());
  check("c", c, this->c());
  if (h) copy(h, this->h(), state_->prepared->stream);
  if (c) copy(c, this->c(), state_->prepared->stream);
}

void Session::reset() {
  fill(h(), 0, state_->prepared->stream);
  if (c()) fill(c(), 0, state_->prepared->stream);
}

void Session::reset(int64_t sequence) {
  if (sequence < 0 || sequence >= state_->prepared->batch()) {
    fail("reset: sequence {} is given; the session has {}", sequence, state_->prepared->batch());
  }
  fill(h().select(1, sequence), 0, state_->prepared->stream);
  if (c()) fill(c().select(1, sequence), 0, state_->prepared->stream);
}

}  // namespace rondo
