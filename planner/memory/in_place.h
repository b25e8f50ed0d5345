#pragma once

// Which values of a routed graph may share a buffer, one after the other.

#include "contracts/binding_table.h"
#include "ir/graph.h"

namespace turnout {

/// Sets `in_place` for each node that would begin by copying an operand,
/// where nothing reads that afterwards.
Graph mark_in_place(const Graph& routed, const BindingTable& bindings);

/// By output, the input on a device whose buffer it takes over, and so stays there.
std::vector<std::optional<Value>> resident_donors(const Graph& graph);

class Lifetimes {
 public:
  Lifetimes(const Graph& routed, const BindingTable& bindings);

  /// The first value that the buffer of `value` holds.
  Value first_tenant(Value value) const;
  /// The operands that the node of `result` may overwrite with it.
  Values overwritable(Value result) const;
  /// Whether the buffer of the graph's `input` may be the buffer of `output` too.
  bool may_replace(Value input, Value output) const;

 private:
  const Graph& graph_;
  const BindingTable& bindings_;
  std::map<Value, int32_t> last_use_;
  std::map<Value, Value> first_tenants_;  // of those that are not their own
};

}  // namespace turnout
