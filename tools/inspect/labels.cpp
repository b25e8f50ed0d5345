#include "tools/inspect/labels.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "ir/control.h"
#include "ir/views.h"
#include "tools/inspect/flat_graph.h"

namespace turnout::tools {
namespace {

/// `RMSNormalization` becomes `RMS norm`, and `layer_norm` becomes `layer norm`.
std::string words_of(std::string_view name) {
  const auto is_lower = [&](std::size_t i) {
    return i < name.size() && std::islower(static_cast<unsigned char>(name[i])) != 0;
  };
  std::string words;
  for (std::size_t i = 0; i < name.size(); ++i) {
    const bool is_upper = name[i] >= 'A' && name[i] <= 'Z';
    const bool begins_word = is_upper && is_lower(i + 1);
    if (i > 0 && (begins_word || (is_upper && is_lower(i - 1)))) words += ' ';
    words += name[i] == '_' ? ' ' : static_cast<char>(begins_word ? name[i] - 'A' + 'a' : name[i]);
  }
  if (words.ends_with(" normalization")) words.erase(words.rfind("alization"));
  return words;
}

bool has(const Graph& body, Op op) { return std::ranges::count(body.nodes(), op, &Node::op) != 0; }

}  // namespace

void Labels::note_operator(std::string_view name, std::string_view type) {
  operators_[std::string(name)] = words_of(type);
}

void Labels::note_composites(const Graph& graph) {
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::fused) continue;
    for (const auto& [role, inner] : node.subgraphs()) note_composites(inner);
    const bool reduces = node.op == Op::softmax || node.op == Op::layer_norm || node.op == Op::pool;
    if (reduces && !node.name.empty()) composites_[node.name] = node.op;
  }
}

std::string Labels::of(const Node& node) const {
  if (node.op != Op::fused) return std::string(info(node.op).name);
  const Node& main = main_member(node);
  if (main.op == Op::reduce || main.op == Op::pool) return of_reduction(node.body(), main);
  return settles_kind(main.op) || is_control(main) ? words_of(info(main.op).name)
                                                   : of_map(node.body());
}

std::string Labels::of_reduction(const Graph& body, const Node& reduction) const {
  // A group norm is made of a layer norm, but its author would not call it one.
  std::string written = operator_of(reduction);
  if (written.ends_with(" norm") || written.ends_with(" pool")) return written;
  if (const auto found = composites_.find(reduction.name); found != composites_.end())
    return words_of(info(found->second).name);
  if (reduction.op == Op::pool) return "pool";

  // One that the author spelled out, or that a plan has kept no name for.
  const bool keeps_size = element_count(body.type(body.outputs()[0].value).shape) ==
                          element_count(body.type(reduction.inputs[0]).shape);
  if (keeps_size && reduction.combine() == Op::add) {
    if (has(body, Op::sqrt)) return "normalization";
    if (body.node(view_base(body, reduction.inputs[0])).op == Op::exp && !has(body, Op::log))
      return "softmax";
  }
  if (!written.empty()) return written;
  const Op combine = reduction.as<op::Reduce>().combine;
  if (combine == Op::maximum && has(body, Op::window)) return "max pool";
  return combine == Op::add ? "sum" : fmt::format("reduce {}", words_of(info(combine).name));
}

std::string Labels::of_map(const Graph& body) const {
  std::set<std::string> written;
  std::set<Op> computed;
  for (const Node& member : body.nodes()) {
    if (member.inputs.empty() || is_view(member.op)) continue;
    written.insert(operator_of(member));
    computed.insert(member.op);
  }
  if (written.size() == 1 && !written.contains("")) return *written.begin();
  for (const Op op : {Op::gather, Op::concat, Op::pad}) {
    if (computed.contains(op)) return words_of(info(op).name);
  }
  if (computed.empty()) return "data movement";
  return computed.size() == 1 ? words_of(info(*computed.begin()).name) : "elementwise";
}

std::string Labels::operator_of(const Node& member) const {
  const auto found = operators_.find(member.name);
  return found == operators_.end() ? "" : found->second;
}

}  // namespace turnout::tools
