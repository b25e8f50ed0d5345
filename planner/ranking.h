#pragma once

#include <functional>

#include "ir/graph.h"
#include "planner/options.h"

namespace turnout {

/// What ranking needs to know of a fused group.
struct Problem {
  Problem(const Graph& body, const Target& target);

  std::string operation;  // as contracts name it
  std::vector<DType> types;
  std::set<DType> all_types;
  bool has_epilogue = false;
  Facts facts;
};

struct Rejection {
  std::string kernel;
  std::string reason;
};

struct Choice {
  const Contract* contract = nullptr;
  Size nanoseconds;
  Size for_layouts;  // the part of that which goes to Contiguize nodes
  std::vector<Rejection> rejected;
};

/// The nanoseconds that it takes to bring the operands into the layouts of a contract.
using LayoutPrice = std::function<Size(const Contract&)>;

/// Chooses the cheapest binding that applies. Throws, with each rejection, if none does.
Choice rank(const Problem& problem, const Destination& destination, const CompileOptions& options,
            const LayoutPrice& layout_price = {});

}  // namespace turnout
