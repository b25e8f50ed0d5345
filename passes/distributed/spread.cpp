#include "passes/distributed/spread.h"

#include <cmath>

#include "passes/distributed/collectives.h"

namespace turnout {
namespace {

/// Whether a value goes from one to the other without becoming whole on the way.
bool is_direct(const Spread& from, const Spread& to) {
  return to.is_split() && (from.is_split() ? from.axis != to.axis : from.combine == Op::add);
}

Value first_along(GraphBuilder& b, Value x, int64_t axis, const Size& count) {
  return b.shape(x)[axis] == count ? x : b.slice(x, axis, 0, count);
}

}  // namespace

int64_t even_chunk(int64_t length, int64_t ranks, int64_t multiple) {
  return round_up(max(ceil_divide(length, ranks), 1), multiple).value();
}

Share share_of(const Shape& shape, const Spread& spread, const Ranks& job) {
  return {shape[spread.axis].value(), spread.chunk, job.rank};
}

TensorType local_type(TensorType type, const Spread& spread, const Ranks& job) {
  if (spread.is_split()) type.shape[spread.axis] = share_of(type.shape, spread, job).count;
  return type;
}

/// A pass around a ring moves all but a rank's own part, and a tree takes log2(n) messages in a
/// row.
double conversion_seconds(const TensorType& type, const Spread& from, const Spread& to,
                          const Ranks& job) {
  if (from == to) return 0;
  if (is_quantized(type.dtype)) return INFINITY;  // blocks cannot be laid out anew
  if (from.is_whole()) return 0;
  const auto ranks = static_cast<double>(std::max<int64_t>(job.ranks, 2));
  const double latency = job.latency_seconds * std::ceil(std::log2(ranks));
  const double pass =
      static_cast<double>(typical_value(type.bytes())) * (ranks - 1) / ranks / job.bytes_per_second;
  if (from.is_partial()) return latency + (is_direct(from, to) ? pass : 2 * pass);
  return is_direct(from, to) ? (2 * latency) + (pass / ranks) : latency + pass;
}

Value convert(GraphBuilder& b, Value local, const TensorType& type, const Spread& from,
              const Spread& to, const Ranks& job) {
  if (from == to) return local;
  // Every rank reads the value, since the order of the collectives follows from what feeds what.
  if (from.is_whole() && to.is_partial()) {
    return b.widen(b.apply(Op::select, {b.scalar(DType::boolean, job.rank == 0 ? 1 : 0), local,
                                        b.scalar(type.dtype, 0)}));
  }
  if (from.is_whole()) {
    const auto [start, count] = share_of(type.shape, to, job);
    return count == type.shape[to.axis] ? local : b.slice(local, to.axis, start, count);
  }
  if (!to.is_whole() && !is_direct(from, to))
    return convert(b, convert(b, local, type, from, {}, job), type, {}, to, job);

  // The ranks send equal amounts, so short parts are padded.
  Value x = from.is_split() ? padded_to(b, local, from.axis, from.chunk) : local;
  if (to.is_split()) x = padded_to(b, x, to.axis, to.chunk * job.ranks);
  const auto exchange = [&](std::string_view action) {
    return Exchange(b,
                    {.ranks = job.ranks,
                     .rank = job.rank,
                     .magnitude = magnitude_of(typical_value(type.bytes()))},
                    fmt::format("a sharded tensor's {}", action), x);
  };
  if (from.is_partial()) {
    x = b.narrow(to.is_whole() ? exchange("all_reduce").all_reduce(x, from.combine)
                               : exchange("reduce_scatter").reduce_scatter(x, to.axis),
                 type.dtype);
  } else {
    x = to.is_whole() ? exchange("all_gather").all_gather(x, from.axis)
                      : exchange("all_to_all").all_to_all(x, to.axis, from.axis);
    x = first_along(b, x, from.axis, type.shape[from.axis]);
  }
  return to.is_split() ? first_along(b, x, to.axis, share_of(type.shape, to, job).count) : x;
}

}  // namespace turnout
