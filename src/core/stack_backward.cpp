#include "core/scratch.h"
#include "core/stack.h"
#include "core/tape.h"
#include "core/waves.h"

namespace rondo {
namespace {

Tensor columns(const Tensor& rows, int64_t first, int64_t count) {
  return rows.slice(-1, first, first + count);
}

class StackBackward {
 public:
  StackBackward(Call& call, const Problem& problem, const Schedule& schedule,
                const Weights& weights, const Tensor& x, const Output& out, const Tensor& dy,
                const Gradients& gradients, const BackwardOptions& options)
      : call_(call),
        problem_(problem),
        spec_(problem.spec),
        cell_(problem.cell),
        schedule_(schedule),
        weights_(weights),
        x_(x),
        out_(out),
        dy_(dy),
        gradients_(gradients),
        options_(options),
        tape_(spec_, problem.steps, problem.batch, problem.dtype, call.device, out.tape.data()),
        row_(tape_.row()),
        dh_(call, problem, schedule, spec_.state_width(), options.dh, gradients.h0),
        dc_(call, problem, schedule, cell_.cell_state ? spec_.hidden : 0, options.dc, gradients.c0),
        live_chains_(schedule.overlap_layers ? spec_.layers : spec_.directions()) {
    const DType work = work_dtype(problem.dtype, call.device);
    const int64_t steps = problem.steps, batch = problem.batch;
    dgates_ = take_contiguous(call, {live_chains_, steps, batch, row_.dgates}, work);
    totals_ = take_contiguous(call, {live_chains_, batch, row_.totals}, DType::f32);
    // A layer's chains end before its input's gradient is made, so one buffer serves all in turn.
    const int64_t buffers = std::min(schedule.overlap_layers ? spec_.layers : 1, spec_.layers - 1);
    dinputs_ = take_rows(call, {buffers, steps, batch, spec_.output_width()}, work);
    if (gradients.attention) dattention_ = take_contiguous(call, {steps, batch}, DType::f32);
  }

  void run() {
    if (dattention_) run_map(call_, {.op = MapOp::fill, .out = dattention_});
    for_each_wave(problem_, schedule_, false,
                  [&](std::span<const Piece> pieces) { run_wave(pieces); });
    if (dattention_) run_map(call_, {.out = gradients_.attention, .a = dattention_});
  }

 private:
  Tensor dgates_of(int64_t index) const { return dgates_.select(0, index % live_chains_); }
  Tensor totals_of(int64_t index) const { return totals_.select(0, index % live_chains_); }

  // The gradient of what `layer` reads; past the last layer, of the output.
  Tensor dinput_of(int64_t layer) const {
    if (layer == 0) return gradients_.x;
    if (layer == spec_.layers) return dy_;
    return dinputs_.select(0, (layer - 1) % dinputs_.size(0));
  }

  BackwardChain chain_of(const Piece& piece) const {
    BackwardChain chain;
    describe(chain, spec_, piece, weights_[piece.index], dh_, dc_);
    chain.y =
        offset(view_of(dinput_of(piece.layer + 1)), piece.begin, 0, output_column(spec_, piece));
    if (piece.layer == spec_.layers - 1) {
      chain.cells =
          offset(view_of(options_.dcells), piece.begin, 0, piece.direction * spec_.hidden);
    }
    if (problem_.masked) chain.flags = offset(step_view_of(tape_.flags()), piece.begin);
    if (problem_.recurrent_dropout) chain.keep = offset(view_of(tape_.keep()), piece.index);
    chain.attention = offset(step_view_of(out_.attention), piece.begin);
    chain.tape = offset(view_of(tape_.rows(piece.index)), piece.begin);
    chain.dgates = offset(view_of(dgates_of(piece.index)), piece.begin);
    chain.totals = view_of(totals_of(piece.index));
    chain.adds_to_totals = !piece.is_first();
    return chain;
  }

  void run_wave(std::span<const Piece> pieces) {
    std::array<BackwardChain, kMaxChains> chains;
    for (size_t i = 0; i < pieces.size(); ++i) chains[i] = chain_of(pieces[i]);
    call_.backend.backward(call_, problem_, schedule_, std::span(chains.data(), pieces.size()));
    for (const Piece& piece : pieces) {
      if (schedule_.overlap_layers && piece.layer > 0) {
        input_gradient(piece.layer, piece.begin, piece.steps);
      } else if (piece.is_last && piece.direction == 0) {
        input_gradient(piece.layer, 0, problem_.steps);
      }
      if (!piece.is_last) continue;
      if (dattention_) add_attention_gradient(piece.index);
      if (!gradients_.weights.empty()) weight_gradients(piece);
    }
  }

  void input_gradient(int64_t layer, int64_t begin, int64_t steps) {
    if (!dinput_of(layer)) return;
    const Arena::Scope scope(call_.arena);
    const Tensor target = dinput_of(layer).slice(0, begin, begin + steps);
    const Tensor sum =
        is_matrix(target) ? target : take_rows(call_, target.shape(), target.dtype());
    for (int64_t direction = 0; direction < spec_.directions(); ++direction) {
      const int64_t index = layer * spec_.directions() + direction;
      const Tensor dgates = as_matrix(call_, dgates_of(index).slice(0, begin, begin + steps));
      call_.backend.gemm(call_, {.a = columns(dgates, 0, cell_.gates * spec_.hidden),
                                 .b = weights_[index].weight_ih,
                                 .c = as_matrix(call_, sum),
                                 .beta = direction == 0 ? 0. : 1.});
    }
    if (!is_matrix(target)) run_map(call_, {.out = target, .a = sum});
    if (layer > 0 && out_.tape_info.dropout > 0) {
      run_map(call_, dropout_map(target, target, out_.tape_info.dropout, tape_.seed(),
                                 layer_dropout_series(layer - 1),
                                 begin * problem_.batch * spec_.output_width()));
    }
  }

  void add_attention_gradient(int64_t index) {
    const Tensor shares =
        columns(as_matrix(call_, dgates_of(index)), row_.dattention, spec_.hidden);
    call_.backend.sum_rows(call_, shares.transpose(), dattention_.reshape({-1}), true);
  }

  // dweight (+)= dproduct^T operand, summed over all steps and sequences.
  void outer_product(const Tensor& dproduct, const Tensor& operand, const Tensor& dweight) {
    call_.backend.gemm(call_, {.a = dproduct.transpose(),
                               .b = operand,
                               .c = dweight,
                               .beta = options_.accumulate ? 1. : 0.});
  }

  Tensor layer_input(int64_t layer) {
    if (layer > 0) return as_matrix(call_, tape_.input_of(layer));
    if (!problem_.masked) return as_matrix(call_, x_);
    // A skipped step may hold NaN, which its zero gradient would not cancel.
    const Tensor active = take_rows(call_, x_.shape(), x_.dtype());
    run_map(call_, {.op = MapOp::keep_active,
                    .out = active,
                    .a = x_,
                    .b = tape_.flags().unsqueeze(2).expand(x_.shape())});
    return as_matrix(call_, active);
  }

  Tensor phase_operand(int64_t index, int phase) {
    const Tensor taped = columns(tape_.rows(index), row_.operand[phase], phase_depth(spec_, phase));
    if (!problem_.recurrent_dropout || cell_.phase[phase].projects) return as_matrix(call_, taped);
    const Tensor dropped = take_rows(call_, taped.shape(), taped.dtype());
    run_map(call_, {.op = MapOp::multiply,
                    .out = dropped,
                    .a = taped,
                    .b = tape_.keep().select(0, index).expand(taped.shape())});
    return as_matrix(call_, dropped);
  }

  void recurrent_gradient(int64_t index, int phase_index, const Tensor& dgates) {
    const cells::Phase phase = cell_.phase[phase_index];
    const LayerWeights& wanted = gradients_.weights[index];
    const Tensor& dweight = phase.projects ? wanted.weight_hr : wanted.weight_hh;
    if (!dweight) return;
    const Arena::Scope scope(call_.arena);
    const Tensor operand = phase_operand(index, phase_index);
    const int64_t units = phase_units(spec_, phase);
    const bool has_extra = phase.projects || cell_.split_gate;
    const int64_t first = phase.first_gate * units;
    const int64_t plain = (phase.gates - (has_extra ? 1 : 0)) * units;
    if (plain > 0) {
      outer_product(columns(dgates, first, plain), operand, dweight.slice(0, first, first + plain));
    }
    if (has_extra) {
      outer_product(columns(dgates, row_.extra_dgate, units), operand,
                    dweight.slice(0, first + plain, first + plain + units));
    }
  }

  void weight_gradients(const Piece& piece) {
    const LayerWeights& wanted = gradients_.weights[piece.index];
    const Tensor dgates = as_matrix(call_, dgates_of(piece.index));
    const int64_t rows = cell_.gates * spec_.hidden;
    if (wanted.weight_ih) {
      const Arena::Scope scope(call_.arena);
      outer_product(columns(dgates, 0, rows), layer_input(piece.layer), wanted.weight_ih);
    }
    for (int phase = 0; phase < cell_.phases; ++phase) {
      recurrent_gradient(piece.index, phase, dgates);
    }
    const auto sum_over_batch = [&](int64_t first, const Tensor& gradient) {
      if (!gradient) return;
      call_.backend.sum_rows(call_, columns(totals_of(piece.index), first, gradient.size(0)),
                             gradient, options_.accumulate);
    };
    sum_over_batch(0, wanted.bias_ih);
    sum_over_batch(rows, wanted.bias_hh);
    for (int i = 0; wanted.peephole && i < cells::kPeepholes; ++i) {
      sum_over_batch(2 * rows + i * spec_.hidden, wanted.peephole.select(0, i));
    }
  }

  Call& call_;
  const Problem& problem_;
  const Spec& spec_;
  const CellInfo& cell_;
  const Schedule& schedule_;
  const Weights& weights_;
  const Tensor& x_;
  const Output& out_;
  const Tensor& dy_;
  const Gradients& gradients_;
  const BackwardOptions& options_;
  Tape tape_;
  RowLayout row_;
  CarriedState dh_, dc_;
  int64_t live_chains_;
  Tensor dgates_, totals_, dinputs_, dattention_;
};

}  // namespace

void run_backward(Call& call, Problem problem, const Weights& weights, const Tensor& x,
                  const Output& out, const Tensor& dy, const Gradients& gradients,
                  const BackwardOptions& options) {
  const Arena::Scope scope(call.arena);
  const Schedule schedule = call.backend.prepare(call, problem, weights);
  StackBackward(call, problem, schedule, weights, x, out, dy, gradients, options).run();
}

}  // namespace rondo
