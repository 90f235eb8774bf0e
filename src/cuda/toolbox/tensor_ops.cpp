#include "cuda/toolbox/tensor_ops.h"

#include <cstring>
#include <numeric>

#include "base/views.h"
#include "cuda/kernels/arguments.h"
#include "cuda/launch/sources.h"
#include "stack/scratch.h"

namespace rondo::cuda {
namespace {

// The fields are those of the kernel's `Config`; the types are `DType`s, or -1 for none.
struct MapKernel {
  int op = 0, out = 0, a = -1, b = -1;
  int rank = 1, width = 1;
  bool whole_a = false, whole_b = false, long_count = false, transposes = false;

  Gpu::KernelKey key() const {
    return {kMapFamily, op, out, a, b, rank, width, whole_a, whole_b, long_count, transposes};
  }

  KernelSource source() const {
    const auto name = [](int type) {
      return type < 0 ? "Absent" : type_name(static_cast<DType>(type));
    };
    const bool wide = out > kBf16 || a == kF64 || b == kF64;
    return {transposes ? "rondo_transpose" : "rondo_map",
            "toolbox/map.cuh",
            transposes ? "transpose_tiles" : "map_runs",
            "MapArguments",
            fmt::format("  static constexpr MapOp kOp = MapOp({});\n"
                        "  using Out = {};\n  using A = {};\n  using B = {};\n"
                        "  using Compute = {};\n  using Count = unsigned {};\n"
                        "  static constexpr int kRank = {}, kWidth = {};\n"
                        "  static constexpr bool kWholeA = {}, kWholeB = {};\n",
                        op, name(out), name(a), name(b), wide ? "double" : "float",
                        long_count ? "long long" : "int", rank, width, whole_a, whole_b),
            kMapThreads};
  }
};

void swap_axes(std::span<Tensor> tensors, int first, int second) {
  for (Tensor& tensor : tensors) {
    if (tensor) tensor = tensor.transpose(first, second);
  }
}

// Puts the axes in the order of the output's memory.
void sort_axes(std::span<Tensor> tensors) {
  for (int end = tensors[0].rank(); end > 1; --end) {
    for (int axis = 1; axis < end; ++axis) {
      if (std::abs(tensors[0].stride(axis - 1)) < std::abs(tensors[0].stride(axis))) {
        swap_axes(tensors, axis - 1, axis);
      }
    }
  }
}

// If a copy is worth turning through tiles, moves the input's contiguous axis next to last.
bool prepare_transpose(std::span<Tensor> tensors) {
  constexpr int64_t kShortest = 16;
  const Tensor &out = tensors[0], &a = tensors[1];
  if (out.stride(-1) != 1 || a.stride(-1) == 1 || out.size(-1) < kShortest) return false;
  for (int axis = 0; axis + 1 < a.rank(); ++axis) {
    if (a.stride(axis) != 1 || a.size(axis) < kShortest) continue;
    swap_axes(tensors, axis, a.rank() - 2);
    return true;
  }
  return false;
}

MapOperand operand_of(const Tensor& tensor) {
  MapOperand operand{tensor.data()};
  std::ranges::copy(tensor.strides(), operand.strides);
  return operand;
}

// Short kernels are mostly their launch, which can overlap the kernel ahead.
Launch short_launch(const Gpu& gpu, int64_t blocks, int blocks_y = 1) {
  return {.blocks = blocks,
          .blocks_y = blocks_y,
          .threads = kMapThreads,
          .starts_early = may_start_early(gpu.limits())};
}

// The columns that a thread sums.
int width_of(const PartSum& sum) {
  const bool has_vectors = sum.out.size(0) > 1 && sum.out.size(1) % 4 == 0 &&
                           has_aligned_runs(sum.in, 4) && has_aligned_runs(sum.out, 4);
  return has_vectors ? 4 : 1;
}

Gpu::KernelKey key_of(const PartSum& sum) {
  return {kSumFamily, static_cast<int>(sum.in.dtype()), static_cast<int>(sum.out.dtype()),
          width_of(sum)};
}

// Tied parameters add to the same gradient, and must take turns.
bool can_join(std::span<const PartSum> sums, const PartSum& next) {
  return sums.size() < kMostJoinedSums && key_of(sums[0]) == key_of(next) &&
         std::ranges::none_of(sums, [&](const PartSum& sum) { return overlap(sum.out, next.out); });
}

void launch_sums(Call& call, std::span<const PartSum> sums) {
  Gpu& gpu = gpu_of(call);
  const int width = width_of(sums[0]);
  SumArguments arguments;
  int count = 0;
  int64_t blocks = 0;
  for (const auto& [in, out, kept] : sums) {
    const int64_t enough =
        in.stride(0) == 1 ? INT64_MAX : int64_t{512} * gpu.limits().multiprocessors;
    const int64_t items = out.elements() / width;
    int sharers = 1;
    while (sharers < 32 && 8 * sharers <= in.size(0) && items * sharers < enough) sharers *= 2;
    arguments.sums[count++] = {view_of(in),
                               view_of(out),
                               in.size(0),
                               out.size(0),
                               out.size(1),
                               sharers,
                               static_cast<float>(kept)};
    blocks = std::max(blocks, ceil_div(items, kMapThreads / sharers));
  }
  gpu.launch(gpu.kernel(key_of(sums[0]),
                        [&] { return sum_source(sums[0].in.dtype(), sums[0].out.dtype(), width); }),
             short_launch(gpu, blocks, count), &arguments, call.stream);
}

}  // namespace

bool has_aligned_runs(const Tensor& tensor, int64_t width) {
  if (!tensor || (tensor.stride(-1) != 1 && tensor.size(-1) > 1)) return false;
  const int64_t element = size_of(tensor.dtype()), bytes = std::min<int64_t>(16, width * element);
  auto bits = reinterpret_cast<int64_t>(tensor.data());
  for (int axis = 0; axis + 1 < tensor.rank(); ++axis) {
    if (tensor.size(axis) > 1) bits |= tensor.stride(axis) * element;
  }
  return (bits & (bytes - 1)) == 0;
}

bool has_aligned_rows(const Tensor& tensor) { return has_aligned_runs(tensor, 16); }

Tensor aligned_rows(Call& call, const Tensor& tensor) {
  const bool repeats = (tensor.size(0) > 1 && tensor.stride(0) == 0) ||
                       (tensor.size(-2) > 1 && tensor.stride(-2) <= 0);
  if (has_aligned_rows(tensor) && !repeats) return tensor;
  Tensor rows = take_rows(call, tensor.shape(), tensor.dtype());
  map(call, {.out = rows, .a = tensor});
  return rows;
}

void map(Call& call, const Map& map) {
  if (call.arena.measuring() || map.out.elements() == 0) return;
  std::array<Tensor, 3> tensors{map.out, map.a, map.b};
  const auto& [out, a, b] = tensors;
  const bool pads = a && a.shape() != out.shape(), random = draws_random(map.op);
  if (!random) sort_axes(tensors);
  if (!pads) merge_axes(tensors);

  const auto type_of = [](const Tensor& tensor) {
    return tensor ? static_cast<int>(tensor.dtype()) : -1;
  };
  MapKernel kernel{static_cast<int>(map.op), type_of(out), type_of(a), type_of(b), out.rank()};
  kernel.transposes = map.op == MapOp::copy && !pads && prepare_transpose(tensors);
  const int64_t size = out.size(-1), rows = out.elements() / size;
  MapArguments arguments{operand_of(out), operand_of(a), operand_of(b)};
  std::ranges::copy(out.shape(), arguments.sizes);
  std::ranges::copy((a ? a : out).shape(), arguments.a_sizes);
  arguments.p = map.p;
  arguments.q = map.q;
  arguments.r = map.r;
  arguments.random = map.random;
  int64_t blocks = 0;
  if (kernel.transposes) {
    blocks = rows / out.size(-2) * ceil_div(out.size(-2), kTransposeTile) *
             ceil_div(size, kTransposeTile);
  } else {
    // Rows of 16-bit values that allow no runs of eight often allow runs of four.
    const auto allows = [&tensors](int run) {
      return has_aligned_runs(tensors[0], run) &&
             (!tensors[1] || has_aligned_runs(tensors[1], run));
    };
    const int width = size_of(out.dtype()) <= 2 && (allows(8) || !allows(4)) ? 8 : 4;
    const bool whole_blocks =
        !random || (map.random.offset % 4 == 0 && (rows == 1 || size % 4 == 0));
    if (size >= width && whole_blocks && has_aligned_runs(out, width)) {
      kernel.width = width;
      kernel.whole_a = has_aligned_runs(a, width);
      kernel.whole_b = has_aligned_runs(b, width);
    }
    arguments.items = rows * ceil_div(size, kernel.width);
    kernel.long_count = arguments.items >= (int64_t{1} << 31);
    blocks = ceil_div(arguments.items, kMapThreads);
  }
  Gpu& gpu = gpu_of(call);
  gpu.launch(gpu.kernel(kernel.key(), [&] { return kernel.source(); }), short_launch(gpu, blocks),
             &arguments, call.stream);
}

void sum_parts(Call& call, std::span<const PartSum> sums) {
  while (!call.arena.measuring() && !sums.empty()) {
    size_t count = 1;
    while (count < sums.size() && can_join(sums.first(count), sums[count])) ++count;
    launch_sums(call, sums.first(count));
    sums = sums.subspan(count);
  }
}

void make_flags(Call& call, const FlagSources& sources, const Tensor& flags) {
  if (call.arena.measuring()) return;
  const FlagArguments arguments{sources, flags.data<uint8_t>(), flags.size(0), flags.size(1)};
  Gpu& gpu = gpu_of(call);
  gpu.launch(gpu.kernel({kFlagsFamily}, flags_source),
             {.blocks = ceil_div(flags.elements(), kMapThreads), .threads = kMapThreads},
             &arguments, call.stream);
}

void upload(const Call& call, const void* host, void* device, int64_t bytes) {
  constexpr int64_t kMostByKernel = 32 * UploadArguments::kBytes;
  if (call.arena.measuring()) return;
  Gpu& gpu = gpu_of(call);
  if (bytes > kMostByKernel && !gpu.is_capturing(call.stream)) {
    const Gpu::Scope scope(gpu);
    check(driver().cuMemcpyAsync(device, host, bytes, call.stream.handle), "copying to the GPU");
    gpu.synchronize(call.stream);  // Pinned memory would still be in use.
    return;
  }
  UploadArguments arguments;
  for (int64_t done = 0; done < bytes; done += UploadArguments::kBytes) {
    arguments.to = static_cast<char*>(device) + done;
    arguments.bytes = static_cast<int>(std::min<int64_t>(UploadArguments::kBytes, bytes - done));
    std::memcpy(arguments.payload, static_cast<const char*>(host) + done, arguments.bytes);
    gpu.launch(gpu.kernel({kUploadFamily}, upload_source), {.threads = kMapThreads}, &arguments,
               call.stream);
  }
}

}  // namespace rondo::cuda
