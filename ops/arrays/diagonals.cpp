#include "ops/arrays/diagonals.h"

#include <algorithm>

#include "lazy/building.h"
#include "ops/arrays/axes.h"

namespace turnout {
namespace {

/// A diagonal beyond this is as empty, and sums with it do not overflow.
Size within_reach(const Size& k) {
  constexpr int64_t farthest = int64_t{1} << 61;
  return k.is_constant() ? Size(std::clamp(k.value(), -farthest, farthest)) : k;
}

}  // namespace

Tensor triangle(const Tensor& x, const Tensor& k, bool is_lower) {
  const std::string_view name = is_lower ? "tril" : "triu";
  require(x.ndim() >= 2, "{}: expected a matrix, found rank {}", name, x.ndim());
  return lazy::composite(name, {}, {x, k}, [=](const Tensors& in) {
    const Tensor own = count_to(in[0].extent(-1)) - count_to(in[0].extent(-2), 1);
    return where(is_lower ? own <= in[1] : own >= in[1], in[0], astype(0, in[0].dtype()));
  });
}

Tensor tril(const Tensor& x, const Integer& k) {
  return triangle(x, lazy::integer_scalar(within_reach(k)), true);
}
Tensor triu(const Tensor& x, const Integer& k) {
  return triangle(x, lazy::integer_scalar(within_reach(k)), false);
}

Tensor diagonal(const Tensor& x, const Integer& offset, int64_t axis1, int64_t axis2) {
  axes_of("diagonal", x, Extents{axis1, axis2});
  const Tensor matrices = moveaxis(x, Extents{axis1, axis2}, Extents{-2, -1});
  return lazy::operation("diagonal", {}, {matrices}, {within_reach(offset)},
                         [](GraphBuilder& b, const Values& in, lazy::Sizes k) {
                           Shape shape = b.shape(in[0]);
                           const Size columns = shape.back();
                           shape.pop_back();
                           const Size row = max(-k[0], 0);
                           const Size column = max(k[0], 0);
                           const Size count = max(min(shape.back() - row, columns - column), 0);
                           shape.back() *= columns;
                           return b.slice(b.reshape(in[0], shape), -1, row * columns + column,
                                          count, columns + 1);
                         });
}

Tensor diag(const Tensor& x, int64_t k) {
  if (x.ndim() == 2) return diagonal(x, k);
  require(x.ndim() == 1, "diag: expected a vector or a matrix, found {}", x.shape());
  const Tensor line = pad(x, {0}, {max(Size(k), -Size(k)).value()});
  const Tensor columns = positions(line, 0);
  return where(expand_dims(columns, 1) + k == columns, k < 0 ? line : expand_dims(line, 1),
               zeros({}, x.dtype()));
}

}  // namespace turnout
