#pragma once

#include <optional>

#include "ir/graph.h"

namespace turnout {

/// A loop variable that runs from 0 to `extent` - 1. Its name cannot be a model's symbol.
Size index_variable(std::string_view name, const Size& extent);
bool is_index_variable(const Symbol& symbol);
bool depends_on_index(const Size& size);
/// `size` as a sum: each product of what depends on index variables, with a factor that does not.
std::vector<std::pair<Size, Size>> split_by_index(const Size& size);

/// The element of its operand that the view `node` shows at `index`.
Shape source_index(const Graph& graph, const Node& node, const Shape& index);

/// Whether it is a concat of too many parts for each element to choose among them. Each part is
/// then copied to its place by a launch of its own.
inline bool is_wide_concat(const Node& node) {
  return node.op == Op::concat && node.inputs.size() > 16;
}

/// The value whose rows a concat puts in another order or repeats, as a roll or a reflecting pad
/// does. Each part is a stretch of it along the concat's axis, which is not the last.
std::optional<Value> rearranged_by(const Graph& graph, const Node& node);
/// The element of that value that the concat has at `index`.
Shape rearranged_index(const Graph& graph, const Node& node, Shape index);

/// The value that the chain of views ending in `value` starts from.
Value view_base(const Graph& graph, Value value);

/// Where the elements of a view lie in its dense base.
struct StridedView {
  Value base;
  Shape strides;
  Size offset;

  bool is_dense(const Shape& shape) const;
  /// Whether it is dense with its last two axes exchanged.
  bool is_dense_transposed(Shape shape) const;
};

/// Empty where a reshape merges axes that no stride can step through.
std::optional<StridedView> strided_view(const Graph& graph, Value value);

}  // namespace turnout
