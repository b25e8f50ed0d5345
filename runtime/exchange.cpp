#include "runtime/exchange.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/strides.h"

namespace turnout::runtime {
namespace {

// Codes that DLPack assigned after 0.6, whose header must suffice.
constexpr int bool_code = 6;
constexpr int f8e4m3_code = 10;
constexpr int f8e5m2_code = 12;

std::optional<int> code_of(DType dtype) {
  if (dtype == DType::f8e4m3) return f8e4m3_code;
  if (dtype == DType::f8e5m2) return f8e5m2_code;
  switch (info(dtype).kind) {
    case DTypeKind::boolean: return bool_code;
    case DTypeKind::signed_integer: return kDLInt;
    case DTypeKind::unsigned_integer: return kDLUInt;
    case DTypeKind::floating: return dtype == DType::bf16 ? kDLBfloat : kDLFloat;
    case DTypeKind::complex: return kDLComplex;
    case DTypeKind::storage: break;
  }
  return std::nullopt;
}

DType from_dlpack(DLDataType type) {
  for (const DTypeInfo& entry : all_dtypes()) {
    if (code_of(entry.dtype) == type.code && 8 * entry.bytes == type.bits && type.lanes == 1)
      return entry.dtype;
  }
  fail(ErrorCode::invalid_argument, "no element type has DLPack code {}, {} bits and {} lanes",
       type.code, type.bits, type.lanes);
}

Extents extents_of(const DLTensor& tensor) {
  if (tensor.ndim < 0) fail(ErrorCode::invalid_argument, "ndim is {}", tensor.ndim);
  if (tensor.ndim > 0 && tensor.shape == nullptr)
    fail(ErrorCode::invalid_argument, "shape is null");
  Extents extents(tensor.shape, tensor.shape + tensor.ndim);
  if (std::ranges::any_of(extents, [](int64_t extent) { return extent < 0; }))
    fail(ErrorCode::invalid_argument, "{} has a negative size", to_string(to_shape(extents)));
  return extents;
}

/// What a DLManagedTensor points into.
struct Exported {
  Bytes bytes;
  Extents shape;
  Extents strides;
  DLManagedTensor tensor;
};

}  // namespace

DLDataType to_dlpack(DType dtype) {
  const std::optional<int> code = code_of(dtype);
  if (!code) fail(ErrorCode::unsupported, "DLPack has no type for {}", dtype);
  return {static_cast<uint8_t>(*code), static_cast<uint8_t>(8 * byte_width(dtype)), 1};
}

bool is_row_major(const DLTensor& tensor) {
  return tensor.strides == nullptr || is_dense({tensor.shape, tensor.shape + tensor.ndim},
                                               {tensor.strides, tensor.strides + tensor.ndim});
}

bool is_on_host(const DLTensor& tensor) {
  const DLDeviceType place = tensor.device.device_type;
  return place == kDLCPU || place == kDLCUDAHost || place == kDLROCMHost;
}

Array type_of(const DLTensor& tensor) {
  const DType dtype = from_dlpack(tensor.dtype);
  Extents extents = extents_of(tensor);
  if (TensorType{dtype, to_shape(extents)}.bytes() != 0 && tensor.data == nullptr)
    fail(ErrorCode::invalid_argument, "data is null");
  return Array::absent(dtype, std::move(extents));
}

Array import_tensor(const DLTensor& tensor) {
  const Array type = type_of(tensor);
  const DType dtype = type.dtype();
  const Extents& extents = type.extents();
  const int64_t bytes = byte_count(dtype, extents);
  if (bytes == 0) return Array(dtype, extents);

  std::byte* first = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  if (is_row_major(tensor)) return Array(dtype, extents, Bytes::borrow(first, bytes, nullptr));
  Array dense(dtype, extents);
  const Array origin(dtype, {}, Bytes::borrow(first, byte_width(dtype), nullptr));
  copy_strided(dense.bytes().data(), origin, extents,
               Extents(tensor.strides, tensor.strides + tensor.ndim), 0);
  return dense;
}

ManagedTensor export_tensor(const Array& array) {
  const DLDataType dtype = to_dlpack(array.dtype());
  auto* owner = new Exported{array.bytes(), array.extents(),
                             evaluate(dense_strides(to_shape(array.extents())))};
  owner->tensor = {
      .dl_tensor = {.data = array.size() == 0 ? nullptr : owner->bytes.data(),
                    .device = {kDLCPU, 0},
                    .ndim = static_cast<int>(owner->shape.size()),
                    .dtype = dtype,
                    .shape = owner->shape.data(),
                    .strides = owner->strides.data()},
      .manager_ctx = owner,
      .deleter = [](DLManagedTensor* self) { delete static_cast<Exported*>(self->manager_ctx); }};
  return ManagedTensor(&owner->tensor);
}

}  // namespace turnout::runtime
