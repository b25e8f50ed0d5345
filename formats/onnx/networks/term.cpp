#include "formats/onnx/networks/term.h"

#include "ir/constants.h"
#include "ir/control.h"

namespace turnout::onnx {
namespace {

std::pair<Term, Term> as_terms(const TermOrNumber& a, const TermOrNumber& b) {
  if (a.term) return {*a.term, b.term ? *b.term : a.term->number(b.number)};
  if (b.term) return {b.term->number(a.number), *b.term};
  fail(ErrorCode::internal, "two numbers have no type");
}

Term on_bits(Op of_integers, Op of_booleans, const TermOrNumber& a, const TermOrNumber& b) {
  return binary(a.term && a.term->dtype() == DType::boolean ? of_booleans : of_integers, a, b);
}

}  // namespace

std::optional<Array> Term::constant() const {
  if (!is_constant(builder_->graph(), value_)) return std::nullopt;
  return constant_array(builder_->graph(), value_);
}

Term Term::bitcast(DType to) const {
  return with(builder_->add(Op::bitcast, {value_}, {}, {{to, shape()}}));
}

Term Term::checked(const Shape& expected, std::string_view what) const {
  return with(conform(*builder_, value_, {dtype(), expected}, what));
}

Term Term::of_rank(int64_t expected, std::string_view what) const {
  expect(rank() == expected, "expected {} to have rank {}, found {}", what, expected,
         to_string(shape()));
  return *this;
}

Term Term::move_axis(int64_t from, int64_t to) const {
  if (normalize_axis(from, rank()) == normalize_axis(to, rank())) return *this;
  return with(builder_->move_axis(value_, from, to));
}

Term Term::unsqueeze(int64_t axis) const {
  Shape to = shape();
  to.insert(to.begin() + normalize_axis(axis, rank() + 1), 1);
  return reshape(to);
}

Term Term::split_axis(int64_t axis, const Size& outer) const {
  axis = normalize_axis(axis, rank());
  Shape to = shape();
  builder_->graph().require(
      {modulo(to[axis], outer),
       fmt::format("'{}': a size of {{}} does not divide into {{}} parts", builder_->name()),
       {to[axis], outer}});
  to[axis] = floor_divide(to[axis], outer);
  to.insert(to.begin() + axis, outer);
  return reshape(to);
}

Term Term::merge_axes(int64_t axis) const {
  axis = normalize_axis(axis, rank());
  Shape to = shape();
  to[axis] *= size(axis + 1);
  to.erase(to.begin() + axis + 1);
  return reshape(to);
}

Term Term::repeat(int64_t axis, const Size& times) const {
  if (times == 1) return *this;
  axis = normalize_axis(axis, rank());
  Shape to = shape();
  to.insert(to.begin() + axis + 1, times);
  return unsqueeze(axis + 1).broadcast_to(to).merge_axes(axis);
}

Term Term::slice(int64_t axis, const Size& start, const Size& count) const {
  if (start == 0 && count == size(axis)) return *this;
  return with(builder_->slice(value_, axis, start, count));
}

Term Term::pad(int64_t axis, const Size& before, const Size& after, double value) const {
  if (before == 0 && after == 0) return *this;
  const auto on_axis = [&](const Size& amount) {
    Shape amounts(rank(), 0);
    amounts[normalize_axis(axis, rank())] = amount;
    return amounts;
  };
  return with(builder_->pad(value_, on_axis(before), on_axis(after),
                            Array::of_reals(dtype(), {}, {value})));
}

Term Term::append(const Term& other, int64_t axis) const {
  return with(builder_->concat({value_, other}, axis));
}

Term Term::reduce(Op combine, Extents axes) const {
  return axes.empty() ? *this : with(builder_->reduce(combine, value_, std::move(axes)));
}

Term binary(Op op, const TermOrNumber& a, const TermOrNumber& b) {
  const auto [left, right] = as_terms(a, b);
  return left.with(left.builder().apply(op, Values{left, right}));
}

Term operator+(const TermOrNumber& a, const TermOrNumber& b) { return binary(Op::add, a, b); }
Term operator-(const TermOrNumber& a, const TermOrNumber& b) { return binary(Op::subtract, a, b); }
Term operator*(const TermOrNumber& a, const TermOrNumber& b) { return binary(Op::multiply, a, b); }
Term operator/(const TermOrNumber& a, const TermOrNumber& b) { return binary(Op::divide, a, b); }
Term operator&(const TermOrNumber& a, const TermOrNumber& b) {
  return on_bits(Op::bitwise_and, Op::logical_and, a, b);
}
Term operator|(const TermOrNumber& a, const TermOrNumber& b) {
  return on_bits(Op::bitwise_or, Op::logical_or, a, b);
}
Term operator<<(const TermOrNumber& a, const TermOrNumber& b) {
  return binary(Op::shift_left, a, b);
}
Term operator>>(const TermOrNumber& a, const TermOrNumber& b) {
  return binary(Op::shift_right, a, b);
}
Term is_less(const TermOrNumber& a, const TermOrNumber& b) { return binary(Op::less, a, b); }
Term is_at_most(const TermOrNumber& a, const TermOrNumber& b) {
  return binary(Op::less_equal, a, b);
}
Term is_equal(const TermOrNumber& a, const TermOrNumber& b) { return binary(Op::equal, a, b); }

Term choose(const Term& condition, const TermOrNumber& then, const TermOrNumber& otherwise) {
  const auto [first, second] = as_terms(then, otherwise);
  return first.with(first.builder().apply(Op::select, {condition, first, second}));
}

Term clipped(const Term& x, double low, double high) {
  return binary(Op::minimum, binary(Op::maximum, x, low), high);
}

Term input_term(GraphBuilder& builder, Call& call, std::size_t index) {
  return {builder, call.input(index)};
}

std::optional<Term> optional_term(GraphBuilder& builder, Call& call, std::size_t index) {
  if (!call.has_input(index)) return std::nullopt;
  return input_term(builder, call, index);
}

Term counting(GraphBuilder& builder, const Size& count) { return {builder, builder.iota(count)}; }

int64_t positive_integer(Call& call, std::string_view name) {
  const int64_t value = call.integer(name);
  expect(value > 0, "{} is {}, expected 1 or more", name, value);
  return value;
}

}  // namespace turnout::onnx
