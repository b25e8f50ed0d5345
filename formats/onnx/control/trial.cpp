#include "formats/onnx/control/trial.h"

#include <algorithm>

namespace turnout::onnx {

Trial::Trial(const Graph& outer, const Closure& closure, const Forms& arguments,
             const std::function<void(GraphBuilder&, Items&)>& adjust) {
  GraphBuilder builder(graph);
  const auto add_input = [&](const TensorType& type) {
    return builder.input(std::to_string(graph.inputs().size()), type);
  };
  for (const Form& form : arguments) {
    std::ranges::for_each(form.types, add_input);
    if (form.has_flag) add_input({DType::boolean, {}});
  }
  Items items = unflatten(arguments, graph.inputs());
  Values passed;
  for (const Value operand : closure.operands()) passed.push_back(add_input(outer.type(operand)));
  if (adjust) adjust(builder, items);
  results = closure.call(builder, passed, items);
  forms = forms_of(graph, results);
}

bool Trial::is_local(const Size& size) const {
  return !size.is_constant() && std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    return node.op == Op::bind &&
           std::ranges::any_of(node.as<op::Bind>().symbols, [&](const Size& symbol) {
             return size.depends_on(symbol.as_symbol()->name);
           });
  });
}

bool Trial::is_local(const Form& form) const {
  return std::ranges::any_of(form.types, [&](const TensorType& type) {
    return std::ranges::any_of(type.shape, [&](const Size& size) { return is_local(size); });
  });
}

}  // namespace turnout::onnx
