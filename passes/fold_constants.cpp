#include "ir/constants.h"
#include "ir/rewrite.h"
#include "ir/views.h"
#include "passes/passes.h"

namespace turnout {
namespace {

constexpr int64_t modest = 1 << 16;

/// Folding may keep a model's size, but not add much to it.
int64_t most_elements(const Graph& graph, const Node& node) {
  if (is_contraction(node.op) || is_attention(node.op))
    return small_constant;  // the interpreter is too slow for more
  Size stored;
  for (const Value input : node.inputs) {
    const Node& base = graph.node(view_base(graph, input));
    if (base.op == Op::constant) stored += element_count(base.type().shape);
  }
  // Weights are padded to what a kernel takes at once, and a bias by position has a row for each
  // head.
  const int64_t quarters = node.op == Op::pad ? 5 : node.op == Op::gather ? 32 : 4;
  return std::max(stored.value() * quarters / 4, modest);
}

/// A small rearranged constant is laid out anew, so that its kernel reads it in order. Large ones
/// stay views until the planner packs them, which saves a copy.
bool is_worth_laying_out(const Graph& graph, Value view, int64_t most) {
  const Op op = graph.node(view).op;
  if (op == Op::broadcast || op == Op::window || !is_constant(graph, view)) return false;
  const int64_t count = element_count(graph.type(view).shape).value();
  return count <= most &&
         count <= element_count(graph.type(view_base(graph, view)).shape).value() &&
         is_real(graph.type(view).dtype);
}

/// A scalar operation on large operands that each repeat one element, as a mask of ones does.
std::optional<Value> fold_splats(GraphBuilder& b, Node node) {
  const Shape shape = node.type().shape;
  const auto repeats = [&](Value x) { return splat(b.graph(), x).has_value(); };
  if (!is_scalar(node.op) || defers_rounding(node) ||
      provably_at_most(element_count(shape), small_constant) ||
      !std::ranges::all_of(node.inputs, repeats))
    return std::nullopt;
  for (Value& input : node.inputs) {
    if (const std::optional<Array> element = splat(b.graph(), input))
      input = b.reshape(b.constant(*element), {});
  }
  node.types[0].shape = {};
  std::optional<Node> folded = fold(b.graph(), node, 1);
  return folded ? std::optional(b.broadcast_to(b.graph().add(std::move(*folded)), shape))
                : std::nullopt;
}

/// What one run of the pass may still make, in elements. Past that, the plan computes the rest.
class Allowance {
 public:
  explicit Allowance(const Graph& graph) : graph_(graph), use_counts_(graph.use_counts()) {
    int64_t stored = 0;
    for (const Node& node : graph.nodes())
      stored += node.op == Op::constant ? node.as<op::Constant>().value.size() : 0;
    growth_ = stored + free_growth;
    work_ = most_remakings * growth_;
  }

  /// The largest result that the node at `position` may have.
  int64_t most(int position) const { return std::min(work_, growth_ + replaced_by(position)); }

  void charge(int position) {
    const int64_t made = element_count(graph_.type({position}).shape).value();
    work_ -= made;
    growth_ -= std::max<int64_t>(made - replaced_by(position), 0);
  }

 private:
  static constexpr int64_t free_growth = 1 << 22;
  static constexpr int64_t most_remakings = 16;

  /// The elements of the largest operand that nothing else reads.
  int64_t replaced_by(int position) const {
    int64_t largest = 0;
    for (Value input : graph_.nodes()[position].inputs) {
      while (use_counts_[input.node] == 1 && is_view(graph_.node(input).op))
        input = graph_.node(input).inputs[0];
      if (const Shape& shape = graph_.type(input).shape;
          use_counts_[input.node] == 1 && is_static(shape))
        largest = std::max(largest, element_count(shape).value());
    }
    return std::min(largest, work_);
  }

  const Graph& graph_;
  std::vector<int> use_counts_;
  int64_t growth_;  // beyond what results replace
  int64_t work_;    // in all, since a replaced constant stays until the pass ends
};

}  // namespace

Graph fold_constants(const Graph& graph) {
  Allowance allowance(graph);
  const auto rule = [&](GraphBuilder& builder, const Node& node,
                        int position) -> std::optional<Values> {
    Graph& result = builder.graph();
    // A number that meets a half type keeps its digits, which a constant of that type would lose.
    if (defers_rounding(node) && provably_at_most(element_count(node.type().shape), modest))
      return std::nullopt;
    if (const std::optional<Value> same = fold_splats(builder, node)) return Values{*same};
    // Shapes are folded whatever else has been.
    const int64_t most = std::max(allowance.most(position), small_constant);
    if (std::optional<Node> folded =
            fold(result, node, std::min(most_elements(result, node), most))) {
      allowance.charge(position);
      return Values{result.add(std::move(*folded))};
    }
    if (!is_view(node.op) || result.node(view_base(result, node.inputs[0])).op != Op::constant)
      return std::nullopt;
    const Value view = result.add(node);
    if (!is_worth_laying_out(result, view, std::min(modest, most))) return Values{view};
    allowance.charge(position);
    return Values{builder.constant(constant_array(result, view))};
  };
  return rewrite(graph, rule);
}

}  // namespace turnout
