#include "turnout/sorting.h"

#include "lazy/state.h"
#include "ops/arrays/axes.h"
#include "passes/sorting.h"
#include "turnout/complex.h"
#include "turnout/operations.h"

namespace turnout {

Tensor sort(const Tensor& x, int64_t axis, bool descending) {
  axis = axis_of("sort", x, axis);
  if (is_complex(x.dtype())) return take_along_axis(x, argsort(x, axis, descending), axis);
  return lazy::operation("sort", {axis, descending}, {x}, [=](GraphBuilder& b, const Values& in) {
    const Value ascending = b.move_axis(b.add(Op::sort, {b.move_axis(in[0], axis, -1)}), -1, axis);
    return descending ? b.flip(ascending, axis) : ascending;
  });
}

Tensor argsort(const Tensor& x, int64_t axis, bool descending) {
  axis = axis_of("argsort", x, axis);
  if (is_complex(x.dtype())) {
    // As in NumPy, whatever has a NaN in either part comes after all that has none.
    Tensor order = argsort(imag(x), axis, descending);
    const Tensor nans = astype(isnan(real(x)), DType::u8) * 2 + astype(isnan(imag(x)), DType::u8);
    for (const Tensor& key : {real(x), nans})
      order = take_along_axis(order, argsort(take_along_axis(key, order, axis), axis, descending),
                              axis);
    return order;
  }
  if (!is_real(x.dtype())) fail(ErrorCode::unsupported, "argsort: {} has no order", x.dtype());
  return lazy::operation(
      "argsort", {axis, descending}, {x}, [=](GraphBuilder& b, const Values& in) {
        return b.move_axis(sorted_order(b, b.move_axis(in[0], axis, -1), descending), -1, axis);
      });
}

}  // namespace turnout
