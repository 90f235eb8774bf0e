// Model and tensor files; docs/files.md gives the formats and their limits.
// Tensors are read to the host, contiguous, and own their memory; they are written from any device
// and strides. A file is written whole or not at all.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "rondo/model.h"

namespace rondo {

/// A file's contents in memory. Nothing that is read from it refers to it afterwards.
using Bytes = std::span<const std::byte>;
using NamedTensors = std::map<std::string, Tensor>;

/// Recurrent layers as a file holds them: one ONNX node, or one PyTorch module.
struct StoredLayer {
  std::string name{};  ///< The node's name (or its first output's), or the tensors' prefix.
  Spec spec{};
  Weights weights{};
  /// ONNX's `layout=1`: the graph around it is batch-major. rondo's own calls and the tensors below
  /// are time-major all the same, so pass `x.transpose(0, 1)`.
  bool batch_first = false;
  /// What the file fixes, to pass as `ForwardOptions`; absent for zeros and for what the graph
  /// supplies as it runs. A state's batch axis may be 1, which stands for every sequence.
  Tensor h0{};
  Tensor c0{};
  Tensor lengths{};
  std::vector<std::string> notes{};  ///< What the file leaves open, and what rondo assumes then.
  /// Empty if rondo can run it. Otherwise the reason; there are no weights, and `spec` is partial.
  std::string refusal{};
  std::optional<DType> listed_dtype{};  ///< From `list_layers` alone: the type of the weights.
  /// The file holds the matrices in rondo's int8 form, and `weights` has their values as f32.
  /// `save` writes that form if this is set, and `load` then freezes them as int8 by default.
  bool is_int8 = false;
};

struct ReadOptions {
  std::string layer{};  ///< The layer's name; needed where the file has several.
  /// The cell, where only shapes tell of it: PyTorch saves `rnn_tanh` and `rnn_relu` alike.
  std::optional<Cell> cell{};
  NamedTensors inputs{};  ///< ONNX: values for inputs of the graph, where the weights are such.
  /// safetensors: run a module as a plain layer even if it holds what looks like a further part of
  /// its cell, such as a layer norm's gain.
  bool ignore_extra_tensors = false;
};

/// Reads the one layer of a safetensors or ONNX file, or the one named, and freezes it on `device`.
/// A `Model` holds weights alone, so this throws if the file fixes an initial state or lengths:
/// `read_layer` gives those.
Model load(const std::string& path, Device device = {}, const ReadOptions& read = {},
           const ModelOptions& model = {});
Model load(Bytes file, Device device = {}, const ReadOptions& read = {},
           const ModelOptions& model = {});

/// The one layer, or the one named. Throws its refusal, if it has one.
StoredLayer read_layer(const std::string& path, const ReadOptions& options = {});
StoredLayer read_layer(Bytes file, const ReadOptions& options = {});

/// Every layer (or the one named), refused ones too. With none it throws, and says what is there.
std::vector<StoredLayer> read_layers(const std::string& path, const ReadOptions& options = {});
std::vector<StoredLayer> read_layers(Bytes file, const ReadOptions& options = {});

/// As `read_layers`, but it leaves the weights in the file: each layer's `weights` is empty.
std::vector<StoredLayer> list_layers(const std::string& path, const ReadOptions& options = {});

/// Writes safetensors that `load` reads back exactly, and that PyTorch loads where it has the cell.
/// A lone layer's tensors have no prefix; several have their layers' names as prefixes.
void save(const std::string& path, std::span<const StoredLayer> layers);
void save(const std::string& path, const Spec& spec, const Weights& weights);
void save(const std::string& path, const Model& model);

/// How a file held a tensor that rondo cannot hold as it is.
struct StoredForm {
  std::string type{};  ///< safetensors' name for it, such as "BOOL" or "F8_E4M3".
  std::vector<int64_t> shape{};
  Tensor bytes{};  ///< Of an unread tensor alone.
};

/// The contents of a safetensors file.
struct TensorFile {
  NamedTensors tensors{};
  std::map<std::string, std::string> metadata{};
  /// Tensors that were not read, such as 8-bit floats, each with its reason.
  std::map<std::string, std::string> unread{};
  /// Lets `write_safetensors` write the unread tensors as they were, and give the integers that
  /// were widened their own type again, as long as their values fit it.
  std::map<std::string, StoredForm> stored_forms{};

  /// Throws, naming what the file holds, if there is no such tensor.
  const Tensor& at(const std::string& name) const;
};

TensorFile read_safetensors(const std::string& path);
TensorFile read_safetensors(Bytes file);
void write_safetensors(const std::string& path, const TensorFile& file);
/// Puts a layer beside other tensors, as `save` would write it, with its name as the prefix.
void add_layer(TensorFile& file, const StoredLayer& layer);

/// Any header version, byte order and memory order. Integers widen to a type that rondo has.
Tensor read_npy(const std::string& path);
Tensor read_npy(Bytes file);
/// bf16, which NumPy lacks, is written as f32.
void write_npy(const std::string& path, const Tensor& tensor);
/// Several files, by path. None is replaced until all are complete.
void write_npy(std::span<const std::pair<std::string, Tensor>> files);

/// One ONNX TensorProto: the .pb files of ONNX's test data.
Tensor read_onnx_tensor(const std::string& path);

}  // namespace rondo
