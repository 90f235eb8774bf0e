#include <fmt/core.h>

#include "base/fail.h"
#include "check/cases/sweep.h"
#include "check_report.h"
#include "selection.h"

namespace rondo::cli {
namespace {

constexpr int64_t kMaxSweepCases = 1'000'000;

class Check : public Command {
 public:
  std::vector<Option> options() override {
    return selection_.options(
        {{"--gemm", &gemm_, "Check matrix products of the shapes MxKxN that follow"},
         {"--sweep", &sweep_.count, "Check this many random layers; takes --tier all too"},
         {"--first", &sweep_.first, "Sweep: the number of the first case"},
         {"--max-hidden", &sweep_.max_hidden, "Sweep: the widest state"},
         {"--max-batch", &sweep_.max_batch, "Sweep: the largest batch"},
         {"--max-steps", &sweep_.max_steps, "Sweep: the most steps"},
         {"--seed", &sweep_.seed, "Of the data, and of a sweep's cases"},
         {"--target", &sweep_.target, "A CPU vector target; a sweep runs on all by default"},
         {"--jobs", &sweep_.jobs, "Cases at a time; by default one on each core"}});
  }
  std::string words_help() const override { return Selection::words_help(); }

  int run(const Context& context) override {
    if (sweep_.count > 0) return check_sweep(context);
    if (sweep_.first > 0 || sweep_.max_hidden > 0 || sweep_.max_batch > 0 || sweep_.max_steps > 0) {
      fail("--first, --max-hidden, --max-batch and --max-steps need --sweep");
    }
    if (!sweep_.target.empty()) set_cpu_target(sweep_.target);
    return gemm_ ? check_products(context) : check_layers(context);
  }

 private:
  std::string command(const std::string& words) const {
    std::string text = "rondo check " + words;
    if (sweep_.seed != 0) text += fmt::format(" --seed {}", sweep_.seed);
    return sweep_.target.empty() ? text : text + " --target " + sweep_.target;
  }

  int check_sweep(const Context& context) {
    if (gemm_ || selection_.picks_layers(context)) {
      fail("--sweep picks its own layers, precisions and threads");
    }
    if (sweep_.count > kMaxSweepCases || sweep_.first > INT64_MAX - kMaxSweepCases) {
      fail("a sweep has at most {} cases, numbered below 2^63", kMaxSweepCases);
    }
    sweep_.device = context.device();
    sweep_.plan = selection_.plan(sweep_.device, true);
    CheckReport report(sweep_.count * std::ssize(check::sweep_targets(sweep_)), context.json);
    check::run_sweep(sweep_, [&](const check::SweepResult& result) {
      report.add(result.title, result.command, result.outcome);
    });
    return report.finish();
  }

  int check_layers(const Context& context) const {
    const check::BenchdnnList list = selection_.cases(context);
    require_usable(*list.engine);
    std::vector<check::Case> tests = tests_of(list);
    for (check::Case& test : tests) {
      test.seed = sweep_.seed;
      // Sizes past a limit are bad input and no failed check. This call throws for them.
      const Workload& sizes = test.workload;
      tape_bytes(sizes.spec, sizes.steps, sizes.batch, DType::f32, Device::cpu());
    }
    CheckReport report(std::ssize(tests), context.json);
    check::check_cases(tests, sweep_.jobs, [&](size_t index, const check::Outcome& outcome) {
      const check::NamedCase& named = list.cases[index];
      const std::string name = named.name.starts_with('-') ? "" : named.name + ": ";
      report.add(name + check::describe(named.test), command(named.words), outcome);
    });
    return report.finish(list.skipped);
  }

  int check_products(const Context& context) const {
    std::vector<check::GemmCase> tests = selection_.gemm_cases(context);
    CheckReport report(std::ssize(tests), context.json);
    for (check::GemmCase& test : tests) {
      test.seed = sweep_.seed;
      check::Outcome outcome;
      outcome.error = check::check_gemm(test);
      const std::string shape = check::shape_name(test);
      const std::string precision = to_string(test.precision);
      report.add(fmt::format("{} {} {:.1f} GFLOP/s", shape, precision,
                             test.gflops(check::time_gemm_us(test))),
                 command(fmt::format("--gemm {} --precision {} --device {} --threads {}", shape,
                                     precision, to_string(test.device), test.threads)),
                 outcome);
    }
    return report.finish();
  }

  Selection selection_;
  bool gemm_ = false;
  check::SweepOptions sweep_{.count = 0};
};

const Registration<Check> kCheck("check",
                                 "Compares layers or matrix products with an f64 reference");

}  // namespace
}  // namespace rondo::cli
