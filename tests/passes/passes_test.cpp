#include "passes/passes.h"

#include "ir/builder.h"
#include "ir/reference.h"
#include "ir/text.h"
#include "passes/fusion_groups.h"
#include "passes/transforms/transforms.h"
#include "tests/kernels/cases.h"
#include "tests/passes/outlines.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

using enum Op;
using B = CaseBuilder;
using testing::HasSubstr;
using testing::Not;

Value channels_first_conv(B& b, Value x, int64_t inputs, int64_t outputs) {
  const Sliding same{{1, 1}, {1, 1}, {1, 1}, {1, 1}};
  return b.move_axis(b.conv(b.move_axis(x, 1, -1), b.weights({1, 3, 3, inputs, outputs}), same), -1,
                     1);
}

Value spelled_layer_norm(B& b, Value x, bool keep_axis) {
  const auto mean = [&](Value v) {
    return keep_axis ? b.mean(v, {-1}) : b.squeeze(b.mean(v, {-1}), {-1});
  };
  const Value centred = b.apply(subtract, {x, mean(x)});
  return b.apply(divide,
                 {centred, b.apply(sqrt, {b.apply(add, mean(b.apply(pow, centred, 2)), 1e-5)})});
}

Value spelled_gelu(B& b, Value x, double divisor) {
  return b.apply(
      multiply,
      b.apply(multiply, {x, b.apply(add, b.apply(erf, {b.apply(divide, x, divisor)}), 1)}), 0.5);
}

TEST(Passes, SumALongInnerProduct) {
  const auto of_depth = [](int64_t depth) {
    return after("simplify",
                 [=](B& b) { return Values{b.matmul(b.in({1, depth}), b.in({depth, 1}))}; });
  };
  EXPECT_EQ(of_depth(100), "matmul");
  EXPECT_EQ(of_depth(70'000), "multiply reduce");
}

TEST(Passes, DropTheTapsThatMeetOnlyPadding) {
  const auto window_with = [](double weight) {
    const auto build = [=](B& b) {
      const Array weights = Array::of_reals(DType::f32, {1, 3, 1, 1}, {weight, 2, 3});
      return Values{b.conv(b.in({1, 5, 1}), b.constant(weights), {{1}, {6}, {6}, {6}})};
    };
    const Graph graph = run_pipeline(Case{"", build}.symbolic_graph(), "simplify");
    return graph.type(graph.node(graph.outputs()[0].value).inputs[1]).shape[1];
  };
  EXPECT_EQ(window_with(1), 1);
  EXPECT_EQ(window_with(INFINITY), 3);
}

TEST(Passes, KeepAGroupNormChannelsLast) {
  const auto build = [](B& b) {
    const Value x = b.move_axis(b.in({b.n, 5, 3, 12}), -1, 1);
    const Value y = b.layer_norm(b.reshape(x, {b.n, 4, 45}), {2}, 1e-5);
    return Values{
        b.move_axis(b.reshape(b.apply(multiply, {y, b.weights({4, 1})}), b.shape(x)), 1, -1)};
  };
  EXPECT_THAT(after("group-norms", build), Not(HasSubstr("layer_norm")));
  const Graph graph = run_pipeline(Case{"", build}.symbolic_graph(), "group-norms");
  EXPECT_EQ(std::ranges::count(graph.nodes(), permute, &Node::op), 0);
}

TEST(Passes, JoinTheMomentsOfAnyPiecesOfAnImage) {
  // The pieces are even, ragged, and not known in number.
  for (const int64_t rows : {32, 37, 0}) {
    for (const int64_t channels : {8, 80}) {
      const auto build = [=](B& b) {
        const Size height = rows == 0 ? 9 * b.n : Size(rows);
        const Value x = b.move_axis(b.apply(add, b.in({2, height, 16, channels}), 3), -1, 1);
        const Value y = b.layer_norm(b.reshape(x, {2, 2, height * 8 * channels}), {2}, 1e-5);
        return Values{b.move_axis(b.reshape(y, b.shape(x)), 1, -1)};
      };
      EXPECT_THAT(after("group-norms", build), Not(HasSubstr("layer_norm"))) << rows;
    }
  }
}

TEST(Passes, KeepTheChannelsLastWhereASequenceBecomesAnImage) {
  EXPECT_THAT(after("simplify",
                    [](B& b) {
                      const Value x = b.permute(b.in({b.n, 15, 4}), {0, 2, 1});
                      return Values{b.move_axis(b.reshape(x, {b.n, 4, 3, 5}), 1, -1)};
                    }),
              Not(HasSubstr("permute")));
}

TEST(Passes, ReadNoConstantThatIsTheSameThroughout) {
  const auto scaled_by = [](double last) {
    return after("simplify", [=](B& b) {
      const Value weights = b.constant(Array::of_reals(DType::f32, {3}, {1, 1, last}));
      return Values{b.apply(exp, {b.apply(multiply, {b.in({b.n, 3}), weights})})};
    });
  };
  EXPECT_THAT(scaled_by(1), Not(HasSubstr("multiply")));
  EXPECT_THAT(scaled_by(2), HasSubstr("multiply"));
}

TEST(Passes, TurnAConstantMaskIntoAWindow) {
  using Window = std::pair<int64_t, int64_t>;
  const auto window_of = [](const std::function<double(int, int)>& added) {
    std::vector<double> mask;
    for (int query = 0; query < 6; ++query) {
      for (int key = 0; key < 6; ++key) mask.push_back(added(query, key));
    }
    const auto build = [=](B& b) {
      const Value logits = b.apply(add, {b.matmul(b.in({b.k, 6, 8}), b.in({b.k, 8, 6})),
                                         b.constant(Array::of_reals(DType::f32, {6, 6}, mask))});
      return Values{b.matmul(b.softmax(logits, {2}), b.in({b.k, 6, 8}))};
    };
    after("bands", build);
    const Graph graph = run_pipeline(Case{"", build}.symbolic_graph(), "bands");
    const auto found = std::ranges::find(graph.nodes(), attention, &Node::op);
    if (found == graph.nodes().end()) throw std::logic_error("attention was not recognised");
    return Window{found->as<op::Attention>().left, found->as<op::Attention>().right};
  };
  const double hidden = -INFINITY;
  EXPECT_EQ(window_of([=](int q, int k) { return k <= q ? 0 : hidden; }), Window(-1, 0));
  EXPECT_EQ(window_of([=](int q, int k) { return q - 2 <= k && k <= q + 1 ? 0 : hidden; }),
            Window(2, 1));
  // A large logit would make up for this mask, and the next has a hole.
  EXPECT_EQ(window_of([](int q, int k) { return k <= q ? 0 : -1e4; }), Window(-1, -1));
  EXPECT_EQ(window_of([=](int q, int k) { return k <= q && (q != 4 || k != 2) ? 0 : hidden; }),
            Window(-1, -1));
}

TEST(Passes, TurnAMaskOfPositionsIntoAWindowWhateverItsSize) {
  using Window = std::pair<int64_t, int64_t>;
  using Shown = std::function<Value(B&, Value query, Value key)>;
  const auto window_of = [](const Shown& shown, int64_t fixed_length = 0, double hidden = -1e38) {
    const auto build = [=](B& b) {
      const Size length = fixed_length == 0 ? b.n + 3 : Size(fixed_length);
      const Value mask =
          b.apply(select, {shown(b, b.reshape(b.iota(length), {length, 1}), b.iota(length)),
                           b.scalar(DType::f32, 0), b.scalar(DType::f32, hidden)});
      const Value logits = b.matmul(b.in({2, length, 2}), b.in({2, 2, length}));
      return Values{b.matmul(b.softmax(b.apply(add, {logits, mask}), {2}), b.in({2, length, 2}))};
    };
    after("bands", build);
    const Graph graph = run_pipeline(Case{"", build}.symbolic_graph(), "bands");
    const auto found = std::ranges::find(graph.nodes(), attention, &Node::op);
    if (found == graph.nodes().end()) throw std::logic_error("attention was not recognised");
    return Window{found->as<op::Attention>().left, found->as<op::Attention>().right};
  };
  const Shown causal = [](B& b, Value q, Value k) { return b.apply(less_equal, {k, q}); };
  const Shown near = [](B& b, Value q, Value k) {
    return b.apply(logical_and, {b.apply(less, b.apply(subtract, {q, k}), 3),
                                 b.apply(less, {k, b.apply(add, q, 2)})});
  };
  EXPECT_EQ(window_of(causal), Window(-1, 0));
  EXPECT_EQ(window_of(causal, 260), Window(-1, 0));
  EXPECT_EQ(window_of(near), Window(2, 1));
  EXPECT_EQ(window_of([](B& b, Value q, Value k) { return b.apply(equal, {q, k}); }), Window(0, 0));
  // One that a logit may make up for, one with a hole, one that hides all from the first query, and
  // one that differs along its diagonals.
  const Window none(-1, -1);
  EXPECT_EQ(window_of(causal, 0, -1e4), none);
  const Shown holed = [](B& b, Value q, Value k) {
    return b.apply(logical_not, {b.apply(equal, b.apply(subtract, {q, k}), 2)});
  };
  EXPECT_EQ(window_of(holed), none);
  EXPECT_EQ(window_of([](B& b, Value q, Value k) { return b.apply(less, {k, q}); }), none);
  EXPECT_EQ(
      window_of([](B& b, Value q, Value k) { return b.apply(less, b.apply(add, {q, k}), 9); }),
      none);
}

TEST(Passes, RecogniseAttentionWhoseProductsJoinSamplesAndHeads) {
  const auto build = [](B& b) {
    const Value scores = b.matmul(b.in({3 * b.k, b.n, 8}), b.in({3 * b.k, 8, b.m}));
    const Value logits = b.apply(add, {b.reshape(scores, {b.k, 3, b.n, b.m}), b.in({3, b.n, b.m})});
    const Value weights = b.reshape(b.softmax(logits, {3}), {3 * b.k, b.n, b.m});
    return Values{b.matmul(weights, b.in({3 * b.k, b.m, 6}))};
  };
  EXPECT_THAT(after("attention", build), HasSubstr("attention"));
}

TEST(Passes, RecogniseAttentionWithABiasAndAMask) {
  const auto build = [](B& b) {
    const Value scores = b.matmul(b.in({2 * b.k, 3, b.n, 8}), b.in({2 * b.k, 3, 8, b.m}));
    const Value biased = b.apply(add, {scores, b.in({3, b.n, b.m})});
    const Value masked =
        b.apply(add, {b.reshape(biased, {b.k, 2, 3, b.n, b.m}), b.in({2, 1, b.n, b.m})});
    const Value weights = b.softmax(b.reshape(masked, b.shape(scores)), {3});
    return Values{b.matmul(weights, b.in({2 * b.k, 3, b.m, 6}))};
  };
  EXPECT_THAT(after("attention", build), HasSubstr("attention"));
}

TEST(Passes, RecogniseAttentionWithThreeLeadingAxes) {
  const auto build = [](B& b) {
    const Value scores = b.matmul(b.in({b.k, 2, 3, b.n, 8}), b.in({b.k, 2, 3, 8, b.m}));
    const Value weights = b.softmax(b.apply(add, {scores, b.in({2, 1, b.n, b.m})}), {4});
    return Values{b.matmul(weights, b.in({b.k, 2, 3, b.m, 6}))};
  };
  EXPECT_EQ(after("attention", build), "attention");
}

TEST(Passes, RecogniseAttentionWithItsChannelsFirst) {
  const auto with_softmax_on = [](int64_t axis) {
    return after("attention", [=](B& b) {
      const Value scores = b.matmul(b.in({b.k, b.n, 8}), b.in({b.k, 8, b.m}));
      return Values{b.matmul(b.in({b.k, 6, b.m}), b.move_axis(b.softmax(scores, {axis}), 2, 1))};
    });
  };
  EXPECT_EQ(with_softmax_on(2), "attention");
  EXPECT_EQ(with_softmax_on(1), "matmul softmax matmul");
}

TEST(Passes, RollALongRunOfTheSameNodes) {
  const auto rolled = [](int passes, bool keeps_each) {
    return after("roll", [=](B& b) {
      Values all = {b.in({b.n})};
      for (int i = 0; i < passes; ++i)
        all.push_back(
            b.apply(add, {all.back(), b.apply(multiply, b.apply(sin, {all.back()}), 0.5)}));
      return keeps_each ? all : Values{all.back()};
    });
  };
  EXPECT_THAT(rolled(40, false), testing::StartsWith("for"));
  EXPECT_THAT(rolled(4, false), Not(HasSubstr("for")));
  EXPECT_THAT(rolled(40, true), Not(HasSubstr("for")));
}

TEST(Passes, ARuleInTextReachesTheGradientAndNoKernel) {
  const Graph graph = parse_graph(print_graph(parse_graph(R"(turnout 1
    graph {
      %x = input() : f32[]
      %y = floor(%x)
      %z = derivative(%y, %x) {
        gives = "cotangents", results = [1], arguments = [1], saved = [0],
        rule = graph { %g = input() : f32[]  %h = negative(%g)  output %h }}
      output %z "z"
    })")));
  EXPECT_EQ(outline(run_pipeline(graph, "drop-rules")), "floor");
  const std::array inputs = {Array::of_reals(DType::f32, {}, {2.5})};
  EXPECT_EQ(evaluate_graph(graph, inputs)[0].real(0), 2);
  EXPECT_EQ(evaluate_graph(grad(graph, {0}), inputs)[1].real(0), -1);
}

TEST(Passes, FoldConstantsAndShapes) {
  EXPECT_EQ(after("fold",
                  [](B& b) {
                    return Values{b.apply(add, {b.in({300}), b.apply(exp, {b.weights({300})})})};
                  }),
            "add");
  EXPECT_EQ(after("fold",
                  [](B& b) {
                    const Value x = b.in({b.n, b.m, 6});
                    const Value shape = b.sizes(b.shape(x), {3});
                    const Value rows = b.reduce(multiply, b.slice(shape, 0, 0, 2), {0});
                    const Value columns = b.gather(shape, {b.sizes({-1}, {1})}, 0);
                    return Values{b.reshape(x, b.read_sizes(b.concat({rows, columns}, 0)))};
                  }),
            "");
}

TEST(Passes, FoldingDoesNotInflateAModel) {
  const auto outer_product = [](B& b) {
    return Values{b.apply(multiply, {b.weights({400, 1}), b.weights({400})})};
  };
  EXPECT_EQ(after("fold", outer_product), "multiply");
}

TEST(Passes, ShareCommonWorkAndDropDeadCode) {
  EXPECT_EQ(after("cse",
                  [](B& b) {
                    const Value x = b.in({b.n});
                    b.apply(tanh, {x});
                    return Values{b.apply(add, {b.apply(exp, {x}), b.apply(exp, {x})})};
                  }),
            "exp add");
}

TEST(Passes, ConstantsThatDifferLateStayApart) {
  EXPECT_EQ(after("cse",
                  [](B& b) {
                    std::vector<double> numbers(200, 1);
                    const Value x = b.in({200});
                    const Value first =
                        b.apply(add, {x, b.constant(Array::of_reals(DType::f32, {200}, numbers))});
                    numbers.back() = 2;
                    return Values{
                        first,
                        b.apply(add, {x, b.constant(Array::of_reals(DType::f32, {200}, numbers))})};
                  }),
            "add add");
}

TEST(Passes, RecogniseComposites) {
  EXPECT_EQ(
      after("recognise", [](B& b) { return Values{spelled_layer_norm(b, b.in({b.n, 8}), true)}; }),
      "layer_norm");
  EXPECT_EQ(
      after("recognise", [](B& b) { return Values{spelled_gelu(b, b.in({b.n}), 1.4142135)}; }),
      "gelu");
  EXPECT_EQ(after("recognise",
                  [](B& b) {
                    const Value x = b.in({b.n, b.m});
                    const Value powers =
                        b.apply(exp, {b.apply(subtract, {x, b.reduce(maximum, x, {1})})});
                    return Values{b.apply(divide, {powers, b.reduce(add, powers, {1})})};
                  }),
            "softmax");
}

TEST(Passes, RecogniseAttentionUnlessItsWeightsAreWanted) {
  const auto outline_with = [](int64_t axis, bool returns_weights) {
    return after("attention", [=](B& b) {
      const Value logits = b.matmul(b.in({b.k, b.n, 8}), b.in({b.k, 8, b.m}));
      const Value weights = b.softmax(b.apply(multiply, logits, 0.25), {axis});
      const Value y = b.matmul(weights, b.in({b.k, b.m, 6}));
      return returns_weights ? Values{y, weights} : Values{y};
    });
  };
  EXPECT_THAT(outline_with(2, false), HasSubstr("attention"));
  EXPECT_THAT(outline_with(2, true), Not(HasSubstr("attention")));
  EXPECT_THAT(outline_with(1, false), Not(HasSubstr("attention")));
}

TEST(Passes, AttentionZeroesTheNansOfItsWeightsButNotOfItsValues) {
  const auto build = [](B& b) {
    const auto with_nans = [&](const Shape& shape) {
      return b.apply(log, {b.apply(add, b.in(shape), 0.8)});
    };
    const Value weights = b.softmax(b.matmul(with_nans({9, 3}), b.in({3, b.m})), {1});
    const Value is_nan = b.apply(logical_not, {b.apply(equal, {weights, weights})});
    return Values{b.matmul(b.apply(select, {is_nan, b.scalar(DType::f32, 0), weights}),
                           with_nans({b.m, 16}))};
  };
  EXPECT_THAT(after("attention", build), HasSubstr("attention"));
}

TEST(Passes, LookAlikesAreNotRecognised) {
  EXPECT_THAT(
      after("recognise", [](B& b) { return Values{spelled_layer_norm(b, b.in({8, 8}), false)}; }),
      Not(HasSubstr("layer_norm")));
  EXPECT_THAT(after("recognise", [](B& b) { return Values{spelled_gelu(b, b.in({b.n}), 1.414)}; }),
              Not(HasSubstr("gelu")));
}

TEST(Passes, SimplifyOnlyWhatKeepsItsValue) {
  EXPECT_EQ(after("simplify",
                  [](B& b) { return Values{b.apply(pow, b.apply(multiply, b.in({b.n}), 1), 2)}; }),
            "multiply");
  EXPECT_EQ(after("simplify", [](B& b) { return Values{b.apply(multiply, b.in({b.n}), 0)}; }),
            "multiply");
  EXPECT_EQ(after("simplify",
                  [](B& b) { return Values{b.cast(b.cast(b.in({b.n}), DType::i32), DType::f32)}; }),
            "cast cast");
}

TEST(Passes, FoldBatchNormIntoTheWeights) {
  const auto normalized = [](B& b, Value y) {
    return b.apply(add, {b.apply(multiply, {y, b.weights({6, 1, 1})}), b.weights({6, 1, 1})});
  };
  EXPECT_EQ(
      after("batch-norm",
            [&](B& b) {
              return Values{normalized(b, channels_first_conv(b, b.in({b.n, 2, 4, 4}), 2, 6))};
            }),
      "conv add");
  EXPECT_EQ(after("batch-norm",
                  [&](B& b) {
                    const Value y = channels_first_conv(b, b.in({b.n, 2, 4, 4}), 2, 6);
                    return Values{y, normalized(b, y)};
                  }),
            "conv multiply add");
}

TEST(Passes, TransposesCancelAroundAReshapeOnlyIfTheyRestoreTheOrder) {
  const auto transposes = [](const Extents& first, const Extents& second) {
    const auto build = [=](B& b) {
      const Value image = b.permute(b.in({b.n, b.m, b.k, 6}), first);
      const Value pixels = b.permute(b.reshape(image, {b.n, 6, b.m * b.k}), second);
      return Values{b.apply(exp, {pixels})};
    };
    EXPECT_EQ(after("simplify", build), "exp");
    const Graph simpler = run_pipeline(Case{"", build}.symbolic_graph(), "simplify");
    return std::ranges::count(simpler.nodes(), permute, &Node::op);
  };
  EXPECT_EQ(transposes({0, 3, 1, 2}, {0, 2, 1}), 0);
  EXPECT_EQ(transposes({0, 3, 2, 1}, {0, 2, 1}), 2);
  EXPECT_EQ(transposes({0, 3, 1, 2}, {2, 0, 1}), 1);
}

TEST(Passes, ANetworkStaysChannelsLastAndFusesItsEpilogues) {
  EXPECT_EQ(after("fuse",
                  [](B& b) {
                    const Value x =
                        b.apply(maximum, channels_first_conv(b, b.in({b.n, 3, 5, 5}), 3, 4), 0);
                    const Value y =
                        b.apply(maximum, b.apply(add, {channels_first_conv(b, x, 4, 4), x}), 0);
                    return Values{b.squeeze(
                        b.reduce(maximum, channels_first_conv(b, y, 4, 2), {2, 3}), {2, 3})};
                  }),
            "(conv maximum) (conv add maximum) (conv) (reduce)");
}

TEST(Passes, KeepTheChannelsLastWhereTheyAreSplitAndSummed) {
  const auto build = [](B& b) {
    const Value x = channels_first_conv(b, b.in({b.n, 3, 5, 5}), 3, 8);
    const Value weighted =
        b.apply(multiply, {b.reshape(x, {b.n, 2, 4, 5, 5}), b.in({b.n, 2, 4, 1, 1})});
    return Values{channels_first_conv(b, b.squeeze(b.reduce(add, weighted, {1}), {1}), 4, 2)};
  };
  EXPECT_EQ(after("simplify", build), "conv multiply reduce conv");
  const Graph graph = run_pipeline(Case{"", build}.symbolic_graph(), "simplify");
  EXPECT_EQ(std::ranges::find(graph.nodes(), reduce, &Node::op)->axes(), Extents{3});
}

TEST(Passes, AnEpilogueReachesPastAReshapeOfTheRows) {
  const auto build = [](B& b) {
    const Value product = b.matmul(b.in({b.n, b.m, 4}), b.weights({4, 6}));
    const Value rows =
        b.apply(tanh, {b.apply(add, {b.reshape(product, {b.n * b.m, 6}), b.in({6})})});
    return Values{b.apply(subtract, {b.in({b.n, b.m, 6}), b.reshape(rows, {b.n, b.m, 6})})};
  };
  EXPECT_EQ(after("fuse", build), "(matmul add tanh subtract)");
}

TEST(Passes, ACostlyActivationJoinsWindowsOverChannels) {
  const auto with_channels = [](int64_t channels) {
    return after("fuse", [=](B& b) {
      const Sliding valid{{1, 1}, {1, 1}, {0, 0}, {0, 0}};
      const Value sums = b.pool(add, b.in({1, 26, 26, channels}), {2, 2}, valid);
      return Values{b.apply(tanh, {b.apply(gelu, {sums})})};
    });
  };
  EXPECT_EQ(with_channels(16), "(reduce gelu tanh)");
  EXPECT_EQ(with_channels(2), "(reduce) (gelu tanh)");
}

TEST(Passes, ALayerNormOfASequenceDoesNotReadAcrossItsRows) {
  const auto build = [](B& b) {
    const Value sum = b.apply(add, {b.in({2, 6, 5}), b.move_axis(b.in({2, 5, 6}), 1, 2)});
    return Values{sum, b.layer_norm(sum, {2}, 1e-5)};
  };
  EXPECT_EQ(after("group-norms", build), "add layer_norm");
  EXPECT_THAT(after("fuse", build), testing::StartsWith("(add) (reduce"));
}

TEST(Passes, CopyATranspositionThatIsReadManyTimes) {
  const auto with_batch = [](int64_t batch) {
    return after("materialize", [=](B& b) {
      return Values{b.apply(multiply, {b.in({batch, 8, 1}), b.move_axis(b.in({8192, 8}), 0, 1)})};
    });
  };
  EXPECT_EQ(with_batch(2), "multiply");
  EXPECT_EQ(with_batch(8), "contiguize multiply");
}

TEST(Passes, FuseRowProgramsAndSeveralOutputs) {
  EXPECT_EQ(after("fuse",
                  [](B& b) {
                    return Values{b.softmax(b.apply(add, {b.in({b.n, b.m}), b.in({b.m})}), {1})};
                  }),
            "(add reduce subtract exp reduce divide multiply)");
  EXPECT_EQ(after("fuse",
                  [](B& b) {
                    const Value x = b.apply(exp, {b.in({b.n})});
                    return Values{x, b.apply(tanh, {x})};
                  }),
            "(exp tanh)");
}

TEST(Passes, IndexingPixelsLeavesTheChannelsLast) {
  const auto build = [](B& b) {
    const auto channels_first = [&](Value x) { return b.move_axis(x, 3, 1); };
    const Value places = b.apply(minimum, b.apply(abs, {b.in({7}, DType::i64)}), 4);
    const Value picked = b.gather(channels_first(b.in({2, 5, 5, 8})), {places}, 2);
    const Value zeros = b.full({DType::f32, {2, 8, 5, 5}}, 0);
    const Value sums = b.apply(add, {zeros, b.scatter(zeros, picked, {places}, 2, add)});
    return Values{b.move_axis(sums, 1, 3)};
  };
  EXPECT_EQ(after("simplify", build), "abs minimum gather scatter");
  const Graph simple = run_pipeline(Case{"", build}.symbolic_graph(), "simplify");
  EXPECT_EQ(std::ranges::count(simple.nodes(), permute, &Node::op), 0);
}

TEST(Passes, ALongChainIsCutWhereOneValueCrosses) {
  for (const int links : {40, 50}) {
    const auto chain = [=](B& b) {
      Value x = b.in({b.n});
      for (int link = 0; link < links; ++link) {
        const Value wave = b.apply(multiply, {b.apply(sin, {x}), b.apply(cos, {x})});
        x = b.apply(add, {b.apply(tanh, {wave}), b.apply(exp, {b.apply(erf, {x})})});
      }
      return Values{x};
    };
    const std::vector<FusionGroup> groups = find_fusion_groups(Case{"", chain}.symbolic_graph());
    EXPECT_EQ(groups.size(), 3);
    for (const FusionGroup& group : groups) EXPECT_EQ(group.outputs.size(), 1);
  }
}

TEST(Passes, ReductionsOfOneValueShareAPass) {
  const auto extremes = [](B& b, Value x, Value y, int64_t axis) {
    const Value least = b.reduce(minimum, x, {1});
    return Values{least, b.reduce(maximum, b.apply(exp, {y}), {axis})};
  };
  const auto of_one = [&](B& b, int64_t axis) {
    const Value x = b.in({b.n, b.m});
    return extremes(b, x, x, axis);
  };
  EXPECT_EQ(after("fuse", [&](B& b) { return of_one(b, 1); }), "(reduce exp reduce)");
  EXPECT_EQ(after("fuse", [&](B& b) { return of_one(b, 0); }), "(reduce) (exp reduce)");
  EXPECT_EQ(after("fuse", [&](B& b) { return extremes(b, b.in({b.n, b.m}), b.in({b.n, b.m}), 1); }),
            "(reduce) (exp reduce)");
}

TEST(Passes, AReductionDoesNotWaitForASiblingThatNeedsIt) {
  EXPECT_EQ(after("fuse",
                  [](B& b) {
                    const Value x = b.in({6, b.m});
                    const Value running = b.scan(add, b.reduce(add, x, {1}), 0);
                    return Values{b.reduce(add, b.apply(subtract, {x, running}), {1})};
                  }),
            "(reduce) (scan) (subtract reduce)");
}

TEST(Passes, FusionDoesNotRepeatWork) {
  EXPECT_EQ(after("fuse",
                  [](B& b) {
                    return Values{b.apply(add, {b.apply(exp, {b.in({b.m})}), b.in({b.n, b.m})})};
                  }),
            "(exp) (add)");
}

TEST(Passes, NothingRecursesOnTheDepthOfAGraph) {
  Graph graph;
  GraphBuilder b(graph);
  Value x = b.input("x", {DType::f32, {2}});
  for (int i = 0; i < 50000; ++i) x = b.add(i % 2 == 0 ? tanh : exp, {x});
  graph.add_output("y", x);
  const std::vector<Array> inputs = random_inputs(graph);
  expect_all_close(evaluate_graph(run_pipeline(graph), inputs), evaluate_graph(graph, inputs));
}

}  // namespace
}  // namespace turnout::test
