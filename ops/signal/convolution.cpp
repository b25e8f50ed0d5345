#include "ops/signal/convolution.h"

#include <limits>

#include "lazy/building.h"
#include "ops/arrays/axes.h"
#include "ops/arrays/indexing.h"
#include "ops/arrays/padding.h"
#include "ops/nn/formulas.h"
#include "ops/reductions/reductions.h"
#include "turnout/complex.h"
#include "turnout/signals.h"
#include "turnout/transforms.h"

namespace turnout {
namespace signal {
namespace {

/// The zeros before and after a signal that leave `part` as the valid result.
std::pair<Size, Size> margins(Part part, const Size& taps) {
  if (part == Part::full) return {taps - 1, taps - 1};
  if (part == Part::valid) return {0, 0};
  const Size after = floor_divide(part == Part::early ? taps - 1 : taps, 2);
  return {taps - 1 - after, after};
}

Tensor convolved_reals(const Tensor& x, const Tensor& kernel, Part part) {
  return lazy::composite(
      "convolve", {static_cast<int64_t>(part)}, {x, flip(kernel)}, [=](const Tensors& in) {
        const Tensor& taps = in[1];
        const int64_t leading = in[0].ndim() - taps.ndim();
        const Shape steps(taps.ndim(), 1);
        Sliding sliding{steps, steps};
        Tensor padded = in[0];
        for (int64_t axis = 0; axis < taps.ndim(); ++axis) {
          const auto [before, after] = margins(part, taps.extent(axis));
          sliding.before.push_back(before);
          sliding.after.push_back(after);
          padded = pad_axis(padded, leading + axis, before, after);
        }
        if (!is_float(taps.dtype()))
          return reduce(Op::add, nn::sliding_windows(padded, taps.shape(), steps, steps) * taps,
                        axis_range(-taps.ndim(), 0));
        // The gradient of a `conv` is one kernel however long the window is.
        const Tensor images = expand_dims(merge_axes(in[0], 0, leading), 1);
        const Tensor sums =
            squeeze(nn::convolved(images, insert_axes(taps, 0, 2), sliding, 1), {-1});
        return unflatten(sums, 0, {in[0].shape().begin(), in[0].shape().begin() + leading});
      });
}

/// As in NumPy, an infinite or NaN tap counts only where it meets the signal, not the padding.
Tensor convolved_within(const Tensor& x, const Tensor& kernel, Part part) {
  if (!is_float(x.dtype()) || part == Part::valid) return convolved_reals(x, kernel, part);
  const auto plain = [=](const Tensors& in) {
    return Tensors{convolved_reals(in[0], in[1], part)};
  };
  const auto by_signs = [=](const Tensors& in) {
    const Tensor finite = isfinite(in[1]);
    const Tensor signs = where(isinf(in[1]), sign(in[1]), 0);
    const Tensor others = astype(logical_not(finite), in[0].dtype());
    const Tensor met = convolved_reals(ones_like(in[0]), others, part);
    // Infinite products sum to an infinity only if all have one sign.
    const Tensor balance = convolved_reals(sign(in[0]), signs, part);
    const Tensor sum = where(abs(balance) == met, balance * std::numeric_limits<double>::infinity(),
                             std::numeric_limits<double>::quiet_NaN());
    const Tensor rest = convolved_reals(in[0], where(finite, in[1], signs), part);
    // The plain sums stay where they are right, and keep the signal's gradient from being finite.
    const Tensor direct = plain(in)[0];
    return Tensors{where(isnan(direct), where(met > 0, sum + rest, rest), direct)};
  };
  return lazy::composite(
      "convolve_within", {static_cast<int64_t>(part)}, {x, kernel},
      [=](const Tensors& in) { return cond(all(isfinite(in[1])), plain, by_signs, in)[0]; });
}

/// Applies `reals` to the real and imaginary parts, in the type that they are computed in.
Tensor by_parts(decltype(convolved_reals) reals, const Tensor& x, const Tensor& kernel, Part part) {
  if (kernel.ndim() == 0) return x * kernel;
  const DType dtype = result_type({x, kernel});
  require(info(dtype).kind != DTypeKind::storage, ErrorCode::unsupported,
          "convolve: expected a type to compute with, found {}", dtype);
  const DType wide = dtype == DType::boolean ? DType::i32 : compute_type(part_type(dtype));
  const auto of = [&](const Tensor& signal, const Tensor& taps) {
    return reals(astype(signal, wide), astype(taps, wide), part);
  };
  if (!is_complex(dtype)) return astype(of(x, kernel), dtype);
  if (!is_complex(kernel.dtype())) return complex(of(real(x), kernel), of(imag(x), kernel));
  if (!is_complex(x.dtype())) return complex(of(x, real(kernel)), of(x, imag(kernel)));
  return complex(of(real(x), real(kernel)) - of(imag(x), imag(kernel)),
                 of(real(x), imag(kernel)) + of(imag(x), real(kernel)));
}

Part part_of(std::string_view name, std::string_view mode, Part same) {
  if (mode == "full") return Part::full;
  if (mode == "valid") return Part::valid;
  if (mode == "same") return same;
  fail(ErrorCode::invalid_argument, "{}: the mode is full, same or valid, not '{}'", name, mode);
}

/// The name that `pad` has for a boundary.
std::string_view padding_for(std::string_view name, std::string_view boundary) {
  if (boundary == "constant" || boundary == "fill") return "constant";
  if (boundary == "replicate") return "edge";
  if (boundary == "symmetric" || boundary == "symm") return "symmetric";
  if (boundary == "circular" || boundary == "wrap") return "wrap";
  fail(ErrorCode::invalid_argument,
       "{}: the boundary is constant, replicate, symmetric or circular, not '{}'", name, boundary);
}

void check(std::string_view name, const Tensor& x, const Tensor& y, int64_t rank) {
  require(both(x.ndim() == rank && y.ndim() == rank, both(x.size() > 0, y.size() > 0)),
          "{}: expected two operands of rank {} that are not empty, found {} and {}", name, rank,
          x.shape(), y.shape());
}

Truth covers(const Tensor& x, const Tensor& kernel) {
  Truth all = true;
  for (int64_t axis = -kernel.ndim(); axis < 0; ++axis)
    all = both(all, kernel.extent(axis) <= x.extent(axis));
  return all;
}

bool adds_zeros(std::string_view padding, const Tensor& fill) {
  const std::optional<lazy::Number>& number = fill.state()->number;
  return padding == "constant" && number && number->real == 0 && number->imaginary == 0;
}

Tensor with_boundary(const Tensor& x, const Tensor& kernel, Part part, std::string_view padding,
                     const Tensor& fill) {
  if (adds_zeros(padding, fill)) return convolved(x, kernel, part);
  Integers before(x.ndim() - kernel.ndim());
  Integers after = before;
  for (const Integer& taps : kernel.shape()) {
    const auto [first, last] = margins(part, taps);
    before.emplace_back(first);
    after.emplace_back(last);
  }
  const bool widens = !is_inexact(x.dtype());  // so that a float kernel meets the whole fill value
  const Tensor wide = widens ? astype(x, result_type({x, kernel})) : x;
  return convolved(pad(wide, before, after, padding, fill), kernel, Part::valid);
}

/// Either operand may be the larger.
Tensor either_way(std::string_view name, const Tensor& x, const Tensor& y, Part part,
                  std::string_view padding = "constant", const Tensor& fill = 0) {
  if (part == Part::valid) {
    if (covers(x, y)) return convolved(x, y, part);
    if (covers(y, x)) return convolved(y, x, part);
    fail(ErrorCode::invalid_argument,
         "{}: in valid mode one operand must be the larger on every axis, found {} and {}", name,
         x.shape(), y.shape());
  }
  if (part == Part::full && adds_zeros(padding, fill) && is_likely(y.size() > x.size()))
    return convolved(y, x, part);  // the smaller kernel meets fewer zeros
  return with_boundary(x, y, part, padding, fill);
}

Tensor in_plane(std::string_view name, const Tensor& x, const Tensor& kernel, Part part,
                std::string_view boundary, const Tensor& fill) {
  check(name, x, kernel, 2);
  return either_way(name, x, kernel, part, padding_for(name, boundary), fill);
}

/// Of vectors, of which the shorter slides along the longer. `swapped` is the part if that is `x`.
Tensor shorter_along_longer(const Tensor& x, const Tensor& y, Part part, Part swapped) {
  const Truth swaps = x.size() < y.size();
  if (swaps.zero().is_constant())
    return swaps ? by_parts(convolved_within, y, x, swapped)
                 : by_parts(convolved_within, x, y, part);
  // Either order gives the same full result, of which the others are parts.
  const Tensor full = is_likely(swaps) ? by_parts(convolved_within, y, x, Part::full)
                                       : by_parts(convolved_within, x, y, Part::full);
  const Size taps = min(x.size(), y.size());
  const Size is_swapped = is_positive(y.size() - x.size());
  const Size before =
      margins(part, taps).first * (1 - is_swapped) + margins(swapped, taps).first * is_swapped;
  const Size longer = max(x.size(), y.size());
  return part == Part::full
             ? full
             : narrow(full, 0, taps - 1 - before, part == Part::valid ? longer - taps + 1 : longer);
}

Tensor in_any_rank(std::string_view name, const Tensor& x, const Tensor& kernel,
                   std::string_view mode) {
  check(name, x, kernel, x.ndim());
  const Part part = part_of(name, mode, Part::early);
  if (x.ndim() != 1) return either_way(name, x, kernel, part);
  return part == Part::early ? by_parts(convolved_within, x, kernel, part)
                             : shorter_along_longer(x, kernel, part, part);
}

/// `swapped` is NumPy's "same" if `x` is the shorter.
Tensor along_longer(std::string_view name, const Tensor& x, const Tensor& y, std::string_view mode,
                    Part swapped) {
  const Tensor first = x.ndim() == 0 ? flatten(x) : x;
  const Tensor second = y.ndim() == 0 ? flatten(y) : y;
  check(name, first, second, 1);
  return shorter_along_longer(first, second, part_of(name, mode, Part::early),
                              part_of(name, mode, swapped));
}

}  // namespace

Tensor convolved(const Tensor& x, const Tensor& kernel, Part part) {
  return by_parts(convolved_reals, x, kernel, part);
}

Tensor convolve(const Tensor& x, const Tensor& y, std::string_view mode) {
  return in_any_rank("convolve", x, y, mode);
}

Tensor correlate(const Tensor& x, const Tensor& y, std::string_view mode) {
  return in_any_rank("correlate", x, conj(flip(y)), mode);
}

Tensor convolve2d(const Tensor& x, const Tensor& y, std::string_view mode,
                  std::string_view boundary, const Tensor& fillvalue) {
  constexpr std::string_view name = "convolve2d";
  return in_plane(name, x, y, part_of(name, mode, Part::early), boundary, fillvalue);
}

Tensor correlate2d(const Tensor& x, const Tensor& y, std::string_view mode,
                   std::string_view boundary, const Tensor& fillvalue) {
  constexpr std::string_view name = "correlate2d";
  return in_plane(name, x, conj(flip(y)), part_of(name, mode, Part::late), boundary, fillvalue);
}

Tensor imfilter(const Tensor& image, const Tensor& kernel, const ImageFilterOptions& options) {
  constexpr std::string_view name = "imfilter";
  const Part part = part_of(name, options.mode, options.convolve ? Part::late : Part::early);
  const std::string_view padding = padding_for(name, options.boundary);
  const Extents last = axis_range(-kernel.ndim(), 0);
  const Extents axes = options.axes.value_or(last);
  require(kernel.ndim() <= image.ndim() && !is_certain(kernel.size() == 0) &&
              axes_of(name, image, axes).size() == last.size(),
          "{}: a kernel of {} does not suit {} axes of {}", name, kernel.shape(), axes.size(),
          image.shape());
  const Tensor planes = moveaxis(image, axes, last);
  if (part == Part::valid)
    require(covers(planes, kernel), "{}: in valid mode a kernel of {} does not fit in {}", name,
            kernel.shape(), image.shape());
  if (is_certain(image.size() == 0) && options.mode == "same")
    return astype(image, result_type({image, kernel}));
  const Tensor taps = options.convolve ? kernel : conj(flip(kernel));
  const Tensor filtered = with_context(
      name, [&] { return with_boundary(planes, taps, part, padding, options.fillvalue); });
  return moveaxis(filtered, last, axes);
}

}  // namespace signal

Tensor convolve(const Tensor& x, const Tensor& y, std::string_view mode) {
  return signal::along_longer("convolve", x, y, mode, signal::Part::early);
}

Tensor correlate(const Tensor& x, const Tensor& y, std::string_view mode) {
  return signal::along_longer("correlate", x, conj(flip(y)), mode, signal::Part::late);
}

}  // namespace turnout
