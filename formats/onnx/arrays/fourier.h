// The discrete Fourier transform, as matrix products on real arrays.
#pragma once

#include <optional>

#include "formats/onnx/term.h"

namespace turnout::onnx {

/// cos(2 pi `steps` / `period`) for i64 steps that are not negative. The angle is reduced in
/// integers, so the zeros and the symmetries are exact.
Term cosine_of_turn(const Term& steps, const Size& period, DType dtype);

/// Without an imaginary part, it is real.
struct Signal {
  Term real;
  std::optional<Term> imaginary;

  /// With `change` done to each part.
  Signal map(const auto& change) const {
    return {change(real), imaginary ? std::optional(change(*imaginary)) : std::nullopt};
  }
  Signal conjugate() const { return {real, imaginary ? std::optional(-*imaginary) : std::nullopt}; }
  Term imaginary_or_zeros() const {
    return imaginary ? *imaginary : real.like(0).broadcast_to(real.shape());
  }
};

/// The first `bins` frequencies along the last axis, by one matrix.
Signal direct_transform(const Signal& x, const Size& bins);
/// The same by whatever suits the length.
Signal fourier_transform(const Signal& x, const Size& bins);

}  // namespace turnout::onnx
