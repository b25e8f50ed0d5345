#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace turnout {

/// Inclusive. The extremes of int64 stand for "no bound".
struct Interval {
  static constexpr int64_t unbounded = std::numeric_limits<int64_t>::max();
  static constexpr int64_t unbounded_below = std::numeric_limits<int64_t>::min();
  int64_t low = 0;
  int64_t high = unbounded;
  bool operator==(const Interval&) const = default;
};

struct Symbol {
  std::string name;
  Interval bounds;
  int64_t multiple = 1;
  int64_t typical = 0;  // the value to tune for, if one is known
};

using SymbolValues = std::map<std::string, int64_t, std::less<>>;

/// An integer polynomial over symbols and a few functions of other Sizes, kept in a normal form so
/// that `==` means "equal for all values". Shapes, strides, costs and kernel addresses are Sizes.
/// Arithmetic that overflows throws.
class Size {
 public:
  struct Atom;
  struct Term {
    int64_t coefficient;
    std::vector<std::shared_ptr<const Atom>> factors;  // sorted
  };

  Size(int64_t value = 0) : offset_(value) {}  // implicit: a number is a Size
  explicit Size(const Symbol& symbol);
  explicit Size(std::shared_ptr<const Atom> atom);
  /// The sum of `offset` and `terms`, which may come in any order.
  Size(int64_t offset, std::vector<Term> terms);

  bool is_constant() const { return !terms_; }
  /// Throws unless `is_constant()`.
  int64_t value() const;
  int64_t offset() const { return offset_; }
  std::span<const Term> terms() const;
  /// The atom that this Size consists of, or null.
  const Atom* as_atom() const;
  /// The symbol that this Size consists of, or null.
  const Symbol* as_symbol() const;

  Interval bounds() const;
  /// The same Size, known to be at least `least` for a reason that its terms do not show, such as
  /// being the extent of a tensor. Sums and products pass that on, and `==` ignores it.
  Size at_least(int64_t least) const;
  bool divisible_by(int64_t divisor) const;
  bool depends_on(std::string_view symbol) const;
  /// How much the value grows with each step of `symbol`; empty where that is not linear.
  std::optional<Size> stride(std::string_view symbol) const;
  void for_each_symbol(const std::function<void(const Symbol&)>& visit) const;

  /// Replaces each symbol by what `replace` returns for it.
  Size substitute(const std::function<Size(const Symbol&)>& replace) const;
  Size substitute(std::string_view symbol, const Size& replacement) const;
  int64_t evaluate(const SymbolValues& values) const;

  std::string text() const;

  friend bool operator==(const Size& a, const Size& b);
  friend Size operator+(const Size& a, const Size& b);
  friend Size operator*(const Size& a, const Size& b);
  friend Size operator-(const Size& a) { return a * -1; }
  friend Size operator-(const Size& a, const Size& b) { return a + -b; }
  Size& operator+=(const Size& other) { return *this = *this + other; }
  Size& operator*=(const Size& other) { return *this = *this * other; }

 private:
  bool has_least() const { return least_ != Interval::unbounded_below; }

  int64_t offset_;
  int64_t least_ = Interval::unbounded_below;
  std::shared_ptr<const std::vector<Term>> terms_;
};

/// A factor that polynomial arithmetic cannot see into.
struct Size::Atom {
  enum class Kind : std::uint8_t { symbol, floor_divide, min, max, broadcast };
  Kind kind;
  Symbol symbol;
  Size left, right;
  Interval bounds;
  std::string text;  // identifies and orders atoms
};

/// Throws where the product overflows.
int64_t checked_multiply(int64_t a, int64_t b);

/// Rounds toward negative infinity. Division by zero gives zero.
Size floor_divide(const Size& a, const Size& b);
Size ceil_divide(const Size& a, const Size& b);
Size round_up(const Size& a, const Size& multiple);
Size modulo(const Size& a, const Size& b);
Size min(const Size& a, const Size& b);
Size max(const Size& a, const Size& b);
/// The extent that NumPy broadcasting gives: `b` where `a` is 1, else `a`.
Size broadcast(const Size& a, const Size& b);
/// 1 where `a` is positive, else 0. Multiplying by it chooses between Sizes.
Size is_positive(const Size& a);
Size apply(Size::Atom::Kind kind, const Size& a, const Size& b);

/// False also where it is merely not known.
bool provably_at_most(const Size& a, const Size& b);

/// A stand-in for weighing choices before the real sizes are known. It never affects results.
int64_t typical_value(const Size& size);

}  // namespace turnout

template <>
struct fmt::formatter<turnout::Size> : fmt::formatter<std::string_view> {
  auto format(const turnout::Size& size, format_context& context) const {
    return formatter<std::string_view>::format(size.text(), context);
  }
};
