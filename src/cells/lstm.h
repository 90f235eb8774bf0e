// c' = f * c + i * g,  h' = o * tanh(c'), optionally with peepholes, or projected by weight_hr.
template <bool kWithPeephole, bool kWithProjection>
struct BasicLstm : PlainCell {
  enum { kInput, kForget, kCandidate, kOutput, kCellBefore };
  static constexpr int kGates = 4;
  static constexpr int kSaved = 5;
  static constexpr int kPhases = kWithProjection ? 2 : 1;
  static constexpr bool kCellState = true;
  static constexpr bool kPeephole = kWithPeephole;
  static constexpr Phase phase(int index) {
    return index == 0 ? Phase{0, 4, false, 0, 5} : Phase{0, 1, true, 5, 0};
  }

  template <class Math, int kPhase, class V>
  static RONDO_CELL V forward(Unit<V>& u) {
    if constexpr (kPhase == 1) {
      return u.product[0];
    } else {
      const V i = u.saved[kInput] = Math::sigmoid(gate_sum(u, kInput, 0));
      const V f = u.saved[kForget] = Math::sigmoid(gate_sum(u, kForget, 1));
      const V g = u.saved[kCandidate] = Math::tanh(u.input[kCandidate] + u.product[kCandidate]);
      u.saved[kCellBefore] = u.c;
      u.c = f * u.c + i * g;
      const V o = u.saved[kOutput] = Math::sigmoid(gate_sum(u, kOutput, 2));
      return o * Math::tanh(u.c);
    }
  }

  template <class Math, int kPhase, class V>
  static RONDO_CELL void backward(UnitGradient<V>& u) {
    if constexpr (kPhase == 1) {
      u.dgate[kGates] = u.dh;
    } else {
      const V i = u.saved[kInput], f = u.saved[kForget], g = u.saved[kCandidate];
      const V o = u.saved[kOutput], c_before = u.saved[kCellBefore];
      const V c = f * c_before + i * g, squashed = Math::tanh(c);
      const V dh = kWithProjection ? u.dreturned : u.dh;
      u.dgate[kOutput] = dh * (squashed * Logistic::slope<Math>(o, u.leak));
      V dc = u.dc + dh * (o * Tanh::slope<Math>(squashed, u.leak));
      if constexpr (kPeephole) dc = dc + u.dgate[kOutput] * u.peephole[2];
      u.dgate[kInput] = dc * (g * Logistic::slope<Math>(i, u.leak));
      u.dgate[kForget] = dc * (c_before * Logistic::slope<Math>(f, u.leak));
      u.dgate[kCandidate] = dc * (i * Tanh::slope<Math>(g, u.leak));
      u.dc = dc * f;
      if constexpr (kPeephole) {
        u.dc = u.dc + u.dgate[kInput] * u.peephole[0] + u.dgate[kForget] * u.peephole[1];
        u.dpeephole[0] = u.dgate[kInput] * c_before;
        u.dpeephole[1] = u.dgate[kForget] * c_before;
        u.dpeephole[2] = u.dgate[kOutput] * c;
      }
    }
    if constexpr (kPhase == kPhases - 1) u.dh = Math::constant(0);
  }

 private:
  template <class V>
  static RONDO_CELL V gate_sum(const Unit<V>& u, int gate, int peephole) {
    if constexpr (kPeephole) {
      return u.input[gate] + u.product[gate] + u.peephole[peephole] * u.c;
    } else {
      return u.input[gate] + u.product[gate];
    }
  }
};

using Lstm = BasicLstm<false, false>;
using LstmPeephole = BasicLstm<true, false>;
using LstmProjection = BasicLstm<false, true>;
using LstmPeepholeProjection = BasicLstm<true, true>;
