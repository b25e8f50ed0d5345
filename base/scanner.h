#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/size.h"

namespace turnout {

/// Reads the tokens that text graphs, size expressions and contract formulas share. White space,
/// a byte-order mark and `#` comments are skipped.
class Scanner {
 public:
  using SymbolLookup = std::function<Size(const std::string&)>;

  explicit Scanner(std::string_view text);

  bool at_end();
  /// The next character, or 0 at the end.
  char peek();
  /// Consumes `token` if it comes next. A word only matches a whole word.
  bool accept(std::string_view token);
  void expect(std::string_view token);
  /// A bare word or a quoted string.
  std::string name();
  int64_t integer();
  /// The characters of a number in any notation, `inf` and `nan` included.
  std::string_view number();
  Size size(const SymbolLookup& lookup);
  /// Of the last token that was read, or of the one that was not expected.
  int line() const;
  [[noreturn]] void expected(std::string_view what);

 private:
  std::string quoted();
  Size factor(const SymbolLookup& lookup);

  std::string_view text_;
  std::size_t position_ = 0;
  std::size_t token_end_ = 0;
  std::size_t skipped_to_ = 0;
  int nesting_ = 0;
};

/// Parses all of `text` as one size expression.
Size parse_size(std::string_view text, const Scanner::SymbolLookup& lookup);

std::string quote(std::string_view text);
/// Quotes `name` unless it is a bare word.
std::string quote_name(std::string_view name);

}  // namespace turnout
