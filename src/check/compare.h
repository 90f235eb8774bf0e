// Compares results with the reference, within the promised precision. docs/cli.md states the rules,
// and the allowances that raise a limit in special cases.
#pragma once

#include <string>
#include <vector>

#include "check/cases/call.h"

namespace rondo::check {

/// The promised relative L2 error.
double tolerance(Precision precision, bool is_gradient);
/// The precision that `call` is held to on `device`: a CPU computes tf32 in f32.
Precision promised_precision(const Call& call, Device device);

struct Comparison {
  std::string name;
  double error = 0;  ///< The relative L2 error. It is not finite if some element is not.
  double limit = 0;  ///< The tolerance, which an allowance may have raised.
  /// The index of the first faulty element, or else of the one that is furthest off.
  Dims worst_index;
  double expected = 0;
  double actual = 0;
  std::string allowance;  ///< Names the allowance that raised the limit, if any did.
  std::string fault;      ///< Empty if it passed.

  bool passed() const { return fault.empty(); }
};

/// One line: the name, the error, its limit, the worst element and the fault.
std::string to_string(const Comparison& comparison);
bool all_passed(const std::vector<Comparison>& comparisons);

/// Compares one tensor, with no allowance. `actual` must be NaN just where `expected` is.
Comparison compare(std::string name, const Tensor& actual, const Tensor& expected,
                   double tolerance);

/// The same where the weights were rounded to 8 bits. Near a steep gate, that moves single elements
/// by more than the share of the largest which any other precision keeps to.
Comparison compare_quantized(std::string name, const Tensor& actual, const Tensor& expected,
                             double tolerance);

/// Compares every tensor of `expected`, which is `reference(call)`, and applies the allowances to
/// those that need one.
std::vector<Comparison> verify(const Call& call, Precision precision, const Results& actual,
                               const Results& expected, int threads = 1);
/// The same, for results that lie on the device of `call.x`.
std::vector<Comparison> verify(const Call& call, const Results& actual);

}  // namespace rondo::check
