#include "passes/attention.h"

#include "ir/attention.h"
#include "ir/constants.h"

namespace turnout {
namespace {

using enum Op;
using Result = Attention::Result;

/// Its matrices are [samples, heads, queries, keys], in the compute type.
class Speller {
 public:
  Speller(GraphBuilder& builder, const Node& node)
      : b_(builder), in_(node.inputs), a_(builder.graph(), node), wide_(compute_type(a_.dtype)) {
    const Value bias = in_[Attention::bias];
    const std::optional<Array> uniform = splat(b_.graph(), bias);
    may_hide_ = a_.left >= 0 || a_.right >= 0 || !uniform || uniform->real(0) != 1;
    const Value keys = b_.iota(a_.keys);
    const Value positions = b_.apply(
        add, {b_.reshape(b_.iota(a_.queries), {a_.queries, 1}), by_sample(Attention::offsets)});
    const Value ahead = b_.apply(subtract, {keys, positions});
    const auto at_most = [&](Value x, int64_t limit) {
      return b_.apply(less_equal, {x, b_.sizes({limit}, {})});
    };
    Value visible = b_.apply(less, {keys, by_sample(Attention::lengths)});
    if (a_.left >= 0)
      visible = b_.apply(logical_and, {visible, at_most(b_.apply(negative, {ahead}), a_.left)});
    if (a_.right >= 0) visible = b_.apply(logical_and, {visible, at_most(ahead, a_.right)});

    Value logits = b_.apply(multiply, products(Attention::query, Attention::key), a_.scale);
    if (a_.softcap > 0) {
      share_of_cap_ = b_.apply(tanh, {b_.apply(divide, logits, a_.softcap)});
      logits = b_.apply(multiply, share_of_cap_, a_.softcap);
    }
    distances_ = b_.cast(b_.apply(abs, {ahead}), wide_);
    const Value slopes = b_.reshape(in_[Attention::slopes], {a_.samples, a_.heads(), 1, 1});
    logits = b_.apply(subtract, {logits, b_.apply(multiply, {slopes, distances_})});
    if (may_hide_) {
      const Value is_sound = b_.reduce(minimum, is_finite(as_given(Attention::key)), {3});
      logits = b_.apply(select, {b_.move_axis(is_sound, 2, 3), logits, b_.scalar(wide_, NAN)});
    }
    if (b_.dtype(bias) == DType::boolean) {
      visible = b_.apply(logical_and, {visible, bias});
    } else {
      logits = b_.apply(add, {logits, b_.cast(bias, wide_)});
      if (!a_.strict) logits = unless(bias, -INFINITY, -INFINITY, logits);
    }
    logits_ = b_.apply(select, {visible, logits, b_.scalar(wide_, -INFINITY)});
  }

  Value result(std::optional<Value> factors) {
    if (!a_.is_gradient()) return forward(factors);
    if (a_.gives == Result::value_gradient) return to_keys(weights(), Attention::cotangent);
    Value change = b_.apply(multiply, logit_gradient(), a_.scale);
    if (a_.softcap > 0) {
      const Value square = b_.apply(multiply, {share_of_cap_, share_of_cap_});
      change = b_.apply(multiply, {change, b_.apply(subtract, {b_.scalar(wide_, 1), square})});
    }
    return a_.gives == Result::key_gradient ? to_keys(change, Attention::query)
                                            : to_queries(change, Attention::key);
  }

  Value logit_gradient() {
    const Value surplus = b_.apply(subtract, {products(Attention::cotangent, Attention::value),
                                              by_query(in_[Attention::agreement])});
    return b_.apply(multiply, {weights(), surplus});
  }

  Value slope_gradient() {
    const Value sums = b_.reduce(add, b_.apply(multiply, {logit_gradient(), distances_}), {2, 3});
    return b_.apply(negative, {b_.squeeze(sums, {2, 3})});
  }

 private:
  Value swap_axes(Value x) { return b_.move_axis(x, 1, 2); }
  Value by_sample(Attention::Operand operand) {
    return b_.reshape(in_[operand], {a_.samples, 1, 1, 1});
  }
  Value by_query(Value x) {
    return b_.reshape(swap_axes(x), {a_.samples, a_.heads(), a_.queries, 1});
  }
  Value is_finite(Value x) { return b_.apply(less, b_.apply(abs, {x}), INFINITY); }

  /// `x`, but `instead` where `tested` is `number`.
  Value unless(Value tested, double number, double instead, Value x) {
    return b_.apply(select, {b_.apply(equal, tested, number), b_.scalar(wide_, instead), x});
  }

  /// [samples, heads, length, width]. Keys that do not exist may hold anything, so they become 0.
  Value as_given(Attention::Operand operand) {
    Value x = swap_axes(b_.cast(in_[operand], wide_));
    if (operand != Attention::key && operand != Attention::value) return x;
    const Value exists =
        b_.apply(less, {b_.reshape(b_.iota(a_.keys), {a_.keys, 1}), by_sample(Attention::lengths)});
    const Size width = b_.shape(x).back();
    x = b_.reshape(b_.apply(select, {exists, x, b_.scalar(wide_, 0)}),
                   {a_.samples, a_.shared_heads, 1, a_.keys, width});
    return b_.reshape(b_.broadcast_to(x, {a_.samples, a_.shared_heads, a_.group, a_.keys, width}),
                      {a_.samples, a_.heads(), a_.keys, width});
  }

  /// A product would carry a hidden NaN or infinity to every query. So they are left out of keys
  /// and values, and put back for the queries that see them.
  Value by_head(Attention::Operand operand) {
    const Value x = as_given(operand);
    if (!may_hide_ || (operand != Attention::key && operand != Attention::value)) return x;
    return b_.apply(select, {is_finite(x), x, b_.scalar(wide_, 0)});
  }

  /// What the values that are not finite add to the output. A NaN counts as both infinities.
  Value unbounded_part(Value weights) {
    const Value values = as_given(Attention::value);
    const Value counts = b_.cast(b_.apply(less, {b_.scalar(wide_, 0), weights}), wide_);
    const auto towards_infinity = [&](Value x) {
      const Value beyond = b_.cast(b_.apply(logical_not, {b_.apply(less, x, INFINITY)}), wide_);
      return unless(b_.matmul(counts, beyond), 0, 0, b_.scalar(wide_, INFINITY));
    };
    const Value upwards = towards_infinity(values);
    const Value both =
        b_.apply(subtract, {upwards, towards_infinity(b_.apply(negative, {values}))});
    return b_.cast(swap_axes(both), a_.dtype);
  }

  Value products(Attention::Operand of_query, Attention::Operand of_key) {
    const Value left = by_head(of_query);
    return b_.matmul(left, b_.move_axis(by_head(of_key), 2, 3));
  }

  Value to_queries(Value matrix, Attention::Operand mixed) {
    return b_.cast(swap_axes(b_.matmul(matrix, by_head(mixed))), a_.dtype);
  }

  Value to_keys(Value matrix, Attention::Operand mixed) {
    const Value turned = b_.move_axis(matrix, 2, 3);
    const Value each = b_.matmul(turned, by_head(mixed));
    const Value grouped =
        b_.reshape(each, {a_.samples, a_.shared_heads, a_.group, a_.keys, b_.shape(each).back()});
    return b_.cast(swap_axes(b_.squeeze(b_.reduce(add, grouped, {2}), {2})), a_.dtype);
  }

  Value forward(std::optional<Value> factors) {
    const Value top = b_.reduce(maximum, logits_, {3});
    const Value shift = unless(top, -INFINITY, 0, top);
    const Value powers = b_.apply(exp, {b_.apply(subtract, {logits_, shift})});
    const Value total = unless(top, -INFINITY, a_.strict ? 0 : 1, b_.reduce(add, powers, {3}));
    if (a_.gives == Result::output) {
      Value weights = b_.apply(divide, {powers, total});
      if (factors) weights = b_.apply(multiply, {weights, *factors});
      const Value output = to_queries(weights, Attention::value);
      return may_hide_ ? b_.apply(add, {output, unbounded_part(weights)}) : output;
    }
    const Value rest = unless(top, -INFINITY, -INFINITY, b_.apply(log, {total}));
    return swap_axes(a_.has_two_terms ? b_.concat({top, rest}, 3)
                                      : b_.squeeze(b_.apply(add, {top, rest}), {3}));
  }

  Value weights() {
    const Value sums = in_[Attention::logsumexp];
    Value shifted = logits_;
    for (const Value term :
         a_.has_two_terms ? Values{b_.slice(sums, 3, 0, 1), b_.slice(sums, 3, 1, 1)} : Values{sums})
      shifted = b_.apply(subtract, {shifted, by_query(term)});
    return b_.apply(exp, {unless(logits_, -INFINITY, -INFINITY, shifted)});
  }

  GraphBuilder& b_;
  Values in_;
  Attention a_;
  DType wide_;
  bool may_hide_;
  Value logits_, share_of_cap_, distances_;
};

}  // namespace

Value spell_attention(GraphBuilder& b, const Node& node, std::optional<Value> factors) {
  return Speller(b, node).result(factors);
}

Value logsumexp_of(GraphBuilder& b, const Node& attention) {
  op::Attention of_sums = attention.as<op::Attention>();
  of_sums.logsumexp = 2;
  return b.add(Op::attention, attention.inputs, of_sums);
}

Value pull_through_attention(GraphBuilder& b, const Node& node, Value output, Value logsumexp,
                             std::size_t i, Value cotangent) {
  const DType wide = compute_type(b.dtype(output));
  const Value products = b.apply(multiply, {b.cast(output, wide), b.cast(cotangent, wide)});
  Node gradient{attention_gradient, node.inputs, node.attributes};
  gradient.inputs.insert(gradient.inputs.end(),
                         {cotangent, logsumexp, b.squeeze(b.reduce(add, products, {3}), {3})});
  gradient.as<op::Attention>().of = i <= Attention::value ? static_cast<int64_t>(i) : 0;
  if (i == Attention::bias)
    return b.cast(Speller(b, gradient).logit_gradient(), b.dtype(node.inputs[i]));
  if (i == Attention::slopes) return Speller(b, gradient).slope_gradient();
  return b.add(gradient.op, gradient.inputs, gradient.attributes);
}

}  // namespace turnout
