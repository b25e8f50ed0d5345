// Longer formulas read better with operators than as nested calls of the builder.
#pragma once

#include <concepts>
#include <initializer_list>
#include <string_view>

#include "formats/onnx/operators.h"

namespace turnout::onnx::inline arrays {

/// A Value with its builder. A number or a Size as the second operand takes the type of the first.
/// Comparisons give arrays of booleans, and `/` and `%` truncate.
class Term {
 public:
  Term(GraphBuilder& builder, Value value) : builder_(&builder), value_(value) {}
  /// 0, 1, ... `count` - 1 as i64, followed by `later_axes` axes of size 1.
  static Term iota(GraphBuilder& builder, const Size& count, int64_t later_axes = 0);

  operator Value() const { return value_; }
  GraphBuilder& builder() const { return *builder_; }
  Shape shape() const { return builder_->shape(value_); }
  DType dtype() const { return builder_->dtype(value_); }
  int64_t rank() const { return builder_->rank(value_); }
  Size extent(int64_t axis) const { return shape()[normalize_axis(axis, rank())]; }

  /// The operand as a Term of the same builder. A number or a Size also gets the same type.
  Term like(Value value) const { return {*builder_, value}; }
  Term like(const Size& size) const { return like(size_value(*builder_, size)).cast(dtype()); }
  Term like(std::floating_point auto number) const {
    return like(builder_->scalar(dtype(), number));
  }

  Term operator()(Op op) const { return like(builder_->apply(op, {value_})); }
  Term operator()(Op op, const auto& other) const {
    return like(builder_->apply(op, {value_, like(other)}));
  }
  Term operator+(const auto& other) const { return (*this)(Op::add, other); }
  Term operator-(const auto& other) const { return (*this)(Op::subtract, other); }
  Term operator*(const auto& other) const { return (*this)(Op::multiply, other); }
  Term operator/(const auto& other) const { return (*this)(Op::divide, other); }
  Term operator%(const auto& other) const { return (*this)(Op::remainder, other); }
  Term operator<(const auto& other) const { return (*this)(Op::less, other); }
  Term operator<=(const auto& other) const { return (*this)(Op::less_equal, other); }
  Term operator>(const auto& other) const { return like(other)(Op::less, *this); }
  Term operator>=(const auto& other) const { return like(other)(Op::less_equal, *this); }
  Term operator&(const Term& other) const { return (*this)(Op::logical_and, other); }
  Term operator|(const Term& other) const { return (*this)(Op::logical_or, other); }
  Term operator-() const { return (*this)(Op::negative); }
  Term operator!() const { return (*this)(Op::logical_not); }
  Term equals(const auto& other) const { return (*this)(Op::equal, other); }
  Term at_least(const auto& low) const { return (*this)(Op::maximum, low); }
  Term at_most(const auto& high) const { return (*this)(Op::minimum, high); }
  /// This where `condition` holds, and `other` elsewhere.
  Term where(const Term& condition, const auto& other) const {
    return like(builder_->apply(Op::select, {condition, value_, like(other)}));
  }

  Term cast(DType to) const { return like(builder_->cast(value_, to)); }
  Term widened() const { return cast(compute_type(dtype())); }
  Term reshape(Shape to) const { return like(builder_->reshape(value_, std::move(to))); }
  Term flattened() const { return reshape({element_count(shape())}); }
  /// With `count` more axes of size 1 at the end.
  Term extended(int64_t count = 1) const;
  Term broadcast_to(Shape to) const { return like(builder_->broadcast_to(value_, std::move(to))); }
  Term permute(const Extents& axes) const { return like(builder_->permute(value_, axes)); }
  Term move_axis(int64_t from, int64_t to) const {
    return like(builder_->move_axis(value_, from, to));
  }
  Term slice(int64_t axis, const Size& start, const Size& count) const {
    return like(builder_->slice(value_, axis, start, count));
  }
  /// One position of `axis`, without the axis.
  Term at(int64_t axis, const Size& position) const;
  /// Cut off, or continued with zeros, after `before` zeros, to have `count` elements on `axis`.
  Term fitted(int64_t axis, const Size& count, const Size& before = 0) const;
  Term gather(Values indices, int64_t axis = 0) const {
    return like(builder_->gather(value_, std::move(indices), axis));
  }
  /// Without the reduced axes.
  Term reduce(Op combine, const Extents& axes) const;
  Term scan(Op combine, int64_t axis) const { return like(builder_->scan(combine, value_, axis)); }

 private:
  GraphBuilder* builder_;
  Value value_;
};

/// The largest element of an integer array, and at least 0, as a size that a run reads.
Size largest_size(const Term& x);

/// The indices of a gather or scatter that takes `chosen` on `axis`, and each element's own
/// position on the other axes.
Values indices_along(const Term& chosen, int64_t axis);
/// `x` with `updates` written in parallel. No index may repeat.
Term scatter_unique(const Term& x, Value updates, Values indices, int64_t axis = 0);

/// An input whose rank must be exactly `rank`.
Term input_term(GraphBuilder& builder, Call& call, std::size_t index, int64_t rank);
/// `x`, whose sizes must equal `shape`, though they may be spelled otherwise.
Term with_shape(Call& call, const Term& x, const Shape& shape, std::string_view what);
/// A string attribute that must be one of `choices`. The first is its default.
std::string_view read_choice(Call& call, std::string_view name,
                             std::initializer_list<std::string_view> choices);

}  // namespace turnout::onnx::inline arrays
