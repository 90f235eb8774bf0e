// What a cell reads and writes, and how it describes itself. docs/architecture.md has the contract.
//
// The headers in this folder have no guard and no includes: each back end includes them, in the
// order of `all.h`, inside a namespace of its own, with RONDO_CELL marking the functions.
// `V` is a float or a vector of them. `Math` gives `constant`, `sigmoid`, `tanh` and `if_positive`.

constexpr int kMaxGates = 4;
constexpr int kMaxSaved = 5;
constexpr int kPeepholes = 3;

// One product of a step, and the arithmetic after it. The first phase multiplies h; each later one
// multiplies what the phase before it returned; the last returns the new h.
struct Phase {
  int first_gate;  // It multiplies these row blocks of weight_hh,
  int gates;
  bool projects;    // or else weight_hr, and then its units are those of h.
  int first_saved;  // It sets these entries of `saved`.
  int saved;
};

// The declarations that most cells share.
struct PlainCell {
  static constexpr int kPhases = 1;
  static constexpr bool kCellState = false;
  static constexpr bool kPeephole = false;
  static constexpr bool kAttention = false;
  // The last gate treats its product apart from its input, so each has its own bias and gradient.
  static constexpr bool kSplitGate = false;
  static constexpr bool kBackwardReadsState = false;
};

// What a unit's arithmetic takes besides its state, in both passes.
template <class V>
struct Extras {
  V peephole[kPeepholes];
  V attention;
  V leak;
};

template <class V>
struct Unit : Extras<V> {
  V h;                   // Read only.
  V c;                   // Updated in place.
  V input[kMaxGates];    // weight_ih x and both biases, by gate.
  V product[kMaxGates];  // By gate; the split gate's includes its bias_hh. A projection's is first.
  V saved[kMaxSaved];    // The tape.
};

// Phases run last to first. Each sets the gradients that its own transposed product needs.
template <class V>
struct UnitGradient : Extras<V> {
  V saved[kMaxSaved];
  V h_before;
  V dh;         // In: of the new h. Out: of the old h, but for its path through the first product.
  V dc;         // In: of the new c. Out: of the old c.
  V dreturned;  // In, for all but the last phase: of what this phase returned.
  // Out: of `input`, by gate; then of the split gate's product, or of the projection's.
  V dgate[kMaxGates + 1];
  V dpeephole[kPeepholes];
  V dattention;
};

// The entry of `dgate` that holds the gradient of a phase's `index`th product.
constexpr int gradient_of_product(Phase phase, int index, int gates, bool split_gate) {
  const int gate = phase.first_gate + index;
  return phase.projects || (split_gate && gate == gates - 1) ? gates : gate;
}
