#include "cpu/run/projection.h"

#include "base/system.h"

namespace rondo::cpu {
namespace {

// The first block's projection overlaps nothing, so these blocks are short.
constexpr int64_t kStepsBeside = 32;

// Enough rows to repay reading the input's matrix, or splitting it, while the result stays in a
// cache.
int64_t rows_to_project(int64_t input, int64_t columns, int parts) {
  const int64_t weights = input * columns;
  if (weights >= (1 << 20) && columns <= 4096) return 240;
  return (weights > (64 << 10) ? 96 : 48) * (parts == 3 ? 2 : 1);
}

// A side product gains about a tenth on a Zen 2, but loses as much if both matrices then come from
// memory.
bool repays_side_product(const Setting& setting, const Load& load, int64_t columns) {
  const Problem& problem = setting.problem;
  const Packing& packing = setting.weights.packing();
  const int64_t bytes = (load.input + problem.stack.state_width(0)) * columns * size_of(DType::f32);
  return load.steps >= 2 * kStepsBeside && !problem.masked && !is_tiny(problem) &&
         packing.has_matrices && packing.dtype == DType::f32 && problem.stack.has_input_matrix() &&
         setting.cell.count_stages(cells::Exchange::product) > 0 &&
         bytes <= system::cache_bytes(3) * 3 / 5;
}

void multiply_part(const Kernels& kernels, Product product, Range rows, Range columns) {
  if (rows.size() == 0 || columns.size() == 0) return;
  product.a += rows.begin * product.a_pitch;
  product.rows = rows.size();
  product.w =
      static_cast<const float*>(product.w) + columns.begin / kernels.panel() * product.panel_pitch;
  product.columns = columns.size();
  product.c += rows.begin * product.c_pitch + columns.begin;
  kernels.multiply(product);
}

}  // namespace

ProjectionPlan::ProjectionPlan(const Setting& setting, const Load& load, int64_t sequences)
    : columns(padded_units(setting.problem.stack.projected_width()) *
              setting.cell.projected_gates()),
      parts(input_parts(setting.problem, setting.weights.packing(), setting.problem.steps,
                        load.input)),
      is_beside(sequences == 1 && parts == 0 && repays_side_product(setting, load, columns)) {
  const int64_t wanted = rows_to_project(load.input, columns, parts);
  const int64_t blocks = std::max<int64_t>(1, (load.steps * sequences + wanted / 2) / wanted);
  block_steps = is_beside ? kStepsBeside : ceil_div(load.steps, blocks);
}

SideProduct side_product_of(const Product& whole) {
  SideProduct side{whole};
  side.product.rows -= whole.rows % SideProduct::kRows;
  if (side.product.rows == 0) side.product.columns = 0;
  return side;
}

// A panel that was only begun starts again.
void finish_side_product(const Kernels& kernels, const Product& whole, const SideProduct& side) {
  multiply_part(kernels, whole, {0, whole.rows}, {side.column, whole.columns});
  multiply_part(kernels, whole, {side.product.rows, whole.rows}, {0, side.column});
}

}  // namespace rondo::cpu
