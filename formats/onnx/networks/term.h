// Values with arithmetic operators, so that a layer's code reads like its formula.
#pragma once

#include <optional>

#include "formats/onnx/operators.h"

namespace turnout::onnx {

/// A value with the builder of its graph. An axis may count from the end.
class Term {
 public:
  Term(GraphBuilder& builder, Value value) : builder_(&builder), value_(value) {}
  operator Value() const { return value_; }

  GraphBuilder& builder() const { return *builder_; }
  DType dtype() const { return builder_->dtype(value_); }
  Shape shape() const { return builder_->shape(value_); }
  int64_t rank() const { return builder_->rank(value_); }
  Size size(int64_t axis) const { return shape()[normalize_axis(axis, rank())]; }
  Size count() const { return element_count(shape()); }
  /// Its elements, if they are known when compiling.
  std::optional<Array> constant() const;

  /// Another value of the same graph.
  Term with(Value value) const { return {*builder_, value}; }
  /// A scalar of the same type.
  Term number(double number) const { return with(builder_->scalar(dtype(), number)); }
  Term number_of(const Size& size) const { return with(size_value(*builder_, size)).cast(dtype()); }

  Term map(Op op) const { return with(builder_->apply(op, {value_})); }
  Term cast(DType to) const { return with(builder_->cast(value_, to)); }
  Term bitcast(DType to) const;
  Term widened() const { return with(widen(*builder_, value_)); }

  Term reshape(Shape to) const { return with(builder_->reshape(value_, std::move(to))); }
  /// Itself, after a check that it has this shape or rank. An error names `what`.
  Term checked(const Shape& expected, std::string_view what) const;
  Term of_rank(int64_t expected, std::string_view what) const;
  Term broadcast_to(Shape to) const { return with(builder_->broadcast_to(value_, std::move(to))); }
  Term move_axis(int64_t from, int64_t to) const;
  Term transposed() const { return move_axis(-1, -2); }
  Term unsqueeze(int64_t axis) const;
  Term squeeze(int64_t axis) const { return with(builder_->squeeze(value_, {axis})); }
  /// Makes two axes of one, the first of size `outer`.
  Term split_axis(int64_t axis, const Size& outer) const;
  /// Makes one axis of this one and the next.
  Term merge_axes(int64_t axis) const;
  /// Each element `times` in a row.
  Term repeat(int64_t axis, const Size& times) const;
  Term slice(int64_t axis, const Size& start, const Size& count) const;
  /// Without the axis.
  Term at(int64_t axis, const Size& index) const { return slice(axis, index, 1).squeeze(axis); }
  Term pad(int64_t axis, const Size& before, const Size& after, double value = 0) const;
  Term append(const Term& other, int64_t axis) const;
  /// NumPy's `x[indices]`.
  Term rows(const Term& indices) const { return with(builder_->gather(value_, {indices}, 0)); }

  Term reduce(Op combine, Extents axes) const;
  Term mean(const Extents& axes) const { return with(builder_->mean(value_, axes)); }
  Term matmul(const Term& other) const { return with(builder_->matmul(value_, other)); }

 private:
  GraphBuilder* builder_;
  Value value_;
};

/// A term, or a number that takes the type of the term beside it.
struct TermOrNumber {
  TermOrNumber(const Term& given) : term(given) {}
  TermOrNumber(double given) : number(given) {}

  std::optional<Term> term;
  double number = 0;
};

Term binary(Op op, const TermOrNumber& a, const TermOrNumber& b);
Term operator+(const TermOrNumber& a, const TermOrNumber& b);
Term operator-(const TermOrNumber& a, const TermOrNumber& b);
Term operator*(const TermOrNumber& a, const TermOrNumber& b);
Term operator/(const TermOrNumber& a, const TermOrNumber& b);
/// On integers or booleans.
Term operator&(const TermOrNumber& a, const TermOrNumber& b);
Term operator|(const TermOrNumber& a, const TermOrNumber& b);
Term operator<<(const TermOrNumber& a, const TermOrNumber& b);
Term operator>>(const TermOrNumber& a, const TermOrNumber& b);
Term is_less(const TermOrNumber& a, const TermOrNumber& b);
Term is_at_most(const TermOrNumber& a, const TermOrNumber& b);
Term is_equal(const TermOrNumber& a, const TermOrNumber& b);
Term choose(const Term& condition, const TermOrNumber& then, const TermOrNumber& otherwise);
Term clipped(const Term& x, double low, double high);

Term input_term(GraphBuilder& builder, Call& call, std::size_t index);
std::optional<Term> optional_term(GraphBuilder& builder, Call& call, std::size_t index);
/// 0, 1, ... `count` - 1 as i64.
Term counting(GraphBuilder& builder, const Size& count);
/// A required attribute that must be 1 or more.
int64_t positive_integer(Call& call, std::string_view name);

}  // namespace turnout::onnx
