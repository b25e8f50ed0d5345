#include "turnout/fft.h"

#include <cmath>
#include <numbers>

#include "lazy/building.h"
#include "lazy/state.h"
#include "ops/arrays/axes.h"
#include "ops/arrays/indexing.h"
#include "ops/arrays/padding.h"
#include "ops/elementwise/promotion.h"
#include "ops/signal/matrix_fft.h"
#include "turnout/complex.h"
#include "turnout/operations.h"

namespace turnout::fft {
namespace {

DType real_type(const Tensor& x) { return compute_type(as_float(part_type(x.dtype()))); }
Tensor to_complex(const Tensor& x) { return astype(x, pair_type(real_type(x))); }
int64_t last_of(const Tensor& x) { return x.ndim() - 1; }

Tensor fitted(const Tensor& x, const Integer& length) { return turnout::fitted(x, -1, length); }

Tensor unscaled(const Tensor& z, bool inverse) {
  if (!z.extent(-1).is_constant()) return transform_of_open_length(z, inverse);
  return lazy::operation("fft", {inverse}, {z}, [=](GraphBuilder& b, const Values& in) {
    return b.add(Op::fft, in, op::Fourier{inverse});
  });
}

/// A complex product would make NaN of an infinite part.
Tensor times(const Tensor& z, const Tensor& factor) {
  return is_complex(z.dtype()) ? complex(real(z) * factor, imag(z) * factor) : z * factor;
}

/// The spectrum Z of the pairs x[2j] + i x[2j+1] holds that of x, in half the work. With E and O
/// for the half sum and the half difference of Z[k] and conj(Z[m - k]), it is E - i e^(-i pi k / m)
/// O. With the opposite `sign`, and doubled, the same formula leads back.
Tensor untangled(const Tensor& z, const Tensor& mirrored, int64_t half, double sign) {
  const Tensor angles = astype(positions(z, last_of(z)), real_type(z)) *
                        (sign * std::numbers::pi / static_cast<double>(half));
  return (z + conj(mirrored)) +
         complex(sin(angles) * -sign, cos(angles) * sign) * (z - conj(mirrored));
}

Tensor reversed(const Tensor& x) { return flip(x, Extents{-1}); }

Tensor of_real(const Tensor& x) {
  const Integer& length = x.extent(-1);
  const Integer half = length / 2;
  if (!length.is_constant() || length % 2 == 1)
    return fitted(unscaled(to_complex(x), false), half + 1);
  const Tensor pairs = unflatten(x, last_of(x), {half, 2});
  const Tensor z = unscaled(lazy::composite("pairs", {}, {pairs},
                                            [](const Tensors& in) {
                                              return complex(picked(in[0], last_of(in[0]), 0),
                                                             picked(in[0], last_of(in[0]), 1));
                                            }),
                            false);
  return lazy::composite("untangle", {half.value()}, {z}, [half](const Tensors& in) {
    const int64_t last = last_of(in[0]);
    const Tensor first = narrow(in[0], last, 0, 1);
    const Tensor closed = concat({in[0], first}, -1);
    // Each concat is read once, so that neither is stored.
    const Tensor mirrored = concat({first, reversed(in[0])}, -1);
    const Tensor spectrum = times(untangled(closed, mirrored, half.value(), -1), 0.5);
    const Tensor bins = positions(spectrum, last);
    return complex(real(spectrum), where((bins == 0) | (bins == half), 0, imag(spectrum)));
  });
}

Tensor to_real(const Tensor& spectrum, const Integer& length) {
  const Integer half = length / 2;
  const int64_t last = last_of(spectrum);
  Tensor z = fitted(spectrum, half + 1);
  if (!length.is_constant() || length % 2 == 1) {
    const Tensor mirrored = conj(reversed(narrow(z, last, 1, length - half - 1)));
    return real(unscaled(concat({z, mirrored}, -1), true));
  }
  // A real signal has no imaginary part at either end.
  z = complex(real(z), where(remainder(positions(z, last), half) == 0, 0, imag(z)));
  const Tensor pairs =
      unscaled(untangled(fitted(z, half), fitted(reversed(z), half), half, 1), true);
  return merge_axes(stack({real(pairs), imag(pairs)}, -1), last, 2);
}

enum class Domain : std::uint8_t { complex, real_signal, real_result };

Tensor along_one_axis(std::string_view name, const Tensor& x, const std::optional<Integer>& n,
                      int64_t axis, std::string_view norm, Domain domain, bool inverse) {
  require(norm == "backward" || norm == "ortho" || norm == "forward",
          "{}: norm is 'backward', 'ortho' or 'forward', not '{}'", name, norm);
  require(domain != Domain::real_signal || !is_complex(x.dtype()),
          "{}: expected a real signal, found {}", name, x.dtype());
  axis = axis_of(name, x, axis);
  Integer length =
      n.value_or(domain == Domain::real_result ? 2 * (x.shape()[axis] - 1) : x.shape()[axis]);
  require(length >= 1, "{}: cannot transform {} points", name, length);
  const std::optional<int64_t> fixed = as_number(length);
  length = fixed ? Size(*fixed) : max(length, 1);
  Tensor y = moveaxis(x, axis, -1);
  if (domain == Domain::complex) y = unscaled(fitted(to_complex(y), length), inverse);
  if (domain == Domain::real_result)
    y = to_real(inverse ? to_complex(y) : conj(to_complex(y)), length);
  if (domain == Domain::real_signal) {
    y = of_real(fitted(astype(y, real_type(y)), length));
    if (inverse) y = conj(y);
  }
  if (norm == "ortho")
    y = times(y, fixed ? Tensor(1 / std::sqrt(*fixed)) : rsqrt(astype(length, real_type(y))));
  if (norm == (inverse ? "backward" : "forward")) y = times(y, ratio(1, length, real_type(y)));
  return moveaxis(y, -1, axis);
}

/// The last of the axes has the `domain`.
Tensor along_axes(std::string_view name, Tensor x, const std::optional<Integers>& sizes,
                  const std::optional<Extents>& given, std::string_view norm, Domain domain,
                  bool inverse) {
  const Extents axes = given.value_or(axis_range(sizes ? -std::ssize(*sizes) : -x.ndim(), 0));
  if (sizes && sizes->size() != axes.size())
    fail(ErrorCode::invalid_argument, "{}: there are {} sizes for {} axes", name, sizes->size(),
         axes.size());
  require(!axes.empty() || domain == Domain::complex, "{}: there is no axis to transform", name);
  const std::size_t count = axes.size();
  for (std::size_t step = 0; step < count; ++step) {
    const std::size_t i = domain == Domain::real_result ? step : count - 1 - step;
    std::optional<Integer> n;
    if (sizes)
      n = is_certain((*sizes)[i] == -1) ? x.shape()[axis_of(name, x, axes[i])] : (*sizes)[i];
    x = along_one_axis(name, x, n, axes[i], norm, i + 1 == count ? domain : Domain::complex,
                       inverse);
  }
  return axes.empty() ? to_complex(x) : x;
}

Tensor frequencies(std::string_view name, const Tensor& bins, const Integer& n, double d,
                   DType dtype) {
  require(both(n >= 1, d != 0 && is_float(dtype)),
          "{}: cannot make {} from {} points that are {} apart", name, dtype, n, d);
  const Tensor span = n.is_constant() ? Tensor(static_cast<double>(n.value()) * d)
                                      : astype(n, compute_type(dtype)) * d;
  return astype(astype(bins, compute_type(dtype)) / span, dtype);
}

Tensor shifted(std::string_view name, Tensor x, const std::optional<Extents>& axes,
               int64_t direction) {
  for (const int64_t axis : axes.value_or(axis_range(0, x.ndim())))
    x = roll(x, {direction * (x.shape()[axis_of(name, x, axis)] / 2)}, Extents{axis});
  return x;
}

}  // namespace

#define TURNOUT_DEFINE(name, domain, inverse)                                 \
  Tensor name(const Tensor& x, const std::optional<Integer>& n, int64_t axis, \
              std::string_view norm) {                                        \
    return along_one_axis(#name, x, n, axis, norm, Domain::domain, inverse);  \
  }
TURNOUT_DEFINE(fft, complex, false)
TURNOUT_DEFINE(ifft, complex, true)
TURNOUT_DEFINE(rfft, real_signal, false)
TURNOUT_DEFINE(irfft, real_result, true)
TURNOUT_DEFINE(hfft, real_result, false)
TURNOUT_DEFINE(ihfft, real_signal, true)
#undef TURNOUT_DEFINE

#define TURNOUT_DEFINE(name, domain, inverse)                              \
  Tensor name(const Tensor& x, const std::optional<Integers>& s,           \
              const std::optional<Extents>& axes, std::string_view norm) { \
    return along_axes(#name, x, s, axes, norm, Domain::domain, inverse);   \
  }
TURNOUT_DEFINE(fftn, complex, false)
TURNOUT_DEFINE(ifftn, complex, true)
TURNOUT_DEFINE(rfftn, real_signal, false)
TURNOUT_DEFINE(irfftn, real_result, true)
#undef TURNOUT_DEFINE

Tensor fftfreq(const Integer& n, double d, DType dtype) {
  const Tensor bins = arange(0, n);
  return frequencies("fftfreq", where(bins * 2 < n, bins, bins - n), n, d, dtype);
}

Tensor rfftfreq(const Integer& n, double d, DType dtype) {
  return frequencies("rfftfreq", arange(0, (n / 2) + 1), n, d, dtype);
}

Tensor fftshift(const Tensor& x, const std::optional<Extents>& axes) {
  return shifted("fftshift", x, axes, 1);
}
Tensor ifftshift(const Tensor& x, const std::optional<Extents>& axes) {
  return shifted("ifftshift", x, axes, -1);
}

}  // namespace turnout::fft
