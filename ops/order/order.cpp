#include "turnout/order.h"

#include <bit>

#include "lazy/building.h"
#include "ops/arrays/axes.h"
#include "ops/arrays/indexing.h"
#include "ops/arrays/padding.h"
#include "ops/order/ordinals.h"
#include "ops/reductions/reductions.h"
#include "turnout/sorting.h"
#include "turnout/transforms.h"

namespace turnout {
namespace {

/// Sorts `order` by one more key, which then counts most.
Tensor refined(const Tensor& order, const Tensor& key, int64_t axis, bool descending = false) {
  return take_along_axis(order, argsort(take_along_axis(key, order, axis), axis, descending), axis);
}

/// The last key counts most.
Tensor order_by(const Tensors& keys, const std::vector<bool>& descending, int64_t axis) {
  Tensor order = argsort(keys[0], axis, descending[0]);
  for (std::size_t i = 1; i < keys.size(); ++i)
    order = refined(order, keys[i], axis, descending[i]);
  return order;
}

/// Whether `x` sorts before `y`.
Tensor precedes(const Tensor& x, const Tensor& y) {
  if (is_float(x.dtype())) return logical_or(x < y, logical_and(isnan(y), logical_not(isnan(x))));
  if (!is_complex(x.dtype())) return x < y;
  const auto nans = [](const Tensor& z) {
    return 2 * astype(isnan(real(z)), DType::i32) + astype(isnan(imag(z)), DType::i32);
  };
  const Tensor by_parts =
      logical_or(real(x) < real(y), logical_and(logical_not(real(y) < real(x)), imag(x) < imag(y)));
  return where(nans(x) == nans(y), by_parts, nans(x) < nans(y));
}

/// The first `k` positions of the order along the last axis.
Tensor leading_places(const Tensor& x, const Integer& k, bool largest) {
  constexpr int64_t most_selected = 5;  // beyond that, a reduction for each costs more than sorting
  if (!is_real(x.dtype()) || byte_width(x.dtype()) == 8 || !k.is_constant() || k == 0 ||
      k > most_selected)
    return sliced(argsort(x, -1, largest), -1, {.stop = k});
  const int64_t count = k;
  return lazy::composite("topk", {count, largest}, {x}, [=](const Tensors& in) {
    const Tensor tags = tagged(largest ? ~ordinals(in[0]) : ordinals(in[0]));
    Tensors found = {reduce(Op::minimum, tags, {-1}, true)};
    while (std::ssize(found) < count)
      found.push_back(reduce(Op::minimum, where(tags > found.back(), tags, INT64_MAX), {-1}, true));
    return position_of_tag(concat(found, -1));
  });
}

/// The places of the `k` extremes along the last axis. They lie in the `k` blocks with the best
/// extremes, or after the last whole block, so a long axis is never sorted.
Tensor best_places(const Tensor& x, const Integer& k, bool largest) {
  // Both the extremes and the chosen blocks must be far fewer than the row.
  int64_t block = 32;
  while (block >= 8 && !is_likely(x.extent(-1) >= max(k, 8) * (4 * block))) block /= 2;
  const int64_t last = x.ndim() - 1;
  if (is_complex(x.dtype()) || is_certain(either(x.size() == 0, k <= 1)) || block < 8)
    return leading_places(x, k, largest);
  const Tensor blocks = whole_blocks(x, block);
  const Tensor extremes = largest ? max(blocks, Extents{-1}) : nanmin(blocks, Extents{-1});
  // In ascending order, so that equal elements keep theirs.
  const Tensor chosen =
      expand_dims(sort(best_places(extremes, min(k, extremes.extent(-1)), largest)), -1);
  const Tensor within = merge_axes(chosen * block + positions(blocks, -1), last, 2);
  const Tensor candidates = with_rest_of_row(within, x, block);
  return take_along_axis(candidates, leading_places(take_along_axis(x, candidates), k, largest));
}

Tensor middle(std::string_view name, const Tensor& x, const Axes& axes, bool keepdims,
              bool omit_nan) {
  const Extents reduced = axes_of(name, x, axes);
  const int64_t count = std::ssize(reduced);
  const int64_t last = x.ndim() - count;
  const Tensor lines = merge_axes(moveaxis(x, reduced, axis_range(last, x.ndim())), last, count);
  const DType dtype = as_float(x.dtype());

  Tensor result = mean(lines, Extents{last});  // NaN, if there is nothing to sort
  if (!is_certain(lines.size() == 0)) {
    const Tensor sorted = never_empty(sort(lines), last);
    const Tensor numbers = count_nonzero(logical_not(isnan(lines)), Extents{last}, true);
    const auto at_half = [&](const Tensor& twice) {
      const Tensor found = take_along_axis(sorted, bitwise_right_shift(maximum(twice, 0), 1));
      return astype(found, compute_type(dtype));
    };
    const Tensor low = at_half(numbers - 1);
    const Tensor high = at_half(numbers);
    const Tensor halfway = where(isfinite(low + high), (low + high) / 2, low / 2 + high / 2);
    result = where(bitwise_and(numbers, 1), low, halfway);
    if (!omit_nan) result = where(numbers < extent_of(lines, last), NAN, result);
    if (!is_certain(lines.extent(last) > 0)) result = where(numbers == 0, NAN, result);
    result = astype(squeeze(result, {last}), dtype);
  }
  if (keepdims) {
    for (const int64_t axis : reduced) result = expand_dims(result, axis);
  }
  return result;
}

}  // namespace

Ordered topk(const Tensor& x, const Integer& k, int64_t axis, bool largest) {
  axis = axis_of("topk", x, axis);
  require(both(k >= 0, k <= x.shape()[axis]), "topk: cannot take {} of {} elements", k,
          x.shape()[axis]);
  const Tensor indices = moveaxis(best_places(moveaxis(x, axis, -1), k, largest), -1, axis);
  return {take_along_axis(x, indices, axis), indices};
}

Ordered sort_by_magnitude(const Tensor& x, int64_t axis, bool descending) {
  axis = axis_of("sort_by_magnitude", x, axis);
  Tensors keys = {x};
  if (is_complex(x.dtype())) {
    // An imaginary part of -0 would put a negative number at -pi.
    keys = {atan2(where(imag(x) == 0, 0, imag(x)), where(x == 0, 0, real(x))), abs(x)};
  } else if (is_signed(x.dtype())) {
    keys = {x < 0, astype(abs(astype(x, DType::i64)), DType::u64)};  // which holds the lowest too
  } else if (is_float(x.dtype())) {
    keys = {x < 0, abs(x)};
  }
  const Tensor indices = order_by(keys, std::vector(keys.size(), descending), axis);
  return {take_along_axis(x, indices, axis), indices};
}

Ordered sort_rows(const Tensor& x, const Axes& columns, const std::vector<bool>& descending) {
  require(x.ndim() == 2, "sort_rows: expected a matrix, found {}", x.shape());
  if (!columns && descending == std::vector{false} && !is_certain(x.shape()[1] == 0)) {
    const Tensor indices = lexsort(flip(matrix_transpose(x), Extents{0}));
    return {take(x, indices), indices};
  }
  const Extents chosen = columns ? *columns : axis_range(0, x.shape()[1]);
  require(descending.size() == 1 || descending.size() == chosen.size(),
          "sort_rows: {} directions do not suit {} columns", descending.size(), chosen.size());
  Tensor indices = flatten(positions(x, 0));
  if (!chosen.empty()) {
    Tensors keys;
    std::vector<bool> directions;
    for (std::size_t i = chosen.size(); i-- > 0;) {
      keys.push_back(with_context("sort_rows", [&] { return picked(x, 1, chosen[i]); }));
      directions.push_back(descending[i % descending.size()]);
    }
    indices = order_by(keys, directions, 0);
  }
  return {take(x, indices), indices};
}

Tensor lexsort(const Tensors& keys, int64_t axis) {
  if (keys.empty()) fail(ErrorCode::invalid_argument, "lexsort: there is no key");
  for (const Tensor& key : keys) {
    require(key.shape() == keys[0].shape(), "lexsort: the keys' shapes differ: {} and {}",
            keys[0].shape(), key.shape());
  }
  return order_by(keys, std::vector(keys.size(), false), axis_of("lexsort", keys[0], axis));
}

Tensor lexsort(const Tensor& keys, int64_t axis) {
  require(keys.ndim() < 2 ? Truth(false) : keys.shape()[0] > 0,
          "lexsort: expected keys along the first axis, found {}", keys.shape());
  constexpr int64_t few = 4;
  if (keys.shape()[0].is_constant() && keys.shape()[0] <= few) return lexsort(unstack(keys), axis);
  // A loop compiles one sort for any number of keys.
  const Tensor first = picked(keys, 0, 0);
  axis = axis_of("lexsort", first, axis);
  const auto step = [&](const Tensors& order, const Tensors& key) -> Scanned {
    return {{refined(order[0], key[0], axis)}};
  };
  return scan(step, {broadcast_like(positions(first, axis), first)}, {keys}).carry[0];
}

Tensor median(const Tensor& x, const Axes& axes, bool keepdims) {
  return middle("median", x, axes, keepdims, false);
}

Tensor nanmedian(const Tensor& x, const Axes& axes, bool keepdims) {
  return middle("nanmedian", x, axes, keepdims, true);
}

Tensor searchsorted(const Tensor& sorted, const Tensor& values, std::string_view side,
                    const std::optional<Tensor>& sorter) {
  require(sorted.ndim() == 1, "searchsorted: expected a sorted vector, found {}", sorted.shape());
  require(side == "left" || side == "right", "searchsorted: the side is left or right, not '{}'",
          side);
  if (sorter) {
    require(both(sorter->shape() == sorted.shape(), is_integer(sorter->dtype())),
            "searchsorted: expected a sorter of {} integers, found {}{}", sorted.size(),
            sorter->dtype(), sorter->shape());
  }
  if (mixes_signs(sorted, values)) {
    const bool is_above = is_signed(sorted.dtype());  // a value that the other type cannot hold
    const Tensor alike = astype(values, is_above ? DType::i64 : DType::u64);
    return where(astype(values, DType::i64) < 0, is_above ? extent_of(sorted, 0) : Tensor(0),
                 searchsorted(sorted, alike, side, sorter));
  }
  const Tensors operands = promote({sorter ? take(sorted, *sorter) : sorted, values});
  // The last element that goes before each value is found by halving.
  constexpr int64_t longest = (int64_t{1} << 40) - 1;
  require(sorted.size() <= longest, "searchsorted: cannot search {} elements", sorted.size());
  const int bits =
      std::bit_width(static_cast<uint64_t>(std::min(sorted.size().bounds().high, longest)));
  const bool is_left = side == "left";
  return lazy::composite("searchsorted", {bits, is_left}, operands, [=](const Tensors& in) {
    const Tensor elements = never_empty(in[0]);
    const DType narrowest = bits < 31 ? DType::i32 : DType::i64;
    const Tensor last = astype(in[0].size() - 1, narrowest);
    Tensor found = broadcast_like(astype(-1, narrowest), in[1]);
    // Halving a power of two meets only one bank of the cache, so a known length is better.
    const int64_t most = std::min(in[0].size().bounds().high, (int64_t{1} << bits) - 1);
    for (int64_t rest = most; rest > 0; rest /= 2) {
      // The maximum changes nothing, but shows the kernel that the index needs no check.
      const Tensor tried = minimum(maximum(found + ((rest + 1) / 2), 0), last);
      const Tensor element = take(elements, tried);
      found = is_left ? where(precedes(element, in[1]), tried, found)
                      : where(precedes(in[1], element), found, tried);
    }
    return astype(found, DType::i64) + 1;
  });
}

}  // namespace turnout
