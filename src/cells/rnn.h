// h' = f(input + product)
template <class Activation>
struct Rnn : PlainCell {
  static constexpr int kGates = 1;
  static constexpr int kSaved = 1;
  static constexpr Phase phase(int /*index*/) { return {0, 1, false, 0, 1}; }

  template <class Math, int kPhase, class V>
  static RONDO_CELL V forward(Unit<V>& u) {
    u.saved[0] = Activation::template value<Math>(u.input[0] + u.product[0], u.leak);
    return u.saved[0];
  }

  template <class Math, int kPhase, class V>
  static RONDO_CELL void backward(UnitGradient<V>& u) {
    u.dgate[0] = u.dh * Activation::template slope<Math>(u.saved[0], u.leak);
    u.dh = Math::constant(0);
  }
};

using RnnTanh = Rnn<Tanh>;
using RnnRelu = Rnn<Relu>;
using RnnLogistic = Rnn<Logistic>;
