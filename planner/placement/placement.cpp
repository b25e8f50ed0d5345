#include "planner/placement/placement.h"

#include <algorithm>
#include <boost/graph/adjacency_list.hpp>
#include <boost/graph/boykov_kolmogorov_max_flow.hpp>
#include <cmath>
#include <map>
#include <set>

#include "base/cancellation.h"

namespace turnout {
namespace {

/// A choice for each node between staying and moving, at the least total price.
class Cut {
 public:
  explicit Cut(std::size_t nodes) : network_(nodes + 2), source_(nodes), sink_(nodes + 1) {}

  void price(int node, double staying, double moving) {
    connect(source_, node, std::max(moving - staying, 0.0));
    connect(node, sink_, std::max(staying - moving, 0.0));
  }

  void price_any_staying(const std::vector<int>& nodes, double price) {
    const std::size_t gate = boost::add_vertex(network_);
    for (const int node : nodes) connect(node, gate, uncuttable);
    connect(gate, sink_, price);
  }

  void price_any_moving(const std::vector<int>& nodes, double price) {
    const std::size_t gate = boost::add_vertex(network_);
    for (const int node : nodes) connect(gate, node, uncuttable);
    connect(source_, gate, price);
  }

  void solve() {
    boost::boykov_kolmogorov_max_flow(network_, get(&Edge::capacity, network_),
                                      get(&Edge::residual, network_), get(&Edge::reverse, network_),
                                      get(&Vertex::side, network_),
                                      get(boost::vertex_index, network_), source_, sink_);
  }

  bool moves(int node) const { return network_[node].side != boost::black_color; }

 private:
  static constexpr double uncuttable = 1e100;

  struct Vertex {
    boost::default_color_type side;
  };
  struct Edge {
    double capacity = 0, residual = 0;
    boost::adjacency_list_traits<boost::vecS, boost::vecS, boost::directedS>::edge_descriptor
        reverse;
  };

  void connect(std::size_t from, std::size_t to, double capacity) {
    if (capacity == 0) return;
    const auto forward = boost::add_edge(from, to, network_).first;
    const auto backward = boost::add_edge(to, from, network_).first;
    network_[forward] = {capacity, 0, backward};
    network_[backward].reverse = forward;
  }

  boost::adjacency_list<boost::vecS, boost::vecS, boost::directedS, Vertex, Edge> network_;
  std::size_t source_, sink_;
};

/// The best placement in which each node stays where it is or moves to `target`.
Placement expand(const PlacementProblem& problem, Placement placement, int target) {
  const auto can_move = [&](int node) {
    return placement[node] != target && std::isfinite(problem.costs[node][target]);
  };
  Cut cut(placement.size());
  for (int node = 0; node < std::ssize(placement); ++node) {
    if (can_move(node))
      cut.price(node, problem.costs[node][placement[node]], problem.costs[node][target]);
  }
  // A flow pays for each device that has one of its nodes, less that price if it has them all.
  for (const auto& [nodes, links] : problem.flows) {
    std::map<int, std::vector<int>> by_device;
    std::vector<int> movable;
    for (const int node : nodes) {
      by_device[placement[node]].push_back(node);
      if (can_move(node)) movable.push_back(node);
    }
    bool all_can_arrive = true;
    for (const auto& [device, own] : by_device) {
      if (device == target) continue;
      const bool all_can_leave = std::ranges::all_of(own, can_move);
      if (all_can_leave) cut.price_any_staying(own, links[device]);
      if (by_device.size() == 1) cut.price_any_moving(movable, links[device]);
      all_can_arrive = all_can_arrive && all_can_leave;
    }
    if (!by_device.contains(target)) cut.price_any_moving(movable, links[target]);
    if (all_can_arrive) cut.price_any_staying(movable, links[target]);
  }
  cut.solve();
  for (int node = 0; node < std::ssize(placement); ++node) {
    if (can_move(node) && cut.moves(node)) placement[node] = target;
  }
  return placement;
}

}  // namespace

double cost_of(const PlacementProblem& problem, const Placement& placement) {
  double total = 0;
  for (std::size_t node = 0; node < placement.size(); ++node)
    total += problem.costs[node][placement[node]];
  for (const auto& [nodes, links] : problem.flows) {
    std::set<int> devices;
    for (const int node : nodes) devices.insert(placement[node]);
    for (const int device : devices) total += devices.size() > 1 ? links[device] : 0;
  }
  return total;
}

Placement prefer(const PlacementProblem& problem, int device) {
  Placement placement;
  for (const std::vector<double>& costs : problem.costs) {
    placement.push_back(std::isfinite(costs[device])
                            ? device
                            : static_cast<int>(std::ranges::min_element(costs) - costs.begin()));
  }
  return placement;
}

Placement place(const PlacementProblem& problem) {
  if (problem.costs.empty()) return {};
  const auto devices = static_cast<int>(problem.costs[0].size());
  Placement best = prefer(problem, 0);
  for (int start = 0; start < devices; ++start) {
    Placement placement = prefer(problem, start);
    for (int target = start + 1, failures = 1; failures <= devices; ++target, ++failures) {
      stop_if_cancelled();
      Placement moved = expand(problem, placement, target % devices);
      if (cost_of(problem, moved) >= cost_of(problem, placement)) continue;
      placement = std::move(moved);
      failures = 1;
    }
    if (cost_of(problem, placement) < cost_of(problem, best)) best = std::move(placement);
  }
  return best;
}

}  // namespace turnout
