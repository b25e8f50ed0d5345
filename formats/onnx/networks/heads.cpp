#include "formats/onnx/networks/heads.h"

#include <cmath>

namespace turnout::onnx {

Term split_heads(const Term& x, const Size& heads) {
  return x.of_rank(3, "a query, key or value").split_axis(2, heads).move_axis(2, 1);
}

Term merge_heads(const Term& x) { return x.move_axis(1, 2).merge_axes(2); }

Term attention_scale(Call& call, const Term& like, const Size& width) {
  const double given = call.real("scale", 0.0F);
  return given != 0 ? like.like(given) : 1 / like.like(width).map(Op::sqrt);
}

Term head_product(const Term& left, const Term& right) {
  const Size heads = right.extent(1);
  const Term matrices = right.checked({left.extent(0), heads, left.extent(3), right.extent(3)},
                                      "the transposed keys or the values");
  if (left.extent(1) == heads) return left.matmul(matrices);
  // The rows of a group's heads make one matrix, so that the shared head is not copied.
  return left.split_axis(1, heads).merge_axes(2).matmul(matrices).reshape(
      {left.extent(0), left.extent(1), left.extent(2), right.extent(3)});
}

Term attention_scores(Call& call, const Term& query, const Term& key) {
  const Term scale = attention_scale(call, query.widened(), query.extent(3));
  if (scale.dtype() == query.dtype()) return head_product(query, key.transposed()) * scale;
  // The unscaled products might not fit a half type.
  return head_product((query.widened() * scale).cast(query.dtype()), key.transposed()).widened();
}

Term capped(Call& call, const Term& scores) {
  const double cap = call.real("softcap", 0.0F);
  return cap > 0 ? (scores / cap).map(Op::tanh) * cap : scores;
}

Term probabilities_of(const Term& scores) {
  return scores.like(scores.builder().softmax(scores, {-1}));
}

ScoreMask::ScoreMask(const Term& scores, const Term& offset)
    : scores_(scores),
      queries_(Term::iota(scores.builder(), scores.extent(2)).unsqueeze(1) + offset),
      keys_(Term::iota(scores.builder(), scores.extent(3))) {}

void ScoreMask::allow_only(const Term& allowed) {
  allowed_ = allowed_ ? *allowed_ & allowed : allowed;
}

void ScoreMask::limit_window(int64_t before, int64_t after) {
  if (before >= 0) allow_only(queries_ - keys_ <= keys_.like(before));
  if (after >= 0) allow_only(keys_ - queries_ <= keys_.like(after));
}

void ScoreMask::add(const Term& bias) {
  const Term wide = bias.cast(scores_.dtype());
  bias_ = bias_ ? *bias_ + wide : wide;
}

Term ScoreMask::masked_scores() const {
  const Shape shape = scores_.shape();
  const Term biased = bias_ ? scores_ + bias_->broadcast_to(shape) : scores_;
  return allowed_ ? choose(allowed_->broadcast_to(shape), biased, -INFINITY) : biased;
}

Term ScoreMask::without_blind_rows(const Term& x) const {
  if (!allowed_ && !bias_) return x;
  Term bias = bias_.value_or(scores_.like(0));
  if (allowed_) bias = choose(*allowed_, bias, -INFINITY);
  Shape rows = x.shape();
  rows.back() = 1;
  const Term highest = bias.rank() == 0 ? bias : bias.reduce(Op::maximum, {-1});
  return choose(highest.equals(-INFINITY).broadcast_to(rows), 0, x);
}

Term per_sample(const Term& x, const Size& batch, std::string_view what) {
  return x.reshape({x.count()}).checked({batch}, what).cast(DType::i64).reshape({batch, 1, 1, 1});
}

Term rotated(const Term& x, const Term& cosines, const Term& sines, bool interleaved) {
  GraphBuilder& builder = x.builder();
  const Size pairs = cosines.extent(-1);
  const Size rest = x.extent(3) - (pairs * 2);
  builder.graph().require(
      {min(rest, 0),
       fmt::format("'{}': cannot rotate {{}} pairs in a head of {{}}", builder.name()),
       {pairs, x.extent(3)}});
  const int64_t pair_axis = interleaved ? 4 : 3;
  const Term turning = x.slice(3, 0, pairs * 2).widened().split_axis(3, interleaved ? pairs : 2);
  const auto spread = [&](const Term& table) {
    return table.of_rank(3, "the cosines and sines")
        .cast(turning.dtype())
        .unsqueeze(1)
        .unsqueeze(pair_axis)
        .broadcast_to(turning.shape());
  };
  const Value signs = builder.constant(Array::of_reals(turning.dtype(), {2}, {-1, 1}));
  const Term partners =
      x.like(builder.flip(turning, pair_axis)) * x.like(along_axis(builder, signs, pair_axis, 5));
  const Term turned =
      ((turning * spread(cosines)) + (partners * spread(sines))).merge_axes(3).cast(x.dtype());
  return rest == 0 ? turned : turned.append(x.slice(3, pairs * 2, rest), 3).reshape(x.shape());
}

Term written(const Term& cache, const Term& update, const Term& positions, int64_t axis) {
  Shape shape = cache.shape();
  shape[axis] = positions.extent(1);
  const Term rows = update.checked(shape, "the update");
  shape.resize(axis + 1);
  Term last = positions;
  while (last.rank() <= axis) last = last.unsqueeze(1);
  return scatter_unique(cache, rows, indices_along(last.broadcast_to(shape), axis));
}

}  // namespace turnout::onnx
