#pragma once

#include <optional>

#include "ir/graph.h"

namespace turnout {

/// A loop variable that runs from 0 to `extent` - 1. Its name cannot be a model's symbol.
Size index_variable(std::string_view name, const Size& extent);
bool is_index_variable(const Symbol& symbol);
bool depends_on_index(const Size& size);

/// The element of its operand that the view `node` shows at `index`.
Shape source_index(const Graph& graph, const Node& node, const Shape& index);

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
