#include "ir/matrices.h"

#include "base/error.h"

namespace turnout {

std::vector<TensorType> infer_matrices(const Node& node, const std::vector<TensorType>& operands,
                                       std::vector<Requirement>& needs) {
  const TensorType& a = operands[0];
  const auto& own = node.as<op::Matrix>();
  for (const TensorType& operand : operands) {
    if (operand.rank() < 2 || operand.rank() != a.rank() || operand.dtype != a.dtype ||
        is_half(a.dtype))
      fail(ErrorCode::invalid_graph,
           "expected matrices of one rank and one type, which is f32, f64 or complex, found {}",
           to_string(operand));
  }
  const Size n = a.shape.end()[-2];
  const Size m = a.shape.back();
  const DType real = part_type(a.dtype);
  const auto each = [&](DType dtype, const Shape& own) {
    TensorType type{dtype, {a.shape.begin(), a.shape.end() - 2}};
    type.shape.insert(type.shape.end(), own.begin(), own.end());
    return type;
  };
  const auto vectors = [&](const Size& some, const Size& all) {
    const int64_t level = own.vectors.value_or(-1);
    if (level < 0 || level > 2) fail(ErrorCode::invalid_graph, "'vectors' must be 0, 1 or 2");
    return Shape{0, some, all}[level];
  };
  const TensorType status = each(DType::i32, {});

  if (node.op == Op::svd) {
    needs.push_back({max(n - m, 0), "{} rows are fewer than {} columns", {m, n}});
  } else if (node.op != Op::lu && node.op != Op::qr) {
    needs.push_back({n - m, "expected a square matrix, found {} by {}", {n, m}});
  }
  switch (node.op) {
    case Op::cholesky: return {a, status};
    case Op::lu: return {a, each(DType::i32, {m}), each(DType::i32, {m}), status};
    case Op::qr:
      return {a, each(a.dtype, {vectors(min(m, n), m), m}),
              each(DType::i32, {own.pivoted ? n : 0})};
    case Op::eigh: return {each(real, {n}), each(a.dtype, {vectors(n, n), n}), status};
    case Op::eig:
      return {each(pair_type(real), {n}), each(pair_type(real), {vectors(n, n), n}),
              each(pair_type(real), {vectors(0, n), n}), status};
    case Op::svd:
      return {each(real, {n}), each(a.dtype, {vectors(n, m), m}), each(a.dtype, {vectors(n, n), n}),
              status};
    case Op::determinant:
      if (!own.form) fail(ErrorCode::invalid_graph, "'form' must be value, sign or log");
      return {each(own.form == op::Form::log ? real : a.dtype, {})};
    default:
      for (int64_t axis = 0; axis + 1 < a.rank(); ++axis) {
        const Size& found = operands[1].shape[axis];
        needs.push_back({a.shape[axis] - found,
                         "the matrix has size {} where the right side has {}",
                         {a.shape[axis], found}});
      }
      return {operands[1]};
  }
}

}  // namespace turnout
