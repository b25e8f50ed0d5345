#include <algorithm>

#include "ops/arrays/axes.h"

namespace turnout {
namespace {

using lazy::operation;

Tensor triangle(std::string_view name, const Tensor& x, int64_t k, bool lower) {
  if (x.ndim() < 2)
    fail(ErrorCode::invalid_argument, "{}: expected a matrix, found rank {}", name, x.ndim());
  return operation(name, {k}, {x}, [=](GraphBuilder& b, const Values& in) {
    const Shape shape = b.shape(in[0]);
    const Size& rows = shape[shape.size() - 2];
    const Value diagonal = b.apply(Op::add, {b.reshape(b.iota(rows), {rows, 1}), b.sizes({k}, {})});
    const Value column = b.iota(shape.back());
    const Value kept =
        b.apply(Op::less_equal, lower ? Values{column, diagonal} : Values{diagonal, column});
    return b.apply(Op::select, {kept, in[0], b.scalar(b.dtype(in[0]), 0)});
  });
}

}  // namespace

Tensor tril(const Tensor& x, int64_t k) { return triangle("tril", x, k, true); }
Tensor triu(const Tensor& x, int64_t k) { return triangle("triu", x, k, false); }

Tensor diagonal(const Tensor& x, int64_t offset, int64_t axis1, int64_t axis2) {
  axes_of("diagonal", x, Extents{axis1, axis2});
  const Tensor matrices = moveaxis(x, Extents{axis1, axis2}, Extents{-2, -1});
  return operation("diagonal", {offset}, {matrices}, [=](GraphBuilder& b, const Values& in) {
    Shape shape = b.shape(in[0]);
    const Size columns = shape.back();
    shape.pop_back();
    const Size row = max(-Size(offset), 0);
    const Size column = max(Size(offset), 0);
    const Size count = max(min(shape.back() - row, columns - column), 0);
    shape.back() *= columns;
    return b.slice(b.reshape(in[0], shape), -1, row * columns + column, count, columns + 1);
  });
}

Tensor diag(const Tensor& x, int64_t k) {
  if (x.ndim() == 2) return diagonal(x, k);
  if (x.ndim() != 1) {
    fail(ErrorCode::invalid_argument, "diag: expected a vector or a matrix, found {}",
         shape_text(x));
  }
  const Tensor line = pad(x, {0}, {max(Size(k), -Size(k)).value()});
  const Tensor columns = positions(line, 0);
  return where(expand_dims(columns, 1) + k == columns, k < 0 ? line : expand_dims(line, 1),
               zeros({}, x.dtype()));
}

}  // namespace turnout
