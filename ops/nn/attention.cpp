// From PyTorch's layout and optional arguments to the operands of the IR's attention.
#include "ir/attention.h"

#include <bit>
#include <cmath>

#include "lazy/state.h"
#include "ops/arrays/axes.h"
#include "ops/arrays/indexing.h"
#include "ops/elementwise/promotion.h"
#include "passes/attention.h"
#include "turnout/nn.h"
#include "turnout/operations.h"

namespace turnout::nn {
namespace {

constexpr std::string_view name = "scaled_dot_product_attention";

/// Which of the optional tensors follow the query, key and value, in this order.
struct Given {
  bool mask, slopes, offset, length, factors;
};

class Arranger {
 public:
  Arranger(GraphBuilder& builder, const Values& inputs) : b_(builder), in_(inputs) {
    for (const Value x : std::span(in_).first(3)) {
      const Shape shape = b_.shape(x);
      leading_ = broadcast_shapes(leading_, {shape.begin(), shape.end() - 3});
    }
    samples_ = element_count(leading_);
  }

  Value attend(const Given& given, Attributes attributes) {
    Values all;
    for (const Value x : std::span(in_).first(3)) {
      const Shape shape = b_.shape(x);
      all.push_back(b_.move_axis(by_sample("an operand", x, {shape.end() - 3, shape.end()}), 1, 2));
    }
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
    Value result = b_.add(Op::attention, all, std::move(attributes));
    if (given.factors) {
      const Node fused = b_.graph().node(result);
      result = spell_attention(b_, fused,
                               by_sample("the dropout", in_.back(), {query[2], query[1], keys}));
    }
    result = b_.move_axis(result, 1, 2);
    const Shape shape = b_.shape(result);
    return b_.reshape(result, followed_by(leading_, {shape.begin() + 1, shape.end()}));
  }

 private:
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
};

int64_t reach(const std::optional<int64_t>& window) {
  if (window && *window < 0)
    fail(ErrorCode::invalid_argument, "{}: a window cannot be {}", name, *window);
  return window ? std::min(*window, Attention::farthest) : -1;
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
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
  Given given{options.attn_mask.has_value(), options.alibi_slopes.has_value(),
              options.query_offset.has_value(), options.key_length.has_value()};
  // The kernels need fixed widths.
  for (Tensor& x : std::span(operands).first(3))
    x = x.extent(-1).is_constant() ? x : narrow(x, -1, 0, static_cast<int64_t>(x.extent(-1)));
  const double scale =
      options.scale.value_or(1 / std::sqrt(std::max<int64_t>(query.extent(-1), 1)));
  const int64_t left = reach(options.left_window);
  const int64_t right = options.is_causal ? 0 : reach(options.right_window);
  const op::Attention attributes{scale, options.softcap, left, right};
  const auto attend = [&] {
    return lazy::operation(
        name,
        {given.mask, given.slopes, given.offset, given.length, given.factors, left, right,
         std::bit_cast<int64_t>(scale), std::bit_cast<int64_t>(options.softcap)},
        operands, [=](GraphBuilder& b, const Values& in) {
          return Arranger(b, in).attend(given, attributes);
        });
  };
  Tensor result = attend();
  if (options.dropout_p != 0) {
    Integers weights = result.shape();
    weights.back() = key.extent(-2);
    operands.push_back(with_context(name, [&] {
      return dropout(ones(weights, compute_type(dtype)), options.dropout_p, true,
                     options.generator);
    }));
    given.factors = true;
    result = attend();
  }
  return std::max({query.ndim(), key.ndim(), value.ndim()}) == 2 ? squeeze(result, {0}) : result;
}

}  // namespace turnout::nn
