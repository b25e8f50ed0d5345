#include <algorithm>
#include <cmath>
#include <numbers>

#include "ir/constants.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

namespace turnout {
namespace {

using Match = std::optional<Value>;

/// Each method looks down from one node. A failed step gives an empty Match, on which every later
/// step fails too.
class Recogniser {
 public:
  explicit Recogniser(GraphBuilder& builder) : builder_(builder), graph_(builder.graph()) {}

  Match composite(const Node& node) {
    if (!is_float(node.type().dtype)) return {};
    if (node.op == Op::multiply) return gelu(node);
    if (node.op != Op::divide) return {};
    const Match norm = layer_norm(node.inputs[0], node.inputs[1]);
    return norm ? norm : softmax(node.inputs[0], node.inputs[1]);
  }

 private:
  Match operand(Match value, Op op, int which = 0) const {
    return value && graph_.node(*value).op == op ? Match(graph_.node(*value).inputs[which])
                                                 : Match();
  }

  std::optional<double> number(Match value) const {
    const std::optional<Array> element = value ? splat(graph_, *value) : std::nullopt;
    return element ? std::optional(element->real(0)) : std::nullopt;
  }

  /// As near as an exporter's f32 gets, or exactly in f64.
  bool is_number(Match value, double wanted) const {
    const std::optional<double> found = number(value);
    return value && found &&
           std::abs(*found - wanted) <=
               wanted * (graph_.type(*value).dtype == DType::f64 ? 3e-16 : 1e-7);
  }

  /// The other operand of a commutative operation with the number `wanted`.
  Match beside(Match value, Op op, double wanted) const {
    for (const int which : {0, 1}) {
      if (is_number(operand(value, op, which), wanted)) return operand(value, op, 1 - which);
    }
    return {};
  }

  Match divided(Match value, double divisor) const {
    if (is_number(operand(value, Op::divide, 1), divisor)) return operand(value, Op::divide);
    return beside(value, Op::multiply, 1 / divisor);
  }

  Match reduced(Match value, Op combine, Extents& axes) const {
    if (!value || !operand(value, Op::reduce)) return {};
    const Node& node = graph_.node(*value);
    if (axes.empty()) axes = node.axes();
    const bool fits = node.combine() == combine && node.axes() == axes;
    return fits && !axes.empty() ? operand(value, Op::reduce) : Match();
  }

  Match averaged(Match value, Extents& axes) const {
    const Match x = reduced(operand(value, Op::divide), Op::add, axes);
    if (!x) return {};
    Size count = 1;
    for (const int64_t axis : axes) count *= graph_.type(*x).shape[axis];
    return count.is_constant() && number(operand(value, Op::divide, 1)) == count.value() ? x
                                                                                         : Match();
  }

  Match squared(Match value) const {
    if (is_number(operand(value, Op::pow, 1), 2)) return operand(value, Op::pow);
    const Match base = operand(value, Op::multiply);
    return base == operand(value, Op::multiply, 1) ? base : Match();
  }

  /// (x - mean) / sqrt(mean((x - mean)^2) + epsilon)
  Match layer_norm(Value centred, Value deviation) {
    Extents axes;
    const Match x = operand(centred, Op::subtract);
    if (!x || averaged(operand(operand(centred, Op::subtract, 1), Op::broadcast), axes) != x)
      return {};
    const Match sum = operand(operand(deviation, Op::broadcast), Op::sqrt);
    for (const int which : {0, 1}) {
      const std::optional<double> epsilon = number(operand(sum, Op::add, which));
      if (epsilon && squared(averaged(operand(sum, Op::add, 1 - which), axes)) == centred) {
        return builder_.layer_norm(*x, axes, *epsilon);
      }
    }
    return {};
  }

  /// exp(x - max) / sum(exp(x - max)). Without the maximum it overflows differently, and stays.
  Match softmax(Value powers, Value total) {
    Extents axes;
    const Match shifted = operand(powers, Op::exp);
    const Match x = operand(shifted, Op::subtract);
    if (!x || reduced(operand(total, Op::broadcast), Op::add, axes) != powers ||
        reduced(operand(operand(shifted, Op::subtract, 1), Op::broadcast), Op::maximum, axes) !=
            x) {
      return {};
    }
    return builder_.softmax(*x, axes);
  }

  /// x * (1 + erf(x / sqrt 2)) * 0.5, with the factors in any order.
  Match gelu(const Node& product) {
    for (const int which : {0, 1}) {
      const Match inner = product.inputs[which];
      if (!operand(inner, Op::multiply)) continue;
      Values factors = graph_.node(*inner).inputs;
      factors.push_back(product.inputs[1 - which]);
      std::ranges::sort(factors);
      do {
        const Match argument = operand(beside(factors[1], Op::add, 1), Op::erf);
        if (is_number(factors[2], 0.5) && divided(argument, std::numbers::sqrt2) == factors[0]) {
          return builder_.add(Op::gelu, {factors[0]});
        }
      } while (std::ranges::next_permutation(factors).found);
    }
    return {};
  }

  GraphBuilder& builder_;
  const Graph& graph_;
};

}  // namespace

Graph recognise_composites(const Graph& graph) {
  return rewrite(graph, [](GraphBuilder& builder, const Node& node, int) -> std::optional<Values> {
    if (const Match found = Recogniser(builder).composite(node)) return Values{*found};
    return std::nullopt;
  });
}

}  // namespace turnout
