#include "formats/onnx/arrays/fourier.h"

#include <numbers>

namespace turnout::onnx {
namespace {

/// Up to here one matrix is fastest, and small enough to be computed when compiling.
constexpr int64_t longest_direct = 256;

/// exp(-2 pi i `steps` / `period`)
Signal rotations(const Term& steps, const Size& period, DType dtype) {
  return {cosine_of_turn(steps, period, dtype),
          cosine_of_turn((steps * 4) + period, period * 4, dtype)};
}

/// The same for each product of a row's number and a column's, looked up among the few values.
Signal rotation_matrix(const Term& like, const Size& rows, const Size& columns,
                       const Size& period) {
  GraphBuilder& builder = like.builder();
  const Term steps = Term::iota(builder, rows, 1) * Term::iota(builder, columns) % period;
  return rotations(Term::iota(builder, period), period, like.dtype()).map([&](const Term& table) {
    return table.gather({steps});
  });
}

/// The complex product that a real one, `times`, gives.
Signal product(const Signal& a, const Signal& b, const auto& times) {
  const Term other = b.imaginary_or_zeros();
  if (!a.imaginary) return {times(a.real, b.real), times(a.real, other)};
  return {times(a.real, b.real) - times(*a.imaginary, other),
          times(a.real, other) + times(*a.imaginary, b.real)};
}

Signal operator*(const Signal& a, const Signal& b) {
  return product(a, b, [](const Term& x, const Term& y) { return x * y; });
}

Signal fitted(const Signal& x, const Size& length) {
  return x.map([&](const Term& part) { return part.fitted(-1, length); });
}

/// Cooley and Tukey's step: the signal as a matrix is transformed by columns, and then by rows.
Signal factored_transform(const Signal& x, const Size& rows, const Size& columns) {
  const Shape shape = x.real.shape();
  const Size batch = element_count(std::span(shape).first(shape.size() - 1));
  const auto transposed = [](const Term& part) { return part.permute({0, 2, 1}); };
  const auto transform = [](const Signal& y, const Size& length) {
    return length.is_constant() ? fourier_transform(y, length) : direct_transform(y, length);
  };
  Signal y = x.map([&](const Term& part) { return part.reshape({batch, rows, columns}); });
  y = transform(y.map(transposed), rows) * rotation_matrix(x.real, columns, rows, rows * columns);
  y = transform(y.map(transposed), columns);
  return y.map([&](const Term& part) { return transposed(part).reshape(shape); });
}

/// A power of two, or less, whose square is at least `area` and not far above it.
Size side_of_square(const Size& area) {
  constexpr int64_t longest_side = 1 << 16;
  Size side = max(area, 1);
  for (int64_t guess = 4; guess <= longest_side; guess *= 2)
    side = min(side, max(ceil_divide(area, guess), guess));
  return side;
}

/// Bluestein's form: a convolution with a chirp, which may be padded to a length that has factors.
Signal chirp_transform(const Signal& x, const Size& bins) {
  GraphBuilder& builder = x.real.builder();
  const Size length = x.real.extent(-1);
  const Size side = side_of_square(length * 2);
  const Size padded = side * side;
  const auto chirp = [&](const Term& place) {
    return rotations(place * place, length * 2, x.real.dtype());
  };
  const auto transform = [&](const Signal& y) { return factored_transform(y, side, side); };
  const Term place = Term::iota(builder, padded);
  const Signal filter = transform(chirp(place.at_most(-place + padded)).conjugate());
  const Signal spectrum = transform(fitted(x * chirp(Term::iota(builder, length)), padded));
  const Signal convolved = transform((spectrum * filter).conjugate()).conjugate();
  return (fitted(convolved, bins) * chirp(Term::iota(builder, bins))).map([&](const Term& part) {
    return part / padded;
  });
}

}  // namespace

Term cosine_of_turn(const Term& steps, const Size& period, DType dtype) {
  const Term phase = steps % period;
  const Term quarters = -(phase.at_most(-phase + period) * 4) + period;
  return (quarters.cast(dtype) / period * (std::numbers::pi / 2)).map(Op::sin);
}

Signal direct_transform(const Signal& x, const Size& bins) {
  const Size length = x.real.extent(-1);
  return product(x, rotation_matrix(x.real, length, bins, length),
                 [](const Term& a, const Term& b) { return a.like(a.builder().matmul(a, b)); });
}

Signal fourier_transform(const Signal& x, const Size& bins) {
  const Size length = x.real.extent(-1);
  if (!length.is_constant()) return chirp_transform(x, bins);
  const int64_t whole = length.value();
  if (whole <= longest_direct) return direct_transform(x, bins);
  int64_t rows = 1;
  for (int64_t factor = 2; factor * factor <= whole; ++factor) {
    if (whole % factor == 0) rows = factor;
  }
  return rows == 1 ? chirp_transform(x, bins)
                   : fitted(factored_transform(x, rows, whole / rows), bins);
}

}  // namespace turnout::onnx
