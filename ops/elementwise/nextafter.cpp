#include "turnout/nextafter.h"

#include "ops/arrays/axes.h"
#include "turnout/type_info.h"

namespace turnout {

Tensor nextafter(const Tensor& x, const Tensor& y) {
  const DType dtype = as_float(result_type({x, y}));
  require(is_float(dtype), ErrorCode::unsupported, "nextafter: expected real numbers, found {}",
          dtype);
  const DType integer = is_half(dtype) ? DType::i16 : dtype == DType::f32 ? DType::i32 : DType::i64;
  const int64_t sign = iinfo(integer).min;
  const Tensor start = astype(x, dtype);
  const Tensor goal = astype(y, dtype);
  const Tensor from = bitcast(start, integer);
  const Tensor to = bitcast(goal, integer);

  // Integers in the order of the floats, since a GPU may take a subnormal float for 0.
  const auto rank = [&](const Tensor& bits) { return where(bits < 0, sign - bits, bits); };
  const Tensor outwards = (rank(from) < rank(to)) == (from > 0);
  const Tensor moved = where(rank(from) == 0, bitwise_or(bitwise_and(to, sign), 1),
                             where(outwards, from + 1, from - 1));
  const Tensor next = where(rank(from) == rank(to), to, moved);
  const Tensor result = bitcast(where(isnan(start), from, where(isnan(goal), to, next)), dtype);
  // Bits have no derivative. This 0 has one, and is left out where arithmetic would spoil the bits.
  const Tensor zero = bitcast(from, dtype) - start;
  return where(logical_and(abs(result) >= finfo(dtype).smallest_normal, zero == 0), result - zero,
               result);
}

}  // namespace turnout
