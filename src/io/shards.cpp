#include "io/shards.h"

#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "base/fail.h"
#include "base/path.h"
#include "base/text.h"
#include "io/bytes/file_limits.h"

namespace rondo::io {
namespace {

namespace fs = std::filesystem;

/// The names of the tensors in each shard, by its file name.
using Index = std::map<std::string, std::set<std::string>>;

Index read_index(const Source& source) {
  using Event = nlohmann::json::parse_event_t;
  Index index;
  std::string section;
  std::string tensor;
  int64_t keys = 0;
  // It keeps nothing below the second level, so that a small file cannot take much memory.
  const auto visit = [&](int depth, Event event, nlohmann::json& value) {
    if (event == Event::key) {
      if (++keys > kMaxSafetensorsEntries) {
        fail("the index is past the limit of {} entries", kMaxSafetensorsEntries);
      }
      (depth == 1 ? section : tensor) = value.get<std::string>();
      return section == "weight_map";
    }
    if (depth < 2 || section != "weight_map") return depth < 2 && event != Event::array_start;
    if (!value.is_string()) fail("the index gives no file name for tensor {}", quote(tensor));
    index[value.get<std::string>()].insert(tensor);
    return true;
  };
  if (nlohmann::json::parse(source.text(0, source.size()), visit, false).is_discarded()) {
    fail("the index is not valid JSON");
  }
  return index;
}

Safetensors open_shards(const Index& index, const std::string& index_path) {
  Safetensors all;
  for (const auto& [file, names] : index) {
    std::string absence = "which lacks it";
    std::optional<Safetensors> shard;
    try {
      shard.emplace(open_beside(index_path, file));
    } catch (const Error& error) {
      absence = fmt::format("which is unusable: {}", error.what());
    }
    for (const std::string& name : names) {
      if (shard && shard->entries().contains(name)) continue;
      all.add_absent(name, fmt::format("belongs in the shard {}, {}", quote(file), absence));
    }
    if (shard) all.merge(std::move(*shard));
  }
  return all;
}

/// Whether the name has a part such as "00001-of-00002", with more than one file in all.
bool is_numbered_as_shard(std::string_view name) {
  constexpr std::string_view kOf = "-of-";
  constexpr std::string_view kDigits = "0123456789";
  const size_t at = name.rfind(kOf);
  if (at == std::string_view::npos || at == 0 || name.find_last_of(kDigits, at) != at - 1) {
    return false;
  }
  std::string_view total = name.substr(at + kOf.size());
  total = total.substr(0, total.find_first_not_of(kDigits));
  while (total.starts_with('0')) total.remove_prefix(1);
  return !total.empty() && total != "1";
}

/// The files that may be the index of a shard. Only a numbered one is worth a search of the folder.
std::set<fs::path> possible_indices(const fs::path& shard, bool numbered) {
  const fs::path folder = fs::absolute(shard).parent_path();
  std::set<fs::path> paths{folder / "model.safetensors.index.json"};
  if (!numbered) return paths;
  std::error_code unlisted;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, unlisted)) {
    const std::string name = entry.path().filename().string();
    if (name.ends_with(".json") && name.find(".index.") != std::string::npos) {
      paths.insert(entry.path());
    }
  }
  return paths;
}

}  // namespace

bool looks_like_index(const Source& source) {
  // safetensors may start with this brace too, as the low byte of a length whose high bytes are 0.
  const std::string start = source.text(0, 8);
  if (!start.starts_with('{') || start.ends_with('\0')) return false;
  return source.size() <= kMaxSafetensorsHeaderBytes &&
         source.text(0, source.size()).find("\"weight_map\"") != std::string::npos;
}

Safetensors open_checkpoint(const Source& source) {
  if (looks_like_index(source)) {
    if (source.path().empty())
      fail("it is the index of a checkpoint's shards; load it by its path");
    return open_shards(read_index(source), source.path());
  }
  Safetensors file(source);
  if (source.path().empty()) return file;
  const std::string name = path_of(source.path()).filename().string();
  const bool numbered = is_numbered_as_shard(name);
  for (const fs::path& path : possible_indices(path_of(source.path()), numbered)) {
    Index index;
    try {
      if (const Source beside(path.string()); looks_like_index(beside)) index = read_index(beside);
    } catch (const Error&) {
      continue;  // An index that is absent or damaged lists nothing.
    }
    if (index.contains(name)) return open_shards(index, path.string());
  }
  if (numbered) {
    fail(
        "it is one shard of a checkpoint, so its layers may go on in the others, and no sound "
        "*.index.json beside it lists it. Fetch the index, or rename the file if it is whole");
  }
  return file;
}

}  // namespace rondo::io
