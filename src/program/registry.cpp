// Keeps one cell type for each distinct program. Plans and kernels refer to it by its address.
#include <fmt/format.h>

#include <mutex>

#include "base/hash.h"
#include "program/source.h"

namespace rondo::program {

const cells::CellType& cell_type_of(Graph graph) {
  struct Kept {
    Compiled compiled;
    cells::CellType type{};
  };
  static std::mutex mutex;
  static auto* const types = new std::map<std::pair<std::string, std::vector<int>>, Kept>;

  Compiled compiled = lower_to_contract(std::move(graph));
  const std::string members = members_source(compiled);
  compiled.name = fmt::format("Own{:016x}", hash_of(members));
  compiled.source =
      fmt::format("namespace rondo::cells {{\nstruct {} {{\n{}}};\n}}\n", compiled.name, members);
  const std::lock_guard lock(mutex);
  const auto [found, is_new] = types->try_emplace({members, compiled.state_places}, Kept{compiled});
  Kept& kept = found->second;
  if (is_new) {
    kept.type = {kept.compiled.name.c_str(), kNone, kept.compiled.declaration, &kept.compiled};
  }
  return kept.type;
}

}  // namespace rondo::program
