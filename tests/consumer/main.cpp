#include <rondo/rondo.h>

#include <cmath>

int main() {
  const rondo::Spec spec{.cell = rondo::Cell::rnn_tanh, .input = 1, .hidden = 1, .bias = false};
  const rondo::Tensor one = rondo::Tensor::from<float>({1}).reshape({1, 1});
  const auto out =
      rondo::forward(spec, {{.weight_ih = one, .weight_hh = one}}, one.expand({2, 1, 1}));
  return std::abs(out.h.to_vector<double>()[0] - std::tanh(1 + std::tanh(1))) < 1e-6 ? 0 : 1;
}
