#include <algorithm>

#include "lazy/building.h"
#include "lazy/questions.h"

namespace turnout {
namespace {

using lazy::Scope;

Size magnitude(const Size& size) { return max(size, -size); }

std::map<std::string, Symbol> symbols_in(const Size& size) {
  std::map<std::string, Symbol> symbols;
  size.for_each_symbol([&](const Symbol& symbol) { symbols.emplace(symbol.name, symbol); });
  return symbols;
}

[[noreturn]] void refuse(const Size& size, std::string_view need, std::string_view advice) {
  std::vector<std::string> names;
  for (const auto& [name, symbol] : symbols_in(size)) {
    const auto [low, high] = symbol.bounds;
    names.push_back(high == Interval::unbounded ? fmt::format("'{}' (at least {})", name, low)
                                                : fmt::format("'{}' ({} to {})", name, low, high));
  }
  fail(ErrorCode::invalid_argument, "{} the open size {}. {}", need, fmt::join(names, " and "),
       advice);
}

}  // namespace

Truth::Truth(const Size& zero) : zero_(zero) {
  if (const auto [low, high] = zero.bounds(); low > 0 || high < 0) zero_ = 1;
}

Truth Truth::equal(const Size& a, const Size& b) {
  return a.is_constant() && b.is_constant() ? Truth(a.offset() == b.offset()) : Truth(a - b);
}

Truth Truth::at_most(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return a.offset() <= b.offset();
  if (provably_at_most(a, b)) return true;
  return a.bounds().low > b.bounds().high ? Truth(false) : Truth(max(a - b, 0));
}

Truth Truth::operator!() const {
  return zero_.is_constant() ? Truth(zero_.offset() != 0) : Truth(1 - min(magnitude(zero_), 1));
}

Truth both(const Truth& a, const Truth& b) {
  if (a.zero().is_constant()) return a ? b : a;
  if (b.zero().is_constant()) return b ? a : b;
  return Truth::equal(max(magnitude(a.zero()), magnitude(b.zero())), 0);
}

Truth either(const Truth& a, const Truth& b) {
  if (a.zero().is_constant()) return a ? a : b;
  if (b.zero().is_constant()) return b ? b : a;
  return Truth::equal(min(magnitude(a.zero()), magnitude(b.zero())), 0);
}

bool Truth::settle() const {
  lazy::Guards* guards = Scope::guards();
  if (!guards) {
    refuse(
        zero_, "a choice depends on",
        "Narrow its bounds until they decide, or keep the choice in the plan with cond or where");
  }
  const bool holds = zero_.evaluate(guards->sample) == 0;
  guards->add(holds ? zero_ : (!*this).zero_);
  return holds;
}

int64_t Integer::settle() const {
  if (const std::optional<int64_t> number = as_number(*this)) return *number;
  refuse(*this, "a plain number is needed in place of",
         "Fix that size, or compute with the entry of the shape as it is");
}

Size truncating_divide(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant() && b.value() > 0) return a.value() / b.value();
  const Size sign = is_positive(b) - is_positive(-b);
  return (floor_divide(max(a, 0), magnitude(b)) - floor_divide(max(-a, 0), magnitude(b))) * sign;
}

Integer Integers::product() const {
  Size count = 1;
  for (const Size& size : *this)
    count = count.is_constant() && size.is_constant()
                ? checked_multiply(count.offset(), size.offset())
                : count * size;
  return count;
}

Truth operator==(const Integers& a, const Integers& b) {
  if (a.size() != b.size()) return false;
  if (std::ranges::equal(a, b, [](const Size& x, const Size& y) { return x == y; })) return true;
  Truth all = true;
  for (std::size_t i = 0; i < a.size(); ++i) all = both(all, a[i] == b[i]);
  return all;
}

bool is_likely(const Truth& truth) {
  return Scope::guards() ? static_cast<bool>(truth) : typical_value(truth.zero()) == 0;
}

std::optional<int64_t> as_number(const Integer& integer) {
  if (integer.is_constant()) return integer.value();
  lazy::Guards* guards = Scope::guards();
  if (!guards) return std::nullopt;
  const int64_t number = integer.evaluate(guards->sample);
  guards->add(integer - number);
  return number;
}

void require_open(Requirement requirement, ErrorCode code) {
  const Size zero = requirement.zero;
  const lazy::Building* building = Scope::building();
  // In a model, a bad argument is a fault of the graph.
  const bool blames_graph = building && building->takes(0) && code == ErrorCode::invalid_argument;
  if (blames_graph || (building && !zero.is_constant())) {
    building->require(std::move(requirement));
  } else if (!Truth::equal(zero, 0)) {
    if (const lazy::Guards* guards = Scope::guards())
      requirement.shown = to_shape(evaluate(requirement.shown, guards->sample));
    throw Error(code, requirement.explain());
  }
}

}  // namespace turnout
