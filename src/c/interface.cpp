// The C interface checks what C cannot, calls the C++ one, and turns exceptions into statuses.
#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <new>

#include "rondo/c.h"
#include "rondo/io.h"

struct rondo_model {
  rondo::Model model;
};

struct rondo_session {
  rondo::Spec spec;
  rondo::SessionOptions options;
  rondo::Session session;
};

namespace {

// A fixed buffer, so that a message can be stored when memory has run out.
thread_local char last_error[2048] = "";

struct BadArgument : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw BadArgument(fmt::format(format, std::forward<Args>(args)...));
}

template <class T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) refuse("{} is null", name);
  return pointer;
}

// Runs `body`. The library has one type of error, and `on_error` says what it means in this call.
template <class Body>
rondo_status guarded(const char* function, rondo_status on_error, Body body) noexcept {
  const auto failed = [&](rondo_status status, const char* message) {
    std::snprintf(last_error, sizeof last_error, "%s: %s", function, message);
    return status;
  };
  try {
    body();
    return RONDO_OK;
  } catch (const BadArgument& error) {
    return failed(RONDO_BAD_ARGUMENT, error.what());
  } catch (const rondo::Error& error) {
    const bool lacks_memory = std::string_view(error.what()).starts_with("out of host memory");
    return failed(lacks_memory ? RONDO_OUT_OF_MEMORY : on_error, error.what());
  } catch (const std::bad_alloc&) {
    return failed(RONDO_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return failed(RONDO_INTERNAL_ERROR, error.what());
  }
}

rondo::DType parse_weight_dtype(std::string_view name) {
  if (name != "f32" && name != "f16" && name != "bf16" && name != "int8") {
    refuse(R"(weight_dtype is "{}"; it must be "f32", "f16", "bf16" or "int8")", name);
  }
  return rondo::parse_dtype(name);
}

rondo::Cell parse_cell(const char* name) {
  try {
    return rondo::parse_cell(name);
  } catch (const rondo::Error& error) {
    throw BadArgument(error.what());
  }
}

// `file` is a path or bytes.
template <class File>
void load(const File& file, const rondo_load_options* options, rondo_model** result) {
  required(result, "model");
  rondo::ReadOptions read;
  rondo::ModelOptions frozen{.dtype = rondo::DType::f32};
  if (options != nullptr) {
    if (options->struct_bytes != sizeof *options) {
      refuse("struct_bytes is {}; it must be sizeof(rondo_load_options), which is {} in rondo {}",
             options->struct_bytes, sizeof *options, rondo::version());
    }
    if (options->layer != nullptr) read.layer = options->layer;
    if (options->cell != nullptr) read.cell = parse_cell(options->cell);
    if (options->weight_dtype != nullptr) {
      frozen.weight_dtype = parse_weight_dtype(options->weight_dtype);
    }
  }
  const rondo::Model model = rondo::load(file, rondo::Device::cpu(), read, frozen);
  if (model.spec().has_attention()) {
    throw rondo::Error("the layer is an AUGRU, whose attention only the C++ interface takes");
  }
  *result = new rondo_model{model};
}

void check_run(const rondo_session& session, const float* x, const float* y, int64_t steps) {
  const rondo::Spec& spec = session.spec;
  const int64_t x_step_bytes = session.options.batch * spec.input * int64_t{sizeof *x};
  const int64_t y_step_bytes = session.options.batch * spec.output_width() * int64_t{sizeof *y};
  if (steps < 0 || steps > INT64_MAX / std::max(x_step_bytes, y_step_bytes)) {
    refuse("steps is {}; it must be the count of steps in x and y", steps);
  }
  if (spec.directions() == 2 && steps > session.options.max_steps) {
    refuse("steps is {}; with two directions it must be at most max_steps, which is {}", steps,
           session.options.max_steps);
  }
  const auto x_start = reinterpret_cast<uintptr_t>(required(x, "x"));
  const auto y_start = reinterpret_cast<uintptr_t>(required(y, "y"));
  if (x_start < y_start + steps * y_step_bytes && y_start < x_start + steps * x_step_bytes) {
    refuse("y overlaps x; they must be apart");
  }
}

void check_state_part(const char* name, const float* given, int64_t count,
                      const rondo::Tensor& own) {
  if (given == nullptr && count == 0) return;
  required(given, name);
  const int64_t needed = own ? own.elements() : 0;
  if (count != needed) refuse("{0}_count is {1}; this session's {0} has {2}", name, count, needed);
}

const rondo::Session& checked_state(const rondo_session* handle, const float* h, int64_t h_count,
                                    const float* c, int64_t c_count) {
  const rondo::Session& session = required(handle, "session")->session;
  check_state_part("h", h, h_count, session.h());
  check_state_part("c", c, c_count, session.c());
  return session;
}

}  // namespace

const char* rondo_last_error() { return last_error; }
const char* rondo_version() { return rondo::version(); }

rondo_status rondo_model_load(const char* path, const rondo_load_options* options,
                              rondo_model** model) {
  return guarded(__func__, RONDO_BAD_FILE,
                 [&] { load(std::string(required(path, "path")), options, model); });
}

rondo_status rondo_model_load_bytes(const void* file, size_t bytes,
                                    const rondo_load_options* options, rondo_model** model) {
  return guarded(__func__, RONDO_BAD_FILE, [&] {
    load(rondo::Bytes(static_cast<const std::byte*>(required(file, "file")), bytes), options,
         model);
  });
}

void rondo_model_free(rondo_model* model) { delete model; }

int64_t rondo_model_input_width(const rondo_model* model) {
  return model != nullptr ? model->model.spec().input : 0;
}
int64_t rondo_model_output_width(const rondo_model* model) {
  return model != nullptr ? model->model.spec().output_width() : 0;
}
int64_t rondo_model_layers(const rondo_model* model) {
  return model != nullptr ? model->model.spec().layers : 0;
}
int64_t rondo_model_directions(const rondo_model* model) {
  return model != nullptr ? model->model.spec().directions() : 0;
}
int64_t rondo_model_h_width(const rondo_model* model) {
  return model != nullptr ? model->model.spec().state_width() : 0;
}
int64_t rondo_model_c_width(const rondo_model* model) {
  return model != nullptr && model->model.spec().has_cell_state() ? model->model.spec().hidden : 0;
}

rondo_status rondo_session_create(const rondo_model* model, int64_t batch, int64_t max_steps,
                                  int threads, rondo_session** session) {
  return guarded(__func__, RONDO_BAD_ARGUMENT, [&] {
    const rondo::Model& frozen = required(model, "model")->model;
    required(session, "session");
    const rondo::SessionOptions options{.batch = batch, .max_steps = max_steps, .threads = threads};
    *session = new rondo_session{frozen.spec(), options, frozen.session(options)};
  });
}

void rondo_session_free(rondo_session* session) { delete session; }

rondo_status rondo_session_run(rondo_session* session, const float* x, float* y, int64_t steps) {
  return guarded(__func__, RONDO_INTERNAL_ERROR, [&] {
    required(session, "session");
    if (steps == 0) return;
    check_run(*session, x, y, steps);
    if (!session->session.run(x, y, steps)) throw rondo::Error("the layers could not run");
  });
}

rondo_status rondo_session_reset(rondo_session* session) {
  return guarded(__func__, RONDO_BAD_ARGUMENT,
                 [&] { required(session, "session")->session.reset(); });
}

rondo_status rondo_session_reset_sequence(rondo_session* session, int64_t sequence) {
  return guarded(__func__, RONDO_BAD_ARGUMENT,
                 [&] { required(session, "session")->session.reset(sequence); });
}

rondo_status rondo_session_get_state(const rondo_session* session, float* h, int64_t h_count,
                                     float* c, int64_t c_count) {
  return guarded(__func__, RONDO_BAD_ARGUMENT, [&] {
    const rondo::Session& own = checked_state(session, h, h_count, c, c_count);
    if (h_count > 0) std::copy_n(own.h().data<float>(), h_count, h);
    if (c_count > 0) std::copy_n(own.c().data<float>(), c_count, c);
  });
}

rondo_status rondo_session_set_state(rondo_session* session, const float* h, int64_t h_count,
                                     const float* c, int64_t c_count) {
  return guarded(__func__, RONDO_BAD_ARGUMENT, [&] {
    const rondo::Session& own = checked_state(session, h, h_count, c, c_count);
    if (h_count > 0) std::copy_n(h, h_count, own.h().data<float>());
    if (c_count > 0) std::copy_n(c, c_count, own.c().data<float>());
  });
}

rondo_status rondo_read_tensor(const char* path, const char* name, float* values, int64_t count) {
  return guarded(__func__, RONDO_BAD_FILE, [&] {
    required(name, "name");
    required(values, "values");
    const rondo::Tensor tensor = rondo::read_safetensors(required(path, "path")).at(name);
    if (tensor.elements() != count) {
      throw rondo::Error(fmt::format(R"("{}" has shape {}; {} values were asked for)", name,
                                     to_string(tensor.shape()), count));
    }
    std::ranges::copy(tensor.to_vector<float>(), values);
  });
}
