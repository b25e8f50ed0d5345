// Arrays that come from, or go to, NumPy and other libraries.
#include <nanobind/stl/complex.h>
#include <nanobind/stl/pair.h>

#include <cstring>

#include "base/strides.h"
#include "lazy/scope.h"
#include "lazy/state.h"
#include "lazy/tenure.h"
#include "python/bindings/dlpack.h"

namespace turnout::python {
namespace {

/// nanobind would ask for the deprecated kind of capsule first, and hide the producer's errors.
nb::object capsule_of(nb::handle source, const Allocator* place) {
  const nb::object ask = source.attr("__dlpack__");
  const nb::dict stream;
  if (place) stream["stream"] = place->device()->queue().stream();
  try {
    return ask(
        "max_version"_a = nb::make_tuple(nb::dlpack::major_version, nb::dlpack::minor_version),
        **stream);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return ask(**stream);  // a producer from before DLPack 1.0 lacks the keyword
}

Tensor import_object(nb::handle source, std::optional<bool> copy) {
  Foreign array;
  nb::object capsule;
  DlpackDevice device = dlpack_host;
  if (nb::hasattr(source, "__dlpack_device__")) {
    const nb::object named = source.attr("__dlpack_device__")();
    device = {nb::cast<int>(nb::int_(named[0])), nb::cast<int>(nb::int_(named[1]))};
  }
  Allocator* const place = place_for(device);
  try {
    capsule = capsule_of(source, place);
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
  if (place && device == DlpackDevice(array.device_type(), array.device_id()))
    return import_from_gpu(array, *place, copy == true);
  return import_array(array, copy);
}

Array copy_of(const Array& array) {
  return {array.dtype(), array.extents(), Bytes::copy_of(array.bytes().text())};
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

/// An object with `__dlpack__`, and whether it has a copy.
std::pair<nb::object, bool> export_on_host(const Tensor& x, nb::handle stream, bool is_versioned,
                                           std::optional<bool> copy) {
  // -1 asks for no synchronization, which suits any device.
  if (!stream.is_none() && !stream.equal(nb::int_(-1))) {
    throw nb::value_error(fmt::format("host memory has no streams: expected stream=None, found {}",
                                      nb::repr(stream).c_str())
                              .c_str());
  }
  const bool is_downloaded = x.device() != "cpu";
  if (copy == false && is_downloaded) refuse("copy=False, but the tensor is not in host memory");
  if (copy == false && !is_versioned)
    refuse("copy=False, but sharing a read-only tensor needs max_version=(1, 0) or later");

  const Array array = read(x);
  // PyTorch writes to memory that is marked read-only, so it is shared only on request.
  if (copy == false) return {export_array<nb::array_api, nb::ro>(array), false};
  return {export_array<nb::array_api>(is_downloaded ? array : copy_of(array)), true};
}

nb::object to_capsule(const Tensor& x, nb::handle stream, nb::handle max_version,
                      nb::handle dl_device, std::optional<bool> copy) {
  if (!to_dlpack(x.dtype())) refuse("DLPack has no type for {}", python_name(x.dtype()));
  // The capsule from before DLPack 1.0 cannot say that memory is read-only.
  const bool is_versioned = !max_version.is_none() && max_version[0] >= nb::int_(1);
  const bool is_on_gpu = dlpack_device_of(x) != dlpack_host;
  const bool stays =
      is_on_gpu && (dl_device.is_none() || !dl_device[0].equal(nb::int_(dlpack_host.first)));
  const auto [exported, is_copied] =
      stays ? export_on_gpu(x, stream, copy)
            : export_on_host(x, is_on_gpu ? nb::none() : stream, is_versioned, copy);
  nb::object capsule =
      exported.attr("__dlpack__")("max_version"_a = max_version, "dl_device"_a = dl_device);
  if (Versioned* made = Versioned::in(capsule); made && is_copied)
    made->flags |= Versioned::is_copied;
  return capsule;
}

bool is_numpy_array(nb::handle object) {
  static PyObject* type = nullptr;  // the GIL guards it, and NumPy's types never die
  if (type == nullptr) type = nb::object(nb::module_::import_("numpy").attr("ndarray")).ptr();
  return object.type().ptr() == type;
}

std::optional<Tensor> convert(nb::handle object) {
  PyObject* pointer = object.ptr();
  if (PyFloat_CheckExact(pointer)) return Tensor(PyFloat_AsDouble(pointer));
  if (PyBool_Check(pointer)) return Tensor(pointer == Py_True);
  if (PyLong_Check(pointer)) {
    if (int64_t number = 0; nb::try_cast(object, number)) return Tensor(number);
    return Tensor(nb::cast<uint64_t>(object));
  }
  // NumPy builds a dict to answer the question below, which takes longer than a small model.
  if (Foreign plain; is_numpy_array(object) && nb::try_cast(object, plain))
    return import_array(plain, true);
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

Tensor import_array(const Foreign& source, std::optional<bool> copy) {
  if (!is_in_host_memory(source)) {
    refuse(
        "expected an array in host memory, or on the CUDA device that it names; found DLPack "
        "device type {}",
        source.device_type());
  }
  const DType dtype = from_dlpack(source.dtype());
  const Extents extents(source.shape_ptr(), source.shape_ptr() + source.ndim());
  const Extents strides(source.stride_ptr(), source.stride_ptr() + source.ndim());
  if (source.size() == 0) return Tensor(Array(dtype, extents));

  auto* data = static_cast<std::byte*>(const_cast<void*>(source.data()));
  if (data == nullptr)
    refuse("the DLPack tensor has {} elements, but its data is null", source.size());
  if (copy != true && is_dense(extents, strides)) {
    const auto owner =
        lazy::shared_with_others(data, byte_count(dtype, extents), keep_alive(source));
    return Tensor(Array(dtype, extents, Bytes::borrow(data, source.nbytes(), owner)));
  }
  if (copy == false) throw nb::value_error("copy=False, but the array is not C-contiguous");

  const Array dense(dtype, extents);
  if (is_dense(extents, strides)) {
    std::memcpy(dense.bytes().data(), data, source.nbytes());
    return Tensor(dense);
  }
  const auto [before, after] = reach_of(extents, strides);
  const int64_t count = before + 1 + after;
  const int64_t width = byte_width(dtype);
  const Bytes span =
      Bytes::borrow(data - (before * width), count * width, std::make_shared<Foreign>(source));
  copy_strided(dense.bytes().data(), Array(dtype, {count}, span), extents, strides, before);
  return Tensor(dense);
}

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
            lazy::expect_readable(
                x, "NumPy cannot compute with it, so use Turnout's function of that name");
            if (copy == false && x.device() != "cpu") {
              throw nb::value_error("copy=False, but the tensor is not in host memory");
            }
            return call_in("numpy", "asarray", to_numpy(x, copy.has_value()), dtype,
                           "copy"_a = copy);
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack__", &to_capsule, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", &dlpack_device_of);
}

}  // namespace turnout::python
