// Operators that turn tokens and measurements into features.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>

#include "base/limits.h"
#include "formats/onnx/term.h"

namespace turnout::onnx {
namespace {

Value one_hot(GraphBuilder& builder, Call& call) {
  const Term indices = input_term(builder, call, 0).cast(DType::i64);
  const Term depth = indices.like(call.input(1)).reshape({}).cast(DType::i64);
  const Size count = builder.read_sizes(depth)[0];
  call.require(min(count - 1, 0), "depth is {}, expected 1 or more", {count});
  const Term values = indices.like(call.input(2)).checked({2}, "the values");
  const int64_t axis = normalize_axis(call.integer("axis", -1), indices.rank() + 1);
  const Term wanted = choose(indices >= 0, indices, indices + count).extended().move_axis(-1, axis);
  const Term hot = wanted.equals(Term::iota(builder, max(count, 1), indices.rank() - axis));
  return choose(hot, values.at(0, 1), values.at(0, 0));
}

Value binarizer(GraphBuilder& builder, Call& call) {
  const Term x(builder, call.input(0));
  const double threshold = call.real("threshold", 0.0F);
  if (is_float(x.dtype())) return (x.widened() > threshold).cast(x.dtype());
  // An integer may round down to the threshold in f32, and the threshold may be below all integers.
  return ((x > std::floor(threshold)) | (x.cast(DType::f32) > threshold)).cast(x.dtype());
}

Value feature_extractor(GraphBuilder& builder, Call& call) {
  Term x(builder, call.input_of_rank(0, 1));
  if (x.rank() == 1) x = x.reshape({1, x.extent(0)});
  return x.gather({x.like(call.input(1)).flattened()}, -1);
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
Term count_grams(const Term& counts, const Term& tokens, const Grams& grams, int64_t gaps) {
  GraphBuilder& builder = tokens.builder();
  const int64_t length = std::ssize(grams.begin()->first);
  const int64_t total = std::ssize(grams);
  Extents entries;
  for (const auto& [gram, column] : grams) {
    entries.insert(entries.end(), gram.begin(), gram.end());
    entries.push_back(column);
  }
  const Term table =
      tokens.like(builder.constant(Array::of_integers(DType::i64, {total, length + 1}, entries)));
  const Size width = tokens.extent(1);
  const auto place = [&](int64_t i) {
    return Term::iota(builder, width) + ((Term::iota(builder, gaps, 1) + 1) * i);
  };
  std::vector<Term> words;
  for (int64_t i = 0; i < length; ++i)
    words.push_back(tokens.gather({place(i).at_most(width - 1)}, 1));

  Term found = tokens.like(0);  // the last gram that is not above the words
  for (auto step = static_cast<int64_t>(std::bit_floor(grams.size())); step > 0; step /= 2) {
    const Term next = (found + step).at_most(total - 1);
    Term not_above = tokens.like(builder.scalar(DType::boolean, 1));
    for (int64_t i = length; i-- > 0;) {
      const Term word = table.at(1, i).gather({next});
      not_above = choose(word.equals(words[i]), not_above, word < words[i]);
    }
    found = choose(not_above, next, found);
  }
  Term matches = place(length - 1) < width;
  for (int64_t i = 0; i < length; ++i)
    matches = matches & table.at(1, i).gather({found}).equals(words[i]);
  const Values indices = {Term::iota(builder, tokens.extent(0), 2),
                          table.at(1, length).gather({found})};
  return counts.like(builder.scatter(counts, matches.cast(counts.dtype()), indices, 0, Op::add));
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

Value term_frequencies(GraphBuilder& builder, Call& call) {
  const Term x(builder, call.input_of_rank(0, 1));
  expect(x.rank() <= 2 && is_integer(x.dtype()), "expected a vector or a matrix of integers");
  const Term tokens = x.cast(DType::i64).reshape({x.rank() == 2 ? x.extent(0) : 1, x.extent(-1)});
  const Extents columns = call.integers("ngram_indexes");
  expect(!columns.empty() && std::ranges::min(columns) >= 0, "ngram_indexes is empty or negative");
  const Size width = Size(std::ranges::max(columns)) + 1;
  const int64_t shortest = call.integer("min_gram_length");
  const int64_t longest = call.integer("max_gram_length");
  const int64_t skips = call.integer("max_skip_count");
  expect(shortest >= 1 && shortest <= longest && skips >= 0,
         "the lengths {} to {} with up to {} skips are not valid", shortest, longest, skips);

  const std::vector<Grams> grams = read_grams(call, columns);
  Term counts = x.like(builder.full({DType::f32, {tokens.extent(0), width}}, 0));
  for (int64_t length = shortest; length <= std::min(longest, std::ssize(grams)); ++length) {
    if (grams[length - 1].empty()) continue;
    counts =
        count_grams(counts, tokens, grams[length - 1], length == 1 ? 1 : (Size(skips) + 1).value());
  }
  const std::string_view mode = read_choice(call, "mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") counts = counts.at_most(1);
  if (mode != "TF" && call.has("weights"))
    counts = counts * builder.constant(column_weights(call, columns));
  call.ignore("weights");
  return x.rank() == 2 ? counts : counts.at(0, 0);
}

constexpr auto operators = std::to_array<Operator>({
    {"OneHot", one_hot},
    {"TfIdfVectorizer", term_frequencies},
    {"ai.onnx.ml.ArrayFeatureExtractor", feature_extractor},
    {"ai.onnx.ml.Binarizer", binarizer},
});

}  // namespace

std::span<const Operator> feature_operators() { return operators; }

}  // namespace turnout::onnx
