#include "selection.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "check/cases/pattern.h"
#include "check/cases/suite.h"
#include "console.h"

namespace rondo::cli {
namespace {

using check::NamedCase;

void require_one_of(const char* option, const std::string& value, const std::string& choices) {
  if (value.empty() || std::ranges::count(split_text(choices, ' '), value) > 0) return;
  fail("{} is {}; it needs one of: {}", option, quote(value), choices);
}

/// A row trains as a framework does: from dy alone, into gradients of the tensors' own types.
NamedCase case_of(const check::NamedWorkload& row, const std::string& suite, int64_t number) {
  return {row.name,
          fmt::format("--suite {} --row {}", shell_word(suite), number),
          {.workload = row.workload, .dh = false, .dc = false}};
}

void hold_weights_as(const std::string& dtype, check::BenchdnnList& list) {
  const auto skipped = static_cast<int64_t>(std::erase_if(
      list.cases, [](const NamedCase& named) { return !check::fits_a_session(named.test); }));
  if (skipped > 0) list.skipped["training or one of oneDNN's own forms, with --weights"] = skipped;
  for (NamedCase& named : list.cases) {
    named.words += " --weights " + dtype;
    named.test.entry = check::Entry::model;
    named.test.workload.weight_dtype = parse_dtype(dtype);
  }
}

}  // namespace

std::vector<Option> Selection::options(std::vector<Option> own) {
  const std::vector<Option> shared{
      {"--suite", &suite_, "A table of layers (tabs, commas or semicolons)"},
      {"--row", &row_, "Only this row of the suite, counted from 1"},
      {"--match", &match_, "Only layers whose name holds this; . .* ^ $ | work as usual"},
      {"--precision", &precisions_, "A list from f32, tf32, f16 and bf16"},
      {"--weights", &weights_, "Inference: hold the matrices as f16, bf16 or int8"},
      {"--threads", &threads_, "CPU threads of a call"},
      {"--tier", &plan_.tier, "Prefer this GPU tier: block, cluster, grid, tiled or stepwise"},
      {"--form", &plan_.form, "Prefer GPU plans of this form: fma, mma, int8 or scaled"},
      {"--gpu", &plan_.gpu, "Plan within a card's limits: b200, h100, a100, rtx4090 or t4"},
      {"--rank", &plan_.rank, "Take this place in the ranking of GPU plans, counted from 0"}};
  own.insert(own.end(), shared.begin(), shared.end());
  return own;
}

std::string Selection::words_help() {
  return "Layers are given as for oneDNN's benchdnn: options with =, then descriptors.\n"
         "  --alg=VANILLA_LSTM --prop=FWD_I,BWD_DW --cfg=f32,bf16 l2t100mb8sic256slc80\n"
         "  --batch=FILE";
}

bool Selection::picks_layers(const Context& context) const {
  return !context.words.empty() || !suite_.empty() || row_ > 0 || !match_.empty() ||
         !precisions_.empty() || !weights_.empty() || threads_ > 0;
}

PlanChoice Selection::plan(Device device, bool allows_all_tiers) const {
  if (!device.is_cuda()) {
    if (!(plan_.tier + plan_.form + plan_.gpu).empty() || plan_.rank > 0) {
      fail("--tier, --form, --gpu and --rank need --device cuda");
    }
    return plan_;
  }
  require_one_of(
      "--tier", plan_.tier,
      fmt::format("block cluster grid tiled stepwise{}", allows_all_tiers ? " all" : ""));
  require_one_of("--form", plan_.form, "fma mma int8 scaled");
  return plan_;
}

std::vector<Precision> Selection::precisions() const {
  std::vector<Precision> all;
  if (precisions_.empty()) return all;
  for (const std::string& name : split_text(precisions_, ',')) all.push_back(parse_precision(name));
  return all;
}

check::BenchdnnList Selection::cases(const Context& context, Device fallback) const {
  check::BenchdnnList list = check::read_benchdnn(context.words);
  for (const std::string& text : list.notes) note(text);
  if (suite_.empty() && row_ > 0) fail("--row needs --suite");
  if (!suite_.empty()) {
    const auto rows = check::read_suite(suite_);
    if (row_ > std::ssize(rows)) {
      fail("--row is {}; {} has {} rows", row_, suite_, rows.size());
    }
    for (int64_t number = 1; number <= std::ssize(rows); ++number) {
      if (row_ == 0 || row_ == number)
        list.cases.push_back(case_of(rows[number - 1], suite_, number));
    }
  }
  if (list.cases.empty() && list.skipped.empty()) {
    fail("no layer is given; it needs a descriptor such as t100mb8sic256, --batch=FILE or --suite");
  }

  const Device device = context.named_device.value_or(list.engine.value_or(fallback));
  const PlanChoice choice = plan(device);
  const check::Pattern pattern(match_);
  const std::vector<Precision> wanted = precisions();
  std::string shared_words = " --device " + to_string(device) + check::plan_options(choice);
  if (threads_ > 0) shared_words += fmt::format(" --threads {}", threads_);
  std::vector<NamedCase> chosen;
  for (NamedCase& named : list.cases) {
    if (!pattern.found_in(named.name)) continue;
    named.words += shared_words;
    named.test.workload.device = device;
    named.test.workload.threads = threads_;
    named.test.plan = choice;
    if (wanted.empty()) chosen.push_back(named);
    for (const Precision precision : wanted) {
      chosen.push_back(named);
      chosen.back().words += " --precision " + to_string(precision);
      chosen.back().test.workload.precision = precision;
    }
  }
  if (chosen.empty() && !list.cases.empty()) throw Error("no name matches " + quote(match_));
  list.cases = std::move(chosen);
  list.engine = device;
  if (!weights_.empty()) hold_weights_as(weights_, list);
  return list;
}

std::vector<check::GemmCase> Selection::gemm_cases(const Context& context) const {
  if (!weights_.empty()) fail("--weights is for layers, not for --gemm");
  if (context.words.empty() || !suite_.empty() || !match_.empty()) {
    fail("--gemm takes shapes of the form MxKxN, such as 128x64x256, and no layers");
  }
  std::vector<check::GemmCase> all;
  for (const std::string& word : context.words) {
    check::GemmCase test = check::parse_gemm_shape(word);
    test.device = context.device();
    test.threads = threads_;
    for (const Precision precision :
         precisions_.empty() ? std::vector{test.precision} : precisions()) {
      test.precision = precision;
      all.push_back(test);
    }
  }
  return all;
}

std::vector<check::Case> tests_of(const check::BenchdnnList& list) {
  std::vector<check::Case> tests;
  for (const NamedCase& named : list.cases) tests.push_back(named.test);
  return tests;
}

void note_skipped(const check::BenchdnnList& list) {
  for (const auto& [reason, count] : list.skipped)
    note(fmt::format("skipped {}: {}", count, reason));
}

Json json_identity(const NamedCase& named) {
  const Workload& workload = named.test.workload;
  return {{"name", named.name},
          {"pass", check::pass_name(workload)},
          {"precision", to_string(workload.precision)}};
}

}  // namespace rondo::cli
