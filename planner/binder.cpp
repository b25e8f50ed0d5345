#include "planner/binder.h"

#include <ranges>

#include "base/log.h"
#include "ir/constants.h"
#include "ir/rewrite.h"
#include "ir/views.h"
#include "kernels/routine.h"

namespace turnout {
namespace {

/// Only a contraction's operands can be views. A loop nest has its views inside.
int laid_out_operands(const Node& node) {
  return kernels::find_contraction(node.attributes.graph("body")) ? 2 : 0;
}

}  // namespace

/// The panel width (0 for none) of the Contiguize that `operand` needs to be in `layout`.
std::optional<int64_t> Binder::relayout(const Graph& graph, Value operand, Layout layout) const {
  if (layout == Layout::panels)
    return kernels::panel_width(destination_.target, graph.type(operand));
  if (layout == Layout::columns) return 1;
  const std::optional<StridedView> view = strided_view(graph, operand);
  const bool fits =
      view && (layout != Layout::contiguous || view->is_dense(graph.type(operand).shape));
  return fits ? std::nullopt : std::optional<int64_t>(0);
}

Choice Binder::rank_contiguize(const Graph& graph, Value operand, int64_t panel) const {
  return rank(Problem(contiguize_body(graph, operand, panel), destination_.target), destination_,
              options_);
}

void Binder::annotate(Attributes& attributes, const Choice& choice, const Size& nanoseconds) const {
  std::string rejected;
  for (const auto& [kernel, reason] : choice.rejected)
    rejected += fmt::format("{}\t{}\n", kernel, reason);
  attributes["kernel"] = choice.contract->name;
  attributes["device"] = destination_.name;
  attributes["nanoseconds"] = Shape{nanoseconds};
  attributes["rejected"] = std::move(rejected);
}

Value Binder::contiguize(GraphBuilder& builder, Value operand, int64_t panel) {
  if (const auto found = made_.find({operand, panel}); found != made_.end()) return found->second;
  Attributes attributes = {{"device", destination_.name}};
  if (panel != 0) attributes["panel"] = Shape{panel};
  // A constant is laid out while compiling, and needs no kernel.
  if (!is_constant(builder.graph(), operand)) {
    const Choice choice = rank_contiguize(builder.graph(), operand, panel);
    annotate(attributes, choice, choice.nanoseconds);
  }
  return made_[{operand, panel}] = builder.add(Op::contiguize, {operand}, std::move(attributes));
}

Choice Binder::choose(const Graph& graph, const Node& node) const {
  const auto layout_price = [&](const Contract& contract) {
    Size nanoseconds;
    for (int i = 0; i < laid_out_operands(node); ++i) {
      const std::optional<int64_t> panel = relayout(graph, node.inputs[i], contract.layout(i));
      if (!panel || is_constant(graph, node.inputs[i]) || made_.contains({node.inputs[i], *panel}))
        continue;
      nanoseconds += rank_contiguize(graph, node.inputs[i], *panel).nanoseconds;
    }
    return nanoseconds;
  };
  return rank(Problem(node.attributes.graph("body"), destination_.target), destination_, options_,
              layout_price);
}

Values Binder::bind(GraphBuilder& builder, Node node) {
  const Choice choice = choose(builder.graph(), node);
  log(LogLevel::debug, "'{}' on {}: {}, {} ns", node.name, destination_.name, choice.contract->name,
      typical_value(choice.nanoseconds));
  for (const auto& [kernel, reason] : choice.rejected)
    log(LogLevel::debug, "  not {}: {}", kernel, reason);
  for (int i = 0; i < laid_out_operands(node); ++i) {
    if (const std::optional<int64_t> panel =
            relayout(builder.graph(), node.inputs[i], choice.contract->layout(i))) {
      node.inputs[i] = contiguize(builder, node.inputs[i], *panel);
    }
  }
  annotate(node.attributes, choice, choice.nanoseconds - choice.for_layouts);
  return add_node(builder.graph(), std::move(node));
}

Graph contiguize_body(const Graph& graph, Value operand, int64_t panel) {
  Values views;
  for (; is_view(graph.node(operand).op); operand = graph.node(operand).inputs[0])
    views.push_back(operand);
  Graph body;
  GraphBuilder builder(body);
  Value value = builder.input("", graph.type(operand));
  for (const Value view : std::views::reverse(views)) {
    Node node = graph.node(view);
    node.inputs = {value};
    value = body.add(std::move(node));
  }
  if (panel != 0) {
    Shape shape = builder.shape(value);
    const Size panels = ceil_divide(shape.back(), panel);
    Shape after(shape.size(), 0);
    if (!shape.back().divisible_by(panel)) after.back() = panels * panel - shape.back();
    value = builder.pad(value, Shape(shape.size(), 0), after,
                        identity_of(Op::add, builder.dtype(value)));
    shape.back() = panels;
    shape.emplace_back(panel);
    value = builder.move_axis(builder.reshape(value, shape), -2, 0);
  }
  body.add_output("", builder.add(Op::contiguize, {value}));
  return body;
}

int64_t panel_of(const Graph& graph, Value value) {
  const Node& node = graph.node(value);
  return node.op == Op::contiguize && node.attributes.contains("panel")
             ? node.attributes.integer("panel")
             : 0;
}

}  // namespace turnout
