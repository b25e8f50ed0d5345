// Norms and condition numbers.
#include "ops/linalg/operands.h"
#include "ops/reductions/reductions.h"
#include "turnout/nn.h"
#include "turnout/type_info.h"

namespace turnout::linalg {
namespace {

/// The greatest of `sizes`, which is 0 where there are none, or else the least.
Tensor extreme(std::string_view name, const Tensor& sizes, const Extents& axes, bool keepdims,
               bool greatest) {
  if (greatest) return nn::relu(reduce(Op::maximum, sizes, axes, keepdims));
  return with_context(name, [&] { return min(sizes, axes, keepdims); });
}

/// Half types are summed in f32, and then rounded.
Tensor like_operand(const Tensor& norm, const Tensor& x) {
  return astype(norm, part_type(as_float(x.dtype())));
}

/// A power of two near the size that dominates a norm of order `ord`, for the powers to stay in
/// range. It has no derivative.
Tensor scale_of(const Tensor& sizes, const Extents& axes, double ord) {
  const Tensor exponent =
      ceil(log2(reduce(ord > 0 ? Op::maximum : Op::minimum, sizes, axes, true)));
  const int farthest = -std::ilogb(finfo(sizes.dtype()).smallest_normal);
  return exp2(where(isfinite(exponent), clip(exponent, -farthest, farthest), 0));
}

bool is_spectral(const Order& ord) { return ord == Order(2.0) || ord == Order(-2.0); }

Tensor norm_of_matrices(std::string_view name, const Tensor& x, const Order& ord) {
  expect_matrices(name, x);
  if (ord == Order("fro")) return vector_norm(x, Extents{-2, -1});
  if (ord == Order("nuc")) return sum(svd_for(name, x, 0).s, Extents{-1});
  const double* number = std::get_if<double>(&ord);
  if (!number || (std::abs(*number) != 1 && !is_spectral(ord) && !std::isinf(*number))) {
    fail(ErrorCode::invalid_argument,
         "{}: '{}' is not an order for matrices; expected fro, nuc, or 1, 2 or inf of either sign",
         name, number ? fmt::format("{}", *number) : std::get<std::string>(ord));
  }
  const Tensor sizes = is_spectral(ord)
                           ? svd_for(name, x, 0).s
                           : sum(abs(as_inexact(name, x)), Extents{std::isinf(*number) ? -1 : -2});
  return extreme(name, sizes, {-1}, false, *number > 0);
}

Tensor condition(std::string_view name, const Tensor& x, const Order& p) {
  expect_matrices(name, x);
  require(both(rows_of(x) > 0, columns_of(x) > 0), "{}: an empty matrix has no condition number",
          name);
  if (is_spectral(p)) {
    const Tensor s = svd_for(name, x, 0).s;
    const Tensor largest = s[{Ellipsis{}, int64_t{0}}];
    const Tensor least = s[{Ellipsis{}, int64_t{-1}}];
    return where(largest == 0, INFINITY, p == Order(2.0) ? largest / least : least / largest);
  }
  const Extents both = {-2, -1};
  const Tensor inverse = inverse_for(name, x, false);
  const Tensor exists = isfinite(inverse);
  const Tensor product = norm_of_matrices(name, as_inexact(name, x), p) *
                         norm_of_matrices(name, where(exists, inverse, 0), p);
  return where(any(isnan(x), both), NAN, where(all(exists, both), product, INFINITY));
}

}  // namespace

Tensor vector_norm(const Tensor& x, const Axes& axes, bool keepdims, double ord) {
  constexpr std::string_view name = "vector_norm";
  const Extents over = axes_of(name, x, axes);
  const Tensor wide = as_inexact(name, x);
  const auto total = [&](const Tensor& terms) { return sum(terms, over, keepdims); };
  const auto compute = [&] {
    if (std::isinf(ord)) return extreme(name, abs(wide), over, keepdims, ord > 0);
    if (ord == 0) return total(wide != 0);
    if (ord == 1) return total(abs(wide));
    const Tensor sizes = abs(wide);
    const Tensor scale = scale_of(sizes, over, ord);
    // Unlike `abs`, the parts have the right second derivative at 0.
    const auto squared = [&](const Tensor& part) { return square(part * (1 / scale)); };
    Tensor powers = ord == 2 ? squared(real(wide)) : pow(sizes * (1 / scale), ord);
    if (ord == 2 && is_complex(wide.dtype())) powers = powers + squared(imag(wide));
    const Tensor norms = root_of(sum(powers, over, true), ord) * scale;
    return keepdims ? norms : squeeze(norms, over);
  };
  return like_operand(compute(), x);
}

Tensor matrix_norm(const Tensor& x, bool keepdims, const Order& ord) {
  const Tensor found = like_operand(norm_of_matrices("matrix_norm", x, ord), x);
  return keepdims ? insert_axes(found, found.ndim(), 2) : found;
}

Tensor norm(const Tensor& x, const std::optional<Order>& ord, const Axes& axes, bool keepdims) {
  const Extents sorted = axes_of("norm", x, axes);
  if (!ord && (!axes || sorted.size() == 2)) return vector_norm(x, axes, keepdims);
  const Order order = ord.value_or(2.0);
  if (sorted.size() == 1 && std::holds_alternative<double>(order))
    return vector_norm(x, axes, keepdims, std::get<double>(order));
  require(sorted.size() == 2,
          "norm: expected two axes, or one with an order that is a number, found {}",
          sorted.size());
  const Tensor matrices = moveaxis(x, axes.value_or(sorted), Extents{-2, -1});
  const Tensor found = like_operand(norm_of_matrices("norm", matrices, order), x);
  return keepdims ? expand_dims(expand_dims(found, sorted[0]), sorted[1]) : found;
}

Tensor cond(const Tensor& x, const Order& p) { return condition("cond", x, p); }

Tensor rcond(const Tensor& x, const Order& p) { return reciprocal(condition("rcond", x, p)); }

}  // namespace turnout::linalg
