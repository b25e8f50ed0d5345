#include <algorithm>

#include "api/promotion.h"

namespace turnout {
namespace {

using lazy::operation;

Tensor as_index(const Tensor& indices) {
  if (!is_integer(indices.dtype()))
    fail(ErrorCode::invalid_argument, "expected integer indices, found {}", indices.dtype());
  if (indices.dtype() == DType::u64)
    return astype(minimum(indices, INT64_MAX), DType::i64);  // none may turn negative
  return is_signed(indices.dtype()) ? indices : astype(indices, DType::i64);
}

Tensor gather(const Tensor& x, const Tensors& indices, int64_t axis) {
  Tensors operands = {x};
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
  return axis == 0 && x.state()->level == 0 && x.shape()[0] >= many_rows;
}

Tensor sliced(const Tensor& x, int64_t axis, const Slice& slice) {
  if (slice.step == 0) fail(ErrorCode::invalid_argument, "the step of a slice must not be 0");
  if (!slice.start && !slice.stop && slice.step == 1) return x;
  const auto [start, count] = resolve(slice, x.shape()[axis]);
  if (is_row_lookup(x, axis) && slice.step == 1 && 2 * count.value() <= x.shape()[0]) {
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
  const int64_t extent = x.shape()[axis];
  if (index < -extent || index >= extent)
    fail(ErrorCode::out_of_range, "index {} is out of range for size {}", index, extent);
  if (is_row_lookup(x, axis)) return take(x, index);
  return operation("index", {axis, index}, {x}, [=](GraphBuilder& b, const Values& in) {
    return b.squeeze(b.slice(in[0], axis, index < 0 ? b.shape(in[0])[axis] + index : index, 1),
                     {axis});
  });
}

template <typename Kind>
int64_t count_of(const std::vector<Index>& indices) {
  return std::ranges::count_if(
      indices, [](const Index& index) { return std::holds_alternative<Kind>(index); });
}

}  // namespace

Tensor Tensor::operator[](int64_t index) const { return (*this)[std::vector<Index>{index}]; }

Tensor Tensor::operator[](const std::vector<Index>& indices) const {
  const int64_t used =
      std::ssize(indices) - count_of<NewAxis>(indices) - count_of<Ellipsis>(indices);
  if (used > ndim() || count_of<Ellipsis>(indices) > 1) {
    fail(ErrorCode::out_of_range, "too many indices for rank {}", ndim());
  }
  // Beside a tensor, an integer is one more index of the same gather.
  const bool gathers = count_of<Tensor>(indices) > 0;
  Tensor x = *this;
  Tensors picks;
  int64_t axis = 0;
  int64_t picks_end = 0;
  for (const Index& index : indices) {
    const auto* number = std::get_if<int64_t>(&index);
    if (std::holds_alternative<Tensor>(index) || (gathers && number)) {
      if (!picks.empty() && picks_end != axis)
        fail(ErrorCode::unsupported, "tensor indices must stand next to each other");
      picks.push_back(number ? Tensor(*number) : std::get<Tensor>(index));
      picks_end = ++axis;
    } else if (number) {
      x = picked(x, axis, *number);
    } else if (const auto* slice = std::get_if<Slice>(&index)) {
      x = sliced(x, axis++, *slice);
    } else if (std::holds_alternative<NewAxis>(index)) {
      x = expand_dims(x, axis++);
    } else {
      axis += ndim() - used;
    }
  }
  return gathers ? gather(x, picks, picks_end - std::ssize(picks)) : x;
}

Tensor take(const Tensor& x, const Tensor& indices, int64_t axis) {
  return gather(x, {indices}, axis);
}

Tensor take_along_axis(const Tensor& x, const Tensor& indices, int64_t axis) {
  if (indices.ndim() != x.ndim()) {
    fail(ErrorCode::invalid_argument, "take_along_axis: the ranks differ: {} and {}", x.ndim(),
         indices.ndim());
  }
  return operation("take_along_axis", {axis}, {x, as_index(indices)},
                   [=](GraphBuilder& b, const Values& in) {
                     const Shape shape = b.shape(in[0]);
                     Values all;
                     for (std::size_t i = 0; i < shape.size(); ++i) {
                       Shape line(shape.size(), 1);
                       line[i] = shape[i];
                       all.push_back(b.reshape(b.iota(shape[i]), line));
                     }
                     all[normalize_axis(axis, std::ssize(shape))] = in[1];
                     return b.gather(in[0], all, 0);
                   });
}

Tensor index_add(const Tensor& x, const Tensor& indices, const Tensor& updates, int64_t axis) {
  Tensors operands = promote({x, updates});
  operands.push_back(as_index(indices));
  return operation("index_add", {axis}, operands, [=](GraphBuilder& b, const Values& in) {
    return b.scatter(in[0], in[1], {in[2]}, axis, Op::add);
  });
}

}  // namespace turnout
