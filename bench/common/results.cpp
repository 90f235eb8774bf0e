#include "common/results.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace rondo::bench {

std::string suite_path(const std::string& name) {
  const char* folder = std::getenv("RONDO_SUITES");
  return std::string(folder != nullptr ? folder : RONDO_SUITE_DIR) + "/" + name + "_suite.tsv";
}

std::vector<check::NamedWorkload> select_rows(const std::vector<check::NamedWorkload>& rows,
                                              const std::vector<std::string>& matches,
                                              const std::vector<std::string>& precisions) {
  std::vector<check::NamedWorkload> selected;
  for (check::NamedWorkload row : rows) {
    const std::string label = row.name + " " + check::pass_name(row.workload);
    const auto found = [&](const std::string& match) { return label.find(match) != label.npos; };
    if (!matches.empty() && std::ranges::none_of(matches, found)) continue;
    for (const std::string& precision : precisions) {
      row.workload.precision = parse_precision(precision);
      selected.push_back(row);
    }
  }
  if (selected.empty()) throw Error("no row of the suite matches");
  return selected;
}

Json describe(const check::NamedWorkload& row) {
  const Workload& workload = row.workload;
  const Spec& spec = workload.spec;
  return {{"name", row.name},
          {"pass", check::pass_name(workload)},
          {"precision", to_string(workload.precision)},
          {"cell", to_string(spec.cell)},
          {"gates", spec.gates()},
          {"layers", spec.layers},
          {"directions", spec.directions()},
          {"steps", workload.steps},
          {"batch", workload.batch},
          {"input", spec.input},
          {"hidden", spec.hidden},
          {"projection", spec.projection}};
}

double geometric_mean(const std::vector<double>& values) {
  double sum = 0;
  for (const double value : values) sum += std::log(value);
  return std::exp(sum / static_cast<double>(values.size()));
}

void write_json(const std::string& path, const Json& value) {
  if (path.empty()) return;
  const std::string partial = path + ".partial";
  std::ofstream file(partial);
  file << value.dump(1, ' ', false, Json::error_handler_t::replace) << '\n';
  file.close();
  if (!file) throw Error("cannot write " + path);
  std::filesystem::rename(partial, path);
}

}  // namespace rondo::bench
