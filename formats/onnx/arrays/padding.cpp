// Pad, whose amounts may be negative, and known only to a run.
#include <array>

#include "formats/onnx/term.h"
#include "ir/constants.h"

namespace turnout::onnx {
namespace {

Value pad_with(GraphBuilder& builder, Value x, const Shape& before, const Shape& after,
               Value fill) {
  if (const std::optional<Array> fixed = splat(builder.graph(), fill)) {
    return builder.pad(x, before, after, *fixed);
  }
  const Array no = Array::of_integers(DType::boolean, {}, {0});
  const Value yes = builder.broadcast_to(builder.scalar(DType::boolean, 1), builder.shape(x));
  const Value padded = builder.pad(x, before, after, Array::of_reals(builder.dtype(x), {}, {0}));
  return builder.apply(Op::select, {builder.pad(yes, before, after, no), padded, fill});
}

/// Which of `extent` elements each `place`, counted from the first of them, copies.
Term copied_places(const Term& place, const Size& extent, std::string_view mode) {
  if (mode == "edge") return place.at_least(0).at_most(extent - 1);
  if (mode == "wrap") return ((place % extent) + extent) % extent;
  const Size period = (extent - 1) * 2;
  const Term phase = place.map(Op::abs) % period;
  return phase.at_most(-phase + period);
}

/// Pads one axis by a gather, whose indices take care of the amounts' signs.
Term pad_axis(Call& call, const Term& x, int64_t axis, const Size& before, const Size& after,
              std::string_view mode, Value fill) {
  GraphBuilder& builder = x.builder();
  const Size extent = x.extent(axis);
  const Size length = before + extent + after;
  call.require(min(length, 0), "the pads leave a size of {}", {length});
  const Term place = Term::iota(builder, max(length, 0));
  if (mode == "constant") {
    const Shape none(x.rank(), 0);
    Shape one = none;
    one[axis] = 1;
    const Term source = place - before;
    return x.like(pad_with(builder, x, none, one, fill))
        .gather({choose(source >= 0, source, extent).at_most(extent)}, axis);
  }
  // What a negative amount removes is not there to be copied.
  const Size kept = extent + min(before, 0) + min(after, 0);
  call.require(is_positive(length) * (1 - is_positive(kept)), "no element is left to pad with");
  return x.gather({copied_places(place - max(before, 0), kept, mode) - min(before, 0)}, axis);
}

Value pad(GraphBuilder& builder, Call& call) {
  Term x(builder, call.input(0));
  const int64_t rank = builder.rank(x);
  const std::string_view mode = read_choice(call, "mode", {"constant", "edge", "reflect", "wrap"});
  const bool by_attributes = call.opset() < 11;
  const Shape pads = by_attributes ? to_shape(call.integers("pads")) : call.sizes(1);
  const Extents axes = call.has_input(3) ? call.constants(3) : axis_range(0, rank);
  expect(pads.size() == 2 * axes.size(), "expected {} pads, found {}", 2 * axes.size(),
         pads.size());
  normalize_axes(axes, rank);  // refuses a repeated axis
  const Value fill =
      call.has_input(2)
          ? builder.reshape(call.input(2), {})
          : builder.scalar(builder.dtype(x), by_attributes ? call.real("value", 0.0F) : 0);

  const Shape none(rank, 0);
  Shape plain_before = none;
  Shape plain_after = none;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = normalize_axis(axes[i], rank);
    const Size& before = pads[i];
    const Size& after = pads[i + axes.size()];
    if (before == 0 && after == 0) continue;
    if (mode == "constant" && before.bounds().low >= 0 && after.bounds().low >= 0) {
      plain_before[axis] = before;
      plain_after[axis] = after;
    } else {
      x = pad_axis(call, x, axis, before, after, mode, fill);
    }
  }
  if (plain_before == none && plain_after == none) return x;
  return pad_with(builder, x, plain_before, plain_after, fill);
}

constexpr auto operators = std::to_array<Operator>({
    {"Pad", pad},
});

}  // namespace

std::span<const Operator> padding_operators() { return operators; }

}  // namespace turnout::onnx
