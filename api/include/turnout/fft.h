// The names and defaults of numpy.fft. Integers and half types are transformed in f32.
#pragma once

#include "turnout/tensor.h"

namespace turnout::fft {

/// `n` cuts the axis or pads it with zeros. `norm` is "backward", "ortho" or "forward".
// clang-format off
#define TURNOUT_ALONG_ONE_AXIS(X) \
  X(fft) /* The discrete Fourier transform along `axis`, which `n` cuts or pads. */ \
  X(ifft) /* The inverse of `fft`. */ \
  X(rfft) /* The transform of a real signal, for the frequencies that are not negative. */ \
  X(irfft) /* The inverse of `rfft`, of length `n`. */ \
  X(hfft) /* The real transform of a Hermitian signal, of which `x` is the first half. */ \
  X(ihfft) /* The inverse of `hfft`. */
// clang-format on
#define TURNOUT_DECLARE(name)                                                           \
  Tensor name(const Tensor& x, const std::optional<Integer>& n = {}, int64_t axis = -1, \
              std::string_view norm = "backward");
TURNOUT_ALONG_ONE_AXIS(TURNOUT_DECLARE)
#undef TURNOUT_DECLARE

/// Without `axes`: all of them, or as many of the last as `s` has sizes. A size of -1 is the axis's
/// own.
// clang-format off
#define TURNOUT_ALONG_AXES(X) \
  X(fftn) /* The discrete Fourier transform over `axes`, which `s` cuts or pads. */ \
  X(ifftn) /* The inverse transform over `axes`. */ \
  X(rfftn) /* The transform of a real signal over `axes`, the last of which is halved. */ \
  X(irfftn) /* The real inverse transform over `axes`, of the sizes `s`. */
// clang-format on
#define TURNOUT_DECLARE(name)                                         \
  Tensor name(const Tensor& x, const std::optional<Integers>& s = {}, \
              const std::optional<Extents>& axes = {}, std::string_view norm = "backward");
TURNOUT_ALONG_AXES(TURNOUT_DECLARE)
#undef TURNOUT_DECLARE

/// The frequencies of `fft` for `n` samples that are `d` apart.
Tensor fftfreq(const Integer& n, double d = 1, DType dtype = get_default_dtype());
/// The frequencies of `rfft` for `n` samples that are `d` apart.
Tensor rfftfreq(const Integer& n, double d = 1, DType dtype = get_default_dtype());
/// Moves the frequency 0 to the middle of some axes, or all.
Tensor fftshift(const Tensor& x, const std::optional<Extents>& axes = {});
/// Undoes `fftshift`.
Tensor ifftshift(const Tensor& x, const std::optional<Extents>& axes = {});

}  // namespace turnout::fft
