#include "plan_report.h"

#include <fmt/core.h>

#include <map>

#include "console.h"

namespace rondo::cli {

std::string json_plans(const std::vector<Plan>& plans) {
  std::vector<std::string> items;
  for (const Plan& plan : plans) {
    items.push_back(fmt::format(
        R"({{"layer": {}, "pass": "{}", "tier": {}, "form": {}, "description": {}, )"
        R"("predicted_us": {}, "bound": {}, "measured_us": {}, "tuned": {}}})",
        plan.layer, plan.pass, json_string(plan.tier), json_string(plan.form),
        json_string(plan.description), json_number(plan.predicted_us), json_string(plan.bound),
        plan.measured_us > 0 ? json_number(plan.measured_us) : "null", plan.tuned));
  }
  return json_list(items);
}

void print_plans(const std::vector<Plan>& plans) {
  constexpr const char* kRow = "  {:>5} {:<8} {:>4} {:<10} {:<6} {:>12} {:>11}  {:<13} {}{}";
  print(fmt::format(kRow, "layer", "pass", "rank", "tier", "form", "predicted_us", "measured_us",
                    "bound", "tiling", ""));
  std::map<std::pair<int64_t, std::string>, int> ranks;
  for (const Plan& plan : plans) {
    print(fmt::format(kRow, plan.layer, plan.pass, ranks[{plan.layer, plan.pass}]++, plan.tier,
                      plan.form, fmt::format("{:.1f}", plan.predicted_us),
                      plan.measured_us > 0 ? fmt::format("{:.1f}", plan.measured_us) : "-",
                      plan.bound, plan.description, plan.tuned ? " (tuned)" : ""));
  }
}

}  // namespace rondo::cli
