#include "passes/transforms/compute.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/halves.h"
#include "ir/attention.h"
#include "ir/constants.h"
#include "ir/control.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

namespace turnout {
namespace {

/// The operands that a node takes in the half type; none for all but matrix work in f32.
std::vector<int> rounded_operands(const Graph& graph, const Node& node) {
  if (node.inputs.empty() || graph.type(node.inputs[0]).dtype != DType::f32) return {};
  if (node.op == Op::attention) return {Attention::query, Attention::key, Attention::value};
  if (node.op == Op::attention_gradient)
    return {Attention::query, Attention::key, Attention::value, Attention::cotangent};
  if (!is_contraction(node.op) || graph.type(node.inputs[1]).dtype != DType::f32) return {};
  // So short a product gains nothing, and is often one of coordinates or positions.
  const bool is_short =
      node.op == Op::matmul && provably_at_most(graph.type(node.inputs[0]).shape.back(), 7);
  return is_short ? std::vector<int>{} : std::vector{0, 1};
}

bool is_zero(const Graph& graph, Value x) {
  const std::optional<Array> element = splat(graph, x);
  return element && is_float(element->dtype()) && element->real(0) == 0;
}

/// Whether rounding the operands of `node` rounds its result.
bool only_moves(const Node& node) {
  const bool picks = (node.op == Op::pool || node.op == Op::reduce) &&
                     (node.combine() == Op::maximum || node.combine() == Op::minimum);
  return is_view(node.op) || node.op == Op::pad || node.op == Op::concat || picks;
}

/// The values that are compared with another, which may hold the same numbers: `x == y` finds where
/// a maximum came from only if both are rounded, or neither.
std::vector<bool> find_compared(const Graph& graph) {
  const auto origin = [&](Value x) {
    while (only_moves(graph.node(x)) && graph.node(x).inputs.size() == 1)
      x = graph.node(x).inputs[0];
    return x;
  };
  std::vector<bool> is_compared(graph.nodes().size());
  for (std::size_t i = is_compared.size(); i-- > 0;) {
    const Node& node = graph.nodes()[i];
    const bool compares_two = info(node.op).compares && node.inputs.size() == 2 &&
                              origin(node.inputs[0]) != origin(node.inputs[1]) &&
                              std::ranges::none_of(node.inputs, [&](Value x) {
                                return is_constant(graph, x) || splat(graph, x);
                              });
    if (!compares_two && !(is_compared[i] && only_moves(node))) continue;
    for (const Value input : node.inputs) is_compared[input.node] = true;
  }
  return is_compared;
}

/// `x` without a constant factor, which joins `scale`.
Value unscaled(GraphBuilder& b, Value x, double& scale) {
  Node node = b.graph().node(x);
  if (is_view(node.op)) {
    const Value source = unscaled(b, node.inputs[0], scale);
    return std::exchange(node.inputs[0], source) == source ? x : b.graph().add(std::move(node));
  }
  for (int side = 0; side < 2 && node.op == Op::multiply; ++side) {
    const std::optional<Array> factor = splat(b.graph(), node.inputs[side]);
    if (!factor || !std::isnormal(static_cast<float>(scale * factor->real(0)))) continue;
    scale *= factor->real(0);
    return node.inputs[1 - side];
  }
  return x;
}

/// Exporters scale queries and keys beforehand, which would store each of them a second time.
Graph absorb_attention_scales(const Graph& graph) {
  return rewrite(graph, [](GraphBuilder& b, Node node, int) -> std::optional<Values> {
    if (node.op != Op::attention || node.type().dtype != DType::f32) return std::nullopt;
    double& scale = node.as<op::Attention>().scale;
    for (const int operand : {Attention::query, Attention::key})
      node.inputs[operand] = unscaled(b, node.inputs[operand], scale);
    return Values{b.graph().add(std::move(node))};
  });
}

class Rounder {
 public:
  Rounder(const Graph& graph, DType half)
      : graph_(graph),
        half_(half),
        is_wanted_(graph.nodes().size()),
        is_exact_(graph.nodes().size()),
        uses_(graph.use_counts()) {
    for (std::size_t i = is_wanted_.size(); i-- > 0;) {
      const Node& node = graph.nodes()[i];
      for (const int operand : rounded_operands(graph, node))
        is_wanted_[node.inputs[operand].node] = true;
      for (const Value input : is_wanted_[i] && only_moves(node) ? node.inputs : Values{})
        is_wanted_[input.node] = true;
    }
    for (std::size_t i = 0; i < is_exact_.size(); ++i) is_exact_[i] = stays_exact(graph.nodes()[i]);
    const std::vector<bool> is_compared = find_compared(graph);
    for (std::size_t i = 0; i < is_exact_.size(); ++i)
      is_exact_[i] = is_exact_[i] || is_compared[i];
    for (const Output& output : graph.outputs()) is_exact_[output.value.node] = true;
  }

  Graph run() { return rewrite(graph_, std::bind_front(&Rounder::visit, this)); }

 private:
  /// Other readers of an activation take the rounded value too, so that it is stored only once.
  /// What follows from an input element by element, as a parameter's update does, keeps its digits.
  bool stays_exact(const Node& node) const {
    if (node.types.size() != 1 || node.inputs.empty() || info(node.op).op_class >= OpClass::control)
      return true;
    if (!is_scalar(node.op) && !only_moves(node)) return false;
    return std::ranges::any_of(node.inputs, [&](Value input) {
      const Op op = graph_.node(input).op;
      if (node.op == Op::concat && splat(graph_, input)) return false;
      return is_exact_[input.node] && graph_.type(input).dtype == DType::f32 &&
             (only_moves(node) || (op != Op::broadcast && op != Op::constant));
    });
  }

  /// Whether it is a gradient from a convolution on its way through a ReLU, perhaps beside another.
  bool masks_convolution(const Node& node) const {
    const auto source = [&](Value x) -> const Node& {
      while (only_moves(graph_.node(x))) x = graph_.node(x).inputs[0];
      return graph_.node(x);
    };
    const auto is_convolution = [&](Value x) { return source(x).op == Op::conv; };
    return std::ranges::any_of(std::array{1, 2}, [&](int side) {
      const Value x = node.inputs[side];
      return is_zero(graph_, node.inputs[3 - side]) && graph_.type(x).dtype == DType::f32 &&
             (is_convolution(x) ||
              (source(x).op == Op::add && std::ranges::any_of(source(x).inputs, is_convolution)));
    });
  }

  /// A product that several nodes read, as gradients do, is kept in the half type. That is after
  /// its bias, and after a GELU that alone reads it.
  bool is_shared_product(int position) const {
    const Node* node = &graph_.nodes()[position];
    if (uses_[position] < 2) return false;
    if (node->op == Op::select) return masks_convolution(*node);
    if (node->op == Op::gelu && uses_[node->inputs[0].node] == 1)
      node = &graph_.node(node->inputs[0]);
    const auto is_bias = [&](int side) {
      return graph_.node(node->inputs[side]).op == Op::broadcast &&
             !rounded_operands(graph_, graph_.node(node->inputs[1 - side])).empty();
    };
    return node->op == Op::add && (is_bias(0) || is_bias(1));
  }

  Value rounded(GraphBuilder& b, Value x) {
    if (const auto found = halves_.find(x); found != halves_.end()) return found->second;
    const Node& node = b.graph().node(x);
    if (node.op != Op::constant) return halves_[x] = b.cast(x, half_);
    const Array weights = with_context(
        describe(node), [&] { return round_to_half(node.as<op::Constant>().value, half_); });
    return halves_[x] = b.constant(weights);
  }

  Value widened(GraphBuilder& b, Value half) {
    const Value wide = b.cast(half, DType::f32);
    halves_[wide] = half;
    return wide;
  }

  /// The gradient of a ReLU tests its rounded result from now on, so that no other need be stored.
  void note_if_rectified(GraphBuilder& b, Value exact, Value result) {
    const Node node = b.graph().node(exact);
    if (node.op != Op::select) return;
    const Node test = b.graph().node(node.inputs[0]);
    if (test.op == Op::less_equal && test.inputs[0] == node.inputs[2] &&
        is_zero(b.graph(), test.inputs[1]) && is_zero(b.graph(), node.inputs[1]))
      masks_[node.inputs[0]] = b.apply(Op::less_equal, {result, test.inputs[1]});
  }

  std::optional<Values> visit(GraphBuilder& b, Node node, int position) {
    const auto mask = node.op == Op::select ? masks_.find(node.inputs[0]) : masks_.end();
    const bool is_masked = mask != masks_.end() && is_zero(b.graph(), node.inputs[1]);
    if (is_masked) node.inputs[0] = mask->second;
    if (info(node.op).op_class == OpClass::control) {
      return add_node(b.graph(), with_subgraphs(node, [&](const Graph& inner) {
                        return round_products(inner, half_);
                      }));
    }
    if (const std::vector<int> operands = rounded_operands(b.graph(), node); !operands.empty()) {
      for (const int operand : operands) node.inputs[operand] = rounded(b, node.inputs[operand]);
      const Value result = node.op == Op::conv ? widen_channels(b, node) : b.graph().add(node);
      return Values{b.dtype(result) == half_ ? widened(b, result) : result};
    }
    const bool is_stored_rounded = is_wanted_[position] || is_shared_product(position);
    if (node.types.size() != 1 || !(is_stored_rounded || is_masked)) return std::nullopt;
    const Value exact = b.graph().add(node);
    if (!is_stored_rounded) return Values{exact};
    if (is_wanted_[position] && only_moves(node)) {
      for (Value& input : node.inputs) input = rounded(b, input);
      node.types[0].dtype = half_;
      if (node.op == Op::pad) {
        Array& value = node.as<op::Pad>().value;
        value = Array::of_reals(half_, {}, {value.real(0)});
      }
      halves_[exact] = b.graph().add(std::move(node));
    }
    if (is_exact_[position]) return Values{exact};
    const Value result = widened(b, rounded(b, exact));
    note_if_rectified(b, exact, result);
    return Values{result};
  }

  const Graph& graph_;
  DType half_;
  std::vector<bool> is_wanted_;  // in the half type
  std::vector<bool> is_exact_;   // for its other readers
  std::vector<int> uses_;
  std::map<Value, Value> halves_, masks_;  // in the new graph
};

}  // namespace

void check_compute_type(DType half) {
  if (!is_half(half))
    fail(ErrorCode::invalid_argument, "the compute type is f16 or bf16, not {}", half);
}

Graph round_products(const Graph& graph, DType half) {
  check_compute_type(half);
  return eliminate_dead_code(Rounder(graph, half).run());
}

Graph with_compute_type(Graph graph, DType half) {
  check_compute_type(half);
  graph = run_pipeline(std::move(graph), "upsampling");
  for (const Pass& pass : {Pass{"cse", eliminate_common_subexpressions},
                           Pass{"attention-scales", absorb_attention_scales},
                           Pass{"merge-products", merge_sibling_products}}) {
    graph = run_pass(pass, graph);
  }
  return round_products(graph, half);
}

}  // namespace turnout
