// What rondo keeps on disk: compiled kernels, and the plans that `tune` chose.
#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <future>

#include "cuda/driver/compilation.h"
#include "cuda/launch/sources.h"
#include "cuda/plan/tuning_file.h"
#include "support/file_support.h"

namespace rondo::test {
namespace {

namespace fs = std::filesystem;
using cuda::Tunings;

class InScratchCache : public ::testing::Test {
 protected:
  InScratchCache() { use_folder("cache"); }
  ~InScratchCache() override { setenv("RONDO_CACHE_DIR", before_.c_str(), 1); }

  static void use_folder(const char* folder) {
    setenv("RONDO_CACHE_DIR", fs::absolute(folder).c_str(), 1);
  }

 private:
  std::string before_ = cache_folder();
  ScratchFolder scratch_;
};

// Runs `work(i)` in `count` processes at once, and counts those in which it returned true.
int count_successes(int count, const std::function<bool(int)>& work) {
  std::vector<pid_t> children;
  for (int i = 0; i < count; ++i) {
    children.push_back(fork());
    if (children.back() != 0) continue;
    bool succeeded = false;
    error_of([&] { succeeded = work(i); });
    _exit(succeeded ? 0 : 1);
  }
  return static_cast<int>(std::ranges::count_if(children, [](pid_t child) {
    int status = 1;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
  }));
}

class KernelCache : public InScratchCache {
 protected:
  void SetUp() override {
    if (const std::string& why = cuda::nvrtc_for(80).missing; !why.empty()) GTEST_SKIP() << why;
  }

  static cuda::Binary compiled(const cuda::KernelSource& source = cuda::upload_source(),
                               const char* architecture = "sm_80") {
    return cuda::compile_kernel(source, architecture);
  }
  static bool was_cached(const cuda::Binary& binary) { return binary.report.compile_seconds == 0; }
  static std::vector<fs::path> entries() { return {fs::directory_iterator("cache/kernels"), {}}; }
};

TEST_F(KernelCache, ASecondCompileIsCached) {
  const Workload workload{.spec = {.cell = Cell::rnn_tanh, .input = 8, .hidden = 8}, .steps = 9};
  const auto fill = [&] {
    return compile(std::span(&workload, 1), {.architecture = "sm_80", .threads = 2});
  };
  const std::vector<CompiledKernel> first = fill(), second = fill();
  ASSERT_GT(first.size(), 1);
  ASSERT_EQ(second.size(), first.size());
  EXPECT_EQ(entries().size(), first.size());
  for (size_t i = 0; i < first.size(); ++i) {
    EXPECT_GT(first[i].compile_seconds, 0);
    EXPECT_EQ(second[i].compile_seconds, 0);
    EXPECT_EQ(second[i].name, first[i].name);
    EXPECT_GT(first[i].registers, 0);
    EXPECT_EQ(second[i].registers, first[i].registers);
  }
}

TEST_F(KernelCache, EachConfigurationAndArchitectureHasItsEntry) {
  const cuda::KernelSource wide = cuda::sum_source(DType::f32, DType::f32, 1);
  const std::string cubin = compiled(wide).cubin;
  EXPECT_TRUE(compiled(cuda::sum_source(DType::f32, DType::f16, 1)).cubin != cubin);
  EXPECT_TRUE(compiled(wide, "sm_90").cubin != cubin);
  EXPECT_EQ(entries().size(), 3);
  EXPECT_TRUE(compiled(wide).cubin == cubin);
}

TEST_F(KernelCache, ADamagedEntryCostsOneCompilation) {
  compiled(cuda::flags_source());
  const std::string of_another_kernel = contents_of(entries().at(0));
  fs::remove_all("cache");
  const std::string cubin = compiled().cubin, path = entries().at(0), whole = contents_of(path);
  const auto flipped = [&](size_t at) {
    std::string bytes = whole;
    bytes[at] ^= 1;
    return bytes;
  };
  const std::map<std::string, std::string> damaged{
      {"empty", ""},
      {"truncated", whole.substr(0, whole.size() / 2)},
      {"lengthened", whole + "\n"},
      {"zeros", std::string(whole.size(), '\0')},
      {"a bit of the key", flipped(5)},
      {"a bit of the code", flipped(whole.size() - 99)},
      {"another kernel's", of_another_kernel}};
  for (const auto& [name, bytes] : damaged) {
    SCOPED_TRACE(name);
    write_file(path, bytes);
    const cuda::Binary again = compiled(), mended = compiled();
    EXPECT_FALSE(was_cached(again));
    EXPECT_TRUE(was_cached(mended));
    EXPECT_TRUE(again.cubin == cubin && mended.cubin == cubin);
  }
}

// Permissions do not bind the superuser, so something else stands in the way.
TEST_F(KernelCache, AnUnwritableCacheCostsACompilationEachTime) {
  const std::string cubin = compiled().cubin, path = entries().at(0);
  fs::remove(path);
  write_file(path + "/kept", "");
  write_file("file", "kept");
  for (const char* folder : {"cache", "file"}) {
    use_folder(folder);
    const cuda::CompileJob jobs[] = {{cuda::upload_source(), "sm_80"},
                                     {cuda::flags_source(), "sm_80"}};
    EXPECT_GT(cuda::compile_kernels(jobs, 2).at(0).registers, 0) << folder;
    const cuda::Binary again = compiled();
    EXPECT_TRUE(!was_cached(again) && again.cubin == cubin) << folder;
  }
  EXPECT_EQ(entries().size(), 2) << "a temporary file was left";
  EXPECT_EQ(contents_of("file"), "kept");
}

TEST_F(KernelCache, ProcessesAndThreadsMayFillOneEntryAtOnce) {
  const std::string cubin = compiled().cubin;
  const auto gets_the_kernel = [&](int /*index*/) { return compiled().cubin == cubin; };
  fs::remove_all("cache");
  EXPECT_EQ(count_successes(4, gets_the_kernel), 4);
  EXPECT_EQ(entries().size(), 1);
  EXPECT_TRUE(was_cached(compiled()));

  fs::remove_all("cache");
  std::array<std::future<bool>, 4> threads;
  for (auto& thread : threads) thread = std::async(std::launch::async, gets_the_kernel, 0);
  for (auto& thread : threads) EXPECT_TRUE(thread.get());
  EXPECT_EQ(entries().size(), 1);
  EXPECT_TRUE(was_cached(compiled()) && gets_the_kernel(0));
}

TEST_F(KernelCache, TheEntriesUnusedForLongestMakeRoom) {
  const auto entry_of = [](const cuda::KernelSource& source) {
    compiled(source);
    return cuda::Compilation(source, "sm_80").entry().path();
  };
  const std::string used = entry_of(cuda::upload_source()), unused = entry_of(cuda::flags_source());
  const std::string large = write_file("cache/kernels/rondo_large-sm_80-0123456789abcdef", "");
  const std::string foreign = write_file("cache/kernels/mine.cu", std::string(2 << 20, 'x'));
  fs::resize_file(large, (1 << 20) - fs::file_size(used));
  int hours = 0;
  for (const std::string& path : {large, unused, used, foreign}) {
    fs::last_write_time(path, fs::file_time_type::clock::now() - std::chrono::hours(++hours));
  }
  EXPECT_TRUE(was_cached(compiled()));

  setenv("RONDO_CACHE_MAX_MB", "1", 1);
  cuda::trim_kernel_cache();
  EXPECT_TRUE(fs::exists(used) && fs::exists(large) && !fs::exists(unused));
  compiled(cuda::flags_source());
  EXPECT_TRUE(fs::exists(used) && !fs::exists(large) && fs::exists(unused));
  EXPECT_TRUE(fs::exists(foreign));

  setenv("RONDO_CACHE_MAX_MB", "1GB", 1);
  RONDO_EXPECT_ERROR(cuda::trim_kernel_cache(), "RONDO_CACHE_MAX_MB is \"1GB\"");
  unsetenv("RONDO_CACHE_MAX_MB");
}

bool has_child_processes() { return waitpid(-1, nullptr, WNOHANG) >= 0; }

TEST_F(KernelCache, AWorkerGivesTheSameCodeAsThisProcess) {
  const cuda::Compilation compilation(cuda::upload_source(), "sm_80");
  {
    cuda::NvrtcWorker worker;
    std::stop_source stop;
    const std::optional<cuda::Binary> binary = compilation.run_in(worker, stop.get_token());
    ASSERT_TRUE(binary && has_child_processes());
    EXPECT_TRUE(binary->cubin == compilation.run_in_this_process().cubin);
    stop.request_stop();
    EXPECT_FALSE(compilation.run_in(worker, stop.get_token()));
    EXPECT_TRUE(compilation.run_in(worker, {})) << "a new process takes over";
  }
  EXPECT_FALSE(has_child_processes());
}

TEST_F(KernelCache, CompilingInParallelDoesNotFork) {
  static int forks = 0;
  pthread_atfork([] { ++forks; }, nullptr, nullptr);
  const cuda::CompileJob jobs[] = {{cuda::upload_source(), "sm_80"},
                                   {cuda::flags_source(), "sm_80"}};
  cuda::compile_kernels(jobs, 2);
  EXPECT_EQ(entries().size(), 2);
  EXPECT_EQ(forks, 0);
  EXPECT_FALSE(has_child_processes());
}

TEST_F(KernelCache, AWorkersErrorIsReported) {
  cuda::KernelSource broken = cuda::upload_source();
  broken.config = "no_such_type member;";
  const cuda::CompileJob jobs[] = {{broken, "sm_80"}, {cuda::flags_source(), "sm_80"}};
  RONDO_EXPECT_ERROR(cuda::compile_kernels(jobs, 2), "no_such_type");
  EXPECT_FALSE(has_child_processes());
}

class TuningFile : public InScratchCache {
 protected:
  static constexpr const char* kPath = "cache/tuning.json";
};

TEST_F(TuningFile, KeepsOtherEntriesAndReplacesItsOwn) {
  EXPECT_EQ(cuda::read_tunings(kPath), Tunings());
  cuda::store_tunings(kPath, {{"a \"card\"\\\né", "first"}, {"b", "old"}});
  cuda::store_tunings(kPath, {{"b", "new"}, {"c", "third"}});
  EXPECT_EQ(cuda::read_tunings(kPath),
            (Tunings{{"a \"card\"\\\né", "first"}, {"b", "new"}, {"c", "third"}}));
}

// Users have such files: this text must never change.
TEST_F(TuningFile, VersionOneOpensWhole) {
  write_file(kPath, R"({
 "format": "rondo-tuning",
 "plans": {
  "NVIDIA H100 80GB HBM3 sm_90x132: Gru f32 backward input=60 hidden=128 state=128 layers=2 directions=2 batch=8 steps=64 widest=256 masked": "cluster fma blocks=4 tile=1 warps=8 splits=1",
  "NVIDIA H100 80GB HBM3 sm_90x132: Lstm f16 infer input=256 hidden=256 state=256 layers=1 directions=1 batch=32 steps=128": "cluster mma blocks=8 tile=4 warps=8 splits=1 folded"
 },
 "version": 1
}
)");
  const std::string card = "NVIDIA H100 80GB HBM3 sm_90x132: ";
  const Tunings expected{
      {card + "Gru f32 backward input=60 hidden=128 state=128 layers=2 directions=2 batch=8 "
              "steps=64 widest=256 masked",
       "cluster fma blocks=4 tile=1 warps=8 splits=1"},
      {card + "Lstm f16 infer input=256 hidden=256 state=256 layers=1 directions=1 batch=32 "
              "steps=128",
       "cluster mma blocks=8 tile=4 warps=8 splits=1 folded"}};
  EXPECT_EQ(cuda::read_tunings(kPath), expected);
}

TEST_F(TuningFile, ALaterVersionIsNeitherReadNorOverwritten) {
  const std::string later = R"({"format": "rondo-tuning", "version": 2, "plans": {"a": "b"}})";
  write_file(kPath, later);
  EXPECT_EQ(cuda::read_tunings(kPath), Tunings());
  RONDO_EXPECT_ERROR(cuda::store_tunings(kPath, {{"c", "d"}}), "later release");
  EXPECT_EQ(contents_of(kPath), later);
}

TEST_F(TuningFile, ADamagedFileCountsAsEmpty) {
  const Tunings tunings{{"a", "b"}};
  const std::string whole = cuda::format_tunings(tunings);
  for (const std::string& damaged :
       {std::string(), whole.substr(0, whole.size() / 2), std::string(5000, '['),
        std::string(R"({"format": "rondo-tuning", "version": 1, "plans": {"c": 3}})")}) {
    write_file(kPath, damaged);
    RONDO_EXPECT_ERROR(cuda::parse_tunings(damaged), "tuning file: ");
    EXPECT_EQ(cuda::read_tunings(kPath), Tunings());
    cuda::store_tunings(kPath, tunings);
    EXPECT_EQ(cuda::read_tunings(kPath), tunings);
  }
}

TEST_F(TuningFile, AnUnwritableFolderIsAnError) {
  write_file("cache", "a file");
  RONDO_EXPECT_ERROR(cuda::store_tunings(kPath, {{"a", "b"}}), "could not be written");
}

TEST_F(TuningFile, ProcessesThatStoreAtOnceLoseNothing) {
  const auto store_ten = [](int process) {
    for (int i = 0; i < 10; ++i) {
      cuda::store_tunings(kPath, {{fmt::format("{} {}", process, i), "plan"}});
    }
    return true;
  };
  EXPECT_EQ(count_successes(4, store_ten), 4);
  EXPECT_EQ(cuda::read_tunings(kPath).size(), 40);
}

TEST_F(TuningFile, TheWinnerLeadsThePlans) {
  if (const std::string why = why_unavailable(Device::cuda()); !why.empty()) GTEST_SKIP() << why;
  const Workload workload{
      .spec = {.input = 32, .hidden = 64}, .steps = 32, .batch = 4, .device = Device::cuda()};
  const auto name = [](const Plan& plan) {
    return fmt::format("{} {} {}", plan.tier, plan.form, plan.description);
  };
  tune(workload, {.top = 1, .store = false});
  EXPECT_FALSE(fs::exists(kPath));
  EXPECT_FALSE(plans(workload).front().tuned);

  const std::vector<Plan> measured = tune(workload, {.top = 3});
  ASSERT_EQ(measured.size(), 3);
  const Plan winner = std::ranges::min(measured, {}, &Plan::measured_us);
  EXPECT_TRUE(winner.tuned && winner.measured_us > 0);
  EXPECT_TRUE(plans(workload).front().tuned);
  EXPECT_EQ(name(plans(workload).front()), name(winner));

  Tunings stored = cuda::read_tunings(kPath);
  ASSERT_EQ(stored.size(), 1);
  auto& [problem, plan] = *stored.begin();
  EXPECT_TRUE(problem.ends_with(
      ": Lstm f32 infer input=32 hidden=64 state=64 layers=1 directions=1 batch=4 steps=32"))
      << problem;
  EXPECT_EQ(plan, name(winner));

  // The winner may have led anyway; the last plan did not.
  plan = name(plans(workload).back());
  cuda::store_tunings(kPath, stored);
  EXPECT_EQ(name(plans(workload).front()), plan);
  plan = "a plan that this release lacks";
  cuda::store_tunings(kPath, stored);
  EXPECT_EQ(name(plans(workload).front()), name(measured.front()));
}

}  // namespace
}  // namespace rondo::test
