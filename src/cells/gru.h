// h' = z * h + (1 - z) * n. The reset gate r scales the candidate's product or, in a phase of its
// own, that product's operand. With attention a, (1 - a) * z stands for z.
template <bool kResetBefore, bool kWithAttention>
struct BasicGru : PlainCell {
  enum { kReset, kUpdate, kCandidate, kCandidateProduct };
  static constexpr int kGates = 3;
  static constexpr int kSaved = kResetBefore ? 3 : 4;
  static constexpr int kPhases = kResetBefore ? 2 : 1;
  static constexpr bool kAttention = kWithAttention;
  static constexpr bool kSplitGate = !kResetBefore;
  static constexpr bool kBackwardReadsState = true;
  static constexpr Phase phase(int index) {
    if (!kResetBefore) return {0, 3, false, 0, 4};
    return index == 0 ? Phase{0, 2, false, 0, 2} : Phase{2, 1, false, 2, 1};
  }

  template <class Math, int kPhase, class V>
  static RONDO_CELL V forward(Unit<V>& u) {
    if constexpr (kPhase == 0) {
      u.saved[kReset] = Math::sigmoid(u.input[kReset] + u.product[kReset]);
      u.saved[kUpdate] = Math::sigmoid(u.input[kUpdate] + u.product[kUpdate]);
    }
    if constexpr (kPhase < kPhases - 1) {
      return u.saved[kReset] * u.h;
    } else {
      V product = u.product[kCandidate];
      if constexpr (!kResetBefore) {
        u.saved[kCandidateProduct] = product;
        product = u.saved[kReset] * product;
      }
      const V n = u.saved[kCandidate] = Math::tanh(u.input[kCandidate] + product);
      const V z = attended<Math>(u, u.saved[kUpdate]);
      return z * u.h + (Math::constant(1) - z) * n;
    }
  }

  template <class Math, int kPhase, class V>
  static RONDO_CELL void backward(UnitGradient<V>& u) {
    const V r = u.saved[kReset], n = u.saved[kCandidate];
    const V z = attended<Math>(u, u.saved[kUpdate]);
    if constexpr (kPhase == kPhases - 1) {
      u.dgate[kCandidate] = u.dh * ((Math::constant(1) - z) * Tanh::slope<Math>(n, u.leak));
    }
    if constexpr (kPhase == 0) {
      const V dz = u.dh * (u.h_before - n);
      u.dgate[kUpdate] = dz * attended<Math>(u, Logistic::slope<Math>(u.saved[kUpdate], u.leak));
      if constexpr (kAttention) u.dattention = Math::constant(0) - dz * u.saved[kUpdate];
      u.dh = u.dh * z;
      const V r_slope = Logistic::slope<Math>(r, u.leak);
      if constexpr (kResetBefore) {
        u.dgate[kReset] = u.dreturned * (u.h_before * r_slope);
        u.dh = u.dh + u.dreturned * r;
      } else {
        u.dgate[kReset] = u.dgate[kCandidate] * (u.saved[kCandidateProduct] * r_slope);
        u.dgate[kGates] = u.dgate[kCandidate] * r;
      }
    }
  }

 private:
  template <class Math, class V>
  static RONDO_CELL V attended(const Extras<V>& u, V value) {
    if constexpr (kAttention) {
      return (Math::constant(1) - u.attention) * value;
    } else {
      return value;
    }
  }
};

using Gru = BasicGru<false, false>;
using GruResetBefore = BasicGru<true, false>;
using Augru = BasicGru<false, true>;
using AugruResetBefore = BasicGru<true, true>;
