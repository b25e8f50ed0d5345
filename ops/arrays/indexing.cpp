#include "ops/arrays/indexing.h"

#include <algorithm>

namespace turnout {
namespace {

using lazy::operation;

Tensor gather_at(const Tensor& x, const Tensors& indices, int64_t axis) {
  // Blocks are decoded where they are read, so this expands only what is picked.
  Tensors operands = {is_quantized(x.dtype()) ? astype(x, DType::f32) : x};
  for (const Tensor& index : indices) operands.push_back(as_index(index));
  return operation("take", {axis}, operands, [=](GraphBuilder& b, const Values& in) {
    return b.gather(in[0], {in.begin() + 1, in.end()}, axis);
  });
}

/// Python's rules: the first element, and how many there are.
std::pair<Size, Size> resolve(const Slice& slice, const Size& extent) {
  const bool up = slice.step > 0;
  const Size lowest = up ? 0 : -1;
  const Size highest = extent + lowest;
  const auto clamp = [&](std::optional<int64_t> place, const Size& otherwise) {
    if (!place) return otherwise;
    return *place < 0 ? max(extent + *place, lowest) : min(*place, highest);
  };
  const Size start = clamp(slice.start, up ? lowest : highest);
  return {start, max(ceil_divide(clamp(slice.stop, up ? highest : lowest) - start, slice.step), 0)};
}

/// A loop over the rows of a data set would compile once for each place, so there the place is a
/// number like any other. Within a transform the place is fixed, and has the cheaper gradient.
bool is_row_lookup(const Tensor& x, int64_t axis) {
  constexpr int64_t many_rows = 64;
  return axis == 0 && x.state()->level == 0 && x.shape()[0] >= many_rows &&
         !is_quantized(x.dtype());
}

void check_position(int64_t index, int64_t extent) {
  if (index < -extent || index >= extent)
    fail(ErrorCode::out_of_range, "index {} is out of range for size {}", index, extent);
}

template <typename Kind>
int64_t count_of(const std::vector<Index>& indices) {
  return std::ranges::count_if(
      indices, [](const Index& index) { return std::holds_alternative<Kind>(index); });
}

bool is_mask(const Index& index) {
  const auto* tensor = std::get_if<Tensor>(&index);
  return tensor && tensor->dtype() == DType::boolean;
}

int64_t axes_used_by(const Index& index) {
  if (is_mask(index)) return std::get<Tensor>(index).ndim();
  return std::holds_alternative<NewAxis>(index) || std::holds_alternative<Ellipsis>(index) ? 0 : 1;
}

/// The indices that `mask` stands for, on the axes of `x` from `axis` on.
Tensors mask_indices(const Tensor& x, int64_t axis, const Tensor& mask) {
  const auto suits = [](int64_t size, int64_t indexed) { return size == indexed || size == 0; };
  if (!std::equal(mask.shape().begin(), mask.shape().end(), x.shape().begin() + axis, suits)) {
    fail(ErrorCode::out_of_range, "a mask of {} does not suit {} at axis {}", shape_text(mask),
         shape_text(x), axis);
  }
  return with_context("indexing by a mask", [&] { return nonzero(mask); });
}

/// `index`, which is an error when the plan runs unless it lies in [0, `limit`).
Tensor checked(std::string_view name, const Tensor& index, int64_t limit) {
  // A negative index would count from the end, so it is moved out of range.
  const Tensors operands = {positions(zeros({limit}, DType::boolean), 0),
                            where(index < 0, INT64_MIN, index)};
  return operation(name, {}, operands,
                   [](GraphBuilder& b, const Values& in) { return b.gather(in[0], {in[1]}, 0); });
}

/// The number of elements of a `shape` that indices point into.
int64_t checked_count(std::string_view name, const Extents& shape) {
  if (shape.empty() || std::ranges::min(shape) < 1) {
    fail(ErrorCode::invalid_argument, "{}: expected positive sizes, found {}", name,
         to_string(to_shape(shape)));
  }
  return with_context(name, [&] { return element_count(to_shape(shape)).value(); });
}

}  // namespace

Tensor as_index(const Tensor& indices) {
  if (!is_integer(indices.dtype()))
    fail(ErrorCode::invalid_argument, "expected integer indices, found {}", indices.dtype());
  if (indices.dtype() == DType::u64)
    return astype(minimum(indices, INT64_MAX), DType::i64);  // none may turn negative
  return is_signed(indices.dtype()) ? indices : astype(indices, DType::i64);
}

Tensor sliced(const Tensor& x, int64_t axis, const Slice& slice) {
  if (slice.step == 0) fail(ErrorCode::invalid_argument, "the step of a slice must not be 0");
  if (!slice.start && !slice.stop && slice.step == 1) return x;
  const auto [start, count] = resolve(slice, x.shape()[axis]);
  if (is_row_lookup(x, axis) && slice.stop && slice.step == 1 &&
      2 * count.value() <= x.shape()[0]) {
    return take(x, arange(start.value(), (start + count).value()));
  }
  const Extents parameters = {axis,
                              slice.start ? 1 : 0,
                              slice.start.value_or(0),
                              slice.stop ? 1 : 0,
                              slice.stop.value_or(0),
                              slice.step};
  return operation("slice", parameters, {x}, [=](GraphBuilder& b, const Values& in) {
    const auto [first, length] = resolve(slice, b.shape(in[0])[axis]);
    return b.slice(in[0], axis, first, length, slice.step);
  });
}

Tensor picked(const Tensor& x, int64_t axis, int64_t index) {
  check_position(index, x.shape()[axis]);
  if (is_row_lookup(x, axis)) return take(x, index);
  return operation("index", {axis, index}, {x}, [=](GraphBuilder& b, const Values& in) {
    return b.squeeze(b.slice(in[0], axis, index < 0 ? b.shape(in[0])[axis] + index : index, 1),
                     {axis});
  });
}

void check_elementwise_index(std::string_view name, const Tensor& x, int64_t axis,
                             const Tensor& index) {
  bool fits = index.ndim() == x.ndim();
  for (int64_t i = 0; fits && i < x.ndim(); ++i)
    fits = i == axis || index.shape()[i] <= x.shape()[i];
  if (!fits) {
    fail(ErrorCode::invalid_argument, "{}: an index of {} does not suit {} on axis {}", name,
         shape_text(index), shape_text(x), axis);
  }
}

Values elementwise_indices(GraphBuilder& b, const Shape& shape, int64_t axis, Value index) {
  Values indices;
  for (int64_t i = 0; i < std::ssize(shape); ++i)
    indices.push_back(i == axis ? index : positions(b, shape, i));
  return indices;
}

Tensor Tensor::operator[](int64_t index) const { return (*this)[std::vector<Index>{index}]; }

Tensor Tensor::operator[](const std::vector<Index>& indices) const {
  int64_t used = 0;
  for (const Index& index : indices) used += axes_used_by(index);
  if (used > ndim() || count_of<Ellipsis>(indices) > 1) {
    fail(ErrorCode::out_of_range, "too many indices for rank {}", ndim());
  }
  // Beside a tensor, an integer is one more index of the same gather.
  const bool gathers = count_of<Tensor>(indices) > 0;
  Tensor x = *this;
  int64_t axis = 0;
  Tensors picks;
  Extents picked_axes;
  const Index* last_pick = nullptr;
  bool adjacent = true;
  const auto pick = [&](const Index& index, const Tensor& places) {
    if (last_pick && &index - last_pick > 1) adjacent = false;
    last_pick = &index;
    picks.push_back(places);
    picked_axes.push_back(axis++);
  };
  for (const Index& index : indices) {
    if (is_mask(index)) {
      Tensor mask = std::get<Tensor>(index);
      if (mask.ndim() == 0) {
        mask = expand_dims(mask, 0);
        x = expand_dims(x, axis);
      }
      for (const Tensor& places : mask_indices(x, axis, mask)) pick(index, places);
    } else if (const auto* places = std::get_if<Tensor>(&index)) {
      pick(index, *places);
    } else if (const auto* number = std::get_if<int64_t>(&index)) {
      if (gathers) {
        check_position(*number, x.shape()[axis]);
        pick(index, *number);
      } else {
        x = picked(x, axis, *number);
      }
    } else if (const auto* slice = std::get_if<Slice>(&index)) {
      x = sliced(x, axis++, *slice);
    } else if (std::holds_alternative<NewAxis>(index)) {
      x = expand_dims(x, axis++);
    } else {
      axis += ndim() - used;
    }
  }
  if (!gathers) return x;
  if (adjacent) return gather_at(x, picks, picked_axes[0]);
  return gather_at(moveaxis(x, picked_axes, axis_range(0, std::ssize(picks))), picks, 0);
}

Tensor take(const Tensor& x, const Tensor& indices, int64_t axis) {
  return gather_at(x, {indices}, axis);
}

Tensor take_along_axis(const Tensor& x, const Tensor& indices, int64_t axis) {
  if (indices.ndim() != x.ndim()) {
    fail(ErrorCode::invalid_argument, "take_along_axis: the ranks differ: {} and {}", x.ndim(),
         indices.ndim());
  }
  axis = axis_of("take_along_axis", x, axis);
  return operation("take_along_axis", {axis}, {x, as_index(indices)},
                   [=](GraphBuilder& b, const Values& in) {
                     return b.gather(in[0], elementwise_indices(b, b.shape(in[0]), axis, in[1]), 0);
                   });
}

Tensor index_select(const Tensor& x, int64_t axis, const Tensor& index) {
  if (index.ndim() > 1) {
    fail(ErrorCode::invalid_argument, "index_select: expected a vector of indices, found {}",
         shape_text(index));
  }
  return take(x, flatten(index), axis_of("index_select", x, axis));
}

Tensor gather(const Tensor& x, int64_t axis, const Tensor& index) {
  axis = axis_of("gather", x, axis);
  check_elementwise_index("gather", x, axis, index);
  return operation("gather", {axis}, {x, as_index(index)}, [=](GraphBuilder& b, const Values& in) {
    return b.gather(in[0], elementwise_indices(b, b.shape(in[1]), axis, in[1]), 0);
  });
}

Tensor ravel_multi_index(const Tensors& indices, const Extents& shape, std::string_view mode) {
  constexpr std::string_view name = "ravel_multi_index";
  checked_count(name, shape);
  if (indices.size() != shape.size()) {
    fail(ErrorCode::invalid_argument, "{}: expected {} indices, found {}", name, shape.size(),
         indices.size());
  }
  if (mode != "raise" && mode != "wrap" && mode != "clip")
    fail(ErrorCode::invalid_argument, "{}: the mode is raise, wrap or clip, not '{}'", name, mode);
  Tensor flat = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    Tensor index = astype(as_index(indices[axis]), DType::i64);
    if (mode == "raise") index = checked(name, index, shape[axis]);
    if (mode == "wrap") index = remainder(index, shape[axis]);
    if (mode == "clip") index = clip(index, 0, shape[axis] - 1);
    flat = axis == 0 ? index : flat * shape[axis] + index;
  }
  return flat;
}

Tensors unravel_index(const Tensor& indices, const Extents& shape) {
  constexpr std::string_view name = "unravel_index";
  int64_t stride = checked_count(name, shape);
  const Tensor flat = checked(name, astype(as_index(indices), DType::i64), stride);
  Tensors results;
  for (const int64_t extent : shape) {
    stride /= extent;
    results.push_back(remainder(floor_divide(flat, stride), extent));
  }
  return results;
}

}  // namespace turnout
