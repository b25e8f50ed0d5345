// Fourier transforms as matrix products, along the last axis and unscaled.
#pragma once

#include "turnout/tensor.h"

namespace turnout::fft {

/// cos(2 pi `steps` / `period`) for i64 steps that are not negative. The angle is reduced in
/// integers, so the zeros and the symmetries are exact.
Tensor cosine_of_turn(const Tensor& steps, const Integer& period, DType dtype);

/// Whether one or two products are faster than the kernels of `fft`. Their zeros and symmetries are
/// exact too, but a compute type rounds their operands, as it does in any product.
bool suits_matrices(const Integer& length);
/// The first `bins` frequencies of a real or complex signal of such a length.
Tensor transform_by_matrices(const Tensor& x, const Integer& bins);
/// Of a complex signal. The kernels of `fft` need a fixed length.
Tensor transform_of_open_length(const Tensor& z, bool inverse);

}  // namespace turnout::fft
