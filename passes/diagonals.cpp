#include "passes/diagonals.h"

#include <algorithm>
#include <variant>

#include "ir/constants.h"
#include "ir/reference.h"
#include "ir/views.h"

namespace turnout {
namespace {

constexpr int64_t largest_term = 1 << 24;  // so that no sum of a few overflows

/// An integer that is linear in the row and the column.
struct Line {
  int64_t by_row = 0, by_column = 0, start = 0;

  Line plus(const Line& other, int64_t times) const {
    return {by_row + (times * other.by_row), by_column + (times * other.by_column),
            start + (times * other.start)};
  }
};

/// The index along each axis of a value. Along one that has none, the value must not change.
using Indices = std::vector<std::optional<Line>>;
using Known = std::variant<std::monostate, Line, Diagonals>;

bool holds_positions(DType dtype) { return dtype == DType::i32 || dtype == DType::i64; }

std::optional<Line> as_line(const Known& known) {
  if (const auto* line = std::get_if<Line>(&known)) return *line;
  const auto* pieces = std::get_if<Diagonals>(&known);
  if (!pieces || pieces->size() != 1) return std::nullopt;
  const Array& number = pieces->begin()->second;
  if (!holds_positions(number.dtype()) || std::abs(number.real(0)) > largest_term)
    return std::nullopt;
  return Line{.start = number.integer(0)};
}

Array applied(Node node, const std::vector<Array>& operands) {
  node.types[0].shape = {};
  return evaluate_node(node, operands);
}

class Reader {
 public:
  explicit Reader(const Graph& graph) : graph_(graph) {}

  Known read(Value value, const Indices& indices) {
    if (--budget_ < 0) return {};
    const Node& node = graph_.node(value);
    if (const std::optional<Array> element = splat(graph_, value))
      return Diagonals{{lowest_distance, Array(element->dtype(), {}, element->bytes())}};
    if (is_view(node.op)) return through_view(value, indices);
    if (node.op == Op::iota || node.op == Op::constant) return positions(node, indices);
    if (!is_scalar(node.op)) return {};
    std::vector<Known> operands;
    for (const Value input : node.inputs) {
      if (operands.emplace_back(read(input, indices)).index() == 0) return {};
    }
    const auto is_line = [](const Known& known) { return std::holds_alternative<Line>(known); };
    return std::ranges::any_of(operands, is_line) ? of_lines(node, operands)
                                                  : of_diagonals(node, operands);
  }

 private:
  /// Each axis that the view runs along must be a whole axis of its base, or the start of one.
  Known through_view(Value value, const Indices& indices) {
    const std::optional<StridedView> view = strided_view(graph_, value);
    if (!view || view->offset != 0) return {};
    const Shape& shape = graph_.type(value).shape;
    const Shape& base = graph_.type(view->base).shape;
    const Shape strides = dense_strides(base);
    Indices inner(base.size());
    std::vector<bool> is_taken(base.size());
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1 || view->strides[axis] == 0) continue;
      std::size_t own = 0;
      while (own < base.size() && (base[own] == 1 || strides[own] != view->strides[axis])) ++own;
      if (own == base.size() || is_taken[own] || !provably_at_most(shape[axis], base[own]))
        return {};
      is_taken[own] = true;
      inner[own] = indices[axis];
    }
    return read(view->base, inner);
  }

  /// An `iota`, or a constant that counts up as one does.
  static Known positions(const Node& node, const Indices& indices) {
    const auto& [dtype, shape] = node.type();
    const auto axis = std::ranges::find(shape, element_count(shape));
    if (!holds_positions(dtype) || axis == shape.end() || *axis == 0) return {};
    const std::optional<Line>& index = indices[axis - shape.begin()];
    if (!index) return {};
    if (node.op == Op::iota) return *index;
    const Array& numbers = node.as<op::Constant>().value;
    if (std::abs(numbers.real(0)) > largest_term) return {};
    for (int64_t i = 1; i < numbers.size(); ++i) {
      if (numbers.integer(i) != numbers.integer(0) + i) return {};
    }
    return index->plus({.start = numbers.integer(0)}, 1);
  }

  static Known of_lines(const Node& node, const std::vector<Known>& operands) {
    const std::optional<Line> first = as_line(operands.front());
    const std::optional<Line> last = as_line(operands.back());
    if (!first || !last) return {};
    if (node.op == Op::cast && holds_positions(node.type().dtype)) return *first;
    const Line line = first->plus(*last, node.op == Op::add ? 1 : -1);
    if (std::abs(line.start) > largest_term || std::abs(line.by_row) > 1 ||
        std::abs(line.by_column) > 1)
      return {};
    if (node.op == Op::add || node.op == Op::subtract) return line;
    const bool compares = node.op == Op::less || node.op == Op::less_equal || node.op == Op::equal;
    if (!compares || line.by_column == 0 || line.by_row != -line.by_column) return {};
    const auto truth = [&](bool holds) {
      return Array::of_integers(DType::boolean, {}, {holds ? 1 : 0});
    };
    const int64_t zero = -line.start * line.by_column;  // the distance at which the sides meet
    const bool is_ordered = node.op != Op::equal;
    return Diagonals{{lowest_distance, truth(is_ordered && line.by_column > 0)},
                     {zero, truth(node.op != Op::less)},
                     {zero + 1, truth(is_ordered && line.by_column < 0)}};
  }

  static Known of_diagonals(const Node& node, const std::vector<Known>& operands) {
    Diagonals result;
    for (const Known& operand : operands) {
      for (const auto& [distance, element] : std::get<Diagonals>(operand)) {
        std::vector<Array> elements;
        for (const Known& each : operands)
          elements.push_back(std::prev(std::get<Diagonals>(each).upper_bound(distance))->second);
        result.try_emplace(distance, applied(node, elements));
      }
    }
    return result;
  }

  const Graph& graph_;
  int budget_ = 256;  // of nodes, some of which are read along several ways
};

}  // namespace

std::optional<Diagonals> diagonals_of(const Graph& graph, Value value) {
  Indices indices(graph.type(value).rank() - 2);
  indices.insert(indices.end(), {Line{.by_row = 1}, Line{.by_column = 1}});
  Known known = Reader(graph).read(value, indices);
  auto* found = std::get_if<Diagonals>(&known);
  return found ? std::optional(std::move(*found)) : std::nullopt;
}

}  // namespace turnout
