#pragma once

#include "formats/onnx/scope.h"

namespace turnout::onnx {

/// A subgraph that has been imported into a graph of its own, which has no outputs yet.
struct Trial {
  /// The graph's inputs are those for `arguments`, then the closure's operands. `adjust` may
  /// replace arguments, as by constants.
  Trial(const Graph& outer, const Closure& closure, const Forms& arguments,
        const std::function<void(GraphBuilder&, Items&)>& adjust = {});

  /// Whether `size` depends on data within the subgraph, and so means nothing outside it.
  bool is_local(const Size& size) const;
  bool is_local(const Form& form) const;

  Graph graph;
  Items results;
  Forms forms;  // of the results
};

}  // namespace turnout::onnx
