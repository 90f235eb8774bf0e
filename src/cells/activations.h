// Each activation, and its slope as a function of its value. Only ReLU has a leak. One that
// squashes gives a magnitude of at most 1, and of at most its argument's.

struct Logistic {
  static constexpr bool kSquashes = false;

  template <class Math, class V>
  static RONDO_CELL V value(V x, V /*leak*/ = {}) {
    return Math::sigmoid(x);
  }
  template <class Math, class V>
  static RONDO_CELL V slope(V y, V /*leak*/ = {}) {
    return y * (Math::constant(1) - y);
  }
};

struct Tanh {
  static constexpr bool kSquashes = true;

  template <class Math, class V>
  static RONDO_CELL V value(V x, V /*leak*/ = {}) {
    return Math::tanh(x);
  }
  template <class Math, class V>
  static RONDO_CELL V slope(V y, V /*leak*/ = {}) {
    return Math::constant(1) - y * y;
  }
};

struct Relu {
  static constexpr bool kSquashes = false;

  template <class Math, class V>
  static RONDO_CELL V value(V x, V leak) {
    const V zero = Math::constant(0);
    // Without a leak, -infinity gives 0 rather than 0 * -infinity. NaN passes.
    const V below = Math::if_positive(leak * leak, leak * x, zero);
    return Math::if_positive(zero - x, below, x);
  }
  template <class Math, class V>
  static RONDO_CELL V slope(V y, V leak) {
    return Math::if_positive(y, Math::constant(1), leak);
  }
};
