#include "ops/images/resampling.h"

namespace turnout {
namespace {

/// In integers wherever the scale allows, so that no rounding moves a position past an element.
struct Fraction {
  Tensor numerator, denominator;

  Tensor as(DType dtype) const { return astype(numerator, dtype) / astype(denominator, dtype); }
};

Fraction scale_of(const ResizedAxis& target) {
  if (target.scale) return {*target.scale, astype(1, (*target.scale).dtype())};
  return {astype(target.numerator, DType::i64), astype(target.denominator, DType::i64)};
}

/// Where each element of the result lies in an input of size `extent`.
Fraction source_positions(const Size& extent, const ResizedAxis& target, std::string_view mode) {
  const Size& length = target.length;
  const Size gaps = max(length - 1, 1);
  const Tensor counted = count_to(length);
  if (mode == "align_corners") return {counted * (extent - 1), astype(gaps, counted.dtype())};
  if (target.region) {
    const Tensor start = picked(*target.region, 0, 0);
    const Tensor span = picked(*target.region, 0, 1) - start;
    // A single element takes the middle.
    const Tensor steps =
        astype(counted, start.dtype()) + (astype(1 - is_positive(length - 1), start.dtype()) / 2);
    return {((steps * span) + (start * gaps)) * (extent - 1), astype(gaps, start.dtype())};
  }
  const auto [up, down] = scale_of(target);
  const Tensor place = astype(counted, up.dtype());
  if (mode == "asymmetric") return {place * down, up};
  Tensor doubled = ((place * 2) + 1) * down;
  if (mode != "tf_half_pixel_for_nn") doubled = doubled - up;
  if (mode == "half_pixel_symmetric") doubled = doubled + (up * extent) - (down * length);
  if (mode == "pytorch_half_pixel") doubled = doubled * is_positive(length - 1);
  return {doubled, up * 2};
}

/// A position as the element at or before it, and the rest.
struct Position {
  Tensor whole;
  Fraction rest;
};

Position split(const Fraction& position) {
  const auto& [numerator, denominator] = position;
  Tensor whole = quotient(numerator, denominator);
  if (is_float(whole.dtype())) {
    // A GPU's quotient may fall just short of an integer.
    whole = floor(whole);
    whole = whole + astype((whole + 1) * denominator <= numerator, whole.dtype());
  } else {
    whole = whole - astype(whole * denominator > numerator, whole.dtype());
  }
  return {astype(whole, DType::i64), {maximum(numerator - (whole * denominator), 0), denominator}};
}

Tensor nearest_element(const Position& position, const Fraction& scale, std::string_view rounding) {
  if (rounding == "floor") return position.whole;
  const auto& [rest, unit] = position.rest;
  Tensor goes_up = rest > 0;
  if (rounding == legacy_rounding) goes_up = goes_up & (scale.numerator < scale.denominator);
  if (rounding == "round_prefer_floor") goes_up = rest * 2 > unit;
  if (rounding == "round_prefer_ceil") goes_up = rest * 2 >= unit;
  return position.whole + astype(goes_up, DType::i64);
}

/// How many elements on each side of a position have a weight.
Size support_of(const ResizedAxis& target, const Resampling& how) {
  const int64_t radius = how.mode == "cubic" ? 2 : 1;
  if (!how.antialias) return radius;
  if (!target.scale) return max(ceil_divide(target.denominator * radius, target.numerator), radius);
  const Tensor reach = astype(radius, (*target.scale).dtype()) / minimum(*target.scale, 1);
  return largest_size(astype(ceil(reach), DType::i64));
}

Tensor interpolate(const Tensor& x, int64_t axis, const Position& position,
                   const ResizedAxis& target, const Resampling& how) {
  const Size& extent = x.extent(axis);
  const Size support = support_of(target, how);
  const Size taps = support * 2;
  // Indices and weights are [taps, length].
  const Tensor offsets = count_to(taps, 1) - (support - 1);
  const Tensor wanted = position.whole + offsets;
  Tensor distance = abs(astype(offsets, x.dtype()) - position.rest.as(x.dtype()));
  if (how.antialias) distance = distance * minimum(scale_of(target).as(x.dtype()), 1);
  Tensor weights = how.mode == "cubic" ? cubic_weight(distance, how.cubic_coefficient)
                                       : maximum(-distance + 1, 0);
  if (how.exclude_outside) weights = where((wanted >= 0) & (wanted < extent), weights, 0);
  if (how.exclude_outside || how.antialias) {
    const Tensor total = reduce(Op::add, weights, {0});
    weights = weights / where(equal(total, 0), 1, total);
  }
  weights = append_axes(weights, x.ndim() - 1 - axis);
  const Tensor indices = minimum(maximum(wanted, 0), extent - 1);

  constexpr int64_t most_unrolled = 4;
  if (!taps.is_constant() || taps.value() > most_unrolled)
    return reduce(Op::add, take(x, indices, axis) * weights, {axis});
  const auto tap = [&](int64_t i) {
    return take(x, picked(indices, 0, i), axis) * picked(weights, 0, i);
  };
  Tensor sum = tap(0);
  for (int64_t i = 1; i < taps.value(); ++i) sum = sum + tap(i);
  return sum;
}

}  // namespace

Tensor resample(const Tensor& x, int64_t axis, const ResizedAxis& target, const Resampling& how) {
  const Size& extent = x.extent(axis);
  const Fraction source = source_positions(extent, target, how.coordinates);
  const Position position = split(source);
  const auto pick = [&] {
    const Tensor nearest = nearest_element(position, scale_of(target), how.rounding);
    return take(x, minimum(maximum(nearest, 0), extent - 1), axis);
  };
  Tensor y = how.mode == "nearest" ? pick() : interpolate(x, axis, position, target, how);
  if (!target.region) return y;
  const Tensor inside =
      (source.numerator >= 0) & (source.numerator <= source.denominator * (extent - 1));
  return where(append_axes(inside, x.ndim() - 1 - axis), y, how.extrapolation);
}

Tensor cubic_weight(const Tensor& distance, double coefficient) {
  const Tensor near =
      (((distance * (coefficient + 2)) - (coefficient + 3)) * distance * distance) + 1;
  const Tensor far = (distance - 1) * (distance - 2) * (distance - 2) * coefficient;
  return where(distance <= 1, near, where(distance < 2, far, 0));
}

}  // namespace turnout
