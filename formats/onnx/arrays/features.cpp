// Operators that turn tokens and measurements into features.
#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "base/limits.h"
#include "formats/onnx/operators.h"

namespace turnout::onnx {
namespace {

Tensor one_hot(Call& call) {
  const Tensor indices = astype(call.tensor(0), DType::i64);
  const Tensor depth = astype(reshape(call.tensor(1), {}), DType::i64);
  const Size count = lazy::read_sizes(depth)[0];
  call.require(min(count - 1, 0), "depth is {}, expected 1 or more", {count});
  const Tensor values = with_shape(call.tensor(2), {2}, "the values");
  const int64_t axis = normalize_axis(call.integer("axis", -1), indices.ndim() + 1);
  const Tensor wanted =
      moveaxis(append_axes(where(indices >= 0, indices, indices + count)), -1, axis);
  const Tensor hot = equal(wanted, count_to(max(count, 1), indices.ndim() - axis));
  return where(hot, picked(values, 0, 1), picked(values, 0, 0));
}

Tensor binarizer(Call& call) {
  const Tensor x = call.tensor(0);
  const double threshold = call.real("threshold", 0.0F);
  if (is_float(x.dtype())) return astype(widen(x) > threshold, x.dtype());
  // An integer may round down to the threshold in f32, and the threshold may be below all integers.
  return astype((x > Tensor(Array::of_reals(x.dtype(), {}, {std::floor(threshold)}))) |
                    (astype(x, DType::f32) > threshold),
                x.dtype());
}

Tensor feature_extractor(Call& call) {
  Tensor x = call.tensor_of_least_rank(0, 1);
  if (x.ndim() == 1) x = reshape(x, {1, x.extent(0)});
  return take(x, flatten(call.tensor(1)), -1);
}

/// The n-grams of one length, in order, each with its column of the result.
using Grams = std::map<Extents, int64_t>;

/// By length, from 1 on.
std::vector<Grams> read_grams(Call& call, const Extents& columns) {
  if (call.has("pool_strings")) fail(ErrorCode::unsupported, "strings are not supported");
  const Extents pool = call.integers("pool_int64s");
  Extents starts = call.integers("ngram_counts");
  starts.push_back(std::ssize(pool));
  expect(starts[0] >= 0 && std::ranges::is_sorted(starts), "ngram_counts does not suit the pool");
  std::vector<Grams> all;
  std::size_t next = 0;
  for (int64_t length = 1; length < std::ssize(starts); ++length) {
    Grams& grams = all.emplace_back();
    for (int64_t at = starts[length - 1]; at < starts[length]; at += length) {
      expect(at + length <= starts[length] && next < columns.size(),
             "ngram_counts and ngram_indexes do not suit the pool");
      grams[{pool.begin() + at, pool.begin() + at + length}] = columns[next++];
    }
  }
  return all;
}

/// Adds how often each of `grams` occurs in each row of `tokens`, by a binary search at every
/// [row, gap, start].
Tensor count_grams(const Tensor& counts, const Tensor& tokens, const Grams& grams, int64_t gaps) {
  const int64_t length = std::ssize(grams.begin()->first);
  const int64_t total = std::ssize(grams);
  Extents entries;
  for (const auto& [gram, column] : grams) {
    entries.insert(entries.end(), gram.begin(), gram.end());
    entries.push_back(column);
  }
  const Tensor table = Tensor(Array::of_integers(DType::i64, {total, length + 1}, entries));
  const Size& width = tokens.extent(1);
  const auto place = [&](int64_t i) { return count_to(width) + ((count_to(gaps, 1) + 1) * i); };
  Tensors words;
  for (int64_t i = 0; i < length; ++i)
    words.push_back(take(tokens, minimum(place(i), width - 1), 1));

  Tensor found = astype(0, tokens.dtype());  // the last gram that is not above the words
  for (auto step = static_cast<int64_t>(std::bit_floor(grams.size())); step > 0; step /= 2) {
    const Tensor next = minimum(found + step, total - 1);
    Tensor not_above = astype(1, DType::boolean);
    for (int64_t i = length; i-- > 0;) {
      const Tensor word = take(picked(table, 1, i), next);
      not_above = where(equal(word, words[i]), not_above, word < words[i]);
    }
    found = where(not_above, next, found);
  }
  Tensor matches = place(length - 1) < width;
  for (int64_t i = 0; i < length; ++i)
    matches = matches & equal(take(picked(table, 1, i), found), words[i]);
  const Tensors indices = {count_to(tokens.extent(0), 2), take(picked(table, 1, length), found)};
  return scatter_at(counts, astype(matches, counts.dtype()), indices, 0, Op::add);
}

/// The attribute lists them by n-gram.
Array column_weights(Call& call, const Extents& columns) {
  const std::vector<double> given = call.reals("weights");
  expect(given.size() == columns.size(), "expected {} weights, found {}", columns.size(),
         given.size());
  const int64_t last = std::ranges::max(columns);
  expect(last < limits::sparse_elements, "column {} is above the limit of {}", last,
         limits::sparse_elements);
  Array weights(DType::f32, {last + 1});
  std::fill_n(weights.bytes().data(), weights.bytes().size(), std::byte{0});
  for (std::size_t i = 0; i < given.size(); ++i) weights.set_real(columns[i], given[i]);
  return weights;
}

Tensor term_frequencies(Call& call) {
  const Tensor x = call.tensor_of_least_rank(0, 1);
  expect(x.ndim() <= 2 && is_integer(x.dtype()), "expected a vector or a matrix of integers");
  const Tensor tokens =
      reshape(astype(x, DType::i64), {x.ndim() == 2 ? x.extent(0) : Integer(1), x.extent(-1)});
  const Extents columns = call.integers("ngram_indexes");
  expect(!columns.empty() && std::ranges::min(columns) >= 0, "ngram_indexes is empty or negative");
  const Size width = Size(std::ranges::max(columns)) + 1;
  const int64_t shortest = call.integer("min_gram_length");
  const int64_t longest = call.integer("max_gram_length");
  const int64_t skips = call.integer("max_skip_count");
  expect(shortest >= 1 && shortest <= longest && skips >= 0,
         "the lengths {} to {} with up to {} skips are not valid", shortest, longest, skips);

  const std::vector<Grams> grams = read_grams(call, columns);
  Tensor counts = full({tokens.extent(0), width}, 0, DType::f32);
  for (int64_t length = shortest; length <= std::min(longest, std::ssize(grams)); ++length) {
    if (grams[length - 1].empty()) continue;
    counts =
        count_grams(counts, tokens, grams[length - 1], length == 1 ? 1 : (Size(skips) + 1).value());
  }
  const std::string_view mode = call.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") counts = minimum(counts, 1);
  if (mode != "TF" && call.has("weights")) counts = counts * Tensor(column_weights(call, columns));
  call.ignore("weights");
  return x.ndim() == 2 ? counts : picked(counts, 0, 0);
}

const Family family{
    {"OneHot", one_hot},
    {"TfIdfVectorizer", term_frequencies},
    {"ai.onnx.ml.ArrayFeatureExtractor", feature_extractor},
    {"ai.onnx.ml.Binarizer", binarizer},
};

}  // namespace

}  // namespace turnout::onnx
