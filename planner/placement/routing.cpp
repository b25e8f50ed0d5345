#include "planner/placement/routing.h"

#include <ranges>

#include "ir/control.h"
#include "ir/planning.h"
#include "ir/rewrite.h"
#include "ir/views.h"
#include "planner/memory/in_place.h"
#include "planner/selection/binder.h"
#include "planner/selection/cost.h"

namespace turnout {
namespace {

constexpr int host = 0;

/// By output, the input whose buffer it takes over, and the device of that.
using States = std::map<std::size_t, std::pair<Value, int>>;

/// Routes one graph or subgraph.
class Router {
 public:
  Router(const Machine& machine, const CompileOptions& options)
      : machine_(machine), options_(options) {
    for (int device = 0; device < machine.size(); ++device)
      binders_.emplace_back(machine[device], options);
  }

  Graph route_whole(const Graph& graph, const Arrangement& arrangement, const PriceList& prices) {
    const auto rule = [&](GraphBuilder& builder, Node node, int position) -> std::optional<Values> {
      if (node.op == Op::bind) return bind_symbols(builder, std::move(node));
      if (node.op == Op::constant && !arrangement.streamed.contains(position)) return std::nullopt;
      const int device = arrangement.placement[position];
      if (is_placed(node)) node.plan().elsewhere = prices.alternatives(position, device);
      return add(builder, std::move(node), device);
    };
    Graph routed = finish(graph, rule, arrangement.placement.back());
    const States states = states_written_whole(routed);
    return return_to_state(std::move(routed), states);
  }

 private:
  /// A subgraph's inputs are on its one device already.
  Graph route_part(const Graph& graph, int device, int of_outputs) {
    const auto rule = [&](GraphBuilder& builder, const Node& node, int) -> std::optional<Values> {
      if (node.op == Op::bind) return bind_symbols(builder, node);
      return node.op == Op::constant ? std::nullopt : std::optional(add(builder, node, device));
    };
    return finish(graph, rule, of_outputs);
  }

  Graph finish(const Graph& graph, const RewriteRule& rule, int of_outputs) {
    const auto named = [&](GraphBuilder& builder, const Node& node, int position) {
      return with_context(describe(node), [&] { return rule(builder, node, position); });
    };
    const std::vector<std::optional<Value>> donors = resident_donors(graph);
    std::size_t position = 0;
    const auto deliver = [&](GraphBuilder& builder, Value output) {
      const std::optional<Value> donor = donors[position++];
      return fetch(builder, output,
                   donor ? machine_.index_of(graph.node(*donor).planning().device) : of_outputs);
    };
    return mark_in_place(rewrite(graph, named, deliver), options_.bindings);
  }

  Values add(GraphBuilder& builder, Node node, int device) {
    if (is_view(node.op)) return add_node(builder.graph(), std::move(node));
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      // The host decides a branch.
      node.inputs[i] =
          fetch(builder, node.inputs[i], node.op == Op::if_else && i == 0 ? host : device);
    }
    if (is_control(node)) route_subgraphs(node, device);
    Values results = node.op == Op::fused ? binders_[device].bind(builder, std::move(node))
                                          : add_node(builder.graph(), std::move(node));
    for (const Value result : results) homes_[view_base(builder.graph(), result)] = device;
    return results;
  }

  /// `value` as `device` can read it. Its base is copied once, and its views are made again there.
  Value fetch(GraphBuilder& builder, Value value, int device) {
    Graph& graph = builder.graph();
    const Value base = view_base(graph, value);
    const auto home = homes_.find(base);
    if (home == homes_.end() || home->second == device) return value;  // a constant is everywhere
    if (const auto found = fetched_.find({value, device}); found != fetched_.end())
      return found->second;
    if (value != base) {
      Node view = graph.node(value);
      view.inputs[0] = fetch(builder, view.inputs[0], device);
      return fetched_[{value, device}] = graph.add(std::move(view));
    }
    const Destination& mover = machine_[device == host ? home->second : device];
    const Target& target = mover.target;
    const bool are_peers = target.backend == machine_[home->second].target.backend &&
                           target.descriptor().copies_between_peers;
    const Value source = device == host || are_peers ? base : fetch(builder, base, host);
    const Size nanoseconds =
        price_transfer(graph.type(base).bytes(), mover,
                       device == host ? Direction::to_host : Direction::to_device);
    Node copy{Op::copy, {source}, op::Copy{machine_[device].name}, {}, graph.node(base).name};
    copy.plan() = {.device = mover.name, .nanoseconds = nanoseconds};
    return fetched_[{value, device}] = graph.add(std::move(copy));
  }

  void route_subgraphs(Node& node, int device) const {
    node.plan().device = machine_[device].name;
    const Subgraph* condition =
        node.op == Op::while_loop ? &node.as<op::While>().condition : nullptr;
    node.attributes.change_subgraphs([&](Subgraph& graph) {
      const bool decides = &graph == condition;
      Graph routed = Router(machine_, options_).route_part(*graph, device, decides ? host : device);
      States states;
      for (std::size_t i = 0; condition && !decides && i < routed.outputs().size(); ++i)
        states[i] = {routed.inputs()[i], device};
      graph = std::make_shared<const Graph>(return_to_state(std::move(routed), states));
    });
  }

  /// A copy at most doubles the cost of these. It would make that of a small write into a large
  /// cache grow with the cache, so there the plan is refused instead.
  States states_written_whole(const Graph& routed) const {
    States states;
    const std::vector<std::optional<Value>> donors = resident_donors(routed);
    for (std::size_t i = 0; i < donors.size(); ++i) {
      const std::optional<Value> donor = donors[i];
      if (!donor) continue;
      const Node& writer = routed.node(view_base(routed, routed.outputs()[i].value));
      if (writer.op == Op::fused && writer.body().nodes().back().op == Op::scatter) continue;
      states[i] = {*donor, machine_.index_of(routed.node(*donor).planning().device)};
    }
    return states;
  }

  /// The next state of a loop or a session lies where the last one did. What cannot be computed
  /// there, because that is still being read, is copied there at the end.
  Graph return_to_state(Graph graph, const States& states) const {
    if (states.empty()) return graph;
    const Lifetimes lifetimes(graph, options_.bindings);
    std::size_t position = 0;
    return rewrite(
        graph, [](GraphBuilder&, const Node&, int) { return std::nullopt; },
        [&](GraphBuilder& builder, Value next) {
          const auto state = states.find(position++);
          if (state == states.end()) return next;
          const auto [last, device] = state->second;
          if (lifetimes.may_replace(last, graph.outputs()[state->first].value)) return next;
          return Binder(machine_[device], options_).contiguize(builder, next);
        });
  }

  /// Sizes are settled on the host.
  Values bind_symbols(GraphBuilder& builder, Node node) {
    const Value result = node.inputs[0];
    node.inputs[0] = fetch(builder, result, host);
    builder.graph().add(std::move(node));
    return {result};
  }

  const Machine& machine_;
  const CompileOptions& options_;
  std::vector<Binder> binders_;
  std::map<Value, int> homes_;
  std::map<std::pair<Value, int>, Value> fetched_;
};

}  // namespace

Graph route(const Graph& graph, const Arrangement& arrangement, const PriceList& prices,
            const Machine& machine, const CompileOptions& options) {
  return Router(machine, options).route_whole(graph, arrangement, prices);
}

Graph without_reasons(const Graph& routed) {
  return rewrite(routed, [](GraphBuilder& builder, Node node, int) {
    Planning& planning = node.plan();
    planning.nanoseconds.reset();
    planning.rejected = planning.elsewhere = std::nullopt;
    return std::optional(add_node(
        builder.graph(), node.op == Op::fused ? node : with_subgraphs(node, without_reasons)));
  });
}

}  // namespace turnout
