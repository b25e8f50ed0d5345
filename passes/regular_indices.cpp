// Exporters spell `x[:, 0]` as a gather, and `x[:, 1:] = y` as a scatter with a tuple of indices
// for each element. As slices and concats they fuse with their neighbours, and nothing is checked
// or stored for the indices.
#include "ir/constants.h"
#include "ir/rewrite.h"
#include "ir/views.h"
#include "passes/passes.h"

namespace turnout {
namespace {

/// The element of a constant at `index`, if its elements are evenly spaced along each axis on which
/// the index is not a number.
std::optional<Size> evenly_spaced(const Array& numbers, const Shape& index) {
  constexpr int64_t largest = int64_t{1} << 30;  // so that nothing overflows
  const auto at = [&](int64_t address) {
    return std::clamp(numbers.integer(address), -largest, largest);
  };
  const Extents strides = evaluate(dense_strides(to_shape(numbers.extents())));
  Extents extents = numbers.extents();
  int64_t first = 0;
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    if (!index[axis].is_constant()) continue;
    if (index[axis].value() < 0 || index[axis].value() >= extents[axis]) return std::nullopt;
    first += index[axis].value() * strides[axis];
    extents[axis] = 1;
  }
  const int64_t count = element_count(extents);
  if (count == 0) return std::nullopt;
  Shape steps;
  for (std::size_t axis = 0; axis < index.size(); ++axis)
    steps.emplace_back(extents[axis] > 1 ? at(first + strides[axis]) - at(first) : 0);
  for (int64_t i = 0; i < count; ++i) {
    int64_t address = first;
    int64_t expected = at(first);
    for (int64_t axis = std::ssize(index), rest = i; axis-- > 0; rest /= extents[axis]) {
      address += rest % extents[axis] * strides[axis];
      expected += rest % extents[axis] * steps[axis].value();
    }
    if (numbers.integer(address) != expected) return std::nullopt;
  }
  return dot(index, steps) + at(first);
}

/// The integer that `x` has at `index`, where it follows from the index alone.
std::optional<Size> formula(const Graph& graph, Value x, Shape index) {
  while (true) {
    const Node& node = graph.node(x);
    if (node.op == Op::iota) return index[0];
    if (node.op == Op::constant) return evenly_spaced(node.as<op::Constant>().value, index);
    if (is_view(node.op)) {
      index = source_index(graph, node, index);
      x = node.inputs[0];
      continue;
    }
    if (node.op != Op::concat) return std::nullopt;
    Size& place = index[node.axis()];
    const auto part = std::ranges::find_if(node.inputs, [&](Value each) {
      const Size& extent = graph.type(each).shape[node.axis()];
      if (!provably_at_most(extent, place)) return true;
      place = place - extent;
      return false;
    });
    if (part == node.inputs.end() ||
        !provably_at_most(place + 1, graph.type(*part).shape[node.axis()]))
      return std::nullopt;
    x = *part;
  }
}

/// What the indices select of one axis.
struct Range {
  Size start, count = 1, step = 1;
};

/// A range within `extent`, along one axis of `index` or none. That axis must not come before
/// `next`, which moves past it. Those that it walks keep their size in `walked`.
std::optional<Range> range_of(const Graph& graph, Value index, const Size& extent,
                              std::size_t& next, Shape& walked) {
  const Shape& shape = graph.type(index).shape;
  Shape variables;
  for (const Size& size : shape)
    variables.push_back(index_variable(std::to_string(variables.size()), size));
  const std::optional<Size> position = formula(graph, index, variables);
  if (!position || graph.type(index).dtype == DType::u64) return std::nullopt;
  Range range{*position};
  for (std::size_t axis = next; axis < shape.size() && depends_on_index(range.start); ++axis) {
    const Symbol* variable = variables[axis].as_symbol();
    const std::optional<Size> step = variable ? position->stride(variable->name) : Size(0);
    if (!step || !step->is_constant() || step->value() < 0) return std::nullopt;
    if (*step == 0) continue;
    range = {*position - *step * variables[axis], shape[axis], *step};
    walked[axis] = shape[axis];
    next = axis + 1;
    break;
  }
  if (depends_on_index(range.start)) return std::nullopt;
  if (provably_at_most(range.start + (range.count - 1) * range.step, -1)) range.start += extent;
  const Size end = range.start + (range.count - 1) * range.step + 1;
  if (!provably_at_most(0, range.start) || !provably_at_most(end, extent) ||
      !provably_at_most(1, range.count))
    return std::nullopt;
  return range;
}

/// `x` with `block` in place of the `ranges`, which begin at `axis`.
Value with_block(GraphBuilder& b, Value x, Value block, int64_t axis,
                 std::span<const Range> ranges) {
  if (ranges.empty()) return block;
  const auto& [start, count, step] = ranges[0];
  const Size rest = b.shape(x)[axis] - start - count;
  Values parts = {
      with_block(b, b.slice(x, axis, start, count), block, axis + 1, ranges.subspan(1))};
  if (start != 0) parts.insert(parts.begin(), b.slice(x, axis, 0, start));
  if (rest != 0) parts.push_back(b.slice(x, axis, start + count, rest));
  return parts.size() == 1 ? parts[0] : b.concat(parts, axis);
}

std::optional<Values> as_slices(GraphBuilder& b, const Node& node, int /*position*/) {
  const bool writes = node.op == Op::scatter && !node.combine();
  if ((node.op != Op::gather && !writes) || is_quantized(b.dtype(node.inputs[0])))
    return std::nullopt;
  const std::span indices = std::span(node.inputs).subspan(writes ? 2 : 1);
  const Shape all = b.shape(indices[0]);
  Value x = node.inputs[0];
  Shape walked(all.size(), 1);
  Shape block = b.shape(x);
  std::vector<Range> ranges;
  for (std::size_t next = 0; const Value index : indices) {
    Size& extent = block[node.axis() + ranges.size()];
    const std::optional<Range> range = range_of(b.graph(), index, extent, next, walked);
    if (!range || (writes && range->step != 1)) return std::nullopt;
    extent = ranges.emplace_back(*range).count;
  }
  if (writes) {
    // A scatter writes a small part in place.
    const int64_t written = typical_value(element_count(block));
    if (walked != all || written < typical_value(element_count(b.shape(x))) - written)
      return std::nullopt;
    return Values{with_block(b, x, b.reshape(node.inputs[1], block), node.axis(), ranges)};
  }
  for (int64_t axis = node.axis(); const auto& [start, count, step] : ranges)
    x = b.slice(x, axis++, start, count, step);
  Shape shape = node.type().shape;
  std::ranges::copy(walked, shape.begin() + node.axis());
  return Values{b.broadcast_to(b.reshape(x, shape), node.type().shape)};
}

}  // namespace

Graph slice_at_regular_indices(const Graph& graph) { return rewrite(graph, as_slices); }

}  // namespace turnout
