// The queries, keys and values of a transformer are three products of one input. As one they fill
// a GPU better, and read that input once.
#include <algorithm>
#include <cstring>

#include "ir/constants.h"
#include "ir/rewrite.h"
#include "ir/views.h"
#include "passes/transforms/compute.h"

namespace turnout {
namespace {

struct Sibling {
  int product;
  int last;                   // the product, or the addition of its bias
  std::optional<Array> bias;  // one number a column
};

std::optional<Array> bias_in(const Graph& graph, Value value) {
  const Node& base = graph.node(view_base(graph, value));
  const std::optional<StridedView> view = strided_view(graph, value);
  const Size& columns = graph.type(value).shape.back();
  if (base.op != Op::constant || element_count(base.type().shape) != columns || !view ||
      view->strides.back() != 1 || view->offset != 0 ||
      std::any_of(view->strides.begin(), view->strides.end() - 1,
                  [](const Size& stride) { return stride != 0; })) {
    return std::nullopt;
  }
  return Array(DType::f32, {1, columns.value()}, base.as<op::Constant>().value.bytes());
}

Array side_by_side(const std::vector<Array>& matrices) {
  const int64_t rows = matrices[0].extents()[0];
  int64_t columns = 0;
  for (const Array& matrix : matrices) columns += matrix.extents()[1];
  Array joined(DType::f32, {rows, columns});
  std::byte* next = joined.bytes().data();
  for (int64_t row = 0; row < rows; ++row) {
    for (const Array& matrix : matrices) {
      const std::size_t bytes = matrix.extents()[1] * sizeof(float);
      std::memcpy(next, matrix.bytes().data() + (row * bytes), bytes);
      next += bytes;
    }
  }
  return joined;
}

/// By their left operand.
std::map<Value, std::vector<Sibling>> find_families(const Graph& graph) {
  const std::vector<int> uses = graph.use_counts();
  std::map<Value, std::vector<Sibling>> families;
  for (int i = 0; i < std::ssize(graph.nodes()); ++i) {
    const Node& node = graph.nodes()[i];
    // Each one's columns then start on a whole vector.
    if (node.op == Op::matmul && is_constant(graph, node.inputs[1]) &&
        graph.type(node.inputs[1]).dtype == DType::f32 && graph.type(node.inputs[1]).rank() == 2 &&
        node.type().shape.back().divisible_by(8) && node.type().shape.back() != 0) {
      families[node.inputs[0]].push_back({i, i});
    }
    for (int side = 0; side < 2 && node.op == Op::add; ++side) {
      const Value product = node.inputs[side];
      if (graph.node(product).op != Op::matmul || uses[product.node] != 1) continue;
      for (Sibling& sibling : families[graph.node(product).inputs[0]]) {
        if (sibling.product != product.node) continue;
        sibling.bias = bias_in(graph, node.inputs[1 - side]);
        if (sibling.bias) sibling.last = i;
      }
    }
  }
  std::erase_if(families, [](const auto& family) { return family.second.size() < 2; });
  return families;
}

}  // namespace

Graph merge_sibling_products(const Graph& graph) {
  const std::map<Value, std::vector<Sibling>> families = find_families(graph);
  std::map<int, Value> replaced;
  const auto merge = [&](GraphBuilder& b, Value left, const std::vector<Sibling>& siblings) {
    std::vector<Array> weights;
    std::vector<Array> biases;
    for (const Sibling& sibling : siblings) {
      weights.push_back(constant_array(graph, graph.nodes()[sibling.product].inputs[1]));
      const int64_t columns = weights.back().extents()[1];
      biases.push_back(sibling.bias.value_or(
          Array::of_reals(DType::f32, {1, columns}, std::vector(columns, -0.0))));
    }
    Value all = b.matmul(left, b.constant(side_by_side(weights)));
    if (std::ranges::any_of(siblings, [](const Sibling& one) { return one.bias.has_value(); }))
      all = b.apply(Op::add, {all, b.constant(side_by_side(biases))});
    int64_t first = 0;
    for (std::size_t i = 0; i < siblings.size(); ++i) {
      const int64_t columns = weights[i].extents()[1];
      replaced[siblings[i].last] = b.slice(all, b.rank(all) - 1, first, columns);
      first += columns;
    }
  };
  return rewrite(graph, [&](GraphBuilder& b, const Node& node, int i) -> std::optional<Values> {
    if (node.op == Op::matmul) {
      const auto family = families.find(graph.nodes()[i].inputs[0]);
      if (family != families.end() && family->second[0].product == i)
        merge(b, node.inputs[0], family->second);
    }
    return replaced.contains(i) ? std::optional(Values{replaced.at(i)}) : std::nullopt;
  });
}

}  // namespace turnout
