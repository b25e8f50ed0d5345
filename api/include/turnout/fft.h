// The names and defaults of numpy.fft. Integers and half types are transformed in f32.
#pragma once

#include "turnout/tensor.h"

namespace turnout::fft {

/// `n` cuts the axis or pads it with zeros. `norm` is "backward", "ortho" or "forward".
#define TURNOUT_ALONG_ONE_AXIS(X) X(fft) X(ifft) X(rfft) X(irfft) X(hfft) X(ihfft)
#define TURNOUT_DECLARE(name)                                                           \
  Tensor name(const Tensor& x, const std::optional<Integer>& n = {}, int64_t axis = -1, \
              std::string_view norm = "backward");
TURNOUT_ALONG_ONE_AXIS(TURNOUT_DECLARE)
#undef TURNOUT_DECLARE

/// Without `axes`: all of them, or as many of the last as `s` has sizes. A size of -1 is the axis's
/// own.
#define TURNOUT_ALONG_AXES(X) X(fftn) X(ifftn) X(rfftn) X(irfftn)
#define TURNOUT_DECLARE(name)                                         \
  Tensor name(const Tensor& x, const std::optional<Integers>& s = {}, \
              const std::optional<Extents>& axes = {}, std::string_view norm = "backward");
TURNOUT_ALONG_AXES(TURNOUT_DECLARE)
#undef TURNOUT_DECLARE

Tensor fftfreq(const Integer& n, double d = 1, DType dtype = DType::f32);
Tensor rfftfreq(const Integer& n, double d = 1, DType dtype = DType::f32);
Tensor fftshift(const Tensor& x, const std::optional<Extents>& axes = {});
Tensor ifftshift(const Tensor& x, const std::optional<Extents>& axes = {});

}  // namespace turnout::fft
