#include "program/source.h"

#include <fmt/format.h>

#include <bit>

#include "base/text.h"

namespace rondo::program {
namespace {

#define RONDO_FIELD_NAME(name) #name,
constexpr const char* kFieldNames[] = {RONDO_FOR_EACH_FIELD(RONDO_FIELD_NAME)};

template <class T, int kCapacity, class Text>
std::string list_text(const cells::List<T, kCapacity>& list, const Text& text_of) {
  std::vector<std::string> items;
  for (const T& item : list) items.push_back(text_of(item));
  return fmt::format("{{{}, {{{}}}}}", list.size, joined(items, ", "));
}

// Every field is named, so the kernel's compiler checks that it means the same there.
std::string declaration_text(const cells::Declaration& cell) {
  std::string text;
  const auto add = [&](const char* list, const std::string& fields) {
    text += fmt::format("    cell.{}.add({{{}}});\n", list, fields);
  };
  for (const cells::State& it : cell.states) {
    add("states",
        fmt::format(".width = {}, .stage = {}, .is_read = {}", it.width, it.stage, it.is_read));
  }
  for (const cells::Input& it : cell.inputs) {
    add("inputs", fmt::format(".width = {}, .per_unit = {}, .gradient = {}, "
                              ".is_read_in_backward = {}",
                              it.width, it.per_unit, it.gradient, it.is_read_in_backward));
  }
  for (const cells::Output& it : cell.outputs) {
    add("outputs", fmt::format(".width = {}, .stage = {}", it.width, it.stage));
  }
  for (const cells::Constant& it : cell.constants) {
    const std::string terms = list_text(it.terms, [](const cells::Term& term) {
      return fmt::format("{{.source = {}, .gate = {}}}", term.source, term.gate);
    });
    add("constants", fmt::format(".width = {}, .extent = Extent({}), .terms = {}, .stage = {}",
                                 it.width, static_cast<int>(it.extent), terms, it.stage));
  }
  for (const cells::Matrix& it : cell.matrices) {
    add("matrices", fmt::format(".gates = {}, .row_width = {}, .column_width = {}", it.gates,
                                it.row_width, it.column_width));
  }
  for (const cells::Stage& it : cell.stages) {
    add("stages",
        fmt::format(".width = {}, .exchange = Exchange({}), .matrix = {}, .first_gate = {}, "
                    ".received = {}, .spreads = {}",
                    it.width, static_cast<int>(it.exchange), it.matrix, it.first_gate,
                    list_text(it.received, [](int i) { return std::to_string(i); }), it.spreads));
  }
  for (const cells::Saved& it : cell.saved) {
    add("saved", fmt::format(".width = {}, .stage = {}, .is_operand = {}, .is_taped = {}", it.width,
                             it.stage, it.is_operand, it.is_taped));
  }
  for (const cells::Gradient& it : cell.gradients) {
    add("gradients",
        fmt::format(".width = {}, .stage = {}, .is_kept = {}", it.width, it.stage, it.is_kept));
  }
  return fmt::format(
      "  static constexpr Declaration declare() {{\n"
      "    Declaration cell;\n{}    cell.input_matrix = {};\n    return cell;\n  }}\n",
      text, cell.input_matrix);
}

std::string entry_text(const Entry& entry) {
  return fmt::format("u.{}[{}]", kFieldNames[static_cast<int>(entry.field)], entry.index);
}

std::string value_text(const Statement& statement) {
  if (statement.entry.field != Field::none) return entry_text(statement.entry);
  if (statement.op == Op::literal) {
    return fmt::format("Math::from_bits({:#x})", std::bit_cast<uint32_t>(statement.literal));
  }
  std::vector<std::string> operands(operand_count(statement.op));
  for (size_t i = 0; i < operands.size(); ++i) {
    operands[i] = fmt::format("v[{}]", statement.operands[i]);
  }
  return fmt::format("Math::{}({})", to_string(statement.op), joined(operands, ", "));
}

std::string pass_text(const char* name, const char* unit, const std::vector<Routine>& routines) {
  std::string text = fmt::format(
      "  template <class Math, int kStage, class V>\n  static RONDO_CELL void {}({}<V>& u) {{\n",
      name, unit);
  for (size_t stage = 0; stage < routines.size(); ++stage) {
    const Routine& routine = routines[stage];
    text += fmt::format("    if constexpr (kStage == {}) {{\n      V v[{}];\n", stage,
                        std::max(routine.slots, 1));
    for (const Statement& statement : routine.statements) {
      text += fmt::format("      v[{}] = {};\n", statement.to, value_text(statement));
    }
    for (const Store& store : routine.stores) {
      text += fmt::format("      {} = v[{}];\n", entry_text(store.entry), store.from);
    }
    text += "    }\n";
  }
  return text + "  }\n";
}

}  // namespace

std::string members_source(const Compiled& compiled) {
  return declaration_text(compiled.declaration) + pass_text("forward", "Unit", compiled.forward) +
         pass_text("backward", "UnitGradient", compiled.backward);
}

}  // namespace rondo::program
