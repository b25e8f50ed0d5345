#include "passes/lineage.h"

#include <algorithm>
#include <set>

#include "ir/views.h"

namespace turnout {
namespace {

bool is_known(const Graph& graph, Value value) {
  const Op base = graph.node(view_base(graph, value)).op;
  return base == Op::constant || base == Op::sizes;
}

/// The last node with a name, and whether any with that name works at run time.
struct Bearer {
  const Graph* graph = nullptr;
  Value value;
  bool works = false;
};
using Bearers = std::map<std::string_view, Bearer>;

void find_bearers(const Graph& graph, Bearers& bearers) {
  for (int32_t i = 0; i < std::ssize(graph.nodes()); ++i) {
    const Node& node = graph.nodes()[i];
    for (const auto& [role, inner] : node.subgraphs()) find_bearers(inner, bearers);
    if (node.name.empty()) continue;
    Bearer& bearer = bearers[node.name];
    bearer = {&graph, {i}, bearer.works || !is_known(graph, {i})};
  }
}

/// For each node, the name of the nearest one downstream that is among the `survivors`.
std::vector<std::string_view> find_heirs(const Graph& graph, const Bearers& survivors) {
  std::vector<std::string_view> heirs(graph.nodes().size());
  for (std::size_t i = heirs.size(); i-- > 0;) {
    const Node& node = graph.nodes()[i];
    const auto found = survivors.find(node.name);
    const bool survives = found != survivors.end() &&
                          (found->second.works || is_known(graph, {static_cast<int32_t>(i)}));
    const std::string_view heir = survives ? found->first : heirs[i];
    for (const Value input : node.inputs) {
      if (!heir.empty()) heirs[input.node] = heir;
    }
  }
  return heirs;
}

/// The names of what a fused body computes, in the step of a loop too.
void add_members(const Graph& body, std::vector<std::string>& names) {
  for (int32_t i = 0; i < std::ssize(body.nodes()); ++i) {
    const Node& member = body.nodes()[i];
    if (member.op == Op::input || is_known(body, {i})) continue;
    for (const auto& [role, inner] : member.subgraphs()) add_members(inner, names);
    names.push_back(member.name);
  }
}

}  // namespace

void Lineage::follow(const Pass& pass, const Graph& before, const Graph& after) {
  Bearers earlier;
  Bearers survivors;
  find_bearers(before, earlier);
  find_bearers(after, survivors);
  std::vector<const Graph*> owners;
  std::map<const Graph*, std::set<Value>> lost;
  for (const auto& [name, bearer] : earlier) {
    const auto found = survivors.find(name);
    if (found != survivors.end() && (found->second.works || !bearer.works)) continue;
    if (!lost.contains(bearer.graph)) owners.push_back(bearer.graph);
    lost[bearer.graph].insert(bearer.value);
  }

  for (const Graph* graph : owners) {
    // Running the pass again with the lost values as outputs shows what replaces each, so no pass
    // has to keep books.
    Graph probe = *graph;
    for (const Value value : lost.at(graph)) probe.add_output("", value);
    const Graph probed = pass.run(probe);
    const std::vector<std::string_view> heirs = find_heirs(*graph, survivors);
    std::size_t output = graph->outputs().size();
    for (const Value value : lost.at(graph)) {
      const Value result = probed.outputs()[output++].value;
      Fate fate{graph->node(value).name, pass.name, Fate::Kind::absorbed,
                std::string(heirs[value.node])};
      const std::string& replacement = probed.node(result).name;
      const bool is_replaced = replacement != fate.name && survivors.contains(replacement);
      if (is_replaced) fate.heir = replacement;
      if (is_known(probed, result)) {
        fate.kind = Fate::Kind::folded;
      } else if (is_replaced) {
        fate.kind = Fate::Kind::merged;
      } else if (fate.heir.empty()) {
        fate.kind = Fate::Kind::unused;
      }
      add(std::move(fate));
    }
  }
}

void Lineage::add(Fate fate) {
  if (!positions_.emplace(fate.name, fates_.size()).second) return;
  if (fate.kind == Fate::Kind::merged || fate.kind == Fate::Kind::absorbed)
    taken_over_.emplace(fate.heir, fate.name);
  fates_.push_back(std::move(fate));
}

const Fate* Lineage::fate_of(const std::string& name) const {
  const auto found = positions_.find(name);
  return found == positions_.end() ? nullptr : &fates_[found->second];
}

std::vector<std::string> Lineage::origins_of(const Node& node) const {
  std::vector<std::string> pending;
  if (node.op == Op::fused) add_members(node.body(), pending);
  if (std::ranges::count(pending, node.name) == 0) pending.push_back(node.name);
  // These only move a value, and have the name of the node that made or needs it.
  const bool inherits = node.op != Op::copy && node.op != Op::contiguize;

  std::vector<std::string> origins;
  std::set<std::string> seen = {""};
  while (!pending.empty()) {
    std::string name = std::move(pending.back());
    pending.pop_back();
    if (!seen.insert(name).second) continue;
    for (auto [entry, end] = taken_over_.equal_range(name); inherits && entry != end; ++entry)
      pending.push_back(entry->second);
    origins.push_back(std::move(name));
  }
  std::ranges::reverse(origins);
  return origins;
}

}  // namespace turnout
