#include "passes/fourier.h"

#include <bit>
#include <numbers>

#include "ir/fourier.h"
#include "ir/rewrite.h"
#include "passes/transforms/derivatives.h"

namespace turnout {
namespace {

using enum Op;

bool is_smooth(int64_t length) {
  for (int64_t factor = 2; factor <= largest_radix; ++factor) {
    while (length > 1 && length % factor == 0) length /= factor;
  }
  return length <= 1;
}

/// e^(sign i pi k^2 / length). The square is reduced in integers, which keeps the angle exact.
Value chirp(GraphBuilder& b, Value k, int64_t length, double sign, DType dtype) {
  const auto number = [&](int64_t value) { return b.sizes({value}, {}); };
  const Value shifted = b.apply(add, {b.apply(multiply, {k, k}), number(length)});
  const Value turns =
      b.apply(subtract, {b.apply(remainder, {shifted, number(2 * length)}), number(length)});
  const Value angle = b.apply(multiply, b.cast(turns, part_type(dtype)),
                              sign * std::numbers::pi / static_cast<double>(length));
  return b.apply(complex, {b.apply(cos, {angle}), b.apply(sin, {angle})});
}

/// The spectrum Z of the pairs x[2j] + i x[2j+1] holds that of x, in half the work. With E and O
/// for the half sum and the half difference of Z[k] and conj(Z[m - k]), it is E - i e^(-i pi k / m)
/// O. With the opposite `sign`, and doubled, the same formula leads back.
Value untangled(GraphBuilder& b, Value z, Value mirrored, int64_t half, double sign) {
  const Value angles = b.apply(multiply, b.cast(b.iota(b.shape(z).back()), part_type(b.dtype(z))),
                               sign * std::numbers::pi / static_cast<double>(half));
  const Value turns = b.add(complex, {b.apply(multiply, b.add(sin, {angles}), -sign),
                                      b.apply(multiply, b.add(cos, {angles}), sign)});
  const Value other = conjugate(b, mirrored);
  return b.add(add,
               {b.add(add, {z, other}), b.apply(multiply, {turns, b.add(subtract, {z, other})})});
}

/// A real signal has no imaginary part in the first bin, nor in that at `half`.
Value with_real_ends(GraphBuilder& b, Value reals, Value imaginaries, int64_t half) {
  const Value bins = b.iota(b.shape(reals).back());
  const Value is_end = b.apply(
      logical_or, {b.apply(equal, bins, 0), b.apply(equal, bins, static_cast<double>(half))});
  return b.add(complex,
               {reals, b.apply(select, {is_end, b.scalar(b.dtype(reals), 0), imaginaries})});
}

Value of_real(GraphBuilder& b, Value x, int64_t length) {
  const int64_t half = length / 2;
  if (length % 2 == 1)
    return b.slice(b.add(fft, {b.cast(x, pair_type(b.dtype(x)))}), -1, 0, half + 1);
  Shape shape = b.shape(x);
  shape.back() = half;
  shape.emplace_back(2);
  const Value pairs = b.reshape(x, shape);
  const auto part = [&](int which) { return b.squeeze(b.slice(pairs, -1, which, 1), {-1}); };
  const Value z = b.add(fft, {b.add(complex, {part(0), part(1)})});
  const Value first = b.slice(z, -1, 0, 1);
  // Each concat is read once, so that neither is stored.
  const Value doubled =
      untangled(b, b.concat({z, first}, -1), b.concat({first, b.flip(z, -1)}, -1), half, -1);
  // A complex product would make NaN of an infinite part.
  return with_real_ends(b, b.apply(multiply, b.add(real, {doubled}), 0.5),
                        b.apply(multiply, b.add(imag, {doubled}), 0.5), half);
}

Value to_real(GraphBuilder& b, Value z, int64_t length) {
  const int64_t half = length / 2;
  const auto backwards = [&](Value y) { return b.add(fft, {y}, op::Fourier{.inverse = true}); };
  if (length % 2 == 1) {
    const Value mirrored = conjugate(b, b.flip(b.slice(z, -1, 1, half), -1));
    return b.add(real, {backwards(b.concat({z, mirrored}, -1))});
  }
  z = with_real_ends(b, b.add(real, {z}), b.add(imag, {z}), half);
  const Value pairs = backwards(
      untangled(b, b.slice(z, -1, 0, half), b.slice(b.flip(z, -1), -1, 0, half), half, 1));
  Shape shape = b.shape(pairs);
  Shape apart = shape;
  apart.emplace_back(1);
  shape.back() = length;
  const auto part = [&](Op which) { return b.reshape(b.add(which, {pairs}), apart); };
  return b.reshape(b.concat({part(real), part(imag)}, -1), shape);
}

/// A real `fft`, or one over several axes, in plain ones.
Value in_plain_transforms(GraphBuilder& b, const Node& node) {
  const auto& [inverse, rank, real_length] = node.as<op::Fourier>();
  Value x = node.inputs[0];
  if (real_length) x = (inverse ? to_real : of_real)(b, x, *real_length);
  for (int64_t axis = real_length ? -2 : -1; axis >= -rank.value_or(1); --axis)
    x = b.move_axis(b.add(fft, {b.move_axis(x, axis, -1)}, op::Fourier{inverse}), -1, axis);
  return x;
}

}  // namespace

Graph spell_transforms(const Graph& graph) {
  return rewrite(graph, [](GraphBuilder& b, const Node& node, int) -> std::optional<Values> {
    if (node.op != fft || is_plain_transform(node)) return std::nullopt;
    return Values{in_plain_transforms(b, node)};
  });
}

std::optional<Value> fft_as_convolution(GraphBuilder& b, const Node& node) {
  const DType dtype = node.type().dtype;
  const int64_t length = node.type().shape.back().value();
  if (!is_plain_transform(node) || is_smooth(length)) return std::nullopt;
  const double sign = node.as<op::Fourier>().inverse ? 1 : -1;
  const auto power = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length)));
  const int64_t padded = power / 4 * 3 >= 2 * length ? power / 4 * 3 : power;

  const Value own = chirp(b, b.iota(length), length, sign, dtype);
  const Shape none(node.type().rank(), 0);
  Shape after = none;
  after.back() = padded - length;
  const Value signal =
      b.pad(b.apply(multiply, {node.inputs[0], own}), none, after, identity_of(add, dtype));

  const Value places = b.iota(padded);
  const Value distances =
      b.apply(minimum, {places, b.apply(subtract, {b.sizes({padded}, {}), places})});
  const Value filter =
      b.apply(select, {b.apply(less, {distances, b.sizes({length}, {})}),
                       chirp(b, distances, length, -sign, dtype), b.scalar(dtype, 0)});

  const Value spectrum = b.apply(multiply, {b.add(fft, {signal}), b.add(fft, {filter})});
  const Value convolved = b.add(fft, {b.apply(multiply, spectrum, 1 / static_cast<double>(padded))},
                                op::Fourier{.inverse = true});
  return b.apply(multiply, {b.slice(convolved, -1, 0, length), own});
}

}  // namespace turnout
