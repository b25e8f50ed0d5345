#include "ir/reference.h"
#include "passes/transforms/transforms.h"
#include "planner/compile.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

/// A sum over n passes of what `picking` makes `%row` from `%x` and `%i`.
Graph loop_over(std::string_view picking) {
  return graph_of(fmt::format(R"(
      %x = input() : f32[n, 4]  %c = input() : f32[4]  %rows = iota() : i64[n]
      %y = for(%c, %rows, %x) {{count = [n], carried = [1], sliced = [1], body = graph {{
        %c = input() : f32[4]  %i = input() : i64[]  %x = input() : f32[n, 4]
        {}
        %sum = add(%c, %row)  %next = tanh(%sum)  output %next }}}}
      output %y)",
                              picking));
}

/// The operations of one pass through each loop of the gradient. A copy is left out, since the
/// executor skips it where it is from a buffer to itself.
int64_t work_of_a_pass(const Graph& gradient, int64_t rows) {
  const Destination cpu{"cpu", cpu_target("x86-64-v3", 2)};
  const Plan plan = compile(gradient, {&cpu, 1}, {}).plan;
  const SymbolValues sizes = with_guesses(plan, {{"n", rows}});
  int64_t work = 0;
  for (auto head = plan.steps.begin(); head != plan.steps.end(); ++head) {
    if (head->kind != Plan::Kind::repeat) continue;
    for (const Plan::Step& step : std::span(head + 1, head->span)) {
      std::set<int> buffers;
      for (const Plan::Argument& argument : step.arguments) {
        if (argument.buffer >= 0) buffers.insert(argument.buffer);
      }
      work += step.copies && buffers.size() == 1 ? 0 : step.work.evaluate(sizes);
    }
  }
  return work;
}

TEST(GradientOfALoop, APassTouchesOnlyTheRowsThatItRead) {
  for (const char* picking : {
           "%row = gather(%x, %i) {axis = [0]}",
           "%a = gather(%x, %i) {axis = [0]}  %b = exp(%a)  %d = gather(%x, %i) {axis = [0]}"
           "%row = multiply(%b, %d)",
           "%t = permute(%x) {axes = [1, 0]}  %row = gather(%t, %i) {axis = [1]}",
           "%s = slice(%x) {starts = [0, 0], steps = [1, 1]} : f32[1, 4]"
           "%row = reshape(%s) : f32[4]",
           "%b = bind(%i) {symbols = [k]}"
           "%s = slice(%x) {starts = [k, 0], steps = [1, 1]} : f32[1, 4]"
           "%row = reshape(%s) : f32[4]",
           R"(%two = iota() : i64[2]
              %row = for(%c, %two, %x, %i) {count = [2], carried = [1], sliced = [1], body = graph {
                %c = input() : f32[4]  %j = input() : i64[]  %x = input() : f32[n, 4]
                %i = input() : i64[]
                %r = gather(%x, %i) {axis = [0]}  %p = multiply(%c, %r)  output %p }})",
       }) {
    const Graph gradient = vjp(loop_over(picking), {0});
    EXPECT_GT(work_of_a_pass(gradient, 100), 0) << picking;
    EXPECT_EQ(work_of_a_pass(gradient, 100), work_of_a_pass(gradient, 10'000)) << picking;
  }
}

TEST(GradientOfALoop, ASliceAtABoundPositionEqualsAGather) {
  const Graph sliced = vjp(loop_over(R"(
      %b = bind(%i) {symbols = [k]}  %s = slice(%x) {starts = [k, 0], steps = [1, 1]} : f32[1, 4]
      %row = reshape(%s) : f32[4])"),
                           {0});
  const Graph gathered = vjp(loop_over("%row = gather(%x, %i) {axis = [0]}"), {0});
  const std::vector<Array> inputs = random_inputs(gathered, {{"n", 7}});
  expect_all_close(evaluate_graph(sliced, inputs), evaluate_graph(gathered, inputs));
}

}  // namespace
}  // namespace turnout::test
