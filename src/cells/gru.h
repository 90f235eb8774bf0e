// h' = z * h + (1 - z) * n. The reset gate r scales the candidate's product or, in a stage of its
// own, that product's operand. With attention a, (1 - a) * z stands for z.
template <bool kResetBefore, bool kWithAttention>
struct BasicGru {
  // The three gates have these indices in every list. A reset after the product keeps that product
  // apart from the candidate's input, with a saved value, a gradient and a bias of its own.
  enum { kReset, kUpdate, kCandidate, kCandidateProduct };
  static constexpr int kGates = 3;
  static constexpr int kLast = kResetBefore ? 1 : 0;
  static constexpr int kStateBefore = kResetBefore ? 3 : 4;  // Among the saved values.
  static constexpr int kAttentionGradient = kResetBefore ? 3 : 4;

  static constexpr Declaration declare() {
    Declaration cell = gated_cell(kGates);
    cell.states[kH].is_read = true;
    cell.states[kH].is_squashed = !kWithAttention;
    for (int gate = 0; gate < kGates; ++gate) {
      cell.saved.add({.stage = gate == kCandidate ? kLast : 0});
    }
    if (kResetBefore) {
      cell.stages[0].received.size = kCandidate;
      cell.stages.add({.matrix = kWeightHh,
                       .first_gate = kCandidate,
                       .received = {1, {kCandidate}},
                       .mask = cell.stages[0].mask});
      cell.states[kH].stage = cell.outputs[kY].stage = kLast;
      cell.gradients[kCandidate].stage = cell.constants[kCandidate].stage = kLast;
    } else {
      cell.saved.add({});
      cell.stages[0].received[kCandidate] = cell.gradients.add({});
      cell.constants[kCandidate].terms = terms({kBiasIh, kCandidate});
      cell.constants.add(
          {.terms = terms({kBiasHh, kCandidate}), .stage = 0, .bias_of = kCandidateProduct});
    }
    cell.saved.add({.is_operand = true});
    if (kWithAttention) cell.inputs.add({.per_unit = false, .gradient = cell.gradients.add({})});
    return cell;
  }

  template <class Math, int kStage, class V>
  static RONDO_CELL void forward(Unit<V>& u) {
    if constexpr (kStage == 0) {
      u.saved[kReset] = Math::sigmoid(u.projected[kReset] + u.received[kReset]);
      u.saved[kUpdate] = Math::sigmoid(u.projected[kUpdate] + u.received[kUpdate]);
    }
    if constexpr (kStage < kLast) {
      u.sent[0] = u.saved[kReset] * u.state[kH];
    } else {
      V product = u.received[kResetBefore ? 0 : kCandidate];
      if constexpr (!kResetBefore) {
        u.saved[kCandidateProduct] = product;
        product = u.saved[kReset] * product;
      }
      const V n = u.saved[kCandidate] = Math::tanh(u.projected[kCandidate] + product);
      const V z = attended<Math>(u, u.saved[kUpdate]);
      u.output[kY] = u.state[kH] = z * u.state[kH] + (Math::constant(1) - z) * n;
    }
  }

  template <class Math, int kStage, class V>
  static RONDO_CELL void backward(UnitGradient<V>& u) {
    const V r = u.saved[kReset], n = u.saved[kCandidate], h = u.saved[kStateBefore];
    const V z = attended<Math>(u, u.saved[kUpdate]);
    V* const dgate = u.gradient;
    V& dh = u.dstate[kH];
    if constexpr (kStage == kLast) {
      dh = dh + u.doutput[kY];
      dgate[kCandidate] = dh * ((Math::constant(1) - z) * Tanh::slope<Math>(n));
    }
    if constexpr (kStage == 0) {
      const V dz = dh * (h - n);
      dgate[kUpdate] = dz * attended<Math>(u, Logistic::slope<Math>(u.saved[kUpdate]));
      if constexpr (kWithAttention) {
        u.gradient[kAttentionGradient] = Math::constant(0) - dz * u.saved[kUpdate];
      }
      dh = dh * z;
      const V r_slope = Logistic::slope<Math>(r);
      if constexpr (kResetBefore) {
        dgate[kReset] = u.dsent[0] * (h * r_slope);
        dh = dh + u.dsent[0] * r;
      } else {
        dgate[kReset] = dgate[kCandidate] * (u.saved[kCandidateProduct] * r_slope);
        dgate[kCandidateProduct] = dgate[kCandidate] * r;
      }
    }
  }

 private:
  template <class Math, class AnyUnit, class V>
  static RONDO_CELL V attended(const AnyUnit& u, V value) {
    if constexpr (kWithAttention) {
      return (Math::constant(1) - u.input[kAttention]) * value;
    } else {
      return value;
    }
  }
};

using Gru = BasicGru<false, false>;
using GruResetBefore = BasicGru<true, false>;
using Augru = BasicGru<false, true>;
using AugruResetBefore = BasicGru<true, true>;
