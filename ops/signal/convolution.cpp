#include "ops/signal/convolution.h"

#include <limits>

#include "ops/arrays/axes.h"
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

/// Of floats, as a `conv`, whose gradient is one kernel however long the window is.
Value slide_floats(GraphBuilder& b, Value x, Value taps, const Sliding& sliding) {
  Shape weights = b.shape(taps);
  Shape shape = b.shape(x);
  const auto space = shape.end() - std::ssize(weights);
  Shape images(space, shape.end());
  shape.erase(space, shape.end());
  images.insert(images.begin(), element_count(shape));
  images.emplace_back(1);
  weights.insert(weights.begin(), 1);
  weights.insert(weights.end(), 2, 1);
  const Value sums = b.conv(b.reshape(x, images), b.reshape(taps, weights), sliding);
  const Shape places = b.shape(sums);
  shape.insert(shape.end(), places.begin() + 1, places.end() - 1);
  return b.reshape(sums, shape);
}

Value slide_integers(GraphBuilder& b, Value x, Value taps, Sliding sliding) {
  const int64_t rank = b.rank(x);
  const int64_t batch = rank - b.rank(taps);
  sliding.before.insert(sliding.before.begin(), batch, 0);
  sliding.after.insert(sliding.after.begin(), batch, 0);
  const Value padded = b.pad(x, sliding.before, sliding.after, identity_of(Op::add, b.dtype(x)));
  const Value windows =
      b.add(Op::window, {padded},
            op::Window{axis_range(batch, rank), b.shape(taps), sliding.strides, sliding.dilations});
  const Extents within = axis_range(rank, rank + b.rank(taps));
  return b.squeeze(b.reduce(Op::add, b.apply(Op::multiply, {windows, taps}), within), within);
}

Tensor convolved_reals(const Tensor& x, const Tensor& kernel, Part part) {
  return lazy::operation("convolve", {static_cast<int64_t>(part)}, {x, flip(kernel)},
                         [=](GraphBuilder& b, const Values& in) {
                           const Shape steps(b.rank(in[1]), 1);
                           Sliding sliding{steps, steps};
                           for (const Size& taps : b.shape(in[1])) {
                             const auto [before, after] = margins(part, taps);
                             sliding.before.push_back(before);
                             sliding.after.push_back(after);
                           }
                           if (is_float(b.dtype(in[0])))
                             return slide_floats(b, in[0], in[1], sliding);
                           return slide_integers(b, in[0], in[1], sliding);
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
  return cond(all(isfinite(kernel)), plain, by_signs, {x, kernel})[0];
}

/// Applies `reals` to the real and imaginary parts, in the type that they are computed in.
Tensor by_parts(decltype(convolved_reals) reals, const Tensor& x, const Tensor& kernel, Part part) {
  if (kernel.ndim() == 0) return x * kernel;
  const DType dtype = result_type({x, kernel});
  if (info(dtype).kind == DTypeKind::storage)
    fail(ErrorCode::unsupported, "convolve: expected a type to compute with, found {}", dtype);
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
  if (x.ndim() != rank || y.ndim() != rank || x.size() == 0 || y.size() == 0) {
    fail(ErrorCode::invalid_argument,
         "{}: expected two operands of rank {} that are not empty, found {} and {}", name, rank,
         shape_text(x), shape_text(y));
  }
}

bool covers(const Tensor& x, const Tensor& kernel) {
  return std::equal(kernel.shape().rbegin(), kernel.shape().rend(), x.shape().rbegin(),
                    std::less_equal());
}

bool adds_zeros(std::string_view padding, const Tensor& fill) {
  const std::optional<lazy::Number>& number = fill.state()->number;
  return padding == "constant" && number && number->real == 0 && number->imaginary == 0;
}

Tensor with_boundary(const Tensor& x, const Tensor& kernel, Part part, std::string_view padding,
                     const Tensor& fill) {
  if (adds_zeros(padding, fill)) return convolved(x, kernel, part);
  Extents before(x.ndim() - kernel.ndim());
  Extents after = before;
  for (const int64_t taps : kernel.shape()) {
    const auto [first, last] = margins(part, taps);
    before.push_back(first.value());
    after.push_back(last.value());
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
         shape_text(x), shape_text(y));
  }
  if (part == Part::full && adds_zeros(padding, fill) && y.size() > x.size())
    return convolved(y, x, part);  // the smaller kernel meets fewer zeros
  return with_boundary(x, y, part, padding, fill);
}

Tensor in_plane(std::string_view name, const Tensor& x, const Tensor& kernel, Part part,
                std::string_view boundary, const Tensor& fill) {
  check(name, x, kernel, 2);
  return either_way(name, x, kernel, part, padding_for(name, boundary), fill);
}

Tensor in_any_rank(std::string_view name, const Tensor& x, const Tensor& kernel,
                   std::string_view mode) {
  check(name, x, kernel, x.ndim());
  const Part part = part_of(name, mode, Part::early);
  if (x.ndim() != 1) return either_way(name, x, kernel, part);
  const bool swaps = part != Part::early && kernel.size() > x.size();
  return by_parts(convolved_within, swaps ? kernel : x, swaps ? x : kernel, part);
}

/// NumPy slides the shorter vector along the longer. `swapped` is its "same" if that is `x`.
Tensor along_longer(std::string_view name, const Tensor& x, const Tensor& y, std::string_view mode,
                    Part swapped) {
  const Tensor first = x.ndim() == 0 ? flatten(x) : x;
  const Tensor second = y.ndim() == 0 ? flatten(y) : y;
  check(name, first, second, 1);
  if (x.size() < y.size())
    return by_parts(convolved_within, second, first, part_of(name, mode, swapped));
  return by_parts(convolved_within, first, second, part_of(name, mode, Part::early));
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
  if (kernel.ndim() > image.ndim() || kernel.size() == 0 ||
      axes_of(name, image, axes).size() != last.size()) {
    fail(ErrorCode::invalid_argument, "{}: a kernel of {} does not suit {} axes of {}", name,
         shape_text(kernel), axes.size(), shape_text(image));
  }
  const Tensor planes = moveaxis(image, axes, last);
  if (part == Part::valid && !covers(planes, kernel)) {
    fail(ErrorCode::invalid_argument, "{}: in valid mode a kernel of {} does not fit in {}", name,
         shape_text(kernel), shape_text(image));
  }
  if (image.size() == 0 && options.mode == "same")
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
