// Values with arithmetic operators, so that an operator's code reads like its formula.
#pragma once

#include <concepts>
#include <initializer_list>
#include <optional>
#include <string_view>

#include "formats/onnx/operators.h"

namespace turnout::onnx {

template <typename T>
concept Number = std::integral<T> || std::floating_point<T>;

/// A Value with its builder. A number or a Size as an operand takes the type of the Term beside it.
/// Comparisons give arrays of booleans, `/` and `%` truncate, and an axis may count from the end.
class Term {
 public:
  Term(GraphBuilder& builder, Value value) : builder_(&builder), value_(value) {}
  /// 0, 1, ... `count` - 1 as i64, followed by `later_axes` axes of size 1.
  static Term iota(GraphBuilder& builder, const Size& count, int64_t later_axes = 0);

  operator Value() const { return value_; }
  GraphBuilder& builder() const { return *builder_; }
  Shape shape() const;
  DType dtype() const { return builder_->dtype(value_); }
  int64_t rank() const { return builder_->rank(value_); }
  Size extent(int64_t axis) const;
  Size count() const;
  /// Its elements, if they are known when compiling.
  std::optional<Array> constant() const;

  /// The operand as a Term of the same builder. A number or a Size also gets the same type.
  Term like(Value value) const { return {*builder_, value}; }
  Term like(const Size& size) const;
  Term like(std::integral auto number) const { return integer(number); }
  Term like(std::floating_point auto number) const {
    return like(builder_->scalar(dtype(), number));
  }

  Term map(Op op) const;
  Term map(Op op, const auto& other) const { return combined(op, like(other)); }
  Term operator+(const auto& other) const { return map(Op::add, other); }
  Term operator-(const auto& other) const { return map(Op::subtract, other); }
  Term operator*(const auto& other) const { return map(Op::multiply, other); }
  Term operator/(const auto& other) const { return map(Op::divide, other); }
  Term operator%(const auto& other) const { return map(Op::remainder, other); }
  Term operator<<(const auto& other) const { return map(Op::shift_left, other); }
  Term operator>>(const auto& other) const { return map(Op::shift_right, other); }
  Term operator<(const auto& other) const { return map(Op::less, other); }
  Term operator<=(const auto& other) const { return map(Op::less_equal, other); }
  Term operator>(const auto& other) const { return like(other) < *this; }
  Term operator>=(const auto& other) const { return like(other) <= *this; }
  Term operator&(const auto& other) const {
    return map(dtype() == DType::boolean ? Op::logical_and : Op::bitwise_and, other);
  }
  Term operator|(const auto& other) const {
    return map(dtype() == DType::boolean ? Op::logical_or : Op::bitwise_or, other);
  }
  Term operator-() const { return map(Op::negative); }
  Term operator!() const { return map(Op::logical_not); }
  Term equals(const auto& other) const { return map(Op::equal, other); }
  Term at_least(const auto& low) const { return map(Op::maximum, low); }
  Term at_most(const auto& high) const { return map(Op::minimum, high); }

  Term cast(DType to) const { return like(builder_->cast(value_, to)); }
  Term bitcast(DType to) const;
  /// Half floats as f32, for operators that take several steps and must round once.
  Term widened() const { return cast(compute_type(dtype())); }

  /// Itself, after a check that it has this shape or rank. An error names `what`.
  Term checked(const Shape& expected, std::string_view what) const;
  Term of_rank(int64_t expected, std::string_view what) const;

  Term reshape(const Shape& to) const;
  Term flattened() const;
  /// With `count` more axes of size 1 at the end.
  Term extended(int64_t count = 1) const;
  Term unsqueeze(int64_t axis) const;
  Term squeeze(int64_t axis) const;
  /// Makes two axes of one, the first of size `outer`.
  Term split_axis(int64_t axis, const Size& outer) const;
  /// Makes one axis of this one and the next.
  Term merge_axes(int64_t axis) const;
  Term broadcast_to(const Shape& to) const;
  Term permute(const Extents& axes) const { return like(builder_->permute(value_, axes)); }
  Term move_axis(int64_t from, int64_t to) const;
  Term transposed() const { return move_axis(-1, -2); }

  Term slice(int64_t axis, const Size& start, const Size& count) const;
  /// One position of `axis`, without the axis.
  Term at(int64_t axis, const Size& position) const;
  /// Each element `times` in a row.
  Term repeat(int64_t axis, const Size& times) const;
  Term pad(int64_t axis, const Size& before, const Size& after, double value = 0) const;
  /// Cut off, or continued with zeros, after `before` zeros, to have `count` elements on `axis`.
  Term fitted(int64_t axis, const Size& count, const Size& before = 0) const;
  Term append(const Term& other, int64_t axis) const;
  Term gather(const Values& indices, int64_t axis = 0) const;
  /// NumPy's `x[indices]`.
  Term rows(const Term& indices) const { return gather({indices}); }

  /// The axes stay, with size 1.
  Term reduce(Op combine, const Extents& axes) const;
  Term mean(const Extents& axes) const { return like(builder_->mean(value_, axes)); }
  /// Without the axes.
  Term reduce_away(Op combine, const Extents& axes) const;
  Term scan(Op combine, int64_t axis) const { return like(builder_->scan(combine, value_, axis)); }
  Term matmul(const Term& other) const { return like(builder_->matmul(value_, other)); }

 private:
  Term integer(int64_t number) const;
  Term combined(Op op, Value other) const;

  GraphBuilder* builder_;
  Value value_;
};

Term operator-(Number auto number, const Term& x) { return x.like(number) - x; }
Term operator/(Number auto number, const Term& x) { return x.like(number) / x; }

/// `then` where `condition` holds, and `otherwise` elsewhere. One of the two must be a Term.
template <typename Then, typename Otherwise>
Term choose(const Term& condition, const Then& then, const Otherwise& otherwise) {
  if constexpr (std::same_as<Then, Term>) {
    return then.like(then.builder().apply(Op::select, {condition, then, then.like(otherwise)}));
  } else {
    return choose(condition, otherwise.like(then), otherwise);
  }
}

/// The largest element of an integer array, and at least 0, as a size that a run reads.
Size largest_size(const Term& x);
/// The indices of a gather or scatter that takes `chosen` on `axis`, and each element's own
/// position on the other axes.
Values indices_along(const Term& chosen, int64_t axis);
/// `x` with `updates` written in parallel. No index may repeat.
Term scatter_unique(const Term& x, Value updates, Values indices, int64_t axis = 0);

Term input_term(GraphBuilder& builder, Call& call, std::size_t index);
/// An input whose rank must be exactly `rank`.
Term input_term(GraphBuilder& builder, Call& call, std::size_t index, int64_t rank);
/// An input whose last size decides the structure of the result. Unless that size is fixed, the
/// example inputs give it.
Term input_with_fixed_last_size(GraphBuilder& builder, Call& call, std::size_t index,
                                int64_t least_rank = 1);
std::optional<Term> optional_term(GraphBuilder& builder, Call& call, std::size_t index);
/// A required attribute that must be 1 or more.
int64_t positive_integer(Call& call, std::string_view name);
/// A string attribute that must be one of `choices`. The first is its default.
std::string_view read_choice(Call& call, std::string_view name,
                             std::initializer_list<std::string_view> choices);

}  // namespace turnout::onnx
