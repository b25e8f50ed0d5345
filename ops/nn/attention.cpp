// From PyTorch's layout and optional arguments to the operands of the IR's attention.
#include "ops/nn/attention.h"

#include <bit>
#include <cmath>

#include "ir/attention.h"
#include "lazy/state.h"
#include "ops/arrays/axes.h"
#include "ops/arrays/indexing.h"
#include "ops/elementwise/promotion.h"
#include "passes/attention.h"
#include "turnout/operations.h"

namespace turnout::nn {
namespace {

constexpr std::string_view name = "scaled_dot_product_attention";

/// Which of the optional tensors follow the query, key and value, in this order.
struct Given {
  bool mask, slopes, offset, length;
};

class Arranger {
 public:
  Arranger(GraphBuilder& builder, const Values& inputs, const Given& given, Attributes attributes)
      : b_(builder), in_(inputs) {
    for (const Value x : std::span(in_).first(3)) {
      const Shape shape = b_.shape(x);
      leading_ = broadcast_shapes(leading_, {shape.begin(), shape.end() - 3});
    }
    samples_ = element_count(leading_);
    node_ = {Op::attention, operands(given), std::move(attributes)};
  }

  Value attend() { return by_head(b_.add(node_.op, node_.inputs, node_.attributes)); }

  /// The last input has the factors.
  Value attend_with_dropout() {
    const Node fused = b_.graph().node(b_.add(node_.op, node_.inputs, node_.attributes));
    const Shape query = b_.shape(fused.inputs[Attention::query]);
    const Size keys = b_.shape(fused.inputs[Attention::key])[1];
    return by_head(spell_attention(
        b_, fused, by_sample("the dropout", in_.back(), {query[2], query[1], keys})));
  }

  Value logsumexp() { return with_leading(logsumexp_of(b_, node_)); }

  /// The last inputs are those of an AttentionPass.
  Value gradient(std::size_t operand) {
    const Value output = by_position(in_.end()[-3]);
    const Value sums = by_sample(in_.end()[-2]);
    return by_head(
        pull_through_attention(b_, node_, output, sums, operand, by_position(in_.back())));
  }

 private:
  Values operands(const Given& given) {
    Values all;
    for (const Value x : std::span(in_).first(3)) all.push_back(by_position(x));
    const Shape query = b_.shape(all[0]);
    const Size keys = b_.shape(all[1])[1];
    auto next = in_.begin() + 3;
    const Value mask = given.mask ? *next++ : b_.scalar(DType::boolean, 1);
    const Value slopes = given.slopes ? *next++ : b_.scalar(compute_type(b_.dtype(all[0])), 0);
    Value offset = given.offset ? *next++ : b_.scalar(DType::i64, 0);
    const Value length = given.length ? checked(*next, keys) : b_.sizes({keys}, {});
    if (given.length && !given.offset)
      offset = b_.apply(Op::subtract, {length, b_.sizes({query[1]}, {})});
    all.insert(all.end(),
               {by_sample("attn_mask", mask, {query[2], query[1], keys}),
                by_sample("alibi_slopes", slopes, {query[2]}),
                by_sample("query_offset", offset, {}), by_sample("key_length", length, {})});
    return all;
  }

  Value by_sample(Value x) {
    const Shape shape = b_.shape(x);
    return by_sample("an operand", x, {shape.end() - 3, shape.end()});
  }
  Value with_leading(Value x) {
    const Shape shape = b_.shape(x);
    return b_.reshape(x, followed_by(leading_, {shape.begin() + 1, shape.end()}));
  }
  /// From PyTorch's order of the axes to the IR's, and back.
  Value by_position(Value x) { return b_.move_axis(by_sample(x), 1, 2); }
  Value by_head(Value x) { return with_leading(b_.move_axis(x, 1, 2)); }

  static Shape followed_by(Shape shape, const Shape& more) {
    shape.insert(shape.end(), more.begin(), more.end());
    return shape;
  }

  Value by_sample(std::string_view what, Value x, const Shape& own) {
    return with_context(what, [&] {
      return b_.reshape(b_.broadcast_to(x, followed_by(leading_, own)),
                        followed_by({samples_}, own));
    });
  }

  /// A run fails unless `length` is from 0 to `keys`. A negative index would count from the end.
  Value checked(Value length, const Size& keys) {
    const std::string own = b_.name();
    b_.set_name("key_length");
    const Value index =
        b_.apply(Op::select, {b_.apply(Op::less, length, 0),
                              b_.apply(Op::subtract, {length, b_.sizes({keys + 1}, {})}), length});
    const Value result = b_.gather(b_.iota(keys + 1), {index}, 0);
    b_.set_name(own);
    return result;
  }

  GraphBuilder& b_;
  const Values& in_;
  Shape leading_;
  Size samples_;
  Node node_;
};

int64_t reach(const std::optional<int64_t>& window) {
  if (window && *window < 0)
    fail(ErrorCode::invalid_argument, "{}: a window cannot be {}", name, *window);
  return window ? std::min(*window, Attention::farthest) : -1;
}

/// The arguments of one call, checked and converted.
struct Call {
  Tensors operands;
  Given given;
  op::Attention attributes;

  /// Records what `arrange` gives, where `further` follows the operands. `kind` tells those apart.
  template <typename Arrange>
  Tensor record(int64_t kind, const Tensors& further, Arrange arrange) const {
    Tensors all = operands;
    all.insert(all.end(), further.begin(), further.end());
    return lazy::operation(
        name,
        {kind, given.mask, given.slopes, given.offset, given.length, attributes.left,
         attributes.right, std::bit_cast<int64_t>(attributes.scale),
         std::bit_cast<int64_t>(attributes.softcap)},
        all, [given = given, attributes = attributes, arrange](GraphBuilder& b, const Values& in) {
          Arranger arranger(b, in, given, attributes);
          return std::invoke(arrange, arranger);
        });
  }
};

/// The gradients have the numbers of their operands.
enum Kind : std::uint8_t { plain = 3, with_dropout, of_logsumexp };

Call call_of(const Tensor& query, const Tensor& key, const Tensor& value,
             const AttentionOptions& options) {
  require(std::min({query.ndim(), key.ndim(), value.ndim()}) < 2
              ? Truth(false)
              : both(query.extent(-1) == key.extent(-1), key.extent(-2) == value.extent(-2)),
          "{}: expected [..., queries, width], [..., keys, width] and [..., keys, any], found {}, "
          "{} and {}",
          name, query.shape(), key.shape(), value.shape());
  Tensors operands = promote({query, key, value}, true);
  for (Tensor& x : operands) x = x.ndim() == 2 ? expand_dims(x, 0) : x;
  const DType dtype = operands[0].dtype();
  if (const std::optional<Tensor>& mask = options.attn_mask) {
    if (mask->dtype() != DType::boolean && !is_float(mask->dtype()))
      fail(ErrorCode::invalid_argument, "{}: a mask holds booleans or floats, not {}", name,
           mask->dtype());
    operands.push_back(mask->dtype() == DType::boolean || mask->dtype() == dtype
                           ? *mask
                           : astype(*mask, compute_type(dtype)));
  }
  if (options.alibi_slopes) operands.push_back(astype(*options.alibi_slopes, compute_type(dtype)));
  for (const std::optional<Tensor>& count : {options.query_offset, options.key_length}) {
    if (count)
      operands.push_back(with_context(name, [&] { return astype(as_index(*count), DType::i64); }));
  }
  const Given given{options.attn_mask.has_value(), options.alibi_slopes.has_value(),
                    options.query_offset.has_value(), options.key_length.has_value()};
  // The kernels need fixed widths.
  for (Tensor& x : std::span(operands).first(3))
    x = x.extent(-1).is_constant() ? x : narrow(x, -1, 0, static_cast<int64_t>(x.extent(-1)));
  const double scale =
      options.scale.value_or(1 / std::sqrt(std::max<int64_t>(query.extent(-1), 1)));
  const int64_t left = reach(options.left_window);
  const int64_t right = options.is_causal ? 0 : reach(options.right_window);
  return {operands, given, {scale, options.softcap, left, right}};
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  const Call call = call_of(query, key, value, options);
  Tensor result = call.record(plain, {}, &Arranger::attend);
  if (options.dropout_p != 0) {
    Integers weights = result.shape();
    weights.back() = key.extent(-2);
    const Tensor factors = with_context(name, [&] {
      return dropout(ones(weights, compute_type(result.dtype())), options.dropout_p, true,
                     options.generator);
    });
    result = call.record(with_dropout, {factors}, &Arranger::attend_with_dropout);
  }
  return std::max({query.ndim(), key.ndim(), value.ndim()}) == 2 ? squeeze(result, {0}) : result;
}

Tensor attention_logsumexp(const Tensor& query, const Tensor& key, const Tensor& value,
                           const AttentionOptions& options) {
  return call_of(query, key, value, options).record(of_logsumexp, {}, &Arranger::logsumexp);
}

Tensors attention_gradients(const Tensor& query, const Tensor& key, const Tensor& value,
                            const AttentionOptions& options, const AttentionPass& pass) {
  const Call call = call_of(query, key, value, options);
  Tensors gradients;
  for (const Attention::Operand operand : {Attention::query, Attention::key, Attention::value}) {
    gradients.push_back(
        call.record(operand, {pass.output, pass.logsumexp, pass.cotangent},
                    [operand](Arranger& arranger) { return arranger.gradient(operand); }));
  }
  return gradients;
}

}  // namespace turnout::nn
