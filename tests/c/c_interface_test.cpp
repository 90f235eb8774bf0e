// Calls librondo.so, and compares it with the static C++ library that this program also holds.
#ifdef __linux__
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <thread>

#include "rondo/c.h"
#include "rondo/rondo.h"
#include "support/allocation_count.h"
#include "support/file_support.h"

namespace rondo::test {
namespace {

using Floats = std::vector<float>;

constexpr Spec kLstm{.input = 5, .hidden = 80, .layers = 2, .projection = 7};
constexpr Spec kGru{.cell = Cell::gru, .input = 3, .hidden = 9, .direction = Direction::concat};
constexpr int64_t kBatch = 2, kMaxSteps = 4;

#define EXPECT_FAILS(call, status, text) \
  EXPECT_EQ(call, status);               \
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, text, rondo_last_error())

class CInterface : public ::testing::Test {
 protected:
  ~CInterface() override { close(); }

  void close() {
    rondo_session_free(std::exchange(session_, nullptr));
    rondo_model_free(std::exchange(model_, nullptr));
  }

  void open(const Spec& spec, const char* weight_dtype = nullptr) {
    close();
    spec_ = spec;
    save("layer", spec, init::make_weights(spec, generator_));
    const rondo_load_options options{sizeof options, nullptr, nullptr, weight_dtype};
    ASSERT_EQ(rondo_model_load("layer", &options, &model_), RONDO_OK) << rondo_last_error();
    ASSERT_EQ(rondo_session_create(model_, kBatch, kMaxSteps, 1, &session_), RONDO_OK);
  }

  Tensor input(int64_t steps) {
    Tensor x = Tensor::empty({steps, kBatch, spec_.input});
    generator_.gaussian(x);
    return x;
  }

  Floats run(const Tensor& x) {
    Floats y(x.size(0) * kBatch * spec_.output_width());
    EXPECT_EQ(rondo_session_run(session_, x.data<float>(), y.data(), x.size(0)), RONDO_OK);
    return y;
  }

  // An LSTM's h and then its c.
  Floats state() {
    Floats both(kH + kC);
    EXPECT_EQ(rondo_session_get_state(session_, both.data(), kH, &both[kH], kC), RONDO_OK);
    return both;
  }

  static constexpr int64_t kH = 2 * kBatch * 7, kC = 2 * kBatch * 80;
  ScratchFolder folder_;
  Generator generator_{1};
  Spec spec_;
  rondo_model* model_ = nullptr;
  rondo_session* session_ = nullptr;
};

TEST_F(CInterface, TellsTheSizes) {
  const auto sizes = [&] {
    return std::array{rondo_model_input_width(model_), rondo_model_output_width(model_),
                      rondo_model_layers(model_),      rondo_model_directions(model_),
                      rondo_model_h_width(model_),     rondo_model_c_width(model_)};
  };
  using Sizes = std::array<int64_t, 6>;
  EXPECT_EQ(sizes(), Sizes{});
  open(kLstm);
  EXPECT_EQ(sizes(), (Sizes{5, 7, 2, 1, 7, 80}));
  open(kGru);
  EXPECT_EQ(sizes(), (Sizes{3, 18, 1, 2, 9, 0}));
  EXPECT_STREQ(rondo_version(), version());
}

TEST_F(CInterface, StreamsAsTheCppSessionDoes) {
  for (const Spec& spec : {kLstm, kGru}) {
    for (const char* weight_dtype : {"f32", "f16", "bf16"}) {
      open(spec, weight_dtype);
      rondo_model_free(std::exchange(model_, nullptr));
      Session expected = load("layer", {}, {}, {.weight_dtype = parse_dtype(weight_dtype)})
                             .session({.batch = kBatch, .max_steps = kMaxSteps});
      for (const int64_t steps : {1, 4, spec.directions() == 1 ? 11 : 2}) {
        const Tensor x = input(steps), y = Tensor::empty({steps, kBatch, spec.output_width()});
        expected.run(x, y);
        EXPECT_EQ(run(x), y.to_vector<float>()) << weight_dtype << " " << steps;
      }
    }
  }
}

TEST_F(CInterface, LoadsANamedLayerOfAnyTypeFromBytes) {
  const Spec spec{.cell = Cell::rnn_tanh, .input = 1, .hidden = 1, .bias = false};
  const Tensor two = Tensor::from<float>({2}).reshape({1, 1}).to(DType::f16);
  write_safetensors("two", {.tensors = {{"a.weight_ih_l0", two},
                                        {"a.weight_hh_l0", two},
                                        {"b.weight_ih_l0", two},
                                        {"b.weight_hh_l0", two}}});
  const std::string file = contents_of("two");
  EXPECT_EQ(rondo_model_load_bytes(file.data(), file.size(), nullptr, &model_), RONDO_BAD_FILE);
  const rondo_load_options options{sizeof options, "b", "rnn_relu", nullptr};
  ASSERT_EQ(rondo_model_load_bytes(file.data(), file.size(), &options, &model_), RONDO_OK);
  ASSERT_EQ(rondo_session_create(model_, kBatch, kMaxSteps, 0, &session_), RONDO_OK);
  spec_ = spec;
  EXPECT_EQ(run(Tensor::from<float>({1, -1, 1, 3}).reshape({2, 2, 1})), (Floats{2, 0, 6, 6}));
}

TEST_F(CInterface, GetsSetsAndResetsTheState) {
  open(kLstm);
  const Tensor x = input(3);
  const Floats first = run(x), saved = state(), second = run(x);
  EXPECT_NE(first, second);
  ASSERT_EQ(rondo_session_reset(session_), RONDO_OK);
  EXPECT_EQ(run(x), first);

  ASSERT_EQ(rondo_session_reset(session_), RONDO_OK);
  ASSERT_EQ(rondo_session_set_state(session_, saved.data(), kH, nullptr, 0), RONDO_OK);
  ASSERT_EQ(rondo_session_set_state(session_, nullptr, 0, &saved[kH], kC), RONDO_OK);
  EXPECT_EQ(run(x), second);

  Floats expected = state();
  for (const int64_t row : {1, 3}) {
    std::fill_n(&expected[row * 7], 7, 0);
    std::fill_n(&expected[kH + row * 80], 80, 0);
  }
  ASSERT_EQ(rondo_session_reset_sequence(session_, 1), RONDO_OK);
  EXPECT_EQ(state(), expected);
}

TEST_F(CInterface, ReadsATensor) {
  write_safetensors("file", {.tensors = {{"t", Tensor::from<double>({1, -2, 0.5})}}});
  Floats values(3);
  EXPECT_FAILS(rondo_read_tensor("file", "t", values.data(), 2), RONDO_BAD_FILE, "shape [3]; 2");
  EXPECT_FAILS(rondo_read_tensor("file", "other", values.data(), 3), RONDO_BAD_FILE, "other");
  EXPECT_FAILS(rondo_read_tensor("file", nullptr, values.data(), 3), RONDO_BAD_ARGUMENT, "name");
  EXPECT_EQ(values, Floats(3));
  EXPECT_EQ(rondo_read_tensor("file", "t", values.data(), 3), RONDO_OK);
  EXPECT_EQ(values, (Floats{1, -2, 0.5}));
}

TEST_F(CInterface, SaysWhyItCannotLoad) {
  const Spec augru{.cell = Cell::augru, .input = 2, .hidden = 2};
  save("augru", augru, init::make_weights(augru, generator_));
  EXPECT_FAILS(rondo_model_load("augru", nullptr, &model_), RONDO_BAD_FILE, "attention");
  EXPECT_FAILS(rondo_model_load("absent", nullptr, &model_), RONDO_BAD_FILE, "absent");
  EXPECT_FAILS(rondo_model_load_bytes("junk", 4, nullptr, &model_), RONDO_BAD_FILE, "load_bytes: ");
  EXPECT_FAILS(rondo_model_load(nullptr, nullptr, &model_), RONDO_BAD_ARGUMENT, "path is null");
  EXPECT_FAILS(rondo_model_load("augru", nullptr, nullptr), RONDO_BAD_ARGUMENT, "model is null");
  rondo_load_options options{};
  EXPECT_FAILS(rondo_model_load("augru", &options, &model_), RONDO_BAD_ARGUMENT, "struct_bytes");
  options = {sizeof options, nullptr, "lstn", nullptr};
  EXPECT_FAILS(rondo_model_load("augru", &options, &model_), RONDO_BAD_ARGUMENT, "lstn");
  options = {sizeof options, nullptr, nullptr, "f64"};
  EXPECT_FAILS(rondo_model_load("augru", &options, &model_), RONDO_BAD_ARGUMENT, "\"f64\"");
  EXPECT_EQ(model_, nullptr);
  std::thread([] { EXPECT_STREQ(rondo_last_error(), ""); }).join();
}

TEST_F(CInterface, ARefusedCallChangesNothing) {
  open(kLstm);
  run(input(1));
  const Floats before = state();
  Floats memory(1000);
  float *const x = memory.data(), *const y = &memory[500];
  rondo_session* other = nullptr;
  constexpr rondo_status kBad = RONDO_BAD_ARGUMENT;
  EXPECT_FAILS(rondo_session_create(model_, 0, 1, 1, &other), kBad, "batch is 0");
  EXPECT_FAILS(rondo_session_create(model_, 1, 1, -1, &other), kBad, "threads is -1");
  EXPECT_FAILS(rondo_session_create(nullptr, 1, 1, 1, &other), kBad, "model is null");
  EXPECT_FAILS(rondo_session_run(nullptr, x, y, 1), kBad, "rondo_session_run: session is null");
  EXPECT_FAILS(rondo_session_run(session_, nullptr, y, 1), kBad, "x is null");
  EXPECT_FAILS(rondo_session_run(session_, x, y, -1), kBad, "steps is -1");
  EXPECT_FAILS(rondo_session_run(session_, x, y, INT64_MAX), kBad, "steps is");
  EXPECT_FAILS(rondo_session_run(session_, x, x + 9, 1), kBad, "overlaps");
  EXPECT_FAILS(rondo_session_run(session_, x + 13, x, 1), kBad, "overlaps");
  EXPECT_FAILS(rondo_session_reset_sequence(session_, 2), kBad, "sequence 2");
  EXPECT_FAILS(rondo_session_set_state(session_, x, kH, y, kH), kBad, "c_count is 28");
  EXPECT_FAILS(rondo_session_get_state(session_, x, kH, nullptr, kC), kBad, "c is null");
  EXPECT_EQ(rondo_session_run(session_, nullptr, nullptr, 0), RONDO_OK);
  EXPECT_EQ(other, nullptr);
  EXPECT_EQ(state(), before);
  EXPECT_EQ(memory, Floats(1000));
  EXPECT_EQ(rondo_session_run(session_, x, x + 10, 1), RONDO_OK);

  open(kGru);
  EXPECT_FAILS(rondo_session_run(session_, x, y, 5), kBad, "at most max_steps, which is 4");
  EXPECT_FAILS(rondo_session_set_state(session_, nullptr, 0, y, 1), kBad, "c has 0");
}

TEST_F(CInterface, RunAllocatesNothingAndMakesNoSystemCall) {
#ifndef RONDO_COUNTS_ALLOCATIONS
  GTEST_SKIP() << "counting allocations needs g++ and glibc, and no sanitizer";
#else
  open(kLstm);
  const Tensor x = input(11);
  Floats y = run(x), h(kH);
  const auto stream = [&] {
    // From here on, Linux kills the process at any system call but read, write and exit.
    bool ok = prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0;
    const int64_t before = allocations;
    for (const int64_t steps : {1, 11}) {
      ok &= rondo_session_run(session_, x.data<float>(), y.data(), steps) == RONDO_OK;
    }
    ok &= rondo_session_get_state(session_, h.data(), kH, nullptr, 0) == RONDO_OK;
    ok &= rondo_session_set_state(session_, h.data(), kH, nullptr, 0) == RONDO_OK;
    ok &= rondo_session_reset(session_) == RONDO_OK;
    syscall(SYS_exit, !ok ? 1 : allocations != before ? 2 : 0);
  };
  EXPECT_EXIT(stream(), ::testing::ExitedWithCode(0), "");
#endif
}

}  // namespace
}  // namespace rondo::test
