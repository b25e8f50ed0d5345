#include "passes/sorting.h"

namespace turnout {
namespace {

using enum Op;

/// Maps the values of one type to unsigned keys in the same order, and back.
class Keys {
 public:
  Keys(GraphBuilder& builder, DType dtype)
      : b_(builder),
        dtype_(dtype),
        is_wide_(byte_width(dtype) == 8),
        key_type_(is_wide_ ? DType::u64 : DType::u32),
        sign_(is_wide_ ? INT64_MIN : INT32_MIN) {}

  Value of(Value x) const {
    if (!is_float(dtype_))
      return is_signed(dtype_) ? with(bitwise_xor, b_.cast(x, key_type_), sign_)
                               : b_.cast(x, key_type_);
    const Value bits = same_bits(b_.cast(x, compute_type(dtype_)), key_type_);
    return with(subtract, b_.apply(bitwise_xor, {bits, flips(bits)}), negative_nans());
  }

  Value back(Value key) const {
    if (!is_float(dtype_))
      return b_.cast(is_signed(dtype_) ? with(bitwise_xor, key, sign_) : key, dtype_);
    const Value ordered = with(add, key, negative_nans());
    const Value bits = b_.apply(bitwise_xor, {ordered, flips(b_.apply(bitwise_not, {ordered}))});
    return b_.cast(same_bits(bits, compute_type(dtype_)), dtype_);
  }

 private:
  /// They would come first. Taking off their number wraps them around to the end.
  int64_t negative_nans() const { return (int64_t{1} << (is_wide_ ? 52 : 23)) - 1; }

  /// All bits of a negative number, and the sign of any other.
  Value flips(Value bits) const {
    const Value is_negative = with(shift_right, bits, is_wide_ ? 63 : 31);
    return with(bitwise_or, b_.apply(negative, {is_negative}), sign_);
  }

  Value with(Op op, Value key, int64_t number) const {
    return b_.apply(op, {key, b_.constant(Array::of_integers(key_type_, {}, {number}))});
  }
  Value same_bits(Value x, DType to) const { return b_.add(bitcast, {x}, {}, {{to, b_.shape(x)}}); }

  GraphBuilder& b_;
  DType dtype_;
  bool is_wide_;
  DType key_type_;
  int64_t sign_;
};

/// With its position in the low half of each key, no two are equal, and ties keep their order.
Value order_of_narrow(GraphBuilder& b, Value keys) {
  const Size length = b.shape(keys).back();
  b.graph().require({max(length - (int64_t{1} << 32), 0),
                     fmt::format("'{}': cannot order {{}} elements", b.name()),
                     {length}});
  const Value tagged = b.apply(bitwise_or, {b.apply(shift_left, b.cast(keys, DType::u64), 32),
                                            b.cast(b.iota(length), DType::u64)});
  return b.cast(b.cast(b.add(sort, {tagged}, op::Sort{.ordered_bits = 32}), DType::u32),
                DType::i64);
}

}  // namespace

Value sort_as_unsigned(GraphBuilder& b, Value x) {
  const Keys keys(b, b.dtype(x));
  return keys.back(b.add(sort, {keys.of(x)}));
}

Value sorted_order(GraphBuilder& b, Value x, bool descending) {
  if (const DType dtype = b.dtype(x); is_float(dtype)) {
    const Value zero = b.scalar(dtype, 0);
    x = b.apply(select,
                {b.apply(equal, {x, x}), b.apply(select, {b.apply(equal, {x, zero}), zero, x}),
                 b.scalar(dtype, NAN)});
  }
  Value keys = Keys(b, b.dtype(x)).of(x);
  if (descending) keys = b.apply(bitwise_not, {keys});
  if (b.dtype(keys) == DType::u32) return order_of_narrow(b, keys);
  // By the low half, and then by the high half.
  const Value first = order_of_narrow(b, b.cast(keys, DType::u32));
  return take_along_rows(
      b, first, order_of_narrow(b, b.apply(shift_right, take_along_rows(b, keys, first), 32)));
}

Value take_along_rows(GraphBuilder& b, Value x, Value positions) {
  const Shape shape = b.shape(positions);
  Values indices;
  for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    Shape line(shape.size(), 1);
    line[axis] = shape[axis];
    indices.push_back(b.reshape(b.iota(shape[axis]), line));
  }
  indices.push_back(positions);
  return b.gather(x, indices, 0);
}

}  // namespace turnout
