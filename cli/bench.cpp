#include <fmt/core.h>

#include "base/fail.h"
#include "base/text.h"
#include "check/cases/suite.h"
#include "check/checker.h"
#include "check/timing.h"
#include "console.h"
#include "plan_report.h"
#include "selection.h"

namespace rondo::cli {
namespace {

/// One measurement, as a line of text and as a JSON object.
struct Row {
  std::string text;
  Json json;
};

class Bench : public Command {
 public:
  std::vector<Option> options() override {
    return selection_.options(
        {{"--gemm", &gemm_, "Time matrix products of the shapes MxKxN that follow"},
         {"--stream", &stream_,
          "Report the median, 99th and 99.9th percentile of a session's call"}});
  }
  std::string words_help() const override { return Selection::words_help(); }

  int run(const Context& context) override {
    json_ = context.json;
    if (gemm_ && stream_) fail("--stream is for layers, not for --gemm");
    const int code = gemm_ ? time_products(context) : time_layers(context);
    if (json_) print_json(items_);
    return code;
  }

 private:
  void report(const Row& row) {
    if (json_) items_.push_back(row.json);
    json_ ? detail(row.text) : print(row.text);
  }

  int time_products(const Context& context) {
    const auto cases = selection_.gemm_cases(context);
    Progress progress("timing", std::ssize(cases));
    for (const check::GemmCase& test : cases) {
      const double time_us = check::time_gemm_us(test);
      report({fmt::format("{:<20} {:<4} {:>12.2f} us {:>10.1f} GFLOP/s", check::shape_name(test),
                          to_string(test.precision), time_us, test.gflops(time_us)),
              {{"name", check::shape_name(test)},
               {"pass", "gemm"},
               {"precision", to_string(test.precision)},
               {"time_us", time_us},
               {"gflops", test.gflops(time_us)}}});
      progress.advance();
    }
    return kExitGood;
  }

  int time_layers(const Context& context) {
    check::BenchdnnList list = selection_.cases(context);
    require_usable(*list.engine);
    if (stream_) {
      const auto trains = [](const check::NamedCase& named) { return named.test.workload.train; };
      const auto count = static_cast<int64_t>(std::erase_if(list.cases, trains));
      if (count > 0) list.skipped["training, with --stream"] = count;
    }
    note_skipped(list);
    check::precompile(tests_of(list));

    int code = kExitGood;
    Progress progress("timing", std::ssize(list.cases));
    for (const check::NamedCase& named : list.cases) {
      try {
        report(measure(named));
      } catch (const Error& error) {
        complain(fmt::format("{}: {}", named.words, error.what()));
        code = kExitBadInput;
      }
      progress.advance();
    }
    return code;
  }

  Row measure(const check::NamedCase& named) const {
    const check::Case& test = named.test;
    Row row{fmt::format("{:<24} {:<5} {:<4}", printable(named.name),
                        check::pass_name(test.workload), to_string(test.workload.precision)),
            json_identity(named)};
    if (stream_) {
      const auto [median_us, p99_us, p999_us, calls] = check::measure_latency(test);
      row.text += fmt::format(" median {:>9.2f} us  p99 {:>9.2f} us  p99.9 {:>9.2f} us  {} calls",
                              median_us, p99_us, p999_us, calls);
      row.json.update(
          {{"time_us", median_us}, {"p99_us", p99_us}, {"p999_us", p999_us}, {"calls", calls}});
      return row;
    }
    const double time_us = check::time_case_us(test);
    const std::vector<Plan> plans = check::chosen_plans(test);
    row.text += fmt::format(" {:>12.2f} us", time_us);
    row.json["time_us"] = time_us;
    if (log_level() == LogLevel::verbose) {
      row.text += check::describe(plans);
      row.json["plans"] = json_plans(plans);
    }
    return row;
  }

  Selection selection_;
  bool gemm_ = false;
  bool stream_ = false;
  bool json_ = false;
  Json items_ = Json::array();
};

const Registration<Bench> kBench("bench", "Times layers or matrix products");

}  // namespace
}  // namespace rondo::cli
