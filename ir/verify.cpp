#include "ir/verify.h"

#include "base/error.h"
#include "base/limits.h"
#include "base/scanner.h"
#include "ir/planning.h"

namespace turnout {
namespace {

using Defined = std::set<std::string>;

void define(const Shape& sizes, Defined& defined) {
  for (const Size& size : sizes) {
    if (const Symbol* symbol = size.as_symbol()) defined.insert(symbol->name);
  }
}

/// `user` is null for a requirement.
void expect_defined(const Size& size, const Defined& defined, const Node* user) {
  size.for_each_symbol([&](const Symbol& symbol) {
    if (!defined.contains(symbol.name)) {
      fail(ErrorCode::invalid_graph, "{}: no input determines the size {}",
           user ? describe(*user) : "a requirement", quote_name(symbol.name));
    }
  });
}

void check_sizes(const Graph& graph, Defined defined, int depth) {
  if (depth > limits::lowered_nesting)
    fail(ErrorCode::unsupported, "graphs nest more than {} deep", limits::lowered_nesting);
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::bind) define(node.as<op::Bind>().symbols, defined);
    for_each_size(node, [&](const Size& size) {
      if (!size.is_constant()) expect_defined(size, defined, &node);
    });
    for (const auto& [role, inner] : node.subgraphs()) check_sizes(inner, defined, depth + 1);
  }
  for (const Requirement& requirement : graph.requirements()) {
    expect_defined(requirement.zero, defined, nullptr);
  }
}

void check_unique(const std::vector<Port>& ports, std::string_view kind) {
  std::set<std::string_view> names;
  for (const Port& port : ports) {
    if (!names.insert(port.name).second) {
      fail(ErrorCode::invalid_graph, "two {} are named '{}'", kind, port.name);
    }
  }
}

void check_donations(const Graph& graph) {
  std::set<int64_t> taken;
  for (const Value input : graph.inputs()) {
    const Node& node = graph.node(input);
    const std::optional<int64_t> donated_to = node.as<op::Input>().donated_to;
    if (!donated_to) continue;
    const int64_t output = *donated_to;
    if (output < 0 || output >= std::ssize(graph.outputs()) || !taken.insert(output).second ||
        graph.type(graph.outputs()[output].value) != node.type()) {
      fail(ErrorCode::invalid_graph, "{}: output {} cannot take over its buffer", describe(node),
           output);
    }
  }
}

}  // namespace

void for_each_size(const Node& node, const std::function<void(const Size&)>& visit) {
  for (const TensorType& type : node.types) {
    for (const Size& size : type.shape) visit(size);
  }
  node.attributes.for_each_size(visit);
  if (const std::optional<Size>& price = node.planning().nanoseconds) visit(*price);
}

void verify(const Graph& graph) {
  Defined defined;
  for (const Value input : graph.inputs()) define(graph.type(input).shape, defined);
  check_sizes(graph, std::move(defined), 1);
  check_unique(graph.input_ports(), "inputs");
  check_unique(graph.output_ports(), "outputs");
  check_donations(graph);
}

}  // namespace turnout
