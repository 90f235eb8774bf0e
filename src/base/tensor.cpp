// The parts of `Tensor` that touch no element. src/api/toolbox/tensor.cpp has those that need a
// device.
#include "rondo/tensor.h"

#include "base/fail.h"
#include "base/views.h"

namespace rondo {

Tensor Tensor::wrap(void* data, const Dims& shape, DType dtype, Device device, const Dims& strides,
                    std::shared_ptr<void> owner) {
  if (dtype > DType::u8)
    fail("wrap: type {} is not a value of rondo::DType that a tensor can have", to_string(dtype));
  if (checked_elements(shape) > 0 && data == nullptr) {
    fail("wrap: the data is null; shape {} needs memory", to_string(shape));
  }
  if (strides.size() != 0 && strides.size() != shape.size()) {
    fail("wrap: strides {} do not fit shape {}", to_string(strides), to_string(shape));
  }
  if ((reinterpret_cast<uintptr_t>(data) & (size_of(dtype) - 1)) != 0) {
    fail("wrap: {} data must be aligned to {} bytes", to_string(dtype), size_of(dtype));
  }
  Tensor tensor;
  tensor.owner_ = std::move(owner);
  tensor.data_ = data;
  tensor.shape_ = shape;
  tensor.strides_ = strides.size() == 0 ? contiguous_strides(shape) : strides;
  tensor.device_ = device.is_cuda() ? device : Device::cpu();
  tensor.dtype_ = dtype;
  tensor.present_ = true;
  return tensor;
}

int64_t Tensor::elements() const {
  int64_t count = present_ ? 1 : 0;
  for (const int64_t size : shape_) count *= size;
  return count;
}

bool Tensor::is_contiguous() const {
  int64_t expected = 1;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (shape_[axis] != 1 && strides_[axis] != expected) return elements() == 0;
    expected *= shape_[axis];
  }
  return true;
}

Tensor Tensor::slice(int axis, int64_t begin, int64_t end, int64_t step) const {
  axis = checked_axis(axis);
  if (begin < 0 || end < begin || end > shape_[axis] || step < 1) {
    fail("slice: [{}, {}) in steps of {} does not fit axis {} of shape {}", begin, end, step, axis,
         to_string(shape_));
  }
  Tensor view = *this;
  view.shape_[axis] = end == begin ? 0 : (end - begin - 1) / step + 1;
  if (view.shape_[axis] > 1) view.strides_[axis] *= step;
  if (view.elements() > 0) {
    view.data_ = static_cast<char*>(data_) + begin * strides_[axis] * size_of(dtype_);
  }
  return view;
}

Tensor Tensor::select(int axis, int64_t index) const {
  axis = checked_axis(axis);
  if (index < 0 || index >= shape_[axis]) {
    fail("select: index {} is outside axis {} of shape {}", index, axis, to_string(shape_));
  }
  Tensor view = slice(axis, index, index + 1);
  view.shape_ = view.strides_ = {};
  for (int kept = 0; kept < rank(); ++kept) {
    if (kept == axis) continue;
    view.shape_.push_back(shape_[kept]);
    view.strides_.push_back(strides_[kept]);
  }
  return view;
}

Tensor Tensor::transpose(int first, int second) const {
  first = checked_axis(first);
  second = checked_axis(second);
  Tensor view = *this;
  std::swap(view.shape_[first], view.shape_[second]);
  std::swap(view.strides_[first], view.strides_[second]);
  return view;
}

Tensor Tensor::unsqueeze(int axis) const {
  if (!present_ || axis < -rank() - 1 || axis > rank()) refuse_axis(axis);
  if (axis < 0) axis += rank() + 1;
  Tensor view = *this;
  view.shape_.push_back(1);
  view.strides_.push_back(1);
  for (int moved = rank(); moved > axis; --moved) {
    view.shape_[moved] = shape_[moved - 1];
    view.strides_[moved] = strides_[moved - 1];
  }
  view.shape_[axis] = 1;
  view.strides_[axis] = axis < rank() ? shape_[axis] * strides_[axis] : 1;
  return view;
}

Tensor Tensor::expand(const Dims& shape) const {
  checked_elements(shape);
  const int added = shape.size() - rank();
  Tensor view = *this;
  view.shape_ = view.strides_ = shape;
  bool fits = present_ && added >= 0;
  for (int axis = 0; fits && axis < shape.size(); ++axis) {
    const bool kept = axis >= added && shape_[axis - added] == shape[axis];
    fits = kept || axis < added || shape_[axis - added] == 1;
    view.strides_[axis] = kept ? strides_[axis - added] : 0;
  }
  if (!fits) fail("shape {} cannot be broadcast to {}", to_string(shape_), to_string(shape));
  return view;
}

Tensor Tensor::reshape(const Dims& shape) const {
  Dims full = shape;
  const int64_t* unknown = std::ranges::find(shape, -1);
  if (unknown != shape.end()) {
    const int axis = static_cast<int>(unknown - shape.begin());
    full[axis] = 1;
    full[axis] = elements() / std::max<int64_t>(checked_elements(full), 1);
  }
  if (!present_ || checked_elements(full) != elements()) {
    fail("reshape: shape {} does not hold the elements of {}", to_string(shape), to_string(shape_));
  }
  if (!is_contiguous()) {
    fail("reshape: shape {} with strides {} is not contiguous; call contiguous() first",
         to_string(shape_), to_string(strides_));
  }
  return wrap(data_, full, dtype_, device_, {}, owner_);
}

void Tensor::refuse_axis(int axis) const {
  if (!present_) fail("tensor: axis {} was asked of an absent tensor", axis);
  fail("tensor: shape {} has no axis {}", to_string(shape_), axis);
}

void Tensor::require_dtype(DType dtype) const {
  if (dtype != dtype_) {
    fail("tensor: its data is {}, not {}; convert it with to()", to_string(dtype_),
         to_string(dtype));
  }
}

}  // namespace rondo
