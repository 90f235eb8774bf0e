// The parts of `Tensor` that need a device.
#include "api/call.h"
#include "base/views.h"
#include "rondo/ops.h"

namespace rondo {
namespace {

Tensor copied(const Tensor& from, DType dtype, Device device, std::optional<Stream> stream) {
  if (!from) return {};
  Tensor to = Tensor::empty(from.shape(), dtype, device, stream);
  copy(from, to, stream.value_or(Stream{}));
  // With no stream named, the copy is ready for any.
  if (!stream) synchronize(device);
  return to;
}

}  // namespace

Tensor Tensor::empty(const Dims& shape, DType dtype, Device device, std::optional<Stream> stream) {
  if (dtype > DType::u8)
    fail("tensor: type {} is not a value of rondo::DType that a tensor can have", to_string(dtype));
  std::shared_ptr<void> memory = backend_for(device).toolbox.allocate(
      std::max<int64_t>(1, checked_elements(shape) * size_of(dtype)), stream);
  void* data = memory.get();
  return wrap(data, shape, dtype, device, {}, std::move(memory));
}

Tensor Tensor::zeros(const Dims& shape, DType dtype, Device device, std::optional<Stream> stream) {
  Tensor tensor = empty(shape, dtype, device, stream);
  fill(tensor, 0, stream.value_or(Stream{}));
  if (!stream) synchronize(device);
  return tensor;
}

Tensor Tensor::to(Device device, std::optional<Stream> stream) const {
  return device == device_ ? *this : copied(*this, dtype_, device, stream);
}

Tensor Tensor::to(DType dtype, std::optional<Stream> stream) const {
  return dtype == dtype_ ? *this : copied(*this, dtype, device_, stream);
}

Tensor Tensor::contiguous(std::optional<Stream> stream) const {
  return is_contiguous() ? *this : clone(stream);
}

Tensor Tensor::clone(std::optional<Stream> stream) const {
  return copied(*this, dtype_, device_, stream);
}

void Tensor::copy_to_host(void* values, DType dtype, Stream stream) const {
  if (elements() > 0) copy(*this, wrap(values, shape_, dtype), stream);
}

}  // namespace rondo
