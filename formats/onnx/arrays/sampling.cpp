#include "formats/onnx/arrays/sampling.h"

#include "formats/onnx/arrays/resampling.h"

namespace turnout::onnx {
namespace {

Term to_index(const Term& whole) {
  constexpr double far = 1 << 30;  // leaves room for the neighbours
  return whole.at_least(-far).at_most(far).cast(DType::i32);
}

Term reflected(const Term& index, const Size& extent, bool align_corners) {
  // The mirrors stand on the outermost elements, or else half an element beyond them.
  const Size period = align_corners ? (extent - 1) * 2 : extent * 2;
  const int64_t gap = align_corners ? 0 : 1;
  const Term phase = index.at_least(-index - gap) % period;
  return phase.at_most(-phase + (period - gap));
}

}  // namespace

Taps taps_around(const Term& position, std::string_view mode) {
  if (mode == "nearest") return {{to_index(position.map(Op::round)), position.like(1)}};
  const Term whole = position.map(Op::floor);
  const Term rest = position - whole;
  const Term index = to_index(whole);
  if (mode == "linear") return {{index, -rest + 1}, {index + 1, rest}};
  Taps taps;
  for (int64_t offset = -1; offset <= 2; ++offset)
    taps.push_back({index + offset, cubic_weight((rest - offset).map(Op::abs), -0.75)});
  return taps;
}

Taps pad_taps(Taps taps, const Size& extent, std::string_view padding, bool align_corners) {
  for (auto& [index, weight] : taps) {
    if (padding == "zeros") weight = choose((index >= 0) & (index < extent), weight, 0);
    index = padding == "reflection" ? reflected(index, extent, align_corners)
                                    : index.at_least(0).at_most(extent - 1);
  }
  return taps;
}

Term sample(const Term& image, const Values& leading, const std::vector<Taps>& axes, Op combine) {
  Extents counts;
  for (const Taps& taps : axes) counts.push_back(std::ssize(taps));
  Extents choice(axes.size(), 0);
  const auto weighted_element = [&] {
    Values indices = leading;
    Term weight = axes[0][choice[0]].weight;
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      indices.push_back(axes[axis][choice[axis]].index);
      if (axis > 0) weight = weight * axes[axis][choice[axis]].weight;
    }
    weight = weight.cast(compute_type(image.dtype())).extended();
    // Padding is zero even beside an infinite element.
    return choose(weight.equals(0), 0, image.gather(indices).widened() * weight);
  };
  Term result = weighted_element();
  while (advance(choice, counts)) result = result.map(combine, weighted_element());
  return result;
}

}  // namespace turnout::onnx
