#pragma once

#include <vector>

#include "formats/onnx/model.h"

namespace turnout::onnx {

/// Puts each node after those that make its inputs. Nodes that are already so keep their order.
/// Throws on a cycle.
void sort_nodes(std::vector<NodeProto>& nodes);

}  // namespace turnout::onnx
