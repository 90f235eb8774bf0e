#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "rondo/device.h"
#include "rondo/error.h"

namespace rondo {

/// The integer types serve for lengths, seeds and masks; u8 is also bool. No tensor has `int8`,
/// which is a way to hold frozen weights.
enum class DType : uint8_t { f32, f16, bf16, f64, i32, i64, u8, int8 };

constexpr int64_t size_of(DType dtype) {
  constexpr std::array<int64_t, 8> kBytes{4, 2, 2, 8, 4, 8, 1, 1};
  return kBytes[static_cast<size_t>(dtype)];
}
constexpr bool is_floating(DType dtype) { return dtype <= DType::f64; }
std::string to_string(DType dtype);
DType parse_dtype(std::string_view text);

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, float>) {
    return DType::f32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DType::f64;
  } else {
    static_assert(std::is_integral_v<T> && sizeof(T) != 2, "no DType holds this type");
    return sizeof(T) == 1 ? DType::u8 : sizeof(T) == 4 ? DType::i32 : DType::i64;
  }
}

/// Sizes or strides, outermost axis first, held without allocation.
class Dims {
 public:
  static constexpr int kMaxRank = 8;

  Dims() = default;
  Dims(std::initializer_list<int64_t> values) : Dims(std::span(values.begin(), values.size())) {}
  Dims(const std::vector<int64_t>& values) : Dims(std::span(values)) {}
  Dims(std::span<const int64_t> values) {
    for (const int64_t value : values) push_back(value);
  }

  void push_back(int64_t value) {
    if (size_ == kMaxRank) throw Error("a tensor has more than 8 axes; rondo holds at most 8");
    values_[size_++] = value;
  }
  int size() const { return size_; }
  int64_t operator[](int axis) const { return values_[axis]; }
  int64_t& operator[](int axis) { return values_[axis]; }
  const int64_t* begin() const { return values_.data(); }
  const int64_t* end() const { return values_.data() + size_; }
  bool operator==(const Dims& other) const {
    return std::equal(begin(), end(), other.begin(), other.end());
  }

 private:
  std::array<int64_t, kMaxRank> values_{};
  int size_ = 0;
};

/// "[100, 8, 60]"
std::string to_string(const Dims& dims);

/// A typed, strided view of host or GPU memory, with shared ownership. Copying a `Tensor` copies
/// the view, and `const` protects the view, not its elements. Strides count elements and may be
/// zero or negative. Negative axes count from the end. A default `Tensor` is absent and converts to
/// false.
class Tensor {
 public:
  Tensor() = default;

  /// Contiguous and uninitialised. Given a stream, GPU memory is taken and later freed in that
  /// stream's order without waiting for the device, and the stream must outlive the tensor.
  static Tensor empty(const Dims& shape, DType dtype = DType::f32, Device device = {},
                      std::optional<Stream> stream = {});
  static Tensor zeros(const Dims& shape, DType dtype = DType::f32, Device device = {},
                      std::optional<Stream> stream = {});
  /// Foreign memory, without a copy. No strides means contiguous. Views keep `owner` alive.
  static Tensor wrap(void* data, const Dims& shape, DType dtype = DType::f32, Device device = {},
                     const Dims& strides = {}, std::shared_ptr<void> owner = {});
  /// A one-axis host tensor that owns `values`.
  template <class T>
  static Tensor from(std::vector<T> values) {
    auto held = std::make_shared<std::vector<T>>(std::move(values));
    return wrap(held->data(), {static_cast<int64_t>(held->size())}, dtype_of<T>(), {}, {}, held);
  }

  explicit operator bool() const { return present_; }
  DType dtype() const { return dtype_; }
  Device device() const { return device_; }
  int rank() const { return shape_.size(); }
  const Dims& shape() const { return shape_; }
  const Dims& strides() const { return strides_; }
  int64_t size(int axis) const { return shape_[checked_axis(axis)]; }
  int64_t stride(int axis) const { return strides_[checked_axis(axis)]; }
  int64_t elements() const;
  int64_t bytes() const { return elements() * size_of(dtype_); }
  bool is_contiguous() const;
  void* data() const { return data_; }
  template <class T>
  T* data() const {
    require_dtype(dtype_of<std::remove_const_t<T>>());
    return static_cast<T*>(data_);
  }
  const std::shared_ptr<void>& owner() const { return owner_; }

  // Views. None of these copies an element.
  Tensor slice(int axis, int64_t begin, int64_t end, int64_t step = 1) const;
  Tensor select(int axis, int64_t index) const;
  Tensor transpose(int first = -2, int second = -1) const;
  Tensor unsqueeze(int axis) const;
  /// Repeats axes of size one, and adds leading ones, by a stride of zero.
  Tensor expand(const Dims& shape) const;
  /// Throws unless the tensor is contiguous. One size may be -1.
  Tensor reshape(const Dims& shape) const;

  // Each returns this very view if nothing needs to change, and a contiguous copy otherwise.
  Tensor to(Device device, std::optional<Stream> stream = {}) const;
  Tensor to(DType dtype, std::optional<Stream> stream = {}) const;
  Tensor contiguous(std::optional<Stream> stream = {}) const;
  /// Always a contiguous copy.
  Tensor clone(std::optional<Stream> stream = {}) const;

  /// The elements in logical order, on the host, converted to `T`.
  template <class T>
  std::vector<T> to_vector(Stream stream = {}) const {
    std::vector<T> values(static_cast<size_t>(elements()));
    copy_to_host(values.data(), dtype_of<T>(), stream);
    return values;
  }

 private:
  int checked_axis(int axis) const {
    if (axis < -rank() || axis >= rank()) refuse_axis(axis);
    return axis < 0 ? axis + rank() : axis;
  }
  [[noreturn]] void refuse_axis(int axis) const;
  void require_dtype(DType dtype) const;
  void copy_to_host(void* values, DType dtype, Stream stream) const;

  std::shared_ptr<void> owner_;
  void* data_ = nullptr;
  Dims shape_;
  Dims strides_;
  Device device_;
  DType dtype_ = DType::f32;
  bool present_ = false;
};

}  // namespace rondo
