#include "tools/inspect/graph_text.h"

#include <algorithm>

#include "base/computed_sizes.h"
#include "ir/control.h"
#include "ir/planning.h"
#include "ir/rewrite.h"
#include "ir/text.h"
#include "planner/placement/routing.h"
#include "tools/inspect/escape.h"
#include "tools/inspect/flat_graph.h"

namespace turnout::tools {
namespace {

Graph with_origins(const Graph& graph, const Lineage& lineage) {
  return rewrite(graph, [&](GraphBuilder& builder, Node node, int) {
    if (node.op == Op::fused) {
      node.plan().origins = fmt::to_string(fmt::join(lineage.origins_of(node), ", "));
    } else {
      node = with_subgraphs(node, [&](const Graph& inner) { return with_origins(inner, lineage); });
    }
    return std::optional(add_node(builder.graph(), std::move(node)));
  });
}

/// Graphviz reads escapes and entities in a label, and refuses a very long string.
std::string label_of(const std::vector<std::string>& lines) {
  constexpr std::size_t longest = 200;
  std::vector<std::string> parts;
  for (const std::string& line : lines) {
    std::string& part = parts.emplace_back("\"");
    for (const char c : printable(line.size() > longest ? line.substr(0, longest) + "..." : line)) {
      if (c == '"' || c == '\\') part += '\\';
      part += c == '&' ? "&amp;" : std::string(1, c);
    }
    part += "\\n\"";
  }
  return fmt::to_string(fmt::join(parts, " + "));
}

std::string_view colour_of(const Node& node) {
  constexpr std::array by_backend = {"#d6e6ff", "#ffe0cc", "#d3f0dc", "#eadcf8", "#fff3bf"};
  const std::string& device = node.planning().device;
  if (device.empty()) return "#f1f3f5";
  return by_backend[static_cast<std::size_t>(find_backend(device).value_or(Backend::cpu)) %
                    by_backend.size()];
}

std::string_view shape_of(const Node& node) {
  if (node.op == Op::copy) return "shape=box, style=\"filled,dashed,bold\"";
  if (node.op == Op::contiguize) return "shape=box3d";
  if (node.op == Op::fused) return "shape=box, peripheries=2";
  return node.op == Op::input ? "shape=ellipse" : "shape=box";
}

std::vector<std::string> lines_for(const FlatNode& flat, const Lineage& lineage) {
  const Node& node = *flat.node;
  std::vector<std::string> lines = {(node.op == Op::fused ? "fused " : "") +
                                    std::string(operation_of(node))};
  if (flat.within >= 0) lines[0] += fmt::format(" (in {})", flat.role);
  if (!node.planning().kernel.empty()) lines[0] += ": " + node.planning().kernel;
  if (!node.planning().device.empty()) lines[0] += " on " + node.planning().device;
  if (node.op == Op::copy) lines[0] = "copy to " + node.as<op::Copy>().to;
  std::ranges::move(lineage.origins_of(node), std::back_inserter(lines));
  for (const TensorType& type : node.types) lines.push_back(shown(type));
  return lines;
}

}  // namespace

std::string text_of(const Stage& stage, bool with_weights) {
  std::string text =
      print_graph(with_origins(without_reasons(stage.graph), stage.lineage), with_weights);
  const std::size_t graph = std::min(text.find("\ndata @"), text.size());
  return text.replace(0, graph, printable_lines(std::string_view(text).substr(0, graph)));
}

std::string dot_of(const Stage& stage) {
  const FlatGraph graph = flatten(stage.graph);
  std::string text = fmt::format(
      "digraph \"{}\" {{\n  node [style=filled, fontname=\"sans-serif\", fontsize=10];\n",
      stage.name);
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    const FlatNode& flat = graph.nodes[i];
    if (flat.is_constant) continue;
    text += fmt::format("  n{} [{}, fillcolor=\"{}\", label={}];\n", i, shape_of(*flat.node),
                        colour_of(*flat.node), label_of(lines_for(flat, stage.lineage)));
    for (const Value input : joined({flat.inputs, flat.results})) {
      if (!graph.nodes[input.node].is_constant)
        text += fmt::format("  n{} -> n{};\n", input.node, i);
    }
  }
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    const auto& [name, value] = graph.outputs[i];
    text += fmt::format("  o{} [label={}];\n", i, label_of({"output", name}));
    if (!graph.nodes[value.node].is_constant) text += fmt::format("  n{} -> o{};\n", value.node, i);
  }
  return text + "}\n";
}

}  // namespace turnout::tools
