// Softmax attention as ONNX defines it, with rotary embeddings and the update of a cache.
#include <array>
#include <cmath>

#include "formats/onnx/networks/heads.h"

namespace turnout::onnx {
namespace {

/// A query, key or value of rank 3 or 4.
Term read_heads(GraphBuilder& builder, Call& call, std::size_t index, std::string_view count) {
  const Term x = input_term(builder, call, index);
  if (x.rank() == 3) return split_heads(x, positive_integer(call, count));
  x.of_rank(4, "a query, key or value");
  if (const int64_t heads = call.integer(count, 0); heads != 0)
    call.require(x.extent(1) - heads, "expected {} heads, found {}", {heads, x.extent(1)});
  return x;
}

Term in_softmax_precision(const Term& scores, Call& call) {
  return call.has("softmax_precision") ? scores.cast(to_dtype(call.integer("softmax_precision")))
                                       : scores;
}

ScoreMask read_mask(const Term& scores, Call& call, const Size& past) {
  GraphBuilder& builder = scores.builder();
  std::optional<Term> lengths = optional_term(builder, call, 6);
  expect(!lengths || !call.has_input(4), "it has both nonpad_kv_seqlen and past_key");
  if (lengths) lengths = per_sample(*lengths, scores.extent(0), "nonpad_kv_seqlen");
  ScoreMask mask(scores, lengths ? *lengths - lengths->like(scores.extent(2))
                                 : scores.like(size_value(builder, past)));
  if (lengths) mask.allow_only(mask.keys() < *lengths);

  const int64_t before = call.integer("left_window_size", -1);
  const int64_t after = call.integer("right_window_size", -1);
  expect(before >= -1 && after >= -1, "a window size must be -1 or more");
  mask.limit_window(before, call.flag("is_causal") ? 0 : after);

  if (!call.has_input(3)) return mask;
  Term given = input_term(builder, call, 3);
  const bool is_boolean = given.dtype() == DType::boolean;
  if (!is_boolean) given = given.cast(scores.dtype());
  if (given.rank() > 0 && call.opset() >= 24) {
    given =
        given.pad(-1, 0, max(scores.extent(3) - given.extent(-1), 0), is_boolean ? 0 : -INFINITY);
    Shape shape = given.shape();
    shape.back() = scores.extent(3);
    given = given.checked(shape, "attn_mask");
  }
  if (is_boolean) {
    mask.allow_only(given);
  } else {
    mask.add(given);
  }
  return mask;
}

Value attention(GraphBuilder& builder, Call& call) {
  const Term query = read_heads(builder, call, 0, "q_num_heads");
  Term key = read_heads(builder, call, 1, "kv_num_heads");
  Term value = read_heads(builder, call, 2, "kv_num_heads");
  expect(call.has_input(4) == call.has_input(5), "it needs past_key and past_value, or neither");
  Size past = 0;
  if (call.has_input(4)) {
    const Term past_key = input_term(builder, call, 4).of_rank(4, "past_key");
    past = past_key.extent(2);
    key = past_key.append(key, 2);
    value = input_term(builder, call, 5).append(value, 2);
  }
  call.set_output(1, key);
  call.set_output(2, value);

  const Term products = attention_scores(call, query, key);
  const Term scores = capped(call, products);
  const ScoreMask mask = read_mask(scores, call, past);
  const Term masked = mask.masked_scores();
  const Term probabilities = probabilities_of(in_softmax_precision(masked, call));
  const int64_t stage = call.integer("qk_matmul_output_mode", 0);
  expect(stage >= 0 && stage <= 3, "qk_matmul_output_mode is {}, expected 0 to 3", stage);
  if (call.wants(3)) {
    const std::array stages = {products, scores, masked, mask.without_blind_rows(probabilities)};
    call.set_output(3, stages[stage].cast(query.dtype()));
  }

  Term y = head_product(probabilities.cast(value.dtype()), value).cast(query.dtype());
  // A causal mask alone leaves each query the first key.
  if (call.has_input(3) || call.has_input(6) || call.has("left_window_size"))
    y = mask.without_blind_rows(y);
  return builder.rank(call.input(0)) == 3 ? merge_heads(y) : y;
}

Value flex_attention(GraphBuilder& builder, Call& call) {
  const Term query = input_term(builder, call, 0).of_rank(4, "Q");
  const Term key = input_term(builder, call, 1).of_rank(4, "K");
  const Term value = input_term(builder, call, 2).of_rank(4, "V");
  const auto modified = [&](const Term& x, std::string_view graph) {
    if (!call.has(graph)) return x;
    const Items results = call.graph(graph).call({Item::of(x)});
    expect(results.size() == 1, "{} has {} outputs, expected 1", graph, results.size());
    return x.like(results[0].tensor()).checked(x.shape(), graph);
  };
  const Term scores = in_softmax_precision(attention_scores(call, query, key), call);
  const Term weights = modified(probabilities_of(modified(scores, "score_mod")), "prob_mod");
  return head_product(weights, value.cast(weights.dtype())).cast(query.dtype());
}

/// `x` rotated by the rows of the tables that `positions` picks, or by all of them.
Term rotate_input(const Term& x, Call& call, const Size& heads, std::size_t tables,
                  const std::optional<Term>& positions) {
  const Term split = x.rank() == 4 ? x : split_heads(x, heads);
  const int64_t width = call.integer("rotary_embedding_dim", 0);
  const Size turning = width > 0 ? width : split.extent(3);
  const auto table = [&](std::size_t index) {
    const Term all = x.like(call.input_of_rank(index, 2));
    call.require((all.extent(-1) * 2) - turning, "{} cosines or sines do not rotate {} elements",
                 {all.extent(-1), turning});
    return positions ? all.rows(*positions) : all;
  };
  const Term y = rotated(split, table(tables), table(tables + 1), call.flag("interleaved"));
  return x.rank() == 4 ? y : merge_heads(y);
}

Value rotary_embedding(GraphBuilder& builder, Call& call) {
  const Term x = input_term(builder, call, 0);
  call.ignore("num_heads");
  const int64_t heads = x.rank() == 4 ? 0 : positive_integer(call, "num_heads");
  return rotate_input(x, call, heads, 1, optional_term(builder, call, 3));
}

Value microsoft_rotary_embedding(GraphBuilder& builder, Call& call) {
  const Term x(builder, call.input_of_rank(0, 3));
  if (call.flag("is_packed_batching") || call.real("scale", 1.0F) != 1)
    fail(ErrorCode::unsupported, "packed batches and a scale other than 1 are not supported");
  Size heads = call.integer("num_heads", 0);
  if (heads == 0) heads = floor_divide(x.extent(2), input_term(builder, call, 2).extent(-1) * 2);
  Term positions = input_term(builder, call, 1).cast(DType::i64);
  if (positions.rank() < 2)  // only that of the first token
    positions = positions.reshape({1, 1}) + Term::iota(builder, x.extent(-2));
  return rotate_input(x, call, heads, 2, positions);
}

Value tensor_scatter(GraphBuilder& builder, Call& call) {
  const Term cache = input_term(builder, call, 0);
  const Term update = input_term(builder, call, 1).of_rank(cache.rank(), "the update");
  const ElementType type = call.element_type(0);
  expect(type == call.element_type(1), "the cache and the update differ in type");
  call.set_narrow(type.narrow);
  const int64_t axis = normalize_axis(call.integer("axis", -2), cache.rank());
  expect(axis > 0, "the axis must not be that of the batch");
  const std::string_view mode = read_choice(call, "mode", {"linear", "circular"});
  const Size room = cache.extent(axis);
  const Size length = update.extent(axis);
  call.require(max(length - room, 0), "an update of {} does not fit a cache of {}", {length, room});

  Term positions = Term::iota(builder, length).unsqueeze(0);
  if (const auto starts = optional_term(builder, call, 2))
    positions = positions + starts->checked({cache.extent(0)}, "write_indices").unsqueeze(1);
  if (mode == "circular") positions = positions.map(Op::remainder, positions.like(room));
  return written(cache, update, positions, axis);
}

constexpr auto operators = std::to_array<Operator>({
    {"Attention", attention},
    {"RotaryEmbedding", rotary_embedding},
    {"TensorScatter", tensor_scatter},
    {"ai.onnx.preview.FlexAttention", flex_attention},
    {"com.microsoft.RotaryEmbedding", microsoft_rotary_embedding},
});

}  // namespace

std::span<const Operator> attention_operators() { return operators; }

}  // namespace turnout::onnx
