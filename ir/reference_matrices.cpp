// Textbook elimination, one matrix at a time.
#include <complex>
#include <numeric>

#include "base/complaint.h"
#include "base/error.h"
#include "base/required.h"
#include "ir/matrices.h"

namespace turnout {
namespace {

using Number = std::complex<double>;

struct Matrix {
  int64_t rows, columns;
  std::vector<Number> elements;

  Number& operator()(int64_t i, int64_t j) { return elements[(i * columns) + j]; }

  Matrix transposed() const {
    Matrix result{columns, rows, elements};
    for (int64_t i = 0; i < rows * columns; ++i) result(i % columns, i / columns) = elements[i];
    return result;
  }
};

Matrix member_of(const Array& array, int64_t member) {
  Matrix matrix{array.extents().end()[-2], array.extents().back(), {}};
  const int64_t count = matrix.rows * matrix.columns;
  const Array parts = array.parts();
  for (int64_t i = member * count; i < (member + 1) * count; ++i)
    matrix.elements.emplace_back(array.real(i),
                                 is_complex(array.dtype()) ? parts.real((2 * i) + 1) : 0);
  return matrix;
}

/// Returns the order of the first minor that is not positive, or 0.
int64_t cholesky(Matrix& a) {
  for (int64_t j = 0; j < a.rows; ++j) {
    for (int64_t i = j; i < a.rows; ++i) {
      for (int64_t k = 0; k < j; ++k) a(i, j) -= a(i, k) * std::conj(a(j, k));
      if (i == j && a(j, j).real() <= 0) return j + 1;
      a(i, j) = i == j ? std::sqrt(a(j, j).real()) : a(i, j) / a(j, j);
    }
  }
  return 0;
}

struct Elimination {
  Matrix a;
  Extents order;
  int64_t exchanges = 0;

  explicit Elimination(Matrix matrix) : a(std::move(matrix)), order(a.rows) {
    std::iota(order.begin(), order.end(), 0);
    const auto size = [](Number x) { return std::abs(x.real()) + std::abs(x.imag()); };
    for (int64_t j = 0; j < std::min(a.rows, a.columns); ++j) {
      int64_t best = j;
      for (int64_t i = j; i < a.rows; ++i) best = size(a(i, j)) > size(a(best, j)) ? i : best;
      for (int64_t k = 0; k < a.columns; ++k) std::swap(a(j, k), a(best, k));
      std::swap(order[j], order[best]);
      exchanges += best != j ? 1 : 0;
      for (int64_t i = j + 1; i < a.rows && a(j, j) != 0.0; ++i) {
        a(i, j) /= a(j, j);
        for (int64_t k = j + 1; k < a.columns; ++k) a(i, k) -= a(i, j) * a(j, k);
      }
    }
  }
};

Matrix substitute(Matrix a, Matrix x, bool upper, bool unit) {
  const auto row = [&](int64_t step) { return upper ? a.rows - 1 - step : step; };
  for (int64_t column = 0; column < x.columns; ++column) {
    for (int64_t i = 0; i < a.rows; ++i) {
      for (int64_t k = 0; k < i; ++k) x(row(i), column) -= a(row(i), row(k)) * x(row(k), column);
      if (!unit) x(row(i), column) /= a(row(i), row(i));
    }
  }
  return x;
}

Matrix solve(const Node& node, Matrix a, Matrix b) {
  Elimination lu(std::move(a));
  const std::string& complaint = node.as<op::Matrix>().complaint;
  Matrix ordered = b;
  for (int64_t i = 0; i < b.rows; ++i) {
    if (lu.a(i, i) == 0.0 && !complaint.empty()) complain(complaint, i + 1);
    for (int64_t j = 0; j < b.columns; ++j) ordered(i, j) = b(lu.order[i], j);
  }
  return substitute(lu.a, substitute(lu.a, ordered, false, true), true, false);
}

Number determinant(Matrix a, op::Form form) {
  Elimination lu(std::move(a));
  Number sign = lu.exchanges % 2 == 0 ? 1 : -1;
  double logarithm = 0;
  for (int64_t i = 0; i < lu.a.rows; ++i) {
    sign *= lu.a(i, i) == 0.0 ? 0 : lu.a(i, i) / std::abs(lu.a(i, i));
    logarithm += std::log(std::abs(lu.a(i, i)));
  }
  if (form == op::Form::log) return logarithm;
  return form == op::Form::sign ? sign : sign * std::exp(logarithm);
}

/// The elements of each result for one member of the batch.
std::vector<std::vector<Number>> evaluate_member(const Node& node,
                                                 const std::vector<Array>& operands,
                                                 int64_t member) {
  const auto& own = node.as<op::Matrix>();
  Matrix a = member_of(operands[0], member);
  if (own.transposed || node.op == Op::lu) a = a.transposed();
  switch (node.op) {
    case Op::cholesky: {
      const Number status = static_cast<double>(cholesky(a));
      return {a.elements, {status}};
    }
    case Op::lu: {
      const Elimination lu(a);
      std::vector<Number> order(a.rows);
      std::vector<Number> places(a.rows);
      for (int64_t i = 0; i < a.rows; ++i) {
        order[i] = static_cast<double>(lu.order[i]);
        places[lu.order[i]] = static_cast<double>(i);
      }
      return {lu.a.transposed().elements, order, places, {static_cast<double>(lu.exchanges)}};
    }
    case Op::triangular_solve:
      return {substitute(a, member_of(operands[1], member), own.upper != own.transposed, own.unit)
                  .elements};
    case Op::solve: return {solve(node, a, member_of(operands[1], member)).elements};
    case Op::determinant: return {{determinant(a, required(own.form))}};
    default:
      fail(ErrorCode::unsupported, "the reference interpreter has no {}", info(node.op).name);
  }
}

}  // namespace

std::vector<Array> evaluate_matrices(const Node& node, const std::vector<Array>& operands) {
  std::vector<TensorType> types;
  for (const Array& operand : operands) types.push_back(operand.type());
  std::vector<Requirement> needs;
  std::vector<Array> results;
  for (const auto& [dtype, shape] : infer_matrices(node, types, needs))
    results.emplace_back(dtype, evaluate(shape));
  for (const Requirement& need : needs) need.check({});

  const Extents& extents = operands[0].extents();
  const int64_t batches = element_count(Extents(extents.begin(), extents.end() - 2));
  for (int64_t member = 0; member < batches; ++member) {
    auto result = results.begin();
    for (const std::vector<Number>& numbers : evaluate_member(node, operands, member)) {
      int64_t position = member * std::ssize(numbers);
      for (const Number number : numbers) {
        result->set_real(position, number.real());
        if (is_complex(result->dtype()))
          result->parts().set_real((2 * position) + 1, number.imag());
        ++position;
      }
      ++result;
    }
  }
  return results;
}

}  // namespace turnout
