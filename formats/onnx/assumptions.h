#pragma once

#include "ir/builder.h"

namespace turnout::onnx {

/// What the import takes from example inputs, where a rank or the graph's structure depends on it.
/// Each run checks that it still holds.
class Assumptions {
 public:
  /// `graph` is the outermost one.
  Assumptions(const Graph& graph, const std::optional<NamedArrays>& examples)
      : graph_(graph), examples_(examples) {}

  /// Throws `needs_inputs`, which says that `what` needs them, if there are none.
  const NamedArrays& examples(std::string_view what) const;

  /// The elements of a small integer or boolean value.
  Extents settle(GraphBuilder& builder, Value value, std::string_view what);

  void note(std::string_view fact) { summary_.append(fact).append("\n"); }
  /// Equal for two imports of one model that give the same graph.
  const std::string& summary() const { return summary_; }

 private:
  const Graph& graph_;
  const std::optional<NamedArrays>& examples_;
  std::string summary_;
};

/// One boolean as a Size of 0 or 1. A comparison of sizes needs no kernel.
Size truth_of(GraphBuilder& builder, Value condition);

}  // namespace turnout::onnx
