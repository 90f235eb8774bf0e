// A backward segment of any cell, all steps in one launch.
//
// Owns:      As in forward.cuh; a block keeps the same rows of the weights, transposed.
// Per step:  In each stage, last first, a thread for each unit runs the cell backwards. Before a
//            product it writes its gate gradients to shared memory. After a barrier, warps multiply
//            them into a partial sum for every unit of the group, and send each to its owner.
// Progress:  See exchange.cuh.
#pragma once

#include "cuda/kernels/resident/unit_sums.cuh"

namespace rondo::cuda {

// A stage's exchange, transposed. Threads with units `feed` each item's gradients and then `send`.
// Every thread calls `meet`, `run` and `wait`, and those with units then ask for the `total`.
template <class K, int kStage, cells::Exchange = K::kCell.stages[kStage].exchange>
struct BackwardExchange : Absent {
  using Absent::Absent;
  __forceinline__ void feed(int /*step*/, int /*item*/, int /*index*/, float /*value*/) const {}
  template <class Value>
  __forceinline__ void send(int /*step*/, const Value& /*value*/) const {}
  __forceinline__ void meet() const {}
  __forceinline__ void run(int /*step*/) const {}
  __forceinline__ void wait(int /*step*/) const {}
  __forceinline__ void total(int /*step*/, int /*item*/,
                             float (&/*totals*/)[cells::kMaxSums]) const {}
};

template <class K, int kStage>
struct BackwardExchange<K, kStage, cells::Exchange::sum> : UnitSums<K, kStage> {
  __forceinline__ BackwardExchange(const Segment<K>& /*segment*/, Group<K>& group,
                                   const ThreadMap<K>& thread)
      : UnitSums<K, kStage>(group, thread) {}

  __forceinline__ void feed(int /*step*/, int /*item*/, int /*index*/, float /*value*/) const {}
  __forceinline__ void meet() const {
    if constexpr (K::kTier == Tier::block || needs_barrier<K>(kStage)) __syncthreads();
  }
  __forceinline__ void run(int /*step*/) const {}
};

template <class K, int kStage>
struct BackwardExchange<K, kStage, cells::Exchange::product> {
  static constexpr int kGates = K::kCell.stages[kStage].received.size;
  static constexpr ProductGeometry P = K::kGeometry.product[kStage];
  Product<K, kStage> product;
  SharedOperand<K, kStage> operand;
  Reduction<K, kStage> reduction;
  int items;
  char* gate_at[kGates];

  __forceinline__ BackwardExchange(const Segment<K>& segment, Group<K>& group,
                                   const ThreadMap<K>& thread)
      : product(stage_shard<K, kStage>(segment, thread.rank())),
        reduction(group),
        items(thread.items_passed(P.gate_units)) {
#pragma unroll
    for (int i = 0; i < kGates; ++i) {
      // Gates that are whole slices lie a constant apart.
      gate_at[i] =
          i > 0 && P.gate_units % (4 * K::kValues) == 0
              ? gate_at[0] + K::operand_offset(0, i * P.gate_units)
              : pinned_shared(P.operand_at + K::operand_offset(thread.in_tile(),
                                                               i * P.gate_units + thread.unit()));
    }
  }

  __forceinline__ void feed(int step, int item, int gate, float value) const {
    char* to = gate_at[gate] + operand.slot_bytes(step) +
               K::operand_offset(item * K::kGeometry.side_by_side, 0);
    if (item < items) store_raw(reinterpret_cast<typename K::Word*>(to), K::to_word(value));
  }
  template <class Value>
  __forceinline__ void send(int /*step*/, const Value& /*value*/) const {}
  __forceinline__ void meet() const { __syncthreads(); }
  __forceinline__ void run(int step) const { product.run(step, operand, reduction); }
  __forceinline__ void wait(int step) const { reduction.wait(step); }
  __forceinline__ void total(int step, int item, float (&totals)[cells::kMaxSums]) const {
    totals[0] = reduction.total(step, item);
  }
};

template <class K, int kStage>
using BackwardStage = BackwardExchange<K, kStage>;

template <class Config, class Arguments>
__forceinline__ void backward_segment(const Arguments& arguments) {
  using K = Traits<Config>;
  using Unit = BackwardUnit<K>;
  constexpr int kLast = K::kLastStage, kItems = ThreadMap<K>::kItems;

  Group<K> group(arguments.launch);
  const Segment<K> segment(arguments, group.segment());
  const ThreadMap<K> thread(arguments.launch, segment.batch());
  Unit unit(segment, thread.place());
  const Stages<BackwardStage, K> stages(segment, group, thread);

  // The weights were loaded early, since the kernel ahead of this one does not write them.
  wait_for_previous_kernel();
  const StepSpan span = thread.span(segment);
  const int steps = span.end - span.first;
  thread.pass_over(unit, span.first);
  InputQueue<K, Unit> inputs(thread, unit, steps);
  typename Unit::Carried carried[kItems];
  typename Unit::Values values[kItems];
  float dsent[kItems][cells::kMaxSums] = {};
  bool reset[kItems] = {};
  thread.for_each_item([&](int item) { carried[item] = unit.first_state(thread.sequence(item)); });
  group.start();

  const auto run_stage = [&]<int kStage>(int step) {
    const auto& stage = stages.template at<kStage>();
    const auto record = [&](int item) {
      unit.template record<kStage>(values[item], thread.sequence(item));
    };
    const auto move_on = [&] {
      if constexpr (ThreadMap<K>::kDefersStores) thread.for_each_item(record);
      if constexpr (kStage == 0) unit.advance_writes();
    };
    thread.if_has_units([&] {
      if constexpr (kStage == kLast) inputs.start_step(step);
      float dreceived[kItems][cells::kMaxGates];
      thread.for_each_item([&](int item) {
        unit.template differentiate<kStage>(
            carried[item], values[item], inputs[item],
            [&](int index) { return dsent[item][index]; }, thread.sequence(item));
        reset[item] = inputs[item].reset();
        Unit::template for_each_dreceived<kStage>(values[item], [&](int index, float value) {
          stage.feed(step, item, index, dreceived[item][index] = value);
        });
        if (!ThreadMap<K>::kDefersStores) record(item);
      });
      stage.send(step, [&](int item, int index) { return dreceived[item][index]; });
    });
    stage.meet();
    if constexpr (kStage == 0) thread.if_has_units([&] { inputs.pop(step); });
    stage.run(step);
    __syncwarp();  // Without this, ptxas would put the stores ahead of the sends.
    thread.if_has_units(move_on);
    stage.wait(step);
    thread.if_has_units([&] {
      thread.for_each_item([&](int item) {
        stage.total(step, item, dsent[item]);
        if (kStage == 0) Unit::absorb(carried[item], dsent[item][0], reset[item]);
      });
    });
  };
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    cells::for_each_index<kLast + 1>(
        [&]<int kI>() { run_stage.template operator()<kLast - kI>(step); });
  }

  thread.for_each_item([&](int item) {
    unit.store_state(thread.sequence(item), carried[item]);
    unit.store_totals(thread.sequence(item), item == 0, segment.adds_to_totals());
  });
  thread.pass_over(unit, segment.steps() - span.end);
  group.end();
}

}  // namespace rondo::cuda
