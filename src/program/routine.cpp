#include "program/routine.h"

#include <set>

#include "base/fail.h"

namespace rondo::program {
namespace {

int count_operands(const Statement& statement) {
  return statement.entry.field == Field::none ? operand_count(statement.op) : 0;
}

// Until now each statement has had the slot of its own number.
void reuse_slots(Routine& routine) {
  std::vector<Statement>& statements = routine.statements;
  std::vector<size_t> last_use(statements.size());
  for (size_t at = 0; at < statements.size(); ++at) {
    for (int i = 0; i < count_operands(statements[at]); ++i)
      last_use[statements[at].operands[i]] = at;
  }
  for (const Store& store : routine.stores) last_use[store.from] = statements.size();
  std::set<int> unused;
  for (size_t at = 0; at < statements.size(); ++at) {
    Statement& statement = statements[at];
    for (int i = 0; i < count_operands(statement); ++i) {
      const int operand = statement.operands[i];
      statement.operands[i] = statements[operand].to;
      if (last_use[operand] == at) unused.insert(statement.operands[i]);
    }
    statement.to = unused.empty() ? routine.slots++ : unused.extract(unused.begin()).value();
  }
  for (Store& store : routine.stores) store.from = statements[store.from].to;
  if (routine.slots > kMaxSlots) {
    fail("program: a stage holds {} values at once; the limit is {}", routine.slots, kMaxSlots);
  }
}

}  // namespace

Routine make_routine(const Graph& graph, std::vector<Store> stores,
                     const std::function<Entry(int)>& entry_of) {
  Routine routine{.statements = {}, .stores = std::move(stores)};
  std::map<int, int> statement_of;
  const std::function<int(int)> compute = [&](int value) {
    if (const auto found = statement_of.find(value); found != statement_of.end()) {
      return found->second;
    }
    const Node& node = graph[value];
    Statement statement{.entry = entry_of(value), .op = node.op, .literal = node.literal};
    if (statement.entry.field == Field::none && is_marker(node.op))
      return compute(node.operands[0]);
    for (int i = 0; i < count_operands(statement); ++i) {
      statement.operands[i] = compute(node.operands[i]);
    }
    routine.statements.push_back(statement);
    return statement_of[value] = static_cast<int>(routine.statements.size()) - 1;
  };
  for (Store& store : routine.stores) store.from = compute(store.from);
  reuse_slots(routine);
  return routine;
}

}  // namespace rondo::program
