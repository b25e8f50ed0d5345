// Beyond the edge of its axes a thread reads the last elements again, so that no load waits for a
// branch. Only its stores are left out.
#pragma once

#include "ir/views.h"
#include "kernels/arithmetic.h"
#include "kernels/evaluator.h"

namespace turnout::kernels {

inline Size edge_variable() { return index_variable("to_edge", 2); }

/// `formula` for points that come from `at_distance`.
inline Formula with_edge(Formula formula) {
  for (Store& store : formula.stores) store.guards.push_back(edge_variable());
  return formula;
}

/// `point`, which stores nothing if its `distance` to the edge is negative.
inline Point at_distance(const Point& point, const Register& distance) {
  return point.with(name_of(edge_variable()), distance);
}

}  // namespace turnout::kernels
