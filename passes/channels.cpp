#include "passes/channels.h"

#include <algorithm>
#include <cmath>

#include "ir/views.h"

namespace turnout {

std::optional<Channels> per_channel(const Graph& graph, Value value) {
  const Node& base = graph.node(view_base(graph, value));
  const Shape& shape = graph.type(value).shape;
  if (base.op != Op::constant || shape.empty() || !shape.back().is_constant()) return std::nullopt;
  const std::optional<StridedView> view = strided_view(graph, value);
  if (!view || !view->offset.is_constant() || !view->strides.back().is_constant() ||
      std::any_of(view->strides.begin(), view->strides.end() - 1,
                  [](const Size& s) { return s != 0; })) {
    return std::nullopt;
  }
  Channels numbers;
  for (int64_t i = 0; i < shape.back().value(); ++i) {
    numbers.push_back(
        base.as<op::Constant>().value.real((view->offset + view->strides.back() * i).value()));
    if (!std::isfinite(numbers.back())) return std::nullopt;
  }
  return numbers;
}

}  // namespace turnout
