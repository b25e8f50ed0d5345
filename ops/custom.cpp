#include "ir/opaque.h"
#include "lazy/function.h"
#include "lazy/questions.h"

namespace turnout {

Tensor custom_op(const std::string& name, const Tensors& operands,
                 const std::optional<Tensor>& like) {
  require(!operands.empty(), "custom_op: {} needs an operand", name);
  const std::string operation = std::string(custom_prefix) + name;
  return lazy::operation(operation, {}, lazy::joined(operands, {like.value_or(operands[0])}),
                         [=](GraphBuilder& b, const Values& in) {
                           return b.add(Op::custom, {in.begin(), in.end() - 1},
                                        op::Custom{operation}, b.graph().type(in.back()));
                         });
}

}  // namespace turnout
