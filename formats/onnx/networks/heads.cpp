#include "formats/onnx/networks/heads.h"

#include <cmath>

namespace turnout::onnx {

Tensor split_heads(const Tensor& x, const Size& heads) {
  return moveaxis(split_axis(of_rank(x, 3, "a query, key or value"), 2, heads), 2, 1);
}

Tensor merge_heads(const Tensor& x) { return merge_axes(moveaxis(x, 1, 2), 2); }

std::optional<double> given_scale(Call& call) {
  return call.has("scale") ? std::optional(call.real("scale")) : std::nullopt;
}

std::optional<double> nonzero_scale(Call& call) {
  const std::optional<double> scale = given_scale(call);
  return scale == 0.0 ? std::nullopt : scale;
}

Tensor attention_scale(std::optional<double> given, const Tensor& like, const Size& width) {
  return given ? astype(*given, like.dtype()) : 1 / sqrt(astype(width, like.dtype()));
}

Tensor head_product(const Tensor& left, const Tensor& right) {
  const Size& heads = right.extent(1);
  const Tensor matrices =
      with_shape(right, {left.extent(0), heads, left.extent(3), right.extent(3)},
                 "the transposed keys or the values");
  if (is_certain(left.extent(1) == heads)) return matmul(left, matrices);
  // The rows of a group's heads make one matrix, so that the shared head is not copied.
  return reshape(matmul(merge_axes(split_axis(left, 1, heads), 2), matrices),
                 {left.extent(0), left.extent(1), left.extent(2), right.extent(3)});
}

Tensor attention_scores(const Tensor& query, const Tensor& key, std::optional<double> given) {
  const Tensor scale = attention_scale(given, widen(query), query.extent(3));
  if (scale.dtype() == query.dtype()) return head_product(query, matrix_transpose(key)) * scale;
  // The unscaled products might not fit a half type.
  return widen(head_product(astype(widen(query) * scale, query.dtype()), matrix_transpose(key)));
}

Tensor capped(Call& call, const Tensor& scores) {
  const double cap = call.real("softcap", 0.0F);
  return cap > 0 ? tanh(scores / cap) * cap : scores;
}

ScoreMask::ScoreMask(const Tensor& scores, const Tensor& offset)
    : scores_(scores),
      queries_(expand_dims(count_to(scores.extent(2)), 1) + offset),
      keys_(count_to(scores.extent(3))) {}

void ScoreMask::allow_only(const Tensor& allowed) {
  allowed_ = allowed_ ? *allowed_ & allowed : allowed;
}

void ScoreMask::limit_window(int64_t before, int64_t after) {
  if (before >= 0) allow_only(queries_ - keys_ <= astype(before, keys_.dtype()));
  if (after >= 0) allow_only(keys_ - queries_ <= astype(after, keys_.dtype()));
}

void ScoreMask::add(const Tensor& bias) {
  const Tensor wide = astype(bias, scores_.dtype());
  bias_ = bias_ ? *bias_ + wide : wide;
}

Tensor ScoreMask::masked_scores() const {
  const Shape shape = scores_.shape();
  const Tensor biased = bias_ ? scores_ + broadcast_to(*bias_, shape) : scores_;
  return allowed_ ? where(broadcast_to(*allowed_, shape), biased, -INFINITY) : biased;
}

Tensor ScoreMask::without_blind_rows(const Tensor& x) const {
  if (!allowed_ && !bias_) return x;
  Tensor bias = bias_.value_or(astype(0, scores_.dtype()));
  if (allowed_) bias = where(*allowed_, bias, -INFINITY);
  Shape rows = x.shape();
  rows.back() = 1;
  const Tensor highest = bias.ndim() == 0 ? bias : reduce(Op::maximum, bias, {-1}, true);
  return where(broadcast_to(equal(highest, -INFINITY), rows), 0, x);
}

Tensor per_sample(const Tensor& x, const Size& batch, std::string_view what) {
  return reshape(astype(with_shape(reshape(x, {x.size()}), {batch}, what), DType::i64),
                 {batch, 1, 1, 1});
}

Tensor rotated(const Tensor& x, const Tensor& cosines, const Tensor& sines, bool interleaved) {
  const auto for_all_heads = [](const Tensor& table) {
    return expand_dims(of_rank(table, 3, "the cosines and sines"), 1);
  };
  return nn::rotated(x, for_all_heads(cosines), for_all_heads(sines), interleaved);
}

Tensor written(const Tensor& cache, const Tensor& update, const Tensor& positions, int64_t axis) {
  Shape shape = cache.shape();
  shape[axis] = positions.extent(1);
  const Tensor rows = with_shape(update, shape, "the update");
  shape.resize(axis + 1);
  Tensor last = positions;
  while (last.ndim() <= axis) last = expand_dims(last, 1);
  return scatter_unique(cache, rows, indices_along(broadcast_to(last, shape), axis));
}

}  // namespace turnout::onnx
