#include "planner/routing.h"

#include <ranges>

#include "base/log.h"
#include "ir/constants.h"
#include "ir/control.h"
#include "ir/rewrite.h"
#include "ir/views.h"
#include "kernels/routine.h"
#include "planner/binder.h"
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
    Binder binder(destination_, options_);
    const std::vector<bool> needed = needed_on_device(graph);
    const auto rule = [&](GraphBuilder& builder, const Node& node, int position) {
      return with_context(describe(node), [&]() -> std::optional<Values> {
        if (node.op == Op::fused) {
          seconds_ += 1e-9 * static_cast<double>(
                                 typical_value(binder.choose(builder.graph(), node).nanoseconds));
          return binder.bind(builder, node);
        }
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
          return Binder(destination_, options_).contiguize(builder, next, 0);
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

  const Destination& destination_;
  const Target& target_;
  const CompileOptions& options_;

  double seconds_ = 0;
};

}  // namespace

Routing route(const Graph& graph, const Destination& destination, const CompileOptions& options) {
  return Router(destination, options).run(graph);
}

}  // namespace turnout
