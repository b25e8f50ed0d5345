// The attention operators that ONNX Runtime's optimizers write.
#include <array>

#include "formats/onnx/networks/heads.h"
#include "formats/onnx/networks/integer_products.h"

namespace turnout::onnx {
namespace {

struct Heads {
  Term query, key, value;
};

/// Where a padding mask keeps a key. It gives lengths, ends and then starts, or a flag for each
/// key.
Term kept_keys(const Term& padding, const Term& scores, const Term& keys) {
  const Size batch = scores.extent(0);
  const Size length = scores.extent(3);
  if (padding.rank() == 2)
    return (padding.checked({batch, length}, "the mask") > 0).unsqueeze(1).unsqueeze(1);
  if (padding.rank() == 3)
    return (padding.checked({batch, scores.extent(2), length}, "the mask") > 0).unsqueeze(1);
  if (padding.rank() != 1)
    fail(ErrorCode::unsupported, "a mask of rank {} is not supported", padding.rank());
  if (padding.extent(0) != batch * 2) return keys < per_sample(padding, batch, "the mask");
  const auto half = [&](const Size& start) {
    return per_sample(padding.slice(0, start, batch), batch, "the mask");
  };
  return (keys < half(0)) & (half(batch) <= keys);
}

/// The first `past` keys and values come from earlier runs.
Term attend(Call& call, const Heads& heads, const Size& past, const std::optional<Term>& padding,
            const std::optional<Term>& bias) {
  const Term scores = attention_scores(call, heads.query, heads.key);
  Term offset = scores.like(size_value(scores.builder(), past));
  // In ONNX Runtime the last query sees every key, even where there are more new keys than queries.
  const Size queries = scores.extent(2);
  if (const Size further = max(scores.extent(3) - past - queries, 0); further != 0) {
    const Term is_last = Term::iota(scores.builder(), queries, 1).equals(queries - 1);
    offset = choose(is_last, offset + further, offset);
  }
  ScoreMask mask(scores, offset);
  if (call.flag("unidirectional")) mask.limit_window(-1, 0);
  const Term penalty = scores.like(call.real("mask_filter_value", -10000.0F));
  if (padding) mask.add(choose(kept_keys(*padding, scores, mask.keys()), 0, penalty));
  if (bias) mask.add(*bias);
  const Term probabilities = probabilities_of(mask.masked_scores()).cast(heads.value.dtype());
  return merge_heads(head_product(probabilities, heads.value));
}

/// `projected` holds the queries, keys and values side by side, and the cache both of the latter.
Term attend_to_self(Call& call, const Term& projected, const std::optional<Term>& padding,
                    const std::optional<Term>& cache, const std::optional<Term>& bias) {
  if (call.flag("do_rotary") || call.flag("past_present_share_buffer"))
    fail(ErrorCode::unsupported, "do_rotary and past_present_share_buffer are not supported");
  const Size total = projected.of_rank(3, "the input").extent(2);
  Shape widths(3, floor_divide(total, 3));
  if (call.has("qkv_hidden_sizes")) widths = to_shape(call.integers("qkv_hidden_sizes"));
  expect(widths.size() == 3, "qkv_hidden_sizes needs 3 entries, found {}", widths.size());
  call.require(widths[0] + widths[1] + widths[2] - total,
               "the {} columns of the weights are not those of a query, key and value", {total});
  const auto part = [&](const Size& start, const Size& width) {
    return split_heads(projected.slice(2, start, width), positive_integer(call, "num_heads"));
  };
  Heads heads{part(0, widths[0]), part(widths[0], widths[1]), part(total - widths[2], widths[2])};
  if (cache) {
    heads.key = cache->at(0, 0).append(heads.key, 2);
    heads.value = cache->at(0, 1).append(heads.value, 2);
  }
  if (call.wants(1)) call.set_output(1, heads.key.unsqueeze(0).append(heads.value.unsqueeze(0), 0));
  return attend(call, heads, cache ? cache->extent(3) : 0, padding, bias);
}

Value attention(GraphBuilder& builder, Call& call) {
  Term projected = input_term(builder, call, 0).matmul(input_term(builder, call, 1));
  if (const auto bias = optional_term(builder, call, 2))
    projected = projected + bias->checked({projected.extent(-1)}, "the bias");
  return attend_to_self(call, projected, optional_term(builder, call, 3),
                        optional_term(builder, call, 4), optional_term(builder, call, 5));
}

Value quantized_attention(GraphBuilder& builder, Call& call) {
  const auto input = [&](std::size_t index) { return input_term(builder, call, index); };
  const auto optional = [&](std::size_t index) { return optional_term(builder, call, index); };
  const Term product =
      scaled_product({input(0), optional(6)}, input(3), {input(1), optional(7)}, input(4));
  const Term projected =
      product.widened() + input(2).checked({product.extent(-1)}, "the bias").widened();
  return attend_to_self(call, projected.cast(input(2).dtype()), optional(5), optional(8),
                        std::nullopt);
}

Value multi_head_attention(GraphBuilder& builder, Call& call) {
  if (!call.has_input(2)) fail(ErrorCode::unsupported, "packed keys and values are not supported");
  const int64_t count = positive_integer(call, "num_heads");
  const std::optional<Term> biases = optional_term(builder, call, 3);
  const Size width = input_term(builder, call, 0).of_rank(3, "the query").extent(2);
  const auto read = [&](int64_t index) {
    const Term x = input_term(builder, call, index);
    if (x.rank() == 4) return x;  // from an earlier run, and so with its bias
    return split_heads(biases ? x + biases->slice(0, width * index, x.extent(-1)) : x, count);
  };
  Heads heads{read(0), read(1), read(2)};
  Size past = 0;
  if (const auto past_key = optional_term(builder, call, 6)) {
    past = past_key->extent(2);
    heads.key = past_key->append(heads.key, 2);
    heads.value = input_term(builder, call, 7).append(heads.value, 2);
  }
  call.set_output(1, heads.key);
  call.set_output(2, heads.value);
  return attend(call, heads, past, optional_term(builder, call, 4),
                optional_term(builder, call, 5));
}

Heads read_grouped_heads(GraphBuilder& builder, Call& call) {
  const int64_t queries = positive_integer(call, "num_heads");
  const int64_t shared = positive_integer(call, "kv_num_heads");
  const auto read = [&](std::size_t index, int64_t count) {
    return split_heads(input_term(builder, call, index), count);
  };
  if (call.has_input(1)) return {read(0, queries), read(1, shared), read(2, shared)};
  const Term all = read(0, queries + (2 * shared));
  return {all.slice(1, 0, queries), all.slice(1, queries, shared),
          all.slice(1, queries + shared, shared)};
}

/// A softmax in which each head may have one more score, which belongs to no key.
Term probabilities_with_sink(const Term& scores, Call& call) {
  std::optional<Term> sinks = optional_term(scores.builder(), call, 11);
  if (call.integer("smooth_softmax", 0) != 1 && !sinks) return probabilities_of(scores);
  const Size heads = scores.extent(1);
  const Term sink = sinks ? sinks->reshape({heads, 1, 1}).cast(scores.dtype()) : scores.like(0);
  const Term column = sink.broadcast_to({scores.extent(0), heads, scores.extent(2), 1});
  return probabilities_of(scores.append(column, 3)).slice(3, 0, scores.extent(3));
}

/// Each sample has its own length, and the cache may have room to spare.
Value group_query_attention(GraphBuilder& builder, Call& call) {
  Heads heads = read_grouped_heads(builder, call);
  const Size batch = heads.query.extent(0);
  const Size length = heads.query.extent(2);
  const Size total = max(call.size(6), 0);
  const Term lengths = per_sample(input_term(builder, call, 5), batch, "seqlens_k") + 1;
  // A first prompt is padded on the right, so its samples all start at 0.
  const Term fresh = lengths.like(length);
  const Term starts = choose(fresh.equals(lengths.like(total)), 0, (lengths - fresh).at_least(0));
  const Term positions = starts.reshape({batch, 1}) + Term::iota(builder, length);

  const bool interleaved = call.flag("rotary_interleaved");
  const Term angles = optional_term(builder, call, 9).value_or(positions);
  if (call.flag("do_rotary")) {
    const Term cosines = input_term(builder, call, 7).rows(angles);
    const Term sines = input_term(builder, call, 8).rows(angles);
    heads.query = rotated(heads.query, cosines, sines, interleaved);
    heads.key = rotated(heads.key, cosines, sines, interleaved);
  } else {
    call.item(7);
    call.item(8);
  }

  const auto updated = [&](std::size_t index, const Term& update) {
    const Term empty = update.like(0).broadcast_to({batch, update.extent(1), 0, update.extent(3)});
    const Term past = optional_term(builder, call, index).value_or(empty).of_rank(4, "the past");
    const Size room = max(total, past.extent(2));
    const Shape shape = {batch, update.extent(1), room, update.extent(3)};
    if (past.extent(2) == 0)
      return written(update.like(0).broadcast_to(shape), update, positions, 2);
    const Term grown = past.pad(2, 0, room - past.extent(2)).checked(shape, "the past");
    // What lies beyond a sample's length may be anything, even NaN.
    const Term is_valid = Term::iota(builder, room, 1) < starts;
    return written(choose(is_valid, grown, 0), update, positions, 2);
  };
  const Term key = updated(3, heads.key);
  const Term value = updated(4, heads.value);
  call.set_output(1, key);
  call.set_output(2, value);

  const Term scores = capped(call, attention_scores(call, heads.query, key.slice(2, 0, total)));
  ScoreMask mask(scores, starts);
  mask.allow_only(mask.keys() < lengths);
  const int64_t window = call.integer("local_window_size", -1);
  mask.limit_window(window > 0 ? window - 1 : -1, call.flag("causal", true) ? 0 : -1);
  if (const auto bias = optional_term(builder, call, 10)) mask.add(*bias);
  call.ignore("qk_output");  // only bears on the fourth output, which is refused
  const Term probabilities = probabilities_with_sink(mask.masked_scores(), call);
  const Term y = head_product(probabilities.cast(value.dtype()), value.slice(2, 0, total));
  return merge_heads(window > 0 ? mask.without_blind_rows(y) : y);
}

constexpr auto operators = std::to_array<Operator>({
    {"com.microsoft.Attention", attention},
    {"com.microsoft.GroupQueryAttention", group_query_attention},
    {"com.microsoft.MultiHeadAttention", multi_head_attention},
    {"com.microsoft.QAttention", quantized_attention},
});

}  // namespace

std::span<const Operator> microsoft_attention_operators() { return operators; }

}  // namespace turnout::onnx
