// rondo run: one layer of a model over arrays in files.
#include <fmt/core.h>

#include "base/fail.h"
#include "check/compare.h"
#include "console.h"
#include "json.h"
#include "model_file.h"

namespace rondo::cli {
namespace {

/// How the files' axes differ from rondo's [steps, batch, width] and [rows, batch, width].
struct Axes {
  bool batch_first = false;
  bool has_batch = true;

  Tensor from_file(const Tensor& tensor) const {
    return !has_batch ? tensor.unsqueeze(1) : batch_first ? tensor.transpose(0, 1) : tensor;
  }
  Tensor to_file(const Tensor& tensor) const {
    return !has_batch ? tensor.select(1, 0) : batch_first ? tensor.transpose(0, 1) : tensor;
  }
};

Tensor read_floating(const std::string& path) {
  Tensor tensor = read_array(path);
  if (!is_floating(tensor.dtype())) {
    fail("\"{}\" holds integers; it needs float16, float32 or float64", path);
  }
  return tensor;
}

/// Reads a file that must hold a tensor of `shape`, given in rondo's own axes.
Tensor read_shaped(const std::string& path, const Axes& axes, const Dims& shape) {
  const Tensor tensor = read_floating(path);
  // For one sequence the batch axis is optional in every file.
  if (!axes.has_batch && tensor.shape() == shape) return tensor;
  const Dims needed = axes.to_file(Tensor::zeros({}).expand(shape)).shape();
  if (tensor.shape() != needed) {
    fail("\"{}\" has shape {}; this layer and input need {}", path, to_string(tensor.shape()),
         to_string(needed));
  }
  return axes.from_file(tensor);
}

/// Repeats what a model file fixes for one sequence over the batch.
Tensor fit_to_batch(const Tensor& fixed, int axis, int64_t batch, const char* name) {
  if (!fixed) return {};
  if (fixed.size(axis) != 1 && fixed.size(axis) != batch) {
    fail("the model fixes {} for {} sequences, but the input has {}", name, fixed.size(axis),
         batch);
  }
  Dims shape = fixed.shape();
  shape[axis] = batch;
  return fixed.expand(shape).contiguous();
}

class Run : public Command {
 public:
  std::vector<Option> options() override {
    return choice_.after({
        {"model", &model_, "A safetensors or ONNX file", true},
        {"x", &x_, "The input, .npy: [steps, batch, input], or [steps, input]", true},
        {"-o,--output", &y_, "Where to write the output, .npy", true},
        {"--batch-first", &batch_first_, "The input and the output are [batch, steps, ...]"},
        {"--time-major", &time_major_, "They are [steps, batch, ...] even for ONNX's layout=1"},
        {"--h0", &h0_, "The initial state, [layers * directions, batch, hidden]"},
        {"--c0", &c0_, "An LSTM's initial cell state"},
        {"--hn", &hn_, "Where to write the final state"},
        {"--cn", &cn_, "Where to write an LSTM's final cell state"},
        {"--lengths", &lengths_, "The steps of each sequence, integers [batch]"},
        {"--attention", &attention_, "An AUGRU's attention, [steps, batch]"},
        {"--precision", &precision_, "f32 (the default), tf32, f16 or bf16"},
        {"--weights", &weights_, "Hold the matrices as f16, bf16 or int8, and report the error"},
        {"--threads", &threads_, "CPU threads at most"},
    });
  }

  int run(const Context& context) override {
    if (batch_first_ && time_major_) fail("give --batch-first or --time-major, not both");
    for (const std::string& output : {y_, hn_, cn_}) refuse_overwrite(output, model_);
    const Device device = context.device();
    const Precision precision = parse_precision(precision_);
    StoredLayer layer = read_layer(model_, choice_.read_options());
    if (!layer.spec.has_cell_state() && !(c0_ + cn_).empty()) {
      throw Error("--c0 and --cn are for an LSTM; this layer is a " + to_string(layer.spec.cell));
    }
    const Tensor x = read_input(layer);
    const ForwardOptions options = read_options(layer, x, device, precision);
    note_assumptions(layer);

    ModelOptions frozen{.dtype = dtype_of(precision), .tf32 = options.tf32};
    if (layer.is_int8 && precision == Precision::f32) frozen.weight_dtype = DType::int8;
    if (!weights_.empty()) frozen.weight_dtype = parse_dtype(weights_);
    const Tensor exact = weights_.empty() ? Tensor() : output_in_f32(layer, x, device, options);
    const Model model(layer.spec, std::move(layer.weights), device, frozen);
    const Output out = model.forward(x.to(model.dtype()).to(device), options);
    synchronize(device);

    std::vector<std::pair<std::string, Tensor>> files{{y_, sequence_axes_.to_file(out.y)}};
    if (!hn_.empty()) files.emplace_back(hn_, state_axes_.to_file(out.h));
    if (!cn_.empty()) files.emplace_back(cn_, state_axes_.to_file(out.c));
    write_npy(files);
    const Dims& shape = files[0].second.shape();
    Json report{{"layer", layer.name},
                {"device", to_string(device)},
                {"precision", precision_},
                {"output", y_},
                {"shape", json_dims(shape)}};
    std::string text = fmt::format("ran {} on {} in {}; wrote {} to {}", layer.name,
                                   to_string(device), precision_, to_string(shape), y_);
    if (exact) {
      const double error = check::compare("y", out.y.to(Device::cpu()), exact, 0).error;
      report.update({{"weights", weights_}, {"error", error}});
      text += fmt::format("; with {} weights it differs from f32 by {:.2g}% (relative L2)",
                          weights_, 100 * error);
    }
    context.json ? print_json(report) : note(text);
    return kExitGood;
  }

 private:
  static Tensor output_in_f32(const StoredLayer& layer, const Tensor& x, Device device,
                              ForwardOptions options) {
    options.tf32 = false;
    if (options.attention) options.attention = options.attention.to(DType::f32);
    const Model model(layer.spec, layer.weights, device, {.dtype = DType::f32});
    return model.forward(x.to(DType::f32).to(device), options).y.to(Device::cpu());
  }

  /// Reads x. Its rank also decides how the axes of the other files are read and written.
  Tensor read_input(const StoredLayer& layer) {
    const Tensor x = read_floating(x_);
    const bool node_layout = layer.batch_first && !time_major_;
    sequence_axes_ = {batch_first_ || node_layout, x.rank() != 2};
    // ONNX's layout=1 moves the states' batch axis too; PyTorch's batch_first does not.
    state_axes_ = {node_layout, x.rank() != 2};
    if (node_layout && x.rank() == 3) {
      note(layer.name + ": the node has layout=1, so every file has its batch axis first");
    }
    if (x.rank() < 2 || x.rank() > 3 || x.size(-1) != layer.spec.input) {
      fail("\"{0}\" has shape {1}; layer \"{2}\" needs [{3}, {4}] or [steps, {4}]", x_,
           to_string(x.shape()), layer.name,
           sequence_axes_.batch_first ? "batch, steps" : "steps, batch", layer.spec.input);
    }
    return sequence_axes_.from_file(x);
  }

  ForwardOptions read_options(const StoredLayer& layer, const Tensor& x, Device device,
                              Precision precision) const {
    const Spec& spec = layer.spec;
    const int64_t batch = x.size(1);
    const auto state = [&](const std::string& path, const Tensor& fixed, int64_t width) {
      const Tensor tensor =
          path.empty()
              ? fit_to_batch(fixed, 1, batch, "the initial state")
              : read_shaped(path, state_axes_, {spec.layers * spec.directions(), batch, width});
      return tensor ? tensor.to(DType::f32).to(device) : tensor;
    };
    ForwardOptions options{
        .h0 = state(h0_, layer.h0, spec.state_width()),
        .c0 = state(c0_, layer.c0, spec.hidden),
        .lengths = lengths_.empty() ? fit_to_batch(layer.lengths, 0, batch, "the lengths")
                                    : read_lengths(batch),
        .tf32 = precision == Precision::tf32,
        .threads = threads_,
    };
    if (!attention_.empty()) {
      options.attention = read_shaped(attention_, sequence_axes_, {x.size(0), batch})
                              .to(dtype_of(precision))
                              .to(device);
    }
    return options;
  }

  Tensor read_lengths(int64_t batch) const {
    const Tensor lengths = read_array(lengths_);
    if (is_floating(lengths.dtype()) || lengths.rank() > 1 || lengths.elements() != batch) {
      fail("\"{}\" is {} {}; the lengths need integers [{}]", lengths_, to_string(lengths.dtype()),
           to_string(lengths.shape()), batch);
    }
    return lengths.to(DType::i64).reshape({batch});
  }

  std::string model_, x_, y_, h0_, c0_, hn_, cn_, lengths_, attention_, weights_;
  std::string precision_ = "f32";
  bool batch_first_ = false;
  bool time_major_ = false;
  int threads_ = 0;
  LayerChoice choice_;
  Axes sequence_axes_;
  Axes state_axes_;
};

const Registration<Run> kRun("run", "Runs a model's recurrent layers on an array");

}  // namespace
}  // namespace rondo::cli
