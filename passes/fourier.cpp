#include "passes/fourier.h"

#include <bit>
#include <numbers>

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

}  // namespace

std::optional<Value> fft_as_convolution(GraphBuilder& b, const Node& node) {
  const DType dtype = node.type().dtype;
  const int64_t length = node.type().shape.back().value();
  if (is_smooth(length)) return std::nullopt;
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
