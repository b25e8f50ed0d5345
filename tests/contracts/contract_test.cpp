#include "contracts/binding_table.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

using testing::HasSubstr;

constexpr std::string_view sample = R"(version = 1
backend = "cpu"
[[kernel]]
name = "mine"
operation = "matmul"
entry = "cpu_contraction"
types = ["f32", ["f32", "bf16"]]
requires = ["rows >= 4", "depth == 2*columns"]
layouts = ["strided", "panels"]
cost = { operations = "2*rows*columns*depth", bytes = "input_bytes", efficiency = 0.5 }
precision = { ulps = 8, repeatable = true }
)";

std::string error_with(std::string_view old_text, std::string_view new_text) {
  std::string text(sample);
  text.replace(text.find(old_text), old_text.size(), new_text);
  return error_of([&] { parse_contracts(text, "mine.toml"); });
}

TEST(Contracts, OneEntryFansOutOverItsTypes) {
  BindingTable table;
  table.add(parse_contracts(sample, "mine.toml"));
  const auto count = [&](DType right, Backend backend) {
    return table.alternatives("matmul", std::array{DType::f32, right}, backend).size();
  };
  EXPECT_EQ(count(DType::f32, Backend::cpu), 1);
  EXPECT_EQ(count(DType::bf16, Backend::cpu), 1);
  EXPECT_EQ(count(DType::f16, Backend::cpu), 0);
  EXPECT_EQ(count(DType::f32, Backend::cuda), 0);
}

TEST(Contracts, AConditionMustHoldForEverySize) {
  const Contract contract = parse_contracts(sample, "mine.toml").at(0);
  const auto unmet = [&](const Size& rows, int64_t depth) {
    return contract.unmet_condition({{"rows", rows}, {"columns", 3}, {"depth", depth}});
  };
  EXPECT_EQ(unmet(4, 6), std::nullopt);
  EXPECT_EQ(unmet(4, 7), "depth == 2*columns");
  EXPECT_EQ(unmet(Size(Symbol{"n"}), 6), "rows >= 4");
  EXPECT_EQ(unmet(Size(Symbol{"n", {4, 64}}), 6), std::nullopt);
}

TEST(Contracts, MistakesAreNamed) {
  EXPECT_THAT(error_with("operations = \"2*rows*columns*depth\", ", ""),
              HasSubstr("mine.toml:10: kernel 'mine': cost.operations: it is missing"));
  EXPECT_THAT(error_with("2*rows", "2*rowz"), HasSubstr("'rowz' is none of"));
  EXPECT_THAT(error_with("layouts", "layout"),
              HasSubstr("mine.toml:9: kernel 'mine': layout: the key is none of"));
  EXPECT_THAT(error_with("ulps", "audited = true, ulps"),
              HasSubstr("precision.audited: the key is none of"));
  EXPECT_THAT(error_with("bf16", "f17"), HasSubstr("'f17' is not an element type"));
  EXPECT_THAT(error_with(">= 4", "4"), HasSubstr("expected ==, <= or >="));
  EXPECT_THAT(error_with("0.5", "0"), HasSubstr("must be positive"));
  EXPECT_THAT(error_with("version = 1", "version = 2"), HasSubstr("format version 2"));
  EXPECT_THAT(error_with("\"matmul\"", "matmul"), HasSubstr("mine.toml:5: "));
}

}  // namespace
}  // namespace turnout::test
