#include "turnout/type_info.h"

#include <cfloat>

#include "lazy/questions.h"
#include "turnout/operations.h"

namespace turnout {

FloatInfo finfo(DType dtype) {
  const auto row = [](DType real, double eps, double max, double smallest_normal) {
    return FloatInfo{real, 8 * byte_width(real), eps, -max, max, smallest_normal};
  };
  switch (dtype) {
    case DType::f8e4m3: return row(dtype, 0x1p-3, 448, 0x1p-6);
    case DType::f8e5m2: return row(dtype, 0x1p-2, 57344, 0x1p-14);
    case DType::f16: return row(dtype, 0x1p-10, 65504, 0x1p-14);
    case DType::bf16: return row(dtype, 0x1p-7, 0x1.fep127, FLT_MIN);
    case DType::f32:
    case DType::complex64: return row(DType::f32, FLT_EPSILON, FLT_MAX, FLT_MIN);
    case DType::f64:
    case DType::complex128: return row(DType::f64, DBL_EPSILON, DBL_MAX, DBL_MIN);
    default: fail(ErrorCode::invalid_argument, "finfo: {} is not a floating-point type", dtype);
  }
}

IntegerInfo iinfo(DType dtype) {
  require(is_integer(dtype), "iinfo: {} is not an integer type", dtype);
  const int bits = 8 * byte_width(dtype);
  const uint64_t max = UINT64_MAX >> (64 - bits + (is_signed(dtype) ? 1 : 0));
  return {dtype, bits, is_signed(dtype) ? -static_cast<int64_t>(max) - 1 : 0, max};
}

bool isdtype(DType dtype, std::string_view kind) {
  const bool complex = info(dtype).kind == DTypeKind::complex;
  if (kind == "bool") return dtype == DType::boolean;
  if (kind == "signed integer") return is_signed(dtype);
  if (kind == "unsigned integer") return is_unsigned(dtype);
  if (kind == "integral") return is_integer(dtype);
  if (kind == "real floating") return is_float(dtype);
  if (kind == "complex floating") return complex;
  if (kind == "numeric") return is_integer(dtype) || is_float(dtype) || complex;
  fail(ErrorCode::invalid_argument, "isdtype: '{}' is not a kind of type", kind);
}

bool can_cast(DType from, DType to) {
  if (from == to) return true;
  if (info(from).kind == DTypeKind::storage || info(to).kind == DTypeKind::storage) return false;
  if (!is_real(to)) return can_cast(is_real(from) ? from : finfo(from).dtype, finfo(to).dtype);
  return is_real(from) && result_type({zeros({}, from), zeros({}, to)}) == to;
}

}  // namespace turnout
