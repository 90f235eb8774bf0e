// Gives each value that crosses the edge of a stage its entry in the contract's lists.
#include <algorithm>

#include "base/fail.h"
#include "program/compiled.h"
#include "program/derivative.h"
#include "program/tape_choice.h"

namespace rondo::program {
namespace {

template <class T, int kCapacity>
int add_to(cells::List<T, kCapacity>& list, const T& item, const char* what) {
  if (list.size == kCapacity) fail("program: it needs more than {} {}, the limit", kCapacity, what);
  return list.add(item);
}

template <class T, int kCapacity>
T& entry_at(cells::List<T, kCapacity>& list, int index, const char* what) {
  while (list.size <= index) add_to(list, T{}, what);
  return list[index];
}

class Lowering {
 public:
  explicit Lowering(Graph graph)
      : graph_(std::move(graph)),
        cut_(cut_into_stages(graph_)),
        forward_values_(graph_.size()),
        gradient_of_(differentiate(graph_, cut_)),
        forward_stores_(cut_.size()),
        backward_stores_(cut_.size()) {}

  Compiled run() {
    for (const cells::Stage& stage : cut_.stages) cell_.stages.add(stage);
    declare_states_and_outputs();
    declare_matrices();
    declare_exchanges();
    declare_inputs();
    declare_constants();
    declare_taped();
    Compiled compiled{};
    compiled.forward.resize(cut_.size());
    compiled.backward.resize(cut_.size());
    // A routine asks stages that run before it to pass values on, so those are made after it.
    for (int stage = cut_.size() - 1; stage >= 0; --stage) {
      compiled.forward[stage] = make_routine(
          graph_, forward_stores_[stage], [&](int value) { return forward_entry(value, stage); });
    }
    for (int stage = 0; stage < cut_.size(); ++stage) {
      compiled.backward[stage] = make_routine(
          graph_, backward_stores_[stage], [&](int value) { return backward_entry(value, stage); });
    }
    for (int i = 0; i < cell_.states.size; ++i) {
      compiled.state_places.push_back(cut_.place_of_state(i));
    }
    if (const char* fault = cells::contract_fault(cell_)) fail("program: {}", fault);
    compiled.declaration = cell_;
    return compiled;
  }

 private:
  int width_of(int value) const { return graph_[value].width; }
  int gradient_or_zero(int value, int width) {
    return value == kNone || gradient_of_[value] == kNone ? graph_.literal(0, width)
                                                          : gradient_of_[value];
  }
  // A value that the step never uses counts as used by the first stage that could.
  int stage_of(int value) const {
    return graph_[value].stage != kNone ? graph_[value].stage
                                        : cut_.first_of_width(width_of(value));
  }
  std::vector<int> users_of(int value) const {
    std::vector<int> users;
    for (int user = value + 1; user < forward_values_; ++user) {
      users.insert(users.end(), std::ranges::count(graph_[user].operands, value), user);
    }
    for (const auto* results : {&graph_.new_states, &graph_.outputs}) {
      users.insert(users.end(), std::ranges::count(*results, value), kNone);
    }
    return users;
  }

  void declare_states_and_outputs() {
    for (int place = 0; place < std::ssize(graph_.new_states); ++place) {
      const int index = cut_.place_of_state(place), old = graph_.old_states[index];
      const int width = width_of(old), stage = cut_.last_of_width(width);
      const bool is_read = place > 0 || users_of(old) != cut_.received[0];
      add_to(cell_.states, {width, stage, is_read}, "states");
      forward_stores_[stage].push_back({{Field::state, place}, graph_.new_states[index]});
      backward_stores_[cut_.first_of_width(width)].push_back(
          {{Field::dstate, place}, gradient_or_zero(old, width)});
    }
    for (const int value : graph_.outputs) {
      const int stage = cut_.last_of_width(width_of(value));
      const int index = add_to(cell_.outputs, {width_of(value), stage}, "outputs");
      forward_stores_[stage].push_back({{Field::output, index}, value});
    }
  }

  void declare_matrices() {
    std::map<int, int> gates_used;
    for (const Op op : {Op::projected, Op::product}) {
      for (const int value : graph_.all(op)) {
        const Node& node = graph_[value];
        const int columns = op == Op::product ? width_of(node.operands[0]) : kNone;
        cells::Matrix& matrix = entry_at(cell_.matrices, node.index, "matrices");
        if (gates_used[node.index]++ == 0) matrix = {0, node.width, columns};
        if (matrix.row_width != node.width || matrix.column_width != columns) {
          fail("program: matrix {} is used at different widths", node.index);
        }
        matrix.gates = std::max(matrix.gates, node.gate + 1);
        if (op == Op::product) continue;
        if (cell_.input_matrix != kNone && cell_.input_matrix != node.index) {
          fail("program: it projects x by two matrices; the limit is one");
        }
        cell_.input_matrix = node.index;
      }
    }
    for (int index = 0; index < cell_.matrices.size; ++index) {
      if (gates_used[index] == cell_.matrices[index].gates) continue;
      fail("program: each gate of matrix {} must be used with exactly one operand", index);
    }
    if (cell_.projected_gates() > cells::kMaxGates) {
      fail("program: it projects x to more than {} gates, the limit", cells::kMaxGates);
    }
  }

  int add_gradient(int value, int stage, bool is_kept) {
    const int index = add_to(cell_.gradients, {width_of(value), stage, is_kept}, "gradients");
    gradient_values_.push_back(value);
    backward_stores_[stage].push_back({{Field::gradient, index}, value});
    return index;
  }

  // The last of the additions that are the only use of `value`.
  int sum_with(int value) const {
    const std::vector<int> users = users_of(value);
    const bool is_added = users.size() == 1 && users[0] != kNone && graph_[users[0]].op == Op::add;
    return is_added ? sum_with(users[0]) : value;
  }

  // A projected gate shares its gradient with a product that it is only ever added to.
  void declare_exchanges() {
    std::map<int, int> shared_gradient;
    std::vector<int> projected = graph_.all(Op::projected);
    std::ranges::sort(projected, {}, [&](int value) { return graph_[value].gate; });
    const std::vector<int> products = graph_.all(Op::product);
    for (const int value : projected) {
      const auto twin = std::ranges::find_if(products, [&](int product) {
        return sum_with(product) == sum_with(value) && !shared_gradient.contains(product) &&
               gradient_of_[product] == gradient_of_[value];
      });
      const bool shares = twin != products.end();
      const int index = add_gradient(gradient_or_zero(value, width_of(value)),
                                     stage_of(shares ? *twin : value), true);
      if (shares) shared_gradient[*twin] = index;
    }
    for (int stage = 0; stage < cut_.size(); ++stage) {
      cells::Stage& declared = cell_.stages[stage];
      for (const int value : cut_.received[stage]) {
        declared.received.add(shared_gradient.contains(value)
                                  ? shared_gradient[value]
                                  : add_gradient(gradient_or_zero(value, declared.width), stage,
                                                 declared.exchange == cells::Exchange::product));
      }
      for (int i = 0; stage > 0 && i < std::ssize(cut_.operands[stage]); ++i) {
        forward_stores_[stage - 1].push_back({{Field::sent, i}, cut_.operands[stage][i]});
      }
    }
  }

  void declare_inputs() {
    std::vector<int> values = graph_.all(Op::input);
    std::ranges::copy(graph_.all(Op::shared_input), std::back_inserter(values));
    for (const int value : values) {
      int gradient = kNone;
      if (const int wanted = gradient_of_[value]; wanted != kNone) {
        for (int i = 0; i < cell_.gradients.size; ++i) {
          if (gradient_values_[i] == wanted && cell_.gradients[i].is_kept) gradient = i;
        }
        if (gradient == kNone) gradient = add_gradient(wanted, stage_of(value), true);
      }
      entry_at(cell_.inputs, graph_[value].index, "inputs") = {
          .width = width_of(value),
          .per_unit = graph_[value].op == Op::input,
          .gradient = gradient,
          .is_read_in_backward = false};
    }
    if (std::ssize(values) != cell_.inputs.size) {
      fail("program: each input must be read, and at one width");
    }
  }

  void declare_constants() {
    const std::vector<int> constants = graph_.all(Op::constant);
    for (int value = 0; value < forward_values_; ++value) {
      const Node node = graph_[value];
      if (node.op != Op::constant && node.op != Op::number && node.op != Op::chain) continue;
      const bool is_tensor = node.op == Op::constant;
      if (node.index >= (is_tensor ? cells::kMaxSources : cells::kMaxNumbers)) {
        fail("program: it reads more than {} constants or {} numbers, the limits",
             cells::kMaxSources, cells::kMaxNumbers);
      }
      // The gates of one tensor get their gradients together.
      const bool is_learned =
          is_tensor && std::ranges::any_of(constants, [&](int other) {
            return graph_[other].index == node.index && gradient_of_[other] != kNone;
          });
      const int index = add_to(cell_.constants,
                               {.width = node.width,
                                .extent = is_tensor               ? cells::Extent::units
                                          : node.op == Op::number ? cells::Extent::number
                                                                  : cells::Extent::chain,
                                .terms = cells::terms({node.index, node.gate}),
                                .stage = is_learned ? stage_of(value) : kNone},
                               "constants");
      constant_index_[value] = index;
      if (!is_learned) continue;
      backward_stores_[stage_of(value)].push_back(
          {{Field::dconstant, index}, gradient_or_zero(value, node.width)});
    }
  }

  int add_saved(int value, const cells::Saved& saved) {
    const int index = add_to(cell_.saved, saved, "saved values");
    if (saved.is_operand) return index;
    passed_index_[value] = index;
    forward_stores_[saved.stage].push_back({{Field::saved, index}, value});
    return index;
  }

  void declare_taped() {
    std::map<int, int> stage_of_operand;
    std::vector<int> operands, results;
    for (int stage = 0; stage < cut_.size(); ++stage) {
      for (const Store& store : backward_stores_[stage]) results.push_back(store.from);
      if (cut_.stages[stage].exchange != cells::Exchange::product) continue;
      const int operand = cut_.operands[stage][0];
      if (width_of(operand) != cut_.stages[stage].width) continue;
      stage_of_operand[operand] = stage;
      operands.push_back(operand);
    }
    std::vector<int> taped = choose_taped(graph_, results, operands);
    std::ranges::stable_sort(taped, {}, [&](int v) { return stage_of_operand.contains(v); });
    for (const int value : taped) {
      const bool is_operand = stage_of_operand.contains(value);
      const int stage = is_operand ? stage_of_operand[value] : stage_of(value);
      taped_index_[value] = add_saved(value, {width_of(value), stage, is_operand});
    }
  }

  // Both passes read these alike.
  Entry constant_or_input(int value) const {
    const Node& node = graph_[value];
    if (node.op == Op::input || node.op == Op::shared_input) return {Field::input, node.index};
    const auto found = constant_index_.find(value);
    return found == constant_index_.end() ? Entry{} : Entry{Field::constant, found->second};
  }

  // What follows from no exchange is computed again, which costs less than passing it on.
  Entry forward_entry(int value, int stage) {
    const Node& node = graph_[value];
    if (node.op == Op::state) return {Field::state, cut_.place_of_state(node.index)};
    if (node.op == Op::projected) return {Field::projected, node.gate};
    if (node.follows_exchange && node.stage < stage) {
      if (!passed_index_.contains(value)) {
        add_saved(value, {.width = node.width, .stage = node.stage, .is_taped = false});
      }
      return {Field::saved, passed_index_[value]};
    }
    if (!is_exchange(node.op)) return constant_or_input(value);
    const std::vector<int>& received = cut_.received[stage];
    return {Field::received,
            static_cast<int>(std::ranges::find(received, value) - received.begin())};
  }

  Entry backward_entry(int value, int stage) {
    const Node& node = graph_[value];
    if (taped_index_.contains(value)) return {Field::saved, taped_index_[value]};
    if (!node.is_gradient) {
      const Entry entry = constant_or_input(value);
      if (entry.field == Field::input) cell_.inputs[entry.index].is_read_in_backward = true;
      return entry;
    }
    if (node.stage == stage || node.given == Field::dstate) return {node.given, node.index};
    for (int i = 0; i < cell_.gradients.size; ++i) {
      if (gradient_values_[i] == value && cell_.gradients[i].stage > stage) {
        return {Field::gradient, i};
      }
    }
    return {Field::gradient, add_gradient(value, node.stage, false)};
  }

  Graph graph_;
  const Cut cut_;
  const int forward_values_;
  const std::vector<int> gradient_of_;
  std::vector<std::vector<Store>> forward_stores_, backward_stores_;
  cells::Declaration cell_;
  std::vector<int> gradient_values_;  // The value of each of the declaration's gradients.
  std::map<int, int> constant_index_;
  // Among the saved values: those that backward reads, and those that later stages can read.
  std::map<int, int> taped_index_, passed_index_;
};

}  // namespace

Compiled lower_to_contract(Graph graph) { return Lowering(std::move(graph)).run(); }

}  // namespace rondo::program
