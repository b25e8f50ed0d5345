// What the attention operators share. Queries, keys and values are [batch, heads, length, width].
#pragma once

#include "formats/onnx/operators.h"

namespace turnout::onnx {

struct Heads {
  Tensor query, key, value;
};

/// From [batch, length, heads * width], and back.
Tensor split_heads(const Tensor& x, const Size& heads);
Tensor merge_heads(const Tensor& x);

/// The attribute `scale`.
std::optional<double> given_scale(Call& call);
/// The same for the operators that define 0 as absent.
std::optional<double> nonzero_scale(Call& call);
/// `given`, or else one over the root of `width`, in the type of `like`.
Tensor attention_scale(std::optional<double> given, const Tensor& like, const Size& width);
/// The matrix product, where adjacent heads of `left` may share one of `right`.
Tensor head_product(const Tensor& left, const Tensor& right);
/// The scaled products of the queries and keys, in f32 or f64.
Tensor attention_scores(const Tensor& query, const Tensor& key, std::optional<double> given);
/// With the attribute `softcap`.
Tensor capped(Call& call, const Tensor& scores);

/// Which keys each query sees, and what is added to its scores.
class ScoreMask {
 public:
  /// The first query is at position `offset` among the keys: an i64 scalar, or [batch, 1, 1, 1].
  ScoreMask(const Tensor& scores, const Tensor& offset);

  /// The position of each key.
  Tensor keys() const { return keys_; }
  void allow_only(const Tensor& allowed);
  /// Leaves so many keys before and after a query's own. A negative number leaves all.
  void limit_window(int64_t before, int64_t after);
  void add(const Tensor& bias);

  Tensor masked_scores() const;
  /// `x`, with zeros in the rows of queries that see no key.
  Tensor without_blind_rows(const Tensor& x) const;

 private:
  Tensor scores_, queries_, keys_;
  std::optional<Tensor> allowed_, bias_;
};

/// An integer for each sample, as i64[batch, 1, 1, 1].
Tensor per_sample(const Tensor& x, const Size& batch, std::string_view what);

/// Rotates pairs among the first elements of each head. The cosines and sines are
/// [batch or 1, length, pairs].
Tensor rotated(const Tensor& x, const Tensor& cosines, const Tensor& sines, bool interleaved);

/// `cache` with `update` at `positions` of `axis`. They are [batch, length], and must not repeat
/// within a sample.
Tensor written(const Tensor& cache, const Tensor& update, const Tensor& positions, int64_t axis);

}  // namespace turnout::onnx
