// h' = f(weight_ih x + weight_hh h + both biases)
template <class Activation>
struct Rnn {
  static constexpr int kLeakConstant = gated_cell(1).constants.size;

  static constexpr Declaration declare() {
    Declaration cell = gated_cell(1);
    cell.constants.add({.extent = Extent::number, .terms = terms({kLeak})});
    cell.states[kH].is_squashed = Activation::kSquashes;
    cell.saved.add({});
    return cell;
  }

  template <class Math, int kStage, class V>
  static RONDO_CELL void forward(Unit<V>& u) {
    u.output[kY] = u.state[kH] = u.saved[0] =
        Activation::template value<Math>(u.projected[0] + u.received[0], u.constant[kLeakConstant]);
  }

  template <class Math, int kStage, class V>
  static RONDO_CELL void backward(UnitGradient<V>& u) {
    u.gradient[0] = (u.dstate[kH] + u.doutput[kY]) *
                    Activation::template slope<Math>(u.saved[0], u.constant[kLeakConstant]);
    u.dstate[kH] = Math::constant(0);
  }
};

using RnnTanh = Rnn<Tanh>;
using RnnRelu = Rnn<Relu>;
using RnnLogistic = Rnn<Logistic>;
