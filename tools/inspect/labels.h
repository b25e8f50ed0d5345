#pragma once

#include <map>
#include <string>

#include "ir/graph.h"

namespace turnout::tools {

/// Says in the field's words what a fused group is, such as `layer norm`. Its own body has only
/// primitives, so this remembers what each name stood for before.
class Labels {
 public:
  /// The type of a node of an ONNX model.
  void note_operator(std::string_view name, std::string_view type);
  /// The graph of any stage.
  void note_composites(const Graph& graph);

  /// Of any other node, the name of its operation.
  std::string of(const Node& node) const;

 private:
  std::string of_reduction(const Graph& body, const Node& reduction) const;
  std::string of_map(const Graph& body) const;
  /// Empty if the name is not of an ONNX node.
  std::string operator_of(const Node& member) const;

  std::map<std::string, std::string> operators_;
  std::map<std::string, Op> composites_;
};

}  // namespace turnout::tools
