#include "base/scanner.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/error.h"

namespace turnout {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

constexpr std::string_view no_break_space = "\xC2\xA0";  // comes with pasted text

/// A name may have letters of any script.
bool continues_name(std::string_view rest) {
  return !rest.empty() && !rest.starts_with(no_break_space) &&
         (is_word(rest[0]) || static_cast<unsigned char>(rest[0]) >= 0x80);
}

}  // namespace

Scanner::Scanner(std::string_view text) : text_(text) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (text_.starts_with(byte_order_mark)) position_ = byte_order_mark.size();
  if (text_.starts_with("\xFF\xFE") || text_.starts_with("\xFE\xFF"))
    fail(ErrorCode::invalid_file, "it is UTF-16: save it as UTF-8");
}

bool Scanner::at_end() {
  if (position_ != skipped_to_) token_end_ = position_;
  while (position_ < text_.size()) {
    if (text_[position_] == '#') {
      position_ = std::min(text_.find_first_of("\r\n", position_), text_.size());
    } else if (std::isspace(static_cast<unsigned char>(text_[position_])) != 0) {
      ++position_;
    } else if (text_.substr(position_).starts_with(no_break_space)) {
      position_ += no_break_space.size();
    } else {
      break;
    }
  }
  skipped_to_ = position_;
  return position_ == text_.size();
}

char Scanner::peek() { return at_end() ? '\0' : text_[position_]; }

bool Scanner::accept(std::string_view token) {
  if (at_end() || !text_.substr(position_).starts_with(token)) return false;
  const std::size_t end = position_ + token.size();
  if (is_word(token.back()) && continues_name(text_.substr(end))) return false;
  position_ = end;
  return true;
}

void Scanner::expect(std::string_view token) {
  if (!accept(token)) expected(fmt::format("'{}'", token));
}

std::string Scanner::name() {
  if (peek() == '"') return quoted();
  const std::size_t start = position_;
  while (continues_name(text_.substr(position_))) ++position_;
  if (position_ == start) expected("a name");
  return std::string(text_.substr(start, position_ - start));
}

std::string Scanner::quoted() {
  std::string text;
  for (++position_; position_ < text_.size() && text_[position_] != '"'; ++position_) {
    if (text_[position_] != '\\') {
      text += text_[position_];
      continue;
    }
    const std::string_view digits = text_.substr(position_ + 1, 2);
    unsigned char code = 0;
    if (std::from_chars(digits.begin(), digits.end(), code, 16).ptr != digits.begin() + 2) {
      expected("two hexadecimal digits after a backslash");
    }
    text += static_cast<char>(code);
    position_ += 2;
  }
  if (position_ == text_.size()) expected("a closing quote");
  ++position_;
  return text;
}

int64_t Scanner::integer() {
  at_end();
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text_.begin() + position_, text_.end(), value);
  if (error != std::errc()) expected("a 64-bit integer");
  position_ = end - text_.begin();
  return value;
}

std::string_view Scanner::number() {
  at_end();
  const std::size_t start = position_;
  const auto belongs = [](char c) { return is_word(c) || c == '.' || c == '-' || c == '+'; };
  while (position_ < text_.size() && belongs(text_[position_])) ++position_;
  if (position_ == start) expected("a number");
  return text_.substr(start, position_ - start);
}

Size Scanner::size(const SymbolLookup& lookup) {
  Size sum;
  do {
    Size product = factor(lookup);
    while (accept("*")) product *= factor(lookup);
    sum += product;
  } while (accept("+") || peek() == '-');  // a minus sign belongs to the next factor
  return sum;
}

Size Scanner::factor(const SymbolLookup& lookup) {
  constexpr int deepest = 200;
  if (++nesting_ > deepest) expected("an expression that nests less deeply");
  Size result;
  if (is_digit(peek()) ||
      (peek() == '-' && position_ + 1 < text_.size() && is_digit(text_[position_ + 1]))) {
    result = integer();
  } else if (accept("-")) {
    result = -factor(lookup);
  } else if (accept("(")) {
    result = size(lookup);
    expect(")");
  } else if (const std::string word = name(); accept("(")) {
    static const std::map<std::string, Size (*)(const Size&, const Size&)> functions = {
        {"floordiv", floor_divide},
        {"ceildiv", ceil_divide},
        {"min", min},
        {"max", max},
        {"broadcast", broadcast}};
    const auto function = functions.find(word);
    if (function == functions.end()) {
      fail(ErrorCode::invalid_file, "'{}' is not a function of sizes", word);
    }
    const Size first = size(lookup);
    expect(",");
    result = function->second(first, size(lookup));
    expect(")");
  } else {
    result = lookup(word);
  }
  --nesting_;
  return result;
}

int Scanner::line() const {
  return 1 + static_cast<int>(std::ranges::count(
                 text_.substr(0, position_ == skipped_to_ ? token_end_ : position_), '\n'));
}

void Scanner::expected(std::string_view what) {
  if (at_end()) fail(ErrorCode::invalid_file, "expected {}, found the end of the text", what);
  token_end_ = position_;
  std::size_t end = position_ + 16;
  const auto is_within_a_letter = [](char c) { return (c & 0xC0) == 0x80; };
  while (end < std::min(text_.size(), position_ + 19) && is_within_a_letter(text_[end])) ++end;
  const std::string_view next = text_.substr(position_, end - position_);
  fail(ErrorCode::invalid_file, "expected {}, found {}", what,
       quote(next.substr(0, next.find_first_of("\r\n"))));
}

Size parse_size(std::string_view text, const Scanner::SymbolLookup& lookup) {
  Scanner scanner(text);
  Size size = scanner.size(lookup);
  if (!scanner.at_end()) scanner.expected("the end of the expression");
  return size;
}

std::string quote(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    const auto code = static_cast<unsigned char>(c);
    if (code < ' ' || c == '"' || c == '\\') {
      result += fmt::format("\\{:02x}", code);
    } else {
      result += c;
    }
  }
  return result + '"';
}

std::string quote_name(std::string_view name) {
  const bool bare = !name.empty() && !is_digit(name[0]) && std::ranges::all_of(name, is_word);
  return bare ? std::string(name) : quote(name);
}

}  // namespace turnout
