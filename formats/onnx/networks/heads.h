// What the attention operators share. Queries, keys and values are [batch, heads, length, width].
#pragma once

#include "formats/onnx/term.h"

namespace turnout::onnx {

/// From [batch, length, heads * width], and back.
Term split_heads(const Term& x, const Size& heads);
Term merge_heads(const Term& x);

/// The attribute `scale` unless it is 0, or else one over the root of `width`, in the type of
/// `like`.
Term attention_scale(Call& call, const Term& like, const Size& width);
/// The matrix product, where adjacent heads of `left` may share one of `right`.
Term head_product(const Term& left, const Term& right);
/// The scaled products of the queries and keys, in f32 or f64.
Term attention_scores(Call& call, const Term& query, const Term& key);
/// With the attribute `softcap`.
Term capped(Call& call, const Term& scores);
/// The softmax of the last axis.
Term probabilities_of(const Term& scores);

/// Which keys each query sees, and what is added to its scores.
class ScoreMask {
 public:
  /// The first query is at position `offset` among the keys: an i64 scalar, or [batch, 1, 1, 1].
  ScoreMask(const Term& scores, const Term& offset);

  /// The position of each key.
  Term keys() const { return keys_; }
  void allow_only(const Term& allowed);
  /// Leaves so many keys before and after a query's own. A negative number leaves all.
  void limit_window(int64_t before, int64_t after);
  void add(const Term& bias);

  Term masked_scores() const;
  /// `x`, with zeros in the rows of queries that see no key.
  Term without_blind_rows(const Term& x) const;

 private:
  Term scores_, queries_, keys_;
  std::optional<Term> allowed_, bias_;
};

/// An integer for each sample, as i64[batch, 1, 1, 1].
Term per_sample(const Term& x, const Size& batch, std::string_view what);

/// Rotates pairs among the first elements of each head. The cosines and sines are
/// [batch or 1, length, pairs].
Term rotated(const Term& x, const Term& cosines, const Term& sines, bool interleaved);

/// `cache` with `update` at `positions` of `axis`. They are [batch, length], and must not repeat
/// within a sample.
Term written(const Term& cache, const Term& update, const Term& positions, int64_t axis);

}  // namespace turnout::onnx
