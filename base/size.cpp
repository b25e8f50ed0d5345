// Polynomial arithmetic and queries. size_functions.cpp has the rules for division, min and max.
#include "base/size.h"

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"
#include "base/scanner.h"

namespace turnout {
namespace {

using Term = Size::Term;
using AtomPointer = std::shared_ptr<const Size::Atom>;

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) {
    fail(ErrorCode::out_of_range, "the size {} + {} overflows 64 bits", a, b);
  }
  return sum;
}

bool is_unbounded(int64_t bound) {
  return bound == Interval::unbounded || bound == Interval::unbounded_below;
}

int64_t multiply_bounds(int64_t a, int64_t b) {
  if (a == 0 || b == 0) return 0;
  int64_t product = 0;
  if (is_unbounded(a) || is_unbounded(b) || __builtin_mul_overflow(a, b, &product)) {
    return (a < 0) == (b < 0) ? Interval::unbounded : Interval::unbounded_below;
  }
  return product;
}

int64_t add_bounds(int64_t a, int64_t b, int64_t unknown) {
  int64_t sum = 0;
  return a == unknown || b == unknown || __builtin_add_overflow(a, b, &sum) ? unknown : sum;
}

Interval multiply(Interval a, Interval b) {
  const auto [low, high] =
      std::minmax({multiply_bounds(a.low, b.low), multiply_bounds(a.low, b.high),
                   multiply_bounds(a.high, b.low), multiply_bounds(a.high, b.high)});
  return {low, high};
}

bool atom_before(const AtomPointer& a, const AtomPointer& b) { return a->text < b->text; }

bool same_factors(const Term& a, const Term& b) {
  return std::ranges::equal(a.factors, b.factors,
                            [](const auto& x, const auto& y) { return x->text == y->text; });
}

int64_t evaluate_atom(const Size::Atom& atom, const SymbolValues& values) {
  if (atom.kind != Size::Atom::Kind::symbol)
    return apply(atom.kind, atom.left.evaluate(values), atom.right.evaluate(values)).value();
  const auto found = values.find(atom.symbol.name);
  if (found == values.end())
    fail(ErrorCode::invalid_graph, "no input determines the size '{}'", atom.symbol.name);
  return found->second;
}

bool atom_depends_on(const Size::Atom& atom, std::string_view symbol) {
  if (atom.kind == Size::Atom::Kind::symbol) return atom.symbol.name == symbol;
  return atom.left.depends_on(symbol) || atom.right.depends_on(symbol);
}

}  // namespace

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) {
    fail(ErrorCode::out_of_range, "the size {} * {} overflows 64 bits", a, b);
  }
  return product;
}

Size::Size(const Symbol& symbol)
    : Size(std::make_shared<const Atom>(
          Atom{Atom::Kind::symbol, symbol, 0, 0, symbol.bounds, quote_name(symbol.name)})) {}

Size::Size(AtomPointer atom) : Size(0, {Term{1, {std::move(atom)}}}) {}

Size::Size(int64_t offset, std::vector<Term> terms) : offset_(offset) {
  std::ranges::sort(terms, [](const Term& a, const Term& b) {
    return std::ranges::lexicographical_compare(a.factors, b.factors, atom_before);
  });
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      offset_ = checked_add(offset_, term.coefficient);
    } else if (!merged.empty() && same_factors(merged.back(), term)) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (!merged.empty()) terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
}

int64_t Size::value() const {
  if (terms_) fail(ErrorCode::unsupported, "expected a fixed size, found {}", *this);
  return offset_;
}

std::span<const Term> Size::terms() const {
  return terms_ ? std::span<const Term>(*terms_) : std::span<const Term>();
}

const Size::Atom* Size::as_atom() const {
  if (offset_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms().front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

const Symbol* Size::as_symbol() const {
  const Atom* atom = as_atom();
  return atom && atom->kind == Atom::Kind::symbol ? &atom->symbol : nullptr;
}

Interval Size::bounds() const {
  Interval sum{offset_, offset_};
  for (const Term& term : terms()) {
    Interval product{term.coefficient, term.coefficient};
    for (const auto& atom : term.factors) product = multiply(product, atom->bounds);
    sum = {add_bounds(sum.low, product.low, Interval::unbounded_below),
           add_bounds(sum.high, product.high, Interval::unbounded)};
  }
  sum.low = std::max(sum.low, least_);
  return sum;
}

Size Size::at_least(int64_t least) const {
  Size known = *this;
  if (const Interval own = bounds(); terms_ && least > own.low && least <= own.high)
    known.least_ = least;
  return known;
}

bool Size::divisible_by(int64_t divisor) const {
  return offset_ % divisor == 0 && std::ranges::all_of(terms(), [&](const Term& term) {
           int64_t remainder = term.coefficient % divisor;
           for (const auto& atom : term.factors) {
             remainder = checked_multiply(remainder, atom->symbol.multiple) % divisor;
           }
           return remainder == 0;
         });
}

bool Size::depends_on(std::string_view symbol) const {
  for (const Term& term : terms()) {
    for (const auto& atom : term.factors) {
      if (atom_depends_on(*atom, symbol)) return true;
    }
  }
  return false;
}

std::optional<Size> Size::stride(std::string_view symbol) const {
  std::vector<Term> slope;
  for (const Term& term : terms()) {
    Term rest{term.coefficient, {}};
    for (const auto& atom : term.factors) {
      if (!atom_depends_on(*atom, symbol)) {
        rest.factors.push_back(atom);
      } else if (atom->kind != Atom::Kind::symbol) {
        return std::nullopt;
      }
    }
    const std::size_t degree = term.factors.size() - rest.factors.size();
    if (degree > 1) return std::nullopt;
    if (degree == 1) slope.push_back(std::move(rest));
  }
  return Size(0, std::move(slope));
}

void Size::for_each_symbol(const std::function<void(const Symbol&)>& visit) const {
  for (const Term& term : terms()) {
    for (const auto& atom : term.factors) {
      if (atom->kind == Atom::Kind::symbol) visit(atom->symbol);
      atom->left.for_each_symbol(visit);
      atom->right.for_each_symbol(visit);
    }
  }
}

Size Size::substitute(const std::function<Size(const Symbol&)>& replace) const {
  // Each addition sorts the sum anew, so the terms of a long one are put together at the end.
  const bool is_long = terms().size() > 16;
  std::vector<Term> collected;
  Size sum = offset_;
  for (const Term& term : terms()) {
    Size product = term.coefficient;
    for (const auto& atom : term.factors) {
      product *=
          atom->kind == Atom::Kind::symbol
              ? replace(atom->symbol)
              : apply(atom->kind, atom->left.substitute(replace), atom->right.substitute(replace));
    }
    if (is_long) std::ranges::copy(product.terms(), std::back_inserter(collected));
    sum += is_long ? product.offset_ : product;
  }
  return is_long ? Size(sum.offset_, std::move(collected)) : sum;
}

Size Size::substitute(std::string_view symbol, const Size& replacement) const {
  if (!depends_on(symbol)) return *this;
  return substitute(
      [&](const Symbol& other) { return other.name == symbol ? replacement : Size(other); });
}

int64_t Size::evaluate(const SymbolValues& values) const {
  int64_t sum = offset_;
  for (const Term& term : terms()) {
    int64_t product = term.coefficient;
    for (const auto& atom : term.factors)
      product = checked_multiply(product, evaluate_atom(*atom, values));
    sum = checked_add(sum, product);
  }
  return sum;
}

std::string Size::text() const {
  std::string text;
  const auto append = [&](int64_t coefficient, std::span<const AtomPointer> factors) {
    std::string digits = std::to_string(coefficient);
    const bool subtracts = coefficient < 0 && coefficient != INT64_MIN;  // which has no negation
    if (subtracts) digits.erase(0, 1);
    if (!text.empty()) {
      text += subtracts ? " - " : " + ";
    } else if (subtracts) {
      text += '-';
    }
    const char* separator = "";
    if (digits != "1" || factors.empty()) {
      text += digits;
      separator = "*";
    }
    for (const auto& atom : factors) text += std::exchange(separator, "*") + atom->text;
  };
  for (const Term& term : terms()) append(term.coefficient, term.factors);
  if (offset_ != 0 || text.empty()) append(offset_, {});
  return text;
}

bool operator==(const Size& a, const Size& b) {
  return a.offset_ == b.offset_ &&
         (a.terms_ == b.terms_ ||
          std::ranges::equal(a.terms(), b.terms(), [](const Term& x, const Term& y) {
            return x.coefficient == y.coefficient && same_factors(x, y);
          }));
}

Size operator+(const Size& a, const Size& b) {
  Size sum = a.terms_ ? a : b;
  sum.offset_ = checked_add(a.offset_, b.offset_);
  sum.least_ = Interval::unbounded_below;
  if (a.terms_ && b.terms_) {
    std::vector<Term> terms = *a.terms_;
    terms.insert(terms.end(), b.terms_->begin(), b.terms_->end());
    sum = {sum.offset_, std::move(terms)};
  }
  if (!a.has_least() && !b.has_least()) return sum;
  return sum.at_least(add_bounds(a.bounds().low, b.bounds().low, Interval::unbounded_below));
}

Size operator*(const Size& a, const Size& b) {
  if (!a.terms_ && !b.terms_) return checked_multiply(a.offset_, b.offset_);
  if (a == 1) return b;
  if (b == 1) return a;
  std::vector<Term> terms;
  for (const Term& x : a.terms()) {
    terms.push_back({checked_multiply(x.coefficient, b.offset_), x.factors});
    for (const Term& y : b.terms()) {
      if (std::ssize(terms) > limits::size_terms ||
          std::ssize(x.factors) + std::ssize(y.factors) > limits::size_factors)
        fail(ErrorCode::unsupported, "a size expression grows too large");
      Term product{checked_multiply(x.coefficient, y.coefficient), {}};
      std::ranges::merge(x.factors, y.factors, std::back_inserter(product.factors), atom_before);
      terms.push_back(std::move(product));
    }
  }
  for (const Term& y : b.terms()) {
    terms.push_back({checked_multiply(y.coefficient, a.offset_), y.factors});
  }
  Size product(checked_multiply(a.offset_, b.offset_), std::move(terms));
  return a.has_least() || b.has_least() ? product.at_least(multiply(a.bounds(), b.bounds()).low)
                                        : product;
}

}  // namespace turnout
