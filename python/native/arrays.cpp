#include "arrays.h"

#include <fmt/format.h>

#include <array>
#include <string>

namespace rondo::python {
namespace {

using Code = nb::dlpack::dtype_code;

struct TypeNames {
  DType dtype;
  Code code;
  std::string_view name;  ///< In NumPy and PyTorch.
};
/// The first rows are in `DType`'s order.
constexpr std::array<TypeNames, 8> kTypes{{
    {DType::f32, Code::Float, "float32"},
    {DType::f16, Code::Float, "float16"},
    {DType::bf16, Code::Bfloat, "bfloat16"},
    {DType::f64, Code::Float, "float64"},
    {DType::i32, Code::Int, "int32"},
    {DType::i64, Code::Int, "int64"},
    {DType::u8, Code::UInt, "uint8"},
    {DType::u8, Code::Bool, "bool"},
}};

nb::dlpack::dtype dlpack_dtype(const TypeNames& type) {
  return {static_cast<uint8_t>(type.code), static_cast<uint8_t>(8 * size_of(type.dtype)), 1};
}

/// DLPack's table of C functions, version 1, as far as we use it. It describes a PyTorch tensor in
/// tens of nanoseconds, where `__dlpack__` takes microseconds.
struct ExchangeTable {
  uint32_t major_version;
  uint32_t minor_version;
  const ExchangeTable* previous;
  std::array<void (*)(), 3> unused;
  int (*describe)(void* object, nb::dlpack::dltensor* out);
};

const ExchangeTable* exchange_table(nb::handle type) {
  static PyObject* const attribute = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  constexpr const char* kCapsuleName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, attribute, nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kCapsuleName) == 0) return nullptr;
  auto* table =
      static_cast<const ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName));
  while (table != nullptr && table->major_version != 1) table = table->previous;
  return table != nullptr && table->describe != nullptr ? table : nullptr;
}

DType described_dtype(nb::dlpack::dtype dtype, const char* name) {
  for (const TypeNames& type : kTypes) {
    if (dlpack_dtype(type) == dtype) return type.dtype;
  }
  throw Error(fmt::format(
      "{} has a {}-bit type that rondo lacks; it takes float16, bfloat16, float32, float64, int32, "
      "int64, uint8 and bool",
      name, dtype.bits));
}

Device described_device(nb::dlpack::device device, const char* name) {
  switch (device.device_type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value:
      return Device::cpu();
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value:
      return Device::cuda(device.device_id);
    default:
      throw Error(fmt::format("{} is on DLPack device type {}; rondo runs on the CPU and on CUDA",
                              name, device.device_type));
  }
}

Tensor wrap(const nb::dlpack::dltensor& view, const char* name, std::shared_ptr<void> owner) {
  const DType dtype = described_dtype(view.dtype, name);
  const auto rank = static_cast<size_t>(view.ndim);
  const Dims shape(std::span<const int64_t>(view.shape, rank));
  const Dims strides(std::span<const int64_t>(view.strides, view.strides != nullptr ? rank : 0));
  char* data = static_cast<char*>(view.data) + view.byte_offset;
  if (view.data == nullptr && std::find(shape.begin(), shape.end(), 0) == shape.end()) {
    throw Error(fmt::format("{} has shape {} but no memory", name, to_string(shape)));
  }
  if (reinterpret_cast<uintptr_t>(data) % size_of(dtype) != 0) {
    throw Error(fmt::format("{} is not aligned to its element size; pass a copy", name));
  }
  return Tensor::wrap(data, shape, dtype, described_device(view.device, name), strides,
                      std::move(owner));
}

/// Returns an absent tensor if `array` is no array, or is read-only where `Imported` is writable.
template <class Imported>
Tensor import_dlpack(nb::handle array, const char* name) {
  auto held = std::make_shared<Imported>();
  if (!nb::try_cast(array, *held, false)) return {};
  const nb::dlpack::dltensor view{held->size() > 0 ? const_cast<void*>(held->data()) : nullptr,
                                  {held->device_type(), held->device_id()},
                                  static_cast<int32_t>(held->ndim()),
                                  held->dtype(),
                                  const_cast<int64_t*>(held->shape_ptr()),
                                  const_cast<int64_t*>(held->stride_ptr())};
  return wrap(view, name, std::move(held));
}

bool is_numpy_array(nb::handle array) {
  // The import may let another thread in, so it must not run under the lock of a static's set-up.
  static nb::handle type;
  if (!type.is_valid()) type = nb::object(nb::module_::import_("numpy").attr("ndarray")).release();
  return array.type().is(type);
}

/// PyTorch negates some tensors by a flag alone, which DLPack does not pass on.
void refuse_lazy_negation(nb::handle array, const char* name) {
  static PyObject* const method = PyUnicode_InternFromString("is_neg");
  const nb::object is_negated = nb::getattr(array, method, nb::none());
  if (is_negated.is_none() || !is_negated().is(Py_True)) return;
  throw Error(fmt::format("{} is negated lazily; pass its resolve_neg()", name));
}

/// For an array on a GPU, returns its DLPack capsule for use on `stream`, and otherwise the array.
/// nanobind would name no stream. That asks the array's library to make the default stream wait,
/// which is the wrong one and ends the capture of a graph.
nb::object for_stream(nb::handle array, std::optional<Stream> stream) {
  using namespace nb::literals;
  if (is_numpy_array(array) || !nb::hasattr(array, "__dlpack_device__")) return nb::borrow(array);
  // DLPack numbers the default stream 1, and takes -1 where the order is seen to already.
  const intptr_t number =
      stream ? std::max<intptr_t>(reinterpret_cast<intptr_t>(stream->handle), 1) : -1;
  try {
    const int type = nb::cast<int>(nb::int_(nb::object(array.attr("__dlpack_device__")()[0])));
    if (type != nb::device::cuda::value && type != nb::device::cuda_managed::value) {
      return nb::borrow(array);
    }
    try {
      return array.attr("__dlpack__")("stream"_a = number, "max_version"_a = nb::make_tuple(1, 0));
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_TypeError)) throw;
      return array.attr("__dlpack__")("stream"_a = number);  // It predates DLPack 1.
    }
  } catch (const nb::python_error& error) {
    // PyTorch refuses a tensor that requires a gradient. nanobind has another way to read it.
    if (!error.matches(PyExc_BufferError) && !error.matches(PyExc_ValueError)) throw;
    return nb::borrow(array);
  }
}

std::shared_ptr<void> keep_alive(nb::handle object) {
  return {object.inc_ref().ptr(), [](void* held) {
            const nb::gil_scoped_acquire acquire;
            Py_DECREF(static_cast<PyObject*>(held));
          }};
}

[[noreturn]] void refuse_read_only(const char* name) {
  throw Error(fmt::format("{} is read-only; this call writes to it", name));
}

template <class... Traits>
nb::object export_as(const Tensor& tensor) {
  const nb::capsule owner(new Tensor(tensor),
                          [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  std::array<size_t, Dims::kMaxRank> shape{};
  std::copy(tensor.shape().begin(), tensor.shape().end(), shape.begin());
  return nb::ndarray<Traits...>(tensor.data(), tensor.rank(), shape.data(), owner,
                                tensor.strides().begin(),
                                dlpack_dtype(kTypes[static_cast<size_t>(tensor.dtype())]),
                                dlpack_device_type(tensor.device()), tensor.device().index)
      .cast();
}

template <class Framework>
nb::object export_to(const Tensor& tensor, Access access) {
  return access == Access::write ? export_as<Framework>(tensor)
                                 : export_as<Framework, nb::ro>(tensor);
}

}  // namespace

Tensor to_tensor(nb::handle array, const char* name, Access access, std::optional<Stream> stream) {
  if (array.is_none()) return {};
  if (nb::isinstance<ExportedTensor>(array)) {
    const auto& exported = nb::cast<const ExportedTensor&>(array);
    if (access > exported.access) refuse_read_only(name);
    return exported.tensor;
  }
  if (!is_numpy_array(array)) {
    refuse_lazy_negation(array, name);
    if (const ExchangeTable* table = exchange_table(array.type())) {
      nb::dlpack::dltensor view;
      if (table->describe(array.ptr(), &view) != 0) throw nb::python_error();
      return wrap(view, name, keep_alive(array));
    }
  }
  if (access == Access::write) {
    if (Tensor tensor = import_dlpack<nb::ndarray<>>(for_stream(array, stream), name))
      return tensor;
  } else if (nb::isinstance<nb::list>(array) || nb::isinstance<nb::tuple>(array)) {
    return to_tensor(nb::module_::import_("numpy").attr("asarray")(array), name);
  }
  if (Tensor tensor = import_dlpack<nb::ndarray<nb::ro>>(for_stream(array, stream), name)) {
    if (access == Access::write) refuse_read_only(name);
    return tensor;
  }
  throw nb::type_error(
      fmt::format("{} is a {} that cannot be viewed; it must be an array of numbers in native byte "
                  "order, from NumPy or with __dlpack__",
                  name, nb::inst_name(array).c_str())
          .c_str());
}

Access access_of(nb::handle array) {
  if (nb::isinstance<ExportedTensor>(array)) return nb::cast<const ExportedTensor&>(array).access;
  nb::ndarray<> writable;
  return nb::try_cast(for_stream(array, {}), writable, false) ? Access::write : Access::read;
}

Array to_array(const Tensor& tensor, Stream stream, Access access) {
  if (!tensor) return nb::object(nb::none());
  if (tensor.device().is_cuda() || tensor.dtype() == DType::bf16) {
    return nb::cast(ExportedTensor{tensor, stream, access});
  }
  return export_to<nb::numpy>(tensor, access);
}

Array to_view(const Tensor& tensor, Stream stream, Access access) {
  Array array = to_array(tensor, stream, access);
  if (nb::isinstance<ExportedTensor>(array)) nb::cast<ExportedTensor&>(array).is_view = true;
  return array;
}

Stream stream_of(nb::handle array, Stream otherwise) {
  const bool ours = nb::isinstance<ExportedTensor>(array);
  return ours ? nb::cast<const ExportedTensor&>(array).stream : otherwise;
}

nb::object to_dlpack_source(const Tensor& tensor, Access access) {
  return export_to<nb::array_api>(tensor, access);
}

WorkspaceAllocator to_allocator(nb::handle allocate) {
  if (allocate.is_none()) return {};
  return [allocate](int64_t bytes) {
    const nb::gil_scoped_acquire acquire;
    return to_tensor(allocate(bytes), "the workspace");
  };
}

int dlpack_device_type(Device device) {
  return device.is_cuda() ? nb::device::cuda::value : nb::device::cpu::value;
}

DType to_dtype(nb::handle dtype) {
  // np.float32 is a class; np.dtype("float32") and torch.float32 print their names.
  const std::string text =
      nb::str(dtype.is_type() ? nb::getattr(dtype, "__name__") : nb::borrow(dtype)).c_str();
  const std::string name = text.substr(text.rfind('.') + 1);
  for (const TypeNames& type : kTypes) {
    if (type.name == name) return type.dtype;
  }
  return parse_dtype(text);
}

Device to_device(nb::handle device) { return Device::parse(nb::str(device).c_str()); }

}  // namespace rondo::python
