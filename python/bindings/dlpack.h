// What the exchange of host memory and that of a GPU's have in common, and the latter.
#pragma once

#include <nanobind/ndarray.h>

#include "base/strides.h"
#include "executor/allocator.h"
#include "python/bindings/bindings.h"

namespace turnout::python {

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

std::optional<nb::dlpack::dtype> to_dlpack(DType dtype);
DType from_dlpack(nb::dlpack::dtype dtype);

/// Keeps the memory of `array` alive. It may die on any thread.
std::shared_ptr<void> keep_alive(const Foreign& array);

inline bool is_in_host_memory(const Foreign& source) {
  const int place = source.device_type();
  return place == nb::device::cpu::value || place == nb::device::cuda_host::value ||
         place == nb::device::rocm_host::value;
}

/// Without `copy`, shares the memory where its layout allows.
Tensor import_array(const Foreign& source, std::optional<bool> copy);

/// PyTorch writes to a read-only array too, so what a pending operation or a copy of `x` still
/// reads is shared only if the caller `insists`.
nb::object to_numpy(const Tensor& x, bool insists);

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

/// DLPack's kind of device and its number.
using DlpackDevice = std::pair<int, int>;
constexpr DlpackDevice dlpack_host = {nb::device::cpu::value, 0};

/// Where other libraries find `x`: on its GPU if they can use that one's memory, else on the host.
DlpackDevice dlpack_device_of(const Tensor& x);
DlpackDevice dlpack_device_named(const std::string& name);
/// Null unless `device` is a GPU whose memory Turnout can use.
Allocator* place_for(DlpackDevice device);

/// The producer must have been given the stream of the place's queue.
Tensor import_from_gpu(const Foreign& source, Allocator& place, bool copies);
/// An object with `__dlpack__`, and whether it has a copy. The consumer's `stream` is made to wait.
std::pair<nb::object, bool> export_on_gpu(const Tensor& x, nb::handle stream,
                                          std::optional<bool> copy);

/// Keeps an exported array's memory.
struct Loan {
  explicit Loan(DeviceArray value) : value(std::move(value)) {}
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  /// The consumer may have work on it queued, in streams that are unknown here or gone by now.
  ~Loan() {
    if (value.device && !value.is_foreign()) value.device->queue().follow_all();
  }

  DeviceArray value;
};

inline std::byte* start_of(const DeviceArray& value) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a device address
  if (value.device) return reinterpret_cast<std::byte*>(value.memory->address);
  return value.array.bytes().data();
}

}  // namespace turnout::python
