#include <cfloat>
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

Term is_zero(const Term& x) { return x(Op::equal, x.number(0)); }

/// `x / length`, and 0 where the length is. No derivative of it is NaN there either.
Term over_length(const Term& x, const Term& length) {
  return where(is_zero(length), x.number(0), x / where(is_zero(length), x.number(1), length));
}

/// The derivative of x^n by x.
Term power_slope(const Term& x, const Term& n) {
  // x^0 is constant. Near 0 the power beside its factor n would overflow, at some order if not now.
  const Term size = x(Op::abs);
  const auto is_flat_below = [&](double bound) {
    return is_zero(n)(Op::logical_and, size(Op::less, size.number(bound)));
  };
  const double least = size.b->dtype(size.value) == DType::f64 ? DBL_MIN : FLT_MIN;
  const Term inverse = x.number(1) / where(is_flat_below(least), x.number(1), x);
  const Term is_flat = is_flat_below(0x1p-16);
  return n * where(is_flat, {x.b, frozen(*x.b, inverse.value)},
                   where(is_flat, x.number(1), x)(Op::pow, n + -1));
}

/// The derivative of digamma. It is spelled in other operations, so it has derivatives in turn.
Term trigamma(const Term& x) {
  using std::numbers::pi;
  const Term one = x.number(1);
  const Term is_reflected = x(Op::less_equal, x.number(0));
  const Term z = where(is_reflected, 1 - x, x);
  // The sum of 1 / (z + k)^2: its first terms, and the rest by its series in Bernoulli's numbers.
  constexpr int terms = 10;
  const Term far = one / (z + terms);
  Term sum = x.number(-3617.0 / 510);
  for (const double bernoulli :
       {7.0 / 6, -691.0 / 2730, 5.0 / 66, -1.0 / 30, 1.0 / 42, -1.0 / 30, 1.0 / 6})
    sum = sum * (far * far) + bernoulli;
  sum = far * (far * (far * sum + 0.5) + 1);
  for (int k = terms; k-- > 0;) {
    const Term near = one / (z + k);
    sum = sum + near * near;
  }
  const Term pole =
      x.number(pi) / (where(is_reflected, x - x(Op::round), x.number(0.5)) * pi)(Op::sin);
  return where(is_reflected, pole * pole - sum, sum);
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
    case cbrt: return d / (y * y * 3);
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
    case digamma: return d * trigamma(x);
    case gamma: return d * (y * x(digamma));
    case hypot: return d * over_length(x, y);
    case atan2:
      return (first ? d : -d) * over_length(over_length(other, x(hypot, other)), x(hypot, other));
    case copysign:
      return first ? std::optional(d * d.number(1)(copysign, x) * d.number(1)(copysign, y))
                   : std::nullopt;
    case remainder: return first ? d : d * ((y - other) / x)(round);
    case add: return d;
    case subtract: return first ? d : -d;
    case multiply: return d * other;
    case divide: return first ? d / other : -(d * (y / x));
    case pow:
      if (first) return d * power_slope(x, other);
      // At a base of 0 the formula gives NaN where the limit is 0.
      return d * (y * where(is_zero(other), d.number(1), other)(log));
    case minimum:
    case maximum:
      // A tie shares. The result is not consulted, since it may be stored in fewer digits.
      return where(x(equal, other), d * 0.5,
                   where(op == maximum ? other(less, x) : x(less, other), d, zero));
    default: fail(ErrorCode::unsupported, "{} has no derivative", info(op).name);
  }
}

}  // namespace

Value conjugate(GraphBuilder& b, Value x) {
  const Term z{&b, x};
  return is_complex(b.dtype(x)) ? z(Op::real)(Op::complex, -z(Op::imag)).value : x;
}

Value frozen(GraphBuilder& b, Value x) {
  const DType dtype = b.dtype(x);
  if (is_complex(dtype)) {
    const Value real = frozen(b, b.add(Op::real, {x}));
    return b.add(Op::complex, {real, frozen(b, b.add(Op::imag, {x}))});
  }
  if (!is_float(dtype)) return x;
  const DType bits = is_half(dtype) ? DType::u16 : (dtype == DType::f32 ? DType::u32 : DType::u64);
  return b.add(Op::bitcast, {b.add(Op::bitcast, {x}, {}, {{bits, b.shape(x)}})}, {},
               {{dtype, b.shape(x)}});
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
  const Term cosine = over_length(z(real), length);
  const Term sine = over_length(z(imag), length);
  return (forward ? d(real) * cosine + d(imag) * sine : (d * cosine)(complex, -(d * sine))).value;
}

std::optional<Value> scale_by_partial(GraphBuilder& b, const Node& node, Value y, std::size_t i,
                                      Value change) {
  if (node.op == Op::select) {
    const Value zero = b.scalar(b.dtype(change), 0);
    return b.apply(Op::select, {node.inputs[0], i == 1 ? change : zero, i == 1 ? zero : change});
  }
  const Value other = i == 0 ? node.inputs.back() : node.inputs.front();
  // A rule of several steps has constants and intermediate results that a half type may not hold.
  const bool is_one_step = node.op == Op::add || node.op == Op::subtract ||
                           node.op == Op::negative || node.op == Op::multiply;
  const auto term = [&](Value x) { return Term{&b, is_one_step ? x : b.widen(x)}; };
  const std::array terms = {term(change), term(node.inputs[i]), term(other), term(y)};
  const std::optional<Term> scaled = rule(node.op, i == 0, terms[0], terms[1], terms[2], terms[3]);
  return scaled ? std::optional(b.narrow(scaled->value, b.dtype(change))) : std::nullopt;
}

}  // namespace turnout
