// Models, their sessions and their files.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/variant.h>

#include <mutex>

#include "forward.h"
#include "rondo/io.h"

namespace rondo::python {
namespace {

using namespace nb::literals;
using Path = std::filesystem::path;
using Source = std::variant<nb::bytes, Path>;

/// With the GIL released, nothing else would keep two Python threads out of one session.
struct LockedSession {
  LockedSession(const Model& from, const SessionOptions& options)
      : model(from), stream(options.stream), session(from.session(options)) {}

  template <class Work>
  void use(Work work) {
    const ReleasedGil release;
    const std::scoped_lock lock(mutex);
    work(session);
  }

  Model model;
  Stream stream;
  Session session;
  std::recursive_mutex mutex;  // A signal's handler may use the session during a call.
};

Array run_session(LockedSession& self, const Array& x, const Array& y, const Array& attention) {
  Borrower borrower(self.stream);
  const Tensor input = borrower.view(x, "x");
  const Tensor attended = borrower.view(attention, "attention");
  Tensor output = borrower.output(y, "y");
  self.use([&](Session& session) {
    if (!output) {
      Dims shape = input.shape();
      if (shape.size() > 0) shape[shape.size() - 1] = self.model.spec().output_width();
      output = Tensor::empty(shape, self.model.dtype(), self.model.device(), self.stream);
    }
    session.run(input, output, attended);
  });
  return y.is_none() ? to_array(output, self.stream) : y;
}

void set_session_state(LockedSession& self, const Array& h, const Array& c) {
  Borrower borrower(self.stream);
  self.use([h0 = borrower.view(h, "h"), c0 = borrower.view(c, "c")](Session& session) {
    session.set_state(h0, c0);
  });
}

void reset_session(LockedSession& self, std::optional<int64_t> sequence) {
  self.use([&](Session& session) { sequence ? session.reset(*sequence) : session.reset(); });
}

std::unique_ptr<LockedSession> open_session(const Model& self, int64_t batch, int64_t max_steps,
                                            int threads, uintptr_t stream) {
  const ReleasedGil release;
  return std::make_unique<LockedSession>(
      self, SessionOptions{batch, max_steps, threads, to_stream(stream)});
}

ModelOptions model_options(const DTypeLike& dtype, const DTypeLike& weight_dtype, bool tf32) {
  ModelOptions options{.tf32 = tf32};
  if (!dtype.is_none()) options.dtype = to_dtype(dtype);
  if (!weight_dtype.is_none()) options.weight_dtype = to_dtype(weight_dtype);
  return options;
}

void construct_model(Model* self, const Spec& spec, const WeightArrays& arrays,
                     const DeviceLike& device, const DTypeLike& dtype,
                     const DTypeLike& weight_dtype, bool tf32) {
  Borrower borrower;
  without_gil([&](const auto&... arguments) { new (self) Model(spec, arguments...); },
              to_weights(arrays, borrower), to_device(device),
              model_options(dtype, weight_dtype, tf32));
}

ReadOptions read_options(const std::optional<std::string>& layer,
                         const std::optional<std::string>& cell,
                         const std::optional<NamedArrays>& inputs, bool ignore_extra_tensors) {
  ReadOptions options{.layer = layer.value_or(""), .ignore_extra_tensors = ignore_extra_tensors};
  if (cell) options.cell = parse_cell(*cell);
  for (const auto& [name, array] : inputs.value_or(NamedArrays{})) {
    options.inputs[name] = to_tensor(array, name.c_str(), Access::read, Stream{});
  }
  return options;
}

/// Calls `read` with the file's path or contents, and then `arguments`.
template <class Read, class... Arguments>
auto read_source(const Source& source, Read read, const Arguments&... arguments) {
  if (const auto* path = std::get_if<Path>(&source)) {
    return without_gil(read, path->string(), arguments...);
  }
  const auto& bytes = std::get<nb::bytes>(source);
  return without_gil(read, Bytes(static_cast<const std::byte*>(bytes.data()), bytes.size()),
                     arguments...);
}

Model load_model(const Source& source, const DeviceLike& device,
                 const std::optional<std::string>& layer, const std::optional<std::string>& cell,
                 const std::optional<NamedArrays>& inputs, const DTypeLike& dtype,
                 const DTypeLike& weight_dtype, bool tf32, bool ignore_extra_tensors) {
  return read_source(
      source, [](const auto&... arguments) { return load(arguments...); }, to_device(device),
      read_options(layer, cell, inputs, ignore_extra_tensors),
      model_options(dtype, weight_dtype, tf32));
}

template <class Read>
void def_reader(nb::module_& module, const char* name, Read read, const char* doc) {
  module.def(
      name,
      [read](const Source& source, const std::optional<std::string>& layer,
             const std::optional<std::string>& cell, const std::optional<NamedArrays>& inputs,
             bool ignore_extra_tensors) {
        return read_source(source, read, read_options(layer, cell, inputs, ignore_extra_tensors));
      },
      "source"_a, nb::kw_only(), "layer"_a = nb::none(), "cell"_a = nb::none(),
      "inputs"_a = nb::none(), "ignore_extra_tensors"_a = false, doc);
}

Output run_stored(const StoredLayer& layer, Borrower& /*borrower*/, const Tensor& x,
                  ForwardOptions options) {
  if (!layer.refusal.empty()) throw Error(layer.refusal);
  const auto beside_x = [&](const Tensor& tensor) {
    return tensor ? tensor.to(x.dtype()).to(x.device(), options.stream) : tensor;
  };
  const auto state = [&](const Tensor& stored) {
    if (!stored || x.rank() != 3 || stored.size(1) != 1) return beside_x(stored);
    return beside_x(stored).expand({stored.size(0), x.size(1), stored.size(2)});
  };
  const ReleasedGil release;
  Weights weights = layer.weights;
  for (LayerWeights& one : weights) {
    for (const WeightField& field : kWeightFields) one.*field.member = beside_x(one.*field.member);
  }
  if (!options.h0) options.h0 = state(layer.h0);
  if (!options.c0) options.c0 = state(layer.c0);
  if (!options.lengths) options.lengths = layer.lengths;
  return forward(layer.spec, weights, x, options);
}

void bind_session(nb::module_& module) {
  nb::class_<LockedSession>(module, "Session", "The state of one batch of streams.")
      .def("run", &run_session, "x"_a, "y"_a = nb::none(), nb::kw_only(),
           "attention"_a = nb::none(),
           "Continues over `x` [steps, batch, input], or [batch, input] for one step. Returns the "
           "output, which is written into `y` if that is given.")
      .def_prop_ro(
          "h", [](const LockedSession& self) { return to_array(self.session.h(), self.stream); },
          "The live state, float32, [layers * directions, batch, state_width].")
      .def_prop_ro(
          "c", [](const LockedSession& self) { return to_array(self.session.c(), self.stream); },
          "The live cell state; None unless the cell is an LSTM.")
      .def("set_state", &set_session_state, "h"_a = nb::none(), "c"_a = nb::none())
      .def("reset", &reset_session, "sequence"_a = nb::none(),
           "Zeroes the state of every sequence, or of one.");
}

void bind_model(nb::module_& module) {
  nb::class_<Model> model(module, "Model", "Layers with frozen, packed weights.");
  model
      .def("__init__", &construct_model, "spec"_a, "weights"_a, "device"_a = "cpu", nb::kw_only(),
           "dtype"_a = nb::none(), "weight_dtype"_a = nb::none(), "tf32"_a = false)
      .def_prop_ro("spec", [](const Model& self) { return self.spec(); })
      .def_prop_ro("weights",
                   [](const Model& self) { return to_arrays(self.weights(), {}, Access::read); })
      .def_prop_ro("device", [](const Model& self) { return to_string(self.device()); })
      .def_prop_ro("weight_dtype", [](const Model& self) { return to_string(self.weight_dtype()); })
      .def_prop_ro("dtype", [](const Model& self) { return to_string(self.dtype()); })
      .def("session", &open_session, "batch"_a = 1, "max_steps"_a = SessionOptions{}.max_steps,
           nb::kw_only(), "threads"_a = 1, "stream"_a = 0, "A session at zero state.");
  def_forward<const Model&>(
      model,
      [](const Model& self, Borrower& /*borrower*/, const Tensor& x,
         const ForwardOptions& options) {
        return without_gil([&] { return self.forward(x, options); });
      },
      "`rondo.forward` on these weights.");
}

void bind_stored_layer(nb::module_& module) {
  nb::class_<StoredLayer> layer(module, "StoredLayer", "One ONNX node, or one PyTorch module.");
  layer.def_ro("name", &StoredLayer::name)
      .def_ro("spec", &StoredLayer::spec)
      .def_prop_ro("weights", [](const StoredLayer& self) { return to_arrays(self.weights); })
      .def_ro("batch_first", &StoredLayer::batch_first,
              "The graph around it is batch-major. rondo's calls are time-major all the same.")
      .def_prop_ro("h0", [](const StoredLayer& self) { return to_array(self.h0); })
      .def_prop_ro("c0", [](const StoredLayer& self) { return to_array(self.c0); })
      .def_prop_ro("lengths", [](const StoredLayer& self) { return to_array(self.lengths); })
      .def_ro("notes", &StoredLayer::notes, "What the file leaves open, and what rondo assumes.")
      .def_ro("refusal", &StoredLayer::refusal, "Why rondo cannot run it; empty if it can.");
  def_forward<const StoredLayer&>(
      layer, &run_stored,
      "Runs it in the type and on the device of `x`. States and lengths default to the file's.");
}

}  // namespace

void bind_models(nb::module_& module) {
  bind_session(module);
  bind_model(module);
  bind_stored_layer(module);

  module.def("load", &load_model, "source"_a, "device"_a = "cpu", nb::kw_only(),
             "layer"_a = nb::none(), "cell"_a = nb::none(), "inputs"_a = nb::none(),
             "dtype"_a = nb::none(), "weight_dtype"_a = nb::none(), "tf32"_a = false,
             "ignore_extra_tensors"_a = false,
             "The one recurrent layer of a safetensors or ONNX file, or the one named. `source` is "
             "a path, or the file's bytes.");
  def_reader(
      module, "read_layer", [](const auto&... arguments) { return read_layer(arguments...); },
      "The one layer, or the one named, with the states and lengths that the file fixes.");
  def_reader(
      module, "read_layers", [](const auto&... arguments) { return read_layers(arguments...); },
      "Every layer of the file, refused ones too.");
  module.def(
      "save",
      [](const Path& path, const Spec& spec, const WeightArrays& arrays) {
        Borrower borrower;
        without_gil([&](const Weights& weights) { save(path.string(), spec, weights); },
                    to_weights(arrays, borrower));
      },
      "path"_a, "spec"_a, "weights"_a, "Writes safetensors that `load` and PyTorch read.");
}

}  // namespace rondo::python
