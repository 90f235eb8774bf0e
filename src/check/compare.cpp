#include "check/compare.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "check/reference/reference.h"

namespace rondo::check {
namespace {

// One wrong element of a large tensor hardly moves its L2 error, so elements have a limit too:
// this many tolerances, but at most this share, of the largest expected magnitude.
constexpr double kElementTolerances = 16;
constexpr double kLargestElementShare = 0.1;

// A tensor is tiny if it has few elements, or comes from few units or few of their steps.
constexpr int64_t kTinyElements = 64;
constexpr int64_t kTinyWidth = 16;
constexpr int64_t kTinyUnitSteps = 256;
// These two are chosen so that the allowance for a tiny tensor is about the plain tolerance unless
// its terms cancel.
constexpr double kRoundingPerTolerance = 0.25;
constexpr double kRoundingMargin = 3;

constexpr double kReluBandPerTolerance = 2;
constexpr double kReluMargin = 1.5;
constexpr int kTrials = 6;

Dims index_of(int64_t offset, const Dims& shape) {
  Dims index = shape;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    index[axis] = offset % shape[axis];
    offset /= shape[axis];
  }
  return index;
}

/// Below its type's normal range a value has an absolute precision; f32 and bf16 may flush to zero.
double underflow_step(Precision precision) {
  return precision == Precision::f16 ? 0x1p-24 : std::numeric_limits<float>::min();
}

Comparison compare_values(std::string name, const Tensor& actual_tensor,
                          const Tensor& expected_tensor, double tolerance, double slack,
                          double underflow, double most_share = kLargestElementShare) {
  Comparison result;
  result.name = std::move(name);
  result.limit = tolerance;
  if (!actual_tensor || actual_tensor.shape() != expected_tensor.shape()) {
    result.error = std::numeric_limits<double>::infinity();
    result.fault = fmt::format("is {}; it needs shape {}",
                               actual_tensor ? to_string(actual_tensor.shape()) : "absent",
                               to_string(expected_tensor.shape()));
    return result;
  }
  const auto actual = actual_tensor.to_vector<double>();
  const auto expected = expected_tensor.to_vector<double>();
  if (expected.empty()) return result;

  double squares = 0, error_squares = 0, largest = 0, worst_error = 0;
  size_t worst = 0;
  int64_t not_finite = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (!std::isfinite(actual[i]) || !std::isfinite(expected[i])) {
      const bool same =
          actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]));
      if (!same && not_finite++ == 0) worst = i;
      continue;
    }
    const double error = std::max(std::abs(actual[i] - expected[i]) - underflow, 0.0);
    squares += expected[i] * expected[i];
    error_squares += error * error;
    largest = std::max(largest, std::abs(expected[i]));
    if (error > worst_error) {
      worst_error = error;
      if (not_finite == 0) worst = i;
    }
  }
  result.worst_index = index_of(static_cast<int64_t>(worst), expected_tensor.shape());
  result.expected = expected[worst];
  result.actual = actual[worst];
  result.error = error_squares == 0 ? 0 : std::sqrt(error_squares / squares);
  if (slack > 0) result.limit = std::max(tolerance, slack / std::sqrt(squares));
  const double element_share = std::min(kElementTolerances * tolerance, most_share);
  if (not_finite > 0) {
    result.error = std::numeric_limits<double>::quiet_NaN();
    result.fault =
        fmt::format("{} of {} elements NaN, infinite or unwritten", not_finite, expected.size());
  } else if (std::sqrt(error_squares) > std::max(tolerance * std::sqrt(squares), slack)) {
    result.fault = "over the limit";
  } else if (worst_error > std::max(element_share * largest, slack)) {
    result.fault = "one element is far off";
  }
  return result;
}

void require_zero_at_skipped_steps(const Tensor& actual, const std::vector<bool>& runs,
                                   Comparison& result) {
  if (!result.passed() || std::ranges::count(runs, false) == 0) return;
  const auto values = actual.to_vector<double>();
  const size_t width = values.size() / runs.size();
  for (size_t i = 0; i < values.size(); ++i) {
    if (runs[i / width] || values[i] == 0) continue;
    result.worst_index = index_of(static_cast<int64_t>(i), actual.shape());
    result.expected = 0;
    result.actual = values[i];
    result.fault = "not zero at a skipped step";
    return;
  }
}

class Verifier {
 public:
  Verifier(const Call& call, Precision precision, const Results& actual, const Results& expected,
           int threads)
      : call_(call),
        precision_(precision),
        actual_(named_tensors(call.spec, actual)),
        expected_(named_tensors(call.spec, expected)),
        runs_(steps_that_run(call)),
        slack_(expected_.size()),
        allowances_(expected_.size()),
        options_{.threads = threads} {
    for (size_t i = 0; i < expected_.size(); ++i) results_.push_back(compare_one(i));
  }

  /// The reference takes the side that `y` shows. For the slopes that `y` hides, a gradient may be
  /// off by as much as all of those in doubt would move it.
  void allow_for_relu(const Tensor& y) {
    const auto is_gradient = [&](size_t i) { return expected_[i].is_gradient; };
    if (call_.spec.cell != Cell::rnn_relu || !any_near_miss(is_gradient)) return;
    if (!results_.front().passed() && !std::isfinite(results_.front().error)) return;
    options_.observed_y = y;
    options_.disturbance.relu_band = kReluBandPerTolerance * tolerance(precision_, false);
    expected_ = named_tensors(call_.spec, reference(call_, options_));
    ReferenceOptions shaken = options_;
    shaken.disturbance.shake_doubtful = true;
    allow("ReLU input at zero", shaken, kReluMargin, is_gradient);
  }

  /// The terms of a tiny tensor may cancel, which magnifies its relative error. So it may be off by
  /// as much as the reference itself moves when its values are rounded.
  void allow_for_cancellation() {
    const int64_t width = std::min(call_.spec.hidden, call_.spec.state_width());
    const bool layer_is_tiny =
        width < kTinyWidth || width * std::ranges::count(runs_, true) < kTinyUnitSteps;
    const auto is_tiny = [&](size_t i) {
      return layer_is_tiny || expected_[i].tensor.elements() < kTinyElements;
    };
    if (!any_near_miss(is_tiny)) return;
    ReferenceOptions rounded = options_;
    rounded.disturbance.rounding = kRoundingPerTolerance * tolerance(precision_, false);
    allow("cancellation in a tiny tensor", rounded, kRoundingMargin, is_tiny);
  }

  const std::vector<Comparison>& results() const { return results_; }

 private:
  Comparison compare_one(size_t i) const {
    const NamedTensor& expected = expected_[i];
    const auto found = std::ranges::find(actual_, expected.name, &NamedTensor::name);
    const Tensor actual = found == actual_.end() ? Tensor() : found->tensor;
    const double plain = tolerance(precision_, expected.is_gradient);
    Comparison result = compare_values(expected.name, actual, expected.tensor, plain, slack_[i],
                                       underflow_step(precision_));
    if (result.limit > plain) result.allowance = allowances_[i];
    if (expected.has_steps) require_zero_at_skipped_steps(actual, runs_, result);
    return result;
  }

  bool any_near_miss(const std::function<bool(size_t)>& applies) const {
    for (size_t i = 0; i < results_.size(); ++i) {
      if (!results_[i].passed() && std::isfinite(results_[i].error) && applies(i)) return true;
    }
    return false;
  }

  void allow(const char* allowance, ReferenceOptions disturbed, double margin,
             const std::function<bool(size_t)>& applies) {
    std::vector<double> squares(expected_.size());
    for (int trial = 0; trial < kTrials; ++trial) {
      disturbed.disturbance.dice = Dice(trial);
      const auto moved = named_tensors(call_.spec, reference(call_, disturbed));
      for (size_t i = 0; i < moved.size(); ++i) {
        const auto* from = expected_[i].tensor.data<double>();
        const auto* to = moved[i].tensor.data<double>();
        for (int64_t j = 0, count = moved[i].tensor.elements(); j < count; ++j) {
          if (std::isfinite(to[j] - from[j])) squares[i] += (to[j] - from[j]) * (to[j] - from[j]);
        }
      }
    }
    for (size_t i = 0; i < results_.size(); ++i) {
      if (!applies(i) || results_[i].passed()) continue;
      const double slack = margin * std::sqrt(squares[i] / kTrials);
      if (slack > slack_[i]) allowances_[i] = allowance;
      slack_[i] += slack;
      results_[i] = compare_one(i);
    }
  }

  const Call& call_;
  Precision precision_;
  std::vector<NamedTensor> actual_, expected_;
  std::vector<bool> runs_;
  std::vector<double> slack_;
  std::vector<std::string> allowances_;
  ReferenceOptions options_;
  std::vector<Comparison> results_;
};

}  // namespace

double tolerance(Precision precision, bool is_gradient) {
  if (precision == Precision::f32) return is_gradient ? 1e-5 : 2e-6;
  if (precision == Precision::bf16) return is_gradient ? 2.5e-2 : 1e-2;
  return is_gradient ? 3e-3 : 1.5e-3;
}

Precision promised_precision(const Call& call, Device device) {
  if (call.x.dtype() == DType::f16) return Precision::f16;
  if (call.x.dtype() == DType::bf16) return Precision::bf16;
  return call.forward.tf32 && device.is_cuda() ? Precision::tf32 : Precision::f32;
}

std::string to_string(const Comparison& comparison) {
  const auto& [name, error, limit, index, expected, actual, allowance, fault] = comparison;
  return fmt::format("{:<22} error {:<8.2g} limit {:<8.2g} at {} expected {:.8g}, got {:.8g}{}{}",
                     name, error, limit, to_string(index), expected, actual,
                     allowance.empty() ? "" : " (allowing for " + allowance + ")",
                     fault.empty() ? "" : ": " + fault);
}

bool all_passed(const std::vector<Comparison>& comparisons) {
  return std::ranges::all_of(comparisons, &Comparison::passed);
}

Comparison compare(std::string name, const Tensor& actual, const Tensor& expected,
                   double tolerance) {
  return compare_values(std::move(name), actual, expected, tolerance, 0, 0);
}

Comparison compare_quantized(std::string name, const Tensor& actual, const Tensor& expected,
                             double tolerance) {
  return compare_values(std::move(name), actual, expected, tolerance, 0, 0, 1);
}

std::vector<Comparison> verify(const Call& call, Precision precision, const Results& actual,
                               const Results& expected, int threads) {
  Verifier verifier(call, precision, actual, expected, threads);
  verifier.allow_for_relu(actual.output.y);
  verifier.allow_for_cancellation();
  return verifier.results();
}

std::vector<Comparison> verify(const Call& call, const Results& actual) {
  return verify(call, promised_precision(call, call.x.device()), actual,
                reference(call, {.threads = 0}), 0);
}

}  // namespace rondo::check
