#include "passes/transforms/compute.h"

#include "base/halves.h"
#include "ir/reference.h"
#include "passes/passes.h"
#include "passes/transforms/transforms.h"
#include "tests/kernels/cases.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

using enum Op;
using enum DType;
using B = CaseBuilder;
using testing::ElementsAre;
using testing::HasSubstr;

Graph graph_from(const std::function<Values(B&)>& build) { return Case{"", build}.graph(6, 16, 8); }

std::vector<DType> product_types(const Graph& graph) {
  std::vector<DType> types;
  for (const Node& node : graph.nodes()) {
    if (is_contraction(node.op)) types.push_back(node.type().dtype);
  }
  return types;
}

/// Within `roundings` of the half type's last place, relative to the largest result.
void expect_near_in(DType half, const Graph& changed, const Graph& graph, double roundings) {
  const std::vector<Array> inputs = random_inputs(graph);
  const std::vector<Array> found = evaluate_graph(changed, inputs);
  const std::vector<Array> expected = evaluate_graph(graph, inputs);
  for (std::size_t i = 0; i < expected.size(); ++i)
    expect_close(found[i], expected[i], roundings * (half == f16 ? 0x1p13 : 0x1p16));
}

TEST(Halves, RoundAsSingleElementsDo) {
  for (const DType half : {f16, bf16}) {
    // Each value of the type, the tie above it, and the f32 on either side of that tie.
    std::vector<double> numbers = {INFINITY, -INFINITY, NAN};
    for (int code = 0; code < (half == f16 ? 0x7bff : 0x7f7f); ++code) {
      const Array pair(half, {2}, Array::of_integers(u16, {2}, {code, code + 1}).bytes());
      const auto tie = static_cast<float>((pair.real(0) + pair.real(1)) / 2);
      numbers.insert(numbers.end(), {-pair.real(0), tie, std::nextafter(tie, 0.0F),
                                     -std::nextafter(tie, INFINITY)});
    }
    const Extents extents = {std::ssize(numbers)};
    EXPECT_TRUE(round_to_half(Array::of_reals(f32, extents, numbers), half) ==
                Array::of_reals(half, extents, numbers));
  }
}

TEST(Compute, RefusesWeightsBeyondTheRange) {
  const Graph graph = graph_from([](B& b) {
    return Values{b.matmul(b.in({b.n, 8}),
                           b.constant(Array::of_reals(f32, {8, 1}, {1, 2, 3, 4, 5, 6, 7, 7e4})))};
  });
  EXPECT_THAT(error_of([&] { with_compute_type(graph, f16); }),
              HasSubstr("70000 is beyond the range of f16"));
  EXPECT_THAT(product_types(with_compute_type(graph, bf16)), ElementsAre(bf16));
  EXPECT_THAT(error_of([&] { with_compute_type(graph, f64); }), HasSubstr("f16 or bf16, not f64"));
}

TEST(Compute, MergesSiblingsAndLeavesShortProductsAlone) {
  const Graph graph = graph_from([](B& b) {
    const Value x = b.layer_norm(b.in({b.n, 16}), {1}, 1e-5);
    return Values{b.apply(add, {b.matmul(x, b.weights({16, 8})), b.weights({8})}),
                  b.matmul(x, b.weights({16, 24})), b.matmul(b.in({b.n, 3}), b.weights({3, 3}))};
  });
  for (const DType half : {f16, bf16}) {
    const Graph changed = with_compute_type(graph, half);
    EXPECT_THAT(product_types(changed), ElementsAre(half, f32));
    expect_near_in(half, changed, graph, 2);
  }
}

TEST(Compute, KeepsTheDigitsOfAnUpdatedParameter) {
  const Graph graph = graph_from([](B& b) {
    const Value once = b.apply(subtract, b.in({16, 16}), 1e-4);
    const Value y = b.matmul(b.in({b.n, 16}), once);
    return Values{b.apply(subtract, once, 1e-4), y};
  });
  const std::vector<Array> inputs = random_inputs(graph);
  EXPECT_TRUE(evaluate_graph(round_products(graph, bf16), inputs)[0] ==
              evaluate_graph(graph, inputs)[0]);
}

TEST(Compute, StoresAnActivationOnceAndInTheHalfType) {
  const Graph graph = graph_from([](B& b) {
    const auto layer = [&](Value x) { return b.matmul(x, b.weights({16, 16})); };
    const Value x = b.apply(maximum, layer(b.in({b.n, 16})), 0);
    return Values{b.apply(add, {layer(b.apply(maximum, layer(x), 0)), x})};
  });
  std::vector<DType> stored;
  const Graph fused_graph = run_pipeline(with_compute_type(graph, bf16));
  for (const Node& node : fused_graph.nodes()) {
    for (const TensorType& type : node.op == fused ? node.types : std::vector<TensorType>{})
      stored.push_back(type.dtype);
  }
  EXPECT_THAT(stored, ElementsAre(bf16, bf16, bf16, f32));
}

TEST(Compute, StoresNoImageOfAGradientInF32WhateverTheBatch) {
  const Case blocks{"", [](B& b) {
                      const Value zero = b.scalar(f32, 0);
                      Value x = b.in({b.n, 6, 6, 8});
                      for (int i = 0; i < 3; ++i) {
                        x = b.conv(x, b.in({1, 3, 3, 8, 8}), {{1, 1}, {1, 1}, {1, 1}, {1, 1}});
                        // As PyTorch's layout has it.
                        x = b.layer_norm(b.permute(x, {0, 3, 1, 2}), {0, 2, 3}, 1e-5);
                        x = b.apply(select, {b.apply(less_equal, {x, zero}), zero, x});
                        x = b.permute(x, {0, 2, 3, 1});
                      }
                      x = b.conv(x, b.in({1, 1, 1, 8, 8}), {{1, 1}, {1, 1}, {0, 0}, {0, 0}});
                      return Values{b.reshape(b.reduce(add, x, {0, 1, 2, 3}), {})};
                    }};
  for (const Graph& loss : {blocks.graph(24, 1, 1), blocks.symbolic_graph()}) {
    const Graph rounded = round_products(grad(loss, {4, 5, 6}), bf16);
    // The gradients take each norm's deviation from the forward pass.
    const Graph spelled = run_pipeline(rounded, "cse-primitives");
    EXPECT_EQ(std::ranges::count(spelled.nodes(), Op::sqrt, &Node::op), 3);
    const Graph stored = run_pipeline(rounded);
    for (const Node& node : stored.nodes()) {
      for (const auto& [dtype, shape] : node.op == fused ? node.types : std::vector<TensorType>{})
        EXPECT_FALSE(dtype == f32 && std::ranges::count(shape, Size(6)) == 2);
    }
  }
}

TEST(Compute, WidensChannelsWithoutChangingAConvolution) {
  for (const auto& [channels, window, stride, dilation, before, width] :
       {std::array<int64_t, 6>{3, 7, 2, 1, 3, 12},
        {3, 4, 4, 1, 0, 11},
        {1, 3, 1, 1, 1, 5},
        {3, 3, 2, 2, 2, 9},
        {12, 3, 2, 1, 1, 8},
        {5, 2, 3, 1, 0, 10}}) {
    SCOPED_TRACE(
        fmt::format("{} channels, a window of {}, a stride of {}", channels, window, stride));
    const auto build = [&](bool widens) {
      return graph_from([&](B& b) {
        const Value x = b.in({2, 5, width, channels});
        const Value y = b.conv(x, b.weights({1, 2, window, channels, 4}),
                               {{1, stride}, {1, dilation}, {1, before}, {0, before}});
        if (!widens) return Values{y};
        const Value wide = widen_channels(b, b.graph().node(y));
        EXPECT_TRUE(b.shape(b.graph().node(wide).inputs[0]).back().divisible_by(8));
        return Values{wide};
      });
    };
    const std::vector<Array> inputs = random_inputs(build(false));
    expect_all_close(evaluate_graph(build(true), inputs), evaluate_graph(build(false), inputs));
  }
}

}  // namespace
}  // namespace turnout::test
