#include "formats/onnx/arrays/term.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace turnout::onnx::inline arrays {

Term Term::iota(GraphBuilder& builder, const Size& count, int64_t later_axes) {
  return Term(builder, builder.iota(count)).extended(later_axes);
}

Term Term::extended(int64_t count) const {
  Shape to = shape();
  to.resize(to.size() + count, 1);
  return reshape(to);
}

Term Term::at(int64_t axis, const Size& position) const {
  return like(builder_->squeeze(slice(axis, position, 1), {axis}));
}

Term Term::fitted(int64_t axis, const Size& count, const Size& before) const {
  axis = normalize_axis(axis, rank());
  Shape first(rank(), 0);
  Shape last = first;
  first[axis] = before;
  last[axis] = max(count - before - extent(axis), 0);
  const Term padded = before == 0 && last[axis] == 0
                          ? *this
                          : like(builder_->pad(value_, first, last, identity_of(Op::add, dtype())));
  return padded.extent(axis) == count ? padded : padded.slice(axis, 0, count);
}

Term Term::reduce(Op combine, const Extents& axes) const {
  if (axes.empty()) return *this;
  return like(builder_->squeeze(builder_->reduce(combine, value_, axes), axes));
}

Size largest_size(const Term& x) {
  const Term largest = x.reduce(Op::maximum, axis_range(0, x.rank())).at_least(0);
  return x.builder().read_sizes(largest, 0)[0];
}

Values indices_along(const Term& chosen, int64_t axis) {
  const int64_t rank = chosen.rank();
  Values indices;
  for (int64_t other = 0; other < rank; ++other) {
    indices.push_back(other == normalize_axis(axis, rank)
                          ? chosen
                          : Term::iota(chosen.builder(), chosen.extent(other), rank - 1 - other));
  }
  return indices;
}

Term scatter_unique(const Term& x, Value updates, Values indices, int64_t axis) {
  GraphBuilder& builder = x.builder();
  const Value ordered = builder.scatter(x, updates, std::move(indices), axis);
  Node node = builder.graph().node(ordered);
  if (node.op != Op::scatter) return x.like(ordered);  // folded
  node.attributes["unique"] = Shape{1};
  return x.like(builder.graph().add(std::move(node)));
}

Term input_term(GraphBuilder& builder, Call& call, std::size_t index, int64_t rank) {
  const Term x(builder, call.input(index));
  expect(x.rank() == rank, "input {} needs rank {}, found {}", index, rank, to_string(x.shape()));
  return x;
}

Term with_shape(Call& call, const Term& x, const Shape& shape, std::string_view what) {
  expect(x.rank() == std::ssize(shape), "expected {} of shape {}, found {}", what, to_string(shape),
         to_string(x.shape()));
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    call.require(x.extent(axis) - shape[axis],
                 fmt::format("expected size {{}} on axis {} of {}, found {{}}", axis, what),
                 {shape[axis], x.extent(axis)});
  }
  return x.reshape(shape);
}

std::string_view read_choice(Call& call, std::string_view name,
                             std::initializer_list<std::string_view> choices) {
  const std::string_view choice = call.text(name, *choices.begin());
  expect(std::ranges::count(choices, choice) > 0, "{} is '{}', expected one of '{}'", name, choice,
         fmt::join(choices, "', '"));
  return choice;
}

}  // namespace turnout::onnx::inline arrays
