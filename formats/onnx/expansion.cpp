#include "formats/onnx/expansion.h"

#include "base/error.h"
#include "base/limits.h"

namespace turnout::onnx {
namespace {

class Counter {
 public:
  explicit Counter(const ModelProto& model) : model_(model) {}

  int64_t count(const GraphProto& graph, int depth) {
    if (const auto known = counts_.find(&graph); known != counts_.end()) return known->second;
    if (depth > limits::nesting)
      fail(ErrorCode::unsupported, "functions and subgraphs nest deeper than {}", limits::nesting);
    int64_t total = 0;
    for (const NodeProto& node : graph.nodes) {
      const FunctionProto* function = model_.function_for(node);
      total += 1 + (function ? count(function->body, depth + 1) : 0);
      for (const AttributeProto& attribute : node.attributes)
        total += attribute.graph ? count(*attribute.graph, depth + 1) : 0;
      if (total > limits::operators) {
        fail(ErrorCode::unsupported, "with its functions inlined, it has more than {} operators",
             limits::operators);
      }
    }
    return counts_[&graph] = total;
  }

 private:
  const ModelProto& model_;
  std::map<const GraphProto*, int64_t> counts_;
};

}  // namespace

int64_t count_operators(const ModelProto& model) { return Counter(model).count(model.graph, 0); }

}  // namespace turnout::onnx
