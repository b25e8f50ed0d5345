#include "ir/opaque.h"

#include <algorithm>
#include <complex>
#include <numbers>
#include <numeric>

#include "base/error.h"
#include "ir/collectives.h"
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

Array transformed(const Array& x, bool inverse) {
  using Complex = std::complex<long double>;
  const int64_t length = x.extents().back();
  std::vector<Complex> roots;
  for (int64_t i = 0; i < length; ++i)
    roots.push_back(
        std::polar(1.0L, (inverse ? 2 : -2) * std::numbers::pi_v<long double> * i / length));
  const Array parts = x.parts();
  std::vector<Complex> terms;
  for (int64_t i = 0, count = x.size(); i < count; ++i)
    terms.emplace_back(parts.real(2 * i), parts.real((2 * i) + 1));
  Array result(x.dtype(), x.extents());
  Array written = result.parts();
  for (int64_t i = 0; i < std::ssize(terms); ++i) {
    const int64_t bin = i % length;
    Complex sum;
    for (int64_t j = 0; j < length; ++j) sum += terms[i - bin + j] * roots[j * bin % length];
    written.set_real(2 * i, static_cast<double>(sum.real()));
    written.set_real((2 * i) + 1, static_cast<double>(sum.imag()));
  }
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
  if (node.op == Op::fft && (!is_complex(x.dtype) || !x.shape.back().is_constant()))
    fail(ErrorCode::invalid_graph, "expected complex floats whose last size is fixed, found {}",
         to_string(x));
  return {x};
}

std::vector<Array> evaluate_opaque(const Node& node, const std::vector<Array>& operands) {
  if (is_matrix_operation(node.op)) return evaluate_matrices(node, operands);
  if (node.op == Op::custom)
    fail(ErrorCode::unsupported, "only its own kernel computes {}",
         node.as<op::Custom>().operation);
  if (is_collective(node.op) || node.op == Op::shard)
    fail(ErrorCode::unsupported, "{} needs the other ranks, so it has no reference",
         describe(node));
  return {node.op == Op::sort ? sorted(operands[0])
                              : transformed(operands[0], node.as<op::Fourier>().inverse)};
}

}  // namespace turnout
