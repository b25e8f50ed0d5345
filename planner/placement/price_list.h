#pragma once

#include "ir/control.h"
#include "ir/graph.h"
#include "ir/planning.h"
#include "planner/machine.h"
#include "planner/placement/placement.h"

namespace turnout {

/// Gives each symbol a value, at which prices are compared.
struct SizeProbe {
  int64_t scale = 0;  // each symbol as near to this as its bounds allow; with 0, typical

  double operator()(const Size& size) const;
};

/// What each node of a fused graph costs on each device, and what moving each value does. Nodes
/// keep their positions. One more stands for whoever reads the outputs.
class PriceList {
 public:
  /// Throws `unsupported` if no device can compute some node.
  PriceList(const Graph& graph, const Machine& machine, const CompileOptions& options);

  /// `rents` adds a price for each byte that a node keeps on each device.
  PlacementProblem problem(const SizeProbe& probe, const std::vector<double>& rents = {}) const;
  /// The bytes of the largest value.
  double largest_value(const SizeProbe& probe) const;
  /// Why the node is on no other device.
  Rejections alternatives(int node, int device) const;

 private:
  struct Offer {
    std::optional<Size> nanoseconds;
    std::string kernel, refusal;
  };

  struct Entry {
    std::vector<Offer> offers;  // by device
    Size weight_bytes, result_bytes;
  };

  struct Flow {
    std::vector<int> nodes;
    Size bytes;
  };

  Entry fixed_on(int device) const;
  Entry price(const Graph& graph, const Node& node, const CompileOptions& options) const;

  const Machine& machine_;
  std::vector<Entry> entries_;
  std::vector<Flow> flows_;
};

/// Whether the node does work, and so has a device to choose.
inline bool is_placed(const Node& node) { return node.op == Op::fused || is_control(node); }

}  // namespace turnout
