#pragma once

#include <vector>

namespace turnout {

/// Nodes to put on devices, with no notion of what they compute.
struct PlacementProblem {
  /// A value and the nodes that make or read it. If they are not all on one device, it crosses the
  /// link of each device that has one of them, once.
  struct Flow {
    std::vector<int> nodes;
    std::vector<double> links;  // by device
  };

  std::vector<std::vector<double>> costs;  // by node, then device; infinite where it cannot be
  std::vector<Flow> flows;
};

/// The device of each node.
using Placement = std::vector<int>;

double cost_of(const PlacementProblem& problem, const Placement& placement);

/// Each node on `device` if it can be there, and otherwise where it costs least.
Placement prefer(const PlacementProblem& problem, int device);

/// The least cost where the nodes choose between two devices. With more it is the best that any
/// sequence of moves toward one device reaches, each of them a minimum cut.
Placement place(const PlacementProblem& problem);

}  // namespace turnout
