#include <algorithm>

#include "ir/rewrite.h"
#include "passes/passes.h"

namespace turnout {
namespace {

bool accumulates(const Node& node) {
  return node.combine() == Op::add || node.combine() == Op::multiply;
}

bool is_sum(const Node& node) { return node.op == Op::reduce && accumulates(node); }

/// How a value follows from a sum.
enum class Source : std::uint8_t {
  other,
  spread,     // a statistic that is broadcast
  statistic,  // the sum, or what is computed from it element by element
};

class Widener {
 public:
  explicit Widener(const Graph& graph) : graph_(graph) {
    for (const Node& node : graph.nodes()) {
      Source source = is_sum(node) ? Source::statistic : Source::other;
      if (is_view(node.op)) source = sources_[node.inputs[0].node];
      if (node.op == Op::broadcast) source = std::min(source, Source::spread);
      if (is_scalar(node.op) && closest(node) == Source::statistic) source = Source::statistic;
      sources_.push_back(source);
    }
  }

  std::optional<Values> visit(GraphBuilder& b, Node node, int position) const {
    const Node& original = graph_.nodes()[position];
    if (node.op == Op::scatter) return scatter(b, std::move(node));
    if (is_sum(node)) {
      const Node& terms = b.graph().node(node.inputs[0]);
      if (!widens(b, terms) || !may_be_large(b.graph().node(terms.inputs[0]))) return std::nullopt;
      node.inputs[0] = wide_terms(b, terms.inputs[0]);
      return Values{b.graph().add(std::move(node))};
    }
    if (!is_scalar(node.op) || node.op == Op::bitcast || closest(original) == Source::other ||
        !is_half(b.dtype(node.inputs.back())))
      return std::nullopt;
    if (widens(b, node)) return Values{wide_statistic(b, node.inputs[0])};
    if (node.op == Op::cast) return std::nullopt;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      Value& input = node.inputs[i];
      const bool is_plain = sources_[original.inputs[i].node] == Source::other;
      input = is_plain ? b.widen(input) : wide_statistic(b, input);
    }
    return Values{b.narrow(b.add(node.op, node.inputs), node.type().dtype)};
  }

 private:
  Source closest(const Node& node) const {
    Source source = Source::other;
    for (const Value input : node.inputs) source = std::max(source, sources_[input.node]);
    return source;
  }

  static bool widens(GraphBuilder& b, const Node& node) {
    return node.op == Op::cast && node.type().dtype == DType::f32 &&
           is_half(b.dtype(node.inputs[0]));
  }

  /// A square leaves the range of f16 long before the mean of such squares does.
  static bool may_be_large(const Node& node) {
    return node.op == Op::multiply || node.op == Op::pow || defers_rounding(node);
  }

  static Value wide_terms(GraphBuilder& b, Value x) {
    const Node node = b.graph().node(x);
    if (!may_be_large(node)) return b.widen(x);
    if (defers_rounding(node)) return node.inputs[0];
    const Value first = b.widen(node.inputs[0]);
    return b.add(node.op,
                 {first, node.inputs[1] == node.inputs[0] ? first : b.widen(node.inputs[1])});
  }

  static Value wide_statistic(GraphBuilder& b, Value x) {
    Node node = b.graph().node(x);
    if (defers_rounding(node)) return node.inputs[0];
    if (!is_half(b.dtype(x)) || !(is_view(node.op) || is_sum(node))) return b.widen(x);
    node.inputs[0] = (is_sum(node) ? wide_terms : wide_statistic)(b, node.inputs[0]);
    node.types[0].dtype = DType::f32;
    return b.graph().add(std::move(node));
  }

  /// Updates that meet pass through memory, which would round after each.
  static std::optional<Values> scatter(GraphBuilder& b, Node node) {
    const DType dtype = node.type().dtype;
    if (!is_half(dtype) || !accumulates(node) || node.as<op::Indexing>().unique ||
        element_count(b.shape(node.inputs[2])) == 1)
      return std::nullopt;
    for (Value& data : std::span(node.inputs).first(2)) data = b.widen(data);
    return Values{b.narrow(b.graph().add(std::move(node)), dtype)};
  }

  const Graph& graph_;
  std::vector<Source> sources_;
};

}  // namespace

Graph widen_sums(const Graph& graph) {
  const Widener widener(graph);
  return rewrite(graph, std::bind_front(&Widener::visit, &widener));
}

}  // namespace turnout
