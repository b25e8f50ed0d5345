#include <algorithm>
#include <cmath>

#include "ops/arrays/axes.h"

namespace turnout {
namespace {

Tensor formula(Tensor x) {
  x.state()->is_formula = true;
  return x;
}

/// The type in which to step towards values of `dtype`.
DType stepping_type(DType dtype) { return is_float(dtype) ? compute_type(dtype) : DType::f64; }

}  // namespace

Tensor full(const Integers& shape, const Tensor& value, std::optional<DType> dtype) {
  return broadcast_to(astype(value, dtype.value_or(value.dtype())), shape);
}

Tensor zeros(const Integers& shape, DType dtype) { return full(shape, 0, dtype); }
Tensor ones(const Integers& shape, DType dtype) { return full(shape, 1, dtype); }

Tensor full_like(const Tensor& x, const Tensor& value) {
  return lazy::operation(
      "full_like", {}, {x, astype(value, x.dtype())},
      [](GraphBuilder& b, const Values& in) { return b.broadcast_to(in[1], b.shape(in[0])); });
}

Tensor zeros_like(const Tensor& x) { return full_like(x, 0); }
Tensor ones_like(const Tensor& x) { return full_like(x, 1); }

Tensor eye(const Integer& rows, const Integer& columns, const Integer& k, DType dtype) {
  return formula(astype(count_to(rows, 1) + k == count_to(columns), dtype));
}

Tensor arange(const Integer& start, const Integer& stop, int64_t step, DType dtype) {
  require(step != 0, "arange: the step must not be 0");
  return formula(astype(count_to(max(ceil_divide(stop - start, step), 0)) * step + start, dtype));
}

Tensor float_arange(double start, double stop, double step, DType dtype) {
  if (step == 0) fail(ErrorCode::invalid_argument, "arange: the step must not be 0");
  const double count = std::ceil((stop - start) / step);
  if (!(std::abs(count) < 0x1p62) || !std::isfinite(step))
    fail(ErrorCode::invalid_argument, "arange: cannot count from {} to {} by {}", start, stop,
         step);
  const Tensor steps = count_to(static_cast<int64_t>(std::max(count, 0.0)));
  return astype(astype(steps, stepping_type(dtype)) * step + start, dtype);
}

Tensor linspace(double start, double stop, const Integer& count, DType dtype, bool endpoint) {
  const Tensor steps = count_to(count);
  const DType wide = stepping_type(dtype);
  const Tensor step = ratio(stop - start, max(endpoint ? count - 1 : count, 1), wide);
  const Tensor points = astype(steps, wide) * step + start;
  const Tensor ended = endpoint ? where(steps == max(count - 1, 1), stop, points) : points;
  return astype(is_integer(dtype) ? floor(ended) : ended, dtype);
}

Tensors meshgrid(const Tensors& vectors, std::string_view indexing) {
  require(indexing == "xy" || indexing == "ij", "meshgrid: indexing is 'xy' or 'ij', not '{}'",
          indexing);
  const int64_t rank = std::ssize(vectors);
  Tensors lines;
  for (int64_t i = 0; i < rank; ++i) {
    const int64_t axis = indexing == "xy" && rank > 1 && i < 2 ? 1 - i : i;
    lines.push_back(insert_axes(flatten(vectors[i]), 1, rank - 1 - axis));
  }
  return broadcast_arrays(lines);
}

}  // namespace turnout
