#include <random>

#include "base/scanner.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

using testing::HasSubstr;

Size parsed(std::string_view text) {
  return parse_size(text, [](const std::string& name) {
    if (name == "small") return Size(Symbol{name, {0, 7}});
    return Size(
        Symbol{name, {name == "signed" ? Interval::unbounded_below : 0}, name == "eights" ? 8 : 1});
  });
}

TEST(Size, EqualExpressionsHaveOneForm) {
  for (const auto& [a, b] : std::vector<std::pair<std::string, std::string>>{
           {"(n + 1)*(m - 2)", "m*n + m - 2*n - 2"},
           {"floordiv(n + 2 - 3, 2) + 1", "floordiv(n + 1, 2)"},
           {"floordiv(floordiv(n + 1, 2) + 1, 2)", "floordiv(n + 3, 4)"},
           {"floordiv(8*n + small, 8)", "n"},
           {"floordiv(384*m*n, 32*m*n)", "12"},
           {"floordiv(n*m + n*k, m + k)", "n"},
           {"min(n, 9223372036854775807)", "n"},
           {"min(min(n, 512), n)", "min(512, n)"},
           {"broadcast(min(n, 512), n)", "n"},
           {"broadcast(broadcast(n, m), m)", "broadcast(m, n)"},
       }) {
    EXPECT_EQ(parsed(a).text(), parsed(b).text()) << a;
  }
}

TEST(Size, KnowsBoundsStridesAndDivisors) {
  EXPECT_EQ(parsed("3*small - 1").bounds(), (Interval{-1, 20}));
  EXPECT_EQ(parsed("n*m + 2*n + k").stride("n"), parsed("m + 2"));
  EXPECT_EQ(parsed("floordiv(n, 2)").stride("n"), std::nullopt);
  EXPECT_TRUE(parsed("eights*2 + 32").divisible_by(16));
  EXPECT_FALSE(parsed("eights + 4").divisible_by(8));
}

TEST(Size, OverflowIsAnError) {
  EXPECT_THAT(
      error_of([] { parsed("n*m").evaluate({{"n", int64_t{1} << 40}, {"m", int64_t{1} << 40}}); }),
      HasSubstr("overflows"));
}

TEST(Size, SimplifyingKeepsTheValueAndTextParsesBack) {
  std::mt19937 generator(4);  // NOLINT(bugprone-random-generator-seed): failures must repeat
  const auto pick = [&](int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(generator);
  };
  for (int round = 0; round < 2000; ++round) {
    const SymbolValues values = {
        {"n", pick(0, 20)}, {"small", pick(0, 7)}, {"signed", pick(-9, 9)}};
    std::vector<std::pair<Size, int64_t>> pool;
    for (const auto& [name, value] : values) pool.emplace_back(parsed(name), value);
    for (int step = 0; step < 6; ++step) {
      const auto [a, x] = pool[pick(0, std::ssize(pool) - 1)];
      const auto [b, y] = pool[pick(0, std::ssize(pool) - 1)];
      const int64_t c = pick(1, 8);
      const auto floor_of = [](int64_t p, int64_t q) {
        return static_cast<int64_t>(std::floor(static_cast<double>(p) / static_cast<double>(q)));
      };
      const std::vector<std::pair<Size, int64_t>> choices = {
          {a + b * c, x + (y * c)},
          {a - b - c, x - y - c},
          {a * parsed("small"), x * values.at("small")},
          {min(a, b), std::min(x, y)},
          {max(a, c), std::max(x, c)},
          {floor_divide(a, c), floor_of(x, c)},
          {ceil_divide(a, c), -floor_of(-x, c)},
          {floor_divide(a, max(b, 1)), floor_of(x, std::max<int64_t>(y, 1))}};
      const auto& [size, value] = pool.emplace_back(choices[pick(0, std::ssize(choices) - 1)]);
      ASSERT_EQ(size.evaluate(values), value) << size.text();
      ASSERT_TRUE(size.bounds().low <= value && value <= size.bounds().high) << size.text();
      ASSERT_EQ(parsed(size.text()).evaluate(values), value) << size.text();
    }
  }
}

TEST(Size, WhatIsKnownOfItsSignPassesThroughArithmetic) {
  const Size length(Symbol{"length"});
  const Size frames = (floor_divide(length, 5) - 1).at_least(1);
  EXPECT_EQ(frames, floor_divide(length, 5) - 1);
  EXPECT_EQ(max(frames * 3 + length - 3, 0), frames * 3 + length - 3);
  EXPECT_EQ(floor_divide(frames + 3, 2).bounds().low, 2);
  EXPECT_EQ((frames - 2).bounds().low, -1);
  EXPECT_EQ((-frames).bounds().low, Interval::unbounded_below);
  EXPECT_EQ((frames - frames).bounds(), (Interval{0, 0}));
}

}  // namespace
}  // namespace turnout::test
