// tests/onnx checks the reference's operations against ONNX Runtime. These are the parts that no
// ONNX operator reaches yet.
#include "ir/reference.h"

#include "tests/support/support.h"

namespace turnout::test {
namespace {

Array number(DType dtype, double value) { return Array::of_reals(dtype, {}, {value}); }

TEST(Reference, RunsLoopsAndBranches) {
  // Counts the steps of the Collatz sequence.
  const Graph graph = graph_of(R"(
    %start = input() : i64[]
    %zero = constant() {value = i64[] (0)}
    %end, %steps = while(%start, %zero) {
      condition = graph {
        %x = input() : i64[]   %count = input() : i64[]   %one = constant() {value = i64[] (1)}
        %more = less(%one, %x)   output %more
      },
      body = graph {
        %x = input() : i64[]   %count = input() : i64[]
        %one = constant() {value = i64[] (1)}   %two = constant() {value = i64[] (2)}
        %rest = remainder(%x, %two)   %odd = equal(%rest, %one)
        %next = if(%odd, %x, %one, %two) {
          then = graph {
            %x = input() : i64[]   %one = input() : i64[]   %two = input() : i64[]
            %twice = multiply(%x, %two)   %thrice = add(%twice, %x)   %y = add(%thrice, %one)   output %y
          },
          else = graph {
            %x = input() : i64[]   %one = input() : i64[]   %two = input() : i64[]
            %y = divide(%x, %two)   output %y
          }
        }
        %counted = add(%count, %one)   output %next   output %counted
      }
    }
    output %steps)");
  EXPECT_EQ(evaluate_graph(graph, std::array{number(DType::i64, 27)})[0].integer(0), 111);
}

TEST(Reference, BindsASizeToAComputedValue) {
  const Graph graph = graph_of(R"(
    %x = input() : i64[]   %twice = add(%x, %x)   %bound = bind(%twice) {symbols = [k]}
    %y = iota() : i64[k]   output %y)");
  EXPECT_EQ(evaluate_graph(graph, std::array{number(DType::i64, 2)})[0],
            Array::of_integers(DType::i64, {4}, {0, 1, 2, 3}));
}

TEST(Reference, HoldsDoublePrecisionUntilACast) {
  const Graph graph = graph_of(R"(
    %big = input() : f32[]   %one = input() : f32[]
    %sum = add(%big, %one)   %kept = subtract(%sum, %big)
    %half = cast(%sum) : bf16[]   %back = cast(%half) : f32[]   %lost = subtract(%back, %big)
    output %kept   output %lost)");
  const auto outputs =
      evaluate_graph(graph, std::array{number(DType::f32, 0x1p30), number(DType::f32, 1)});
  EXPECT_EQ(outputs[0].real(0), 1);
  EXPECT_EQ(outputs[1].real(0), 0);
}

}  // namespace
}  // namespace turnout::test
