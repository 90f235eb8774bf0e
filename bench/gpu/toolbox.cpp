// The bandwidth of the toolbox's GPU kernels, beside a plain copy's.
#include <fmt/format.h>

#include "common/program.h"
#include "common/results.h"
#include "gpu/timer.h"
#include "rondo/layout.h"
#include "rondo/ops.h"
#include "rondo/random.h"

namespace rondo::bench {
namespace {

constexpr int64_t kBytes = int64_t{256} << 20;
constexpr int64_t kRows = 8192;

Json measure(const Timer& timer, DType dtype) {
  const int64_t columns = kBytes / size_of(dtype) / kRows;
  const Stream stream = timer.stream();
  const Tensor from = Tensor::empty({kRows, columns}, dtype, Device::cuda());
  const Tensor to = Tensor::empty({kRows, columns}, dtype, Device::cuda());
  Generator generator(1);
  generator.uniform(from, -1, 1, stream);

  // Contiguous parts of different widths, which lie one after the other in `from`.
  std::vector<Tensor> parts;
  for (const Tensor& piece :
       split_by_sizes(from.reshape({-1}), {kRows * 1000, kRows * 3000, kRows * (columns - 4000)})) {
    parts.push_back(piece.reshape({kRows, -1}));
  }

  Json rows = Json::array();
  double copy_gb_s = 0;
  // `passes` counts what is read and what is written.
  const auto report = [&](const char* name, int passes, const std::function<void()>& work) {
    timer.once_us(work);
    const double gb_s = static_cast<double>(passes * kBytes) / timer.time(work).best_us() / 1e3;
    if (rows.empty()) copy_gb_s = gb_s;
    fmt::print("{:<20} {:<4} {:6.0f} GB/s {:5.2f} of a copy\n", name, to_string(dtype), gb_s,
               gb_s / copy_gb_s);
    rows.push_back({{"name", name},
                    {"type", to_string(dtype)},
                    {"gb_per_s", gb_s},
                    {"of_copy", gb_s / copy_gb_s}});
  };
  report("cudaMemcpyAsync", 2, [&] {
    require(cudaMemcpyAsync(to.data(), from.data(), kBytes, cudaMemcpyDeviceToDevice,
                            timer.cuda_stream()),
            "cudaMemcpyAsync");
  });
  report("uniform", 1, [&] { generator.uniform(to, -1, 1, stream); });
  report("gaussian", 1, [&] { generator.gaussian(to, 0, 1, stream); });
  report("transpose", 2, [&] { copy(from.transpose(), to.reshape({columns, kRows}), stream); });
  report("concatenate columns", 2, [&] { concatenate_into(parts, to, 1, stream); });
  const std::vector<Tensor> blocks = split_by_sizes(from, {1000, 3000, kRows - 4000});
  report("concatenate rows", 2, [&] { concatenate_into(blocks, to, 0, stream); });
  return rows;
}

}  // namespace
}  // namespace rondo::bench

int main(int argc, char** argv) {
  using namespace rondo::bench;
  std::string json;
  Program program("Times fills, transposition and concatenation of 256 MB on the GPU.");
  program.option("--json", json, "Write the results here");
  return program.run(argc, argv, [&] {
    const Timer timer(20);
    Json rows = Json::array();
    for (const rondo::DType dtype : {rondo::DType::f32, rondo::DType::f16}) {
      for (const Json& row : measure(timer, dtype)) rows.push_back(row);
    }
    write_json(json, {{"benchmark", "gpu_toolbox"}, {"rows", rows}});
    return true;
  });
}
