#include "program/stages.h"

#include <algorithm>
#include <set>

#include "base/fail.h"

namespace rondo::program {
namespace {

class Cutter {
 public:
  explicit Cutter(Graph& graph) : graph_(graph) {
    for (int value = 0; value < graph.size(); ++value) {
      if (is_exchange(graph[value].op)) waiting_.insert(value);
    }
  }

  Cut run() {
    while (!waiting_.empty()) add_exchange();
    for (const auto* results : {&graph_.new_states, &graph_.outputs}) {
      for (const int value : *results) {
        if (cut_.last_of_width(width_of(value)) == kNone) add_plain_stage(width_of(value));
      }
    }
    end_with_first_state();
    for (int stage = 0; stage < cut_.size(); ++stage) place_values(stage);
    return cut_;
  }

 private:
  int width_of(int value) const { return graph_[value].width; }
  int operand_of(int exchange) const { return graph_[exchange].operands[0]; }
  bool multiplies_a_state(int exchange) const {
    return graph_[exchange].op == Op::product && graph_[operand_of(exchange)].op == Op::state;
  }

  // What must be computed before `value`. A custom gradient's targets count, so that they are still
  // to come when backward reaches it.
  std::vector<int> sources_of(int value) const {
    std::vector<int> sources = graph_.operands_of(value);
    for (const Route& route : graph_.routes) {
      if (route.custom == value) sources.push_back(route.target);
    }
    return sources;
  }

  std::vector<int> ready_exchanges() const {
    std::vector<bool> is_blocked(graph_.size());
    std::vector<int> ready;
    for (int value = 0; value < graph_.size(); ++value) {
      const bool waits = std::ranges::any_of(
          sources_of(value), [&](int source) { return static_cast<bool>(is_blocked[source]); });
      if (!waits && waiting_.contains(value)) ready.push_back(value);
      is_blocked[value] = waits || waiting_.contains(value);
    }
    return ready;
  }

  void add_stage(const cells::Stage& stage, std::vector<int> received, std::vector<int> operands) {
    if (cut_.size() == cells::kMaxStages) {
      fail("program: a step needs more than {} stages, which is the limit", cells::kMaxStages);
    }
    for (const int value : received) {
      if (value == kNone) continue;
      waiting_.erase(value);
      graph_[value].stage = cut_.size();
    }
    cut_.stages.push_back(stage);
    cut_.received.push_back(std::move(received));
    cut_.operands.push_back(std::move(operands));
  }
  void add_plain_stage(int width) {
    add_stage({.width = width, .exchange = cells::Exchange::none}, {}, {});
  }

  // An exchange whose operand is at hand goes first, since any other needs a stage to compute it.
  void add_exchange() {
    const std::vector<int> ready = ready_exchanges();
    const auto at_hand = std::ranges::find_if(ready, [&](int exchange) {
      return cut_.size() == 0 ? multiplies_a_state(exchange)
                              : width_of(operand_of(exchange)) == cut_.stages.back().width;
    });
    if (at_hand == ready.end()) return add_plain_stage(width_of(operand_of(ready[0])));
    if (cut_.size() == 0) cut_.first_state = graph_[operand_of(*at_hand)].index;
    graph_[*at_hand].op == Op::product ? add_products(*at_hand, ready) : add_sums(*at_hand, ready);
  }

  // The gates of one matrix that have one operand are one product.
  void add_products(int leader, const std::vector<int>& ready) {
    const Node like = graph_[leader];
    std::map<int, int> by_gate;
    for (const int value : ready) {
      const Node& node = graph_[value];
      if (node.op == Op::product && node.index == like.index && node.operands == like.operands) {
        by_gate[node.gate] = value;
      }
    }
    const int first_gate = by_gate.begin()->first;
    std::vector<int> received;
    for (const auto& [gate, value] : by_gate) {
      if (gate != first_gate + std::ssize(received) || received.size() == cells::kMaxGates) break;
      received.push_back(value);
    }
    add_stage({.width = like.width, .matrix = like.index, .first_gate = first_gate}, received,
              {like.operands[0]});
  }

  // A spread travels behind the plain sum of its second operand.
  void add_sums(int leader, std::vector<int> ready) {
    std::erase_if(ready, [&](int value) {
      return graph_[value].op == Op::product || width_of(value) != width_of(leader) ||
             width_of(operand_of(value)) != width_of(operand_of(leader));
    });
    cells::Stage stage{.width = width_of(leader), .exchange = cells::Exchange::sum};
    std::vector<int> received, operands;
    const auto is_taken = [&](int value) { return std::ranges::count(received, value) > 0; };
    for (const int value : ready) {
      if (graph_[value].op != Op::spread || std::ssize(received) + 2 > cells::kMaxSums) continue;
      const int centred = graph_[value].operands[1];
      const int partner = graph_.add({{Op::sum, stage.width, {centred, kNone, kNone}}});
      received.insert(received.end(),
                      {waiting_.contains(partner) && !is_taken(partner) ? partner : kNone, value});
      operands.insert(operands.end(), {centred, operand_of(value)});
      ++stage.spreads;
    }
    for (const int value : ready) {
      if (graph_[value].op != Op::sum || is_taken(value) || received.size() == cells::kMaxSums) {
        continue;
      }
      received.push_back(value);
      operands.push_back(operand_of(value));
    }
    add_stage(stage, received, operands);
  }

  void end_with_first_state() {
    const auto ends_step = [&](int state) { return width_of(state) == cut_.stages.back().width; };
    const auto found = std::ranges::find_if(graph_.old_states, ends_step);
    if (cut_.stages[0].exchange == cells::Exchange::none && found != graph_.old_states.end()) {
      cut_.first_state = graph_[*found].index;
    }
    const int first = graph_.old_states[cut_.first_state];
    if (!ends_step(first)) add_plain_stage(width_of(first));
  }

  void place_values(int stage) {
    if (stage + 1 < cut_.size()) {
      for (const int value : cut_.operands[stage + 1]) place(value, stage);
    }
    for (const auto* results : {&graph_.new_states, &graph_.outputs}) {
      for (const int value : *results) {
        if (cut_.last_of_width(width_of(value)) == stage) place(value, stage);
      }
    }
  }

  void place(int value, int stage) {
    if (graph_[value].stage != kNone) return;
    graph_[value].stage = stage;
    for (const int source : sources_of(value)) place(source, stage);
  }

  Graph& graph_;
  std::set<int> waiting_;
  Cut cut_;
};

}  // namespace

int Cut::first_of_width(int width) const {
  const auto found = std::ranges::find(stages, width, &cells::Stage::width);
  return found == stages.end() ? kNone : static_cast<int>(found - stages.begin());
}

int Cut::last_of_width(int width) const {
  int last = size() - 1;
  while (last >= 0 && stages[last].width != width) --last;
  return last;
}

Cut cut_into_stages(Graph& graph) { return Cutter(graph).run(); }

}  // namespace rondo::program
