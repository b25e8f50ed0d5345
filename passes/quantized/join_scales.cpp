// Between integers and the codes that follow from them lie a scale, a bias, perhaps a sum with
// other codes, and a division by the next scale. All that is linear, so it folds into one factor
// for each integer and one offset.
#include <algorithm>
#include <cmath>

#include "ir/constants.h"
#include "ir/rewrite.h"
#include "passes/channels.h"
#include "passes/quantized/quantized.h"

namespace turnout {
namespace {

/// Either may have one number for all channels.
template <typename Combine>
Channels combined(const Channels& a, const Channels& b, Combine combine) {
  Channels result(std::max(a.size(), b.size()));
  for (std::size_t i = 0; i < result.size(); ++i)
    result[i] = combine(a[i % a.size()], b[i % b.size()]);
  return result;
}

/// The offset, plus each value of integers times its factor.
struct Linear {
  std::map<Value, Channels> terms;
  Channels offset = {0};

  template <typename Combine>
  Linear scaled(const Channels& by, Combine combine) const {
    Linear result{terms, combined(offset, by, combine)};
    for (auto& term : result.terms) term.second = combined(term.second, by, combine);
    return result;
  }

  Linear operator+(const Linear& other) const {
    Linear sum{terms, combined(offset, other.offset, std::plus())};
    for (const auto& [integers, factor] : other.terms) {
      Channels& own = sum.terms.try_emplace(integers, Channels{0}).first->second;
      own = combined(own, factor, std::plus());
    }
    return sum;
  }

  /// Whether no term can overflow.
  bool is_moderate() const {
    const auto fits = [](const Channels& numbers) {
      return std::ranges::all_of(numbers, [](double x) { return std::abs(x) < 1e20; });
    };
    return fits(offset) &&
           std::ranges::all_of(terms, [&](auto& term) { return fits(term.second); });
  }
};

std::optional<Linear> as_linear(const Graph& graph, Value value, int depth = 0) {
  constexpr int deepest = 10;
  if (const std::optional<Array> element = splat(graph, value))
    return Linear{{}, {element->real(0)}};
  if (std::optional<Channels> numbers = per_channel(graph, value)) return Linear{{}, *numbers};
  const Node& node = graph.node(value);
  if (node.op == Op::cast) {
    const DType from = graph.type(node.inputs[0]).dtype;
    if (!is_code(from) && from != DType::i32) return std::nullopt;
    return Linear{{{node.inputs[0], {1}}}};
  }
  const bool is_sum = node.op == Op::add || node.op == Op::subtract;
  if (depth == deepest || !(is_sum || node.op == Op::multiply || node.op == Op::divide))
    return std::nullopt;
  const std::optional<Linear> a = as_linear(graph, node.inputs[0], depth + 1);
  const std::optional<Linear> b = a ? as_linear(graph, node.inputs[1], depth + 1) : std::nullopt;
  if (!a || !b) return std::nullopt;
  if (is_sum) return *a + b->scaled({node.op == Op::add ? 1.0 : -1.0}, std::multiplies());
  if (node.op == Op::multiply && a->terms.empty()) return b->scaled(a->offset, std::multiplies());
  if (!b->terms.empty()) return std::nullopt;
  return node.op == Op::multiply ? a->scaled(b->offset, std::multiplies())
                                 : a->scaled(b->offset, std::divides());
}

Value build(GraphBuilder& b, const Linear& linear) {
  const auto with = [&](Op op, Value x, const Channels& numbers) {
    const auto everywhere = std::ranges::count(numbers, numbers[0]) == std::ssize(numbers);
    if (!everywhere)
      return b.apply(op,
                     {x, b.constant(Array::of_reals(DType::f32, {std::ssize(numbers)}, numbers))});
    return numbers[0] == (op == Op::add ? 0 : 1) ? x : b.apply(op, x, numbers[0]);
  };
  Value sum;
  for (const auto& [integers, factor] : linear.terms) {
    const Value term = with(Op::multiply, b.cast(integers, DType::f32), factor);
    sum = sum == Value{} ? term : b.apply(Op::add, {sum, term});
  }
  return with(Op::add, sum, linear.offset);
}

/// The first operand of `value` and the number that is its second, if it is such an `op`.
std::optional<std::pair<Value, double>> with_number(const Graph& graph, Value value, Op op) {
  const Node& node = graph.node(value);
  const std::optional<Array> number = node.op == op ? splat(graph, node.inputs[1]) : std::nullopt;
  if (!number || !std::isfinite(number->real(0))) return std::nullopt;
  return std::pair(node.inputs[0], number->real(0));
}

/// `node` is the cast that ends a quantization.
std::optional<Value> requantize(GraphBuilder& b, const Node& node) {
  const Graph& graph = b.graph();
  const auto [whole, zero] =
      with_number(graph, node.inputs[0], Op::add).value_or(std::pair(node.inputs[0], 0.0));
  if (graph.node(whole).op != Op::round) return std::nullopt;
  Value steps = graph.node(whole).inputs[0];

  // ReLU and Clip may stand before the division.
  double scale = 1;
  if (const auto found = with_number(graph, steps, Op::divide); found && found->second > 0)
    std::tie(steps, scale) = *found;
  std::vector<std::pair<Op, double>> bounds;
  for (const Op op : {Op::minimum, Op::maximum}) {
    if (const auto found = with_number(graph, steps, op)) {
      steps = found->first;
      bounds.insert(bounds.begin(), {op, found->second / scale});
    }
  }
  std::optional<Linear> linear = as_linear(graph, steps);
  if (!linear || linear->terms.empty()) return std::nullopt;
  linear = linear->scaled({scale}, std::divides());
  if (!linear->is_moderate()) return std::nullopt;

  // An odd zero point would turn the ties the other way.
  const double early = std::fmod(zero, 2) == 0 ? zero : 0;
  Value result = build(b, *linear + Linear{{}, {early}});
  const double lowest = node.type().dtype == DType::i8 ? -128 : 0;
  for (const auto& [op, bound] : bounds) {
    const bool is_implied =
        op == Op::maximum ? bound + zero <= lowest : bound + zero >= lowest + 255;
    if (!is_implied) result = b.apply(op, result, bound + early);
  }
  result = b.add(Op::round, {result});
  if (zero != early) result = b.apply(Op::add, result, zero);
  return b.add(Op::cast, {result}, node.attributes, node.type());
}

}  // namespace

Graph join_scales(const Graph& graph) {
  return rewrite(graph, [](GraphBuilder& b, const Node& node, int) -> std::optional<Values> {
    if (!ends_quantization(node) || !is_code(node.type().dtype) ||
        b.dtype(node.inputs[0]) != DType::f32)
      return std::nullopt;
    const std::optional<Value> codes = requantize(b, node);
    return codes ? std::optional(Values{*codes}) : std::nullopt;
  });
}

}  // namespace turnout
