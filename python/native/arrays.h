// Converts Python's arrays to tensors and back, without a copy.
#pragma once

#include <nanobind/ndarray.h>

#include <cstdint>
#include <optional>

#include "bindings.h"
#include "rondo/layer.h"

namespace rondo::python {

/// These take any object, so that the conversion can say which argument is wrong, and why.
/// Their names are for the stub.
#define RONDO_PYTHON_ARGUMENT(Type, stub_name)                            \
  class Type : public nb::object {                                        \
    NB_OBJECT_DEFAULT(Type, nb::object, stub_name, is_any_object)         \
    Type(nb::object value) : nb::object(std::move(value)) {} /* NOLINT */ \
  }
inline bool is_any_object(PyObject*) { return true; }
RONDO_PYTHON_ARGUMENT(Array, "rondo._types.Array");
RONDO_PYTHON_ARGUMENT(DTypeLike, "rondo._types.DTypeLike");
RONDO_PYTHON_ARGUMENT(DeviceLike, "rondo._types.DeviceLike");
#undef RONDO_PYTHON_ARGUMENT

enum class Access : uint8_t { read, write };

/// `rondo.Tensor`: a result that NumPy cannot hold.
struct ExportedTensor {
  Tensor tensor;
  Stream stream;  ///< Where the work that fills it was queued.
  Access access;
  bool is_view = false;  ///< Of another array, whose memory may belong to another stream.

  /// The stream in whose order the memory is freed, if that is known.
  std::optional<Stream> home() const { return is_view ? std::nullopt : std::optional(stream); }
};

/// A view that keeps `array` alive; absent for None. `name` is the argument's, for messages.
/// `stream` is where it will be used. A framework that passes its own tensors gives none: it has
/// them in order on its stream, and has resolved those that it negates lazily.
Tensor to_tensor(nb::handle array, const char* name, Access access = Access::read,
                 std::optional<Stream> stream = {});
inline Tensor to_output(nb::handle array, const char* name) {
  return to_tensor(array, name, Access::write);
}
/// Tells whether `array`, and so a view of it, may be written.
Access access_of(nb::handle array);

/// None if `tensor` is absent, a NumPy array if NumPy can hold it, and otherwise a `rondo.Tensor`.
/// The tensor was allocated on `stream`, or on none.
Array to_array(const Tensor& tensor, Stream stream = {}, Access access = Access::write);
/// The same for a view of an argument, whose elements are ready on `stream`.
Array to_view(const Tensor& tensor, Stream stream, Access access);
/// The stream that fills a `rondo.Tensor`, or `otherwise` for any other array.
Stream stream_of(nb::handle array, Stream otherwise = {});
/// An object with the DLPack methods.
nb::object to_dlpack_source(const Tensor& tensor, Access access);
/// `allocate(bytes)` returns an array. For None, rondo allocates.
WorkspaceAllocator to_allocator(nb::handle allocate);
/// DLPack's number for the device's kind.
int dlpack_device_type(Device device);

/// Reads rondo's names ("f32"), and NumPy's and PyTorch's names and types.
DType to_dtype(nb::handle dtype);
Device to_device(nb::handle device);
inline Stream to_stream(uintptr_t handle) {
  return {reinterpret_cast<void*>(handle)};  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace rondo::python
