#include "cuda_wheels.h"

#include <glob.h>

#include <cstdlib>
#include <filesystem>

#include "base/path.h"
#include "base/system.h"

namespace rondo::cli {

std::vector<std::string> cuda_wheel_folders() {
  std::vector<std::string> environments{
      path_of(system::program_path()).parent_path().parent_path()};
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const char* folder = std::getenv(variable)) environments.emplace_back(folder);
  }
  std::vector<std::string> folders;
  for (const std::string& environment : environments) {
    std::string pattern;
    for (const char letter : environment) {
      if (std::string_view("*?[]{}\\").find(letter) != std::string_view::npos) pattern += '\\';
      pattern += letter;
    }
    // CUDA 13's wheels share one folder, and CUDA 12's have one each.
    pattern += "/lib/python3*/{site,dist}-packages/nvidia/{cu[0-9]*,cuda_nvrtc,cublas}/lib";
    glob_t found{};
    if (glob(pattern.c_str(), GLOB_BRACE, nullptr, &found) == 0) {
      folders.insert(folders.end(), found.gl_pathv, found.gl_pathv + found.gl_pathc);
    }
    globfree(&found);
  }
  return folders;
}

}  // namespace rondo::cli
