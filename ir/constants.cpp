#include "ir/constants.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "base/error.h"
#include "ir/matrices.h"
#include "ir/reference.h"
#include "ir/views.h"

namespace turnout {
namespace {

bool fits(const TensorType& type, int64_t most_elements) {
  return is_static(type.shape) && element_count(type.shape).value() <= most_elements;
}

bool has_static_attributes(const Node& node) {
  bool all = true;
  node.attributes.for_each_size([&](const Size& size) { all &= size.is_constant(); });
  return all;
}

/// Whether the chain of views that ends in `value` involves no symbol.
bool is_static_view(const Graph& graph, Value value) {
  for (; is_view(graph.node(value).op); value = graph.node(value).inputs[0]) {
    if (!is_static(graph.type(value).shape) || !has_static_attributes(graph.node(value))) {
      return false;
    }
  }
  return true;
}

/// Applies the views that end in `value` to `base`.
Array apply_views(const Graph& graph, Value value, Array base) {
  const Extents extents = evaluate(graph.type(value).shape);
  if (const std::optional<StridedView> view = strided_view(graph, value)) {
    if (view->is_dense(graph.type(value).shape) && element_count(extents) == base.size()) {
      return {base.dtype(), extents, base.bytes()};
    }
    Array result(base.dtype(), extents);
    copy_strided(result.bytes().data(), base, extents, evaluate(view->strides),
                 view->offset.value());
    return result;
  }
  Values chain;
  for (; is_view(graph.node(value).op); value = graph.node(value).inputs[0]) chain.push_back(value);
  for (const Value link : std::views::reverse(chain)) {
    base = evaluate_node(graph.node(link), std::span(&base, 1));
  }
  return base;
}

/// Moving Sizes about is done by moving their positions in a list.
Array positions(const TensorType& type, int64_t first) {
  Extents numbers(element_count(type.shape).value());
  std::iota(numbers.begin(), numbers.end(), first);
  return Array::of_integers(DType::i64, evaluate(type.shape), numbers);
}

Shape pick(const Shape& list, const Array& positions) {
  Shape picked;
  for (int64_t i = 0; i < positions.size(); ++i) picked.push_back(list[positions.integer(i)]);
  return picked;
}

std::optional<Size> decide(bool holds, bool fails) {
  return holds || fails ? std::optional<Size>(holds ? 1 : 0) : std::nullopt;
}

std::optional<Size> scalar_on_sizes(const Node& node, const Shape& operands) {
  const Size& a = operands.front();
  const Size& b = operands.back();
  const auto natural = [&] { return a.bounds().low >= 0 && b.bounds().low >= 0; };
  const auto below = [](const Size& x, const Size& y) { return (y - x).bounds().low > 0; };
  switch (node.op) {
    case Op::negative: return -a;
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::multiply: return a * b;
    case Op::divide:
      if (natural()) return floor_divide(a, b);
      if (b.bounds().low > 0) return floor_divide(max(a, 0), b) - floor_divide(max(-a, 0), b);
      return std::nullopt;
    case Op::remainder:
      return natural() ? std::optional(modulo(a, b) * is_positive(b)) : std::nullopt;
    case Op::minimum: return min(a, b);
    case Op::maximum: return max(a, b);
    case Op::equal: return decide(a == b, below(a, b) || below(b, a));
    case Op::less: return decide(below(a, b), provably_at_most(b, a));
    case Op::less_equal: return decide(provably_at_most(a, b), below(b, a));
    case Op::select: return a == 0 ? b : operands[1];
    case Op::abs: return max(a, -a);
    case Op::cast: return a;
    default: return std::nullopt;
  }
}

std::optional<Shape> fold_sizes(const Graph& graph, const Node& node) {
  std::vector<Shape> operands;
  for (const Value input : node.inputs) {
    std::optional<Shape> known = known_sizes(graph, input);
    if (!known) return std::nullopt;
    operands.push_back(std::move(*known));
  }
  Shape result;
  if (is_scalar(node.op)) {
    for (std::size_t i = 0; i < operands[0].size(); ++i) {
      Shape elements;
      for (const Shape& operand : operands) elements.push_back(operand[i]);
      const std::optional<Size> element = scalar_on_sizes(node, elements);
      if (!element) return std::nullopt;
      result.push_back(*element);
    }
    return result;
  }
  if (node.op == Op::reduce && element_count(node.type().shape) == 1 &&
      node.combine() == Op::multiply) {
    return Shape{element_count(operands[0])};
  }
  if (node.op != Op::concat && node.op != Op::gather) return std::nullopt;
  std::vector<Array> arrays;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (node.op == Op::gather && i > 0) {
      if (!is_constant(graph, node.inputs[i])) return std::nullopt;
      arrays.push_back(constant_array(graph, node.inputs[i]));
    } else {
      arrays.push_back(positions(graph.type(node.inputs[i]), std::ssize(result)));
      result.insert(result.end(), operands[i].begin(), operands[i].end());
    }
  }
  return pick(result, evaluate_node(node, arrays));
}

Node constant_node(Array value, const Node& replaced) {
  return {Op::constant, {}, op::Constant{std::move(value)}, {}, replaced.name};
}

}  // namespace

bool is_constant(const Graph& graph, Value value) {
  return graph.node(view_base(graph, value)).op == Op::constant && is_static_view(graph, value);
}

Array constant_array(const Graph& graph, Value value) {
  return apply_views(graph, value, graph.node(view_base(graph, value)).as<op::Constant>().value);
}

std::optional<Array> splat(const Graph& graph, Value value) {
  const Node& base = graph.node(view_base(graph, value));
  if (base.op != Op::constant) return std::nullopt;
  const Array& array = base.as<op::Constant>().value;
  if (array.size() != 1) return std::nullopt;
  return Array(array.dtype(), {}, array.bytes());
}

std::optional<Shape> known_sizes(const Graph& graph, Value value) {
  const TensorType& type = graph.type(value);
  if (!(is_signed(type.dtype) || type.dtype == DType::boolean) || !fits(type, small_constant)) {
    return std::nullopt;
  }
  if (is_constant(graph, value)) {
    const Array array = constant_array(graph, value);
    Shape sizes;
    for (int64_t i = 0; i < array.size(); ++i) sizes.emplace_back(array.integer(i));
    return sizes;
  }
  const Node& base = graph.node(view_base(graph, value));
  if (base.op != Op::sizes || !is_static_view(graph, value)) return std::nullopt;
  return pick(base.as<op::Sizes>().values, apply_views(graph, value, positions(base.type(), 0)));
}

std::optional<Node> fold(const Graph& graph, const Node& node, int64_t most_elements) {
  const OpClass kind = info(node.op).op_class;
  if (node.op == Op::input || node.op == Op::constant || node.op == Op::bind ||
      kind == OpClass::view || kind >= OpClass::control || is_matrix_operation(node.op) ||
      node.op == Op::custom || !fits(node.type(), most_elements) || !is_real(node.type().dtype)) {
    return std::nullopt;
  }
  if (has_static_attributes(node) && std::ranges::all_of(node.inputs, [&](Value input) {
        return is_constant(graph, input) && is_real(graph.type(input).dtype) &&
               fits(graph.type(input), most_elements);
      })) {
    std::vector<Array> operands;
    for (const Value input : node.inputs) operands.push_back(constant_array(graph, input));
    try {
      return constant_node(evaluate_node(node, operands), node);
    } catch (const Error& error) {
      // The node may be in a branch that no run takes.
      if (error.code() != ErrorCode::out_of_range) throw;
      return std::nullopt;
    }
  }

  // Narrower types would wrap around, which Sizes do not.
  const DType dtype = node.type().dtype;
  if (node.inputs.empty() ||
      (dtype != DType::i64 && dtype != DType::i32 && !info(node.op).compares)) {
    return std::nullopt;
  }
  const std::optional<Shape> sizes = fold_sizes(graph, node);
  if (!sizes) return std::nullopt;
  if (is_static(*sizes)) {
    return constant_node(Array::of_integers(dtype, evaluate(node.type().shape), evaluate(*sizes)),
                         node);
  }
  return Node{Op::sizes, {}, op::Sizes{*sizes}, node.types, node.name};
}

}  // namespace turnout
