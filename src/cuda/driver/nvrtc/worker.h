// NVRTC in a process of its own.
//
// Threads of one process cannot keep many cores busy, because NVRTC holds a global lock for a part
// of each compilation. For a layer's kernel that part is a quarter in releases 12.4 to 13.0, and
// more than half in 12.0. A worker can also be stopped at any moment, which a thread cannot.
#pragma once

#include <optional>
#include <stop_token>

#include "base/os/child_program.h"
#include "cuda/driver/nvrtc/library.h"

namespace rondo::cuda {

// The process starts at the first compilation. It ends with this object, or with the thread that
// uses it.
class NvrtcWorker {
 public:
  // Returns nothing if the process could not start or has died, or once `stop` is requested.
  std::optional<NvrtcOutput> compile(const Nvrtc& library, NvrtcInput input,
                                     const std::stop_token& stop);

 private:
  std::unique_ptr<system::ChildProgram> program_;
  const Nvrtc* library_ = nullptr;  // The one that the program has loaded.
};

// The worker's executable file. The build generates this function.
std::string_view nvrtc_worker_image();

}  // namespace rondo::cuda
