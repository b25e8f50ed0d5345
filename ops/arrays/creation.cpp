#include <algorithm>
#include <cmath>

#include "ops/arrays/axes.h"

namespace turnout {
namespace {

Tensor count_to(int64_t count) {
  return lazy::operation(
      "arange", {}, {lazy::size_operand(count)},
      [](GraphBuilder& b, const Values& in) { return b.iota(b.shape(in[0])[0]); });
}

/// The type in which to step towards values of `dtype`.
DType stepping_type(DType dtype) { return is_float(dtype) ? compute_type(dtype) : DType::f64; }

}  // namespace

Tensor full(const Extents& shape, const Tensor& value, std::optional<DType> dtype) {
  return broadcast_to(astype(value, dtype.value_or(value.dtype())), shape);
}

Tensor zeros(const Extents& shape, DType dtype) { return full(shape, 0, dtype); }
Tensor ones(const Extents& shape, DType dtype) { return full(shape, 1, dtype); }

Tensor full_like(const Tensor& x, const Tensor& value) {
  return lazy::operation(
      "full_like", {}, {x, astype(value, x.dtype())},
      [](GraphBuilder& b, const Values& in) { return b.broadcast_to(in[1], b.shape(in[0])); });
}

Tensor zeros_like(const Tensor& x) { return full_like(x, 0); }
Tensor ones_like(const Tensor& x) { return full_like(x, 1); }

Tensor eye(int64_t rows, int64_t columns, int64_t k, DType dtype) {
  return astype(expand_dims(count_to(rows), 1) + k == count_to(columns), dtype);
}

Tensor arange(int64_t start, int64_t stop, int64_t step, DType dtype) {
  if (step == 0) fail(ErrorCode::invalid_argument, "arange: the step must not be 0");
  return astype(count_to(max(ceil_divide(Size(stop) - start, step), 0).value()) * step + start,
                dtype);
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

Tensor linspace(double start, double stop, int64_t count, DType dtype, bool endpoint) {
  const Tensor steps = count_to(count);
  const int64_t intervals = endpoint ? count - 1 : count;
  const double step = intervals > 0 ? (stop - start) / static_cast<double>(intervals) : 0;
  const Tensor points = astype(steps, stepping_type(dtype)) * step + start;
  return astype(endpoint && count > 1 ? where(steps == count - 1, stop, points) : points, dtype);
}

Tensors meshgrid(const Tensors& vectors, std::string_view indexing) {
  if (indexing != "xy" && indexing != "ij")
    fail(ErrorCode::invalid_argument, "meshgrid: indexing is 'xy' or 'ij', not '{}'", indexing);
  const int64_t rank = std::ssize(vectors);
  Tensors lines;
  for (int64_t i = 0; i < rank; ++i) {
    const int64_t axis = indexing == "xy" && rank > 1 && i < 2 ? 1 - i : i;
    lines.push_back(insert_axes(flatten(vectors[i]), 1, rank - 1 - axis));
  }
  return broadcast_arrays(lines);
}

}  // namespace turnout
