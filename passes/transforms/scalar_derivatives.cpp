#include <numbers>

#include "base/error.h"
#include "passes/transforms/derivatives.h"

namespace turnout {
namespace {

/// A Value with operators, so that the rules read as mathematics.
struct Term {
  GraphBuilder* b;
  Value value;

  Term operator()(Op op) const { return {b, b->add(op, {value})}; }
  Term operator()(Op op, const Term& other) const {
    return {b, b->apply(op, {value, other.value})};
  }
  Term number(double x) const { return {b, b->scalar(b->dtype(value), x)}; }
};

Term operator+(const Term& x, const Term& y) { return x(Op::add, y); }
Term operator-(const Term& x, const Term& y) { return x(Op::subtract, y); }
Term operator*(const Term& x, const Term& y) { return x(Op::multiply, y); }
Term operator/(const Term& x, const Term& y) { return x(Op::divide, y); }
Term operator-(const Term& x) { return x(Op::negative); }
Term operator+(const Term& x, double y) { return x + x.number(y); }
Term operator-(double x, const Term& y) { return y.number(x) - y; }
Term operator*(const Term& x, double y) { return x * x.number(y); }

Term where(const Term& condition, const Term& x, const Term& y) {
  return {x.b, x.b->apply(Op::select, {condition.value, x.value, y.value})};
}

/// `d` is the change, `x` the operand that changes, `other` the other one, and `y` the result.
std::optional<Term> rule(Op op, bool first, const Term& d, const Term& x, const Term& other,
                         const Term& y) {
  using enum Op;
  using namespace std::numbers;
  const Term zero = d.number(0);
  switch (op) {
    case floor:
    case ceil:
    case round:
    case trunc: return std::nullopt;
    case negative: return -d;
    case abs: return where(x(less, zero), -d, where(zero(less, x), d, zero));
    case sqrt: return d * 0.5 / y;
    case exp: return d * y;
    case log: return d / x;
    case tanh: return d * ((1 - y) * (y + 1));
    case sigmoid: return d * (y * (-x)(sigmoid));  // 1 - y would cancel
    case erf: return d * ((-(x * x))(exp) * (2 * inv_sqrtpi));
    case gelu:
      return d *
             (((x * (sqrt2 / 2))(erf) + 1) * 0.5 + x * (x * x * -0.5)(exp) * (inv_sqrtpi / sqrt2));
    case exp2: return d * (y * ln2);
    case expm1: return d * x(exp);
    case log2: return d / (x * ln2);
    case log10: return d / (x * ln10);
    case log1p: return d / (x + 1);
    case sin: return d * x(cos);
    case cos: return -(d * x(sin));
    case tan: return d * (y * y + 1);
    case asin: return d / ((1 - x) * (x + 1))(sqrt);
    case acos: return -(d / ((1 - x) * (x + 1))(sqrt));
    case atan: return d / (x * x + 1);
    case sinh: return d * x(cosh);
    case cosh: return d * x(sinh);
    case asinh:
      return d / (is_complex(x.b->dtype(x.value)) ? (x * x + 1)(sqrt) : x(hypot, d.number(1)));
    case acosh: return d / ((x + -1)(sqrt) * (x + 1)(sqrt));
    case atanh: return d / ((1 - x) * (x + 1));
    case erfc: return d * ((-(x * x))(exp) * (-2 * inv_sqrtpi));
    case lgamma: return d * x(digamma);
    case gamma: return d * (y * x(digamma));
    case hypot: return d * where(y(equal, zero), zero, x / y);
    case atan2: return (first ? d : -d) * (other / x(hypot, other) / x(hypot, other));
    case copysign:
      return first ? std::optional(d * d.number(1)(copysign, x) * d.number(1)(copysign, y))
                   : std::nullopt;
    case remainder: return first ? d : d * ((y - other) / x)(round);
    case add: return d;
    case subtract: return first ? d : -d;
    case multiply: return d * other;
    case divide: return first ? d / other : -(d * (y / x));
    case pow:
      // At an exponent or a base of 0 the formulas give NaN where the limit is 0.
      if (first) return d * where(other(equal, zero), zero, other * x(pow, other + -1));
      return d * (y * where(other(equal, zero), d.number(1), other)(log));
    case minimum:
    case maximum:
      return where(x(equal, other), d * 0.5, where(x(equal, y), d, zero));  // a tie shares
    default: fail(ErrorCode::unsupported, "{} has no derivative", info(op).name);
  }
}

}  // namespace

Value conjugate(GraphBuilder& b, Value x) {
  const Term z{&b, x};
  return is_complex(b.dtype(x)) ? z(Op::real)(Op::complex, -z(Op::imag)).value : x;
}

Value through_parts(GraphBuilder& b, const Node& node, Value y, std::size_t i, Value change,
                    bool forward) {
  using enum Op;
  const Term d{&b, change};
  if (node.op == complex) {
    if (!forward) return (i == 0 ? d(real) : -d(imag)).value;
    return (i == 0 ? d(complex, d.number(0)) : d.number(0)(complex, d)).value;
  }
  if (node.op != abs) {
    if (forward) return d(node.op).value;
    return (node.op == real ? d(complex, d.number(0)) : d.number(0)(complex, -d)).value;
  }
  const Term z{&b, node.inputs[0]};
  const Term length{&b, y};
  const Term divisor = where(length(equal, length.number(0)), length.number(1), length);
  const Term cosine = z(real) / divisor;
  const Term sine = z(imag) / divisor;
  return (forward ? d(real) * cosine + d(imag) * sine : (d * cosine)(complex, -(d * sine))).value;
}

std::optional<Value> scale_by_partial(GraphBuilder& b, const Node& node, Value y, std::size_t i,
                                      Value change) {
  if (node.op == Op::select) {
    const Value zero = b.scalar(b.dtype(change), 0);
    return b.apply(Op::select, {node.inputs[0], i == 1 ? change : zero, i == 1 ? zero : change});
  }
  const Value other = i == 0 ? node.inputs.back() : node.inputs.front();
  const std::optional<Term> scaled =
      rule(node.op, i == 0, {&b, change}, {&b, node.inputs[i]}, {&b, other}, {&b, y});
  return scaled ? std::optional(scaled->value) : std::nullopt;
}

}  // namespace turnout
