// Builds a `fused` node for each group that fusion_groups.cpp finds. The operands of a contraction
// are the first two inputs of its body. Their views stay outside, where the planner sees them.
#include <ranges>

#include "base/cancellation.h"
#include "ir/constants.h"
#include "ir/control.h"
#include "ir/rewrite.h"
#include "passes/fusion_groups.h"
#include "passes/passes.h"
#include "passes/picks.h"

namespace turnout {
namespace {

/// Whether `node` is a folded iota, which is cheaper to compute than to read.
bool counts_up(const Node& node) {
  if (node.op != Op::constant || node.type().dtype != DType::i64) return false;
  const Array& numbers = node.as<op::Constant>().value;
  for (int64_t i = 0; i < numbers.size(); ++i) {
    if (numbers.integer(i) != i) return false;
  }
  return numbers.size() > small_constant;
}

class Fuser {
 public:
  explicit Fuser(const Graph& graph) : graph_(graph) {}

  Graph run() {
    for (const Requirement& requirement : graph_.requirements()) result_.require(requirement);
    const std::vector<FusionGroup> groups = find_fusion_groups(graph_);
    auto next = groups.rbegin();
    for (int32_t i = 0; i < std::ssize(graph_.nodes()); ++i) {
      stop_if_cancelled();
      const Node& node = graph_.nodes()[i];
      if (next != groups.rend() && next->root == i) {
        add_group(*next++);
      } else if (is_opaque(node.op)) {
        add_alone(i);
      } else if (node.op == Op::input || node.op == Op::bind || node.op == Op::fused ||
                 is_control(node)) {
        for (const Value input : node.inputs) in_memory(input);
        copy_node(i);
      }
    }
    for (const auto& [name, value] : graph_.outputs()) result_.add_output(name, in_memory(value));
    return std::move(result_);
  }

 private:
  void copy_node(int32_t position) {
    Node node = graph_.nodes()[position];
    for (Value& input : node.inputs) input = moved_.at(input);
    for (const Value value : add_node(result_, std::move(node)))
      moved_[{position, value.result}] = value;
  }

  /// Constants and views are copied when first needed, which is after their base exists.
  Value in_memory(Value value) {
    std::vector<int32_t> pending;
    for (Value link = value; !moved_.contains(link); link = graph_.node(link).inputs[0]) {
      pending.push_back(link.node);
      if (graph_.node(link).inputs.empty()) break;
    }
    for (const int32_t position : std::views::reverse(pending)) copy_node(position);
    return moved_.at(value);
  }

  void add_alone(int32_t position) {
    Node node = graph_.nodes()[position];
    auto body = std::make_shared<Graph>();
    Node fused{.op = Op::fused, .name = node.name};
    for (Value& input : node.inputs) {
      fused.inputs.push_back(in_memory(input));
      input = body->add({.op = Op::input, .types = {graph_.type(input)}});
    }
    for (const Value result : add_node(*body, std::move(node))) body->add_output("", result);
    fused.attributes = op::Fused{std::move(body)};
    for (const Value value : add_node(result_, std::move(fused)))
      moved_[{position, value.result}] = value;
  }

  void add_group(const FusionGroup& group) {
    auto body = std::make_shared<Graph>();
    Node fused{.op = Op::fused,
               .name = graph_.nodes()[group.contraction < 0 ? group.root : group.contraction].name};
    const auto parameter = [&](Value value) {
      fused.inputs.push_back(in_memory(value));
      return body->add({.op = Op::input, .types = {graph_.type(value)}});
    };
    Values operands;
    if (group.contraction >= 0) {
      const Node& product = graph_.nodes()[group.contraction];
      const std::optional<PickedMatrices> picked =
          reads_picks_in_place(graph_, product) ? picked_matrices(graph_, product) : std::nullopt;
      operands = {parameter(product.inputs[0]),
                  parameter(picked ? picked->table : product.inputs[1])};
      for (const Value step : picked ? picked->steps : Values{}) {
        Node node = graph_.node(step);
        node.inputs[0] = operands[1];
        if (node.op == Op::gather) node.inputs[1] = parameter(node.inputs[1]);
        operands[1] = body->add(std::move(node));
      }
    }

    std::map<Value, Value> inside;
    const auto find = [&](Value value) {
      if (const auto found = inside.find(value); found != inside.end()) return found->second;
      const Node& node = graph_.node(value);
      if (counts_up(node)) {
        GraphBuilder builder(*body);
        return inside[value] = builder.reshape(builder.iota(element_count(node.type().shape)),
                                               node.type().shape);
      }
      const bool is_literal = node.op == Op::constant && element_count(node.type().shape) == 1;
      return inside[value] = is_literal ? body->add(node) : parameter(value);
    };
    for (const int position : std::views::reverse(group.members)) {
      Node node = graph_.nodes()[position];
      if (position == group.contraction) {
        node.inputs = operands;
      } else {
        for (Value& input : node.inputs) input = find(input);
      }
      inside[{position}] = body->add(std::move(node));
    }
    for (const int position : group.outputs) body->add_output("", inside.at({position}));

    fused.attributes = op::Fused{std::move(body)};
    for (const Value value : add_node(result_, std::move(fused)))
      moved_[{group.outputs[value.result]}] = value;
  }

  const Graph& graph_;
  Graph result_;
  std::map<Value, Value> moved_;
};

}  // namespace

Graph fuse(const Graph& graph) { return Fuser(graph).run(); }

}  // namespace turnout
