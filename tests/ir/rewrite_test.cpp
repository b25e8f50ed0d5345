#include "ir/rewrite.h"

#include "ir/text.h"
#include "passes/passes.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

std::optional<Values> keep(GraphBuilder& /*builder*/, const Node& /*node*/, int /*position*/) {
  return std::nullopt;
}

/// %x, then one node for each name, which each read the one before.
Graph chain(std::initializer_list<std::string_view> names) {
  std::string text = R"(turnout 1 graph { %0 = input() : f32[4] "x")";
  int last = 0;
  for (const std::string_view name : names) {
    text += fmt::format("\n%{} = {}(%{})", last + 1, name, last);
    ++last;
  }
  return rewrite(parse_graph(fmt::format("{}\noutput %{} \"y\" }}", text, last)), keep);
}

TEST(Rewrite, CopiesNothingUntilANodeChanges) {
  const Graph source = chain({"exp", "sin"});
  const Graph same = rewrite(source, keep);
  EXPECT_EQ(same.nodes().data(), source.nodes().data());
  EXPECT_TRUE(same.is_unchanged_from(source));
  EXPECT_EQ(print_graph(same), print_graph(source));
  EXPECT_EQ(same.inputs(), source.inputs());
}

TEST(Rewrite, ChangesANodeAtAnyPlaceAndLeavesTheSource) {
  const Graph source = chain({"exp", "sin", "cos"});
  const std::string before = print_graph(source);
  const std::array expected = {chain({"sin", "cos"}), chain({"exp", "cos"}), chain({"exp", "sin"})};
  for (int dropped = 1; dropped <= 3; ++dropped) {
    const Graph result = rewrite(source, [&](GraphBuilder&, const Node& node, int position) {
      return position == dropped ? std::optional(node.inputs) : std::nullopt;
    });
    EXPECT_EQ(print_graph(result), print_graph(expected[dropped - 1]));
    EXPECT_FALSE(result.is_unchanged_from(source));
  }
  EXPECT_EQ(print_graph(source), before);
}

TEST(Rewrite, KeepsANodeAfterOneThatItsRuleAdded) {
  const Graph source = chain({"exp", "sin"});
  const Graph result = rewrite(source, [](GraphBuilder& builder, const Node& node, int) {
    if (node.op == Op::exp) builder.graph().add({Op::cos, node.inputs});
    return std::optional<Values>();
  });
  EXPECT_EQ(result.nodes().size(), 4);
  EXPECT_EQ(print_graph(eliminate_dead_code(result)), print_graph(source));
}

TEST(Rewrite, AnotherOutputIsAChange) {
  const Graph source = chain({"exp"});
  const auto first = [&](GraphBuilder&, Value) { return source.inputs()[0]; };
  EXPECT_FALSE(rewrite(source, keep, first).is_unchanged_from(source));
}

TEST(Rewrite, AddingToAGraphLeavesThoseThatShareItsNodes) {
  const Graph source = chain({"exp"});
  Graph longer = source;
  longer.add({Op::sin, {source.outputs()[0].value}});
  EXPECT_EQ(longer.nodes().size(), 3);
  EXPECT_EQ(source.nodes().size(), 2);
  EXPECT_EQ(rewrite(longer, keep).nodes().size(), 3);
}

}  // namespace
}  // namespace turnout::test
