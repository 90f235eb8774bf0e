#pragma once

#include <string>
#include <vector>

#include "rondo/plan.h"

namespace rondo::cli {

/// A JSON list of the plans.
std::string json_plans(const std::vector<Plan>& plans);
/// A table of the plans, ranked within each pass and layer.
void print_plans(const std::vector<Plan>& plans);

}  // namespace rondo::cli
