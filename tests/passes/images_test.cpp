// The passes that change how layers go over an image.
#include "ir/reference.h"
#include "ir/verify.h"
#include "passes/passes.h"
#include "passes/tile_chains.h"
#include "tests/kernels/cases.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

using enum Op;
using B = CaseBuilder;
using Build = std::function<Values(B&)>;

/// What `pass` makes of the graph, having checked that the values are the same.
Graph checked(const std::function<Graph(const Graph&)>& pass, const Build& build) {
  const Graph graph = Case{"", build}.graph(1, 1, 1);
  Graph result = eliminate_dead_code(pass(graph));
  verify(result);
  const std::vector<Array> inputs = random_inputs(graph);
  const std::vector<Array> found = evaluate_graph(result, inputs);
  const std::vector<Array> expected = evaluate_graph(graph, inputs);
  for (std::size_t i = 0; i < expected.size(); ++i) expect_close(found.at(i), expected[i], 64);
  return result;
}

int64_t count(const Graph& graph, Op op) {
  return std::ranges::count(graph.nodes(), op, &Node::op);
}

Value convolved(B& b, Value x, int64_t window, int64_t outputs, int64_t stride = 1,
                int64_t dilation = 1) {
  const int64_t reach = (window - 1) * dilation;
  return b.conv(x, b.weights({1, window, window, b.shape(x)[3].value(), outputs}),
                {{stride, stride},
                 {dilation, dilation},
                 {reach / 2, reach / 2},
                 {(reach + 1) / 2, (reach + 1) / 2}});
}

/// With `shift`, the pixels are not repeated evenly.
Value repeated(B& b, Value x, int64_t axis, int64_t factor, int64_t shift = 0) {
  Extents positions(b.shape(x)[axis].value() * factor);
  for (int64_t i = 0; i < std::ssize(positions); ++i)
    positions[i] = std::max<int64_t>(i - shift, 0) / factor;
  return b.gather(
      x, {b.constant(Array::of_integers(DType::i64, {std::ssize(positions)}, positions))}, axis);
}

bool convolves(const Graph& graph, const Shape& image) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    return node.op == conv && graph.type(node.inputs[0]).shape == image;
  });
}

TEST(Upsampling, FoldsIntoTheConvolutionThatReadsIt) {
  for (const int64_t window : {2, 3, 5}) {
    for (const auto [down, across] : {std::pair(2, 2), std::pair(3, 2), std::pair(1, 4)}) {
      const Graph graph = checked(fold_upsampling, [=](B& b) {
        const Value large = repeated(b, repeated(b, b.in({2, 4, 5, 3}), 1, down), 2, across);
        return Values{convolved(b, large, window, 2)};
      });
      EXPECT_FALSE(convolves(graph, {2, 4 * down, 5 * across, 3}))
          << window << " " << down << " " << across;
    }
  }
}

TEST(Upsampling, IsAViewWhereTheWeightsCannotBeAddedUp) {
  for (const auto [shift, stride, dilation] : {std::array{1, 1, 1}, {0, 2, 1}, {0, 1, 2}}) {
    const Graph graph = checked(fold_upsampling, [=](B& b) {
      const Value large = repeated(b, repeated(b, b.in({1, 4, 5, 3}), 2, 3), 1, 2, shift);
      return Values{convolved(b, large, 3, 2, stride, dilation)};
    });
    EXPECT_TRUE(convolves(graph, {1, 8, 15, 3}));
    EXPECT_EQ(count(graph, gather), shift);
  }
}

/// As if a byte cost the more, the larger its tile is.
Graph in_small_tiles(const Graph& graph) {
  return tile_chains(graph, [](const ChainWork& work) {
    return work.traffic[0].bytes * static_cast<double>(work.traffic[0].footprint);
  });
}

/// Its bias makes the padding of the next layer differ from a row that is computed from zeros.
Value layer(B& b, Value x, int64_t window, int64_t outputs, int64_t stride = 1,
            int64_t dilation = 1) {
  const Value y = convolved(b, x, window, outputs, stride, dilation);
  return b.apply(tanh, {b.apply(add, {y, b.weights({outputs})})});
}

TEST(ChainsInTiles, GiveTheSameImageAtEveryBorder) {
  for (const auto [window, stride, dilation] :
       {std::tuple(3, 1, 1), std::tuple(3, 2, 1), std::tuple(4, 1, 1), std::tuple(3, 1, 3),
        std::tuple(1, 2, 1)}) {
    const Graph graph = checked(in_small_tiles, [=](B& b) {
      const Value wide = layer(b, b.in({1, 41, 100, 2}), 3, 4);
      return Values{layer(b, layer(b, wide, window, 4, stride, dilation), 1, 2)};
    });
    EXPECT_EQ(count(graph, while_loop), 1) << window << " " << stride << " " << dilation;
    EXPECT_EQ(count(graph, conv), 0);
  }
}

TEST(ChainsInTiles, TakeResidualsSamplesAndGates) {
  const Graph residual = checked(in_small_tiles, [](B& b) {
    const Value x = b.in({7, 10, 10, 2});
    return Values{b.apply(add, {x, layer(b, layer(b, x, 3, 6), 3, 2)})};
  });
  EXPECT_EQ(count(residual, conv), 0);
  const Graph gated = checked(in_small_tiles, [](B& b) {
    const Value x = b.in({1001, 3});
    const Value gate = b.apply(tanh, {b.matmul(x, b.weights({3, 12}))});
    const Value wide = b.apply(multiply, {gate, b.matmul(x, b.weights({3, 12}))});
    return Values{b.matmul(wide, b.weights({12, 3}))};
  });
  EXPECT_EQ(count(gated, while_loop), 1);
}

TEST(ChainsInTiles, LeaveAValueThatOthersRead) {
  const Graph graph = checked(in_small_tiles, [](B& b) {
    const Value wide = layer(b, b.in({1, 41, 20, 2}), 3, 4);
    return Values{layer(b, wide, 3, 2), wide};
  });
  EXPECT_EQ(count(graph, while_loop), 0);
}

TEST(ChainsInTiles, AreLeftOutWhereTheyCostMore) {
  const auto by_operations = [](const Graph& graph) {
    return tile_chains(graph, [](const ChainWork& work) { return work.operations; });
  };
  const Graph graph = checked(by_operations, [](B& b) {
    return Values{layer(b, layer(b, b.in({1, 41, 20, 2}), 3, 4), 3, 2)};
  });
  EXPECT_EQ(count(graph, while_loop), 0);
}

}  // namespace
}  // namespace turnout::test
