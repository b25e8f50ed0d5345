#include "formats/onnx/arrays/resampling.h"

namespace turnout::onnx {
namespace {

/// In integers wherever the scale allows, so that no rounding moves a position past an element.
struct Fraction {
  Term numerator, denominator;

  Term as(DType dtype) const { return numerator.cast(dtype) / denominator.cast(dtype); }
};

Fraction scale_of(GraphBuilder& builder, const ResizedAxis& target) {
  if (target.scale) return {*target.scale, target.scale->like(1)};
  return {{builder, size_value(builder, target.numerator)},
          {builder, size_value(builder, target.denominator)}};
}

/// Where each element of the result lies in an input of size `extent`.
Fraction source_positions(GraphBuilder& builder, const Size& extent, const ResizedAxis& target,
                          std::string_view mode) {
  const Size& length = target.length;
  const Size gaps = max(length - 1, 1);
  const Term counted = Term::iota(builder, length);
  if (mode == "align_corners") return {counted * (extent - 1), counted.like(gaps)};
  if (target.region) {
    const Term start = target.region->at(0, 0);
    const Term span = target.region->at(0, 1) - start;
    // A single element takes the middle.
    const Term steps = counted.cast(start.dtype()) + (start.like(1 - is_positive(length - 1)) / 2);
    return {((steps * span) + (start * gaps)) * (extent - 1), start.like(gaps)};
  }
  const auto [up, down] = scale_of(builder, target);
  const Term place = counted.cast(up.dtype());
  if (mode == "asymmetric") return {place * down, up};
  Term doubled = ((place * 2) + 1) * down;
  if (mode != "tf_half_pixel_for_nn") doubled = doubled - up;
  if (mode == "half_pixel_symmetric") doubled = doubled + (up * extent) - (down * length);
  if (mode == "pytorch_half_pixel") doubled = doubled * is_positive(length - 1);
  return {doubled, up * 2};
}

/// A position as the element at or before it, and the rest.
struct Position {
  Term whole;
  Fraction rest;
};

Position split(const Fraction& position) {
  const auto& [numerator, denominator] = position;
  Term whole = numerator / denominator;
  if (is_float(whole.dtype())) {
    // A GPU's quotient may fall just short of an integer.
    whole = whole.map(Op::floor);
    whole = whole + ((whole + 1) * denominator <= numerator).cast(whole.dtype());
  } else {
    whole = whole - (whole * denominator > numerator).cast(whole.dtype());
  }
  return {whole.cast(DType::i64), {(numerator - (whole * denominator)).at_least(0), denominator}};
}

Term nearest_element(const Position& position, const Fraction& scale, std::string_view rounding) {
  if (rounding == "floor") return position.whole;
  const auto& [rest, unit] = position.rest;
  Term goes_up = rest > 0;
  if (rounding == legacy_rounding) goes_up = goes_up & (scale.numerator < scale.denominator);
  if (rounding == "round_prefer_floor") goes_up = rest * 2 > unit;
  if (rounding == "round_prefer_ceil") goes_up = rest * 2 >= unit;
  return position.whole + goes_up.cast(DType::i64);
}

/// How many elements on each side of a position have a weight.
Size support_of(const ResizedAxis& target, const Resampling& how) {
  const int64_t radius = how.mode == "cubic" ? 2 : 1;
  if (!how.antialias) return radius;
  if (!target.scale) return max(ceil_divide(target.denominator * radius, target.numerator), radius);
  const Term reach = target.scale->like(radius) / target.scale->at_most(1);
  return largest_size(reach.map(Op::ceil).cast(DType::i64));
}

Term interpolate(const Term& x, int64_t axis, const Position& position, const ResizedAxis& target,
                 const Resampling& how) {
  GraphBuilder& builder = x.builder();
  const Size extent = x.extent(axis);
  const Size support = support_of(target, how);
  const Size taps = support * 2;
  // Indices and weights are [taps, length].
  const Term offsets = Term::iota(builder, taps, 1) - (support - 1);
  const Term wanted = position.whole + offsets;
  Term distance = (offsets.cast(x.dtype()) - position.rest.as(x.dtype())).map(Op::abs);
  if (how.antialias) distance = distance * scale_of(builder, target).as(x.dtype()).at_most(1);
  Term weights = how.mode == "cubic" ? cubic_weight(distance, how.cubic_coefficient)
                                     : (-distance + 1).at_least(0);
  if (how.exclude_outside) weights = choose((wanted >= 0) & (wanted < extent), weights, 0);
  if (how.exclude_outside || how.antialias) {
    const Term total = weights.reduce_away(Op::add, {0});
    weights = weights / choose(total.equals(0), 1, total);
  }
  weights = weights.extended(x.rank() - 1 - axis);
  const Term indices = wanted.at_least(0).at_most(extent - 1);

  constexpr int64_t most_unrolled = 4;
  if (!taps.is_constant() || taps.value() > most_unrolled)
    return (x.gather({indices}, axis) * weights).reduce_away(Op::add, {axis});
  const auto tap = [&](int64_t i) { return x.gather({indices.at(0, i)}, axis) * weights.at(0, i); };
  Term sum = tap(0);
  for (int64_t i = 1; i < taps.value(); ++i) sum = sum + tap(i);
  return sum;
}

}  // namespace

Term resample(const Term& x, int64_t axis, const ResizedAxis& target, const Resampling& how) {
  GraphBuilder& builder = x.builder();
  const Size extent = x.extent(axis);
  const Fraction source = source_positions(builder, extent, target, how.coordinates);
  const Position position = split(source);
  const auto pick = [&] {
    const Term nearest = nearest_element(position, scale_of(builder, target), how.rounding);
    return x.gather({nearest.at_least(0).at_most(extent - 1)}, axis);
  };
  const Term y = how.mode == "nearest" ? pick() : interpolate(x, axis, position, target, how);
  if (!target.region) return y;
  const Term inside =
      (source.numerator >= 0) & (source.numerator <= source.denominator * (extent - 1));
  return choose(inside.extended(x.rank() - 1 - axis), y, how.extrapolation);
}

Term cubic_weight(const Term& distance, double coefficient) {
  const Term near =
      (((distance * (coefficient + 2)) - (coefficient + 3)) * distance * distance) + 1;
  const Term far = (distance - 1) * (distance - 2) * (distance - 2) * coefficient;
  return choose(distance <= 1, near, choose(distance < 2, far, 0));
}

}  // namespace turnout::onnx
