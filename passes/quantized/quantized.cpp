#include "passes/quantized/quantized.h"

#include <algorithm>

#include "passes/passes.h"

namespace turnout {
namespace {

bool has_node(const Graph& graph, bool (*is_wanted)(const Graph&, const Node&)) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    return is_wanted(graph, node) || std::ranges::any_of(node.subgraphs(), [&](const auto& inner) {
             return has_node(inner.second, is_wanted);
           });
  });
}

bool reads_codes(const Graph& graph, const Node& node) {
  return node.op == Op::cast && is_code(graph.type(node.inputs[0]).dtype);
}

}  // namespace

bool is_integer_product(const Graph& graph, const Node& node) {
  return is_contraction(node.op) && graph.type(node.inputs[1]).dtype == DType::i8 &&
         node.type().dtype == DType::i32;
}

Graph in_integers(Graph graph, bool as_bytes) {
  if (!has_node(graph, reads_codes)) return graph;
  Graph changed = run_pass({"multiply-codes", multiply_codes}, run_pipeline(graph, "enter"));
  if (!has_node(changed, is_integer_product)) return graph;
  graph = {};
  changed = run_pipeline(std::move(changed), "batch-norm");
  for (const Pass& pass :
       {Pass{"tabulate-codes", tabulate_codes}, Pass{"join-scales", join_scales}})
    changed = run_pass(pass, changed);
  return as_bytes ? run_pass({"multiply-bytes", multiply_bytes}, changed) : changed;
}

}  // namespace turnout
