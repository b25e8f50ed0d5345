// Arrays that come from, or go to, NumPy and other libraries.
#include <nanobind/ndarray.h>
#include <nanobind/stl/complex.h>

#include <cstring>
#include <mutex>

#include "python/bindings/bindings.h"

namespace turnout::python {
namespace {

using Foreign = nb::ndarray<nb::ro>;

/// The start of DLPack's DLManagedTensorVersioned, which every major version keeps.
struct Versioned {
  static constexpr uint64_t is_copied = 2;

  /// Null for any other object, such as a capsule from before DLPack 1.0.
  static Versioned* in(nb::handle capsule) {
    constexpr const char* name = "dltensor_versioned";
    if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
    return static_cast<Versioned*>(PyCapsule_GetPointer(capsule.ptr(), name));
  }

  uint32_t major, minor;
  void* manager;
  void (*deleter)(Versioned*);
  uint64_t flags;
};

/// The array API's error for what DLPack cannot carry.
template <typename... Values>
[[noreturn]] void refuse(fmt::format_string<Values...> format, Values&&... values) {
  throw nb::buffer_error(fmt::format(format, std::forward<Values>(values)...).c_str());
}

std::optional<nb::dlpack::dtype> to_dlpack(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  const auto coded = [&](Code code) {
    return nb::dlpack::dtype{static_cast<uint8_t>(code),
                             static_cast<uint8_t>(8 * byte_width(dtype)), 1};
  };
  if (dtype == DType::f8e4m3) return coded(Code::Float8_E4M3FN);
  if (dtype == DType::f8e5m2) return coded(Code::Float8_E5M2);
  switch (info(dtype).kind) {
    case DTypeKind::boolean: return coded(Code::Bool);
    case DTypeKind::signed_integer: return coded(Code::Int);
    case DTypeKind::unsigned_integer: return coded(Code::UInt);
    case DTypeKind::floating: return coded(dtype == DType::bf16 ? Code::Bfloat : Code::Float);
    case DTypeKind::complex: return coded(Code::Complex);
    case DTypeKind::storage: break;
  }
  return std::nullopt;
}

DType from_dlpack(nb::dlpack::dtype dtype) {
  for (const DTypeInfo& entry : all_dtypes()) {
    if (to_dlpack(entry.dtype) == dtype) return entry.dtype;
  }
  fail(ErrorCode::unsupported, "asarray: no element type has DLPack code {}, {} bits and {} lanes",
       dtype.code, dtype.bits, dtype.lanes);
}

/// Returning memory to Python needs the GIL. A thread without it may hold a lock that the GIL's
/// owner is waiting for, so it leaves the job to the interpreter instead of waiting in turn.
void give_back(Foreign* array) {
  if (!nb::is_alive() || PyGILState_Check()) {
    delete array;
    return;
  }
  static std::mutex mutex;
  static std::vector<Foreign*> waiting;
  static bool scheduled = false;
  const auto drain = [](void*) {
    std::vector<Foreign*> arrays;
    {
      const std::scoped_lock lock(mutex);
      arrays.swap(waiting);
      scheduled = false;
    }
    for (const Foreign* each : arrays) delete each;
    return 0;
  };
  const std::scoped_lock lock(mutex);
  waiting.push_back(array);
  if (!scheduled) scheduled = Py_AddPendingCall(drain, nullptr) == 0;
}

bool is_dense(const Foreign& source) {
  int64_t expected = 1;
  for (std::size_t axis = source.ndim(); axis-- > 0;) {
    if (source.shape(axis) != 1 && source.stride(axis) != expected) return false;
    expected *= static_cast<int64_t>(source.shape(axis));
  }
  return true;
}

bool is_in_host_memory(const Foreign& source) {
  const int place = source.device_type();
  return place == nb::device::cpu::value || place == nb::device::cuda_host::value ||
         place == nb::device::rocm_host::value;
}

/// Without `copy`, shares the memory where its layout allows.
Tensor import_array(const Foreign& source, std::optional<bool> copy) {
  if (!is_in_host_memory(source)) {
    refuse("only arrays in host memory can be imported, found DLPack device type {}",
           source.device_type());
  }
  const DType dtype = from_dlpack(source.dtype());
  const Extents extents(source.shape_ptr(), source.shape_ptr() + source.ndim());
  if (source.size() == 0) return Tensor(Array(dtype, extents));

  auto* data = static_cast<std::byte*>(const_cast<void*>(source.data()));
  if (data == nullptr)
    refuse("the DLPack tensor has {} elements, but its data is null", source.size());
  if (copy != true && is_dense(source)) {
    const std::shared_ptr<Foreign> owner(new Foreign(source), give_back);
    return Tensor(Array(dtype, extents, Bytes::borrow(data, source.nbytes(), owner)));
  }
  if (copy == false) throw nb::value_error("copy=False, but the array is not C-contiguous");

  const Array dense(dtype, extents);
  if (is_dense(source)) {
    std::memcpy(dense.bytes().data(), data, source.nbytes());
    return Tensor(dense);
  }
  // Strides may be negative, so the elements lie on both sides of `data`.
  const Extents strides(source.stride_ptr(), source.stride_ptr() + source.ndim());
  int64_t before = 0;
  int64_t after = 0;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    (strides[axis] < 0 ? before : after) += std::abs(strides[axis]) * (extents[axis] - 1);
  }
  const int64_t count = before + 1 + after;
  const int64_t width = byte_width(dtype);
  const Bytes span =
      Bytes::borrow(data - (before * width), count * width, std::make_shared<Foreign>(source));
  copy_strided(dense.bytes().data(), Array(dtype, {count}, span), extents, strides, before);
  return Tensor(dense);
}

/// nanobind would ask for the deprecated kind of capsule first, and hide the producer's errors.
nb::object capsule_of(nb::handle source) {
  const nb::object ask = source.attr("__dlpack__");
  try {
    return ask("max_version"_a =
                   nb::make_tuple(nb::dlpack::major_version, nb::dlpack::minor_version));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return ask();  // a producer from before DLPack 1.0 lacks the keyword
}

Tensor import_object(nb::handle source, std::optional<bool> copy) {
  Foreign array;
  nb::object capsule;
  try {
    capsule = capsule_of(source);
  } catch (const nb::python_error& error) {
    // NumPy before 2.1 offers a read-only array only as a buffer.
    if (!error.matches(PyExc_BufferError) || PyObject_CheckBuffer(source.ptr()) == 0 ||
        !nb::try_cast(source, array))
      throw;
    return import_array(array, copy);
  }
  if (const Versioned* found = Versioned::in(capsule);
      found && found->major != nb::dlpack::major_version)
    refuse("expected DLPack version {}, found {}.{}", nb::dlpack::major_version, found->major,
           found->minor);
  if (!PyCapsule_CheckExact(capsule.ptr()) || !nb::try_cast(capsule, array)) {
    refuse("expected an unused DLPack capsule from {}.__dlpack__", nb::inst_name(source).c_str());
  }
  return import_array(array, copy);
}

template <typename... Traits>
nb::object export_array(const Array& array) {
  const auto dtype = to_dlpack(array.dtype());
  if (!dtype) fail(ErrorCode::unsupported, "{} elements cannot be exported", array.dtype());
  const nb::capsule owner(new Bytes(array.bytes()),
                          [](void* bytes) noexcept { delete static_cast<Bytes*>(bytes); });
  const std::vector<std::size_t> shape(array.extents().begin(), array.extents().end());
  return nb::ndarray<Traits...>(array.bytes().data(), shape.size(), shape.data(), owner, nullptr,
                                *dtype, nb::device::cpu::value)
      .cast();
}

Array copy_of(const Array& array) {
  return {array.dtype(), array.extents(), Bytes::copy_of(array.bytes().text())};
}

/// PyTorch writes to a read-only array too, so what a pending operation or a copy of `x` still
/// reads is shared only if the caller `insists`.
nb::object to_numpy(const Tensor& x, bool insists) {
  if (x.dtype() == DType::bf16 || is_float8(x.dtype())) {
    fail(ErrorCode::unsupported, "numpy: NumPy has no {}; use astype(x, float32) first",
         python_name(x.dtype()));
  }
  Array array = read(x);
  if (!insists && x.state().use_count() > 1 && x.device() == "cpu") array = copy_of(array);
  if (!is_pair(x.dtype()) || is_complex(x.dtype())) return export_array<nb::numpy, nb::ro>(array);
  const nb::object parts = export_array<nb::numpy, nb::ro>(array.parts());
  nb::list fields;
  for (const char* name : {"real", "imag"})
    fields.append(nb::make_tuple(name, parts.attr("dtype")));
  return parts.attr("view")(fields).attr("reshape")(x.shape());
}

/// For the types that DLPack cannot bring from NumPy. `x` holds their bytes.
Tensor reinterpret(const Tensor& x, DType dtype, const Extents& shape) {
  return Tensor(Array(dtype, shape, read(x).bytes()));
}

nb::bytes to_bytes(const Tensor& x) {
  const Array array = read(x);
  return nb::bytes(array.bytes().data(), array.bytes().size());
}

std::complex<double> to_complex(const Tensor& x) {
  if (x.size() != 1)
    fail(ErrorCode::invalid_argument, "complex: expected one element, found {}", x.size());
  const Array parts = read(x).parts();
  return {parts.real(0), is_pair(x.dtype()) ? parts.real(1) : 0};
}

nb::object to_capsule(const Tensor& x, nb::handle stream, nb::handle max_version,
                      nb::handle dl_device, std::optional<bool> copy) {
  // -1 asks for no synchronization, which suits any device.
  if (!stream.is_none() && !stream.equal(nb::int_(-1))) {
    throw nb::value_error(fmt::format("host memory has no streams: expected stream=None, found {}",
                                      nb::repr(stream).c_str())
                              .c_str());
  }
  if (!to_dlpack(x.dtype())) refuse("DLPack has no type for {}", python_name(x.dtype()));
  // The capsule from before DLPack 1.0 cannot say that memory is read-only.
  const bool is_versioned = !max_version.is_none() && max_version[0] >= nb::int_(1);
  const bool is_downloaded = x.device() != "cpu";
  if (copy == false && is_downloaded) refuse("copy=False, but the tensor is not in host memory");
  if (copy == false && !is_versioned)
    refuse("copy=False, but sharing a read-only tensor needs max_version=(1, 0) or later");

  const Array array = read(x);
  // PyTorch writes to memory that is marked read-only, so it is shared only on request.
  const bool shares = copy == false;
  const nb::object exported =
      shares ? export_array<nb::array_api, nb::ro>(array)
             : export_array<nb::array_api>(is_downloaded ? array : copy_of(array));
  nb::object capsule =
      exported.attr("__dlpack__")("max_version"_a = max_version, "dl_device"_a = dl_device);
  if (Versioned* made = Versioned::in(capsule); made && !shares)
    made->flags |= Versioned::is_copied;
  return capsule;
}

std::optional<Tensor> convert(nb::handle object) {
  PyObject* pointer = object.ptr();
  if (PyFloat_CheckExact(pointer)) return Tensor(PyFloat_AsDouble(pointer));
  if (PyBool_Check(pointer)) return Tensor(pointer == Py_True);
  if (PyLong_Check(pointer)) {
    if (int64_t number = 0; nb::try_cast(object, number)) return Tensor(number);
    return Tensor(nb::cast<uint64_t>(object));
  }
  // Before the subclasses of float, since numpy.float64 is one and is not weak.
  if (nb::hasattr(object, "__array_interface__")) {
    const nb::object array = call_in("numpy", "asarray", object);
    if (Foreign plain; nb::try_cast(array, plain)) return import_array(plain, true);
    return nb::cast<Tensor>(call_in("turnout", "asarray", array));
  }
  if (PyFloat_Check(pointer)) return Tensor(PyFloat_AsDouble(pointer));
  if (PyComplex_Check(pointer)) return Tensor(nb::cast<std::complex<double>>(object));
  return std::nullopt;
}

}  // namespace

std::optional<Tensor> to_operand(nb::handle object) noexcept {
  try {
    if (!PyFloat_CheckExact(object.ptr()) && !PyLong_CheckExact(object.ptr())) {
      if (nb::isinstance<OpenSize>(object)) return nb::cast<const OpenSize&>(object).value;
      if (nb::isinstance<OpenTruth>(object)) return nb::cast<const OpenTruth&>(object).value;
    }
    return convert(object);
  } catch (const std::exception&) {
    return std::nullopt;  // nanobind then raises a TypeError that shows the arguments
  }
}

Array read(const Tensor& x) {
  const ReleasedGil released;
  return x.array();
}

void bind_exchange(nb::module_& module, nb::class_<Tensor>& tensor) {
  module.def("_import_array", &import_object, "source"_a, "copy"_a.none());
  module.def("_operand", [](const Tensor& x) { return x; });
  module.def("_reinterpret", &reinterpret);
  tensor
      .def(
          "numpy", [](const Tensor& x) { return to_numpy(x, false); },
          "Computes the value, and returns it as a read-only array.")
      .def("tobytes", &to_bytes, "Computes the value, and returns its bytes in row-major order.")
      .def("__complex__", &to_complex)
      .def(
          "__array__",
          [](const Tensor& x, nb::handle dtype, std::optional<bool> copy) {
            if (copy == false && x.device() != "cpu") {
              throw nb::value_error("copy=False, but the tensor is not in host memory");
            }
            return call_in("numpy", "asarray", to_numpy(x, copy.has_value()), dtype,
                           "copy"_a = copy);
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack__", &to_capsule, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__",
           [](const Tensor&) { return nb::make_tuple(nb::device::cpu::value, 0); });
}

}  // namespace turnout::python
