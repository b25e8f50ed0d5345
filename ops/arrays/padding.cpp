#include <algorithm>
#include <array>
#include <cstring>

#include "ops/arrays/axes.h"

namespace turnout {
namespace {

using lazy::operation;

enum class Mode : std::uint8_t { reflect, symmetric, edge, wrap };
constexpr auto mode_names =
    std::to_array<std::string_view>({"reflect", "symmetric", "edge", "wrap"});

/// The border as a view of `x`, whose gradient needs no scatter. Only an edge may be the wider.
Value narrow_border(GraphBuilder& b, Value x, int64_t axis, Mode mode, int64_t width, bool before) {
  Shape shape = b.shape(x);
  const Size extent = shape[axis];
  if (mode == Mode::wrap) return b.slice(x, axis, before ? extent - width : 0, width);
  if (mode == Mode::edge) {
    shape[axis] = width;
    return b.broadcast_to(b.slice(x, axis, before ? 0 : extent - 1, 1), shape);
  }
  const int64_t skipped = mode == Mode::reflect ? 1 : 0;
  return b.slice(x, axis, before ? Size(width - 1 + skipped) : extent - 1 - skipped, width, -1);
}

/// The border as a gather from the periodic extension of `x`.
Value wide_border(GraphBuilder& b, Value x, int64_t axis, Mode mode, int64_t width, bool before) {
  const Size extent = b.shape(x)[axis];
  const Size mirror = extent * 2 - (mode == Mode::reflect ? 2 : 1);  // the sum of twin places
  Size period = extent;
  if (mode != Mode::wrap) period = mode == Mode::reflect ? mirror : mirror + 1;
  const Value places =
      b.apply(Op::add, {b.iota(width), b.sizes({before ? modulo(-width, period) : extent}, {})});
  Value index = b.apply(Op::remainder, {places, b.sizes({period}, {})});
  if (mode != Mode::wrap)
    index = b.apply(Op::minimum, {index, b.apply(Op::subtract, {b.sizes({mirror}, {}), index})});
  return b.gather(x, {index}, axis);
}

Tensor padded(const Tensor& x, int64_t axis, Mode mode, int64_t before, int64_t after) {
  if (before == 0 && after == 0) return x;
  const int64_t extent = x.shape()[axis];
  if (extent == 0) fail(ErrorCode::invalid_argument, "pad: axis {} has nothing to repeat", axis);
  if (extent == 1) mode = Mode::edge;
  const int64_t reach = mode == Mode::reflect ? extent - 1 : extent;
  const bool wide = mode != Mode::edge && std::max(before, after) > reach;
  const Extents parameters = {axis, static_cast<int64_t>(mode), before, after, wide ? 1 : 0};
  return operation("pad_by_mode", parameters, {x}, [=](GraphBuilder& b, const Values& in) {
    const auto border = wide ? wide_border : narrow_border;
    Values parts = {in[0]};
    if (before > 0) parts.insert(parts.begin(), border(b, in[0], axis, mode, before, true));
    if (after > 0) parts.push_back(border(b, in[0], axis, mode, after, false));
    return b.concat(parts, axis);
  });
}

Tensor filled(const Tensor& x, const Extents& before, const Extents& after, const Tensor& value) {
  if (value.size() != 1)
    fail(ErrorCode::invalid_argument, "pad: expected one value, found {}", shape_text(value));
  const Array element(x.dtype(), {}, astype(value, x.dtype()).array().bytes());
  Extents parameters(2);  // room for the bits of any element
  std::memcpy(parameters.data(), element.bytes().data(), element.bytes().size());
  parameters.insert(parameters.end(), {static_cast<int64_t>(x.dtype()), std::ssize(before)});
  parameters.insert(parameters.end(), before.begin(), before.end());
  parameters.insert(parameters.end(), after.begin(), after.end());
  return operation("pad", parameters, {x}, [=](GraphBuilder& b, const Values& in) {
    return b.pad(in[0], to_shape(before), to_shape(after), element);
  });
}

}  // namespace

Tensor pad(const Tensor& x, const Extents& before, const Extents& after, std::string_view mode,
           const Tensor& value) {
  Tensor result = filled(x, before, after, value);  // which checks the widths
  if (mode == "constant") return result;
  const auto found = std::ranges::find(mode_names, mode);
  if (found == mode_names.end()) {
    fail(ErrorCode::invalid_argument,
         "pad: the mode is constant, reflect, symmetric, edge or wrap, not '{}'", mode);
  }
  result = x;
  for (int64_t axis = 0; axis < x.ndim(); ++axis) {
    result = padded(result, axis, static_cast<Mode>(found - mode_names.begin()), before[axis],
                    after[axis]);
  }
  return result;
}

}  // namespace turnout
