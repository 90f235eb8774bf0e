// However the CPU's threads share a call, and however few are granted, the result is the same.
#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <future>
#include <thread>

#include "base/system.h"
#include "cpu/threads.h"
#include "support/layer_support.h"

#include "cpu/contention.h"

namespace rondo::test {
namespace {

constexpr Spec kDeepLstm{.input = 24, .hidden = 40, .layers = 4};

check::Case on_threads(check::Case test, int threads) {
  test.workload.threads = threads;
  return test;
}

check::Case with_every_control(check::Case test) {
  test.lengths = test.mask = test.resets = true;
  test.cells = test.workload.spec.has_cell_state();
  if (test.workload.train) test.dropout = test.recurrent_dropout = 0.25F;
  return test;
}

// Between them, they are split in every way.
std::vector<check::Case> varied_cases() {
  check::Case bf16 = make_case({.cell = Cell::gru, .input = 50, .hidden = 130}, {}, true, 4, 21);
  bf16.workload.precision = Precision::bf16;
  return {
      make_case({.input = 20, .hidden = 330}, {}, true, 9, 2),
      make_case({.input = 20, .hidden = 300, .projection = 170, .peephole = true}, {}, true, 6, 3),
      make_case({.cell = Cell::augru_reset_before, .input = 9, .hidden = 350}, {}, true, 6, 3),
      with_every_control(make_case({.cell = Cell::gru,
                                    .input = 9,
                                    .hidden = 33,
                                    .layers = 2,
                                    .direction = Direction::concat},
                                   {}, true, 20, 19)),
      with_every_control(make_case(kDeepLstm, {}, true, 300, 1)),
      make_case(kDeepLstm, {}, false, 300, 1),
      make_case({.input = 70, .hidden = 100}, {}, true, 4, 21),
      bf16};
}

std::string forward_tier(const check::Case& test) { return check::chosen_plans(test).at(0).tier; }

class Threads : public ::testing::Test {
 protected:
  void SetUp() override {
#ifndef _OPENMP
    GTEST_SKIP() << "this build has no OpenMP";
#endif
    cpu::assume_idle_cores(8);
  }

  static ::testing::AssertionResult matches_one_thread(const check::Case& test, int threads = 8) {
    return same_bits(test.workload.spec, run(placed_call(on_threads(test, threads))),
                     run(placed_call(on_threads(test, 1))))
           << " in " << check::describe(on_threads(test, threads));
  }
};

TEST_F(Threads, AnyCountGivesTheSameBits) {
  std::string tiers;
  for (const check::Case& test : varied_cases()) {
    EXPECT_TRUE(passes(on_threads(test, 8)));
    for (const int threads : {2, 3, 8}) EXPECT_TRUE(matches_one_thread(test, threads));
    tiers += forward_tier(on_threads(test, 8)) + " ";
  }
  for (const char* split : {"units", "sequences", "directions", "layers"}) {
    EXPECT_PRED_FORMAT2(::testing::IsSubstring, split, tiers);
  }
}

#ifdef _OPENMP
#if defined(_OPENMP) && defined(__linux__)
TEST_F(Threads, ASmallTeamStartsNoIdleThreadsAndEndsNoneOfTheHosts) {
  constexpr int kPool = 64;
  cpu::assume_idle_cores(kPool);
  const auto run_pair = [] { cpu::parallel(kPool, 2, [](int /*member*/, int /*members*/) {}); };
  std::thread([&] {
    run_pair();
    EXPECT_LT(system::thread_count(), kPool);
    std::atomic<int> started = 0;
#pragma omp parallel num_threads(kPool)
    ++started;
    run_pair();
    // Threads that a region leaves out end by themselves, a little later.
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    EXPECT_GT(system::thread_count(), started);
  }).join();
}
#endif

TEST_F(Threads, RunsInsideAnotherRegion) {
  const std::vector<check::Case> cases = varied_cases();
#pragma omp parallel for num_threads(3)
  for (size_t i = 0; i < cases.size(); ++i) EXPECT_TRUE(matches_one_thread(cases[i]));
}
#endif

TEST_F(Threads, SeveralCallersEachGetATeam) {
  std::vector<std::future<::testing::AssertionResult>> callers;
  for (const check::Case& test : varied_cases()) {
    callers.push_back(std::async(std::launch::async, matches_one_thread, test, 4));
  }
  for (auto& caller : callers) EXPECT_TRUE(caller.get());
}

// Its workspace was measured for the longest call.
TEST_F(Threads, ASessionTakesEveryShorterCall) {
  for (const Spec& spec :
       {Spec{.input = 300, .hidden = 90}, Spec{.input = 9, .hidden = 20, .layers = 2},
        Spec{.cell = Cell::gru_reset_before, .input = 9, .hidden = 200, .layers = 4}}) {
    const check::Call call = placed_call(make_case(spec, {}, false, 30, 3));
    const Output expected = forward(spec, call.weights, call.x);
    for (const int threads : {2, 5, 8}) {
      Session session =
          Model(spec, call.weights).session({.batch = 3, .max_steps = 30, .threads = threads});
      const Tensor y = Tensor::zeros(expected.y.shape(), DType::f32);
      int64_t first = 0;
      for (const int64_t end : {1, 2, 4, 19, 30}) {
        session.run(call.x.slice(0, first, end), y.slice(0, first, end));
        first = end;
      }
      EXPECT_TRUE(close(y, expected.y)) << spec.hidden << " on " << threads;
      EXPECT_TRUE(close(session.h(), expected.h)) << spec.hidden << " on " << threads;
    }
  }
}

TEST_F(Threads, AStreamOfSingleStepsMatchesOneCall) {
  for (const Spec& spec : {Spec{.input = 200, .hidden = 300, .layers = 3},
                           Spec{.cell = Cell::gru, .input = 500, .hidden = 410}}) {
    const check::Call call = placed_call(make_case(spec, {}, false, 20, 2));
    const Tensor expected = forward(spec, call.weights, call.x).y;
    for (const int threads : {2, 5}) {
      Session session =
          Model(spec, call.weights).session({.batch = 2, .max_steps = 1, .threads = threads});
      const Tensor y = Tensor::zeros(expected.shape(), DType::f32);
      for (int64_t t = 0; t < 20; ++t) session.run(call.x.slice(0, t, t + 1), y.slice(0, t, t + 1));
      EXPECT_TRUE(close(y, expected)) << spec.hidden << " on " << threads;
    }
  }
}

// The session was planned for eight threads, and the child has one.
#ifndef _WIN32  // It has no fork.
TEST_F(Threads, AForkedChildGoesOnAlone) {
  const check::Case test = on_threads(varied_cases()[0], 8);
  const check::Call call = placed_call(test);
  const check::Results before = run(call);
  const Model model(call.spec, call.weights);
  Session session = model.session({.batch = call.x.size(1), .max_steps = 9, .threads = 8});
  const auto from_zeros = [&] {
    Tensor y = Tensor::empty(before.output.y.shape(), DType::f32);
    session.reset();
    session.run(call.x, y);
    return y;
  };
  const Tensor y = from_zeros();

  const pid_t child = fork();
  if (child == 0) {
    alarm(60);  // A wait for the parent's threads would never end.
    _exit(same_bits(call.spec, run(call), before) && same_bits(from_zeros(), y) ? 0 : 1);
  }
  ASSERT_GT(child, 0);
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

#ifdef _OPENMP
TEST_F(Threads, AForkedChildCanUseOpenMpItself) {
  const check::Call call = placed_call(on_threads(varied_cases()[0], 2));
  const check::Results before = run(call);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    int members = 0;
#pragma omp parallel num_threads(2) reduction(+ : members)
    members += 1;
    _exit(members == 2 ? 0 : 1);
  }
  int status = 1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(same_bits(call.spec, run(call), before));
}
#endif
#endif

TEST_F(Threads, ACallKeepsItsTargetWhileAnotherThreadChoosesOne) {
  const check::Call call = placed_call(on_threads(varied_cases()[3], 1));
  const std::jthread chooser([](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      for (const std::string& target : cpu_targets()) set_cpu_target(target);
    }
    set_cpu_target("");
  });
  const check::Results first = run(call);
  for (int i = 0; i < 100; ++i) {
    const check::Results again = run(call);
    ASSERT_TRUE(close(again.output.y, first.output.y));
    ASSERT_TRUE(close(again.gradients.x, first.gradients.x));
  }
}

using namespace std::chrono_literals;

// Plays calls of 100 microseconds' work on a machine of 16 cores, where a team that is larger than
// the idle cores stalls. Returns their mean time.
cpu::Duration mean_time(cpu::TeamLimit& limit, int idle_cores, cpu::Duration between = {}) {
  constexpr int kCalls = 100000;
  cpu::Duration total{};
  for (int i = 0; i < kCalls; ++i) {
    const int members = std::min(16, limit.threads());
    const cpu::Duration elapsed = members > idle_cores ? 4ms : cpu::Duration(100us) / members;
    limit.record(members, elapsed, 100us, between);
    total += elapsed;
  }
  return total / kCalls;
}

TEST(TeamLimit, FollowsTheIdleCores) {
  cpu::TeamLimit limit;
  EXPECT_EQ(mean_time(limit, 16), cpu::Duration(100us) / 16);
  EXPECT_LT(mean_time(limit, 15), 16us);
  EXPECT_LT(mean_time(limit, 1), 110us);
  EXPECT_LT(mean_time(limit, 16), 10us);
  EXPECT_GE(limit.threads(), 16);
}

TEST(TeamLimit, KeepsATeamThatBeatsOneThread) {
  cpu::TeamLimit limit;
  limit.record(16, 50ms, 100ms, {});
  EXPECT_GE(limit.threads(), 16);
}

TEST(TeamLimit, TellsALateWakingFromBusyCores) {
  cpu::TeamLimit limit;
  for (int burst = 0; burst < 3; ++burst) {
    limit.record(16, 30ms, 1ms, 1s);
    EXPECT_GE(limit.threads(), 16);
    limit.record(16, 100us, 1ms, {});
  }
  EXPECT_LT(mean_time(limit, 1, 1s), 110us);
}

TEST(TeamLimit, GivesNewThreadsTimeToFindTheirCores) {
  cpu::TeamLimit limit;
  limit.record(2, 5ms, 300us, 1s);
  limit.record(2, 4ms, 300us, {});
  limit.record(2, 4ms, 300us, {});
  EXPECT_GE(limit.threads(), 2);
}

TEST(TeamLimit, RecoversSoonFromASuspension) {
  cpu::TeamLimit limit;
  limit.record(2, 1h, 100us, {});
  EXPECT_EQ(limit.threads(), 1);
  limit.record(1, 100ms, {}, {});
  EXPECT_EQ(limit.threads(), 2);
}

TEST_F(Threads, AWideBatchRunsInParts) {
  for (const Direction direction : {Direction::forward, Direction::concat}) {
    for (const bool train : {false, true}) {
      const Spec spec{.input = 5, .hidden = 9, .layers = 2, .direction = direction};
      const check::Case test = with_every_control(make_case(spec, {}, train, 3, 1031));
      EXPECT_TRUE(passes(on_threads(test, 2)));
      EXPECT_TRUE(matches_one_thread(test, 2));
    }
  }
}

TEST_F(Threads, OverlappedLayersMatchTheReference) {
  for (const Cell cell : {Cell::lstm, Cell::augru_reset_before}) {
    for (const Direction direction : {Direction::forward, Direction::reverse}) {
      for (const bool train : {false, true}) {
        const Spec spec{
            .cell = cell, .input = 7, .hidden = 24, .layers = 3, .direction = direction};
        const check::Case test =
            on_threads(with_every_control(make_case(spec, {}, train, 503, 1)), 3);
        EXPECT_EQ(forward_tier(test), "layers") << check::describe(test);
        EXPECT_TRUE(passes(test));
      }
    }
  }
}

TEST_F(Threads, TrainingInChunksMatchesTheReference) {
  for (const Direction direction :
       {Direction::forward, Direction::reverse, Direction::concat, Direction::sum}) {
    for (const int threads : {1, 4}) {
      const Spec spec{.cell = threads == 1 ? Cell::lstm : Cell::gru,
                      .input = 5,
                      .hidden = 9,
                      .layers = 2,
                      .direction = direction};
      check::Case test =
          on_threads(with_every_control(make_case(spec, {}, true, 2100, 3)), threads);
      test.accumulate = threads > 1;
      EXPECT_TRUE(check::chosen_plans(test).back().description.ends_with("chunk=342"));
      EXPECT_TRUE(passes(test));
    }
  }
}

}  // namespace
}  // namespace rondo::test
