// The attention operators that ONNX Runtime's optimizers write.
#include "formats/onnx/networks/heads.h"
#include "formats/onnx/networks/integer_products.h"

namespace turnout::onnx {
namespace {

struct Heads {
  Tensor query, key, value;
};

/// Where a padding mask keeps a key. It gives lengths, ends and then starts, or a flag for each
/// key.
Tensor kept_keys(const Tensor& padding, const Tensor& scores, const Tensor& keys) {
  const Size& batch = scores.extent(0);
  const Size& length = scores.extent(3);
  if (padding.ndim() == 2)
    return expand_dims(expand_dims(with_shape(padding, {batch, length}, "the mask") > 0, 1), 1);
  if (padding.ndim() == 3)
    return expand_dims(with_shape(padding, {batch, scores.extent(2), length}, "the mask") > 0, 1);
  if (padding.ndim() != 1)
    fail(ErrorCode::unsupported, "a mask of rank {} is not supported", padding.ndim());
  if (!is_certain(padding.extent(0) == batch * 2))
    return keys < per_sample(padding, batch, "the mask");
  const auto half = [&](const Size& start) {
    return per_sample(narrow(padding, 0, start, batch), batch, "the mask");
  };
  return (keys < half(0)) & (half(batch) <= keys);
}

/// The first `past` keys and values come from earlier runs.
Tensor attend(Call& call, const Heads& heads, const Size& past,
              const std::optional<Tensor>& padding, const std::optional<Tensor>& bias) {
  const Tensor scores = attention_scores(call, heads.query, heads.key);
  Tensor offset = astype(past, DType::i64);
  // In ONNX Runtime the last query sees every key, even where there are more new keys than queries.
  const Size& queries = scores.extent(2);
  if (const Size further = max(scores.extent(3) - past - queries, 0); further != 0) {
    const Tensor is_last = equal(count_to(queries, 1), queries - 1);
    offset = where(is_last, offset + further, offset);
  }
  ScoreMask mask(scores, offset);
  if (call.flag("unidirectional")) mask.limit_window(-1, 0);
  const Tensor penalty = astype(call.real("mask_filter_value", -10000.0F), scores.dtype());
  if (padding) mask.add(where(kept_keys(*padding, scores, mask.keys()), 0, penalty));
  if (bias) mask.add(*bias);
  const Tensor probabilities = astype(probabilities_of(mask.masked_scores()), heads.value.dtype());
  return merge_heads(head_product(probabilities, heads.value));
}

/// `projected` holds the queries, keys and values side by side, and the cache both of the latter.
Tensor attend_to_self(Call& call, const Tensor& projected, const std::optional<Tensor>& padding,
                      const std::optional<Tensor>& cache, const std::optional<Tensor>& bias) {
  if (call.flag("do_rotary") || call.flag("past_present_share_buffer"))
    fail(ErrorCode::unsupported, "do_rotary and past_present_share_buffer are not supported");
  const Size total = of_rank(projected, 3, "the input").extent(2);
  Shape widths(3, floor_divide(total, 3));
  if (call.has("qkv_hidden_sizes")) widths = to_shape(call.integers("qkv_hidden_sizes"));
  expect(widths.size() == 3, "qkv_hidden_sizes needs 3 entries, found {}", widths.size());
  call.require(widths[0] + widths[1] + widths[2] - total,
               "the {} columns of the weights are not those of a query, key and value", {total});
  const auto part = [&](const Size& start, const Size& width) {
    return split_heads(narrow(projected, 2, start, width), call.positive_integer("num_heads"));
  };
  Heads heads{part(0, widths[0]), part(widths[0], widths[1]), part(total - widths[2], widths[2])};
  if (cache) {
    heads.key = concat({picked(*cache, 0, 0), heads.key}, 2);
    heads.value = concat({picked(*cache, 0, 1), heads.value}, 2);
  }
  if (call.wants(1))
    call.set_output(1, concat({expand_dims(heads.key, 0), expand_dims(heads.value, 0)}, 0));
  return attend(call, heads, cache ? cache->extent(3) : Integer(0), padding, bias);
}

Tensor attention(Call& call) {
  Tensor projected = matmul(call.tensor(0), call.tensor(1));
  if (const auto bias = call.optional(2))
    projected = projected + with_shape(*bias, {projected.extent(-1)}, "the bias");
  return attend_to_self(call, projected, call.optional(3), call.optional(4), call.optional(5));
}

Tensor quantized_attention(Call& call) {
  const auto input = [&](std::size_t index) { return call.tensor(index); };
  const auto optional = [&](std::size_t index) { return call.optional(index); };
  const Tensor product =
      scaled_product({input(0), optional(6)}, input(3), {input(1), optional(7)}, input(4));
  const Tensor projected =
      widen(product) + widen(with_shape(input(2), {product.extent(-1)}, "the bias"));
  return attend_to_self(call, astype(projected, input(2).dtype()), optional(5), optional(8),
                        std::nullopt);
}

Tensor multi_head_attention(Call& call) {
  if (!call.has_input(2)) fail(ErrorCode::unsupported, "packed keys and values are not supported");
  const int64_t count = call.positive_integer("num_heads");
  const std::optional<Tensor> biases = call.optional(3);
  const Size width = of_rank(call.tensor(0), 3, "the query").extent(2);
  const auto read = [&](int64_t index) {
    Tensor x = call.tensor(index);
    if (x.ndim() == 4) return x;  // from an earlier run, and so with its bias
    return split_heads(biases ? x + narrow(*biases, 0, width * index, x.extent(-1)) : x, count);
  };
  Heads heads{read(0), read(1), read(2)};
  Size past = 0;
  if (const auto past_key = call.optional(6)) {
    past = past_key->extent(2);
    heads.key = concat({*past_key, heads.key}, 2);
    heads.value = concat({call.tensor(7), heads.value}, 2);
  }
  call.set_output(1, heads.key);
  call.set_output(2, heads.value);
  return attend(call, heads, past, call.optional(4), call.optional(5));
}

Heads read_grouped_heads(Call& call) {
  const int64_t queries = call.positive_integer("num_heads");
  const int64_t shared = call.positive_integer("kv_num_heads");
  const auto read = [&](std::size_t index, int64_t count) {
    return split_heads(call.tensor(index), count);
  };
  if (call.has_input(1)) return {read(0, queries), read(1, shared), read(2, shared)};
  const Tensor all = read(0, queries + (2 * shared));
  return {narrow(all, 1, 0, queries), narrow(all, 1, queries, shared),
          narrow(all, 1, queries + shared, shared)};
}

/// A softmax in which each head may have one more score, which belongs to no key.
Tensor probabilities_with_sink(const Tensor& scores, Call& call) {
  std::optional<Tensor> sinks = call.optional(11);
  if (call.integer("smooth_softmax", 0) != 1 && !sinks) return probabilities_of(scores);
  const Size& heads = scores.extent(1);
  const Tensor sink =
      sinks ? astype(reshape(*sinks, {heads, 1, 1}), scores.dtype()) : astype(0, scores.dtype());
  const Tensor column = broadcast_to(sink, {scores.extent(0), heads, scores.extent(2), 1});
  return narrow(probabilities_of(concat({scores, column}, 3)), 3, 0, scores.extent(3));
}

/// Each sample has its own length, and the cache may have room to spare.
Tensor group_query_attention(Call& call) {
  Heads heads = read_grouped_heads(call);
  const Size batch = heads.query.extent(0);
  const Size length = heads.query.extent(2);
  const Size total = max(call.size(6), 0);
  const Tensor lengths = per_sample(call.tensor(5), batch, "seqlens_k") + 1;
  // A first prompt is padded on the right, so its samples all start at 0.
  const Tensor fresh = astype(length, lengths.dtype());
  const Tensor starts =
      where(equal(fresh, astype(total, lengths.dtype())), 0, maximum(lengths - fresh, 0));
  const Tensor positions = reshape(starts, {batch, 1}) + count_to(length);

  const bool interleaved = call.flag("rotary_interleaved");
  const Tensor angles = call.optional(9).value_or(positions);
  if (call.flag("do_rotary")) {
    const Tensor cosines = take(call.tensor(7), angles);
    const Tensor sines = take(call.tensor(8), angles);
    heads.query = rotated(heads.query, cosines, sines, interleaved);
    heads.key = rotated(heads.key, cosines, sines, interleaved);
  } else {
    call.item(7);
    call.item(8);
  }

  const auto updated = [&](std::size_t index, const Tensor& update) {
    const Tensor empty =
        broadcast_to(astype(0, update.dtype()), {batch, update.extent(1), 0, update.extent(3)});
    const Tensor past = of_rank(call.optional(index).value_or(empty), 4, "the past");
    const Size room = max(total, past.extent(2));
    const Shape shape = {batch, update.extent(1), room, update.extent(3)};
    if (is_certain(past.extent(2) == 0))
      return written(broadcast_to(astype(0, update.dtype()), shape), update, positions, 2);
    const Tensor grown = with_shape(pad_axis(past, 2, 0, room - past.extent(2)), shape, "the past");
    // What lies beyond a sample's length may be anything, even NaN.
    const Tensor is_valid = count_to(room, 1) < starts;
    return written(where(is_valid, grown, 0), update, positions, 2);
  };
  const Tensor key = updated(3, heads.key);
  const Tensor value = updated(4, heads.value);
  call.set_output(1, key);
  call.set_output(2, value);

  const Tensor scores = capped(call, attention_scores(call, heads.query, narrow(key, 2, 0, total)));
  ScoreMask mask(scores, starts);
  mask.allow_only(mask.keys() < lengths);
  const int64_t window = call.integer("local_window_size", -1);
  mask.limit_window(window > 0 ? window - 1 : -1, call.flag("causal", true) ? 0 : -1);
  if (const auto bias = call.optional(10)) mask.add(*bias);
  call.ignore("qk_output");  // only bears on the fourth output, which is refused
  const Tensor probabilities = probabilities_with_sink(mask.masked_scores(), call);
  const Tensor y = head_product(astype(probabilities, value.dtype()), narrow(value, 2, 0, total));
  return merge_heads(window > 0 ? mask.without_blind_rows(y) : y);
}

const Family family{
    {"com.microsoft.Attention", attention},
    {"com.microsoft.GroupQueryAttention", group_query_attention},
    {"com.microsoft.MultiHeadAttention", multi_head_attention},
    {"com.microsoft.QAttention", quantized_attention},
};

}  // namespace

}  // namespace turnout::onnx
