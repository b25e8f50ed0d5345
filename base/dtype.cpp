#include "base/dtype.h"

#include <array>
#include <utility>

#include "base/error.h"

namespace turnout {
namespace {

using Kind = DTypeKind;

constexpr auto dtypes = std::to_array<DTypeInfo>({
    {DType::boolean, "bool", Kind::boolean, 1},
    {DType::i8, "i8", Kind::signed_integer, 1},
    {DType::i16, "i16", Kind::signed_integer, 2},
    {DType::i32, "i32", Kind::signed_integer, 4},
    {DType::i64, "i64", Kind::signed_integer, 8},
    {DType::u8, "u8", Kind::unsigned_integer, 1},
    {DType::u16, "u16", Kind::unsigned_integer, 2},
    {DType::u32, "u32", Kind::unsigned_integer, 4},
    {DType::u64, "u64", Kind::unsigned_integer, 8},
    {DType::f16, "f16", Kind::floating, 2},
    {DType::bf16, "bf16", Kind::floating, 2},
    {DType::f32, "f32", Kind::floating, 4},
    {DType::f64, "f64", Kind::floating, 8},
    {DType::complex64, "complex64", Kind::complex, 8},
    {DType::complex128, "complex128", Kind::complex, 16},
    {DType::f8e4m3, "f8e4m3", Kind::storage, 1},
    {DType::f8e5m2, "f8e5m2", Kind::storage, 1},
    {DType::complex_i8, "complex_i8", Kind::storage, 2},
    {DType::complex_i16, "complex_i16", Kind::storage, 4},
    {DType::complex_i32, "complex_i32", Kind::storage, 8},
    {DType::complex_i64, "complex_i64", Kind::storage, 16},
    {DType::complex_u8, "complex_u8", Kind::storage, 2},
    {DType::complex_u16, "complex_u16", Kind::storage, 4},
    {DType::complex_u32, "complex_u32", Kind::storage, 8},
    {DType::complex_u64, "complex_u64", Kind::storage, 16},
    {DType::q4_0, "q4_0", Kind::storage, 18, 32},
    {DType::q4_1, "q4_1", Kind::storage, 20, 32},
    {DType::q5_0, "q5_0", Kind::storage, 22, 32},
    {DType::q5_1, "q5_1", Kind::storage, 24, 32},
    {DType::q8_0, "q8_0", Kind::storage, 34, 32},
    {DType::q4_k, "q4_k", Kind::storage, 144, 256},
    {DType::q5_k, "q5_k", Kind::storage, 176, 256},
    {DType::q6_k, "q6_k", Kind::storage, 210, 256},
    {DType::q4_32, "q4_32", Kind::storage, 22, 32},
    {DType::q4_64, "q4_64", Kind::storage, 38, 64},
    {DType::q8_32, "q8_32", Kind::storage, 38, 32},
    {DType::nf4_32, "nf4_32", Kind::storage, 20, 32},
    {DType::fp4_32, "fp4_32", Kind::storage, 20, 32},
    {DType::q2_k, "q2_k", Kind::storage, 84, 256},
    {DType::q3_k, "q3_k", Kind::storage, 110, 256},
    {DType::iq4_nl, "iq4_nl", Kind::storage, 18, 32},
    {DType::iq4_xs, "iq4_xs", Kind::storage, 136, 256},
    {DType::iq3_s, "iq3_s", Kind::storage, 110, 256},
    {DType::mxfp4, "mxfp4", Kind::storage, 17, 32},
});

static_assert(
    [] {
      std::size_t row = 0;
      for (const DTypeInfo& entry : dtypes) {
        if (static_cast<std::size_t>(entry.dtype) != row++) return false;
      }
      return true;
    }(),
    "rows follow the order of DType");

constexpr auto pairs_and_parts = std::to_array<std::pair<DType, DType>>({
    {DType::complex64, DType::f32},
    {DType::complex128, DType::f64},
    {DType::complex_i8, DType::i8},
    {DType::complex_i16, DType::i16},
    {DType::complex_i32, DType::i32},
    {DType::complex_i64, DType::i64},
    {DType::complex_u8, DType::u8},
    {DType::complex_u16, DType::u16},
    {DType::complex_u32, DType::u32},
    {DType::complex_u64, DType::u64},
});

}  // namespace

std::span<const DTypeInfo> all_dtypes() { return dtypes; }

const DTypeInfo& info(DType dtype) { return dtypes[static_cast<std::size_t>(dtype)]; }

DType part_type(DType dtype) {
  if (is_real(dtype)) return dtype;
  for (const auto& [pair, part] : pairs_and_parts) {
    if (pair == dtype) return part;
  }
  return dtype;
}

DType pair_type(DType part) {
  for (const auto& entry : pairs_and_parts) {
    if (entry.second == part) return entry.first;
  }
  fail(ErrorCode::unsupported, "no complex type has parts of {}", part);
}

DType parse_dtype(std::string_view name) {
  for (const DTypeInfo& entry : dtypes) {
    if (entry.name == name) return entry.dtype;
  }
  fail(ErrorCode::invalid_argument, "'{}' is not an element type", name);
}

}  // namespace turnout
