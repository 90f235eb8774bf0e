// The toolbox on the CPU: gemm beside oneDNN and OpenBLAS, and Gaussian fill beside the standard's.
#include <cblas.h>
#include <fmt/format.h>
#include <omp.h>
#include <oneapi/dnnl/dnnl.h>

#include <cmath>
#include <random>
#include <set>
#include <thread>

#include "common/program.h"
#include "common/results.h"
#include "cpu/timing.h"
#include "rondo/ops.h"
#include "rondo/random.h"

namespace rondo::bench {
namespace {

struct Settings {
  std::vector<std::string> matches;
  std::vector<int> threads{1, 2};
  int rounds = 5;
  std::string json;
};

/// A projection is x * transposed(w), and a weight gradient transposed(d) * x.
struct Product {
  std::string name;
  bool gradient;
  int m, k, n;
  Tensor a{}, b{}, c{};
};

struct Contender {
  const char* name;
  void (*multiply)(const Product&, int threads);
};

constexpr std::array<Contender, 3> kContenders{{
    {"rondo",
     [](const Product& p, int threads) {
       gemm(p.a, p.b, p.c,
            {.transpose_a = p.gradient, .transpose_b = !p.gradient, .threads = threads});
     }},
    {"onednn",
     [](const Product& p, int /*threads*/) {
       dnnl_sgemm(p.gradient ? 'T' : 'N', p.gradient ? 'N' : 'T', p.m, p.n, p.k, 1,
                  p.a.data<float>(), p.a.size(1), p.b.data<float>(), p.b.size(1), 0,
                  p.c.data<float>(), p.n);
     }},
    {"openblas",
     [](const Product& p, int /*threads*/) {
       cblas_sgemm(CblasRowMajor, p.gradient ? CblasTrans : CblasNoTrans,
                   p.gradient ? CblasNoTrans : CblasTrans, p.m, p.n, p.k, 1, p.a.data<float>(),
                   p.gradient ? p.m : p.k, p.b.data<float>(), p.gradient ? p.n : p.k, 0,
                   p.c.data<float>(), p.n);
     }},
}};

std::vector<Product> suite_products(const Settings& settings) {
  std::vector<Product> products;
  std::set<std::tuple<bool, int64_t, int64_t, int64_t>> seen;
  Generator generator(1);
  const auto include = [&](const std::string& name, bool gradient, int64_t m, int64_t k,
                           int64_t n) {
    if (!seen.emplace(gradient, m, k, n).second) return;
    const Product& product = products.emplace_back(
        Product{name, gradient, static_cast<int>(m), static_cast<int>(k), static_cast<int>(n),
                Tensor::empty(gradient ? Dims{k, m} : Dims{m, k}),
                Tensor::empty(gradient ? Dims{k, n} : Dims{n, k}), Tensor::empty({m, n})});
    generator.uniform(product.a, -1, 1);
    generator.uniform(product.b, -1, 1);
  };
  for (const auto& [name, workload] :
       select_rows(check::read_suite(suite_path("cpu")), settings.matches)) {
    const Spec& spec = workload.spec;
    const int64_t rows = workload.steps * workload.batch;
    const int64_t gates = spec.gates() * spec.hidden;
    include(name + " projection", false, rows, spec.input, gates);
    if (!workload.train) continue;
    include(name + " dweight_ih", true, gates, rows, spec.input);
    include(name + " dweight_hh", true, gates, rows, spec.hidden);
  }
  return products;
}

bool contenders_agree(const Product& product, int threads) {
  std::vector<std::vector<float>> results;
  for (const Contender& contender : kContenders) {
    fill(product.c, NAN);
    contender.multiply(product, threads);
    results.push_back(product.c.to_vector<float>());
  }
  const double tolerance = 1e-4 * std::sqrt(product.k);
  return std::ranges::all_of(results, [&](const std::vector<float>& result) {
    return std::ranges::equal(result, results[0],
                              [&](float a, float b) { return std::abs(a - b) <= tolerance; });
  });
}

/// Microseconds, by product and then by contender.
std::vector<std::array<double, 3>> time_products(const std::vector<Product>& products, int threads,
                                                 int rounds) {
  std::vector<std::array<double, 3>> best_us(products.size(), {INFINITY, INFINITY, INFINITY});
  for (int round = 0; round < rounds; ++round) {
    for (size_t who = 0; who < kContenders.size(); ++who) {
      // The last contender's idle threads spin for a while.
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      for (size_t i = 0; i < products.size(); ++i) {
        const Work work = [&] { kContenders[who].multiply(products[i], threads); };
        best_us[i][who] = std::min(best_us[i][who], minimum_us(work, 0.02));
      }
    }
  }
  return best_us;
}

bool compare_products(const Settings& settings, Json& report) {
  const std::vector<Product> products = suite_products(settings);
  bool agree = true;
  for (const int threads : settings.threads) {
    omp_set_num_threads(threads);
    openblas_set_num_threads(threads);
    // This is also the warm-up, in which oneDNN generates its kernels.
    std::vector<bool> agreements;
    for (const Product& product : products)
      agreements.push_back(contenders_agree(product, threads));
    const auto times_us = time_products(products, threads, settings.rounds);
    fmt::print(
        "\ngemm on {} thread(s), GFLOP/s: rondo, oneDNN, OpenBLAS ({}), rondo over the best\n",
        threads, openblas_get_corename());
    std::vector<double> speedups;
    for (size_t i = 0; i < products.size(); ++i) {
      const Product& product = products[i];
      const std::string shape = fmt::format("{}x{}x{}", product.m, product.k, product.n);
      Json row{{"name", product.name}, {"shape", shape}, {"threads", threads}};
      fmt::print("{:<30} {:<16}", product.name, shape);
      for (size_t who = 0; who < kContenders.size(); ++who) {
        const double gflops = 2e-3 * product.m * product.k * product.n / times_us[i][who];
        row[std::string(kContenders[who].name) + "_gflops"] = gflops;
        fmt::print(" {:7.1f}", gflops);
      }
      speedups.push_back(std::min(times_us[i][1], times_us[i][2]) / times_us[i][0]);
      const bool same = agreements[i];
      agree = agree && same;
      fmt::print(" {:6.2f}{}\n", speedups.back(), same ? "" : "  DISAGREE");
      row["speedup"] = speedups.back();
      row["agree"] = same;
      report["rows"].push_back(row);
    }
    fmt::print("geometric mean {:.2f}\n", geometric_mean(speedups));
    report["gemm_speedup"][std::to_string(threads)] = geometric_mean(speedups);
  }
  return agree;
}

void compare_gaussian(const Settings& settings, Json& report) {
  constexpr int64_t kCount = 1 << 20;
  const Tensor values = Tensor::empty({kCount});
  Generator generator(1);
  std::mt19937 engine(1);
  std::normal_distribution<float> normal;
  set_threads(1);
  const std::vector<double> us = interleaved_us(
      {[&] { generator.gaussian(values); },
       [&] { std::generate_n(values.data<float>(), kCount, [&] { return normal(engine); }); }},
      settings.rounds, 0.05);
  fmt::print("\nGaussian fill on one thread, ns a value: rondo {:.2f}, standard {:.2f}, {:.1f}x\n",
             us[0] * 1e3 / kCount, us[1] * 1e3 / kCount, us[1] / us[0]);
  report["gaussian_speedup"] = us[1] / us[0];
}

}  // namespace
}  // namespace rondo::bench

int main(int argc, char** argv) {
  using namespace rondo::bench;
  Settings settings;
  Program program("Times gemm and Gaussian fill beside their peers.");
  program.option("--match", settings.matches, "Only rows whose \"NAME PASS\" holds one of these");
  program.option("--threads", settings.threads, "Default: 1,2");
  program.option("--rounds", settings.rounds, "Of which the least time counts");
  program.option("--json", settings.json, "Write the results here");
  return program.run(argc, argv, [&] {
    Json report{{"benchmark", "cpu_toolbox"}};
    const bool agree = compare_products(settings, report);
    compare_gaussian(settings, report);
    write_json(settings.json, report);
    return agree;
  });
}
