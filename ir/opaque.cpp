#include "ir/opaque.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "ir/collectives.h"
#include "ir/fourier.h"
#include "ir/matrices.h"

namespace turnout {
namespace {

/// NaN is last, and -0 precedes 0.
Array sorted(const Array& x) {
  const auto precedes = [&](int64_t i, int64_t j) {
    if (x.dtype() == DType::u64)
      return static_cast<uint64_t>(x.integer(i)) < static_cast<uint64_t>(x.integer(j));
    if (!is_float(x.dtype())) return x.integer(i) < x.integer(j);
    const auto key = [](double a) {
      return std::isnan(a) ? std::tuple(true, 0.0, true) : std::tuple(false, a, !std::signbit(a));
    };
    return key(x.real(i)) < key(x.real(j));
  };
  Extents order(x.size());
  std::iota(order.begin(), order.end(), 0);
  for (auto row = order.begin(); row != order.end(); row += x.extents().back())
    std::sort(row, row + x.extents().back(), precedes);
  Array result(x.dtype(), x.extents());
  for (int64_t i = 0; i < std::ssize(order); ++i)
    is_float(x.dtype()) ? result.set_real(i, x.real(order[i]))
                        : result.set_integer(i, x.integer(order[i]));
  return result;
}

}  // namespace

std::vector<TensorType> infer_opaque(const Node& node, const std::vector<TensorType>& operands,
                                     std::vector<Requirement>& needs) {
  if (is_matrix_operation(node.op)) return infer_matrices(node, operands, needs);
  if (is_collective(node.op)) return {infer_collective(node, operands[0], needs)};
  if (node.op == Op::shard) return {infer_shard(node, operands[0], needs)};
  if (node.op == Op::custom) {
    if (operands.empty() || node.types.size() != 1 ||
        !node.as<op::Custom>().operation.starts_with(custom_prefix))
      fail(ErrorCode::invalid_graph, "expected operands, one declared type and an operation {}NAME",
           custom_prefix);
    return node.types;
  }
  const TensorType& x = operands[0];
  if (x.rank() == 0) fail(ErrorCode::invalid_graph, "a scalar has no axis to work along");
  return {node.op == Op::fft ? infer_transform(node.as<op::Fourier>(), x) : x};
}

std::vector<Array> evaluate_opaque(const Node& node, const std::vector<Array>& operands) {
  if (is_matrix_operation(node.op)) return evaluate_matrices(node, operands);
  if (node.op == Op::custom)
    fail(ErrorCode::unsupported, "only its own kernel computes {}",
         node.as<op::Custom>().operation);
  if (is_collective(node.op) || node.op == Op::shard)
    fail(ErrorCode::unsupported, "{} needs the other ranks, so it has no reference",
         describe(node));
  return {node.op == Op::sort ? sorted(operands[0]) : evaluate_transform(node, operands[0])};
}

}  // namespace turnout
