#include "passes/long_scans.h"

#include "base/required.h"
#include "passes/pad_axis.h"

namespace turnout {
namespace {

constexpr int64_t step = 256;

Size rows_of(Shape shape, int64_t axis) {
  shape[axis] = 1;
  return element_count(shape);
}

bool is_long(const Shape& shape, int64_t axis) {
  return typical_value(shape[axis]) > 16 * step && typical_value(rows_of(shape, axis)) <= 16 * step;
}

/// A piece's own product may overflow where the running product does not.
bool may_be_regrouped(const Node& node) {
  return node.inputs.size() == 1 &&
         (node.combine() != Op::multiply || !is_inexact(node.type().dtype));
}

/// Scans each piece, then the pieces' totals, and combines the two. One thread takes a piece.
Value scan_in_stages(GraphBuilder& b, Op combine, Value x, int64_t axis, int stages) {
  Shape shape = b.shape(x);
  const Size length = shape[axis];
  const bool may_be_long =
      !provably_at_most(length, 16 * step) && provably_at_most(rows_of(shape, axis), 4);
  if (!is_long(shape, axis) && (stages <= 1 || !may_be_long)) return b.scan(combine, x, axis);

  const Size pieces = ceil_divide(length, step);
  const Value whole = pad_axis(b, x, axis, 0, pieces * step - length, combine);
  shape[axis] = pieces;
  shape.insert(shape.begin() + axis + 1, step);
  const Value apart = b.reshape(whole, shape);
  const auto before_each = [&](Value totals) {
    return b.slice(
        pad_axis(b, scan_in_stages(b, combine, totals, axis, stages - 1), axis, 1, 0, combine),
        axis, 0, pieces);
  };
  Value result;
  if (is_integer(b.dtype(x))) {
    // Nothing rounds, so a piece may start from what came before it, and is written only once.
    Shape line(shape.size(), 1);
    line[axis + 1] = step;
    const Value is_first = b.reshape(b.apply(Op::equal, b.iota(step), 0), line);
    const Value start =
        b.apply(Op::select, {is_first, before_each(b.reduce(combine, apart, {axis + 1})),
                             b.constant(identity_of(combine, b.dtype(x)))});
    result = b.scan(combine, b.apply(combine, {start, apart}), axis + 1);
  } else {
    const Value within = b.scan(combine, apart, axis + 1);
    result = b.apply(combine, {before_each(b.slice(within, axis + 1, step - 1, 1)), within});
  }
  return b.slice(b.reshape(result, b.shape(whole)), axis, 0, length);
}

}  // namespace

bool is_long_scan(const Node& node) {
  if (node.op != Op::scan || !may_be_regrouped(node)) return false;
  const auto& [dtype, shape] = node.type();
  const int64_t axis = node.axis();
  return is_real(dtype) && byte_width(compute_type(dtype)) >= 4 && shape[axis].is_constant() &&
         is_long(shape, axis) && element_count(std::span(shape).subspan(axis + 1)) == 1;
}

std::optional<Values> scan_in_pieces(GraphBuilder& b, const Node& node) {
  if (node.op != Op::scan || !may_be_regrouped(node)) return std::nullopt;
  const DType dtype = node.type().dtype;
  const Value result = scan_in_stages(b, required(node.combine()),
                                      b.cast(node.inputs[0], compute_type(dtype)), node.axis(), 3);
  return b.graph().node(result).op == Op::scan ? std::nullopt
                                               : std::optional(Values{b.cast(result, dtype)});
}

}  // namespace turnout
