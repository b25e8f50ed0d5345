#pragma once

#include <set>

#include "planner/placement/price_list.h"

namespace turnout {

/// One way to spread a fused graph over a machine.
struct Arrangement {
  Placement placement;
  /// The constants that stay on the host, and are copied to a GPU on each run to save its memory.
  std::set<int> streamed;

  auto operator<=>(const Arrangement&) const = default;
};

/// Binds each node to a kernel of its device. Every change of layout is a `contiguize` node and
/// every transfer a `copy` node; nothing later adds one. Each node that runs has a device in
/// its planning.
Graph route(const Graph& graph, const Arrangement& arrangement, const PriceList& prices,
            const Machine& machine, const CompileOptions& options);

/// Without the planning that only says what each node costs and why it was chosen.
Graph without_reasons(const Graph& routed);

}  // namespace turnout
