// The options by which check, bench, plan, tune and compile pick their layers.
#pragma once

#include "check/benchdnn/benchdnn.h"
#include "check/gemm.h"
#include "command.h"
#include "json.h"

namespace rondo::cli {

class Selection {
 public:
  /// Returns a command's own options, followed by those that pick layers and plans.
  std::vector<Option> options(std::vector<Option> own);
  static std::string words_help();

  /// The cases of the suite and of the benchdnn words. They are on the device of `--device` or
  /// `--engine`, or else on `fallback`, which is returned as `engine` and may be unusable.
  check::BenchdnnList cases(const Context& context, Device fallback = {}) const;
  /// Reads the undeclared arguments as matrix shapes, and gives a case for each in each precision.
  std::vector<check::GemmCase> gemm_cases(const Context& context) const;

  /// Throws for a tier or form that does not exist.
  PlanChoice plan(Device device, bool allows_all_tiers = false) const;
  bool names_a_gpu() const { return !plan_.gpu.empty(); }
  /// Whether any option picks layers, rather than plans.
  bool picks_layers(const Context& context) const;

 private:
  std::vector<Precision> precisions() const;

  std::string suite_;
  std::string precisions_;
  std::string weights_;
  std::string match_;
  int64_t row_ = 0;
  int threads_ = 0;
  PlanChoice plan_;
};

void note_skipped(const check::BenchdnnList& list);
std::vector<check::Case> tests_of(const check::BenchdnnList& list);
/// Starts a case's JSON object, with its name, pass and precision.
Json json_identity(const check::NamedCase& named);

}  // namespace rondo::cli
