#include "ops/reductions/reductions.h"

#include <cmath>

#include "lazy/building.h"
#include "ops/arrays/indexing.h"

namespace turnout {
namespace {

/// `build` keeps the reduced axes.
template <typename Build>
Tensor reduction(std::string_view name, const Tensors& operands, const Axes& given, bool keepdims,
                 Build build) {
  const Extents axes = axes_of(name, operands[0], given);
  Extents parameters = axes;
  parameters.push_back(keepdims ? 1 : 0);
  return lazy::operation(name, parameters, operands, [=](GraphBuilder& b, const Values& in) {
    const Value kept = build(b, in, axes);
    return keepdims ? kept : b.squeeze(kept, axes);
  });
}

/// The same for a `formula` of tensors.
template <typename Formula>
Tensor composed(std::string_view name, const Tensors& operands, const Axes& axes, bool keepdims,
                Formula formula) {
  return reduction(
      name, operands, axes, keepdims, [=](GraphBuilder& b, const Values& in, const Extents& over) {
        return lazy::apply(b, in, [&](const Tensors& tensors) { return formula(tensors, over); });
      });
}

Tensor by(std::string_view name, Op combine, const Tensor& x, const Axes& axes, bool keepdims) {
  return reduction(name, {x}, axes, keepdims,
                   [=](GraphBuilder& b, const Values& in, const Extents& over) {
                     return over.empty() ? in[0] : b.reduce(combine, in[0], over);
                   });
}

Tensor extreme(std::string_view name, Op combine, const Tensor& x, const Axes& axes,
               bool keepdims) {
  for (const int64_t axis : axes_of(name, x, axes))
    require(x.shape()[axis] > 0, "{}: axis {} is empty", name, axis);
  return by(name, combine, x, axes, keepdims);
}

Tensor find_extreme(Op combine, const Tensor& x, int64_t axis, bool keepdims, bool last) {
  // A long row is read once, for the extreme of each block. Only one block is then searched.
  static constexpr int64_t block = 2048;
  if (axis == x.ndim() - 1 && is_certain(x.extent(axis) >= 64 * block)) {
    const Tensor best =
        find_extreme(combine, reduce(combine, whole_blocks(x, block), {-1}), axis, true, last);
    const Tensor candidates = with_rest_of_row(best * block + count_to(block), x, block);
    const Tensor chosen = find_extreme(combine, take_along_axis(x, candidates), axis, true, last);
    const Tensor found = take_along_axis(candidates, chosen);
    return keepdims ? found : squeeze(found, {axis});
  }
  Tensor hits = x == reduce(combine, x, {axis}, true);
  if (is_inexact(x.dtype())) hits = hits | isnan(x);
  const DType narrowest = is_certain(x.extent(axis) <= INT32_MAX) ? DType::i32 : DType::i64;
  const int64_t beyond = narrowest == DType::i32 ? INT32_MAX : INT64_MAX;
  const Tensor places = where(hits, astype(positions(x, axis), narrowest), last ? 0 : beyond);
  return astype(reduce(last ? Op::maximum : Op::minimum, places, {axis}, keepdims), DType::i64);
}

Tensor position_of(Op combine, const Tensor& x, std::optional<int64_t> axis, bool keepdims) {
  if (axis) return position_of_extreme(combine, x, *axis, keepdims);
  return insert_axes(position_of_extreme(combine, flatten(x), 0, false), 0,
                     keepdims ? x.ndim() : 0);
}

}  // namespace

Tensor reduce(Op combine, const Tensor& x, const Extents& axes, bool keepdims) {
  return by(fmt::format("reduce by {}", info(combine).name), combine, x, axes, keepdims);
}

// The power of 1 is kept apart, since small terms would vanish beside it.
Tensor log_of_shifted_powers(const Tensor& shifted, const Extents& axes) {
  const Tensor is_maximum = astype(shifted == 0, shifted.dtype());
  return log1p(sum(exp(shifted) - is_maximum, axes, true) + (sum(is_maximum, axes, true) - 1));
}

Tensor position_of_extreme(Op combine, const Tensor& x, int64_t axis, bool keepdims, bool last) {
  const std::string_view name = combine == Op::minimum ? "argmin" : "argmax";
  axis = axis_of(name, x, axis);
  require(x.shape()[axis] > 0, "{}: axis {} is empty", name, axis);
  return lazy::composite(name, {axis, keepdims, last}, {x}, [=](const Tensors& in) {
    return find_extreme(combine, in[0], axis, keepdims, last);
  });
}

Tensor whole_blocks(const Tensor& x, int64_t block) {
  return lazy::composite("whole_blocks", {block}, {x}, [=](const Tensors& in) {
    const Integer count = in[0].extent(-1) / block;
    return unflatten(narrow(in[0], -1, 0, count * block), -1, {count, block});
  });
}

Tensor with_rest_of_row(const Tensor& places, const Tensor& x, int64_t block) {
  return lazy::composite("rest_of_row", {block}, {places, x}, [=](const Tensors& in) {
    const Tensor all = broadcast_like(positions(in[1], -1), in[1]);
    return concat({in[0], narrow(all, -1, all.extent(-1) / block * block, all.extent(-1) % block)},
                  -1);
  });
}

Integer largest_size(const Tensor& x) {
  return lazy::read_sizes(maximum(reduce(Op::maximum, x, axis_range(0, x.ndim())), 0), 0)[0];
}

Tensor widened(const Tensor& x) {
  if (is_unsigned(x.dtype())) return astype(x, DType::u64);
  return is_signed(x.dtype()) || x.dtype() == DType::boolean ? astype(x, DType::i64) : x;
}

Tensor root_of(const Tensor& sum, double degree) {
  if (degree < 0) return pow(sum, 1 / degree);
  const Tensor is_zero = sum == 0;
  const Tensor positive = where(is_zero, 1, sum);
  return where(is_zero, 0, degree == 2 ? sqrt(positive) : pow(positive, 1 / degree));
}

Tensor first_true(const Tensor& flags, std::optional<int64_t> axis, bool keepdims) {
  if (!axis)
    return insert_axes(first_true(flatten(flags), 0, false), 0, keepdims ? flags.ndim() : 0);
  return min(where(flags, positions(flags, *axis), INT64_MAX), Extents{*axis}, keepdims);
}

Tensor sum(const Tensor& x, const Axes& axes, bool keepdims) {
  return by("sum", Op::add, widened(x), axes, keepdims);
}
Tensor prod(const Tensor& x, const Axes& axes, bool keepdims) {
  return by("prod", Op::multiply, widened(x), axes, keepdims);
}
Tensor min(const Tensor& x, const Axes& axes, bool keepdims) {
  return extreme("min", Op::minimum, x, axes, keepdims);
}
Tensor max(const Tensor& x, const Axes& axes, bool keepdims) {
  return extreme("max", Op::maximum, x, axes, keepdims);
}
Tensor any(const Tensor& x, const Axes& axes, bool keepdims) {
  return by("any", Op::maximum, astype(x, DType::boolean), axes, keepdims);
}
Tensor all(const Tensor& x, const Axes& axes, bool keepdims) {
  return by("all", Op::minimum, astype(x, DType::boolean), axes, keepdims);
}
Tensor count_nonzero(const Tensor& x, const Axes& axes, bool keepdims) {
  return sum(astype(x, DType::boolean), axes, keepdims);
}

Tensor mean(const Tensor& x, const Axes& axes, bool keepdims) {
  return reduction("mean", {to_float(x)}, axes, keepdims,
                   [](GraphBuilder& b, const Values& in, const Extents& over) {
                     return over.empty() ? in[0] : b.mean(in[0], over);
                   });
}

Tensor logsumexp(const Tensor& x, const Axes& axes, bool keepdims) {
  return composed("logsumexp", {to_float(x)}, axes, keepdims,
                  [](const Tensors& in, const Extents& over) {
                    const Tensor wide = widen(in[0]);
                    // Rounded, the shift has no gradient. It only has to keep the powers in range.
                    const Tensor top = ceil(reduce(Op::maximum, wide, over, true));
                    const Tensor shift = where(isfinite(top), top, 0);
                    return astype(log(sum(exp(wide - shift), over, true)) + shift, in[0].dtype());
                  });
}

Tensor to_faithful_float(const Tensor& x) {
  const bool is_wide = is_integer(x.dtype()) && byte_width(x.dtype()) >= 4;
  return is_wide ? astype(x, DType::f64) : to_compute_type(x);
}

Tensor var(const Tensor& x, const Axes& axes, double correction, bool keepdims) {
  if (is_complex(x.dtype()))
    return var(real(x), axes, correction, keepdims) + var(imag(x), axes, correction, keepdims);
  const DType dtype = as_float(x.dtype());
  const auto formula = [](const Tensors& in, const Extents& over) {
    Integer count = 1;
    for (const int64_t axis : over) count = count * in[0].extent(axis);
    return sum(square(in[0] - mean(in[0], over, true)), over, true) / maximum(count - in[1], 0);
  };
  return astype(
      composed("var", promote({to_faithful_float(x), correction}), axes, keepdims, formula), dtype);
}

Tensor stddev(const Tensor& x, const Axes& axes, double correction, bool keepdims) {
  return astype(root_of(var(to_faithful_float(x), axes, correction, keepdims)),
                part_type(as_float(x.dtype())));
}
Tensor argmin(const Tensor& x, std::optional<int64_t> axis, bool keepdims) {
  return position_of(Op::minimum, x, axis, keepdims);
}
Tensor argmax(const Tensor& x, std::optional<int64_t> axis, bool keepdims) {
  return position_of(Op::maximum, x, axis, keepdims);
}

}  // namespace turnout
