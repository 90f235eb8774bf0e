#include "program/description.h"

#include <fmt/format.h>

#include <algorithm>

namespace rondo::program {
namespace {

int64_t count_operations(const Routine& routine) {
  return std::ranges::count_if(routine.statements, [](const Statement& statement) {
    return statement.entry.field == Field::none && statement.op != Op::literal;
  });
}

std::string exchange_text(const cells::CellShape& shape, int stage) {
  const cells::Declaration& cell = *shape.cell;
  const int values = cell.stages[stage].received.size;
  const int operand = shape.widths[cell.operand_width(stage)];
  if (cell.sums(stage)) return fmt::format("{} sum(s) over {} units, then ", values, operand);
  if (!cell.multiplies(stage)) return "";
  return fmt::format("a product of {} units to {} x {}, then ", operand, values,
                     shape.widths[cell.stages[stage].width]);
}

}  // namespace

std::vector<std::string> describe(const cells::CellShape& shape, const Compiled& compiled) {
  const cells::Declaration& cell = compiled.declaration;
  std::vector<std::string> lines;
  for (int stage = 0; stage < cell.stages.size; ++stage) {
    lines.push_back(fmt::format(
        "stage {}: {}{} operation(s) on {} units ({} in backward)", stage + 1,
        exchange_text(shape, stage), count_operations(compiled.forward[stage]),
        shape.widths[cell.stages[stage].width], count_operations(compiled.backward[stage])));
  }
  lines.push_back(fmt::format("tape: {} value(s) for each unit and step",
                              cell.taped_values() + cell.count_stages(cells::Exchange::product)));
  return lines;
}

}  // namespace rondo::program
