// Rearranges tensors, and converts other libraries' weights to rondo's. Every call takes any
// strides and runs on its tensors' device. `copy` is in ops.h, and the views are `Tensor`'s own.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rondo/spec.h"

namespace rondo {

// A stream that is given also orders the result's memory, as in `Tensor::empty`.

/// A contiguous copy with two axes swapped. `Tensor::transpose` is the view.
Tensor transposed(const Tensor& tensor, int first = -2, int second = -1,
                  std::optional<Stream> stream = {});
/// Transposes a matrix within its own memory, and returns the view that has the new shape.
/// A square may have any strides. A rectangle must be contiguous, and takes scratch of its size.
Tensor transpose_in_place(const Tensor& matrix, std::optional<Stream> stream = {});

/// Views of equal size. Throws if `parts` does not divide the axis.
std::vector<Tensor> split(const Tensor& tensor, int64_t parts, int axis = 0);
/// Views of the given sizes, which must add up to the axis.
std::vector<Tensor> split_by_sizes(const Tensor& tensor, const std::vector<int64_t>& sizes,
                                   int axis = 0);

/// Joins parts of one type and device whose shapes differ in `axis` alone.
Tensor concatenate(const std::vector<Tensor>& parts, int axis = 0,
                   std::optional<Stream> stream = {});
/// The same into `out`, which overlaps no part. Types and devices may differ, as in `copy`.
void concatenate_into(const std::vector<Tensor>& parts, const Tensor& out, int axis = 0,
                      Stream stream = {});

/// One gate's share of `LayerWeights`. Each bias is given for every gate or for none.
struct GateWeights {
  Tensor weight_ih{};  ///< [hidden, input_width(layer)]
  Tensor weight_hh{};  ///< [hidden, state_width]
  Tensor bias_ih{};    ///< [hidden]
  Tensor bias_hh{};    ///< [hidden]
};

/// Whose gate order and shapes some weights have. rondo's own are PyTorch's.
enum class Library : uint8_t { pytorch, cudnn, onednn, onnx, keras };
std::string to_string(Library library);
Library parse_library(std::string_view text);

/// Joins a layer's gates, listed in `library`'s order, into new tensors.
/// `weight_hr` and `peephole` are left for the caller to set.
LayerWeights weights_from_gates(Cell cell, const std::vector<GateWeights>& gates,
                                Library library = Library::pytorch,
                                std::optional<Stream> stream = {});

/// A contiguous copy in which the gates along `axis` have gone from one library's order to
/// another's.
Tensor reorder_gates(Cell cell, const Tensor& tensor, Library from, Library to = Library::pytorch,
                     int axis = 0, std::optional<Stream> stream = {});

/// One layer in one direction, as another library holds it. With G gates of H units:
///
///                   input, recurrent  bias                                 peephole  projection
///   pytorch, cudnn  [G * H, width]    [G * H] or [2, G * H]                i f o     [P, H]
///   onnx            [G * H, width]    [2 * G * H]                          i o f
///   keras           [width, G * H]    [G * H]; [2, 3 * H] for `Cell::gru`
///   onednn          [width, G, H]     [G, H]; [4, H] for `Cell::gru`       i f o     [H, P]
///
/// Two biases are the input side's and then the recurrent side's. Peepholes are [3, H] or [3 * H].
struct ForeignWeights {
  Tensor input{};
  Tensor recurrent{};
  Tensor bias{};  ///< May be absent.
  Tensor peephole{};
  Tensor projection{};
};

/// Converts `layer` of `spec` into new, contiguous tensors of the same types and device.
LayerWeights import_weights(const Spec& spec, int64_t layer, Library library,
                            const ForeignWeights& foreign, std::optional<Stream> stream = {});

}  // namespace rondo
