#include "gpu/cudnn_call.h"

#include "rondo/ops.h"

namespace rondo::bench {
namespace {

void expect(cudnnStatus_t status, const char* call) {
  if (status != CUDNN_STATUS_SUCCESS) {
    throw CudnnRefusal(std::string(call) + ": " + cudnnGetErrorString(status));
  }
}

template <class Handle>
Owned<Handle> create(cudnnStatus_t (*make)(Handle*), cudnnStatus_t (*destroy)(Handle)) {
  Handle handle = nullptr;
  const cudnnStatus_t status = make(&handle);
  if (status != CUDNN_STATUS_SUCCESS) {
    throw Error(std::string("cuDNN cannot make a handle: ") + cudnnGetErrorString(status));
  }
  return {handle, destroy};
}

int narrow(int64_t size) { return static_cast<int>(size); }

cudnnDataType_t data_type(Precision precision) {
  if (precision == Precision::f16) return CUDNN_DATA_HALF;
  return precision == Precision::bf16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
}

cudnnMathType_t math_type(Precision precision) {
  if (precision == Precision::f32) return CUDNN_FMA_MATH;
  return precision == Precision::tf32 ? CUDNN_DEFAULT_MATH : CUDNN_TENSOR_OP_MATH;
}

std::optional<cudnnRNNMode_t> cell_mode(Cell cell) {
  if (cell == Cell::lstm) return CUDNN_LSTM;
  if (cell == Cell::gru) return CUDNN_GRU;
  if (cell == Cell::rnn_tanh) return CUDNN_RNN_TANH;
  if (cell == Cell::rnn_relu) return CUDNN_RNN_RELU;
  return {};
}

Owned<cudnnRNNDataDescriptor_t> describe_sequences(const Workload& workload, int64_t width) {
  auto descriptor = create(cudnnCreateRNNDataDescriptor, cudnnDestroyRNNDataDescriptor);
  const std::vector<int> lengths(workload.batch, narrow(workload.steps));
  expect(cudnnSetRNNDataDescriptor(descriptor.get(), data_type(workload.precision),
                                   CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED, narrow(workload.steps),
                                   narrow(workload.batch), narrow(width), lengths.data(), nullptr),
         "cudnnSetRNNDataDescriptor");
  return descriptor;
}

Owned<cudnnTensorDescriptor_t> describe_state(const Workload& workload, int64_t width) {
  auto descriptor = create(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  const std::array sizes{narrow(workload.spec.layers * workload.spec.directions()),
                         narrow(workload.batch), narrow(width)};
  const std::array strides{narrow(workload.batch * width), narrow(width), 1};
  expect(cudnnSetTensorNdDescriptor(descriptor.get(), data_type(workload.precision), 3,
                                    sizes.data(), strides.data()),
         "cudnnSetTensorNdDescriptor");
  return descriptor;
}

Tensor zeroed(size_t bytes, Device device) {
  return Tensor::zeros({static_cast<int64_t>(bytes) + 4}, DType::u8, device);
}

}  // namespace

bool cudnn_has(const Spec& spec) { return cell_mode(spec.cell).has_value() && !spec.peephole; }

Owned<cudnnHandle_t> make_cudnn_handle(cudaStream_t stream) {
  auto handle = create(cudnnCreate, cudnnDestroy);
  expect(cudnnSetStream(handle.get(), stream), "cudnnSetStream");
  return handle;
}

CudnnLayer::CudnnLayer(const Owned<cudnnHandle_t>& builder, const Workload& workload,
                       cudnnRNNAlgo_t algorithm)
    : builder(builder),
      dropout(create(cudnnCreateDropoutDescriptor, cudnnDestroyDropoutDescriptor)),
      rnn(create(cudnnCreateRNNDescriptor, cudnnDestroyRNNDescriptor)) {
  const Spec& spec = workload.spec;
  const bool dynamic = algorithm == CUDNN_RNN_ALGO_PERSIST_DYNAMIC;
  if (dynamic && workload.batch > 40) throw CudnnRefusal("its time grows with every sequence");
  const int64_t weight_bytes =
      spec.gates() * spec.hidden * spec.state_width() * size_of(dtype_of(workload.precision));
  if (dynamic && weight_bytes > (int64_t{80} << 20))
    throw CudnnRefusal("no card has registers for these weights, and it takes minutes to find out");
  expect(cudnnSetDropoutDescriptor(dropout.get(), builder.get(), 0, nullptr, 0, 0),
         "cudnnSetDropoutDescriptor");
  expect(
      cudnnSetRNNDescriptor_v8(
          rnn.get(), algorithm, cell_mode(spec.cell).value(), CUDNN_RNN_DOUBLE_BIAS,
          spec.directions() == 2 ? CUDNN_BIDIRECTIONAL : CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT,
          data_type(workload.precision), CUDNN_DATA_FLOAT, math_type(workload.precision),
          narrow(spec.input), narrow(spec.hidden), narrow(spec.state_width()), narrow(spec.layers),
          dropout.get(), CUDNN_RNN_PADDED_IO_DISABLED),
      "cudnnSetRNNDescriptor_v8");
  if (dynamic) {
    expect(cudnnBuildRNNDynamic(builder.get(), rnn.get(), narrow(workload.batch)),
           "cudnnBuildRNNDynamic");
  }
}

CudnnCall::CudnnCall(cudnnHandle_t handle, CudnnLayer layer, const Workload& workload,
                     const Call& inputs)
    : handle_(handle),
      layer_(std::move(layer)),
      workload_(workload),
      inputs_(inputs),
      results_(unwritten_results(inputs)),
      mode_(workload.train ? CUDNN_FWD_MODE_TRAINING : CUDNN_FWD_MODE_INFERENCE),
      x_(describe_sequences(workload, workload.spec.input)),
      y_(describe_sequences(workload, workload.spec.output_width())),
      h_(describe_state(workload, workload.spec.state_width())),
      c_(describe_state(workload, workload.spec.hidden)) {
  expect(cudnnGetRNNWeightSpaceSize(handle_, layer_.rnn.get(), &weight_bytes_),
         "cudnnGetRNNWeightSpaceSize");
  expect(cudnnGetRNNTempSpaceSizes(handle_, layer_.rnn.get(), mode_, x_.get(), &workspace_bytes_,
                                   &reserve_bytes_),
         "cudnnGetRNNTempSpaceSizes");
  const Device device = workload.device;
  lengths_ = Tensor::from(std::vector<int32_t>(workload.batch, narrow(workload.steps))).to(device);
  weights_ = zeroed(weight_bytes_, device);
  workspace_ = zeroed(workspace_bytes_, device);
  if (workload.train) {
    weight_gradients_ = zeroed(weight_bytes_, device);
    reserve_ = zeroed(reserve_bytes_, device);
  }
  for_each_part(inputs.weights, weights_,
                [](const Tensor& ours, const Tensor& theirs) { copy(ours, theirs); });
}

void CudnnCall::for_each_part(const Weights& weights, const Tensor& space,
                              const std::function<void(const Tensor&, const Tensor&)>& visit) {
  const auto matrix_shape = create(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  const auto bias_shape = create(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  const auto visit_at = [&](const Tensor& ours, void* theirs) {
    if (theirs == nullptr) throw CudnnRefusal("cudnnGetRNNWeightParams: a tensor is missing");
    visit(ours, Tensor::wrap(theirs, ours.shape(), ours.dtype(), ours.device()));
  };
  const Spec& spec = workload_.spec;
  const int gates = narrow(spec.gates());
  for (size_t index = 0; index < weights.size(); ++index) {
    const LayerWeights& layer = weights[index];
    // cuDNN numbers the input side's gates, then the recurrent side's, then the projection.
    for (int part = 0; part < 2 * gates + (spec.projection > 0 ? 1 : 0); ++part) {
      void* matrix = nullptr;
      void* bias = nullptr;
      expect(cudnnGetRNNWeightParams(handle_, layer_.rnn.get(), static_cast<int32_t>(index),
                                     weight_bytes_, space.data(), part, matrix_shape.get(), &matrix,
                                     bias_shape.get(), &bias),
             "cudnnGetRNNWeightParams");
      if (part == 2 * gates) {
        visit_at(layer.weight_hr, matrix);
        continue;
      }
      const int64_t first = part % gates * spec.hidden;
      const int64_t last = first + spec.hidden;
      visit_at((part < gates ? layer.weight_ih : layer.weight_hh).slice(0, first, last), matrix);
      visit_at((part < gates ? layer.bias_ih : layer.bias_hh).slice(0, first, last), bias);
    }
  }
  synchronize(workload_.device);
}

void CudnnCall::run() {
  const Output& out = results_.output;
  const Gradients& gradients = results_.gradients;
  const int32_t* lengths = lengths_.data<int32_t>();
  expect(cudnnRNNForward(handle_, layer_.rnn.get(), mode_, lengths, x_.get(), inputs_.x.data(),
                         y_.get(), out.y.data(), h_.get(), inputs_.forward.h0.data(), out.h.data(),
                         c_.get(), inputs_.forward.c0.data(), out.c.data(), weight_bytes_,
                         weights_.data(), workspace_bytes_, workspace_.data(), reserve_bytes_,
                         reserve_.data()),
         "cudnnRNNForward");
  if (!workload_.train) return;
  expect(cudnnRNNBackwardData_v8(
             handle_, layer_.rnn.get(), lengths, y_.get(), out.y.data(), inputs_.dy.data(),
             x_.get(), gradients.x.data(), h_.get(), inputs_.forward.h0.data(),
             inputs_.backward.dh.data(), gradients.h0.data(), c_.get(), inputs_.forward.c0.data(),
             inputs_.backward.dc.data(), gradients.c0.data(), weight_bytes_, weights_.data(),
             workspace_bytes_, workspace_.data(), reserve_bytes_, reserve_.data()),
         "cudnnRNNBackwardData_v8");
  expect(cudnnRNNBackwardWeights_v8(handle_, layer_.rnn.get(), CUDNN_WGRAD_MODE_ADD, lengths,
                                    x_.get(), inputs_.x.data(), h_.get(), inputs_.forward.h0.data(),
                                    y_.get(), out.y.data(), weight_bytes_, weight_gradients_.data(),
                                    workspace_bytes_, workspace_.data(), reserve_bytes_,
                                    reserve_.data()),
         "cudnnRNNBackwardWeights_v8");
}

const Results& CudnnCall::results() {
  if (!workload_.train) return results_;
  require(cudaMemset(weight_gradients_.data(), 0, weight_bytes_), "cudaMemset");
  require(cudaDeviceSynchronize(), "cudaMemset");
  run();
  require(cudaDeviceSynchronize(), "cuDNN's call");
  for_each_part(results_.gradients.weights, weight_gradients_,
                [](const Tensor& ours, const Tensor& theirs) { copy(theirs, ours); });
  return results_;
}

}  // namespace rondo::bench
