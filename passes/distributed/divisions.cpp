#include "passes/distributed/divisions.h"

#include <algorithm>

#include "ir/attention.h"
#include "ir/constants.h"
#include "ir/matrices.h"
#include "ir/rewrite.h"
#include "ir/views.h"
#include "passes/distributed/collectives.h"

namespace turnout {
namespace {

using Lookup = Division::Lookup;
using Found = std::optional<Division>;

bool contains(const Extents& axes, int64_t axis) { return std::ranges::count(axes, axis) != 0; }

/// Whether `index` is 0, 1, 2 ... along `axis`, and the same along all others.
bool counts_along(const Graph& graph, Value index, int64_t axis) {
  const std::optional<StridedView> view = strided_view(graph, index);
  if (!view || view->offset != 0) return false;
  const Shape& shape = graph.type(index).shape;
  for (int64_t i = 0; i < std::ssize(shape); ++i) {
    if (shape[i] != 1 && view->strides[i] != (i == axis ? 1 : 0)) return false;
  }
  const Node& base = graph.node(view->base);
  if (base.op != Op::constant) return base.op == Op::iota;
  const Array& numbers = base.as<op::Constant>().value;
  for (int64_t i = 0; i < numbers.size(); ++i) {
    if (numbers.integer(i) != i) return false;
  }
  return true;
}

/// The rules for one node, of which one operand is split along `axis_`.
class Divider {
 public:
  Divider(const Graph& graph, const Node& node, std::size_t operand, const Spread& split)
      : graph_(graph), node_(node), operand_(operand), axis_(split.axis), chunk_(split.chunk) {}

  Found divide() const {
    const int64_t rank = std::ssize(shape(operand_));
    if (is_scalar(node_.op)) return alike();
    if (is_matrix_operation(node_.op)) return alike_if(axis_ < rank - 2);
    switch (node_.op) {
      case Op::reshape: return reshape();
      case Op::permute:
        return Division{{at(axis_)},
                        {at(std::ranges::find(node_.axes(), axis_) - node_.axes().begin())}};
      case Op::broadcast: return alike_if(keeps_size());
      case Op::slice: {
        const auto& [starts, steps] = node_.as<op::Slice>();
        return alike_if(keeps_size() && starts[axis_] == 0 && steps[axis_] == 1);
      }
      case Op::pad: return alike_if(keeps_size());
      case Op::window:
      case Op::softmax:
      case Op::layer_norm: return alike_if(!contains(node_.axes(), axis_));
      case Op::concat:
      case Op::scan: return alike_if(axis_ != node_.axis());
      case Op::sort: return alike_if(axis_ != rank - 1);
      case Op::fft: return alike_if(axis_ < rank - node_.as<op::Fourier>().rank.value_or(1));
      case Op::pool: return alike_if(axis_ == 0 || axis_ == rank - 1);
      case Op::reduce:
        if (!contains(node_.axes(), axis_)) return alike();
        return Division{{at(axis_)}, {Spread::terms_of(node_.as<op::Reduce>().combine)}};
      case Op::matmul: return matmul();
      case Op::conv: return conv();
      case Op::attention:
      case Op::attention_gradient: return attention();
      case Op::gather:
      case Op::scatter: return indexing();
      default: return std::nullopt;
    }
  }

 private:
  const Shape& shape(std::size_t operand) const { return graph_.type(node_.inputs[operand]).shape; }
  Spread at(int64_t axis) const { return Spread::along(axis, chunk_); }
  bool keeps_size() const { return shape(0)[axis_] == node_.type().shape[axis_]; }

  /// All operands and results along the same axis.
  Division alike() const {
    return {Spreads(node_.inputs.size(), at(axis_)), Spreads(node_.types.size(), at(axis_))};
  }
  Found alike_if(bool holds) const { return holds ? Found(alike()) : std::nullopt; }

  /// An axis of the result starts where this one does, and a chunk is whole rows of it.
  Found reshape() const {
    const std::span<const Size> from = shape(0);
    const std::span<const Size> to = node_.type().shape;
    const Size elements = element_count(from.subspan(axis_ + 1)) * chunk_;
    for (std::size_t axis = to.size(); axis-- > 0;) {
      const Size row = element_count(to.subspan(axis + 1));
      const Size rows = row == elements ? 1 : floor_divide(elements, row);
      if (element_count(to.first(axis)) == element_count(from.first(axis_)) &&
          to[axis].is_constant() && rows.is_constant() && rows.value() > 0 &&
          rows * row == elements)
        return Division{{at(axis_)}, {Spread::along(static_cast<int64_t>(axis), rows.value())}};
    }
    return std::nullopt;
  }

  Found matmul() const {
    const int64_t left = std::ssize(shape(0));
    const int64_t right = std::ssize(shape(1));
    const int64_t from_end = (operand_ == 0 ? left : right) - axis_;
    if (from_end == (operand_ == 0 ? 1 : 2))
      return Division{{at(left - 1), at(right - 2)}, {Spread::terms_of(Op::add)}};
    if (from_end == 1) return Division{{{}, at(axis_)}, {at(left - 1)}};
    return from_end > 2 && right > 2 ? alike() : Division{{at(axis_), {}}, {at(axis_)}};
  }

  Found conv() const {
    const int64_t channels = std::ssize(shape(0)) - 1;
    const int64_t outputs = std::ssize(shape(1)) - 1;
    if (operand_ == 0 && axis_ == 0) return Division{{at(0), {}}, {at(0)}};
    if (shape(1)[0] != 1) return std::nullopt;
    if (operand_ == 1 && axis_ == outputs) return Division{{{}, at(outputs)}, {at(channels)}};
    if (axis_ != (operand_ == 0 ? channels : outputs - 1)) return std::nullopt;
    return Division{{at(channels), at(outputs - 1)}, {Spread::terms_of(Op::add)}};
  }

  /// By samples, or by heads. The heads that share keys stay together.
  Found attention() const {
    using enum Attention::Operand;
    if (axis_ == 0) return alike();
    const Attention parts(graph_, node_);
    const auto is_shared = [](std::size_t operand) { return operand == key || operand == value; };
    const auto axis_of = [](std::size_t operand) {
      return operand == bias || operand == slopes ? 1 : 2;
    };
    const int64_t heads = is_shared(operand_) ? chunk_ * parts.group : chunk_;
    if (axis_ != axis_of(operand_) || heads % parts.group != 0) return std::nullopt;
    const auto by_heads = [&](std::size_t operand) {
      if (operand == offsets || operand == lengths) return Spread{};
      return Spread::along(axis_of(operand), is_shared(operand) ? heads / parts.group : heads);
    };
    Division division{{},
                      {by_heads(parts.is_gradient() ? static_cast<std::size_t>(parts.gives) : 0)}};
    for (std::size_t i = 0; i < node_.inputs.size(); ++i) division.operands.push_back(by_heads(i));
    return division;
  }

  /// The axes of what is picked are those of the table, with the indices' own for the indexed ones.
  Found indexing() const {
    const int64_t first = node_.axis();
    const int64_t indexed = std::ssize(node_.inputs) - first_index();
    const int64_t picks = std::ssize(shape(first_index()));
    if (std::cmp_greater_equal(operand_, first_index())) return by_indices(axis_);
    const int64_t end = first + (operand_ == 0 ? indexed : picks);
    if (axis_ < first) return arranged(at(axis_), at(axis_), {});
    if (axis_ >= end)
      return arranged(at(axis_ - end + first + indexed), at(axis_ - end + first + picks), {});
    if (operand_ != 0) return by_indices(axis_ - first);
    for (int64_t pick = 0; pick < picks; ++pick) {
      if (Found found = by_own_rows(axis_ - first, pick)) return found;
    }
    if (node_.op == Op::scatter || indexed != 1 || !is_real(node_.type().dtype))
      return std::nullopt;
    return Division{{at(axis_), {}}, {Spread::terms_of(Op::add)}, Lookup::masked};
  }

  int64_t first_index() const { return node_.op == Op::gather ? 1 : 2; }

  Division arranged(const Spread& table, const Spread& picked, const Spread& indices) const {
    Division division{Spreads(node_.inputs.size(), indices),
                      {node_.op == Op::gather ? picked : table}};
    division.operands[0] = table;
    if (node_.op == Op::scatter) division.operands[1] = picked;
    return division;
  }

  Found by_indices(int64_t pick) const {
    for (int64_t index = 0; index + first_index() < std::ssize(node_.inputs); ++index) {
      if (Found found = by_own_rows(index, pick)) return found;
    }
    if (node_.op == Op::scatter && node_.combine() != Op::add) return std::nullopt;
    return arranged(node_.op == Op::gather ? Spread{} : Spread::terms_of(Op::add),
                    at(node_.axis() + pick), at(pick));
  }

  /// As in `logits[arange(n), labels]`.
  Found by_own_rows(int64_t index, int64_t pick) const {
    const std::size_t operand = first_index() + index;
    if (shape(operand)[pick] != shape(0)[node_.axis() + index] ||
        !counts_along(graph_, node_.inputs[operand], pick))
      return std::nullopt;
    Division division = arranged(at(node_.axis() + index), at(node_.axis() + pick), at(pick));
    division.lookup = Lookup::own_rows;
    division.index = operand;
    return division;
  }

  const Graph& graph_;
  const Node& node_;
  std::size_t operand_;
  int64_t axis_, chunk_;
};

Value masked_gather(GraphBuilder& b, const Graph& graph, const Node& node, const Spread& split,
                    const Values& operands, const Ranks& job) {
  const Shape& table = graph.type(node.inputs[0]).shape;
  const auto [start, count] = share_of(table, split, job);
  // Through a range, so that each rank checks the indices, and counts negative ones from the end.
  op::Indexing check = node.as<op::Indexing>();
  check.axis = 0;
  const Value rows = b.add(Op::gather, {b.iota(table[split.axis]), operands[1]}, check);
  const Value own = b.apply(Op::subtract, {rows, b.sizes({start}, {})});
  const Value nearest =
      b.apply(Op::minimum, {b.apply(Op::maximum, own, 0), b.sizes({count - 1}, {})});
  const Value part = padded_to(b, operands[0], split.axis, std::max<int64_t>(count, 1));
  Shape mask = b.shape(own);
  mask.resize(node.type().rank() - split.axis, 1);
  return b.apply(Op::select,
                 {b.reshape(b.apply(Op::equal, {own, nearest}), mask),
                  b.gather(part, {nearest}, split.axis), b.scalar(node.type().dtype, 0)});
}

}  // namespace

std::optional<Division> divide_along(const Graph& graph, const Node& node, std::size_t operand,
                                     const Spread& split) {
  Found found = Divider(graph, node, operand, split).divide();
  for (std::size_t i = 0; found && i < node.inputs.size(); ++i) {
    const Spread& own = found->operands[i];
    if (own.is_split() && !graph.type(node.inputs[i]).shape[own.axis].is_constant())
      return std::nullopt;
  }
  return found;
}

std::optional<Division> divide_terms(const Node& node) {
  const bool adds = node.op == Op::add || (node.op == Op::reduce && node.combine() == Op::add);
  if (!adds && node.op != Op::reshape && node.op != Op::permute) return std::nullopt;
  return Division{Spreads(node.inputs.size(), Spread::terms_of(Op::add)),
                  {Spread::terms_of(Op::add)}};
}

Values add_share(GraphBuilder& b, const Graph& graph, Node node, const Division& division,
                 Values operands, const Ranks& job) {
  const Spread& result = division.results[0];
  if (division.lookup == Lookup::masked)
    return {b.widen(masked_gather(b, graph, node, division.operands[0], operands, job))};
  if (division.lookup == Lookup::own_rows) {
    Value& index = operands[division.index];
    const int64_t pick = division.operands[division.index].axis;
    Shape line(b.rank(index), 1);
    line[pick] = b.shape(index)[pick];
    index = b.broadcast_to(b.reshape(b.iota(line[pick]), line), b.shape(index));
  }
  if (result.is_partial() && node.op == Op::reduce) operands[0] = b.widen(operands[0]);
  if (result.is_partial() && node.op == Op::scatter) operands[1] = b.widen(operands[1]);
  node.inputs = std::move(operands);
  node.types[0] = local_type(node.type(), result, job);  // for the operations that declare it
  Values results = add_node(b.graph(), std::move(node));
  if (result.is_partial()) results[0] = b.widen(results[0]);
  return results;
}

}  // namespace turnout
