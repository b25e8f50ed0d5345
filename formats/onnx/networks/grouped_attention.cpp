// ONNX Runtime's GroupQueryAttention. Each sample has its own length, and the cache may have room
// to spare, hold codes, or keep only a window.
#include "formats/onnx/networks/heads.h"

namespace turnout::onnx {
namespace {

enum Input : std::uint8_t {
  past_key = 3,
  past_value,
  last_positions,
  total_length,
  cosines,
  sines,
  position_ids,
  bias,
  head_sink,
  key_scale,
  value_scale,
  query_norm,
  key_norm,
  query_lengths
};

/// How the cache holds keys, or values.
class Coding {
 public:
  Coding(Call& call, std::string_view attribute, Input scale) {
    if (call.choice(attribute, {"NONE", "PER_TENSOR", "PER_CHANNEL"}) == "NONE") {
      call.ignore("kv_cache_bit_width");
      return;
    }
    scale_ = call.tensor(scale);
    bits_ = call.integer("kv_cache_bit_width", 8);
    expect(bits_ == 4 || bits_ == 8, "kv_cache_bit_width is {}, expected 4 or 8", bits_);
  }

  Tensor encoded(const Tensor& x) const {
    if (!scale_) return x;
    const int most = (1 << (bits_ - 1)) - 1;
    const Tensor steps = spread(*scale_, x);
    const Tensor codes = clip(round(where(equal(steps, 0), 0, widen(x) / steps)), -most - 1, most);
    if (bits_ == 8) return astype(codes, DType::i8);
    const Tensor pairs = unflatten(astype(codes + 8, DType::u8), 3, {-1, 2});
    return picked(pairs, 4, 0) | (picked(pairs, 4, 1) << 4);
  }

  Tensor decoded(const Tensor& cache, DType dtype) const {
    if (!scale_) return cache;
    Tensor codes = astype(cache, DType::f32);
    if (bits_ == 4)
      codes = astype(merge_axes(stack({cache & 15, cache >> 4}, 4), 3), DType::f32) - 8;
    return astype(codes * spread(*scale_, codes), dtype);
  }

 private:
  static Tensor spread(const Tensor& scale, const Tensor& x) {
    if (is_certain(scale.size() == 1)) return reshape(scale, {});
    return reshape(scale, {1, x.extent(1), 1, x.extent(3)});
  }

  std::optional<Tensor> scale_;
  int64_t bits_ = 0;
};

class GroupedAttention {
 public:
  explicit GroupedAttention(Call& call)
      : call_(call),
        heads_(read_heads(call)),
        batch_(heads_.query.extent(0)),
        length_(heads_.query.extent(2)),
        total_(max(call.size(total_length), 0)),
        window_(call.integer("local_window_size", -1)),
        slides_(call.flag("sliding_window_cache")),
        ends_(per_sample(call.tensor(last_positions), batch_, "seqlens_k") + 1),
        starts_(find_starts()) {
    expect(!slides_ || (window_ > 0 && call.has_input(past_key)),
           "sliding_window_cache needs a local_window_size and a past");
    if (!slides_) return;
    const Size capacity = call.tensor(past_key, 4).extent(2);
    call.require(min(capacity - window_, 0), "a cache of {} is shorter than the window",
                 {capacity});
    evicted_ = evicted_by(starts_);
  }

  Tensor run() {
    normalize();
    rotate();
    const Tensor key = extended(past_key, heads_.key, {call_, "k_quant_type", key_scale});
    const Tensor value = extended(past_value, heads_.value, {call_, "v_quant_type", value_scale});
    const bool has_sink = call_.integer("smooth_softmax", 0) == 1 || call_.has_input(head_sink);
    const bool shows = call_.integer("qk_output", 0) != 0 && call_.wants(3);
    return merge_heads(has_sink || shows || !key.extent(3).is_constant() ||
                               !value.extent(3).is_constant()
                           ? spelled(key, value, has_sink)
                           : fused(key, value));
  }

 private:
  static Heads read_heads(Call& call) {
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

  Tensor find_starts() {
    if (const auto given = call_.optional(query_lengths))
      return maximum(ends_ - per_sample(*given, batch_, "query_seqlens"), 0);
    // A first prompt is padded on the right, so its samples all start at 0.
    const Tensor fresh = astype(length_, DType::i64);
    return where(equal(fresh, astype(total_, DType::i64)), 0, maximum(ends_ - fresh, 0));
  }

  /// How many of `tokens` a sliding cache has let go, which it does in steps of its spare room.
  Tensor evicted_by(const Tensor& tokens) {
    const Tensor capacity = astype(call_.tensor(past_key).extent(2), DType::i64);
    const Tensor step = capacity - astype(window_ - 1, DType::i64);
    return floor_divide(maximum(tokens - capacity, 0) + step - 1, step) * step;
  }

  /// Among the keys that are kept.
  Tensor kept(const Tensor& position) const { return evicted_ ? position - *evicted_ : position; }
  Tensor each_from(const Tensor& starts) const {
    return reshape(starts, {batch_, 1}) + count_to(length_);
  }

  void normalize() {
    const double common = call_.real("qk_norm_epsilon", 1e-6F);
    const auto apply = [&](Tensor& x, Input weight, std::string_view name) {
      const double epsilon = call_.real(name, static_cast<float>(common));
      if (!call_.has_input(query_norm) && !call_.has_input(key_norm)) return;
      x = astype(nn::rms_norm(x, with_shape(call_.tensor(weight), {x.extent(3)}, "a norm's weight"),
                              epsilon),
                 x.dtype());
    };
    apply(heads_.query, query_norm, "q_norm_epsilon");
    apply(heads_.key, key_norm, "k_norm_epsilon");
  }

  void rotate() {
    const bool interleaved = call_.flag("rotary_interleaved");
    // The padding of a chunk may lie beyond the tables.
    const Tensor own = call_.has_input(query_lengths)
                           ? minimum(each_from(starts_), reshape(ends_, {batch_, 1}) - 1)
                           : each_from(starts_);
    const Tensor positions = call_.optional(position_ids).value_or(own);
    if (!call_.flag("do_rotary")) {
      call_.item(cosines);
      call_.item(sines);
      return;
    }
    for (Tensor* x : {&heads_.query, &heads_.key})
      *x = rotated(*x, take(call_.tensor(cosines), positions), take(call_.tensor(sines), positions),
                   interleaved);
  }

  /// Sets the present, and gives what attention reads.
  Tensor extended(Input index, const Tensor& fresh, const Coding& coding) {
    const Tensor update = coding.encoded(fresh);
    const auto zeros = [&](const Size& rows) {
      return broadcast_to(astype(0, update.dtype()),
                          {batch_, update.extent(1), rows, update.extent(3)});
    };
    Tensor past = of_rank(call_.optional(index).value_or(zeros(0)), 4, "the past");
    const Size capacity = past.extent(2);
    past = with_shape(past, zeros(capacity).shape(), "the past");
    expect(past.dtype() == update.dtype(), "expected a past of {}, found {}", update.dtype(),
           past.dtype());
    Tensor all = past;
    if (slides_) {
      all = pad_axis(past, 2, 0, length_);
    } else if (call_.is_state(index)) {  // it keeps its size, and is written in place
      call_.require(max(total_ - capacity, 0),
                    "the state is full: it holds {} tokens, and {} are needed", {capacity, total_});
    } else if (const Size room = max(total_, capacity); is_certain(capacity == 0)) {
      all = zeros(room);
    } else {
      // What lies beyond a sample's length may be anything, even NaN.
      all = where(count_to(room, 1) < starts_, pad_axis(past, 2, 0, room - capacity), 0);
      all = with_shape(all, zeros(room).shape(), "the past");
    }
    all = written(all, update, each_from(kept(starts_)), 2);
    Tensor present = all;
    if (slides_) {
      const Tensor rows = count_to(capacity, 1) + kept(evicted_by(ends_));
      present = take_along_axis(
          all, broadcast_to(minimum(rows, astype(all.extent(2) - 1, DType::i64)), past.shape()), 2);
    }
    call_.set_output(index - past_key + 1, present);
    return coding.decoded(all, fresh.dtype());
  }

  /// With a column for each of `keys`.
  std::optional<Tensor> bias_for(const Size& keys) {
    std::optional<Tensor> given = call_.optional(bias);
    if (!given || !evicted_) return given;
    const Shape shape = {batch_, of_rank(*given, 4, "the bias").extent(1), length_, keys};
    const Tensor columns = minimum(count_to(keys) + *evicted_, astype(total_ - 1, DType::i64));
    return take_along_axis(broadcast_to(*given, {batch_, shape[1], length_, total_}),
                           broadcast_to(columns, shape), 3);
  }

  Tensor up_to_total(const Tensor& x) const { return slides_ ? x : narrow(x, 2, 0, total_); }

  Tensor fused(Tensor key, Tensor value) {
    if (call_.has_input(bias)) {
      key = up_to_total(key);
      value = up_to_total(value);
    }
    return nn::scaled_dot_product_attention(
        heads_.query, key, value,
        {.attn_mask = bias_for(key.extent(2)),
         .is_causal = call_.flag("causal", true),
         .scale = nonzero_scale(call_),
         .left_window = window_ > 0 ? std::optional(window_ - 1) : std::nullopt,
         .softcap = std::max(call_.real("softcap", 0.0F), 0.0),
         .key_length = reshape(kept(ends_), {batch_}),
         .query_offset = reshape(kept(starts_), {batch_})});
  }

  Tensor spelled(const Tensor& key, const Tensor& value, bool has_sink) {
    const Tensor scores =
        capped(call_, attention_scores(heads_.query, up_to_total(key), nonzero_scale(call_)));
    const Size& keys = scores.extent(3);
    ScoreMask mask(scores, kept(starts_));
    mask.allow_only(mask.keys() < kept(ends_));
    mask.limit_window(window_ > 0 ? window_ - 1 : -1, call_.flag("causal", true) ? 0 : -1);
    if (const auto added = bias_for(keys)) mask.add(*added);
    const Tensor masked = mask.masked_scores();
    const Tensor weights = has_sink ? softmax_with_sink(masked) : nn::softmax_over(masked, {-1});
    if (const int64_t shown = call_.integer("qk_output", 0); shown != 0 && call_.wants(3)) {
      if (slides_) fail(ErrorCode::unsupported, "qk_output of a sliding cache is not supported");
      call_.set_output(3, astype(shown == 1 ? where(equal(masked, -INFINITY), 0, masked) : weights,
                                 value.dtype()));
    }
    const Tensor values = where(count_to(keys, 1) < kept(ends_), up_to_total(value), 0);
    const Tensor y = head_product(astype(weights, value.dtype()), values);
    return window_ > 0 ? mask.without_blind_rows(y) : y;
  }

  /// Each head has one more score, which belongs to no key.
  Tensor softmax_with_sink(const Tensor& scores) {
    const std::optional<Tensor> sinks = call_.optional(head_sink);
    const Size& heads = scores.extent(1);
    const Tensor sink = astype(sinks ? reshape(*sinks, {heads, 1, 1}) : Tensor(0), scores.dtype());
    const Tensor column = broadcast_to(sink, {scores.extent(0), heads, scores.extent(2), 1});
    return narrow(nn::softmax_over(concat({scores, column}, 3), {-1}), 3, 0, scores.extent(3));
  }

  Call& call_;
  Heads heads_;
  Size batch_, length_, total_;
  int64_t window_;
  bool slides_;
  // Positions in each sample, as [batch, 1, 1, 1].
  Tensor ends_, starts_;
  std::optional<Tensor> evicted_;  // the first that the past holds
};

Tensor group_query_attention(Call& call) { return GroupedAttention(call).run(); }

const Family family{{"com.microsoft.GroupQueryAttention", group_query_attention}};

}  // namespace

}  // namespace turnout::onnx
