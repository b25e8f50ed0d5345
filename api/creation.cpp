#include "api/promotion.h"

namespace turnout {
namespace {

Tensor count_to(int64_t count) {
  return lazy::operation("arange", {count}, {},
                         [=](GraphBuilder& b, const Values&) { return b.iota(count); });
}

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

Tensor linspace(double start, double stop, int64_t count, DType dtype) {
  const Tensor steps = count_to(count);
  const double step = count > 1 ? (stop - start) / static_cast<double>(count - 1) : 0;
  const Tensor points =
      astype(steps, is_float(dtype) ? compute_type(dtype) : DType::f64) * step + start;
  return astype(count > 1 ? where(steps == count - 1, stop, points) : points, dtype);
}

}  // namespace turnout
