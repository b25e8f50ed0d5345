#include "python/bindings/dlpack.h"

#include <mutex>

#include "base/mutex.h"
#include "base/required.h"
#include "executor/verdict.h"
#include "ops/arrays/strided.h"

namespace turnout::python {
namespace {

/// Returning memory to Python needs the GIL. A thread without it may hold a lock that the GIL's
/// owner is waiting for, so it leaves the job to the interpreter instead of waiting in turn.
void give_back(Foreign* array) {
  if (!nb::is_alive() || has_gil()) {
    delete array;
    return;
  }
  static Mutex mutex;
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

/// As the array API standard numbers CUDA's streams. Nothing for no order.
std::optional<int64_t> stream_named(nb::handle stream) {
  constexpr int64_t legacy_default = 1;
  int64_t handle = legacy_default;
  if (!stream.is_none() && (!nb::try_cast(stream, handle) || handle == 0 || handle < -1)) {
    throw nb::value_error(
        fmt::format("expected None, -1, 1, 2 or the handle of a stream, found stream={}",
                    nb::repr(stream).c_str())
            .c_str());
  }
  return handle == -1 ? std::nullopt : std::optional(handle);
}

DeviceArray copy_on_gpu(const DeviceArray& value) {
  DeviceArray copy =
      Allocator::of(*value.device)->allocate(value.array.dtype(), value.array.extents());
  const int64_t bytes = byte_count(value.array.dtype(), value.array.extents());
  if (bytes == 0) return copy;
  copy.ready = value.device->queue().copy({copy.memory.get()}, {value.memory.get()}, bytes);
  if (value.is_foreign()) copy.ready.then([memory = value.memory] {});
  return copy;
}

nb::object loan_of(StridedArray array, DlpackDevice device) {
  const DType dtype = array.span.array.dtype();
  std::byte* start = start_of(array.span);
  const nb::capsule owner(new Loan(std::move(array.span)),
                          [](void* loan) noexcept { delete static_cast<Loan*>(loan); });
  const std::vector<std::size_t> shape(array.extents.begin(), array.extents.end());
  return nb::ndarray<nb::array_api>(start + (array.offset * byte_width(dtype)), shape.size(),
                                    shape.data(), owner,
                                    array.strides.empty() ? nullptr : array.strides.data(),
                                    required(to_dlpack(dtype)), device.first, device.second)
      .cast();
}

}  // namespace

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

std::shared_ptr<void> keep_alive(const Foreign& array) {
  return std::shared_ptr<Foreign>(new Foreign(array), give_back);
}

DlpackDevice dlpack_device_of(const Tensor& x) {
  const ReleasedGil released;  // it may have to be computed to tell
  return dlpack_device_named(x.device());
}

DlpackDevice dlpack_device_named(const std::string& name) {
  const int kind = descriptor_of(find_backend(name).value_or(Backend::cpu)).dlpack_device;
  if (kind == 0) return dlpack_host;
  return {kind, static_cast<int>(device_number(name.substr(name.find(':') + 1)))};
}

Allocator* place_for(DlpackDevice device) {
  for (const Backend backend : gpu_backends()) {
    if (device.first == 0 || descriptor_of(backend).dlpack_device != device.first) continue;
    try {
      return &lazy::place_of(fmt::format("{}:{}", name_of(backend), device.second));
    } catch (const Error& error) {
      refuse("found DLPack device type {}, but cannot use it: {}", device.first, error.what());
    }
  }
  return nullptr;
}

Tensor import_from_gpu(const Foreign& source, Allocator& place, bool copies) {
  const DType dtype = from_dlpack(source.dtype());
  const Extents extents(source.shape_ptr(), source.shape_ptr() + source.ndim());
  Extents strides(source.stride_ptr(), source.stride_ptr() + source.ndim());
  // Bytes wrap around as addresses do. CuPy divides a negative stride as an unsigned number.
  for (int64_t& stride : strides)
    stride =
        static_cast<int64_t>(static_cast<uint64_t>(stride) * byte_width(dtype)) / byte_width(dtype);
  const auto address = reinterpret_cast<int64_t>(source.data());
  if (source.size() != 0 && (address == 0 || address % byte_width(dtype) != 0))
    refuse("the DLPack tensor's data is null, or not aligned to its {} elements", dtype);
  std::shared_ptr<void> owner = keep_alive(source);
  const ReleasedGil released;
  if (source.size() == 0) return lazy::holding(place.allocate(dtype, extents), &place);
  Tensor shared = share_foreign(place, address, dtype, extents, strides, std::move(owner));
  if (!copies) return shared;
  eval({shared}, false);
  DeviceArray value = lazy::value_of(shared);
  if (value.is_foreign()) value = copy_on_gpu(value);
  value.ready.wait();  // the source may change once this returns, on a stream that is unknown here
  return lazy::holding(std::move(value), &place);
}

std::pair<nb::object, bool> export_on_gpu(const Tensor& x, nb::handle stream,
                                          std::optional<bool> copy) {
  const std::optional<int64_t> consumer = stream_named(stream);
  const DlpackDevice device = dlpack_device_of(x);
  StridedArray array;
  bool copies = false;
  {
    const ReleasedGil released;
    if (x.state()->strided && copy != true) {
      array = *x.state()->strided;
    } else {
      eval({x}, false);
      array = {lazy::value_of(x), 0, x.shape()};
      // The consumer could not be told later that the elements mean nothing.
      if (array.span.verdict) array.span.verdict->raise();
      // It may write to them, which pending work on `x` must not see.
      copies = copy.value_or(x.state().use_count() > 1 && !array.span.is_foreign());
      if (copies) array.span = copy_on_gpu(array.span);
    }
    if (consumer) array.span.device->queue().precede(*consumer);
  }
  return {loan_of(std::move(array), device), copies};
}

}  // namespace turnout::python
