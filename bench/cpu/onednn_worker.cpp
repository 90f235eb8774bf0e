// oneDNN 3 in the CPU comparison. Each layer is its own primitive, because oneDNN's stacks need
// equal widths and do not join the directions between layers. Weights are reordered once, outside
// the timing, even in training.
#include <fmt/format.h>

#include <cstring>
#include <map>
#include <oneapi/dnnl/dnnl.hpp>

#include "cpu/worker.h"
#include "rondo/layout.h"
#include "rondo/ops.h"

namespace rondo::bench {
namespace {

using dnnl::memory;
using Type = memory::data_type;
using Tag = memory::format_tag;
using Arguments = std::unordered_map<int, memory>;

Type type_of(const Tensor& tensor) {
  return tensor.dtype() == DType::bf16 ? Type::bf16 : Type::f32;
}

class Stack {
 public:
  Stack(const Workload& workload, const Call& inputs) : workload_(workload), inputs_(inputs) {
    if (workload.spec != plain_spec(workload.spec) || workload.spec.projection > 0 ||
        workload.spec.gates() == 1 || workload.precision == Precision::f16) {
      throw Error("the comparison covers plain LSTM and GRU layers in f32 and bf16");
    }
    for (int64_t layer = 0; layer < workload.spec.layers; ++layer) add_layer(layer);
    if (workload.train) store(inputs.dy, backward_.back().arguments.at(DNNL_ARG_DIFF_DST_LAYER));
  }

  void run() {
    for (const Step& call : forward_) call.primitive.execute(stream_, call.arguments);
    for (auto call = backward_.rbegin(); call != backward_.rend(); ++call) {
      call->primitive.execute(stream_, call->arguments);
    }
    stream_.wait();
  }

  /// Valid after the first run alone, since later ones add to the weight gradients.
  Results results() {
    Results tensors{
        .output = {.y = fetch(forward_.back().arguments.at(DNNL_ARG_DST_LAYER), Tag::tnc)}};
    if (!workload_.train) return tensors;
    tensors.gradients.x = fetch(backward_.front().arguments.at(DNNL_ARG_DIFF_SRC_LAYER), Tag::tnc);
    const Spec& spec = workload_.spec;
    for (const Step& call : backward_) {
      const auto matrix = [&](int id, int64_t direction) {
        const Tensor all = fetch(call.arguments.at(id), Tag::ldigo).select(0, 0);
        const Tensor one = all.select(0, direction).reshape({-1, spec.gates() * spec.hidden});
        return reorder_gates(spec.cell, one.transpose(), Library::onednn);
      };
      for (int64_t direction = 0; direction < spec.directions(); ++direction) {
        tensors.gradients.weights.push_back(
            {.weight_ih = matrix(DNNL_ARG_DIFF_WEIGHTS_LAYER, direction),
             .weight_hh = matrix(DNNL_ARG_DIFF_WEIGHTS_ITER, direction)});
      }
    }
    return tensors;
  }

 private:
  struct Step {
    dnnl::primitive primitive;
    Arguments arguments;
  };

  void reorder(memory from, memory to) {
    dnnl::reorder(from, to).execute(stream_, from, to);
    stream_.wait();
  }

  /// `tensor` holds the elements of `to` in logical order.
  void store(const Tensor& tensor, const memory& to) {
    const memory::dims sizes = to.get_desc().get_dims();
    const Tensor plain = tensor.contiguous().reshape(sizes);
    const memory::dims strides(plain.strides().begin(), plain.strides().end());
    reorder(memory({sizes, type_of(plain), strides}, engine_, plain.data()), to);
  }

  Tensor fetch(const memory& from, Tag logical_order) {
    const memory::dims sizes = from.get_desc().get_dims();
    Tensor tensor = Tensor::empty(sizes);
    reorder(from, memory({sizes, Type::f32, logical_order}, engine_, tensor.data()));
    return tensor;
  }

  /// A layer's matrices as [directions, width, gates * hidden], in oneDNN's gate order.
  Tensor matrices(int64_t layer, Tensor LayerWeights::*member) const {
    std::vector<Tensor> parts;
    for (int64_t direction = 0; direction < workload_.spec.directions(); ++direction) {
      const Tensor& matrix = weights(layer, direction).*member;
      parts.push_back(to_onednn_order(matrix).transpose().unsqueeze(0));
    }
    return concatenate(parts);
  }

  /// The sums of the two biases; but the GRU's candidate keeps its recurrent one as a fourth.
  Tensor biases(int64_t layer) const {
    const int64_t hidden = workload_.spec.hidden;
    std::vector<Tensor> parts;
    for (int64_t direction = 0; direction < workload_.spec.directions(); ++direction) {
      const Tensor input = to_onednn_order(weights(layer, direction).bias_ih).to(DType::f32);
      const Tensor recurrent = to_onednn_order(weights(layer, direction).bias_hh).to(DType::f32);
      const int64_t summed = (is_lstm() ? 4 : 2) * hidden;
      const Tensor sums = input.slice(0, 0, summed);
      add(sums, recurrent.slice(0, 0, summed), sums);
      parts.push_back(input);
      if (!is_lstm()) parts.push_back(recurrent.slice(0, summed, 3 * hidden));
    }
    return concatenate(parts);
  }

  /// Allocates, as zeros, each argument that `arguments` does not yet hold in the wanted layout,
  /// and fills those that are inputs.
  Step make_step(const dnnl::primitive_desc& description, int64_t layer, Arguments arguments) {
    const int64_t directions = workload_.spec.directions();
    const auto own = [&](const Tensor& state) {
      return state ? state.slice(0, layer * directions, (layer + 1) * directions) : state;
    };
    const std::map<int, Tensor> contents{
        {DNNL_ARG_SRC_LAYER, inputs_.x},
        {DNNL_ARG_SRC_ITER, own(inputs_.forward.h0)},
        {DNNL_ARG_SRC_ITER_C, own(inputs_.forward.c0)},
        {DNNL_ARG_WEIGHTS_LAYER, matrices(layer, &LayerWeights::weight_ih)},
        {DNNL_ARG_WEIGHTS_ITER, matrices(layer, &LayerWeights::weight_hh)},
        {DNNL_ARG_BIAS, biases(layer)},
        {DNNL_ARG_DIFF_DST_ITER, own(inputs_.backward.dh)},
        {DNNL_ARG_DIFF_DST_ITER_C, own(inputs_.backward.dc)},
        {DNNL_ARG_DST_LAYER, {}},
        {DNNL_ARG_DST_ITER, {}},
        {DNNL_ARG_DST_ITER_C, {}},
        {DNNL_ARG_WORKSPACE, {}},
        {DNNL_ARG_SCRATCHPAD, {}},
        {DNNL_ARG_DIFF_SRC_LAYER, {}},
        {DNNL_ARG_DIFF_SRC_ITER, {}},
        {DNNL_ARG_DIFF_SRC_ITER_C, {}},
        {DNNL_ARG_DIFF_WEIGHTS_LAYER, {}},
        {DNNL_ARG_DIFF_WEIGHTS_ITER, {}},
        {DNNL_ARG_DIFF_BIAS, {}},
        {DNNL_ARG_DIFF_DST_LAYER, {}}};
    for (const auto& [id, tensor] : contents) {
      const memory::desc layout = description.query_md(dnnl::query::exec_arg_md, id);
      if (layout.is_zero() || (arguments.contains(id) && arguments[id].get_desc() == layout)) {
        continue;
      }
      arguments[id] = memory(layout, engine_);
      std::memset(arguments[id].get_data_handle(), 0, layout.get_size());
      if (tensor) store(tensor, arguments[id]);
    }
    return {dnnl::primitive(description), arguments};
  }

  /// The forward primitive's description, and in training the backward one's.
  std::pair<dnnl::primitive_desc, dnnl::primitive_desc> describe_layer(int64_t layer) const {
    const Spec& spec = workload_.spec;
    const Type type = type_of(inputs_.x);
    const int64_t directions = spec.directions();
    const int64_t width = spec.input_width(layer);
    const memory::desc x({workload_.steps, workload_.batch, width}, type, Tag::tnc);
    const memory::desc y({workload_.steps, workload_.batch, spec.output_width()}, type, Tag::tnc);
    const memory::desc h({1, directions, workload_.batch, spec.hidden}, type, Tag::ldnc);
    const memory::desc c({1, directions, workload_.batch, spec.hidden}, Type::f32, Tag::ldnc);
    const memory::desc w({1, directions, width, spec.gates(), spec.hidden}, type, Tag::any);
    const memory::desc r({1, directions, spec.hidden, spec.gates(), spec.hidden}, type, Tag::any);
    const memory::desc b({1, directions, 4, spec.hidden}, Type::f32, Tag::ldgo);
    const auto d = [](const memory::desc& of) {
      return memory::desc(of.get_dims(), Type::f32, Tag::any);
    };
    const auto kind =
        workload_.train ? dnnl::prop_kind::forward_training : dnnl::prop_kind::forward_inference;
    const auto way = directions == 2 ? dnnl::rnn_direction::bidirectional_concat
                                     : dnnl::rnn_direction::unidirectional_left2right;
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);

    if (is_lstm()) {
      const dnnl::lstm_forward::primitive_desc forward(engine_, kind, way, x, h, c, w, r, b, y, h,
                                                       c, attributes);
      if (!workload_.train) return {forward, {}};
      return {forward, dnnl::lstm_backward::primitive_desc(
                           engine_, dnnl::prop_kind::backward, way, x, h, c, w, r, b, y, h, c, d(x),
                           d(h), d(c), d(w), d(r), d(b), d(y), d(h), d(c), forward, attributes)};
    }
    const dnnl::lbr_gru_forward::primitive_desc forward(engine_, kind, way, x, h, w, r, b, y, h,
                                                        attributes);
    if (!workload_.train) return {forward, {}};
    return {forward, dnnl::lbr_gru_backward::primitive_desc(
                         engine_, dnnl::prop_kind::backward, way, x, h, w, r, b, y, h, d(x), d(h),
                         d(w), d(r), d(b), d(y), d(h), forward, attributes)};
  }

  void add_layer(int64_t layer) {
    const auto [forward, backward] = describe_layer(layer);
    Arguments shared;
    if (layer > 0) shared[DNNL_ARG_SRC_LAYER] = forward_.back().arguments.at(DNNL_ARG_DST_LAYER);
    forward_.push_back(make_step(forward, layer, shared));
    if (!workload_.train) return;
    shared = forward_.back().arguments;
    if (layer > 0) {
      shared[DNNL_ARG_DIFF_SRC_LAYER] = backward_.back().arguments.at(DNNL_ARG_DIFF_DST_LAYER);
    }
    backward_.push_back(make_step(backward, layer, shared));
  }

  bool is_lstm() const { return workload_.spec.cell == Cell::lstm; }
  const LayerWeights& weights(int64_t layer, int64_t direction) const {
    return inputs_.weights[layer * workload_.spec.directions() + direction];
  }
  Tensor to_onednn_order(const Tensor& tensor) const {
    return reorder_gates(workload_.spec.cell, tensor, Library::pytorch, Library::onednn);
  }

  Workload workload_;
  Call inputs_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::vector<Step> forward_;
  std::vector<Step> backward_;
};

Prepared prepare(const Workload& workload, const Call& inputs,
                 std::optional<DType> /*weight_dtype*/) {
  const auto stack = std::make_shared<Stack>(workload, inputs);
  stack->run();
  return {.work = [stack] { stack->run(); }, .results = stack->results()};
}

}  // namespace
}  // namespace rondo::bench

// oneDNN takes its thread count from OMP_NUM_THREADS, which compare_cpu.py sets.
int main(int argc, char** argv) {
  const dnnl::version_t& version = *dnnl::version();
  return rondo::bench::serve(argc, argv,
                             fmt::format("{}.{}.{}", version.major, version.minor, version.patch),
                             rondo::bench::prepare);
}
