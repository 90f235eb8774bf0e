// c' = f * c + i * g and h' = o * tanh(c'). Peepholes let the gates see c. A projection multiplies
// h' by weight_hr, in a second stage.
template <bool kWithPeephole, bool kWithProjection>
struct BasicLstm {
  // The four gates have these indices in every list.
  enum { kInput, kForget, kCandidate, kOutput, kGates };
  static constexpr int kCellBefore = kGates;                            // Among the saved values.
  static constexpr int kProjectionGradient = kGates;                    // Among the gradients.
  static constexpr int kPeepholes = gated_cell(kGates).constants.size;  // The first of three.

  static constexpr Declaration declare() {
    Declaration cell = gated_cell(kGates, kWithProjection ? kProjectedWidth : kHiddenWidth);
    cell.states[kH].is_squashed = !kWithProjection;
    cell.states.add({});
    cell.outputs.add({});
    for (int i = 0; i <= kCellBefore; ++i) cell.saved.add({});
    for (int i = 0; kWithPeephole && i < 3; ++i) {
      cell.constants.add({.terms = terms({kPeephole, i}), .stage = 0});
    }
    if (kWithProjection) {
      cell.matrices.add({.row_width = kProjectedWidth, .column_width = kHiddenWidth});
      Stage projection{.width = kProjectedWidth, .matrix = kWeightHr};
      projection.received.add(cell.gradients.add({.width = kProjectedWidth, .stage = 1}));
      cell.states[kH].stage = cell.outputs[kY].stage = cell.stages.add(projection);
    }
    return cell;
  }

  template <class Math, int kStage, class V>
  static RONDO_CELL void forward(Unit<V>& u) {
    if constexpr (kStage == 1) {
      u.output[kY] = u.state[kH] = u.received[0];
    } else {
      const V i = u.saved[kInput] = Math::sigmoid(gate_sum(u, kInput, 0));
      const V f = u.saved[kForget] = Math::sigmoid(gate_sum(u, kForget, 1));
      const V g = u.saved[kCandidate] =
          Math::tanh(u.projected[kCandidate] + u.received[kCandidate]);
      u.saved[kCellBefore] = u.state[kC];
      u.output[kEveryC] = u.state[kC] = f * u.state[kC] + i * g;
      const V o = u.saved[kOutput] = Math::sigmoid(gate_sum(u, kOutput, 2));
      const V h = o * Math::tanh(u.state[kC]);
      if constexpr (kWithProjection) {
        u.sent[0] = h;
      } else {
        u.output[kY] = u.state[kH] = h;
      }
    }
  }

  template <class Math, int kStage, class V>
  static RONDO_CELL void backward(UnitGradient<V>& u) {
    if constexpr (kStage == 1) {
      u.gradient[kProjectionGradient] = take_dh<Math>(u);
    } else {
      const V i = u.saved[kInput], f = u.saved[kForget], g = u.saved[kCandidate];
      const V o = u.saved[kOutput], c_before = u.saved[kCellBefore];
      const V c = f * c_before + i * g, squashed = Math::tanh(c);
      const V dh = kWithProjection ? u.dsent[0] : take_dh<Math>(u);
      V* const dgate = u.gradient;
      dgate[kOutput] = dh * (squashed * Logistic::slope<Math>(o));
      V dc = (u.dstate[kC] + u.doutput[kEveryC]) + dh * (o * Tanh::slope<Math>(squashed));
      if constexpr (kWithPeephole) dc = dc + dgate[kOutput] * u.constant[kPeepholes + 2];
      dgate[kInput] = dc * (g * Logistic::slope<Math>(i));
      dgate[kForget] = dc * (c_before * Logistic::slope<Math>(f));
      dgate[kCandidate] = dc * (i * Tanh::slope<Math>(g));
      u.dstate[kC] = dc * f;
      if constexpr (kWithPeephole) {
        u.dstate[kC] = u.dstate[kC] + dgate[kInput] * u.constant[kPeepholes] +
                       dgate[kForget] * u.constant[kPeepholes + 1];
        u.dconstant[kPeepholes] = dgate[kInput] * c_before;
        u.dconstant[kPeepholes + 1] = dgate[kForget] * c_before;
        u.dconstant[kPeepholes + 2] = dgate[kOutput] * c;
      }
    }
  }

 private:
  template <class V>
  static RONDO_CELL V gate_sum(const Unit<V>& u, int gate, int peephole) {
    const V sum = u.projected[gate] + u.received[gate];
    if constexpr (kWithPeephole) {
      return sum + u.constant[kPeepholes + peephole] * u.state[kC];
    } else {
      return sum;
    }
  }

  // Returns the gradient of the new h. The old h matters only through its product.
  template <class Math, class V>
  static RONDO_CELL V take_dh(UnitGradient<V>& u) {
    const V dh = u.dstate[kH] + u.doutput[kY];
    u.dstate[kH] = Math::constant(0);
    return dh;
  }
};

using Lstm = BasicLstm<false, false>;
using LstmPeephole = BasicLstm<true, false>;
using LstmProjection = BasicLstm<false, true>;
using LstmPeepholeProjection = BasicLstm<true, true>;
