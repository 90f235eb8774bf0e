// One layer in one direction, in f64, written from the equations in docs/cells.md.
#pragma once

#include <cmath>
#include <vector>

#include "check/cases/dice.h"
#include "check/reference/matrix.h"
#include "rondo/spec.h"

namespace rondo::check {

/// `LayerWeights`, or their gradients. A bias is one row; absent biases and peepholes are zeros.
struct ReferenceWeights {
  Matrix ih, hh, bias_ih, bias_hh, hr, peephole;
};
/// In the order of `kWeightFields`.
inline constexpr std::array kReferenceFields{
    &ReferenceWeights::ih,      &ReferenceWeights::hh, &ReferenceWeights::bias_ih,
    &ReferenceWeights::bias_hh, &ReferenceWeights::hr, &ReferenceWeights::peephole};

/// Departures from exact arithmetic, by which the checker learns how much a result may move.
struct Disturbance {
  double rounding = 0;  ///< Every input and gate gets a random relative error of at most this.
  /// Rounding may flip the sign of a ReLU's input near zero, so its slope is "in doubt". This says
  /// how near, relative to the other inputs of the same step.
  double relu_band = 0;
  /// Moves each slope in doubt up or down by the difference between the ReLU's two slopes.
  bool shake_doubtful = false;
  Dice dice{0};

  double rounded(double value) {
    return rounding == 0 ? value : value * (1 + dice.uniform(-rounding, rounding));
  }
};

/// What the layers of some sequences share. Here and below, a row is `step * batch + sequence`.
struct Schedule {
  int64_t steps = 0;
  int64_t batch = 0;
  std::vector<bool> runs;
  std::vector<bool> resets;
  Matrix attention;  ///< [rows, 1]
};

class ReferenceLayer {
 public:
  struct State {
    Matrix h;  ///< [batch, width]; for a single step, its width may differ on the way in
    Matrix c;  ///< [batch, hidden]
  };

  /// `transposed` holds the transposes of the three matrices of `weights`.
  ReferenceLayer(const Spec& spec, const ReferenceWeights& weights,
                 const ReferenceWeights& transposed, const Schedule& schedule, bool reverse,
                 Matrix recurrent_mask, Disturbance& disturbance);

  /// Returns the final state.
  State forward(Matrix x, State state);
  const Matrix& y() const { return y_; }
  const Matrix& cells() const { return cells_; }

  /// Where a ReLU's slope is in doubt, takes it from the sign of the output under test.
  void settle_doubts(MatrixView<const double> observed_y);

  /// Turns `dstate` into the gradient of the initial state, adds to `dweights` and `dattention`,
  /// and returns the gradient of x.
  Matrix backward(const Matrix& dy, const Matrix& dcells, State& dstate, ReferenceWeights& dweights,
                  Matrix& dattention);

 private:
  bool is_gru() const { return spec_.gates() == 3; }
  bool resets_before() const;
  /// Counts the rows of `weight_hh` that multiply h itself. The others, in a GRU that resets first,
  /// multiply r * h.
  int64_t direct_width() const { return (resets_before() ? 2 : spec_.gates()) * spec_.hidden; }
  int64_t step_at(int64_t order) const { return reverse_ ? schedule_.steps - 1 - order : order; }
  template <class M>
  auto at_step(M& matrix, int64_t step) const {
    return matrix.view().some_rows(step * schedule_.batch, schedule_.batch);
  }
  /// Calls `visit(row, sequence)` for each sequence that runs at `step`.
  template <class Visit>
  void for_running(int64_t step, Visit visit) const;
  void apply_resets(int64_t step, State& state) const;
  /// Each sets `slope` to the derivative. `role` is the place among the direction's activations.
  double activated(int role, double value, double& slope);
  double gate(int role, int64_t row, int64_t column, double sum);

  void lstm_step(int64_t step);
  void gru_step(int64_t step);
  void rnn_step(int64_t step);
  // Each turns `dy_` and `dstate.c` into the gradients of the two products, and leaves in `dstate`
  // the share of the earlier state's gradient that does not pass through the direct product.
  void lstm_step_back(int64_t step, State& dstate, ReferenceWeights& dweights);
  void gru_step_back(int64_t step, State& dstate, Matrix& dattention);
  void rnn_step_back(int64_t step);
  bool is_in_doubt(int64_t row, int64_t unit) const;

  const Spec& spec_;
  const ReferenceWeights& weights_;
  const ReferenceWeights& transposed_;
  const Schedule& schedule_;
  bool reverse_;
  std::vector<GateFunction> activations_;
  Matrix recurrent_mask_;
  Disturbance& disturbance_;

  Matrix x_, y_, cells_;
  Matrix h_before_, c_before_;
  Matrix h_dropped_;        ///< What `weight_hh` multiplies
  Matrix second_factor_;    ///< What a step's second product multiplies: r * h, or o * tanh(c)
  Matrix from_x_, from_h_;  ///< The two products, each with its bias
  Matrix gates_;            ///< After their activations
  Matrix slopes_;           ///< Of the gates, by their sums
  /// For each row, the magnitude below which a ReLU's input is in doubt.
  std::vector<double> doubt_;
  Matrix dfrom_x_, dfrom_h_, dy_;
};

}  // namespace rondo::check
