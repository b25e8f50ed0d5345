#include "planner/audit/errors.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstring>

#include "ir/matrices.h"
#include "ir/reference.h"
#include "ir/reference_scalar.h"

namespace turnout::audit {
namespace {

using Real = long double;
using Arrays = std::vector<Array>;

std::complex<double> element(const Array& parts, bool is_complex, int64_t i) {
  return is_complex ? std::complex(parts.real(2 * i), parts.real((2 * i) + 1)) : parts.real(i);
}

/// In double precision, so that the reference does not round its result.
Array widened(const Array& array) {
  if (!is_inexact(array.dtype()) && !is_float8(array.dtype())) return array;
  Array wide(is_complex(array.dtype()) ? DType::complex128 : DType::f64, array.extents());
  Array to = wide.parts();
  const Array from = array.parts();
  for (int64_t i = 0, count = from.size(); i < count; ++i) to.set_real(i, from.real(i));
  return wide;
}

Array magnitudes(const Array& array) {
  if (!is_inexact(array.dtype()) && !is_float8(array.dtype())) return array;
  Array result(DType::f64, array.extents());
  const Array parts = array.parts();
  for (int64_t i = 0, count = array.size(); i < count; ++i)
    result.set_real(i, std::abs(element(parts, is_complex(array.dtype()), i)));
  return result;
}

Array reference(const Case& c, Arrays operands, Array (*convert)(const Array&) = nullptr) {
  if (convert) std::ranges::transform(operands, operands.begin(), convert);
  return evaluate_graph(c.graph_on(operands), operands)[0];
}

/// Both subtract a value of the row from each element, and magnify the rounding of that.
Array row_scales(const Case& c, const Array& operand, const Array& exact) {
  const Graph source = c.graph();
  const Extents axes = source.node(source.outputs()[0].value).axes();
  Graph graph;
  GraphBuilder b(graph);
  const Arrays inputs = {widened(operand), magnitudes(exact)};
  const Value x = b.input("x", inputs[0].type());
  const Value y = b.input("y", inputs[1].type());
  if (c.op == Op::softmax) {
    const Value below = b.apply(Op::subtract, {b.reduce(Op::maximum, x, axes), x});
    graph.add_output("scale", b.apply(Op::multiply, {y, b.apply(Op::add, below, 1)}));
  } else {
    const Value centred = b.apply(Op::subtract, {x, b.mean(x, axes)});
    const Value variance = b.mean(b.apply(Op::multiply, {centred, centred}), axes);
    const Value spread = b.apply(Op::sqrt, {b.apply(Op::add, variance, 1e-5)});
    const Value offset = b.apply(Op::divide, {b.mean(b.apply(Op::abs, {x}), axes), spread});
    graph.add_output("scale", b.apply(Op::add, {y, offset}));
  }
  return evaluate_graph(graph, inputs)[0];
}

/// `result` with the sum of the row of `x` throughout each of its own. A row is all but the first
/// axis.
Array sums_of_rows(const Array& x, Array result) {
  const int64_t rows = x.extents().front();
  const int64_t terms = x.size() / rows, places = result.size() / rows;
  for (int64_t row = 0; row < rows; ++row) {
    double sum = 0;
    for (int64_t i = 0; i < terms; ++i) sum += x.real((row * terms) + i);
    for (int64_t i = 0; i < places; ++i) result.set_real((row * places) + i, sum);
  }
  return result;
}

/// A factorization bounds its error by a norm of the whole, and not element by element.
Array largest_magnitude(const Array& exact) {
  Array result = magnitudes(exact);
  double largest = 0;
  for (int64_t i = 0, count = result.size(); i < count; ++i)
    largest = std::max(largest, result.real(i));
  for (int64_t i = 0, count = result.size(); i < count; ++i) result.set_real(i, largest);
  return result;
}

/// The weights magnify the rounding of their logits, which are summed in f32 whatever the type.
Array attention_scales(const Case& c, const Arrays& operands) {
  Array result =
      reference(c, {widened(operands[0]), widened(operands[1]), magnitudes(operands[2])});
  const int64_t width = operands[0].extents().back();
  const auto mean_magnitude = [](const Array& array) {
    double sum = 0;
    for (int64_t i = 0, count = array.size(); i < count; ++i)
      sum += std::isfinite(array.real(i)) ? std::abs(array.real(i)) : 0;
    return sum / static_cast<double>(array.size());
  };
  const double logit = attention_scale(width) * static_cast<double>(width) *
                       mean_magnitude(operands[0]) * mean_magnitude(operands[1]);
  for (int64_t i = 0, count = result.size(); c.dtype == DType::f32 && i < count; ++i)
    result.set_real(i, result.real(i) * (1 + logit));
  return result;
}

Array scales(const Case& c, const Arrays& operands, const Array& exact) {
  if (c.op == Op::attention) return attention_scales(c, operands);
  if (c.op == Op::fft) return sums_of_rows(magnitudes(operands[0]), magnitudes(exact));
  if (is_matrix_operation(c.op)) return largest_magnitude(exact);
  if (c.op == Op::softmax || c.op == Op::layer_norm) return row_scales(c, operands[0], exact);
  if (c.combine == Op::add) return reference(c, operands, magnitudes);
  Array result = magnitudes(exact);
  if (!is_complex(exact.dtype()) || (c.op != Op::pow && c.op != Op::exp2)) return result;
  const Array bases = operands[0].parts();
  const Array exponents = operands.back().parts();
  for (int64_t i = 0, count = result.size(); i < count; ++i) {
    const std::complex<double> base = c.op == Op::pow ? element(bases, true, i) : 2.0;
    result.set_real(i,
                    result.real(i) * (1 + std::abs(element(exponents, true, i) * std::log(base))));
  }
  return result;
}

/// Roundings add up as a random walk. Those of a sum are of partial sums, which are smaller than
/// its scale.
double growth_with_terms(const Case& c) {
  if (c.op == Op::attention) return 1;
  const double root = std::sqrt(static_cast<double>(c.terms));
  if (is_matrix_operation(c.op)) return root;
  if (c.combine == Op::multiply) return std::max(root / 2, 1.0);
  return c.combine == Op::add ? std::max(root / 8, 1.0) : 1;
}

WorstError first_difference(const Array& found, const Array& expected) {
  const Array ours = found.parts();
  const Array theirs = expected.parts();
  const bool is_integral = !is_float8(ours.dtype());
  for (int64_t i = 0, count = ours.size(); i < count; ++i) {
    const double a = ours.real(i);
    const double b = theirs.real(i);
    if (is_integral ? ours.integer(i) == theirs.integer(i)
                    : a == b || (std::isnan(a) && std::isnan(b)))
      continue;
    return {INFINITY, fmt::format("element {} is {}, not {}", i, a, b)};
  }
  return {};
}

WorstError function_error(Op op, const Arrays& operands, const Array& result) {
  WorstError worst;
  for (int64_t i = 0, count = result.size(); i < count; ++i) {
    const double x = operands[0].real(i);
    const double y = operands.back().real(i);
    const Real exact = reference::exact_value(op, x, y);
    double ulps = ulps_between(result.real(i), exact, error_scale(op, x, exact), result.dtype());
    if (std::isfinite(ulps)) ulps = static_cast<double>(ulps / error_growth(op, x, exact));
    if (ulps <= worst.ulps) continue;
    worst = {ulps, fmt::format("for {}{} it gives {}, not {}", x,
                               operands.size() > 1 ? fmt::format(" and {}", y) : "", result.real(i),
                               static_cast<double>(exact))};
  }
  return worst;
}

}  // namespace

double FloatFormat::largest() const {
  return std::ldexp(2 - std::ldexp(1, -fraction_bits), 1 - least_exponent);
}

FloatFormat format_of(DType dtype) {
  if (dtype == DType::f16) return {10, -14};
  if (dtype == DType::bf16) return {7, -126};
  return dtype == DType::f32 ? FloatFormat{23, -126} : FloatFormat{52, -1022};
}

Real error_scale(Op op, Real x, Real exact) {
  const Real magnitude = std::abs(exact);
  // Near a zero that is the difference of two terms, an error counts in units of such a term.
  if (op == Op::lgamma && x < 0) return std::max(magnitude, 1 + std::lgamma(1 - x));
  if (op == Op::digamma) return std::max(magnitude, x < 0 ? 2 + std::log(1 - x) : 1.0L / 64);
  return magnitude;
}

Real error_growth(Op op, Real x, Real exact) {
  // These two magnify a rounding of their argument.
  if (op == Op::gelu && x < -1) return x * x;
  if (op == Op::pow && std::isnormal(exact)) return 1 + (std::abs(std::log(std::abs(exact))) / 64);
  return 1;
}

double ulps_between(double found, Real exact, Real scale, DType dtype) {
  if (found == exact || (std::isnan(found) && std::isnan(exact))) return 0;
  if (std::isnan(found) || std::isnan(exact)) return INFINITY;
  const FloatFormat format = format_of(dtype);
  // Infinity follows the largest number, so an overflow at the very edge is a small error.
  const Real end = std::ldexp(1.0L, 2 - format.least_exponent);
  if (std::isinf(exact) && std::isfinite(found)) return INFINITY;
  const Real error = std::abs(std::clamp<Real>(found, -end, end) - std::clamp(exact, -end, end));
  // A GPU may flush subnormal numbers to zero.
  if (error <= std::ldexp(1.0L, format_of(compute_type(dtype)).least_exponent)) return 0;
  const int exponent = std::clamp(std::ilogb(std::isnan(scale) ? exact : scale),
                                  format.least_exponent, 1 - format.least_exponent);
  return static_cast<double>(std::ldexp(error, format.fraction_bits - exponent));
}

WorstError worst_error(const Case& c, std::span<const Array> inputs, const Array& result) {
  const Arrays operands = evaluate_graph(c.operand_graph(), inputs);
  if (!is_inexact(result.dtype())) return first_difference(result, reference(c, operands));
  if (is_float(c.dtype) && info(c.op).ulps) return function_error(c.op, operands, result);

  const Array exact = reference(c, operands, widened);
  const Array scale = scales(c, operands, exact);
  const Array found = result.parts();
  const Array expected = exact.parts();
  const int64_t parts = is_complex(result.dtype()) ? 2 : 1;
  const double growth = growth_with_terms(c);
  WorstError worst;
  for (int64_t i = 0, count = found.size(); i < count; ++i) {
    double ulps =
        ulps_between(found.real(i), expected.real(i), scale.real(i / parts), found.dtype()) /
        growth;
    // In f64 the reference rounds as often as the kernel does.
    if (found.dtype() == DType::f64) ulps -= c.combine ? 4 : 1;
    if (ulps <= worst.ulps) continue;
    worst = {ulps,
             fmt::format("element {} is {}, not {}", i / parts, found.real(i), expected.real(i))};
  }
  return worst;
}

}  // namespace turnout::audit
