#include "ops/arrays/padding.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "lazy/building.h"
#include "ops/arrays/indexing.h"
#include "ops/elementwise/promotion.h"

namespace turnout {
namespace {

constexpr auto modes = std::to_array<std::string_view>({"reflect", "symmetric", "edge", "wrap"});

/// The border as a view of `x`, whose gradient needs no scatter. Only an edge may be the wider.
Tensor border(const Tensor& x, int64_t axis, std::string_view mode, const Integer& width,
              bool before) {
  const Tensor from_start = before == (mode == "wrap") ? flip(x, Extents{axis}) : x;
  if (mode == "edge") return repeat(narrow(from_start, axis, 0, 1), width, axis);
  const Tensor near = narrow(from_start, axis, mode == "reflect" ? 1 : 0, width);
  return before ? flip(near, Extents{axis}) : near;
}

Tensor continued(const Tensor& x, int64_t axis, std::string_view mode, const Integer& before,
                 const Integer& after) {
  const Truth is_bare = both(before == 0, after == 0);
  if (is_certain(is_bare)) return x;
  const Integer& extent = x.shape()[axis];
  require(either(extent > 0, is_bare), "pad: axis {} has nothing to repeat", axis);
  const Integer reach = mode == "reflect" ? extent - 1 : extent;
  if (mode != "edge" && !is_certain(both(before <= reach, after <= reach)))
    return pad_or_crop(x, axis, before, after, mode);
  const auto joined = [=, mode = std::string(mode)](const Tensors& in) {
    Tensors parts = in;
    if (!is_certain(before == 0))
      parts.insert(parts.begin(), border(in[0], axis, mode, before, true));
    if (!is_certain(after == 0)) parts.push_back(border(in[0], axis, mode, after, false));
    return concat(parts, axis);
  };
  if (!before.is_constant() || !after.is_constant()) return joined({x});
  return lazy::composite(
      "continue",
      {axis, before.value(), after.value(), std::ranges::find(modes, mode) - modes.begin()}, {x},
      joined);
}

Tensor filled(const Tensor& x, const Integers& before, const Integers& after, const Tensor& value) {
  require(value.size() == 1, "pad: expected one value, found {}", value.shape());
  const Tensor fill = astype(value, x.dtype());
  const std::optional<Array> element = lazy::known_array(fill);
  if (!element) {
    const Tensor is_inside = filled(broadcast_like(true, x), before, after, false);
    return where(is_inside, filled(x, before, after, 0), reshape(fill, {}));
  }
  Extents parameters(2);  // room for the bits of any element
  std::memcpy(parameters.data(), element->bytes().data(), element->bytes().size());
  parameters.insert(parameters.end(), {static_cast<int64_t>(x.dtype()), std::ssize(before)});
  Shape widths = before;
  widths.insert(widths.end(), after.begin(), after.end());
  return lazy::operation(
      "pad", parameters, {x}, std::move(widths),
      [=, count = std::ssize(before)](GraphBuilder& b, const Values& in, lazy::Sizes all) {
        return b.pad(in[0], {all.begin(), all.begin() + count}, {all.begin() + count, all.end()},
                     Array(element->dtype(), {}, element->bytes()));
      });
}

}  // namespace

Tensor pad(const Tensor& x, const Integers& before, const Integers& after, std::string_view mode,
           const Tensor& value) {
  Tensor result = filled(x, before, after, value);  // which checks the widths
  if (mode == "constant") return result;
  require(std::ranges::count(modes, mode) != 0,
          "pad: the mode is constant, reflect, symmetric, edge or wrap, not '{}'", mode);
  result = x;
  for (int64_t axis = 0; axis < x.ndim(); ++axis)
    result = continued(result, axis, mode, before[axis], after[axis]);
  return result;
}

Tensor pad_or_crop(const Tensor& x, int64_t axis, const Integer& before, const Integer& after,
                   std::string_view mode, const Tensor& value) {
  const Integer& extent = x.extent(axis);
  const Integer length = before + extent + after;
  require(length >= 0, "the pads leave a size of {}", length);
  const Integer kept = extent + min(before, 0) + min(after, 0);
  if (mode == "constant" && before.is_constant() && after.is_constant() && is_certain(kept >= 0))
    return pad_axis(narrow(x, axis, max(-before, 0), kept), axis, max(before, 0), max(after, 0),
                    value);
  const Tensor places = count_to(max(length, 0));
  if (mode == "constant") {
    const Tensor source = places - before;
    return take(pad_axis(x, axis, 0, 1, value), minimum(where(source >= 0, source, extent), extent),
                axis);
  }
  // What a negative amount removes is not there to be copied.
  require(either(kept > 0, length == 0), "no element is left to pad with");
  const Integer mirror = kept * 2 - (mode == "reflect" ? 2 : 1);  // the sum of twin places
  const Tensor place = places - max(before, 0);
  const auto copied = [&] {
    if (mode == "edge") return clip(place, 0, kept - 1);
    if (mode == "wrap") return remainder(place, kept);
    const Tensor phase = remainder(place, max(mirror + int{mode == "symmetric"}, 1));
    return minimum(phase, mirror - phase);
  };
  return take(x, copied() - min(before, 0), axis);
}

Tensor pad_axis(const Tensor& x, int64_t axis, const Integer& before, const Integer& after,
                const Tensor& value) {
  if (is_certain(both(before == 0, after == 0))) return x;
  Integers low(x.ndim());
  Integers high(x.ndim());
  low[normalize_axis(axis, x.ndim())] = before;
  high[normalize_axis(axis, x.ndim())] = after;
  return filled(x, low, high, value);
}

Tensor fitted(const Tensor& x, int64_t axis, const Integer& count, const Integer& before) {
  const Tensor longer = pad_axis(x, axis, before, max(count - before - x.extent(axis), 0));
  return is_certain(longer.extent(axis) == count) ? longer : narrow(longer, axis, 0, count);
}

Tensor never_empty(const Tensor& x, int64_t axis) {
  return pad_axis(x, axis, 0, 1 - min(x.extent(axis), 1));
}

}  // namespace turnout
