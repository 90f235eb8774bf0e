// The choice is a minimum cut. Flow runs from what backward cannot compute to what it needs, and
// passes through each value at the price of keeping that value.
#include "program/tape_choice.h"

#include <algorithm>

#include "base/fail.h"

namespace rondo::program {
namespace {

constexpr int kUnlimited = 1 << 20;

class Network {
 public:
  explicit Network(int vertices) : edges_of_(vertices) {}

  void connect(int from, int to, int capacity) {
    edges_of_[from].push_back(static_cast<int>(edges_.size()));
    edges_.push_back({to, capacity});
    edges_of_[to].push_back(static_cast<int>(edges_.size()));
    edges_.push_back({from, 0});
  }

  // Returns the vertices that can still reach the sink once no more flow fits.
  std::vector<bool> sink_side(int source, int sink) {
    for (;;) {
      std::vector<bool> reaches(edges_of_.size());
      if (!send_one(source, sink, reaches)) return reaches;
    }
  }

 private:
  struct Edge {
    int to;
    int room;
  };

  // It searches backwards, so a search that fails has visited just the sink's side.
  bool send_one(int source, int vertex, std::vector<bool>& visited) {
    if (vertex == source) return true;
    visited[vertex] = true;
    for (const int out : edges_of_[vertex]) {
      Edge& in = edges_[out ^ 1];
      if (in.room == 0 || visited[edges_[out].to] || !send_one(source, edges_[out].to, visited)) {
        continue;
      }
      --in.room;
      ++edges_[out].room;
      return true;
    }
    return false;
  }

  std::vector<Edge> edges_;  // Each lies next to its opposite.
  std::vector<std::vector<int>> edges_of_;
};

bool only_forward_has(Op op) { return is_exchange(op) || op == Op::state || op == Op::projected; }

}  // namespace

std::vector<int> choose_taped(const Graph& graph, const std::vector<int>& results,
                              const std::vector<int>& free) {
  const auto entry = [](int value) { return 2 * value; };
  const auto exit = [](int value) { return 2 * value + 1; };
  const int source = 2 * graph.size(), sink = source + 1;
  Network network(sink + 1);
  for (const int value : results) network.connect(exit(value), sink, kUnlimited);
  for (int value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    const bool can_be_kept = !node.is_gradient && (node.stage != kNone || node.op == Op::state);
    const int price = std::ranges::count(free, value) > 0 ? 0 : can_be_kept ? 1 : kUnlimited;
    network.connect(entry(value), exit(value), price);
    if (only_forward_has(node.op)) {
      // A gate without a use has no stage, and nothing needs it.
      if (can_be_kept || price == 0) network.connect(source, entry(value), kUnlimited);
    } else if (node.op != Op::gradient_of) {
      for (const int operand : graph.operands_of(value)) {
        network.connect(exit(operand), entry(value), kUnlimited);
      }
    }
  }
  const std::vector<bool> reaches_sink = network.sink_side(source, sink);
  std::vector<int> taped;
  for (int value = 0; value < graph.size(); ++value) {
    if (!reaches_sink[exit(value)]) continue;
    if (!reaches_sink[entry(value)]) {
      taped.push_back(value);
    } else if (only_forward_has(graph[value].op)) {
      fail("program: a custom gradient reads a value that the step does not use");
    }
  }
  return taped;
}

}  // namespace rondo::program
