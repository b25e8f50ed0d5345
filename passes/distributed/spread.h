// How a value lies over the ranks, and what it takes to change that.
#pragma once

#include "ir/builder.h"
#include "ir/collectives.h"

namespace turnout {

struct Spread {
  enum class Kind : std::uint8_t {
    whole,    // each rank has all of it
    split,    // each has `chunk` elements along `axis`, until they run out
    partial,  // it is the `combine` of what the ranks have. They keep a half type in f32
  };

  static Spread along(int64_t axis, int64_t chunk) { return {Kind::split, axis, chunk}; }
  static Spread terms_of(Op combine) { return {.kind = Kind::partial, .combine = combine}; }

  bool is_whole() const { return kind == Kind::whole; }
  bool is_split() const { return kind == Kind::split; }
  bool is_partial() const { return kind == Kind::partial; }
  auto operator<=>(const Spread&) const = default;

  Kind kind = Kind::whole;
  int64_t axis = 0, chunk = 0;
  Op combine = Op::add;
};
using Spreads = std::vector<Spread>;

/// The chunk that cuts `length` as evenly as a `multiple` allows.
int64_t even_chunk(int64_t length, int64_t ranks, int64_t multiple = 1);
/// This rank's share of a value of `shape` that is split.
Share share_of(const Shape& shape, const Spread& spread, const Ranks& job);
/// The type of what this rank has of a value that is whole or split.
TensorType local_type(TensorType type, const Spread& spread, const Ranks& job);

/// The predicted seconds of `convert`. They are the same on all ranks.
double conversion_seconds(const TensorType& type, const Spread& from, const Spread& to,
                          const Ranks& job);
/// `local` is what this rank has of a value of `type`. Only a whole value can become partial, as a
/// sum.
Value convert(GraphBuilder& b, Value local, const TensorType& type, const Spread& from,
              const Spread& to, const Ranks& job);

}  // namespace turnout
