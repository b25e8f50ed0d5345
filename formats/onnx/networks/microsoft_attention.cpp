// The attention operators that ONNX Runtime's optimizers write.
#include "formats/onnx/networks/heads.h"
#include "formats/onnx/networks/integer_products.h"

namespace turnout::onnx {
namespace {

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
  const Tensor scores = attention_scores(heads.query, heads.key, nonzero_scale(call));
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
  const Tensor probabilities =
      astype(nn::softmax_over(mask.masked_scores(), {-1}), heads.value.dtype());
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
  const Tensor product = scaled_product({call.tensor(0), call.optional(6)}, call.tensor(3),
                                        {call.tensor(1), call.optional(7)}, call.tensor(4));
  const Tensor projected =
      widen(product) + widen(with_shape(call.tensor(2), {product.extent(-1)}, "the bias"));
  return attend_to_self(call, astype(projected, call.tensor(2).dtype()), call.optional(5),
                        call.optional(8), std::nullopt);
}

Tensor multi_head_attention(Call& call) {
  const int64_t count = call.positive_integer("num_heads");
  const std::optional<Tensor> biases = call.optional(3);
  // The last of the three inputs may hold the later ones too, as [batch, length, heads, 2 or 3,
  // width].
  const int64_t last = call.has_input(2) ? 2 : int64_t{call.has_input(1)};
  const auto unpacked = [&](int64_t index) {
    if (index < last || last == 2) return call.tensor(index);
    const Tensor all = call.tensor(last, 5);
    const Shape shape = {all.extent(0), all.extent(1), count, 3 - last, all.extent(4)};
    return merge_axes(picked(with_shape(all, shape, "what is packed"), 3, index - last), 2);
  };
  const Size width = of_rank(unpacked(0), 3, "the query").extent(2);
  const auto read = [&](int64_t index) {
    Tensor x = unpacked(index);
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

const Family family{
    {"com.microsoft.Attention", attention},
    {"com.microsoft.MultiHeadAttention", multi_head_attention},
    {"com.microsoft.QAttention", quantized_attention},
};

}  // namespace

}  // namespace turnout::onnx
