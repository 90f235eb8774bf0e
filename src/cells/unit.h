// What a cell's arithmetic reads and writes for one unit. The indices are those of its declaration.
//
// The headers that `all.h` lists have no guard and no includes. Each back end includes them inside
// a namespace of its own, with RONDO_CELL marking the functions. `V` is a float or a vector of
// them. `Math` gives `constant`, `sigmoid`, `tanh` and `if_positive`.

// For `forward<Math, kStage>`. A stage can use only the values of its own width.
template <class V>
struct Unit {
  V constant[kMaxConstants];
  V input[kMaxInputs];
  V projected[kMaxGates];  // The input's matrix times x, with the bias.
  V received[kMaxGates];   // From this stage's exchange.
  V state[kMaxStates];     // Updated in place.
  V saved[kMaxSaved];
  V output[kMaxOutputs];
  V sent[kMaxSums];  // For the next stage's exchange: one operand, or the values to sum.
};

// For `backward<Math, kStage>`, which runs the last stage first.
template <class V>
struct UnitGradient {
  V constant[kMaxConstants];
  V input[kMaxInputs];
  V saved[kMaxSaved];
  V doutput[kMaxOutputs];
  V dsent[kMaxSums];
  // It comes in as the gradient of the new state, and leaves as that of the old one. The kernel
  // then adds the path through the first stage's exchange.
  V dstate[kMaxStates];
  V gradient[kMaxGradients];
  V dconstant[kMaxConstants];  // This step's share; a bias needs none.
};

// Calls `visit.operator()<i>()` for each i below `kEnd`, so that a kernel can loop over a cell's
// lists and still decide everything about an entry at compile time.
template <int kEnd, int kIndex = 0, class Visit>
RONDO_CELL void for_each_index(const Visit& visit) {
  if constexpr (kIndex < kEnd) {
    visit.template operator()<kIndex>();
    for_each_index<kEnd, kIndex + 1>(visit);
  }
}

template <class Cell>
constexpr Declaration kDeclarationOf = Cell::declare();
