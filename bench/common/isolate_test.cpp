#include "common/isolate.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>

namespace rondo::bench {
namespace {

TEST(Isolate, GoesOnAfterEveryKindOfEnding) {
  enum Job { kFine, kCrashes, kHangs, kThrows, kAsksForAFreshProcess, kLong, kJobs };
  const std::string long_text(100'000, '\n');
  const auto work = [&](size_t first, const Progress& progress) {
    for (size_t job = first; job < kJobs; ++job) {
      progress.note({{"job", job}});
      if (job == kCrashes) std::raise(SIGTERM);
      if (job == kHangs) pause();
      if (job == kThrows) throw Error("this error is part of the test");
      progress.finish({{"job", job}, {"first", first}, {"text", job == kLong ? long_text : ""}});
      if (job == kAsksForAFreshProcess) return;
    }
  };
  std::vector<Json> results;
  run_isolated(kJobs, 2, work, [&](const Json& result) { results.push_back(result); });

  const std::vector<std::string> failures{
      "", "Terminated", "no answer in time", "exit status 2", "", ""};
  ASSERT_EQ(results.size(), failures.size());
  for (size_t job = 0; job < kJobs; ++job) {
    EXPECT_EQ(results[job].at("job").get<size_t>(), job);
    EXPECT_EQ(results[job].value("failure", ""), failures[job]);
  }
  EXPECT_EQ(results[kLong].at("first").get<int>(), kLong);
  EXPECT_TRUE(results[kLong].at("text") == long_text);
}

TEST(Isolate, StopsIfNoJobEverStarts) {
  EXPECT_THROW(run_isolated(
                   3, 2, [](size_t, const Progress&) {}, [](const Json&) {}),
               Error);
}

}  // namespace
}  // namespace rondo::bench
