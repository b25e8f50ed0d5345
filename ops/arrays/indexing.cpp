#include "ops/arrays/indexing.h"

#include <algorithm>

namespace turnout {
namespace {

using lazy::operation;

/// No array is this long, and sums of smaller numbers do not overflow.
constexpr int64_t endless = int64_t{1} << 61;

/// 1 where `position` counts from the end, and else 0.
Size counts_back(const Size& position) { return -min(max(position, -1), 0); }

/// A position that may count from the end of `extent`, held within `low` and `high`.
Size clamped(const Size& position, const Size& extent, const Size& low, const Size& high) {
  if (position.bounds().low >= 0) return min(position, high);
  const Size wrapped = max(position + extent * counts_back(position), low);
  return position.bounds().high < 0 ? wrapped : min(wrapped, high);
}

/// Python's rules: the first element, and how many there are.
std::pair<Size, Size> resolve(const Slice& slice, const Size& extent) {
  const Size down = 1 - is_positive(slice.step);
  const Size low = -down;
  Size high = extent - down;
  const auto end = [&](const std::optional<Integer>& position, const Size& is_high) {
    if (!position) return low + is_high * extent;
    if (position->bounds().low >= endless) return high;
    return position->bounds().high <= -endless ? low : clamped(*position, extent, low, high);
  };
  const Size start = end(slice.start, down);
  const Size stop = end(slice.stop, 1 - down);
  const Size count = ceil_divide(stop - start, slice.step);
  return {start, down == 0 && provably_at_most(start, stop) ? count : max(count, 0)};
}

void check_position(const Integer& index, const Integer& extent) {
  require(both(index >= -extent, index < extent), ErrorCode::out_of_range,
          "index {} is out of range for size {}", index, extent);
}

template <typename Kind>
int64_t count_of(const std::vector<Index>& indices) {
  return std::ranges::count_if(
      indices, [](const Index& index) { return std::holds_alternative<Kind>(index); });
}

std::optional<Integer> integer_in(const Index& index) {
  if (const auto* number = std::get_if<int64_t>(&index)) return *number;
  const auto* integer = std::get_if<Integer>(&index);
  return integer ? std::optional(*integer) : std::nullopt;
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
  for (int64_t i = 0; i < mask.ndim(); ++i) {
    require(either(mask.shape()[i] == x.shape()[axis + i], mask.shape()[i] == 0),
            ErrorCode::out_of_range, "a mask of {} does not suit {} at axis {}", mask.shape(),
            x.shape(), axis);
  }
  return with_context("indexing by a mask", [&] { return nonzero(mask); });
}

/// `index`, which is an error when the plan runs unless it lies in [0, `limit`).
Tensor checked(std::string_view name, const Tensor& index, const Integer& limit) {
  // A negative index would count from the end, so it is moved out of range.
  const Tensors operands = {count_to(limit), where(index < 0, INT64_MIN, index)};
  return operation(name, {}, operands,
                   [](GraphBuilder& b, const Values& in) { return b.gather(in[0], {in[1]}, 0); });
}

/// The number of elements of a `shape` that indices point into.
Integer checked_count(std::string_view name, const Integers& shape) {
  Truth is_positive = !shape.empty();
  for (const Integer& size : shape) is_positive = both(is_positive, size > 0);
  require(is_positive, "{}: expected positive sizes, found {}", name, shape);
  return with_context(name, [&] { return shape.product(); });
}

}  // namespace

Tensor as_index(const Tensor& indices) {
  require(is_integer(indices.dtype()), "expected integer indices, found {}", indices.dtype());
  if (indices.dtype() == DType::u64)
    return astype(minimum(indices, INT64_MAX), DType::i64);  // none may turn negative
  return is_signed(indices.dtype()) ? indices : astype(indices, DType::i64);
}

Tensor narrow(const Tensor& x, int64_t axis, const Integer& start, const Integer& count) {
  return operation("narrow", {axis}, {x}, {start, count},
                   [=](GraphBuilder& b, const Values& in, lazy::Sizes range) {
                     const bool is_whole =
                         range[0] == 0 &&
                         range[1] == b.shape(in[0])[normalize_axis(axis, b.rank(in[0]))];
                     return is_whole ? in[0] : b.slice(in[0], axis, range[0], range[1]);
                   });
}

Tensor sliced(const Tensor& x, int64_t axis, const Slice& slice) {
  require(slice.step != 0, "the step of a slice must not be 0");
  const bool is_dense = is_certain(slice.step == 1);
  if (!slice.start && !slice.stop && is_dense) return x;
  const Integer& extent = x.extent(axis);
  // A window that moves keeps its length, which its two ends would not show.
  if (is_dense && slice.start && slice.stop && extent.is_constant() &&
      is_certain(both(*slice.start >= 0, both(*slice.stop >= 0, *slice.stop < endless)))) {
    const auto [start, count] = resolve(slice, extent);
    return narrow(x, axis, start, count);
  }
  // A longer step picks the same elements, and would overflow a stride.
  const Interval steps = slice.step.bounds();
  const bool is_short = steps.low >= -INT32_MAX && steps.high <= INT32_MAX;
  const Size step = is_short ? slice.step : Integer(min(max(slice.step, -extent - 1), extent + 1));
  const auto given = [](const std::optional<Integer>& end) -> Size {
    if (!end) return 0;
    return end->is_constant() ? Size(std::clamp(end->value(), -endless, endless)) : Size(*end);
  };
  // A kernel needs the direction of a step as a constant, so a fixed one belongs to the recipe.
  const int64_t fixed_step = step.is_constant() ? step.value() : 0;
  const bool has_start = slice.start.has_value();
  const bool has_stop = slice.stop.has_value();
  return operation("slice", {axis, has_start, has_stop, fixed_step}, {x},
                   {given(slice.start), given(slice.stop), step - fixed_step},
                   [=](GraphBuilder& b, const Values& in, lazy::Sizes numbers) {
                     Slice own{.step = numbers[2] + fixed_step};
                     if (has_start) own.start = numbers[0];
                     if (has_stop) own.stop = numbers[1];
                     const Size whole = b.shape(in[0])[normalize_axis(axis, b.rank(in[0]))];
                     const auto [start, count] = resolve(own, whole);
                     return start == 0 && count == whole && fixed_step == 1
                                ? in[0]
                                : b.slice(in[0], axis, start, count, own.step);
                   });
}

Tensor picked(const Tensor& x, int64_t axis, const Integer& index) {
  check_position(index, x.extent(axis));
  return operation(
      "index", {axis}, {x}, {index}, [=](GraphBuilder& b, const Values& in, lazy::Sizes at) {
        const Size extent = b.shape(in[0])[normalize_axis(axis, b.rank(in[0]))];
        return b.squeeze(b.slice(in[0], axis, at[0] + extent * counts_back(at[0]), 1), {axis});
      });
}

Tensor gather_at(const Tensor& x, const Tensors& indices, int64_t axis) {
  // Blocks are decoded where they are read, so this expands only what is picked.
  Tensors operands = {is_quantized(x.dtype()) ? astype(x, DType::f32) : x};
  for (const Tensor& index : indices) operands.push_back(as_index(index));
  return operation("take", {axis}, operands, [=](GraphBuilder& b, const Values& in) {
    return b.gather(in[0], {in.begin() + 1, in.end()}, axis);
  });
}

Tensors indices_along(const Tensor& chosen, int64_t axis) {
  Tensors indices;
  for (int64_t i = 0; i < chosen.ndim(); ++i)
    indices.push_back(i == normalize_axis(axis, chosen.ndim()) ? chosen : positions(chosen, i));
  return indices;
}

void check_elementwise_index(std::string_view name, const Tensor& x, int64_t axis,
                             const Tensor& index) {
  Truth fits = index.ndim() == x.ndim();
  for (int64_t i = 0; i < std::min(x.ndim(), index.ndim()); ++i) {
    if (i != axis) fits = both(fits, index.shape()[i] <= x.shape()[i]);
  }
  require(fits, "{}: an index of {} does not suit {} on axis {}", name, index.shape(), x.shape(),
          axis);
}

Tensor Tensor::operator[](const Integer& index) const { return (*this)[std::vector<Index>{index}]; }

Tensor Tensor::operator[](int64_t index) const { return (*this)[std::vector<Index>{index}]; }

Tensor Tensor::operator[](const std::vector<Index>& indices) const {
  int64_t used = 0;
  for (const Index& index : indices) used += axes_used_by(index);
  require(used <= ndim() && count_of<Ellipsis>(indices) <= 1, ErrorCode::out_of_range,
          "too many indices for rank {}", ndim());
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
    } else if (const std::optional<Integer> number = integer_in(index)) {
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
  require(indices.ndim() == x.ndim(), "take_along_axis: the ranks differ: {} and {}", x.ndim(),
          indices.ndim());
  axis = axis_of("take_along_axis", x, axis);
  return operation("take_along_axis", {axis}, {x, as_index(indices)},
                   [=](GraphBuilder& b, const Values& in) {
                     Values all;
                     for (int64_t i = 0; i < b.rank(in[0]); ++i)
                       all.push_back(i == axis ? in[1] : positions(b, b.shape(in[0]), i));
                     return b.gather(in[0], all, 0);
                   });
}

Tensor index_select(const Tensor& x, int64_t axis, const Tensor& index) {
  require(index.ndim() <= 1, "index_select: expected a vector of indices, found {}", index.shape());
  return take(x, flatten(index), axis_of("index_select", x, axis));
}

Tensor gather(const Tensor& x, int64_t axis, const Tensor& index) {
  axis = axis_of("gather", x, axis);
  check_elementwise_index("gather", x, axis, index);
  return gather_at(x, indices_along(index, axis));
}

Tensor ravel_multi_index(const Tensors& indices, const Integers& shape, std::string_view mode) {
  constexpr std::string_view name = "ravel_multi_index";
  checked_count(name, shape);
  require(indices.size() == shape.size(), "{}: expected {} indices, found {}", name, shape.size(),
          indices.size());
  require(mode == "raise" || mode == "wrap" || mode == "clip",
          "{}: the mode is raise, wrap or clip, not '{}'", name, mode);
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

Tensors unravel_index(const Tensor& indices, const Integers& shape) {
  constexpr std::string_view name = "unravel_index";
  Integer stride = checked_count(name, shape);
  const Tensor flat = checked(name, astype(as_index(indices), DType::i64), stride);
  Tensors results;
  for (const Integer& extent : shape) {
    stride = stride / extent;
    results.push_back(remainder(floor_divide(flat, stride), extent));
  }
  return results;
}

}  // namespace turnout
