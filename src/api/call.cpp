#include "api/call.h"

#include "cpu/backend.h"
#include "cpu/threads.h"
#include "cuda/backend.h"

namespace rondo {

Backend& backend_for(Device device) {
  return device.is_cuda() ? cuda::backend(device.index) : cpu::backend();
}

Call make_call(Device device, Stream stream, int threads, bool tf32) {
  if (threads < 0) fail("threads is {}; it must be positive, or 0 for the default", threads);
  return {.backend = backend_for(device),
          .device = device,
          .stream = stream,
          .threads = device.is_cuda() ? 1 : cpu::usable_threads(threads),
          .tf32 = tf32};
}

Tensor take_workspace(const Call& call, const WorkspaceAllocator& allocator) {
  const int64_t bytes = call.arena.needed_bytes();
  if (bytes == 0) return {};
  if (!allocator) return Tensor::empty({bytes}, DType::u8, call.device, call.stream);
  Tensor workspace = allocator(bytes);
  if (!workspace || workspace.device() != call.device || !workspace.is_contiguous() ||
      workspace.bytes() < bytes) {
    fail("workspace: the allocator gave {} bytes on {}; the call needs {} contiguous bytes on {}",
         workspace.bytes(), to_string(workspace.device()), bytes, to_string(call.device));
  }
  return workspace;
}

void execute(const Map& map, Stream stream) {
  if (map.out.elements() == 0) return;
  // Small operations run on one thread whatever the setting, and need not ask for it.
  Call call = make_call(map.out.device(), stream, map.out.elements() < (1 << 16) ? 1 : 0);
  call.arena = Arena(nullptr, 0);
  call.backend.map(call, map);
}

}  // namespace rondo
