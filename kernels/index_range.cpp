#include "kernels/index_range.h"

#include <algorithm>

namespace turnout::kernels {
namespace {

constexpr Interval anything{Interval::unbounded_below, Interval::unbounded};

/// It follows at most `depth` operations, which are enough for a clamp and its casts.
Interval range_of(const Formula& formula, int number, int depth) {
  const Term& term = formula.terms[number];
  if (!is_signed(term.dtype) || depth == 0) return anything;
  if (term.kind == Term::Kind::literal) return {term.literal.integer(0), term.literal.integer(0)};
  if (term.kind != Term::Kind::scalar) return anything;
  const auto operand = [&](int i) { return range_of(formula, term.operands[i], depth - 1); };
  if (term.op == Op::cast) {
    const bool widens = byte_width(formula.terms[term.operands[0]].dtype) <= byte_width(term.dtype);
    return widens ? operand(0) : anything;
  }
  if (term.op != Op::minimum && term.op != Op::maximum && term.op != Op::bitwise_and)
    return anything;
  const Interval a = operand(0);
  const Interval b = operand(1);
  if (term.op == Op::minimum) return {std::min(a.low, b.low), std::min(a.high, b.high)};
  if (term.op == Op::maximum) return {std::max(a.low, b.low), std::max(a.high, b.high)};
  if (a.low < 0 && b.low < 0) return anything;
  return {0, std::min(a.low < 0 ? anything.high : a.high, b.low < 0 ? anything.high : b.high)};
}

}  // namespace

bool is_in_range(const Formula& formula, int term, const Size& extent) {
  const Interval range = range_of(formula, term, 5);
  return range.low >= 0 && range.high < extent.bounds().low;
}

}  // namespace turnout::kernels
