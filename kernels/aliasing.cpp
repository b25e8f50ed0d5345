#include <algorithm>

#include "ir/control.h"
#include "ir/views.h"
#include "kernels/formula.h"

namespace turnout::kernels {

std::vector<int> overwritable_inputs(const Graph& body, int result) {
  // With a reduction or a product, several threads read an element that one of them writes.
  if (std::ranges::any_of(body.nodes(), [](const Node& node) {
        return node.op == Op::reduce || node.op == Op::scan || is_contraction(node.op) ||
               is_attention(node.op) || is_control(node) || is_opaque(node.op) ||
               is_wide_concat(node);
      })) {
    return {};
  }
  const std::vector<Formula> formulas = lower_to_formulas(body);
  const TensorType& written = body.type(body.outputs()[result].value);
  std::vector<int> inputs;
  for (int slot = 0; slot < std::ssize(body.inputs()); ++slot) {
    const TensorType& read = body.type(body.inputs()[slot]);
    bool safe = read.dtype == written.dtype && read.bytes() == written.bytes();
    for (const Formula& formula : formulas) {
      for (const Term& term : formula.terms) {
        if (term.kind != Term::Kind::load || term.slot != slot) continue;
        // A complex result has a store for each part.
        const auto replaces = [&](const Store& store) {
          return store.buffer == std::ssize(body.inputs()) + result && store.address == term.size;
        };
        safe &= &formula == formulas.data() && std::ranges::any_of(formula.stores, replaces);
      }
    }
    if (safe) inputs.push_back(slot);
  }
  return inputs;
}

std::optional<int> copied_input(const Graph& body) {
  const Op root = body.node(body.outputs()[0].value).op;
  if (root != Op::scatter && root != Op::contiguize) return std::nullopt;
  const std::vector<int> inputs = overwritable_inputs(body, 0);
  if (inputs.empty()) return std::nullopt;
  const Formula first = lower_to_formula(body);
  if (!first.is_copy() || std::ranges::count(inputs, first.terms[0].slot) == 0) return std::nullopt;
  return first.terms[0].slot;
}

}  // namespace turnout::kernels
