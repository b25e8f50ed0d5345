#include "turnout/fft.h"

#include <cmath>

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

Tensor transformed(const Tensor& x, const op::Fourier& how) {
  return lazy::operation(
      "fft", {how.inverse, how.rank.value_or(1), how.real_length.value_or(0)}, {x},
      [=](GraphBuilder& b, const Values& in) { return b.add(Op::fft, in, how); });
}

Tensor unscaled(const Tensor& z, bool inverse) {
  return z.extent(-1).is_constant() ? transformed(z, {inverse})
                                    : transform_of_open_length(z, inverse);
}

/// A complex product would make NaN of an infinite part.
Tensor times(const Tensor& z, const Tensor& factor) {
  return is_complex(z.dtype()) ? complex(real(z) * factor, imag(z) * factor) : z * factor;
}

Tensor of_real(const Tensor& x) {
  const Integer& length = x.extent(-1);
  if (length.is_constant()) return transformed(x, {.real_length = length.value()});
  return fitted(unscaled(to_complex(x), false), (length / 2) + 1);
}

Tensor to_real(const Tensor& spectrum, const Integer& length) {
  const Integer half = length / 2;
  const Tensor z = fitted(spectrum, half + 1);
  if (length.is_constant()) return transformed(z, {.inverse = true, .real_length = length.value()});
  const Tensor mirrored = conj(flip(narrow(z, last_of(z), 1, length - half - 1), Extents{-1}));
  return real(unscaled(concat({z, mirrored}, -1), true));
}

enum class Domain : std::uint8_t { complex, real_signal, real_result };

/// How many points to transform.
Integer length_for(std::string_view name, const Tensor& x, const std::optional<Integer>& n,
                   int64_t axis, std::string_view norm, Domain domain) {
  require(norm == "backward" || norm == "ortho" || norm == "forward",
          "{}: norm is 'backward', 'ortho' or 'forward', not '{}'", name, norm);
  require(domain != Domain::real_signal || !is_complex(x.dtype()),
          "{}: expected a real signal, found {}", name, x.dtype());
  const Integer& given = x.shape()[axis_of(name, x, axis)];
  const Integer length = n.value_or(domain == Domain::real_result ? 2 * (given - 1) : given);
  require(length >= 1, "{}: cannot transform {} points", name, length);
  const std::optional<int64_t> fixed = as_number(length);
  return fixed ? Size(*fixed) : max(length, 1);
}

Tensor scaled(const Tensor& y, const Integer& points, std::string_view norm, bool inverse) {
  if (norm == "ortho") {
    return times(y, points.is_constant() ? Tensor(1 / std::sqrt(points.value()))
                                         : rsqrt(astype(points, real_type(y))));
  }
  return norm == (inverse ? "backward" : "forward") ? times(y, ratio(1, points, real_type(y))) : y;
}

Tensor along_one_axis(std::string_view name, const Tensor& x, const std::optional<Integer>& n,
                      int64_t axis, std::string_view norm, Domain domain, bool inverse) {
  const Integer length = length_for(name, x, n, axis, norm, domain);
  Tensor y = moveaxis(x, axis, -1);
  if (domain == Domain::complex) y = unscaled(fitted(to_complex(y), length), inverse);
  if (domain == Domain::real_result)
    y = to_real(inverse ? to_complex(y) : conj(to_complex(y)), length);
  if (domain == Domain::real_signal) {
    y = of_real(fitted(astype(y, real_type(y)), length));
    if (inverse) y = conj(y);
  }
  return moveaxis(scaled(y, length, norm, inverse), -1, axis);
}

/// One transform over the last axes, if they are two or three and their `lengths` are fixed.
std::optional<Tensor> at_once(std::string_view name, Tensor x, const Integers& lengths,
                              const Extents& axes, std::string_view norm, Domain domain,
                              bool inverse) {
  const int64_t rank = std::ssize(axes);
  if (rank < 2 || rank > 3 || domain == Domain::real_result) return std::nullopt;
  Integer points = 1;
  for (int64_t i = 0; i < rank; ++i) {
    if (axis_of(name, x, axes[i]) != x.ndim() - rank + i || !lengths[i].is_constant())
      return std::nullopt;
    x = turnout::fitted(x, i - rank, lengths[i]);
    points = points * lengths[i];
  }
  op::Fourier how{inverse, rank};
  if (domain == Domain::real_signal) how.real_length = lengths.back().value();
  x = transformed(how.real_length ? astype(x, real_type(x)) : to_complex(x), how);
  return scaled(x, points, norm, inverse);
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
  const auto domain_of = [&](std::size_t i) { return i + 1 == count ? domain : Domain::complex; };
  const auto asked = [&](std::size_t i) -> std::optional<Integer> {
    if (!sizes) return std::nullopt;
    return is_certain((*sizes)[i] == -1) ? x.shape()[axis_of(name, x, axes[i])] : (*sizes)[i];
  };
  Integers lengths;
  for (std::size_t i = 0; i < count; ++i)
    lengths.push_back(length_for(name, x, asked(i), axes[i], norm, domain_of(i)));
  if (const std::optional<Tensor> y = at_once(name, x, lengths, axes, norm, domain, inverse))
    return *y;
  for (std::size_t step = 0; step < count; ++step) {
    const std::size_t i = domain == Domain::real_result ? step : count - 1 - step;
    x = along_one_axis(name, x, asked(i), axes[i], norm, domain_of(i), inverse);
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
