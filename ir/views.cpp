#include "ir/views.h"

#include "base/error.h"

namespace turnout {
namespace {

constexpr char index_mark = '\x01';

/// The shortest leading runs of the two shapes that hold equally many elements.
std::pair<std::size_t, std::size_t> matching_runs(std::span<const Size> a,
                                                  std::span<const Size> b) {
  Size left = 1;
  for (std::size_t i = 0; i < a.size(); ++i) {
    left *= a[i];
    Size right = 1;
    for (std::size_t j = 0; j < b.size(); ++j) {
      right *= b[j];
      if (left == right && left != 1 && left != 0) return {i + 1, j + 1};
    }
  }
  return {a.size(), b.size()};
}

Shape reshaped_index(std::span<const Size> from, std::span<const Size> to,
                     std::span<const Size> index) {
  // Run by run, so that an axis which the reshape leaves alone needs no division.
  Shape result;
  while (!from.empty()) {
    const auto [taken, given] = matching_runs(from, to);
    const Size flat = dot(index.first(given), dense_strides({to.begin(), to.begin() + given}));
    for (const Size& coordinate : unravel(flat, from.first(taken))) result.push_back(coordinate);
    from = from.subspan(taken);
    to = to.subspan(given);
    index = index.subspan(given);
  }
  return result;
}

/// Whether it is a slice or a broadcast that leaves all axes but `axis` alone.
bool changes_only(const Graph& graph, const Node& node, int64_t axis) {
  if (node.op != Op::slice && node.op != Op::broadcast) return false;
  const Shape& from = graph.type(node.inputs[0]).shape;
  for (int64_t i = 0; i < std::ssize(from); ++i) {
    const bool moves = node.op == Op::slice &&
                       (node.as<op::Slice>().starts[i] != 0 || node.as<op::Slice>().steps[i] != 1);
    if (i != axis && (moves || from[i] != node.type().shape[i])) return false;
  }
  return true;
}

}  // namespace

Size index_variable(std::string_view name, const Size& extent) {
  if (extent == 1) return 0;
  const int64_t high = extent.bounds().high;
  return Size(Symbol{index_mark + std::string(name),
                     {0, high == Interval::unbounded ? high : std::max<int64_t>(high - 1, 1)}});
}

bool is_index_variable(const Symbol& symbol) { return symbol.name.starts_with(index_mark); }

bool depends_on_index(const Size& size) {
  bool found = false;
  size.for_each_symbol([&](const Symbol& symbol) { found |= is_index_variable(symbol); });
  return found;
}

std::vector<std::pair<Size, Size>> split_by_index(const Size& size) {
  std::vector<Size> products = {1};
  std::vector<std::vector<Size::Term>> factors(1);
  for (const Size::Term& term : size.terms()) {
    Size product = 1;
    Size::Term factor{term.coefficient};
    for (const auto& atom : term.factors) {
      if (depends_on_index(Size(atom))) {
        product *= Size(atom);
      } else {
        factor.factors.push_back(atom);
      }
    }
    const std::size_t place = std::ranges::find(products, product) - products.begin();
    if (place == products.size()) products.push_back(product);
    factors.resize(products.size());
    factors[place].push_back(std::move(factor));
  }
  std::vector<std::pair<Size, Size>> parts;
  for (std::size_t i = 0; i < products.size(); ++i) {
    int64_t number = i == 0 ? size.offset() : 0;
    std::erase_if(factors[i], [&](const Size::Term& term) {
      number += term.factors.empty() ? term.coefficient : 0;
      return term.factors.empty();
    });
    if (Size factor(number, std::move(factors[i])); factor != 0)
      parts.emplace_back(products[i], std::move(factor));
  }
  return parts;
}

Shape source_index(const Graph& graph, const Node& node, const Shape& index) {
  const Shape& from = graph.type(node.inputs[0]).shape;
  const Shape& to = node.type().shape;
  if (node.op == Op::reshape) return reshaped_index(from, to, index);

  Shape result(index.begin(), index.begin() + std::ssize(from));
  for (std::size_t i = 0; i < from.size(); ++i) {
    if (node.op == Op::permute) {
      result[node.axes()[i]] = index[i];
    } else if (node.op == Op::slice) {
      result[i] = node.as<op::Slice>().starts[i] + index[i] * node.as<op::Slice>().steps[i];
    } else if (node.op == Op::broadcast && from[i] != to[i]) {
      result[i] *= is_positive(from[i] - 1);
    }
  }
  for (std::size_t i = 0; node.op == Op::window && i < to.size() - from.size(); ++i) {
    const auto& window = node.as<op::Window>();
    Size& coordinate = result[window.axes[i]];
    coordinate = coordinate * window.strides[i] + index[from.size() + i] * window.dilations[i];
  }
  return result;
}

std::optional<Value> rearranged_by(const Graph& graph, const Node& node) {
  if (node.op != Op::concat || is_wide_concat(node) ||
      element_count(std::span(node.type().shape).subspan(node.axis() + 1)) == 1)
    return std::nullopt;
  std::optional<Value> source;
  for (Value part : node.inputs) {
    while (changes_only(graph, graph.node(part), node.axis())) part = graph.node(part).inputs[0];
    if (source.value_or(part) != part) return std::nullopt;
    source = part;
  }
  return source;
}

Shape rearranged_index(const Graph& graph, const Node& node, Shape index) {
  const int64_t axis = node.axis();
  Size place;
  Size earlier;  // what the part before would give
  for (bool is_first = true; const Value part : node.inputs) {
    Shape own = index;
    for (Value x = part; changes_only(graph, graph.node(x), axis); x = graph.node(x).inputs[0])
      own = source_index(graph, graph.node(x), own);
    const Size has_begun = std::exchange(is_first, false) ? 1 : is_positive(index[axis] + 1);
    place += has_begun * (own[axis] - earlier);
    earlier = own[axis];
    index[axis] = index[axis] - graph.type(part).shape[axis];
  }
  index[axis] = place;
  return index;
}

Value view_base(const Graph& graph, Value value) {
  while (is_view(graph.node(value).op)) value = graph.node(value).inputs[0];
  return value;
}

bool StridedView::is_dense_transposed(Shape shape) const {
  if (shape.size() < 2) return false;
  StridedView turned = *this;
  std::swap(turned.strides.back(), turned.strides.end()[-2]);
  std::swap(shape.back(), shape.end()[-2]);
  return turned.is_dense(shape);
}

bool StridedView::is_dense(const Shape& shape) const {
  const Shape dense = dense_strides(shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && strides[axis] != dense[axis]) return false;
  }
  return offset == 0;
}

std::optional<StridedView> strided_view(const Graph& graph, Value value) {
  Shape variables;
  for (const Size& extent : graph.type(value).shape) {
    variables.push_back(index_variable(std::to_string(variables.size()), extent));
  }
  Shape index = variables;
  for (; is_view(graph.node(value).op); value = graph.node(value).inputs[0]) {
    index = source_index(graph, graph.node(value), index);
  }
  const Size address = dot(index, dense_strides(graph.type(value).shape));

  StridedView view{value, {}, address};
  for (const Size& variable : variables) {
    const Symbol* symbol = variable.as_symbol();
    const std::optional<Size> stride = symbol ? address.stride(symbol->name) : Size(0);
    if (!stride || depends_on_index(*stride)) return std::nullopt;
    view.strides.push_back(*stride);
    view.offset = view.offset - *stride * variable;
  }
  return view;
}

}  // namespace turnout
