#include "planner/routing.h"

#include <ranges>

#include "base/log.h"
#include "ir/constants.h"
#include "ir/control.h"
#include "ir/rewrite.h"
#include "ir/views.h"
#include "kernels/routine.h"
#include "planner/in_place.h"
#include "planner/ranking.h"

namespace turnout {
namespace {

class Router {
 public:
  Router(const Destination& destination, const CompileOptions& options)
      : destination_(destination), target_(destination.target), options_(options) {}

  Routing run(const Graph& graph) {
    Graph routed = route_nodes(graph, true, [&](GraphBuilder& builder, Value output) {
      return options_.resident_outputs ? output : transfer(builder, output, "cpu");
    });
    return {std::move(routed), seconds_};
  }

 private:
  using FinishOutput = std::function<Value(GraphBuilder&, Value)>;

  Graph route_nodes(const Graph& graph, bool is_outermost, const FinishOutput& finish_output = {}) {
    auto made_outside = std::exchange(made_, {});
    const std::vector<bool> needed = needed_on_device(graph);
    const auto rule = [&](GraphBuilder& builder, const Node& node, int position) {
      return with_context(describe(node), [&]() -> std::optional<Values> {
        if (node.op == Op::fused) return bind(builder, node);
        if (node.op == Op::input && is_outermost && needed[position] &&
            !node.attributes.contains("device")) {
          return Values{transfer(builder, builder.graph().add(node), destination_.name)};
        }
        if (node.op == Op::bind) return bind_symbols(builder, node, is_outermost);
        if (info(node.op).op_class == OpClass::control) return route_control(builder, node);
        return std::nullopt;
      });
    };
    Graph routed = mark_in_place(rewrite(graph, rule, finish_output), options_.bindings);
    made_ = std::move(made_outside);
    return routed;
  }

  /// The host decides a branch or a loop, so the condition goes there.
  Values route_control(GraphBuilder& builder, Node node) {
    const FinishOutput to_host = [&](GraphBuilder& b, Value condition) {
      return transfer(b, condition, "cpu");
    };
    if (node.op == Op::if_else) node.inputs[0] = to_host(builder, node.inputs[0]);
    for (auto& [name, attribute] : node.attributes) {
      auto* subgraph = std::get_if<Subgraph>(&attribute);
      if (!subgraph) continue;
      Graph routed = route_nodes(**subgraph, false, name == "condition" ? to_host : nullptr);
      *subgraph = std::make_shared<const Graph>(name == "body" ? return_to_state(routed)
                                                               : std::move(routed));
    }
    return add_node(builder.graph(), std::move(node));
  }

  /// The next state of a loop lies where the last one did. What cannot be computed there, because
  /// that is still being read, is copied there at the end.
  Graph return_to_state(const Graph& body) {
    const Lifetimes lifetimes(body, options_.bindings);
    std::size_t position = 0;
    return rewrite(
        body, [](GraphBuilder&, const Node&, int) { return std::nullopt; },
        [&](GraphBuilder& builder, Value next) {
          const std::size_t i = position++;
          if (lifetimes.may_replace(body.inputs()[i], body.outputs()[i].value)) return next;
          const Choice choice = rank_contiguize(builder.graph(), next, 0);
          return builder.add(Op::contiguize, {next},
                             {{"device", destination_.name}, {"kernel", choice.contract->name}});
        });
  }

  static std::vector<bool> needed_on_device(const Graph& graph) {
    std::vector<bool> needed(graph.nodes().size());
    for (const Node& node : graph.nodes()) {
      for (const Value input : node.inputs) {
        if (node.op == Op::fused || info(node.op).op_class == OpClass::control)
          needed[view_base(graph, input).node] = true;
      }
    }
    return needed;
  }

  Value transfer(GraphBuilder& builder, Value value, const std::string& to) {
    if (target_.backend == Backend::cpu) return value;
    const auto bytes = static_cast<double>(typical_value(builder.graph().type(value).bytes()));
    seconds_ += target_.rates.link_seconds + (bytes / target_.rates.link_bytes_per_second);
    return builder.add(Op::copy, {value}, {{"to", to}});
  }

  /// Sizes are settled on the host, before any kernel runs.
  static Values bind_symbols(GraphBuilder& builder, Node node, bool is_outermost) {
    const Graph& graph = builder.graph();
    Value& source = node.inputs[0];
    const Value result = source;
    while (graph.node(source).op == Op::reshape || graph.node(source).op == Op::copy)
      source = graph.node(source).inputs[0];
    if (graph.node(source).op != Op::input || !is_outermost) {
      fail(ErrorCode::unsupported,
           "a size may depend on the values of an input, but not on computed values");
    }
    builder.graph().add(std::move(node));
    return {result};
  }

  /// The panel width (0 for none) of the Contiguize that `operand` needs to be in `layout`.
  std::optional<int64_t> relayout(const Graph& graph, Value operand, Layout layout) const {
    if (layout == Layout::panels) return kernels::panel_width(target_, graph.type(operand));
    if (layout == Layout::columns) return 1;
    const std::optional<StridedView> view = strided_view(graph, operand);
    const bool fits =
        view && (layout != Layout::contiguous || view->is_dense(graph.type(operand).shape));
    return fits ? std::nullopt : std::optional<int64_t>(0);
  }

  Choice rank_contiguize(const Graph& graph, Value operand, int64_t panel) const {
    return rank(Problem(contiguize_body(graph, operand, panel), target_), target_, options_);
  }

  Value contiguize(GraphBuilder& builder, Value operand, int64_t panel) {
    if (const auto found = made_.find({operand, panel}); found != made_.end()) return found->second;
    Attributes attributes = {{"device", destination_.name}};
    if (panel != 0) attributes["panel"] = Shape{panel};
    // A constant is laid out while compiling, and needs no kernel.
    if (!is_constant(builder.graph(), operand)) {
      attributes["kernel"] = rank_contiguize(builder.graph(), operand, panel).contract->name;
    }
    return made_[{operand, panel}] = builder.add(Op::contiguize, {operand}, std::move(attributes));
  }

  Values bind(GraphBuilder& builder, Node node) {
    const Graph& graph = builder.graph();
    const Graph& body = node.attributes.graph("body");
    // Only a contraction's operands can be views. A loop nest has its views inside.
    const int operands = kernels::find_contraction(body) ? 2 : 0;
    const auto layout_price = [&](const Contract& contract) {
      double seconds = 0;
      for (int i = 0; i < operands; ++i) {
        const std::optional<int64_t> panel = relayout(graph, node.inputs[i], contract.layout(i));
        if (!panel || is_constant(graph, node.inputs[i]) ||
            made_.contains({node.inputs[i], *panel}))
          continue;
        seconds += rank_contiguize(graph, node.inputs[i], *panel).seconds;
      }
      return seconds;
    };
    const Choice choice = rank(Problem(body, target_), target_, options_, layout_price);
    log(LogLevel::debug, "'{}' on {}: {}, {:.1f} us", node.name, destination_.name,
        choice.contract->name, choice.seconds * 1e6);
    for (const auto& [kernel, reason] : choice.rejected)
      log(LogLevel::debug, "  not {}: {}", kernel, reason);
    seconds_ += choice.seconds;

    for (int i = 0; i < operands; ++i) {
      if (const std::optional<int64_t> panel =
              relayout(graph, node.inputs[i], choice.contract->layout(i))) {
        node.inputs[i] = contiguize(builder, node.inputs[i], *panel);
      }
    }
    node.attributes["kernel"] = choice.contract->name;
    node.attributes["device"] = destination_.name;
    return add_node(builder.graph(), std::move(node));
  }

  const Destination& destination_;
  const Target& target_;
  const CompileOptions& options_;
  std::map<std::pair<Value, int64_t>, Value> made_;
  double seconds_ = 0;
};

}  // namespace

Routing route(const Graph& graph, const Destination& destination, const CompileOptions& options) {
  return Router(destination, options).run(graph);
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
