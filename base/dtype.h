#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <span>
#include <string_view>

namespace turnout {

// clang-format off
/// As wide as a register: GCC passes a narrower enum without extending it, and Clang expects that.
// NOLINTNEXTLINE(performance-enum-size)
enum class DType : std::uint32_t {
  boolean,
  i8, i16, i32, i64,
  u8, u16, u32, u64,
  f16, bf16, f32, f64,
  complex64, complex128,
  f8e4m3, f8e5m2,
  complex_i8, complex_i16, complex_i32, complex_i64,
  complex_u8, complex_u16, complex_u32, complex_u64,
  q4_0, q4_1, q5_0, q5_1, q8_0, q4_k, q5_k, q6_k,
  q4_32, q4_64, q8_32, nf4_32, fp4_32,
  q2_k, q3_k, iq4_nl, iq4_xs, iq3_s, mxfp4,
};
// clang-format on

enum class DTypeKind : std::uint8_t {
  boolean,
  signed_integer,
  unsigned_integer,
  floating,
  complex,
  storage,  // held and moved, but not computed in
};

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  DTypeKind kind;
  int bytes;               // of one block
  int block_elements = 1;  // above 1 for quantized types
};

std::span<const DTypeInfo> all_dtypes();
const DTypeInfo& info(DType dtype);
DType parse_dtype(std::string_view name);

inline int byte_width(DType dtype) { return info(dtype).bytes; }
inline bool is_float(DType dtype) { return info(dtype).kind == DTypeKind::floating; }
inline bool is_signed(DType dtype) { return info(dtype).kind == DTypeKind::signed_integer; }
inline bool is_unsigned(DType dtype) { return info(dtype).kind == DTypeKind::unsigned_integer; }
inline bool is_integer(DType dtype) { return is_signed(dtype) || is_unsigned(dtype); }
inline bool is_real(DType dtype) { return info(dtype).kind <= DTypeKind::floating; }
inline bool is_complex(DType dtype) { return info(dtype).kind == DTypeKind::complex; }
/// The types that have derivatives.
inline bool is_inexact(DType dtype) { return is_float(dtype) || is_complex(dtype); }
inline bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }
inline bool is_float8(DType dtype) { return dtype == DType::f8e4m3 || dtype == DType::f8e5m2; }
inline bool is_quantized(DType dtype) { return info(dtype).block_elements > 1; }

/// The type of the real and of the imaginary part. Any other type is its own part.
DType part_type(DType dtype);
/// Whether it is a complex type, of floats or of integers.
inline bool is_pair(DType dtype) { return part_type(dtype) != dtype; }
/// Throws unless `part` is f32, f64 or an integer type.
DType pair_type(DType part);

/// Half types and quantized blocks are computed and accumulated in f32.
inline DType compute_type(DType dtype) {
  return is_half(dtype) || is_quantized(dtype) ? DType::f32 : dtype;
}

}  // namespace turnout

template <>
struct fmt::formatter<turnout::DType> : fmt::formatter<std::string_view> {
  auto format(turnout::DType dtype, format_context& context) const {
    return formatter<std::string_view>::format(info(dtype).name, context);
  }
};
