#include "ir/graph.h"

#include "base/error.h"
#include "base/limits.h"
#include "ir/infer.h"

namespace turnout {
namespace {

template <typename T>
const T& get(const Attributes& attributes, std::string_view name, std::string_view kind) {
  const auto found = attributes.find(name);
  const T* value = found == attributes.end() ? nullptr : std::get_if<T>(&found->second);
  if (!value) fail(ErrorCode::invalid_graph, "expected an attribute '{}' that is {}", name, kind);
  return *value;
}

}  // namespace

const Shape& Attributes::sizes(std::string_view name) const {
  return get<Shape>(*this, name, "a list of sizes");
}

Extents Attributes::integers(std::string_view name) const {
  Extents numbers;
  for (const Size& size : sizes(name)) numbers.push_back(size.value());
  return numbers;
}

int64_t Attributes::integer(std::string_view name) const {
  if (sizes(name).size() != 1) fail(ErrorCode::invalid_graph, "'{}' must be one integer", name);
  return sizes(name).front().value();
}

double Attributes::real(std::string_view name) const {
  return get<double>(*this, name, "a number");
}

const std::string& Attributes::text(std::string_view name) const {
  return get<std::string>(*this, name, "a string");
}

const Array& Attributes::array(std::string_view name) const {
  return get<Array>(*this, name, "an array");
}

const Graph& Attributes::graph(std::string_view name) const {
  return *get<Subgraph>(*this, name, "a graph");
}

Value Graph::add(Node node) {
  if (std::ssize(nodes_) == limits::nodes)
    fail(ErrorCode::unsupported, "the graph has more than {} nodes", limits::nodes);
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
  const Value value{static_cast<int32_t>(nodes_.size())};
  if (node.op == Op::input) inputs_.push_back(value);
  nodes_.push_back(std::move(node));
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
  std::vector<int> counts(nodes_.size());
  for (const Node& user : nodes_) {
    for (const Value input : user.inputs) ++counts[input.node];
  }
  for (const Output& output : outputs_) ++counts[output.value.node];
  return counts;
}

void Graph::check_exists(Value value) const {
  if (value.node < 0 || value.node >= std::ssize(nodes_) || value.result < 0 ||
      value.result >= std::ssize(node(value).types)) {
    fail(ErrorCode::invalid_graph, "it uses a value that the graph does not have");
  }
}

std::string describe(const Node& node) {
  const std::string_view op = info(node.op).name;
  return node.name.empty() ? std::string(op) : fmt::format("{} '{}'", op, node.name);
}

}  // namespace turnout
