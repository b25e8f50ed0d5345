// Questions about the body of a fused group.
#include <algorithm>

#include "base/required.h"
#include "ir/views.h"
#include "kernels/routine.h"
#include "passes/long_scans.h"
#include "passes/picks.h"

namespace turnout::kernels {

int64_t window_places(const Graph& body) {
  constexpr int64_t most = 1024;
  const auto count = [&](Op op) { return std::ranges::count(body.nodes(), op, &Node::op); };
  if (count(Op::window) == 0 || count(Op::reduce) != 1) return 0;
  const Node& node = *std::ranges::find(body.nodes(), Op::reduce, &Node::op);
  Size places = 1;
  for (const int64_t axis : node.axes()) places *= body.type(node.inputs[0]).shape[axis];
  const bool stores_only_results = std::ranges::all_of(body.output_ports(), [&](const Port& port) {
    return element_count(port.type.shape) == element_count(node.type().shape);
  });
  const DType dtype = compute_type(node.type().dtype);
  return stores_only_results &&
                 (dtype == DType::f32 || dtype == DType::f64 || dtype == DType::i32) &&
                 places.is_constant() && places.value() > 1 && places.value() <= most
             ? places.value()
             : 0;
}

int64_t added_updates(const Graph& body) {
  const Node& root = body.node(body.outputs().front().value);
  if (root.op != Op::scatter || root.combine() != Op::add || root.as<op::Indexing>().unique)
    return 0;
  return typical_value(element_count(body.type(root.inputs[2]).shape));
}

const Node* find_attention(const Graph& body) {
  const Node& root = body.node(body.outputs().front().value);
  return is_attention(root.op) ? &root : nullptr;
}

const Node* find_long_scan(const Graph& body) {
  const auto found = std::ranges::find_if(body.nodes(), is_long_scan);
  return found == body.nodes().end() ? nullptr : &*found;
}

const Node* find_opaque(const Graph& body) {
  const Node& root = body.node(body.outputs().front().value);
  return is_opaque(root.op) ? &root : nullptr;
}

bool has_independent_launches(const Graph& body) {
  return is_wide_concat(body.node(body.outputs().front().value));
}

std::vector<const Node*> members_of(const Graph& body) {
  std::vector<const Node*> members;
  for (const Node& node : body.nodes()) {
    members.push_back(&node);
    if (node.op == Op::while_loop)
      std::ranges::copy(members_of(node.body()), std::back_inserter(members));
  }
  return members;
}

const Node* find_contraction(const Graph& body) {
  const auto found = std::ranges::find_if(body.nodes(), is_contraction, &Node::op);
  return found == body.nodes().end() ? nullptr : &*found;
}

Size scalar_operations(const Graph& body) {
  Size operations;
  // What leads to a contraction only picks its operand.
  const Node* contraction = find_contraction(body);
  const std::optional<PickedMatrices> picked =
      contraction ? picked_matrices(body, *contraction) : std::nullopt;
  for (const Node& node : body.nodes().subspan(picked ? picked->steps.back().node + 1 : 0)) {
    if (node.op == Op::while_loop)
      operations += max(required(node.as<op::While>().count), 0) * scalar_operations(node.body());
    const TensorType& domain = node.op == Op::reduce    ? body.type(node.inputs[0])
                               : node.op == Op::scatter ? body.type(node.inputs[1])
                                                        : node.type();
    int cost = node.op == Op::contiguize ? 1 : info(node.op).cost;
    if (is_complex(domain.dtype)) cost *= 4;
    if (cost != 0) operations += element_count(domain.shape) * cost;
  }
  return operations;
}

}  // namespace turnout::kernels
