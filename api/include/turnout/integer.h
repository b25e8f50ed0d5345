// Sizes, positions and shifts. They are plain numbers, except in a function that is traced for
// open sizes: under `compile`, or under `jit` with `symbolic`. Arithmetic then keeps them open. A
// question that their bounds do not settle is never answered from a sample alone: `jit` checks the
// answer on each call, and `compile` refuses it.
#pragma once

#include <fmt/ranges.h>

#include <concepts>

#include "base/shape.h"

namespace turnout {

/// The result of comparing Integers. `cond` and `where` take it without asking.
class Truth {
 public:
  Truth(std::same_as<bool> auto holds) : zero_(holds ? 0 : 1) {}
  static Truth equal(const Size& a, const Size& b);
  static Truth at_most(const Size& a, const Size& b);

  /// 0 exactly where it holds.
  const Size& zero() const { return zero_; }
  operator bool() const { return zero_.is_constant() ? zero_.offset() == 0 : settle(); }
  Truth operator!() const;

 private:
  explicit Truth(const Size& zero);
  bool settle() const;

  Size zero_;
};

/// Unlike `&&` and `||`, these ask nothing.
Truth both(const Truth& a, const Truth& b);
Truth either(const Truth& a, const Truth& b);

class Integer : public Size {
 public:
  Integer() = default;
  Integer(std::integral auto number) : Size(static_cast<int64_t>(number)) {}
  Integer(Size size) : Size(std::move(size)) {}

  operator int64_t() const { return is_constant() ? offset() : settle(); }

 private:
  int64_t settle() const;
};

template <typename T>
concept IntegerOperand = std::integral<T> || std::derived_from<T, Size>;
template <typename A, typename B>
concept IntegerOperands = IntegerOperand<A> && IntegerOperand<B> &&
                          (std::same_as<A, Integer> || std::same_as<B, Integer>);

/// As C++ divides: toward zero.
Size truncating_divide(const Size& a, const Size& b);

#define TURNOUT_DEFINE(Result, symbol, formula)         \
  template <typename A, typename B>                     \
    requires IntegerOperands<A, B>                      \
  auto operator symbol(const A& left, const B& right) { \
    const Size& a = Integer(left);                      \
    const Size& b = Integer(right);                     \
    return Result(formula);                             \
  }
TURNOUT_DEFINE(Integer, +, a + b)
TURNOUT_DEFINE(Integer, -, a - b)
TURNOUT_DEFINE(Integer, *, (a * b))
TURNOUT_DEFINE(Integer, /, truncating_divide(a, b))
TURNOUT_DEFINE(Integer, %, a - (truncating_divide(a, b) * b))
TURNOUT_DEFINE(Truth, ==, Truth::equal(a, b))
TURNOUT_DEFINE(Truth, !=, !Truth::equal(a, b))
TURNOUT_DEFINE(Truth, <=, Truth::at_most(a, b))
TURNOUT_DEFINE(Truth, >=, Truth::at_most(b, a))
TURNOUT_DEFINE(Truth, <, !Truth::at_most(b, a))
TURNOUT_DEFINE(Truth, >, !Truth::at_most(a, b))
#undef TURNOUT_DEFINE
inline Integer operator-(const Integer& a) { return 0 - a; }

/// A shape, or any other list of Integers.
struct Integers : std::vector<Integer> {
  using vector::vector;
  Integers(const Extents& numbers) : vector(numbers.begin(), numbers.end()) {}
  Integers(const Shape& sizes) : vector(sizes.begin(), sizes.end()) {}

  operator Extents() const { return {begin(), end()}; }
  operator Shape() const { return {begin(), end()}; }
  Integer product() const;
};

Truth operator==(const Integers& a, const Integers& b);
inline Truth operator!=(const Integers& a, const Integers& b) { return !(a == b); }

}  // namespace turnout

template <>
struct fmt::formatter<turnout::Integer> : fmt::formatter<turnout::Size> {};

template <>
struct fmt::range_format_kind<turnout::Integers, char>
    : std::integral_constant<range_format, range_format::disabled> {};
template <>
struct fmt::formatter<turnout::Integers> : fmt::formatter<std::string_view> {
  auto format(const turnout::Integers& list, format_context& context) const {
    return formatter<std::string_view>::format(turnout::to_string(turnout::Shape(list)), context);
  }
};
