#include "ops/signal/matrix_fft.h"

#include <cmath>
#include <numbers>

#include "ops/arrays/indexing.h"
#include "ops/arrays/padding.h"
#include "ops/elementwise/promotion.h"
#include "turnout/complex.h"

namespace turnout::fft {
namespace {

/// Real and imaginary parts apart, as matrix products take them. A real signal has one.
using Parts = Tensors;

Parts parts_of(const Tensor& x) {
  return is_complex(x.dtype()) ? Parts{real(x), imag(x)} : Parts{x};
}

Parts each(Parts parts, const auto& change) {
  for (Tensor& part : parts) part = change(part);
  return parts;
}

/// The complex product that a real one, `times`, gives.
Parts product(const Parts& a, const Parts& b, Tensor (*times)(const Tensor&, const Tensor&)) {
  if (a.size() == 1) return {times(a[0], b[0]), times(a[0], b[1])};
  return {times(a[0], b[0]) - times(a[1], b[1]), times(a[0], b[1]) + times(a[1], b[0])};
}

/// exp(-2 pi i `steps` / `period`)
Parts rotations(const Tensor& steps, const Integer& period, DType dtype) {
  return {cosine_of_turn(steps, period, dtype),
          cosine_of_turn(steps * 4 + period, period * 4, dtype)};
}

/// The same for each product of a row's number and a column's, looked up among the few values.
Parts rotation_matrix(const Integer& rows, const Integer& columns, const Integer& period,
                      DType dtype) {
  const Tensor steps = fmod(count_to(rows, 1) * count_to(columns), period);
  return each(rotations(count_to(period), period, dtype),
              [&](const Tensor& table) { return take(table, steps); });
}

/// Cooley and Tukey's step: the signal as a matrix is transformed by columns, and then by rows.
Tensor factored(const Tensor& x, const Integer& rows, const Integer& columns) {
  const DType dtype = part_type(x.dtype());
  Parts y = each(parts_of(x), [&](const Tensor& part) {
    return matrix_transpose(unflatten(part, -1, {rows, columns}));
  });
  y = product(y, rotation_matrix(rows, rows, rows, dtype), matmul);
  y = product(y, rotation_matrix(columns, rows, rows * columns, dtype), multiply);
  y = product(each(y, matrix_transpose), rotation_matrix(columns, columns, columns, dtype), matmul);
  return complex(merge_axes(matrix_transpose(y[0]), -2), merge_axes(matrix_transpose(y[1]), -2));
}

/// The largest factor that is not above the root.
int64_t rows_for(int64_t length) {
  auto rows = static_cast<int64_t>(std::sqrt(length));
  while (length % rows != 0) --rows;
  return rows;
}

constexpr int64_t longest_matrix = 256;  // which is small enough to be computed when compiling

/// A power of two, or less, whose square is at least `area` and not far above it.
Integer side_of_square(const Size& area) {
  constexpr int64_t longest_side = 1 << 16;
  Size side = max(area, 1);
  for (int64_t guess = 4; guess <= longest_side; guess *= 2)
    side = min(side, max(ceil_divide(area, guess), guess));
  return side;
}

}  // namespace

Tensor cosine_of_turn(const Tensor& steps, const Integer& period, DType dtype) {
  const Tensor phase = fmod(steps, period);
  const Tensor quarters = period - minimum(phase, period - phase) * 4;
  return sin(astype(quarters, dtype) / period * (std::numbers::pi / 2));
}

bool suits_matrices(const Integer& length) {
  constexpr int64_t longest = 4096;
  return length.is_constant() && length <= longest && length / rows_for(length) <= longest_matrix;
}

Tensor transform_by_matrices(const Tensor& x, const Integer& bins) {
  const Integer& length = x.extent(-1);
  if (length.is_constant() && length > longest_matrix)
    return narrow(factored(x, rows_for(length), length / rows_for(length)), -1, 0, bins);
  const Parts y =
      product(parts_of(x), rotation_matrix(length, bins, length, part_type(x.dtype())), matmul);
  return complex(y[0], y[1]);
}

// Bluestein's form: a convolution with a chirp, which may be padded to a length that has factors.
Tensor transform_of_open_length(const Tensor& z, bool inverse) {
  if (inverse) return conj(transform_of_open_length(conj(z), false));
  const Integer& length = z.extent(-1);
  const Integer side = side_of_square(length * 2);
  const Integer padded = side * side;
  const auto chirp = [&](const Tensor& place) {
    const Parts parts = rotations(place * place, length * 2, part_type(z.dtype()));
    return complex(parts[0], parts[1]);
  };
  const Tensor places = count_to(padded);
  const Tensor own = chirp(count_to(length));
  const Tensor filter = factored(conj(chirp(minimum(places, padded - places))), side, side);
  const Tensor spectrum = factored(fitted(z * own, -1, padded), side, side);
  const Tensor convolved = conj(factored(conj(spectrum * filter), side, side));
  const Tensor scaled = fitted(convolved, -1, length) * own;
  return complex(real(scaled) / padded, imag(scaled) / padded);
}

}  // namespace turnout::fft
