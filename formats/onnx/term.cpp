#include "formats/onnx/term.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "ir/constants.h"

namespace turnout::onnx {
namespace {

/// The importer names the node in errors that it sees; a run has only the message.
void require(GraphBuilder& builder, const Size& zero, const std::string& message, Shape shown) {
  builder.graph().require(
      {zero, zero.is_constant() ? message : fmt::format("node '{}': {}", builder.name(), message),
       std::move(shown)});
}

}  // namespace

Term Term::iota(GraphBuilder& builder, const Size& count, int64_t later_axes) {
  return Term(builder, builder.iota(count)).extended(later_axes);
}

Shape Term::shape() const { return builder_->shape(value_); }
Size Term::extent(int64_t axis) const { return shape()[normalize_axis(axis, rank())]; }
Size Term::count() const { return element_count(shape()); }

std::optional<Array> Term::constant() const {
  if (!is_constant(builder_->graph(), value_)) return std::nullopt;
  return constant_array(builder_->graph(), value_);
}

Term Term::like(const Size& size) const { return like(size_value(*builder_, size)).cast(dtype()); }

Term Term::integer(int64_t number) const {
  return like(builder_->constant(Array::of_integers(dtype(), {}, {number})));
}

Term Term::map(Op op) const { return like(builder_->apply(op, {value_})); }
Term Term::combined(Op op, Value other) const { return like(builder_->apply(op, {value_, other})); }

Term Term::bitcast(DType to) const {
  return like(builder_->add(Op::bitcast, {value_}, {}, {{to, shape()}}));
}

Term Term::checked(const Shape& expected, std::string_view what) const {
  expect(rank() == std::ssize(expected), "expected {} of shape {}, found {}", what,
         to_string(expected), to_string(shape()));
  for (int64_t axis = 0; axis < rank(); ++axis) {
    require(*builder_, extent(axis) - expected[axis],
            fmt::format("expected size {{}} on axis {} of {}, found {{}}", axis, what),
            {expected[axis], extent(axis)});
  }
  return reshape(expected);
}

Term Term::of_rank(int64_t expected, std::string_view what) const {
  expect(rank() == expected, "expected {} to have rank {}, found {}", what, expected,
         to_string(shape()));
  return *this;
}

Term Term::reshape(const Shape& to) const { return like(builder_->reshape(value_, to)); }
Term Term::flattened() const { return reshape({count()}); }

Term Term::extended(int64_t count) const {
  Shape to = shape();
  to.resize(to.size() + count, 1);
  return reshape(to);
}

Term Term::unsqueeze(int64_t axis) const {
  Shape to = shape();
  to.insert(to.begin() + normalize_axis(axis, rank() + 1), 1);
  return reshape(to);
}

Term Term::squeeze(int64_t axis) const { return like(builder_->squeeze(value_, {axis})); }

Term Term::split_axis(int64_t axis, const Size& outer) const {
  axis = normalize_axis(axis, rank());
  Shape to = shape();
  require(*builder_, modulo(to[axis], outer), "a size of {} does not divide into {} parts",
          {to[axis], outer});
  to[axis] = floor_divide(to[axis], outer);
  to.insert(to.begin() + axis, outer);
  return reshape(to);
}

Term Term::merge_axes(int64_t axis) const {
  axis = normalize_axis(axis, rank());
  Shape to = shape();
  to[axis] *= extent(axis + 1);
  to.erase(to.begin() + axis + 1);
  return reshape(to);
}

Term Term::broadcast_to(const Shape& to) const { return like(builder_->broadcast_to(value_, to)); }

Term Term::move_axis(int64_t from, int64_t to) const {
  if (normalize_axis(from, rank()) == normalize_axis(to, rank())) return *this;
  return like(builder_->move_axis(value_, from, to));
}

Term Term::slice(int64_t axis, const Size& start, const Size& count) const {
  if (start == 0 && count == extent(axis)) return *this;
  return like(builder_->slice(value_, axis, start, count));
}

Term Term::at(int64_t axis, const Size& position) const {
  return slice(axis, position, 1).squeeze(axis);
}

Term Term::repeat(int64_t axis, const Size& times) const {
  if (times == 1) return *this;
  axis = normalize_axis(axis, rank());
  Shape to = shape();
  to.insert(to.begin() + axis + 1, times);
  return unsqueeze(axis + 1).broadcast_to(to).merge_axes(axis);
}

Term Term::pad(int64_t axis, const Size& before, const Size& after, double value) const {
  if (before == 0 && after == 0) return *this;
  const auto on_axis = [&](const Size& amount) {
    Shape amounts(rank(), 0);
    amounts[normalize_axis(axis, rank())] = amount;
    return amounts;
  };
  return like(builder_->pad(value_, on_axis(before), on_axis(after),
                            Array::of_reals(dtype(), {}, {value})));
}

Term Term::fitted(int64_t axis, const Size& count, const Size& before) const {
  return pad(axis, before, max(count - before - extent(axis), 0)).slice(axis, 0, count);
}

Term Term::append(const Term& other, int64_t axis) const {
  return like(builder_->concat({value_, other}, axis));
}

Term Term::gather(const Values& indices, int64_t axis) const {
  return like(builder_->gather(value_, indices, axis));
}

Term Term::reduce(Op combine, const Extents& axes) const {
  return axes.empty() ? *this : like(builder_->reduce(combine, value_, axes));
}

Term Term::reduce_away(Op combine, const Extents& axes) const {
  return like(builder_->squeeze(reduce(combine, axes), axes));
}

Size largest_size(const Term& x) {
  const Term largest = x.reduce_away(Op::maximum, axis_range(0, x.rank())).at_least(0);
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
  node.as<op::Indexing>().unique = true;
  return x.like(builder.graph().add(std::move(node)));
}

Term input_term(GraphBuilder& builder, Call& call, std::size_t index) {
  return {builder, call.input(index)};
}

Term input_term(GraphBuilder& builder, Call& call, std::size_t index, int64_t rank) {
  const Term x(builder, call.input(index));
  expect(x.rank() == rank, "input {} needs rank {}, found {}", index, rank, to_string(x.shape()));
  return x;
}

Term input_with_fixed_last_size(GraphBuilder& builder, Call& call, std::size_t index,
                                int64_t least_rank) {
  const Term x(builder, call.input_of_rank(index, least_rank));
  Shape shape = x.shape();
  if (shape.back().is_constant()) return x;
  shape.back() = call.constants(size_value(builder, shape.back()),
                                fmt::format("the last size of input {}", index))[0];
  return x.reshape(shape);
}

std::optional<Term> optional_term(GraphBuilder& builder, Call& call, std::size_t index) {
  if (!call.has_input(index)) return std::nullopt;
  return input_term(builder, call, index);
}

int64_t positive_integer(Call& call, std::string_view name) {
  const int64_t value = call.integer(name);
  expect(value > 0, "{} is {}, expected 1 or more", name, value);
  // So that sums and products of two such numbers need no check.
  expect(value <= INT32_MAX, "{} is {}, expected less than 2^31", name, value);
  return value;
}

std::string_view read_choice(Call& call, std::string_view name,
                             std::initializer_list<std::string_view> choices) {
  const std::string_view choice = call.text(name, *choices.begin());
  expect(std::ranges::count(choices, choice) > 0, "{} is '{}', expected one of '{}'", name, choice,
         fmt::join(choices, "', '"));
  return choice;
}

}  // namespace turnout::onnx
