// The ways in which the ranks can divide the work of one node.
#pragma once

#include "passes/distributed/spread.h"

namespace turnout {

struct Division {
  /// What a gather or a scatter does about an indexed axis that is split.
  enum class Lookup : std::uint8_t {
    plain,
    own_rows,  // the operand `index` only counts along that axis, so each rank counts its own
    masked,    // each rank gives the rows that it has, and zeros for the others
  };

  Spreads operands, results;
  Lookup lookup = Lookup::plain;
  std::size_t index = 0;
};

/// The one in which `operand` is `split` so, if there is one.
std::optional<Division> divide_along(const Graph& graph, const Node& node, std::size_t operand,
                                     const Spread& split);
/// The one in which it works on the terms of sums, if it is linear in all its operands together.
std::optional<Division> divide_terms(const Node& node);

/// Adds this rank's share of `node` of `graph`. `operands` lie as `division` wants them.
Values add_share(GraphBuilder& b, const Graph& graph, Node node, const Division& division,
                 Values operands, const Ranks& job);

}  // namespace turnout
