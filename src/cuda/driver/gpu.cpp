#include "cuda/driver/gpu.h"

#include <atomic>
#include <climits>
#include "base/views.h"
#include "cuda/kernels/tiled/geometry.h"

#include "base/fail.h"
#include "base/system.h"
#include "cuda/backend.h"
#include "cuda/driver/nvrtc/library.h"
#include "cuda/launch/sources.h"

namespace rondo::cuda {
namespace {

constexpr int kMaxDevices = 64;
constexpr int kOldestArchitecture = 75;
constexpr Status kOutOfMemory = 2;
constexpr int kRelaxedCapture = 2;

// These numbers are those of the driver's header.
enum DeviceAttribute {
  kMultiprocessors = 16,
  kL2Bytes = 38,
  kMajor = 75,
  kMinor = 76,
  kSharedBytesOfBlock = 97,
  kHasPools = 115,
};
enum FunctionAttribute {
  kStaticSharedBytes = 1,
  kMaxDynamicSharedBytes = 8,
  kAllowsLargeClusters = 14
};

int attribute(int device, DeviceAttribute which) {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, which, device), "reading a GPU's limits");
  return value;
}

int architecture_of(int device) {
  return attribute(device, kMajor) * 10 + attribute(device, kMinor);
}

// Where stand-ins note their kernels, by text.
thread_local std::map<std::string, KernelSource>* wanted_kernels = nullptr;

using Attributes = std::array<LaunchAttribute, 2>;

LaunchConfig config_of(const Launch& launch, Stream stream, Attributes& attributes) {
  if (launch.blocks > INT_MAX) fail("cuda: {} blocks are past a launch's limit", launch.blocks);
  const auto cluster = static_cast<unsigned>(launch.cluster);
  unsigned count = 0;
  if (launch.cooperative) attributes[count++] = {LaunchAttribute::kCooperative, {1}};
  if (cluster > 1) attributes[count++] = {LaunchAttribute::kClusterDimension, {cluster, 1, 1}};
  if (launch.starts_early) attributes[count++] = {LaunchAttribute::kOverlapsPrevious, {1}};
  return {{static_cast<unsigned>(launch.blocks), static_cast<unsigned>(launch.blocks_y), 1},
          {static_cast<unsigned>(launch.threads), 1, 1},
          static_cast<unsigned>(launch.shared_bytes),
          stream.handle,
          attributes.data(),
          count};
}

}  // namespace

int device_count() { return std::min(driver().devices, kMaxDevices); }

std::string why_unavailable(int device) {
  if (!driver().missing.empty()) return driver().missing;
  // The driver refuses every call in a child of a process that had started it.
  if (int count = 0; driver().cuDeviceGetCount(&count) != 0 && system::is_forked_child()) {
    return "CUDA was started before this process was forked; start processes with \"spawn\"";
  }
  if (device < 0 || device >= device_count()) {
    return fmt::format("there is no GPU {}; the driver has {}", device, device_count());
  }
  if (architecture_of(device) < kOldestArchitecture) {
    return fmt::format("GPU {} is sm_{}; rondo needs sm_{} or later", device,
                       architecture_of(device), kOldestArchitecture);
  }
  const Nvrtc& nvrtc = nvrtc_for(architecture_of(device));
  return nvrtc.missing.empty() ? blas().missing : nvrtc.missing;
}

DeviceInfo describe(int device) {
  std::array<char, 256> name{};
  size_t bytes = 0;
  check(driver().cuDeviceGetName(name.data(), name.size() - 1, device), "reading a GPU's name");
  check(driver().cuDeviceTotalMem(&bytes, device), "reading a GPU's memory size");
  return {Device::cuda(device), name.data(), fmt::format("sm_{}", architecture_of(device)),
          attribute(device, kMultiprocessors), static_cast<int64_t>(bytes)};
}

bool grants_tf32(const GpuLimits& limits) {
  static const bool forbidden = system::environment("NVIDIA_TF32_OVERRIDE") == "0";
  return limits.architecture >= 80 && !forbidden;
}

Gpu& Gpu::get(int index) {
  static std::array<std::atomic<Gpu*>, kMaxDevices> gpus{};
  static std::mutex mutex;
  if (index >= 0 && index < kMaxDevices && gpus[index] != nullptr) return *gpus[index];
  if (const std::string why = why_unavailable(index); !why.empty()) {
    fail("cuda:{} is unavailable: {}", index, why);
  }
  const std::lock_guard lock(mutex);
  if (gpus[index] == nullptr) gpus[index] = new Gpu(index);
  return *gpus[index];
}

Gpu& Gpu::stand_in(const std::string& name, const GpuLimits& limits) {
  static auto* made = new Memo<std::pair<std::string, GpuLimits>, Gpu*>;
  return **made->get({name, limits}, [&] { return new Gpu(name, limits); });
}

std::vector<KernelSource> Gpu::kernels_wanted_by(const std::function<void()>& work) {
  std::map<std::string, KernelSource> wanted;
  wanted_kernels = &wanted;
  const std::shared_ptr<void> forget(nullptr, [](void*) { wanted_kernels = nullptr; });
  work();
  std::vector<KernelSource> sources;
  sources.reserve(wanted.size());
  for (auto& [text, source] : wanted) sources.push_back(std::move(source));
  return sources;
}

Gpu::Gpu(std::string name, const GpuLimits& limits)
    : name_(std::move(name)),
      architecture_(fmt::format("sm_{}", limits.architecture)),
      limits_(limits) {}

Gpu::Gpu(int index) : index_(index) {
  const Driver& api = driver();
  const DeviceInfo info = describe(index);
  name_ = info.name;
  architecture_ = info.target;
  limits_ = {architecture_of(index), info.cores, attribute(index, kSharedBytesOfBlock),
             attribute(index, kL2Bytes)};
  check(api.cuDevicePrimaryCtxRetain(&context_, index), "opening the GPU");
  const SetUp set_up(*this);
  constexpr unsigned kPortableAndMapped = 3;
  check(
      api.cuMemHostAlloc(reinterpret_cast<void**>(&timeout_flag_), sizeof(int), kPortableAndMapped),
      "allocating pinned memory");
  *timeout_flag_ = 0;
  if (attribute(index, kHasPools) != 0) {
    // The pool keeps up to a sixteenth of the memory between calls.
    constexpr int kReleaseThreshold = 4;
    uint64_t kept_bytes = info.memory_bytes / 16;
    const PoolProperties properties{.device = index};
    check(api.cuMemPoolCreate(&pool_, &properties), "creating a memory pool");
    check(api.cuMemPoolSetAttribute(pool_, kReleaseThreshold, &kept_bytes), "setting up a pool");
  }
  if (limits_.architecture >= 90 && nvrtc_for(limits_.architecture).compiles_clusters()) {
    count_clusters();
    limits_.has_wgmma = limits_.architecture == 90;
  }
}

// Clusters cannot span the GPU's partitions, whose sizes only the driver knows.
void Gpu::count_clusters() {
  Handle probe = load(upload_source());
  for (int size = 2; size <= kMaxClusterBlocks; ++size) {
    Attributes attributes{};
    const LaunchConfig config = config_of(
        {.blocks = size, .threads = 32, .shared_bytes = limits_.shared_bytes, .cluster = size}, {},
        attributes);
    if (driver().cuOccupancyMaxActiveClusters(&limits_.clusters[size], probe, &config) != 0) {
      limits_.clusters[size] = 0;
    }
  }
}

Gpu::Scope::Scope(const Gpu& gpu) {
  if (gpu.is_stand_in()) fail("internal error: a stand-in for a GPU was asked to do work");
  Handle current = nullptr;
  driver().cuCtxGetCurrent(&current);
  if (current != gpu.context_) pushed_ = driver().cuCtxPushCurrent(gpu.context_) == 0;
}

Gpu::Scope::~Scope() {
  Handle popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
}

Gpu::SetUp::SetUp(const Gpu& gpu) : scope_(gpu), capture_mode_(kRelaxedCapture) {
  driver().cuThreadExchangeStreamCaptureMode(&capture_mode_);
}

Gpu::SetUp::~SetUp() { driver().cuThreadExchangeStreamCaptureMode(&capture_mode_); }

std::shared_ptr<void> Gpu::allocate(int64_t bytes, std::optional<Stream> stream) {
  const Driver& api = driver();
  const Scope scope(*this);
  if (pool_ == nullptr) stream.reset();
  void* memory = nullptr;
  const auto attempt = [&] {
    return stream ? api.cuMemAllocFromPoolAsync(&memory, bytes, pool_, stream->handle)
                  : api.cuMemAlloc(&memory, bytes);
  };
  Status status = attempt();
  if (status == kOutOfMemory && pool_ != nullptr) {
    api.cuMemPoolTrimTo(pool_, 0);
    status = attempt();
  }
  if (status == kOutOfMemory) {
    fail("out of GPU memory: {} bytes could not be allocated on cuda:{}", bytes, index_);
  }
  check(status, "allocating GPU memory");
  return {memory, [this, stream](void* freed) {
            const Scope free_scope(*this);
            stream ? driver().cuMemFreeAsync(freed, stream->handle) : driver().cuMemFree(freed);
          }};
}

void Gpu::zero(void* words, int64_t bytes, Stream stream) const {
  if (is_stand_in()) return;
  const Scope scope(*this);
  check(driver().cuMemsetD32Async(words, 0, bytes / 4, stream.handle), "clearing GPU memory");
}

bool Gpu::is_capturing(Stream stream) const {
  const Scope scope(*this);
  int status = 0;
  return driver().cuStreamIsCapturing(stream.handle, &status) == 0 && status != 0;
}

void Gpu::synchronize(Stream stream) const {
  const Scope scope(*this);
  check(driver().cuStreamSynchronize(stream.handle), "waiting for the GPU");
  raise_timeout();
}

Handle Gpu::load(const KernelSource& source) {
  if (is_stand_in()) {
    wanted_kernels->try_emplace(source.text(), source);
    return nullptr;
  }
  return *by_source_.get(source.text(), [&] {
    const Driver& api = driver();
    const Binary binary = compile_kernel(source, architecture_);
    const SetUp set_up(*this);
    Handle module = nullptr, function = nullptr;
    check(api.cuModuleLoadData(&module, binary.cubin.data()), "loading a kernel");
    check(api.cuModuleGetFunction(&function, module, source.name.c_str()), "finding a kernel");
    int static_bytes = 0;
    check(api.cuFuncGetAttribute(&static_bytes, kStaticSharedBytes, function), "reading a kernel");
    check(api.cuFuncSetAttribute(function, kMaxDynamicSharedBytes,
                                 limits_.shared_bytes - static_bytes),
          "giving a kernel shared memory");
    if (limits_.architecture >= 90) api.cuFuncSetAttribute(function, kAllowsLargeClusters, 1);
    return function;
  });
}

void Gpu::launch(Handle kernel, const Launch& launch, const void* arguments, Stream stream) const {
  if (is_stand_in()) return;
  const Scope scope(*this);
  Attributes attributes{};
  const LaunchConfig config = config_of(launch, stream, attributes);
  void* parameters[] = {const_cast<void*>(arguments)};
  check(driver().cuLaunchKernelEx(&config, kernel, parameters, nullptr), "launching a kernel");
}

TensorMap Gpu::map_panels(const View& view, const std::array<int64_t, 3>& shape, int rows) const {
  if (is_stand_in()) return {};
  // The engine rounds f32 to TF32 as it copies, where the tensor cores would cut it off.
  constexpr int kBytes = 0, kFloat16 = 6, kBfloat16 = 9, kTfloat32 = 11;
  constexpr int kNotInterleaved = 0, kSwizzle128 = 3, kFetchLines = 2, kFillZeros = 0;
  const DType dtype = dtype_of(view);
  const int type = dtype == DType::u8    ? kBytes
                   : dtype == DType::f32 ? kTfloat32
                   : dtype == DType::f16 ? kFloat16
                                         : kBfloat16;
  const auto [steps, batch, depth] = shape;
  const int64_t size = size_of(dtype);
  // An axis of one may have any stride, but the driver checks that too.
  const auto stride = [size](int64_t count, int64_t elements) {
    return static_cast<uint64_t>(count > 1 ? elements * size : kVectorBytes);
  };
  const uint64_t sizes[] = {static_cast<uint64_t>(depth), static_cast<uint64_t>(batch),
                            static_cast<uint64_t>(steps)};
  const uint64_t strides[] = {stride(batch, view.sequence), stride(steps, view.step)};
  const unsigned box[] = {static_cast<unsigned>(kPanelBytes / size), static_cast<unsigned>(rows),
                          1};
  const unsigned every[] = {1, 1, 1};
  const Scope scope(*this);
  TensorMap map;
  check(driver().cuTensorMapEncodeTiled(&map, type, 3, view.data, sizes, strides, box, every,
                                        kNotInterleaved, kSwizzle128, kFetchLines, kFillZeros),
        "describing a tensor to the copy engine");
  return map;
}

void Gpu::raise_timeout() const {
  if (is_stand_in()) return;
  const std::atomic_ref<int> flag(*timeout_flag_);
  if (flag.load(std::memory_order_relaxed) != 0 && flag.exchange(0) != 0) {
    fail("cuda: an earlier kernel gave up waiting for its peers, and its results are NaN");
  }
}

}  // namespace rondo::cuda
