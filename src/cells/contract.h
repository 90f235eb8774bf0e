// How a cell describes itself. The stack, the planners and the kernels loop over these lists, and
// know nothing else of a cell. docs/architecture.md explains the contract with an example.
//
// Everything that a cell's arithmetic sees is one value for each unit of each sequence. A `width`
// below says how many units: it is an index into the layer's widths, which are only known later.
// This file has no includes, because NVRTC compiles it too.
#pragma once

namespace rondo::cells {

constexpr int kMaxWidths = 4;
constexpr int kMaxStates = 8;
constexpr int kMaxInputs = 16;
constexpr int kMaxOutputs = 8;
constexpr int kMaxConstants = 56;
constexpr int kMaxSources = 24;  // The tensors that the constants come from.
constexpr int kMaxNumbers = 24;
constexpr int kMaxMatrices = 8;
constexpr int kMaxGates = 8;
constexpr int kMaxSums = 4;  // In one exchange.
constexpr int kMaxStages = 8;
constexpr int kMaxSaved = 48;
constexpr int kMaxGradients = 48;

// Stands for an index that refers to nothing.
constexpr int kNone = -1;

template <class T, int kCapacity>
struct List {
  int size = 0;
  T items[kCapacity] = {};

  // Returns the new item's index.
  constexpr int add(const T& item) {
    items[size] = item;
    return size++;
  }
  constexpr const T& operator[](int index) const { return items[index]; }
  constexpr T& operator[](int index) { return items[index]; }
  constexpr const T* begin() const { return items; }
  constexpr const T* end() const { return items + size; }
};

// [batch, width], carried from step to step in f32. The first state is the one that the first stage
// exchanges, so the last stage must set it.
struct State {
  int width = 0;
  int stage = 0;        // The stage that sets it. Later stages see the new value.
  bool is_read = true;  // Otherwise the old value matters only as the first stage's operand.
  // For the first state, a promise that lets a kernel choose its scale before it is known. Its new
  // magnitude is at most 1, or the old one if it is read. Nor does it exceed the largest old state
  // plus the products and the biases of one gate.
  bool is_squashed = false;
};

// A stream that the caller gives: [steps, batch, width], or one value for all those units.
struct Input {
  int width = 0;
  bool per_unit = true;
  int gradient = kNone;  // Without `per_unit`, each unit sets its share of the gradient.
  bool is_read_in_backward = true;
};

// A stream that the cell writes: [steps, batch, width], and zero at skipped steps. The first one
// feeds the next layer. The caller may leave the others out.
struct Output {
  int width = 0;
  int stage = 0;
};

// What a constant varies with. Only one that varies by unit alone can have a gradient; any other
// that needs one is an input whose steps are all the same memory.
enum class Extent {
  number,               // Nothing: it is passed by value.
  chain,                // It is the index of the direction or the head that runs.
  units,                // [width]
  sequences_and_units,  // [batch, width]; such a constant is a stage's mask.
};

// One gate's part of one of the caller's tensors, or for a number its index.
struct Term {
  int source = 0;
  int gate = 0;
};

// A value that is the same at every step: the sum of its terms, of which absent ones count as zero.
struct Constant {
  int width = 0;
  Extent extent = Extent::units;
  List<Term, 2> terms{};
  int stage = kNone;  // The stage whose backward sets its gradient, if it has one.
  // A bias is added by the kernels, to the product that has this gradient, and shares the gradient.
  int bias_of = kNone;
};

// [gates * rows, columns], where a gate is any block of rows with one for each unit.
struct Matrix {
  int gates = 1;
  int row_width = 0;
  int column_width = kNone;  // The input's matrix has the input's width instead.
};

// What passes between units before a stage's arithmetic.
enum class Exchange {
  none,     // Nothing: such a stage prepares an operand, or serves a cell without a matrix.
  product,  // Some gates of a matrix, times the operand.
  sum,      // The sums over all units of some values, as a norm needs them.
};

// One exchange, and the unit-wise arithmetic after it. The operand is what the stage before it
// sent; in the first stage, which cannot be a sum, it is the first state.
struct Stage {
  int width = 0;
  Exchange exchange = Exchange::product;
  int matrix = kNone;
  int first_gate = 0;
  List<int, kMaxGates> received{};  // For each value that the exchange delivers, its gradient.
  int mask = kNone;                 // A constant that scales the operand, if the caller gives it.
  // This many pairs lead the sums. To the second of a pair, the exchange adds how far the first
  // lies from its mean, squared. That gives a variance in one exchange, and without cancellation.
  int spreads = 0;
};

// A value that the tape keeps for backward. Later stages of the same width can read it too.
struct Saved {
  int width = 0;
  int stage = 0;
  // It is the stage's operand before the mask. The tape keeps that anyway, so the cell does not set
  // it and it takes no room.
  bool is_operand = false;
  bool is_taped = true;  // Otherwise it only serves later stages. Such values come last.
};

// A value that backward writes out for every step. Large products after the loop turn these into
// the gradients of the matrices and the input. Earlier stages of the same width can read it too.
struct Gradient {
  int width = 0;
  int stage = 0;
  bool is_kept = true;  // Otherwise it only serves a sum or earlier stages, and may stay unwritten.
};

struct Declaration {
  List<State, kMaxStates> states{};
  List<Input, kMaxInputs> inputs{};
  List<Output, kMaxOutputs> outputs{};
  List<Constant, kMaxConstants> constants{};
  List<Matrix, kMaxMatrices> matrices{};
  List<Stage, kMaxStages> stages{};
  List<Saved, kMaxSaved> saved{};
  List<Gradient, kMaxGradients> gradients{};
  // The matrix that projects x, which kernels may fold in. Its gates have the first gradients. A
  // received value that shares one of those is only ever used in a sum with that gate.
  int input_matrix = kNone;

  constexpr int projected_gates() const {
    return input_matrix == kNone ? 0 : matrices[input_matrix].gates;
  }
  // Without an input matrix, it is the first stage's.
  constexpr int projected_width() const {
    return input_matrix == kNone ? stages[0].width : matrices[input_matrix].row_width;
  }
  constexpr int last_stage() const { return stages.size - 1; }
  constexpr int operand_width(int stage) const {
    return stage == 0 ? states[0].width : stages[stage - 1].width;
  }

  constexpr bool multiplies(int stage) const {
    return stage < stages.size && stages[stage].exchange == Exchange::product;
  }
  constexpr bool sums(int stage) const {
    return stage < stages.size && stages[stage].exchange == Exchange::sum;
  }
  // The values that go into a stage's exchange. Past the last stage there are none.
  constexpr int operands(int stage) const {
    return sums(stage) ? stages[stage].received.size : multiplies(stage) ? 1 : 0;
  }
  constexpr int count_stages(Exchange exchange) const {
    int count = 0;
    for (const Stage& stage : stages) count += stage.exchange == exchange ? 1 : 0;
    return count;
  }
  constexpr bool has_exchange() const { return count_stages(Exchange::none) < stages.size; }

  // The constant that is added to the product with this gradient, or `kNone`.
  constexpr int bias_of(int gradient) const {
    for (int i = 0; i < constants.size; ++i) {
      if (constants[i].bias_of == gradient) return i;
    }
    return kNone;
  }
  // Where a received value shares a projected gate's gradient, the bias goes with the projection.
  constexpr int received_bias(int stage, int index) const {
    const int gradient = stages[stage].received[index];
    return gradient < projected_gates() ? kNone : bias_of(gradient);
  }

  // The constants other than biases that have gradients.
  constexpr int learned_factors() const {
    int count = 0;
    for (const Constant& constant : constants) {
      count += constant.stage != kNone && constant.bias_of == kNone ? 1 : 0;
    }
    return count;
  }

  constexpr bool is_mask(int constant) const {
    for (const Stage& stage : stages) {
      if (stage.mask == constant) return true;
    }
    return false;
  }

  // Whether a stage after the one that sets a saved value is able to read it.
  constexpr bool outlives_stage(int saved_index) const {
    const Saved& value = saved[saved_index];
    for (int later = value.stage + 1; !value.is_operand && later < stages.size; ++later) {
      if (stages[later].width == value.width) return true;
    }
    return false;
  }

  // The saved values that forward writes for backward.
  constexpr int taped_values() const {
    int count = 0;
    for (const Saved& value : saved) count += value.is_taped && !value.is_operand ? 1 : 0;
    return count;
  }

  constexpr int sources() const {
    int count = 0;
    for (const Constant& constant : constants) {
      for (const Term& term : constant.terms) {
        if (constant.extent >= Extent::units && term.source >= count) count = term.source + 1;
      }
    }
    return count;
  }

  // The gates of a source that are read, or only those that have gradients, and their width.
  constexpr Matrix learned_gates(int source) const { return gates_of(source, true); }
  constexpr Matrix gates_of(int source, bool only_learned = false) const {
    Matrix found{.gates = 0};
    for (const Constant& constant : constants) {
      for (const Term& term : constant.terms) {
        if (constant.extent < Extent::units || term.source != source) continue;
        if (only_learned && constant.stage == kNone) continue;
        found.row_width = constant.width;
        if (term.gate >= found.gates) found.gates = term.gate + 1;
      }
    }
    return found;
  }
};

// A declaration with the sizes of one layer.
struct CellShape {
  const Declaration* cell = nullptr;
  int widths[kMaxWidths] = {};

  constexpr int widest() const {
    int most = 0;
    for (const int width : widths) most = width > most ? width : most;
    return most;
  }
};

}  // namespace rondo::cells
