// A forward segment of any cell, all steps in one launch.
//
// Owns:      A group of blocks owns a tile of sequences. Each block owns a run of units, and keeps
//            their rows of the weights on chip and their state in registers.
// Per step:  In a stage with a product, warps multiply the group's operand into partial sums in
//            shared memory. After a barrier, a thread for each unit adds them, runs the cell and
//            sends the next stage's operands. While those travel, it stores the step's results and
//            loads later inputs and, if the projection is folded in, the warps multiply the next
//            step's input.
// Progress:  See exchange.cuh. Every block sends at every step of its group's span.
#pragma once

#include "cuda/kernels/resident/first_inputs.cuh"
#include "cuda/kernels/resident/unit_sums.cuh"

namespace rondo::cuda {

// A stage's exchange. `send` gets each item's operand for a product, and all that the cell has set.
// Every thread calls `run`, and then those with units call `received`.
template <class K, int kStage, cells::Exchange = K::kCell.stages[kStage].exchange>
struct ForwardExchange : Absent {
  using Absent::Absent;
  template <class... Any>
  __forceinline__ void send(const Any&... /*unused*/) const {}
  __forceinline__ void wait(int /*step*/) const {}
  __forceinline__ void run(int /*step*/) const {}
  __forceinline__ auto received(int /*step*/, int /*item*/) const {
    return [](int /*index*/) { return 0.F; };
  }
};

template <class K, int kStage>
struct ForwardExchange<K, kStage, cells::Exchange::product> {
  Product<K, kStage> product;
  Broadcast<K, kStage> operand;
  LocalSums<K, kStage> sums;

  __forceinline__ ForwardExchange(const Segment<K>& segment, Group<K>& group,
                                  const ThreadMap<K>& thread)
      : product(stage_shard<K, kStage>(segment, thread.rank())), operand(group, thread) {}

  template <class Operands, class Values>
  __forceinline__ void send(int step, const Operands& operands, const Values& /*values*/) const {
    operand.send(step, operands);
  }
  __forceinline__ void wait(int step) const { operand.wait(step); }
  __forceinline__ void run(int step) const {
    operand.wait(step);
    product.run(step, operand, sums);
  }
  __forceinline__ auto received(int step, int item) const {
    return [this, step, item](int index) { return sums.total(step, item, index); };
  }
};

template <class K, int kStage>
struct ForwardExchange<K, kStage, cells::Exchange::sum> {
  UnitSums<K, kStage> sums;

  __forceinline__ ForwardExchange(const Segment<K>& /*segment*/, Group<K>& group,
                                  const ThreadMap<K>& thread)
      : sums(group, thread) {}

  template <class Operands, class Values>
  __forceinline__ void send(int step, const Operands& /*operands*/, const Values& values) const {
    sums.send(step, [&](int item, int index) { return values[item].unit.sent[index]; });
  }
  __forceinline__ void run(int step) const { sums.wait(step); }
  __forceinline__ auto received(int step, int item) const {
    float totals[cells::kMaxSums];
    sums.total(step, item, totals);
    return [totals](int index) { return totals[index]; };
  }
};

template <class K, int kStage>
using ForwardStage = ForwardExchange<K, kStage>;

template <class Config, class Arguments>
__forceinline__ void forward_segment(const Arguments& arguments) {
  using K = Traits<Config>;
  using Unit = ForwardUnit<K>;
  constexpr bool kFolded = K::kTiling.input > 0;
  constexpr int kLast = K::kLastStage, kItems = ThreadMap<K>::kItems;

  const Segment<K> segment(arguments, Group<K>::segment());
  // The next layer can then load its weights and its state beside this one's.
  if constexpr (K::kSingleStep) let_next_kernel_start();
  // Operands are zeroed only for their padding. That takes a good part of a single step's time.
  constexpr int kDepth = K::kGeometry.product[0].padded_depth(K::kValues);
  constexpr int kInputDepth = K::kGeometry.product[kInputProduct].padded_depth(K::kValues);
  constexpr int kOperandWidth = K::operand_width(0);
  const bool padded = kDepth != kOperandWidth || segment.state_in(0).data == nullptr ||
                      (kFolded && kInputDepth != segment.input_width());
  Group<K> group(arguments.launch, padded || !K::kSingleStep);
  const ThreadMap<K> thread(arguments.launch, segment.batch());
  if constexpr (K::kSingleStep) {
    if (!arguments.launch.awaits_state) WholeState<K>::fetch(segment, thread);
  }
  Unit unit(segment, thread.place());
  const Stages<ForwardStage, K> stages(segment, group, thread);
  const auto& first = stages.template at<0>();
  typename Choose<kFolded, FoldedInput<K>, ProjectedInput>::Type input(segment, thread);

  // The weights were loaded early, since the kernel ahead of this one does not write them.
  wait_for_previous_kernel();
  if constexpr (K::kSingleStep) {
    if (arguments.launch.awaits_state) WholeState<K>::fetch(segment, thread);
  }
  const StepSpan span = thread.span(segment);
  const int steps = span.end - span.first;
  thread.pass_over(unit, span.first);
  input.start(span);
  InputQueue<K, Unit> inputs(thread, unit, steps);
  typename Unit::Carried carried[kItems];
  typename Unit::Values values[kItems];
  thread.for_each_item([&](int item) { carried[item] = unit.first_state(thread.sequence(item)); });
  group.start();
  if constexpr (K::kSingleStep) {
    WholeState<K>::wait();
    __syncthreads();
  } else {
    float fed[kItems];
    thread.for_each_item([&](int item) { fed[item] = unit.fed(carried[item]); });
    thread.if_has_units([&] { first.send(0, fed, values); });
  }
  const auto multiply_first_input = [&] {
    input.wait_for_first();
    __syncthreads();
    input.multiply(0);
  };
  // A single step multiplies its state first, while its input is still on the way.
  if constexpr (!K::kSingleStep) multiply_first_input();

  const auto run_stage = [&]<int kStage>(int step) {
    const auto& stage = stages.template at<kStage>();
    const auto& next = stages.template at < kStage == kLast ? 0 : kStage + 1 > ();
    const int next_step = kStage == kLast ? step + 1 : step;
    constexpr bool kMultiplies = K::kCell.multiplies(kStage);
    if constexpr (kStage == 0) thread.if_has_units([&] { inputs.start_step(step); });
    stage.run(step);
    if constexpr (K::kSingleStep && kFolded) multiply_first_input();
    if constexpr (kStage == kLast) input.wait_for_next();
    if constexpr (kMultiplies || needs_barrier<K>(kStage)) __syncthreads();

    const auto record = [&](int item) {
      unit.template record<kStage>(values[item], thread.sequence(item));
    };
    const auto move_on = [&] {
      if constexpr (ThreadMap<K>::kDefersStores) thread.for_each_item(record);
      if constexpr (kStage == kLast) unit.advance_writes(), inputs.pop(step);
    };
    constexpr bool kMeetsAgain =
        K::kTier == Tier::block ? K::kCell.has_exchange() : K::kTier == Tier::grid && kMultiplies;
    thread.if_has_units([&] {
      float results[kItems];
      thread.for_each_item([&](int item) {
        results[item] = unit.template finish<kStage>(
            carried[item], values[item], inputs[item], stage.received(step, item), [&](int gate) {
              return kFolded ? input.total(step, item, gate)
                             : decode<typename K::Element>(inputs[item].projected[gate]);
            });
        if (!ThreadMap<K>::kDefersStores) record(item);
      });
      if constexpr (!K::kSingleStep) next.send(next_step, results, values);
      if constexpr (!kMeetsAgain) {
        __syncwarp();  // Without this, ptxas would put the stores ahead of the sends.
        move_on();
      }
    });
    // In a block, warps that finish no unit multiply the input meanwhile.
    constexpr bool kInputFirst = K::kTier == Tier::block;
    if constexpr (kStage == kLast && kInputFirst) input.advance(step);
    if constexpr (kMeetsAgain) {
      __syncthreads();
      thread.if_has_units(move_on);
    }
    if constexpr (kStage == kLast && !kInputFirst) input.advance(step);
  };
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    cells::for_each_index<kLast + 1>(
        [&]<int kStage>() { run_stage.template operator()<kStage>(step); });
  }

  thread.for_each_item([&](int item) { unit.store_state(thread.sequence(item), carried[item]); });
  thread.pass_over(unit, segment.steps() - span.end);
  first.wait(steps);  // The last step sends too, which spares every step a branch.
  group.end();
}

}  // namespace rondo::cuda
