// The functions that make atoms, with the rules that keep their results in normal form.
#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/size.h"

namespace turnout {
namespace {

using Kind = Size::Atom::Kind;
using Term = Size::Term;

Size make_atom(Kind kind, std::string_view name, const Size& a, const Size& b, Interval bounds) {
  if (bounds.low == bounds.high) return bounds.low;
  // An atom's text holds its operands' text, so this also bounds the depth of every recursion.
  constexpr std::size_t longest = 1 << 14;
  std::string text = fmt::format("{}({}, {})", name, a, b);
  if (text.size() > longest) fail(ErrorCode::unsupported, "a size expression grows too large");
  return Size(
      std::make_shared<const Size::Atom>(Size::Atom{kind, {}, a, b, bounds, std::move(text)}));
}

Size make_commutative(Kind kind, std::string_view name, const Size& a, const Size& b,
                      Interval bounds) {
  return a.text() < b.text() ? make_atom(kind, name, a, b, bounds)
                             : make_atom(kind, name, b, a, bounds);
}

const Size::Atom* match(const Size& size, Kind kind) {
  const Size::Atom* atom = size.as_atom();
  return atom && atom->kind == kind ? atom : nullptr;
}

int64_t divide_numbers(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return (-Size(a)).value();
  return (a / b) - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

Size divide_by_number(const Size& a, int64_t divisor) {
  // Whole multiples of the divisor leave the division.
  std::vector<Term> whole;
  std::vector<Term> rest;
  int64_t common = divisor;
  for (const Term& term : a.terms()) {
    if (term.coefficient % divisor == 0) {
      whole.push_back({term.coefficient / divisor, term.factors});
    } else {
      rest.push_back(term);
      common = std::gcd(common, term.coefficient % common);  // gcd cannot take INT64_MIN
    }
  }
  Size quotient(divide_numbers(a.offset(), divisor), std::move(whole));
  if (rest.empty()) return quotient;
  const int64_t offset = modulo(a.offset(), divisor).value() / common;
  for (Term& term : rest) term.coefficient /= common;
  divisor /= common;

  const Size variable(0, std::move(rest));
  const auto* inner = match(variable, Kind::floor_divide);
  if (inner && inner->right.is_constant()) {
    return quotient + floor_divide(inner->left + inner->right * offset, inner->right * divisor);
  }
  const Size dividend = variable + offset;
  Interval bounds = dividend.bounds();
  if (bounds.low != Interval::unbounded_below) bounds.low = divide_numbers(bounds.low, divisor);
  if (bounds.high != Interval::unbounded) bounds.high = divide_numbers(bounds.high, divisor);
  return quotient + make_atom(Kind::floor_divide, "floordiv", dividend, divisor, bounds);
}

std::optional<Term> divide_term(Term term, const Term& divisor) {
  if (divisor.coefficient < 0 || term.coefficient % divisor.coefficient != 0) return std::nullopt;
  term.coefficient /= divisor.coefficient;
  for (const auto& factor : divisor.factors) {
    const auto found = std::ranges::find_if(
        term.factors, [&](const auto& atom) { return atom->text == factor->text; });
    if (found == term.factors.end()) return std::nullopt;
    term.factors.erase(found);
  }
  return term;
}

/// The polynomial that gives `a` when multiplied by `b`, if dividing by one of b's terms finds it.
std::optional<Size> divide_exactly(const Size& a, const Size& b) {
  for (const Term& leading : b.terms()) {
    std::vector<Term> terms;
    for (const Term& term : a.terms()) {
      if (auto quotient = divide_term(term, leading)) terms.push_back(std::move(*quotient));
    }
    Size quotient(0, std::move(terms));
    if (quotient * b == a) return quotient;
  }
  return std::nullopt;
}

/// Whether broadcasting `whole` against `part` is known to leave `whole`.
bool absorbs(const Size& whole, const Size& part) {
  if (whole == part || part == 1 || whole.bounds().low > 1 || whole == 0) return true;
  if (const auto* atom = match(whole, Kind::broadcast)) {
    if (absorbs(atom->left, part) || absorbs(atom->right, part)) return true;
  }
  if (const auto* atom = match(part, Kind::broadcast)) {
    return absorbs(whole, atom->left) && absorbs(whole, atom->right);
  }
  // min(x, limit) is 1 whenever x is 1.
  const auto* atom = match(part, Kind::min);
  return atom && ((atom->left == whole && atom->right.bounds().low >= 1) ||
                  (atom->right == whole && atom->left.bounds().low >= 1));
}

}  // namespace

Size floor_divide(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return divide_numbers(a.value(), b.value());
  if (b == 0) return 0;
  if (b.is_constant()) {
    if (b.value() < 0) return floor_divide(-a, -b);
    const int64_t low = a.bounds().low;
    const Size quotient = divide_by_number(a, b.value());
    return low < 0 ? quotient : quotient.at_least(low / b.value());
  }
  // Cancelling a divisor that turns out to be 0 only picks another extent for an empty array.
  if (auto quotient = divide_exactly(a, b)) return *quotient;
  const bool natural = a.bounds().low >= 0 && b.bounds().low >= 0;
  return make_atom(Kind::floor_divide, "floordiv", a, b,
                   natural ? Interval{0, a.bounds().high} : Interval{Interval::unbounded_below});
}

Size ceil_divide(const Size& a, const Size& b) {
  if (b.is_constant() && b.value() > 0 && !a.is_constant()) return floor_divide(a + b - 1, b);
  return -floor_divide(-a, b);
}

Size round_up(const Size& a, const Size& multiple) { return ceil_divide(a, multiple) * multiple; }

Size modulo(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant() && b.value() > 0) {
    const int64_t remainder = a.value() % b.value();
    return remainder < 0 ? remainder + b.value() : remainder;
  }
  return a - b * floor_divide(a, b);
}

bool provably_at_most(const Size& a, const Size& b) {
  if (a.bounds().high <= b.bounds().low) return true;
  if (a.is_constant() || b.is_constant()) return false;
  if ((b - a).bounds().low >= 0) return true;
  if (const auto* atom = match(a, Kind::min)) {
    if (provably_at_most(atom->left, b) || provably_at_most(atom->right, b)) return true;
  }
  const auto* atom = match(b, Kind::max);
  return atom && (provably_at_most(a, atom->left) || provably_at_most(a, atom->right));
}

Size min(const Size& a, const Size& b) {
  if (provably_at_most(a, b)) return a;
  if (provably_at_most(b, a)) return b;
  const Interval x = a.bounds();
  const Interval y = b.bounds();
  return make_commutative(Kind::min, "min", a, b,
                          {std::min(x.low, y.low), std::min(x.high, y.high)});
}

Size max(const Size& a, const Size& b) {
  if (provably_at_most(a, b)) return b;
  if (provably_at_most(b, a)) return a;
  const Interval x = a.bounds();
  const Interval y = b.bounds();
  return make_commutative(Kind::max, "max", a, b,
                          {std::max(x.low, y.low), std::max(x.high, y.high)});
}

Size broadcast(const Size& a, const Size& b) {
  if (absorbs(a, b)) return a;
  if (absorbs(b, a)) return b;
  const Interval x = a.bounds();
  const Interval y = b.bounds();
  return make_commutative(Kind::broadcast, "broadcast", a, b,
                          {std::min(x.low, y.low), std::max(x.high, y.high)});
}

Size is_positive(const Size& a) { return min(max(a, 0), 1); }

Size apply(Kind kind, const Size& a, const Size& b) {
  switch (kind) {
    case Kind::floor_divide: return floor_divide(a, b);
    case Kind::min: return min(a, b);
    case Kind::max: return max(a, b);
    case Kind::broadcast: return broadcast(a, b);
    case Kind::symbol: break;
  }
  fail(ErrorCode::internal, "a symbol is not a function of sizes");
}

int64_t typical_value(const Size& size) {
  static constexpr int64_t guess = 16;
  return size
      .substitute([](const Symbol& symbol) -> Size {
        if (symbol.typical != 0) return symbol.typical;
        const auto [low, high] = symbol.bounds;
        return high == Interval::unbounded ? std::max(low, guess) : (low / 2) + (high - (high / 2));
      })
      .value();
}

}  // namespace turnout
