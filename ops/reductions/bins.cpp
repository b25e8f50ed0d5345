// Reductions into bins that the data chooses.
#include "lazy/building.h"
#include "ops/arrays/indexing.h"
#include "ops/elementwise/checks.h"
#include "ops/reductions/reductions.h"
#include "turnout/order.h"
#include "turnout/statistics.h"

namespace turnout {
namespace {

Tensor as_bins(std::string_view name, const Tensor& ids) {
  require(is_integer(ids.dtype()) || ids.dtype() == DType::boolean,
          "{}: expected integers, found {}", name, ids.dtype());
  return astype(ids, DType::i64);
}

Tensor by_segment(std::string_view name, Op combine, const Tensor& data, const Tensor& ids,
                  const std::optional<Integer>& given) {
  const Tensor bins = as_bins(name, ids);
  require(ids.ndim() > data.ndim()
              ? Truth(false)
              : ids.shape() == Integers(data.shape().begin(), data.shape().begin() + ids.ndim()),
          "{}: ids of {} do not suit data of {}", name, ids.shape(), data.shape());
  const Integer count = given ? *given : count_of_bins(name, bins, "num_segments");
  require(count >= 0, "{}: there cannot be {} bins", name, count);
  const Tensor terms = combine == Op::add ? widened(data) : data;
  Integers shape(data.shape().begin() + ids.ndim(), data.shape().end());
  shape.insert(shape.begin(), count + 1);  // the last row takes what is out of range
  const Tensor start = broadcast_to(Tensor(identity_of(combine, terms.dtype())), shape);
  const lazy::IndicesInRange in_range(true);
  return narrow(
      scatter_at(start, terms, {where((bins >= 0) & (bins < count), bins, count)}, 0, combine), 0,
      0, count);
}

Histogram counted(const Tensor& x, const Tensor& edges, const HistogramOptions& options) {
  require(options.weights.value_or(x).shape() == x.shape(),
          "histogram: expected a weight for each element of {}, found {}", x.shape(),
          options.weights.value_or(x).shape());
  const Tensor values = flatten(x);
  const Integer count = edges.size() - 1;
  const Tensor bins =
      where(values == picked(edges, 0, -1), count, searchsorted(edges, values, "right")) - 1;
  const Tensor terms =
      options.weights ? flatten(*options.weights) : broadcast_like(astype(1, DType::i64), values);
  const Tensor counts = segment_sum(options.density ? widen(terms) : terms, bins, count);
  if (!options.density) return {counts, edges};
  const DType dtype = as_float(result_type({edges, options.weights.value_or(edges)}));
  const Tensor wide = astype(counts, compute_type(dtype));
  return {astype(wide / diff(astype(edges, wide.dtype())) / sum(wide), dtype), edges};
}

}  // namespace

Integer count_of_bins(std::string_view name, const Tensor& bins, std::string_view argument) {
  const std::optional<Integer> count =
      lazy::read_count(maximum(reduce(Op::maximum, flatten(bins), {0}), -1) + 1);
  if (!count) {
    fail(ErrorCode::invalid_argument,
         "{}: the size of the result depends on a tensor that has no value to read inside a "
         "transform; pass {}",
         name, argument);
  }
  return *count;
}

Tensor segment_sum(const Tensor& data, const Tensor& segment_ids,
                   const std::optional<Integer>& num_segments) {
  return by_segment("segment_sum", Op::add, data, segment_ids, num_segments);
}

Tensor segment_min(const Tensor& data, const Tensor& segment_ids,
                   const std::optional<Integer>& num_segments) {
  return by_segment("segment_min", Op::minimum, data, segment_ids, num_segments);
}

Tensor segment_max(const Tensor& data, const Tensor& segment_ids,
                   const std::optional<Integer>& num_segments) {
  return by_segment("segment_max", Op::maximum, data, segment_ids, num_segments);
}

Tensor bincount(const Tensor& x, const std::optional<Tensor>& weights, const Integer& minlength,
                const std::optional<Integer>& length) {
  constexpr std::string_view name = "bincount";
  require(x.ndim() == 1 ? weights.value_or(x).shape() == x.shape() : Truth(false),
          "{}: expected a vector, with a weight for each element, found {} and {}", name, x.shape(),
          weights.value_or(x).shape());
  require(minlength >= 0, "{}: minlength is negative: {}", name, minlength);
  const Tensor bins = as_bins(name, x);
  const Integer count =
      length ? *length : Integer(max(count_of_bins(name, bins, "length"), minlength));
  return by_segment(name, Op::add, weights.value_or(broadcast_like(astype(1, DType::i64), x)),
                    unless_any(bins < 0, bins, "bincount: an element is negative"), count);
}

Histogram histogram(const Tensor& x, const Integer& bins, const HistogramOptions& options) {
  require(bins > 0, "histogram: there cannot be {} bins", bins);
  const Tensor values = flatten(to_faithful_float(x));
  const auto end = [&](const Tensor& given) { return reshape(astype(given, values.dtype()), {}); };
  const Tensor is_empty = values.size() == 0;
  Tensor low = options.range ? end(options.range->first)
                             : where(is_empty, 0, reduce(Op::minimum, values, {0}));
  Tensor high = options.range ? end(options.range->second)
                              : where(is_empty, 1, reduce(Op::maximum, values, {0}));
  const Tensor margin = astype(low == high, values.dtype()) * 0.5;
  low = unless_any(!(isfinite(low) & isfinite(high) & (low <= high)), low - margin,
                   "histogram: the range must be finite, and must ascend");
  high = high + margin;
  const Tensor steps = count_to(bins + 1);
  return counted(
      x, where(steps == bins, high, astype(steps, low.dtype()) * ((high - low) / bins) + low),
      options);
}

Histogram histogram(const Tensor& x, const Tensor& edges, const HistogramOptions& options) {
  require(edges.ndim() == 1 ? edges.size() > 1 : Truth(false),
          "histogram: expected a vector of two or more edges, found {}", edges.shape());
  const Tensor ascends = sliced(edges, 0, {.stop = -1}) <= sliced(edges, 0, {.start = 1});
  return counted(x, unless_any(!ascends, edges, "histogram: the edges must ascend"), options);
}

}  // namespace turnout
