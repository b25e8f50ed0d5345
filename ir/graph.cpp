#include "ir/graph.h"

#include <utility>

#include "base/error.h"
#include "base/limits.h"
#include "ir/infer.h"
#include "ir/planning.h"

namespace turnout {

const Planning& Node::planning() const {
  static const auto* const nothing = new Planning;
  return planned ? *planned : *nothing;
}

Planning& Node::plan() {
  const auto own = std::make_shared<Planning>(planning());
  planned = own;
  return *own;
}

Value Graph::add(Node node) {
  if (std::ssize(nodes()) == limits::nodes)
    fail(ErrorCode::unsupported, "the graph has more than {} nodes", limits::nodes);
  const Attributes& defaults = Attributes::defaults_of(node.op);
  if (node.attributes.any.index() != defaults.any.index()) {
    if (!std::holds_alternative<op::None>(node.attributes.any)) node.lacks_attribute();
    node.attributes = defaults;
  }
  std::vector<Requirement> needs;
  try {
    for (const Value input : node.inputs) check_exists(input);
    node.types = infer(*this, node, needs);
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", describe(node), error.what());
  }
  for (Requirement& need : needs) {
    if (info(node.op).op_class < OpClass::control) {
      need.message = fmt::format("{}: {}", describe(node), need.message);
    }
    require(std::move(need));
  }
  copy_shared_nodes();
  const Value value{static_cast<int32_t>(own_.size())};
  if (node.op == Op::input) inputs_.push_back(value);
  own_.push_back(std::move(node));
  return value;
}

void Graph::add_output(std::string name, Value value) {
  check_exists(value);
  outputs_.push_back({std::move(name), value});
}

void Graph::require(Requirement requirement) {
  if (requirement.zero == 0) return;
  if (requirement.zero.is_constant()) throw Error(ErrorCode::invalid_graph, requirement.explain());
  if (required_.insert(requirement.zero.text()).second) {
    requirements_.push_back(std::move(requirement));
  }
}

std::vector<Port> Graph::input_ports() const {
  std::vector<Port> ports;
  for (const Value input : inputs_) ports.push_back({node(input).name, type(input)});
  return ports;
}

std::vector<Port> Graph::output_ports() const {
  std::vector<Port> ports;
  for (const Output& output : outputs_) ports.push_back({output.name, type(output.value)});
  return ports;
}

std::vector<int> Graph::use_counts() const {
  std::vector<int> counts(nodes().size());
  for (const Node& user : nodes()) {
    for (const Value input : user.inputs) ++counts[input.node];
  }
  for (const Output& output : outputs_) ++counts[output.value.node];
  return counts;
}

void Graph::share_nodes() {
  if (is_sharing() && shared_count_ == shared_->size()) return;
  copy_shared_nodes();  // or the constants of the nodes that were left out would stay in memory
  shared_count_ = own_.size();
  shared_ = std::make_shared<const std::vector<Node>>(std::exchange(own_, {}));
}

bool Graph::is_start_of(const Graph& source, std::size_t count) const {
  return source.is_sharing() && own_.empty() && nodes().size() == count &&
         (count == 0 || shared_ == source.shared_);
}

void Graph::follow(const Graph& source) {
  const Value next{static_cast<int32_t>(nodes().size())};
  if (shared_ != source.shared_) shared_ = source.shared_;
  shared_count_ = next.node + 1;
  if (node(next).op == Op::input) inputs_.push_back(next);
}

bool Graph::is_unchanged_from(const Graph& source) const {
  return is_start_of(source, source.nodes().size()) && outputs_ == source.outputs_ &&
         required_ == source.required_;
}

void Graph::copy_shared_nodes() {
  if (is_sharing()) own_ = std::vector(nodes().begin(), nodes().end());
}

void Graph::check_exists(Value value) const {
  if (value.node < 0 || value.node >= std::ssize(nodes()) || value.result < 0 ||
      value.result >= std::ssize(node(value).types)) {
    fail(ErrorCode::invalid_graph, "it uses a value that the graph does not have");
  }
}

std::string describe(const Node& node) {
  const std::string_view op = info(node.op).name;
  return node.name.empty() ? std::string(op) : fmt::format("{} '{}'", op, node.name);
}

}  // namespace turnout
