#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "rondo/spec.h"

namespace rondo {

enum class Precision : uint8_t { f32, tf32, f16, bf16 };
std::string to_string(Precision precision);
Precision parse_precision(std::string_view text);
/// The type of the tensors: f32 for tf32.
DType dtype_of(Precision precision);

/// All that the choice of a plan depends on.
struct Workload {
  Spec spec{};
  int64_t steps = 1;
  int64_t batch = 1;
  Precision precision = Precision::f32;
  bool train = false;
  bool masked = false;  ///< With lengths, a mask or resets.
  Device device{};
  int threads = 0;
  /// As in `ModelOptions`, for the inference of a model. Only a GPU's plans follow it.
  std::optional<DType> weight_dtype{};
};

/// Narrows the planner's choice, for tests and experiments. Where no plan of the wanted tier or
/// form fits, the best other plan runs: `plans` tells which.
struct PlanChoice {
  std::string tier{};  ///< GPU: "block", "cluster", "grid", "tiled" or "stepwise"
  /// GPU: "fma" or "mma"; "int8" for an f16 model with such weights; "scaled" for TF32 run in f16
  std::string form{};
  /// "b200", "h100", "a100", "rtx4090" or "t4": plan for that card, which may be absent. A call on
  /// a real GPU is held to the smaller of the two cards' limits. RONDO_GPU_LIMITS sets the default.
  std::string gpu{};
  int rank = 0;  ///< Take this place in the ranking, or the last.
};

/// One way to run one pass.
struct Plan {
  int64_t layer = 0;  ///< The first layer that it serves; today one plan serves all.
  std::string pass;   ///< "forward" or "backward"
  std::string tier;   ///< As in `PlanChoice`; on a CPU, how the threads split the work.
  std::string form;
  std::string description;  ///< The tiling, such as "blocks=8 tile=8 warps=8 splits=2".
  double predicted_us = 0;
  std::string bound;       ///< The largest share of the prediction.
  double measured_us = 0;  ///< Set by `tune` alone.
  bool tuned = false;      ///< It leads because `tune` stored it.
  /// GPU: the prediction by the cost model's terms, whose names may change.
  std::map<std::string, double> terms_us{};
};

/// For each pass, the plans that fit and are predicted within 1.5 times the best, and the best of
/// each other tier and form. The one that would run comes first.
std::vector<Plan> plans(const Workload& workload, const PlanChoice& choice = {});

struct TuneOptions {
  int top = 5;        ///< Plans to measure for each pass; 0 for all.
  bool store = true;  ///< Remember the winners in the tuning file, for every later run.
  PlanChoice choice{};
};

/// Measures the best predicted plans on the workload's GPU, and returns them in predicted order.
std::vector<Plan> tune(const Workload& workload, const TuneOptions& options = {});

struct CompiledKernel {
  std::string name;
  std::string architecture;
  int registers = 0;
  int spilled_bytes = 0;
  double compile_seconds = 0;  ///< 0 if it was in the cache.
};

struct CompileOptions {
  std::string architecture{};  ///< Such as "sm_90". Default: that of `choice.gpu`, or of the GPU.
  int top = 1;                 ///< Plans to compile for each pass; 0 for all.
  int threads = 0;
  PlanChoice choice{};
  bool recurrent_dropout = false;  ///< The calls that train have recurrent dropout.
  bool return_cells = false;       ///< The calls of an LSTM return every c.
};

/// Fills the kernel cache with all that calls of the workloads need, in parallel. It needs NVRTC
/// but no GPU.
std::vector<CompiledKernel> compile(std::span<const Workload> workloads,
                                    const CompileOptions& options = {});

/// While this is on, a GPU call that finds its kernel missing from the cache also has the layer's
/// kernels for other batches and lengths compiled, by processes in the background. It starts off.
void set_compile_ahead(bool on);

/// Where kernels and the tuning file are kept: RONDO_CACHE_DIR, or "rondo" in the user's cache.
std::string cache_folder();

}  // namespace rondo
