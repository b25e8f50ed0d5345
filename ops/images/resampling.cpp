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

/// The elements of an axis that each one of the result is made of.
struct Taps {
  Tensor indices;                 // [taps, length]
  std::optional<Tensor> weights;  // the same, and then the later axes; none for the nearest element

  /// The weighted sum of what `read` gives for the indices of each tap.
  Tensor sum(const std::function<Tensor(const Tensor&)>& read) const {
    const auto tap = [&](int64_t i) {
      const Tensor values = read(picked(indices, 0, i));
      return weights ? values * picked(*weights, 0, i) : values;
    };
    Tensor total = tap(0);
    for (int64_t i = 1; i < indices.extent(0).value(); ++i) total = total + tap(i);
    return total;
  }
};

Taps taps_of(const Tensor& x, int64_t axis, const ResizedAxis& target, const Resampling& how) {
  const Size& extent = x.extent(axis);
  const Position position = split(source_positions(extent, target, how.coordinates));
  const auto clamped = [&](const Tensor& wanted) {
    return minimum(maximum(wanted, 0), extent - 1);
  };
  if (how.mode == "nearest")
    return {expand_dims(clamped(nearest_element(position, scale_of(target), how.rounding)), 0)};
  const Size support = support_of(target, how);
  const Tensor offsets = count_to(support * 2, 1) - (support - 1);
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
  return {clamped(wanted), append_axes(weights, x.ndim() - 1 - axis)};
}

Tensor resample_one(const Tensor& x, int64_t axis, const ResizedAxis& target,
                    const Resampling& how) {
  constexpr int64_t most_unrolled = 4;
  const Taps taps = taps_of(x, axis, target, how);
  const Size count = taps.indices.extent(0);
  Tensor y = taps.weights && (!count.is_constant() || count.value() > most_unrolled)
                 ? reduce(Op::add, take(x, taps.indices, axis) * *taps.weights, {axis})
                 : taps.sum([&](const Tensor& indices) { return take(x, indices, axis); });
  if (!target.region) return y;
  const Size& extent = x.extent(axis);
  const Fraction source = source_positions(extent, target, how.coordinates);
  const Tensor inside =
      (source.numerator >= 0) & (source.numerator <= source.denominator * (extent - 1));
  return where(append_axes(inside, x.ndim() - 1 - axis), y, how.extrapolation);
}

using Remaining = std::span<const ResizedAxes::value_type>;

/// Taken together, two axes store nothing between them, and all the work fuses into its reader. But
/// their taps multiply, which is too costly along the last axis.
bool go_together(const Tensor& x, Remaining axes, const Resampling& how) {
  if (axes.size() < 2 || std::abs(axes[0].first - axes[1].first) != 1 || axes[0].second.region ||
      axes[1].second.region)
    return false;
  return how.mode == "nearest" || (how.mode == "linear" && !how.antialias &&
                                   std::max(axes[0].first, axes[1].first) < x.ndim() - 1);
}

Tensor resample_two(const Tensor& x, Remaining axes, const Resampling& how) {
  const Taps first = taps_of(x, axes[0].first, axes[0].second, how);
  const Taps second = taps_of(x, axes[1].first, axes[1].second, how);
  const bool is_in_order = axes[0].first < axes[1].first;
  return second.sum([&](const Tensor& j) {
    return first.sum([&](const Tensor& i) {
      return is_in_order ? gather_at(x, {append_axes(i, 1), j}, axes[0].first)
                         : gather_at(x, {append_axes(j, 1), i}, axes[1].first);
    });
  });
}

}  // namespace

Tensor resample(Tensor x, const ResizedAxes& axes, const Resampling& how) {
  for (Remaining rest = axes; !rest.empty();) {
    const bool takes_two = go_together(x, rest, how);
    x = takes_two ? resample_two(x, rest, how)
                  : resample_one(x, rest[0].first, rest[0].second, how);
    rest = rest.subspan(takes_two ? 2 : 1);
  }
  return x;
}

Tensor cubic_weight(const Tensor& distance, double coefficient) {
  const Tensor near =
      (((distance * (coefficient + 2)) - (coefficient + 3)) * distance * distance) + 1;
  const Tensor far = (distance - 1) * (distance - 2) * (distance - 2) * coefficient;
  return where(distance <= 1, near, where(distance < 2, far, 0));
}

}  // namespace turnout
