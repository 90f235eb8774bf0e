#include "check/reference/reference_layer.h"

#include <algorithm>
#include <tuple>

namespace rondo::check {
namespace {

Matrix repeated(const Matrix& row, int64_t count) {
  Matrix result(count, row.columns);
  for (int64_t i = 0; i < count; ++i) std::copy_n(row[0], row.columns, result[i]);
  return result;
}

void add_column_sums(Matrix& sums, const Matrix& matrix) {
  for (int64_t row = 0; row < matrix.rows; ++row) {
    add_to(sums.view(), matrix.view().some_rows(row, 1));
  }
}

void zero_row(Matrix& matrix, int64_t row) { std::fill_n(matrix[row], matrix.columns, 0.0); }

// The value and the slope. Each comparison lets NaN through.
std::pair<double, double> evaluated(const GateFunction& function, double x) {
  using Kind = GateFunction::Kind;
  const double alpha = function.alpha, beta = function.beta;
  const double logistic = 1 / (1 + std::exp(-x)), line = alpha * x + beta;
  switch (function.kind) {
    case Kind::sigmoid:
      return {logistic, logistic * (1 - logistic)};
    case Kind::tanh:
      return {std::tanh(x), 1 - std::tanh(x) * std::tanh(x)};
    case Kind::relu:
    case Kind::thresholded_relu:
      return {x <= alpha ? 0 : x, x > alpha ? 1 : 0};
    case Kind::affine:
      return {line, alpha};
    case Kind::leaky_relu:
      return {x <= 0 ? alpha * x : x, x > 0 ? 1 : alpha};
    case Kind::scaled_tanh:
      return {alpha * std::tanh(beta * x), alpha * beta / std::pow(std::cosh(beta * x), 2)};
    case Kind::hard_sigmoid:
      return {std::clamp(line, 0., 1.), line >= 0 && line <= 1 ? alpha : 0};
    case Kind::elu:
      return {x <= 0 ? alpha * std::expm1(x) : x, x > 0 ? 1 : alpha * std::exp(x)};
    case Kind::softsign:
      return {x / (1 + std::abs(x)), std::pow(1 + std::abs(x), -2)};
    default:
      return {x > 40 ? x : std::log1p(std::exp(x)), logistic};
  }
}

}  // namespace

ReferenceLayer::ReferenceLayer(const Spec& spec, const ReferenceWeights& weights,
                               const ReferenceWeights& transposed, const Schedule& schedule,
                               bool reverse, Matrix recurrent_mask, Disturbance& disturbance)
    : spec_(spec),
      weights_(weights),
      transposed_(transposed),
      schedule_(schedule),
      reverse_(reverse),
      activations_(spec.activations_of(spec.directions() > 1 && reverse ? 1 : 0)),
      recurrent_mask_(std::move(recurrent_mask)),
      disturbance_(disturbance) {}

double ReferenceLayer::activated(int role, double value, double& slope) {
  const GateFunction& function = activations_[role];
  std::tie(value, slope) = evaluated(function, value);
  value = disturbance_.rounded(value);
  // The kernels take these two slopes from the rounded value.
  if (function.kind == GateFunction::Kind::sigmoid) slope = value * (1 - value);
  if (function.kind == GateFunction::Kind::tanh) slope = 1 - value * value;
  return value;
}

double ReferenceLayer::gate(int role, int64_t row, int64_t column, double sum) {
  const bool is_clipped = spec_.clip != 0 && std::abs(sum) > spec_.clip;
  double& slope = slopes_[row][column];
  gates_[row][column] = activated(role, is_clipped ? std::copysign(spec_.clip, sum) : sum, slope);
  if (is_clipped) slope = 0;
  return gates_[row][column];
}

bool ReferenceLayer::resets_before() const {
  return spec_.cell == Cell::gru_reset_before || spec_.cell == Cell::augru_reset_before;
}

template <class Visit>
void ReferenceLayer::for_running(int64_t step, Visit visit) const {
  for (int64_t sequence = 0; sequence < schedule_.batch; ++sequence) {
    const int64_t row = step * schedule_.batch + sequence;
    if (schedule_.runs[row]) visit(row, sequence);
  }
}

void ReferenceLayer::apply_resets(int64_t step, State& state) const {
  for (int64_t sequence = 0; sequence < schedule_.batch; ++sequence) {
    if (!schedule_.resets[step * schedule_.batch + sequence]) continue;
    zero_row(state.h, sequence);
    zero_row(state.c, sequence);
  }
}

ReferenceLayer::State ReferenceLayer::forward(Matrix x, State state) {
  const int64_t rows = x.rows;
  x_ = std::move(x);
  for (int64_t row = 0; row < rows; ++row) {
    if (!schedule_.runs[row]) zero_row(x_, row);
  }
  y_ = Matrix(rows, spec_.state_width());
  cells_ = c_before_ = second_factor_ = Matrix(rows, spec_.hidden);
  h_before_ = h_dropped_ = Matrix(rows, state.h.columns);
  gates_ = slopes_ = Matrix(rows, spec_.gates() * spec_.hidden);
  doubt_.assign(rows, 0);
  from_x_ = repeated(weights_.bias_ih, rows);
  from_h_ = repeated(weights_.bias_hh, rows);
  add_product(from_x_.view(), x_.view(), transposed_.ih.view());

  for (int64_t order = 0; order < schedule_.steps; ++order) {
    const int64_t step = step_at(order);
    apply_resets(step, state);
    for_running(step, [&](int64_t row, int64_t sequence) {
      std::copy_n(state.c[sequence], spec_.hidden, c_before_[row]);
      for (int64_t j = 0; j < state.h.columns; ++j) {
        h_before_[row][j] = state.h[sequence][j];
        h_dropped_[row][j] = state.h[sequence][j] * recurrent_mask_[sequence][j];
      }
    });
    add_product(at_step(from_h_, step).some_columns(0, direct_width()), at_step(h_dropped_, step),
                transposed_.hh.view().some_columns(0, direct_width()));
    if (spec_.cell == Cell::lstm) {
      lstm_step(step);
    } else if (is_gru()) {
      gru_step(step);
    } else {
      rnn_step(step);
    }
    if (state.h.columns != y_.columns) state.h = Matrix(schedule_.batch, y_.columns);
    for_running(step, [&](int64_t row, int64_t sequence) {
      std::copy_n(y_[row], y_.columns, state.h[sequence]);
      std::copy_n(cells_[row], spec_.hidden, state.c[sequence]);
    });
  }
  return state;
}

void ReferenceLayer::lstm_step(int64_t step) {
  const int64_t hidden = spec_.hidden;
  const Matrix& peephole = weights_.peephole;
  Matrix& unprojected = spec_.projection > 0 ? second_factor_ : y_;
  for_running(step, [&](int64_t row, int64_t) {
    for (int64_t j = 0; j < hidden; ++j) {
      const auto sum = [&](int which) {
        return from_x_[row][which * hidden + j] + from_h_[row][which * hidden + j];
      };
      // Without peepholes even an infinite c must not reach the gates.
      const auto peep = [&](int which, double c) {
        return spec_.peephole ? peephole[which][j] * c : 0;
      };
      const double c_before = c_before_[row][j];
      const double i = gate(0, row, j, sum(0) + peep(0, c_before));
      const double f = spec_.input_forget ? gates_[row][hidden + j] = 1 - i
                                          : gate(0, row, hidden + j, sum(1) + peep(1, c_before));
      const double g = gate(1, row, 2 * hidden + j, sum(2));
      const double c = cells_[row][j] = f * c_before + i * g;
      const double o = gate(0, row, 3 * hidden + j, sum(3) + peep(2, c));
      double slope = 0;
      unprojected[row][j] = o * activated(2, c, slope);
    }
  });
  if (spec_.projection > 0) {
    add_product(at_step(y_, step), at_step(unprojected, step), transposed_.hr.view());
  }
}

void ReferenceLayer::gru_step(int64_t step) {
  const int64_t hidden = spec_.hidden;
  for_running(step, [&](int64_t row, int64_t) {
    for (int64_t j = 0; j < 2 * hidden; ++j) {
      gate(0, row, j, from_x_[row][j] + from_h_[row][j]);
    }
    for (int64_t j = 0; j < hidden; ++j) {
      second_factor_[row][j] = gates_[row][j] * h_dropped_[row][j];
    }
  });
  if (resets_before()) {
    add_product(at_step(from_h_, step).some_columns(2 * hidden, hidden),
                at_step(second_factor_, step),
                transposed_.hh.view().some_columns(2 * hidden, hidden));
  }
  for_running(step, [&](int64_t row, int64_t) {
    for (int64_t j = 0; j < hidden; ++j) {
      const int64_t candidate = 2 * hidden + j;
      const double r = resets_before() ? 1 : gates_[row][j];
      const double n =
          gate(1, row, candidate, from_x_[row][candidate] + r * from_h_[row][candidate]);
      const double kept = (1 - schedule_.attention[row][0]) * gates_[row][hidden + j];
      y_[row][j] = kept * h_before_[row][j] + (1 - kept) * n;
    }
  });
}

void ReferenceLayer::rnn_step(int64_t step) {
  for_running(step, [&](int64_t row, int64_t) {
    double squares = 0;
    for (int64_t j = 0; j < spec_.hidden; ++j) {
      y_[row][j] = gate(0, row, j, from_x_[row][j] + from_h_[row][j]);
      if (spec_.cell != Cell::rnn_relu || spec_.is_altered()) continue;
      squares += from_x_[row][j] * from_x_[row][j] + from_h_[row][j] * from_h_[row][j];
    }
    doubt_[row] = disturbance_.relu_band * std::sqrt(squares / static_cast<double>(spec_.hidden));
  });
}

bool ReferenceLayer::is_in_doubt(int64_t row, int64_t unit) const {
  return std::abs(from_x_[row][unit] + from_h_[row][unit]) < doubt_[row];
}

void ReferenceLayer::settle_doubts(MatrixView<const double> observed_y) {
  for (int64_t row = 0; row < y_.rows; ++row) {
    for (int64_t j = 0; j < spec_.hidden; ++j) {
      if (is_in_doubt(row, j)) slopes_[row][j] = observed_y(row, j) > 0 ? 1.0 : spec_.leak;
    }
    doubt_[row] = 0;
  }
}

Matrix ReferenceLayer::backward(const Matrix& dy, const Matrix& dcells, State& dstate,
                                ReferenceWeights& dweights, Matrix& dattention) {
  const int64_t hidden = spec_.hidden;
  const int64_t direct = direct_width();
  dfrom_x_ = dfrom_h_ = Matrix(gates_.rows, gates_.columns);
  dy_ = Matrix(y_.rows, y_.columns);

  for (int64_t order = schedule_.steps - 1; order >= 0; --order) {
    const int64_t step = step_at(order);
    for_running(step, [&](int64_t row, int64_t sequence) {
      for (int64_t j = 0; j < dy_.columns; ++j) dy_[row][j] = dy[row][j] + dstate.h[sequence][j];
      for (int64_t j = 0; j < hidden; ++j) dstate.c[sequence][j] += dcells[row][j];
      zero_row(dstate.h, sequence);
    });
    if (dstate.h.columns != h_before_.columns)
      dstate.h = Matrix(schedule_.batch, h_before_.columns);
    if (spec_.cell == Cell::lstm) {
      lstm_step_back(step, dstate, dweights);
    } else if (is_gru()) {
      gru_step_back(step, dstate, dattention);
    } else {
      rnn_step_back(step);
    }
    Matrix ddropped(schedule_.batch, dstate.h.columns);
    add_product(ddropped.view(), at_step(dfrom_h_, step).some_columns(0, direct),
                weights_.hh.view().some_rows(0, direct));
    for_running(step, [&](int64_t, int64_t sequence) {
      for (int64_t j = 0; j < dstate.h.columns; ++j) {
        dstate.h[sequence][j] += ddropped[sequence][j] * recurrent_mask_[sequence][j];
      }
    });
    apply_resets(step, dstate);
  }

  const auto dfrom_h = dfrom_h_.view().transposed();
  add_product(dweights.ih.view(), dfrom_x_.view().transposed(), x_.view());
  add_product(dweights.hh.view().some_rows(0, direct), dfrom_h.some_rows(0, direct),
              h_dropped_.view());
  if (resets_before()) {
    add_product(dweights.hh.view().some_rows(direct, hidden), dfrom_h.some_rows(direct, hidden),
                second_factor_.view());
  }
  if (spec_.projection > 0) {
    add_product(dweights.hr.view(), dy_.view().transposed(), second_factor_.view());
  }
  add_column_sums(dweights.bias_ih, dfrom_x_);
  add_column_sums(dweights.bias_hh, dfrom_h_);
  Matrix dx(x_.rows, x_.columns);
  add_product(dx.view(), dfrom_x_.view(), weights_.ih.view());
  return dx;
}

void ReferenceLayer::lstm_step_back(int64_t step, State& dstate, ReferenceWeights& dweights) {
  const int64_t hidden = spec_.hidden;
  const Matrix& peephole = weights_.peephole;
  Matrix dunprojected(schedule_.batch, hidden);
  if (spec_.projection > 0) {
    add_product(dunprojected.view(), at_step(dy_, step), weights_.hr.view());
  } else {
    add_to(dunprojected.view(), at_step(dy_, step));
  }
  for_running(step, [&](int64_t row, int64_t sequence) {
    for (int64_t j = 0; j < hidden; ++j) {
      const double i = gates_[row][j];
      const double f = gates_[row][hidden + j];
      const double g = gates_[row][2 * hidden + j];
      const double o = gates_[row][3 * hidden + j];
      const double c_before = c_before_[row][j];
      double squashed_slope = 0;
      const double squashed = activated(2, cells_[row][j], squashed_slope);
      const auto slope = [&](int which) { return slopes_[row][which * hidden + j]; };
      const double dh = dunprojected[sequence][j];

      const double dsum_o = dh * squashed * slope(3);
      const double dc = dstate.c[sequence][j] + dh * o * squashed_slope + dsum_o * peephole[2][j];
      const double dsum_i = dc * (spec_.input_forget ? g - c_before : g) * slope(0);
      const double dsum_f = dc * c_before * slope(1);
      dfrom_x_[row][j] = dsum_i;
      dfrom_x_[row][hidden + j] = dsum_f;
      dfrom_x_[row][2 * hidden + j] = dc * i * slope(2);
      dfrom_x_[row][3 * hidden + j] = dsum_o;
      dstate.c[sequence][j] = dc * f + dsum_i * peephole[0][j] + dsum_f * peephole[1][j];
      dweights.peephole[0][j] += dsum_i * c_before;
      dweights.peephole[1][j] += dsum_f * c_before;
      dweights.peephole[2][j] += dsum_o * cells_[row][j];
    }
    std::copy_n(dfrom_x_[row], dfrom_x_.columns, dfrom_h_[row]);
  });
}

void ReferenceLayer::gru_step_back(int64_t step, State& dstate, Matrix& dattention) {
  const int64_t hidden = spec_.hidden;
  for_running(step, [&](int64_t row, int64_t sequence) {
    const double unattended = 1 - schedule_.attention[row][0];
    for (int64_t j = 0; j < hidden; ++j) {
      const int64_t update = hidden + j;
      const int64_t candidate = 2 * hidden + j;
      const double z = gates_[row][update];
      const double n = gates_[row][candidate];
      const double dkept = dy_[row][j] * (h_before_[row][j] - n);
      const double dsum_n = dy_[row][j] * (1 - unattended * z) * slopes_[row][candidate];
      dattention[row][0] -= dkept * z;
      dfrom_x_[row][update] = dfrom_h_[row][update] = dkept * unattended * slopes_[row][update];
      dfrom_x_[row][candidate] = dsum_n;
      dfrom_h_[row][candidate] = resets_before() ? dsum_n : dsum_n * gates_[row][j];
      dstate.h[sequence][j] = dy_[row][j] * unattended * z;
    }
  });
  Matrix dfactor(schedule_.batch, hidden);
  if (resets_before()) {
    add_product(dfactor.view(), at_step(dfrom_h_, step).some_columns(2 * hidden, hidden),
                weights_.hh.view().some_rows(2 * hidden, hidden));
  }
  for_running(step, [&](int64_t row, int64_t sequence) {
    for (int64_t j = 0; j < hidden; ++j) {
      const double r = gates_[row][j];
      const double dr = resets_before()
                            ? dfactor[sequence][j] * h_dropped_[row][j]
                            : dfrom_x_[row][2 * hidden + j] * from_h_[row][2 * hidden + j];
      dfrom_x_[row][j] = dfrom_h_[row][j] = dr * slopes_[row][j];
      dstate.h[sequence][j] += dfactor[sequence][j] * r * recurrent_mask_[sequence][j];
    }
  });
}

void ReferenceLayer::rnn_step_back(int64_t step) {
  for_running(step, [&](int64_t row, int64_t) {
    for (int64_t j = 0; j < spec_.hidden; ++j) {
      double slope = slopes_[row][j];
      if (disturbance_.shake_doubtful && is_in_doubt(row, j)) {
        slope += disturbance_.dice.pick({-1.0, 1.0}) * (1 - spec_.leak);
      }
      dfrom_x_[row][j] = dfrom_h_[row][j] = dy_[row][j] * slope;
    }
  });
}

}  // namespace rondo::check
