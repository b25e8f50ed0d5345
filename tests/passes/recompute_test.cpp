#include "passes/passes.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

TEST(Recomputing, ACheapValueIsComputedTwiceRatherThanStored) {
  const Graph graph = graph_of(R"(
    %x = input() : f32[4, 64]   %sum = reduce(%x) {combine = "add", axes = [1]}
    %wide = broadcast(%sum) : f32[4, 64]   %centred = subtract(%x, %wide)
    %spread = reduce(%centred) {combine = "maximum", axes = [0, 1]}   %all = broadcast(%spread) : f32[4, 64]
    %scaled = divide(%centred, %all)   %y = reduce(%scaled) {combine = "add", axes = [0]}   output %y)");
  const Graph fused = run_pipeline(graph);
  for (const Node& node : fused.nodes()) {
    for (const TensorType& type : node.types)
      EXPECT_TRUE(node.op != Op::fused || element_count(type.shape).value() <= 64)
          << outline(fused);
  }
}

}  // namespace
}  // namespace turnout::test
