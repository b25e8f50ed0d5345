#include "ops/order/ordinals.h"

#include "ops/arrays/axes.h"
#include "ops/elementwise/promotion.h"

namespace turnout {

Tensor ordinals(const Tensor& x) {
  if (x.dtype() == DType::u64) return astype(x, DType::i64) ^ INT64_MIN;
  if (x.dtype() == DType::u32) return astype(x, DType::i64) + INT32_MIN;
  if (!is_float(x.dtype())) return astype(x, DType::i64);
  const bool is_long = x.dtype() == DType::f64;
  const int64_t largest = is_long ? INT64_MAX : INT32_MAX;
  const Tensor bits = bitcast(to_compute_type(x), is_long ? DType::i64 : DType::i32);
  return astype(where(isnan(x), largest, where(bits >= 0, bits, -(bits & largest))), DType::i64);
}

Tensor tagged(const Tensor& narrow_ordinals) {
  const Integer& length = narrow_ordinals.extent(-1);
  require(length <= UINT32_MAX, "cannot order {} elements", length);
  return (narrow_ordinals << 32) + positions(narrow_ordinals, -1);
}

Tensor position_of_tag(const Tensor& tag) { return tag & UINT32_MAX; }

}  // namespace turnout
