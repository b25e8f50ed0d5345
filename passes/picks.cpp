#include "passes/picks.h"

#include <algorithm>
#include <numeric>

#include "ir/attention.h"
#include "ir/constants.h"
#include "ir/rewrite.h"
#include "ir/views.h"

namespace turnout {
namespace {

bool picks_from_one_axis(const Graph& graph, const Node& node) {
  return node.op == Op::gather && node.inputs.size() == 2 &&
         provably_at_most(1, graph.type(node.inputs[0]).shape[node.axis()]);
}

/// Whether it is what `checked` makes.
bool is_checked(const Graph& graph, const Node& gather) {
  const Node& index = graph.node(gather.inputs[1]);
  if (index.op != Op::maximum || index.type().dtype != DType::i64) return false;
  const Node& lookup = graph.node(index.inputs[0]);
  const std::optional<Array> least = splat(graph, index.inputs[1]);
  return least && least->integer(0) == 0 && lookup.op == Op::gather &&
         graph.node(lookup.inputs[0]).op == Op::iota &&
         graph.type(lookup.inputs[0]).shape[0] == graph.type(gather.inputs[0]).shape[gather.axis()];
}

/// The nodes between an attention and the pages that it reads.
class PageWalk {
 public:
  explicit PageWalk(const Graph& graph) : graph_(graph), uses_(graph.use_counts()) {
    for (const Node& node : graph.nodes()) {
      if (node.op != Op::attention) continue;
      const Attention attention(graph, node);
      if (!attention.is_tiled() || !provably_at_most(1, attention.keys)) continue;
      for (const int operand : {Attention::key, Attention::value}) {
        const Shape& shape = graph.type(node.inputs[operand]).shape;
        reaches_pages(node.inputs[operand],
                      {index_variable("sample", shape[0]), index_variable("key", shape[1]),
                       index_variable("head", shape[2]), feature_});
      }
    }
  }

  std::set<int> found;

 private:
  bool reaches_pages(Value value, const Shape& index) {
    const Node& node = graph_.node(value);
    if (uses_[value.node] != 1) return false;
    bool reaches = false;
    if (is_view(node.op)) {
      reaches = reaches_pages(node.inputs[0], source_index(graph_, node, index));
    } else if (node.op == Op::cast || node.op == Op::multiply) {  // as codes and their scales are
      for (const Value input : node.inputs) reaches |= reaches_pages(input, index);
    } else if (picks_from_one_axis(graph_, node)) {
      // A kernel looks up one page for all features of a key.
      reaches = std::ranges::none_of(
          std::span(index).subspan(node.axis(), graph_.type(node.inputs[1]).rank()),
          [&](const Size& at) { return at.depends_on(feature_.as_symbol()->name); });
    }
    if (reaches) found.insert(value.node);
    return reaches;
  }

  const Graph& graph_;
  std::vector<int> uses_;
  Size feature_ = index_variable("feature", Attention::widest_tile);
};

class Preparer {
 public:
  explicit Preparer(const Graph& graph)
      : graph_(graph), uses_(graph.use_counts()), paged_(PageWalk(graph).found) {}

  Graph run() {
    return rewrite(graph_, [&](GraphBuilder& b, Node node, int position) -> std::optional<Values> {
      if (node.op == Op::gather && paged_.contains(position)) {
        node.inputs[1] = checked(b, node);
      } else if (const std::optional<Value> picked = right_operand(b, node, position)) {
        node.inputs[1] = *picked;
      } else {
        return std::nullopt;
      }
      return Values{b.graph().add(std::move(node))};
    });
  }

 private:
  /// The indices of `gather`, counted from the start. One out of range fails the run, and becomes
  /// 0.
  Value checked(GraphBuilder& b, const Node& gather) {
    if (is_checked(b.graph(), gather)) return gather.inputs[1];
    const Size extent = b.shape(gather.inputs[0])[gather.axis()];
    const auto [entry, is_new] = checked_.try_emplace({gather.inputs[1], extent.text()});
    if (is_new) {
      const op::Indexing attributes{.axis = 0, .complaint = gather.as<op::Indexing>().complaint};
      // Not through the builder, which would fold a short list.
      const Value places = b.graph().add({Op::iota, {}, {}, {{DType::i64, {extent}}}, gather.name});
      const Value index =
          b.graph().add({Op::gather, {places, gather.inputs[1]}, attributes, {}, gather.name});
      const Value zeros = b.full(b.graph().type(index), 0);
      entry->second = b.graph().add({Op::maximum, {index, zeros}, {}, {}, gather.name});
    }
    return entry->second;
  }

  /// Moves a cast and a transposition from behind the gather to before it.
  std::optional<Value> right_operand(GraphBuilder& b, const Node& product, int position) {
    if (product.op != Op::matmul || compute_type(product.type().dtype) != DType::f32) return {};
    const Value given = graph_.nodes()[position].inputs[1];
    Value operand = product.inputs[1];
    const int64_t rank = b.rank(operand);
    Extents turning(rank);
    std::iota(turning.begin(), turning.end(), 0);
    std::swap(turning[rank - 1], turning[rank - 2]);
    bool is_turned = false;
    bool is_cast = false;
    for (Value old = given;; old = graph_.node(old).inputs[0]) {
      const Node& node = b.graph().node(operand);
      if (uses_[old.node] != 1 || graph_.node(old).op != node.op) return {};
      if (node.op == Op::gather) break;
      if (node.op == Op::permute && node.axes() == turning) {
        is_turned = !is_turned;
      } else if (node.op != Op::cast || std::exchange(is_cast, true)) {
        return {};
      }
      operand = node.inputs[0];
    }
    const Node gather = b.graph().node(operand);
    Value table = gather.inputs[0];
    if (!picks_from_one_axis(b.graph(), gather) || gather.axis() != 0 || b.rank(table) != 3 ||
        rank < 3)
      return {};
    const DType dtype = b.dtype(product.inputs[1]);
    if (const Node& cast = b.graph().node(table);
        cast.op == Op::cast && is_quantized(b.dtype(cast.inputs[0])) && dtype == DType::f32)
      table = cast.inputs[0];
    const bool is_widened =
        dtype == DType::f32 && (is_half(b.dtype(table)) || is_quantized(b.dtype(table)));
    if ((b.dtype(table) != dtype && !is_widened) || !strided_view(b.graph(), table)) return {};
    if (is_turned) table = b.move_axis(table, 1, 2);
    return b.gather(b.cast(table, dtype), {checked(b, gather)}, 0);
  }

  const Graph& graph_;
  std::vector<int> uses_;
  std::set<int> paged_;
  std::map<std::pair<Value, std::string>, Value> checked_;
};

}  // namespace

Graph prepare_picks(const Graph& graph) { return Preparer(graph).run(); }

std::optional<PickedMatrices> picked_matrices(const Graph& graph, const Node& product) {
  if (product.op != Op::matmul) return {};
  const Node& gather = graph.node(product.inputs[1]);
  if (gather.op != Op::gather) return {};
  PickedMatrices picked{gather.inputs[0], gather.inputs[1], {product.inputs[1]}};
  const Node& cast = graph.node(picked.table);
  if (cast.op == Op::cast && cast.type().dtype == DType::f32 &&
      (is_half(graph.type(cast.inputs[0]).dtype) || is_quantized(graph.type(cast.inputs[0]).dtype)))
    picked.steps.insert(picked.steps.begin(), std::exchange(picked.table, cast.inputs[0]));
  return picked;
}

bool reads_picks_in_place(const Graph& graph, const Node& product) {
  const std::optional<PickedMatrices> picked = picked_matrices(graph, product);
  if (!picked || compute_type(product.type().dtype) != DType::f32) return false;
  const Node& gather = graph.node(product.inputs[1]);
  return picks_from_one_axis(graph, gather) && gather.axis() == 0 && gather.type().rank() > 2 &&
         graph.type(picked->table).rank() == 3 && is_checked(graph, gather) &&
         strided_view(graph, picked->table);
}

std::vector<bool> find_paged_reads(const Graph& graph) {
  std::vector<bool> is_read(graph.nodes().size());
  for (const int position : PageWalk(graph).found) {
    const Node& node = graph.nodes()[position];
    is_read[position] = node.op != Op::gather || is_checked(graph, node);
  }
  return is_read;
}

}  // namespace turnout
