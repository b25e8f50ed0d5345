#include "formats/onnx/order.h"

#include <boost/graph/adjacency_list.hpp>
#include <boost/graph/topological_sort.hpp>
#include <unordered_map>

#include "base/error.h"

namespace turnout::onnx {
namespace {

/// An edge leads from a node to one that it reads, so a search finishes the producers first.
using Dependencies = boost::adjacency_list<boost::vecS, boost::vecS, boost::directedS>;
using Order = std::vector<std::size_t>;

/// Boost's topological sort, with an error that says where the cycle is.
class Sorter : public boost::topo_sort_visitor<std::back_insert_iterator<Order>> {
 public:
  Sorter(const std::vector<NodeProto>& nodes, Order& order)
      : topo_sort_visitor(std::back_inserter(order)), nodes_(&nodes) {}

  void back_edge(const Dependencies::edge_descriptor& edge, const Dependencies& graph) const {
    const NodeProto& node = (*nodes_)[boost::target(edge, graph)];
    fail(ErrorCode::invalid_graph, "the graph has a cycle through node '{}' ({})", node.label(),
         node.type);
  }

 private:
  const std::vector<NodeProto>* nodes_;
};

}  // namespace

void sort_nodes(std::vector<NodeProto>& nodes) {
  std::unordered_map<std::string_view, std::size_t> producers;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string_view output : nodes[i].outputs) {
      if (!output.empty()) producers.emplace(output, i);
    }
  }
  Dependencies dependencies(nodes.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string_view input : nodes[i].reads()) {
      const auto producer = producers.find(input);
      if (producer != producers.end()) boost::add_edge(i, producer->second, dependencies);
    }
  }
  // The search keeps its own stack, and starts from each node in the file's order.
  Order order;
  boost::depth_first_search(dependencies, boost::visitor(Sorter(nodes, order)));
  std::vector<NodeProto> sorted;
  sorted.reserve(nodes.size());
  for (const std::size_t i : order) sorted.push_back(std::move(nodes[i]));
  nodes = std::move(sorted);
}

}  // namespace turnout::onnx
