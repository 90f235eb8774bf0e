// A GPU's large products, and how they leave out the rows of skipped steps.
#include <random>

#include "cuda/backend.h"
#include "rondo/random.h"
#include "support/layer_support.h"

namespace rondo::test {
namespace {

using check::Case;

constexpr Device kGpu = Device::cuda();
constexpr Precision kPrecisions[] = {Precision::f32, Precision::tf32, Precision::f16,
                                     Precision::bf16};

constexpr double kNoFlags = 2;

// The rows of a long matrix, of which a share is active.
class FlaggedRows {
 public:
  FlaggedRows(int64_t rows, double share, Precision precision)
      : precision_(precision), dtype_(dtype_of(precision)), has_flags_(share != kNoFlags) {
    std::mt19937 random(rows);
    const Tensor flags = Tensor::empty({rows + 1}, DType::u8);
    const Tensor factors = Tensor::empty({rows, 1}, DType::f32), poison = factors.clone();
    for (int64_t row = 0; row < rows; ++row) {
      const bool active = std::bernoulli_distribution(std::min(share, 1.))(random);
      flags.data<uint8_t>()[row + 1] = (active ? kActive : 0) | (row % 3 == 0 ? kReset : 0);
      factors.data<float>()[row] = active ? 1 : 0;
      // NaN shows that a row is not read. With few skipped rows, a product may still take all.
      poison.data<float>()[row] = active || share > 0.65 ? 0 : NAN;
    }
    flags_ = flags.to(kGpu).slice(0, 1, rows + 1);
    factors_ = factors.to(dtype_).to(kGpu);
    poison_ = poison.to(dtype_).to(kGpu);
  }

  Tensor flags() const { return has_flags_ ? flags_ : Tensor(); }
  Tensor random(int64_t rows, int64_t columns) {
    Tensor matrix = Tensor::empty({rows, round_up(columns, 8)}, dtype_, kGpu).slice(1, 0, columns);
    generator_.uniform(matrix, -1, 1);
    return matrix;
  }
  Tensor long_matrix(int64_t columns) {
    Tensor matrix = random(flags_.size(0), columns);
    multiply(matrix, factors_.expand(matrix.shape()), matrix);
    return matrix;
  }
  void spoil_skipped(const Tensor& matrix) const {
    add(matrix, poison_.expand(matrix.shape()), matrix);
  }

  template <class Work>
  void run(const Work& work) const {
    Call call{
        .toolbox = cuda::backend(0).toolbox, .device = kGpu, .tf32 = precision_ == Precision::tf32};
    work(call);
    const Tensor scratch = Tensor::empty({call.arena.needed_bytes()}, DType::u8, kGpu);
    fill(scratch, 255);
    call.arena = Arena(scratch.data(), scratch.bytes());
    work(call);
    synchronize(kGpu);
  }

 private:
  Precision precision_;
  DType dtype_;
  bool has_flags_;
  Generator generator_{1};
  Tensor flags_, factors_, poison_;
};

void add_exactly(const Gemm& product, const Tensor& sum) {
  gemm(product.a.to(DType::f64), product.b.to(DType::f64), sum, {.beta = 1});
}

// Cutting TF32 factors off where they must be rounded would double this error.
::testing::AssertionResult is_as_exact_as_one_product(const Tensor& actual, const Tensor& exact,
                                                      Precision precision) {
  return precision == Precision::tf32 ? close(actual, exact, 3.5e-4)
                                      : close(actual, exact, precision);
}

class ActiveRows : public ::testing::Test {
 protected:
  void SetUp() override {
    if (const std::string why = why_unavailable(kGpu); !why.empty()) GTEST_SKIP() << why;
    if (devices().at(1).target != "sm_90") GTEST_SKIP() << "these products need sm_90";
  }

  static void expect_lists(const std::vector<Case>& tests) {
    check::precompile(tests);
    for (const Case& test : tests) expect_kernel(test, "rondo_list_rows");
    expect_to_pass(tests);
  }
};

TEST_F(ActiveRows, ASumOfProductsReadsNoOtherRowAndZeroesIt) {
  struct Shape {
    int64_t rows, depth, columns;
    int terms;
    double share;
  };
  const Shape shapes[] = {
      {40003, 1024, 256, 2, 0.3},  {30001, 2000, 392, 1, 1},       {70001, 1001, 45, 2, 0.01},
      {50000, 777, 128, 2, 0},     {26001, 200, 1700, 1, 0.5},     {50000, 1024, 160, 2, 0.85},
      {50000, 1000, 250, 2, 0.95}, {30001, 520, 100, 2, kNoFlags}, {26001, 200, 300, 1, kNoFlags}};
  for (const Precision precision : kPrecisions) {
    for (const Shape& shape : shapes) {
      FlaggedRows rows(shape.rows, shape.share, precision);
      const Tensor c = rows.random(shape.rows, shape.columns);
      const Tensor exact = Tensor::zeros(c.shape(), DType::f64, kGpu);
      std::vector<Gemm> terms;
      for (int i = 0; i < shape.terms; ++i) {
        terms.push_back({.a = rows.long_matrix(shape.depth),
                         .b = rows.random(shape.depth, shape.columns),
                         .c = c,
                         .beta = i == 0 ? 0. : 1.,
                         .row_flags = rows.flags()});
        add_exactly(terms.back(), exact);
        rows.spoil_skipped(terms.back().a);
      }
      rows.run([&](Call& call) { call.toolbox.sum_of_gemms(call, terms); });
      EXPECT_TRUE(is_as_exact_as_one_product(c, exact, precision))
          << to_string(precision) << " with depth " << shape.depth;
    }
  }
}

TEST_F(ActiveRows, OuterProductsReadNoOtherRow) {
  struct Shape {
    int64_t rows, gradients;
    std::vector<int64_t> operands;
    double share;
  };
  const Shape shapes[] = {{40003, 1024, {256, 256}, 0.3},      {40003, 1024, {256, 256}, 0.95},
                          {90001, 280, {45, 70}, 0.001},       {50000, 768, {250}, 0},
                          {5001, 4096, {1024, 1000}, 0.5},     {60000, 512, {128, 128, 128}, 0.6},
                          {20001, 1568, {196, 392}, kNoFlags}, {1025, 3000, {1150}, kNoFlags},
                          {1100, 3000, {333, 1001}, kNoFlags}, {3000, 4000, {70, 1000}, 0.99},
                          {9000, 130, {31, 70}, kNoFlags}};
  for (const Precision precision : kPrecisions) {
    for (const Shape& shape : shapes) {
      FlaggedRows rows(shape.rows, shape.share, precision);
      const Tensor gradients = rows.long_matrix(shape.gradients);
      std::vector<Gemm> products;
      std::vector<Tensor> exact;
      for (const int64_t width : shape.operands) {
        products.push_back({.a = gradients.transpose(),
                            .b = rows.long_matrix(width),
                            .c = rows.random(shape.gradients, width),
                            .beta = 1,
                            .column_flags = rows.flags()});
        add_exactly(products.back(), exact.emplace_back(products.back().c.to(DType::f64)));
        rows.spoil_skipped(products.back().b);
      }
      rows.spoil_skipped(gradients);
      rows.run([&](Call& call) { call.toolbox.gemms(call, products); });
      for (size_t i = 0; i < products.size(); ++i) {
        EXPECT_TRUE(is_as_exact_as_one_product(products[i].c, exact[i], precision))
            << to_string(precision) << " with " << shape.gradients << " gradients";
      }
    }
  }
}

TEST_F(ActiveRows, SumsThatShareALaunchOrAResultAreAllAdded) {
  FlaggedRows rows(300, kNoFlags, Precision::f32);
  const Tensor ones = Tensor::empty({1, 300}, DType::f64, kGpu);
  fill(ones, 1);
  std::vector<RowSum> sums;
  std::vector<Tensor> exact;
  for (int i = 0; i < 20; ++i) {
    const int64_t columns = i < 12 ? 1 + 97 * i : 500;
    const bool is_tied = i > 12;
    const Tensor out = is_tied ? sums.back().out : rows.random(1, columns).select(0, 0);
    if (!is_tied) exact.push_back(out.unsqueeze(0).to(DType::f64));
    sums.push_back({rows.long_matrix(columns), out, true});
    add_exactly({.a = ones, .b = sums.back().in, .c = {}}, exact.back());
  }
  rows.run([&](Call& call) { call.toolbox.sum_rows(call, sums); });
  for (size_t i = 0; i < exact.size(); ++i) {
    EXPECT_TRUE(close(sums[i].out.unsqueeze(0), exact[i], Precision::f32)) << i;
  }
}

TEST_F(ActiveRows, TrainingGivesTheReference) {
  const Spec specs[] = {{.input = 25, .hidden = 64, .direction = Direction::concat},
                        {.cell = Cell::gru_reset_before,
                         .input = 32,
                         .hidden = 48,
                         .layers = 2,
                         .direction = Direction::concat}};
  std::vector<Case> tests;
  for (const Precision precision : kPrecisions) {
    Case& test = tests.emplace_back(make_case(specs[tests.size() % 2], kGpu, true, 300, 701));
    test.workload.precision = precision;
    test.lengths = test.falling_lengths = test.mask = true;
    test.resets = test.input_layout.swapped = precision == Precision::tf32;
  }
  expect_lists(tests);
}

TEST_F(ActiveRows, TheStepwiseTierGivesTheReference) {
  const Spec specs[] = {{.input = 32, .hidden = 64, .direction = Direction::concat},
                        {.input = 24, .hidden = 70, .projection = 61},
                        {.cell = Cell::gru_reset_before, .input = 9, .hidden = 33},
                        {.cell = Cell::gru, .input = 40, .hidden = 96}};
  std::vector<Case> tests;
  for (const Precision precision : kPrecisions) {
    for (const bool train : {false, true}) {
      const Spec& spec = specs[(tests.size() / 2 + (train ? 0 : 3)) % 4];
      Case& test = tests.emplace_back(make_case(spec, kGpu, train, 7, 26001));
      test.workload.precision = precision;
      test.lengths = test.mask = true;
      test.falling_lengths = train;
      test.resets = precision == Precision::f16;
      test.plan.tier = "stepwise";
    }
  }
  expect_lists(tests);
}

}  // namespace
}  // namespace rondo::test
