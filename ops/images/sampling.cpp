#include "ops/images/sampling.h"

#include "ops/images/resampling.h"

namespace turnout {
namespace {

Tensor to_index(const Tensor& whole) {
  constexpr double far = 1 << 30;  // leaves room for the neighbours
  return astype(minimum(maximum(whole, -far), far), DType::i32);
}

Tensor reflected(const Tensor& index, const Size& extent, bool align_corners) {
  // The mirrors stand on the outermost elements, or else half an element beyond them.
  const Size period = align_corners ? (extent - 1) * 2 : extent * 2;
  const int64_t gap = align_corners ? 0 : 1;
  const Tensor phase = fmod(maximum(index, -index - gap), period);
  return minimum(phase, -phase + (period - gap));
}

}  // namespace

Taps taps_around(const Tensor& position, std::string_view mode) {
  if (mode == "nearest") return {{to_index(round(position)), astype(1, position.dtype())}};
  const Tensor whole = floor(position);
  const Tensor rest = position - whole;
  const Tensor index = to_index(whole);
  if (mode == "linear") return {{index, -rest + 1}, {index + 1, rest}};
  Taps taps;
  for (int64_t offset = -1; offset <= 2; ++offset)
    taps.push_back({index + offset, cubic_weight(abs(rest - offset), -0.75)});
  return taps;
}

Taps pad_taps(Taps taps, const Size& extent, std::string_view padding, bool align_corners) {
  for (auto& [index, weight] : taps) {
    if (padding == "zeros") weight = where((index >= 0) & (index < extent), weight, 0);
    index = padding == "reflection" ? reflected(index, extent, align_corners)
                                    : minimum(maximum(index, 0), extent - 1);
  }
  return taps;
}

Tensor sample(const Tensor& image, const Tensors& leading, const std::vector<Taps>& axes,
              Op combine) {
  Extents counts;
  for (const Taps& taps : axes) counts.push_back(std::ssize(taps));
  Extents choice(axes.size(), 0);
  const auto weighted_element = [&] {
    Tensors indices = leading;
    Tensor weight = axes[0][choice[0]].weight;
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      indices.push_back(axes[axis][choice[axis]].index);
      if (axis > 0) weight = weight * axes[axis][choice[axis]].weight;
    }
    weight = append_axes(astype(weight, compute_type(image.dtype())));
    // Padding is zero even beside an infinite element. A weight of 0 may still have a slope.
    const Tensor element = widen(gather_at(image, indices));
    return where(equal(weight, 0) & !isfinite(element), 0, element) * weight;
  };
  Tensor result = weighted_element();
  while (advance(choice, counts))
    result = promoted_elementwise(combine, {result, weighted_element()});
  return result;
}

Tensor sample_grid(const Tensor& x, const Tensor& grid, std::string_view mode,
                   std::string_view padding, bool align_corners) {
  const int64_t rank = x.ndim() - 2;
  std::vector<Taps> axes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Size& extent = x.extent(2 + axis);
    const Tensor shifted = picked(grid, -1, rank - 1 - axis) + 1;
    const Tensor position = (align_corners ? shifted * (extent - 1) : (shifted * extent) - 1) * 0.5;
    axes.push_back(pad_taps(taps_around(position, mode), extent, padding, align_corners));
  }
  const bool blends_integers = !is_float(x.dtype()) && mode != "nearest";
  const Tensor image = moveaxis(blends_integers ? astype(x, grid.dtype()) : x, 1, -1);
  const Tensor y = sample(image, {count_to(x.extent(0), rank)}, axes);
  return moveaxis(astype(y, x.dtype()), -1, 1);
}

}  // namespace turnout
