// A seeded description of a call, from which its data is made.
#pragma once

#include <string>
#include <vector>

#include "check/cases/call.h"

namespace rondo::check {

/// How a tensor lies in memory; contiguous by default.
struct Layout {
  bool swapped = false;   ///< The first two axes trade places: batch-major, or a transposed matrix.
  bool padded = false;    ///< One unused element lies before each row.
  bool spread = false;    ///< One unused element follows each element.
  bool reversed = false;  ///< The first axis runs backwards.
};

/// The public calls that run a case.
enum class Entry : uint8_t {
  into,        ///< `forward_into` and `backward_into`
  in_place,    ///< The same, with the final state written over the initial one
  allocating,  ///< `forward` and `backward`
  model,       ///< `Model::forward_into`; `backward_into` on its weights
};

struct Case {
  Workload workload{};  ///< `masked` is ignored, and `weight_dtype` needs `Entry::model`.
  PlanChoice plan{};
  Entry entry = Entry::into;
  uint64_t seed = 0;
  double input_scale = 1;
  double gradient_scale = 1;

  bool bias_ih = true, bias_hh = true;  ///< These count only if the spec has biases.
  bool h0 = true, c0 = true;
  bool lengths = false, mask = false, resets = false;  ///< Skipped steps of x and dy hold NaN.
  /// The lengths fall from the first sequence to the last, and most are short.
  bool falling_lengths = false;
  bool cells = false;
  float dropout = 0, recurrent_dropout = 0;
  /// Whether the lengths and the dropout seed lie on the GPU rather than on the host.
  bool controls_on_device = false;

  bool backward = true;  ///< This counts only if the workload trains.
  bool dy = true, dh = true, dc = true;
  bool dx = true, dstates = true, dweights = true;
  bool accumulate = false;

  /// Each of these keeps a tensor in f32 although the case has a 16-bit type.
  bool wide_bias = false, wide_peephole = false, wide_h = false, wide_c = false;
  bool wide_gradients = false;
  Layout input_layout{}, output_layout{}, state_layout{}, weight_layout{}, flag_layout{};

  // oneDNN's forms, which are composed from several public calls.
  bool separate_stacks = false;
  /// The width of h0 where it differs from the state's. oneDNN allows that for a single step of a
  /// one-way stack, or of separate stacks.
  int64_t incoming_width = 0;
};

inline bool fits_a_session(const Case& test) {
  return !test.workload.train && !test.separate_stacks && test.incoming_width == 0;
}

/// One line that names what sets the case apart.
std::string describe(const Case& test);
std::string describe(const Workload& workload);
/// The command-line options that make `choice`, each after a space.
std::string plan_options(const PlanChoice& choice);

/// The workloads of the public calls that run `test`.
std::vector<Workload> workloads_of(const Case& test);

/// Makes the case's data, contiguous on the host. The weights are drawn as PyTorch initialises
/// them, and all else is Gaussian.
Call make_call(const Case& test);

}  // namespace rondo::check
