// The commands check, bench, plan, tune and compile, run as a user runs them.
#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/system.h"
#include "base/text.h"
#include "check/text_file.h"
#include "support/scratch_folder.h"
#include "support/support.h"

namespace rondo::test {
namespace {

using ::testing::IsSubstring;

class Cli : public OnEachPlace {
 protected:
  void SetUp() override {
    OnEachPlace::SetUp();
    std::ofstream("suite.csv") << "name,cell,pass,layers,directions,steps,batch,input,hidden\n"
                                  "\"the \"\"first\"\"\",lstm,infer,1,1,3,2,4,16\n"
                                  "second,gru,train,1,2,3,2,4,16\n";
  }

  /// Returns the exit code.
  int rondo(const std::string& arguments, bool on_device = true) {
    const std::string command = quoted_program() + " " + arguments +
                                (on_device ? " --device " + to_string(device()) : "") +
                                " >out 2>err";
    const int status = std::system(command.c_str());
    out_ = check::read_text_file("out");
    err_ = check::read_text_file("err");
#ifdef _WIN32
    std::erase(out_, '\r');
    return status;
#else
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
#endif
  }
  nlohmann::json json(const std::string& arguments, bool on_device = true) {
    EXPECT_EQ(rondo(arguments + " --json", on_device), 0) << err_;
    return nlohmann::json::parse(out_);
  }

  std::string out_, err_;

 private:
  static std::string quoted_program() {
    return '"' + std::filesystem::path(system::program_path()).replace_filename("rondo").string() +
           '"';
  }

  ScratchFolder folder_;
};
RONDO_ON_EACH_DEVICE(Cli);

TEST_P(Cli, CheckReportsEachTensorAndEndsWithTheCounts) {
  EXPECT_EQ(rondo("check --rnn -v1 --alg=VANILLA_LSTM --prop=BWD_DW --cfg=f32,u8u8u8u8 t3sic16"),
            0);
  EXPECT_PRED_FORMAT2(IsSubstring, "dweight_hh_l0", out_);
  EXPECT_TRUE(out_.ends_with("skipped 1: int8\n1 passed, 0 failed, 1 skipped\n")) << out_;
  EXPECT_EQ(rondo("check -q --suite suite.csv"), 0);
  EXPECT_EQ(out_ + err_, "2 passed, 0 failed, 0 skipped\n");
}

TEST_P(Cli, CheckRefusesSizesPastTheLimits) {
  EXPECT_EQ(rondo("check --alg=VANILLA_LSTM t1mb16777217sic1"), 2);
  EXPECT_PRED_FORMAT2(IsSubstring, "the limits are", err_);
}

TEST_P(Cli, TheCommandOfACaseRepeatsIt) {
  for (const char* arguments : {"check --sweep 2 --seed 5 --first 3 --max-hidden 20",
                                "check --seed 2 --alg=LBR_GRU --direction=sum --mb=1,3 t3sic16",
                                "check --suite suite.csv --precision f16"}) {
    const nlohmann::json last = json(arguments)["cases"].back();
    const nlohmann::json again = json(last["command"].get<std::string>().substr(6), false);
    ASSERT_EQ(again["cases"].size(), 1);
    const nlohmann::json& repeated = again["cases"][0];
    EXPECT_EQ(repeated["name"], last["name"]);
    EXPECT_EQ(repeated["plans"], last["plans"]);
    EXPECT_EQ(repeated["tensors"][0], last["tensors"][0]);
  }
}

TEST_P(Cli, ACaseThatFailsExitsWithOne) {
  // The first is within the limits, but needs 32 TB of memory.
  EXPECT_EQ(rondo("check t100000000mb5000sic16 t3sic16"), 1);
  EXPECT_PRED_FORMAT2(IsSubstring, "repeat: rondo check l1t100000000", out_);
  EXPECT_TRUE(out_.ends_with("1 passed, 1 failed, 0 skipped\n")) << out_;
}

TEST_P(Cli, ChecksAndTimesMatrixProducts) {
  EXPECT_EQ(rondo("check --gemm 7x300x9 --precision f32,bf16"), 0) << out_;
  EXPECT_PRED_FORMAT2(IsSubstring, "GFLOP/s", out_);
  EXPECT_GT(json("bench --gemm 8x16x32")[0]["gflops"], 0);
}

TEST_P(Cli, BenchListsItsRows) {
  const nlohmann::json rows = json("bench --suite suite.csv --threads 1");
  ASSERT_EQ(rows.size(), 2);
  EXPECT_EQ(rows[0]["name"], "the \"first\"");
  EXPECT_EQ(rows[1]["pass"], "train");
  EXPECT_EQ(rows[1]["precision"], "f32");
  EXPECT_GT(rows[1]["time_us"], 0);

  const nlohmann::json streamed = json("bench --suite suite.csv --stream");
  ASSERT_EQ(streamed.size(), 1);
  EXPECT_LE(streamed[0]["time_us"], streamed[0]["p99_us"]);
  EXPECT_LE(streamed[0]["p99_us"], streamed[0]["p999_us"]);
}

TEST_P(Cli, PlansForThisDeviceAndForAnAbsentCard) {
  EXPECT_GT(json("plan --suite suite.csv --match second")[0]["plans"].size(), 1);
  if (why_unavailable(Device::cuda()).find("RONDO_CPU_ONLY") != std::string::npos) {
    GTEST_SKIP() << "this build has no planner for cards";
  }
  const nlohmann::json plans =
      json("plan --gpu a100 --top 2 --alg=VANILLA_LSTM t100mb8sic256", false)[0]["plans"];
  ASSERT_EQ(plans.size(), 2);
  EXPECT_LE(plans[0]["predicted_us"], plans[1]["predicted_us"]);
}

TEST_P(Cli, CompilesAndTunes) {
  if (!device().is_cuda()) GTEST_SKIP() << "kernels are compiled and tuned for a GPU";
  EXPECT_EQ(rondo("compile --suite suite.csv --fail-on-spill"), 0) << out_ << err_;
  for (const auto& kernel : json("compile --suite suite.csv"))
    EXPECT_EQ(kernel["compile_seconds"], 0);
  EXPECT_GT(json("tune --suite suite.csv --row 1 --top 2 --no-store")[0]["plans"][0]["measured_us"],
            0);
}

TEST_P(Cli, BadInputExitsWithTwoAndNamesTheCause) {
  for (const auto& [arguments, cause] : {std::pair{"check", "no layer is given"},
                                         {"check --colour=red sic4", "--colour"},
                                         {"check --batch=absent", "cannot read absent"},
                                         {"check --sweep -1", "negative"},
                                         {"check --sweep 1 sic4", "its own layers"},
                                         {"check --gemm 3x4", "MxKxN"},
                                         {"check sic4 --tier nonsense", "--tier"},
                                         {"bench sic4 --precision f8", "f8"},
                                         {"bench --suite suite.csv --match third", "third"},
                                         {"frobnicate", "frobnicate"}}) {
    EXPECT_EQ(rondo(arguments), 2) << arguments;
    EXPECT_PRED_FORMAT2(IsSubstring, cause, err_);
  }
}

}  // namespace
}  // namespace rondo::test
