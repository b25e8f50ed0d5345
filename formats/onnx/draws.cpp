#include "formats/onnx/draws.h"

#include <algorithm>
#include <set>

#include "formats/onnx/arrays/random.h"
#include "ops/random/splitmix.h"

namespace turnout::onnx {

bool may_draw(const ModelProto& model, const GraphProto& graph) {
  std::vector<const GraphProto*> pending = {&graph};
  std::set<const FunctionProto*> called;
  const auto add_subgraphs = [&](const std::vector<AttributeProto>& attributes) {
    for (const AttributeProto& attribute : attributes) {
      if (attribute.graph) pending.push_back(attribute.graph.get());
    }
  };
  while (!pending.empty()) {
    const GraphProto& next = *pending.back();
    pending.pop_back();
    for (const NodeProto& node : next.nodes) {
      const bool may_train = node.type == "Dropout" && node.inputs.size() > 2;
      if (may_train || is_random_operator(node.type)) return true;
      add_subgraphs(node.attributes);
      // A branch or a body that a function is given may hold anything.
      if (&graph != &model.graph &&
          std::ranges::any_of(node.attributes, [](const AttributeProto& attribute) {
            return attribute.kind == AttributeProto::Kind::graph && !attribute.reference.empty();
          }))
        return true;
      const FunctionProto* function = model.function_for(node);
      if (!function || !called.insert(function).second) continue;
      pending.push_back(&function->body);
      add_subgraphs(function->defaults);
    }
  }
  return false;
}

Value streams_in_run(GraphBuilder& builder, Value draws) {
  return lazy::apply(builder, {draws},
                     [](const Tensors& in) { return random::splitmix_next(in[0]); });
}

Value streams_in_pass(GraphBuilder& builder, Value streams, Value pass) {
  return lazy::apply(builder, {streams, pass}, [](const Tensors& in) {
    return random::splitmix_next(in[0] + astype(in[1], DType::u64));
  });
}

uint64_t random_place(uint64_t around, int64_t position) {
  return random::splitmix_next(random::splitmix_next(around) + position);
}

}  // namespace turnout::onnx
