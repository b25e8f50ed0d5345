// Softmax attention as ONNX defines it, with rotary embeddings and the update of a cache.
#include <array>
#include <cmath>

#include "formats/onnx/networks/heads.h"

namespace turnout::onnx {
namespace {

/// A query, key or value of rank 3 or 4.
Tensor read_heads(Call& call, std::size_t index, std::string_view count) {
  Tensor x = call.tensor(index);
  if (x.ndim() == 3) return split_heads(x, call.positive_integer(count));
  x = call.tensor(index, 4);
  if (const int64_t heads = call.integer(count, 0); heads != 0)
    call.require(x.extent(1) - heads, "expected {} heads, found {}", {heads, x.extent(1)});
  return x;
}

Tensor in_softmax_precision(const Tensor& scores, Call& call) {
  return call.has("softmax_precision") ? astype(scores, to_dtype(call.integer("softmax_precision")))
                                       : scores;
}

ScoreMask read_mask(const Tensor& scores, Call& call, const Size& past) {
  std::optional<Tensor> lengths = call.optional(6);
  expect(!lengths || !call.has_input(4), "it has both nonpad_kv_seqlen and past_key");
  if (lengths) lengths = per_sample(*lengths, scores.extent(0), "nonpad_kv_seqlen");
  ScoreMask mask(scores, lengths ? *lengths - astype(scores.extent(2), (*lengths).dtype())
                                 : astype(past, DType::i64));
  if (lengths) mask.allow_only(mask.keys() < *lengths);

  const int64_t before = call.integer("left_window_size", -1);
  const int64_t after = call.integer("right_window_size", -1);
  expect(before >= -1 && after >= -1, "a window size must be -1 or more");
  mask.limit_window(before, call.flag("is_causal") ? 0 : after);

  if (!call.has_input(3)) return mask;
  Tensor given = call.tensor(3);
  const bool is_boolean = given.dtype() == DType::boolean;
  if (!is_boolean) given = astype(given, scores.dtype());
  if (given.ndim() > 0 && call.opset() >= 24) {
    given = pad_axis(given, -1, 0, max(scores.extent(3) - given.extent(-1), 0),
                     is_boolean ? 0 : -INFINITY);
    Shape shape = given.shape();
    shape.back() = scores.extent(3);
    given = with_shape(given, shape, "attn_mask");
  }
  if (is_boolean) {
    mask.allow_only(given);
  } else {
    mask.add(given);
  }
  return mask;
}

Tensor attention(Call& call) {
  const Tensor query = read_heads(call, 0, "q_num_heads");
  Tensor key = read_heads(call, 1, "kv_num_heads");
  Tensor value = read_heads(call, 2, "kv_num_heads");
  expect(call.has_input(4) == call.has_input(5), "it needs past_key and past_value, or neither");
  Size past = 0;
  if (call.has_input(4)) {
    const Tensor past_key = call.tensor(4, 4);
    past = past_key.extent(2);
    key = concat({past_key, key}, 2);
    value = concat({call.tensor(5), value}, 2);
  }
  call.set_output(1, key);
  call.set_output(2, value);

  const Tensor products = attention_scores(query, key, given_scale(call));
  const Tensor scores = capped(call, products);
  const ScoreMask mask = read_mask(scores, call, past);
  const Tensor masked = mask.masked_scores();
  const Tensor probabilities = nn::softmax_over(in_softmax_precision(masked, call), {-1});
  const int64_t stage = call.integer("qk_matmul_output_mode", 0);
  expect(stage >= 0 && stage <= 3, "qk_matmul_output_mode is {}, expected 0 to 3", stage);
  if (call.wants(3)) {
    const std::array stages = {products, scores, masked, mask.without_blind_rows(probabilities)};
    call.set_output(3, astype(stages[stage], query.dtype()));
  }

  Tensor y = astype(head_product(astype(probabilities, value.dtype()), value), query.dtype());
  // A causal mask alone leaves each query the first key.
  if (call.has_input(3) || call.has_input(6) || call.has("left_window_size"))
    y = mask.without_blind_rows(y);
  return call.tensor(0).ndim() == 3 ? merge_heads(y) : y;
}

Tensor flex_attention(Call& call) {
  const Tensor query = call.tensor(0, 4);
  const Tensor key = call.tensor(1, 4);
  const Tensor value = call.tensor(2, 4);
  const auto modified = [&](const Tensor& x, std::string_view graph) {
    if (!call.has(graph)) return x;
    const Items results = call.graph(graph).call({Item::of(lazy::graph_value(x))});
    expect(results.size() == 1, "{} has {} outputs, expected 1", graph, results.size());
    return with_shape(lazy::tensor_of(results[0].tensor()), x.shape(), graph);
  };
  const Tensor scores = in_softmax_precision(attention_scores(query, key, given_scale(call)), call);
  const Tensor weights =
      modified(nn::softmax_over(modified(scores, "score_mod"), {-1}), "prob_mod");
  return astype(head_product(weights, astype(value, weights.dtype())), query.dtype());
}

/// `x` rotated by the rows of the tables that `positions` picks, or by all of them.
Tensor rotate_input(const Tensor& x, Call& call, const Size& heads, std::size_t tables,
                    const std::optional<Tensor>& positions) {
  const Tensor split = x.ndim() == 4 ? x : split_heads(x, heads);
  const int64_t width = call.integer("rotary_embedding_dim", 0);
  const Size turning = width > 0 ? Integer(width) : split.extent(3);
  const auto table = [&](std::size_t index) {
    const Tensor all = call.tensor_of_least_rank(index, 2);
    call.require((all.extent(-1) * 2) - turning, "{} cosines or sines do not rotate {} elements",
                 {all.extent(-1), turning});
    return positions ? take(all, *positions) : all;
  };
  const Tensor y = rotated(split, table(tables), table(tables + 1), call.flag("interleaved"));
  return x.ndim() == 4 ? y : merge_heads(y);
}

Tensor rotary_embedding(Call& call) {
  const Tensor x = call.tensor(0);
  call.ignore("num_heads");
  const int64_t heads = x.ndim() == 4 ? 0 : call.positive_integer("num_heads");
  return rotate_input(x, call, heads, 1, call.optional(3));
}

Tensor microsoft_rotary_embedding(Call& call) {
  const Tensor x = call.tensor_of_least_rank(0, 3);
  if (call.flag("is_packed_batching") || call.real("scale", 1.0F) != 1)
    fail(ErrorCode::unsupported, "packed batches and a scale other than 1 are not supported");
  Size heads = call.integer("num_heads", 0);
  if (heads == 0) heads = floor_divide(x.extent(2), call.tensor(2).extent(-1) * 2);
  Tensor positions = astype(call.tensor(1), DType::i64);
  if (positions.ndim() < 2)  // only that of the first token
    positions = reshape(positions, {1, 1}) + count_to(x.extent(-2));
  return rotate_input(x, call, heads, 2, positions);
}

Tensor tensor_scatter(Call& call) {
  const Tensor cache = call.tensor(0);
  const Tensor update = call.tensor(1, cache.ndim());
  const ElementType type = call.element_type(0);
  expect(type == call.element_type(1), "the cache and the update differ in type");
  call.set_narrow(type.narrow);
  const int64_t axis = normalize_axis(call.integer("axis", -2), cache.ndim());
  expect(axis > 0, "the axis must not be that of the batch");
  const std::string_view mode = call.choice("mode", {"linear", "circular"});
  const Size& room = cache.extent(axis);
  const Size& length = update.extent(axis);
  call.require(max(length - room, 0), "an update of {} does not fit a cache of {}", {length, room});

  Tensor positions = expand_dims(count_to(length), 0);
  if (const auto starts = call.optional(2))
    positions = positions + expand_dims(with_shape(*starts, {cache.extent(0)}, "write_indices"), 1);
  if (mode == "circular") positions = fmod(positions, astype(room, positions.dtype()));
  return written(cache, update, positions, axis);
}

const Family family{
    {"Attention", attention},
    {"RotaryEmbedding", rotary_embedding},
    {"TensorScatter", tensor_scatter},
    {"ai.onnx.preview.FlexAttention", flex_attention},
    {"com.microsoft.RotaryEmbedding", microsoft_rotary_embedding},
};

}  // namespace

}  // namespace turnout::onnx
