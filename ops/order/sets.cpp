#include "turnout/sets.h"

#include "ops/arrays/axes.h"
#include "ops/arrays/indexing.h"
#include "ops/arrays/padding.h"
#include "ops/arrays/selection.h"
#include "turnout/order.h"
#include "turnout/sorting.h"
#include "turnout/transforms.h"

namespace turnout {
namespace {

/// Whether each row of `sorted` differs from the one before it.
Tensor begins_run(const Tensor& sorted, bool equal_nan) {
  const Tensor earlier = roll(sorted, {1}, Extents{0});
  Tensor differs = sorted != earlier;
  if (equal_nan)
    differs = logical_and(differs, logical_not(logical_and(isnan(sorted), isnan(earlier))));
  if (sorted.ndim() > 1) differs = any(differs, Extents{1});
  return logical_or(differs, positions(differs, 0) == 0);
}

/// Of the elements of a vector, or the rows of a matrix.
Tensor order_of(const Tensor& keys) {
  if (is_certain(keys.size() == 0)) return flatten(positions(keys, 0));
  return keys.ndim() == 1 ? argsort(keys) : lexsort(flip(matrix_transpose(keys), Extents{0}));
}

Unique unique_rows(std::string_view name, const Tensor& rows, const UniqueOptions& options) {
  const Tensor keys = rows.ndim() == 1 ? rows : flatten(rows, 1);
  const Tensor order = order_of(keys);
  // Values and counts of a vector need no indices, and sorting without them is faster.
  const bool is_plain =
      rows.ndim() == 1 && !is_complex(rows.dtype()) && options.sorted && !options.last;
  const Tensor sorted = is_plain ? sort(keys) : take(keys, order);
  const Tensor begins = begins_run(sorted, options.equal_nan && rows.ndim() == 1);

  const Tensor run = cumulative_sum(begins, 0) - 1;  // of each sorted row
  const Tensor beginnings = partitioned(begins);
  const auto pick = [&](const Tensor& x, const Tensor& places) {
    return take(options.size ? never_empty(x) : x, places);
  };
  // The row that stands for each of `runs`, and how many rows it has.
  const auto describe = [&](const Tensor& runs) {
    const Tensor is_last = runs + 1 >= count_nonzero(begins);
    const Tensor begin = pick(beginnings, runs);
    const Tensor end =
        where(is_last, extent_of(rows, 0), pick(beginnings, where(is_last, 0, runs + 1)));
    return std::pair(pick(order, options.last ? end - 1 : begin), end - begin);
  };
  const auto finish = [&](const Selection& selection, const Tensor& runs,
                          const Tensor& inverse) -> Unique {
    const auto [indices, counts] = describe(runs);
    const Tensor values = is_plain ? selection.of(sorted, options.fill_value)
                                   : selection.filled(pick(rows, indices), options.fill_value);
    return {values, selection.filled(indices, -1), inverse, selection.filled(counts, 0)};
  };
  if (options.sorted) {
    const Selection selection(name, begins, {.size = options.size});
    return finish(selection, pick(run, selection.places()), moved_to(run, order));
  }
  const Tensor chosen = moved_to(describe(run).first, order);
  const Tensor flags = chosen == positions(chosen, 0);
  const Selection selection(name, flags, {.size = options.size});
  return finish(selection, pick(moved_to(run, order), selection.places()),
                take(cumulative_sum(flags, 0) - 1, chosen));
}

Unique unique_as(std::string_view name, const Tensor& x, const UniqueOptions& options) {
  require(options.fill_value.ndim() == 0, "{}: the fill value must be a scalar, found {}", name,
          options.fill_value.shape());
  if (!options.axis) {
    Unique found = unique_rows(name, flatten(x), options);
    found.inverse_indices = reshape_like(found.inverse_indices, x);
    return found;
  }
  const int64_t axis = axis_of(name, x, *options.axis);
  Unique found = unique_rows(name, moveaxis(x, axis, 0), options);
  found.values = moveaxis(found.values, 0, axis);
  return found;
}

/// The operands in one type, with their elements or their slices along `axis` as rows.
Tensors as_rows(std::string_view name, const Tensor& x, const Tensor& y,
                std::optional<int64_t> axis) {
  Tensors rows = promote({x, y});
  for (Tensor& each : rows)
    each = axis ? moveaxis(each, axis_of(name, each, *axis), 0) : flatten(each);
  const auto of_a_row = [](const Tensor& all) {
    return Integers(all.shape().begin() + 1, all.shape().end());
  };
  require(of_a_row(rows[0]) == of_a_row(rows[1]), "{}: the slices of {} and {} differ in shape",
          name, x.shape(), y.shape());
  return rows;
}

Tensor from_rows(const Tensor& rows, std::optional<int64_t> axis) {
  return axis ? moveaxis(rows, 0, *axis) : rows;
}

/// The distinct values of `x` that are in `y`, or those that are not.
Intersection sifted(std::string_view name, const Tensor& x, const Tensor& y, bool shared,
                    const SetOptions& options) {
  const Tensor rows = options.axis ? moveaxis(x, axis_of(name, x, *options.axis), 0) : flatten(x);
  const Tensor places = with_context(name, [&] { return flatten(locate(x, y, options.axis)); });
  const Tensor keys = rows.ndim() == 1 ? rows : flatten(rows, 1);
  Tensor order = order_of(keys);
  Tensor is_first = begins_run(take(keys, order), keys.ndim() == 1);
  if (!options.sorted) {
    is_first = moved_to(is_first, order);
    order = positions(order, 0);
  }
  const Tensor found = take(places, order);
  const Selection selection(name, logical_and(is_first, shared ? found >= 0 : found < 0),
                            {.size = options.size});
  return {from_rows(selection.of(take(rows, order), options.fill_value), options.axis),
          selection.of(order, -1), selection.of(found, -1)};
}

}  // namespace

Unique unique(const Tensor& x, const UniqueOptions& options) {
  return unique_as("unique", x, options);
}

Unique unique_all(const Tensor& x, const SetOptions& options) {
  return unique(x, {.equal_nan = false, .size = options.size, .fill_value = options.fill_value});
}

Tensor unique_values(const Tensor& x, const SetOptions& options) {
  return unique_all(x, options).values;
}

Intersection union_with_indices(const Tensor& x, const Tensor& y, const SetOptions& options) {
  const Tensors rows = as_rows("union1d", x, y, options.axis);
  const Unique found = unique_as("union1d", concat(rows),
                                 {.axis = 0,
                                  .sorted = options.sorted,
                                  .size = options.size,
                                  .fill_value = options.fill_value});
  const Tensor count = extent_of(rows[0], 0);
  const Tensor also =
      where(found.indices < 0, -1,
            locate(found.values, rows[1], options.axis ? std::optional<int64_t>(0) : std::nullopt));
  return {from_rows(found.values, options.axis), where(found.indices < count, found.indices, -1),
          where(found.indices < count, also, found.indices - count)};
}

Tensor union1d(const Tensor& x, const Tensor& y, const SetOptions& options) {
  return union_with_indices(x, y, options).values;
}

Intersection setdiff_with_indices(const Tensor& x, const Tensor& y, const SetOptions& options) {
  return sifted("setdiff1d", x, y, false, options);
}

Tensor setdiff1d(const Tensor& x, const Tensor& y, const SetOptions& options) {
  return setdiff_with_indices(x, y, options).values;
}

Intersection intersect1d(const Tensor& x, const Tensor& y, const SetOptions& options) {
  return sifted("intersect1d", astype(x, result_type({x, y})), y, true, options);
}

Tensor locate(const Tensor& x, const Tensor& set, std::optional<int64_t> axis) {
  if (axis && (x.ndim() != 1 || set.ndim() != 1 || axis_of("locate", x, *axis) != 0)) {
    // With the set in front, a slice is in it if its first occurrence is there.
    const Tensors rows = as_rows("locate", x, set, axis);
    const Tensor all = concat({rows[1], rows[0]});
    const Unique found = unique_rows("locate", all, {.size = all.extent(0)});
    const Tensor first =
        narrow(take(found.indices, found.inverse_indices), 0, rows[1].extent(0), rows[0].extent(0));
    return where(first < extent_of(rows[1], 0), first, -1);
  }
  if (mixes_signs(x, set)) {
    const Tensor alike = astype(x, is_signed(set.dtype()) ? DType::i64 : DType::u64);
    return where(astype(x, DType::i64) < 0, -1, locate(alike, set));
  }
  const Tensors both = promote({x, set});
  if (is_certain(set.size() == 0)) return full_like(astype(x, DType::i64), -1);
  const Tensor members = flatten(both[1]);
  const Tensor order = argsort(members);
  const Tensor sorted = take(members, order);
  const Tensor place = minimum(searchsorted(sorted, both[0]), extent_of(members, 0) - 1);
  const Tensor is_found = (place >= 0) & (take(never_empty(sorted), place) == both[0]);
  return where(is_found, take(never_empty(order), place), -1);
}

Tensor isin(const Tensor& x, const Tensor& set, bool invert, std::optional<int64_t> axis) {
  // Many integers are looked up in a table, if the set turns out to span no more than that holds.
  static constexpr int64_t span = 1 << 20;
  const auto search = [&](const Tensors& in) { return Tensors{locate(in[0], in[1], axis) >= 0}; };
  const auto offsets = [](const Tensor& numbers, const Tensor& members) {
    return astype(astype(numbers, DType::i64) - astype(min(members), DType::i64), DType::u64);
  };
  const auto look_up = [&](const Tensors& in) {
    const auto places = [&](const Tensor& numbers) {
      return astype(minimum(offsets(numbers, in[1]), span), DType::i32);
    };
    const Tensor marks =
        scatter_at(zeros({span + 1}, DType::boolean), broadcast_like(true, in[1]), {places(in[1])});
    return Tensors{take(marks, places(in[0]))};
  };
  const bool may_look_up = !axis && is_integer(x.dtype()) && is_integer(set.dtype()) &&
                           !mixes_signs(x, set) && is_certain(set.size() > 0) &&
                           is_likely(x.size() >= span / 8);
  const Tensor found =
      may_look_up ? cond(offsets(max(set), set) < span, look_up, search, {x, flatten(set)})[0]
                  : search({x, set})[0];
  return invert ? logical_not(found) : found;
}

}  // namespace turnout
