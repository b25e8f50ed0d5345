#include "planner/placement/placement.h"

#include <random>

#include "tests/support/support.h"

namespace turnout::test {
namespace {

/// A DAG in which each node reads up to three earlier ones. Some nodes lack some devices, and some
/// are tied to one, as inputs are.
PlacementProblem random_problem(unsigned seed, int devices) {
  std::mt19937 generator(seed);
  const auto below = [&](int limit) { return static_cast<int>(generator() % limit); };
  PlacementProblem problem;
  const int nodes = 2 + below(11);
  for (int node = 0; node < nodes; ++node) {
    const int certain = below(devices);
    std::vector<double>& costs = problem.costs.emplace_back();
    PlacementProblem::Flow& flow = problem.flows.emplace_back(PlacementProblem::Flow{{node}});
    for (int device = 0; device < devices; ++device) {
      costs.push_back(device != certain && below(6) == 0 ? HUGE_VAL : 1 + below(100));
      flow.links.push_back(device == 0 ? 0 : 1 + below(60));
    }
    for (int operands = node == 0 ? 0 : below(4); operands > 0; --operands)
      problem.flows[below(node)].nodes.push_back(node);
  }
  return problem;
}

/// A node, and its value's way to the host and from there to each reader. It shares nothing with
/// `cost_of`.
double price(const PlacementProblem& problem, const Placement& placement, int node) {
  const auto& [nodes, links] = problem.flows[node];
  unsigned sent_to = 0;
  for (const int reader : nodes)
    sent_to |= placement[reader] == placement[node] ? 0 : 1U << placement[reader];
  double total = problem.costs[node][placement[node]] + (sent_to != 0 ? links[placement[node]] : 0);
  for (std::size_t device = 0; device < links.size(); ++device)
    total += (sent_to >> device & 1) != 0 ? links[device] : 0;
  return total;
}

/// Tries every device for each node from `node` down, unless the cost so far is too high already.
void search(const PlacementProblem& problem, Placement& placement, int node, double so_far,
            double& least) {
  if (node < 0) least = std::min(least, so_far);
  if (node < 0 || so_far >= least) return;
  for (int device = 0; device < std::ssize(problem.costs[node]); ++device) {
    placement[node] = device;
    search(problem, placement, node - 1, so_far + price(problem, placement, node), least);
  }
}

/// What `place` finds, over the least that any placement costs.
double excess(unsigned seed, int devices) {
  const PlacementProblem problem = random_problem(seed, devices);
  Placement placement = place(problem);
  const auto nodes = static_cast<int>(placement.size());
  double found = 0;
  for (int node = 0; node < nodes; ++node) found += price(problem, placement, node);
  double least = HUGE_VAL;
  search(problem, placement, nodes - 1, 0, least);
  return found / least;
}

TEST(Placement, EqualsBruteForceForTwoDevices) {
  for (unsigned seed = 0; seed < 1000; ++seed) ASSERT_EQ(excess(seed, 2), 1) << "seed " << seed;
}

TEST(Placement, IsWithinTwoPercentOfBruteForceForThree) {
  double mean = 0;
  for (unsigned seed = 0; seed < 1000; ++seed) mean += excess(seed, 3) / 1000;
  RecordProperty("mean", fmt::format("{:.5f}", mean));
  EXPECT_LE(mean, 1.02);
}

}  // namespace
}  // namespace turnout::test
