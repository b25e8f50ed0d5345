#pragma once

#include "ir/builder.h"
#include "kernels/routine.h"
#include "planner/selection/detours.h"
#include "planner/selection/ranking.h"

namespace turnout {

/// Binds the nodes of one graph to the kernels of one device. The planning of each node that it
/// adds has the device, and if it runs also the kernel, its price and the rejections.
class Binder {
 public:
  Binder(const Destination& destination, const CompileOptions& options)
      : destination_(destination), options_(options) {}

  /// The best way to compute a `fused` node here, with all that it needs. Throws `unsupported` if
  /// there is none.
  Choice choose(const Graph& graph, const Node& node) const;
  /// Adds the nodes that carry out that choice, given operands that are on the device: the node
  /// itself or the pieces of a detour, and the changes of layout that they need.
  Values bind(GraphBuilder& builder, Node node);
  /// `operand` in a buffer of its own, dense or in panels.
  Value contiguize(GraphBuilder& builder, Value operand, kernels::Panels panels = {});

 private:
  struct Route {
    Choice choice;  // for a detour: the main kernel, and the price of all pieces
    std::optional<Detour> detour;
  };

  /// `within` is the detour that `node` is a piece of, if any.
  Route find_route(const Graph& graph, const Node& node, const Detour* within) const;
  Size price_layouts(const Graph& graph, const Node& node, const Contract& contract) const;
  Choice rank_kernels(const Graph& graph, const Node& node, const Problem& problem) const;
  Choice price(const Detour& detour) const;
  Values follow(GraphBuilder& builder, Node node, const Route& route);
  Values follow_detour(GraphBuilder& builder, const Node& node, const Detour& detour,
                       const Choice& choice);
  std::optional<kernels::Panels> relayout(const Graph& graph, const Node& node, int position,
                                          Layout layout) const;
  Choice rank_contiguize(const Graph& graph, Value operand, kernels::Panels panels) const;
  void annotate(Node& node, const Choice& choice, const Size& nanoseconds) const;

  const Destination& destination_;
  const CompileOptions& options_;
  std::map<std::pair<Value, kernels::Panels>, Value> made_;
};

/// The group that carries out a `contiguize` node. Its one input is the base of the operand.
Graph contiguize_body(const Graph& graph, Value operand, kernels::Panels panels);

kernels::Panels panels_of(const Graph& graph, Value value);

}  // namespace turnout
