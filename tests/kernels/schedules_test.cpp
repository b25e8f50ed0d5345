// The schedules of GPU kernels, on graphs whose sizes no block divides.
#include "ir/reference.h"
#include "passes/pad_products.h"
#include "passes/sorting.h"
#include "tests/kernels/cases.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

using enum Op;
using B = CaseBuilder;

class Schedules : public OnEachDevice {
 protected:
  static Graph graph(const std::function<Values(B&)>& build) {
    return Case{"", build}.graph(1, 1, 1);
  }

  /// Whatever the others would cost.
  void prefer(std::string_view entry) {
    std::vector<Contract> contracts = options_.bindings.contracts();
    for (Contract& contract : contracts) {
      if (contract.entry == entry) contract.launches = -1e6;
    }
    options_.bindings.add(std::move(contracts));
  }
};

TEST_P(Schedules, OfWindowsMatchTheReference) {
  prefer("gpu_windows");
  const auto convolve = [](const Shape& image, const Extents& window, int64_t stride,
                           int64_t padding) {
    return graph([=](B& b) {
      const Value y = b.conv(b.in(image), b.weights(window),
                             {{stride, stride}, {1, 1}, {padding, padding}, {padding, padding}});
      return Values{b.apply(maximum, y, 0)};
    });
  };
  check_schedules(convolve({2, 9, 11, 8}, {8, 3, 3, 1, 1}, 1, 1), "gpu_windows", 3);
  check_schedules(convolve({1, 9, 19, 12}, {12, 7, 7, 1, 1}, 2, 2), "gpu_windows", 4);
  check_schedules(convolve({1, 6, 9, 12}, {3, 3, 3, 4, 4}, 1, 1), "gpu_windows", 4);
  check_schedules(convolve({1, 6, 9, 6}, {2, 3, 2, 3, 5}, 1, 0), "gpu_windows", 4);
  check_schedules(graph([](B& b) {
                    return Values{b.pool(maximum, b.in({2, 11, 17, 4}), {3, 3},
                                         {{2, 2}, {1, 1}, {1, 1}, {1, 1}})};
                  }),
                  "gpu_windows", 4);
}

TEST_P(Schedules, OfMapsMatchTheReference) {
  check_schedules(
      graph([](B& b) { return Values{b.apply(multiply, {b.in({3, 37, 12}), b.in({3, 1, 12})})}; }),
      "gpu_loops");
}

TEST_P(Schedules, OfReductionsMatchTheReference) {
  for (const int64_t axis : {0, 1})
    check_schedules(graph([=](B& b) { return Values{b.softmax(b.in({72, 104}), {axis})}; }),
                    "gpu_loops", 3);
}

TEST_P(Schedules, OfScansMatchTheReference) {
  check_schedules(graph([](B& b) { return Values{b.scan(add, b.in({7, 300}), 1)}; }), "gpu_loops",
                  2);
  check_schedules(graph([](B& b) { return Values{b.scan(maximum, b.in({5, 301}), 1)}; }),
                  "gpu_loops", 4);
  check_schedules(graph([](B& b) { return Values{b.scan(add, b.in({601, 11}, DType::i64), 0)}; }),
                  "gpu_loops", 4);
}

TEST_P(Schedules, OfLongScansMatchTheReference) {
  const auto check_scan = [&](Op combine, const Shape& shape, DType dtype) {
    // Whole numbers sum alike in any order.
    const Graph scans = graph([=](B& b) {
      const Value x = b.cast(b.in(shape, DType::i8), dtype);
      return Values{b.scan(combine, x, std::ssize(shape) - 1)};
    });
    check(scans);
    if (device_->info().backend == Backend::cuda) check_schedules(scans, "cuda_single_pass_scan");
  };
  check_scan(add, {4097}, DType::f32);
  check_scan(add, {3, 70001}, DType::f64);
  check_scan(minimum, {2, 9000}, DType::f32);
  check_scan(add, {2200000}, DType::i64);  // three levels of totals
  check(graph([](B& b) {
          return Values{b.scan(add, b.cast(b.in({b.n, 5000}, DType::i8), DType::i32), 1)};
        }),
        {{{"n", 1}}, {{"n", 5}}});
}

TEST_P(Schedules, OfAttentionsGradientsInOnePassMatchTheReference) {
  if (!device_->target().has(warpgroup_feature)) GTEST_SKIP() << "the device has no wgmma";
  prefer("gpu_attention_gradients");
  const std::vector<Case> cases = decoder_cases();
  const Graph gradients =
      std::ranges::find(cases, "attention_gradients_bf16", &Case::name)->graph(2, 300, 200);
  check(gradients);
  const std::unique_ptr<Program> program = load(gradients);
  program->run(random_inputs(gradients));
  EXPECT_TRUE(program->recorder().read().kernels.contains("cuda.attention_gradients"));
}

TEST_P(Schedules, OfTransposesWithShortLinesMatchTheReference) {
  for (const Shape& shape : {Shape{70, 131, 16}, Shape{3, 260, 12}, Shape{2, 129, 27}}) {
    check(graph([=](B& b) { return Values{b.apply(add, b.permute(b.in(shape), {2, 0, 1}), 1)}; }));
  }
}

TEST_P(Schedules, OfPaddedProductsMatchTheReference) {
  const auto whole = [](B& b, const Shape& shape) {
    return b.cast(b.in(shape, DType::i8), DType::bf16);
  };
  const Graph products = graph([&](B& b) {
    const Value turned = b.permute(b.in({9, 100, 520}, DType::bf16), {0, 2, 1});
    return Values{b.apply(maximum, b.matmul(turned, b.weights({100, 100}, DType::bf16)), 0),
                  b.matmul(whole(b, {4, 300, 64}), whole(b, {4, 64, 997}))};
  });
  const Graph padded = pad_products(products);
  for (const Node& node : padded.nodes()) EXPECT_FALSE(has_broken_vectors(padded, node));
  const std::vector<Array> inputs = random_inputs(products);
  expect_all_close(evaluate_graph(padded, inputs), evaluate_graph(products, inputs));
  check(products);
}

TEST_P(Schedules, OfSortsMatchTheReference) {
  check_schedules(graph([](B& b) { return Values{b.add(sort, {b.in({2, 9001})})}; }), "gpu_sort");
  check_schedules(graph([](B& b) { return Values{b.add(sort, {b.in({4097}, DType::f64)})}; }),
                  "gpu_sort");
  // Many keys are equal, and keep their order.
  check_schedules(
      graph([](B& b) { return Values{sorted_order(b, b.in({8000}, DType::i8), false)}; }),
      "gpu_sort");
}

TEST_P(Schedules, OfAtomicScattersMatchTheReference) {
  if (!device_->target().has(atomics_feature)) GTEST_SKIP() << "the device has no atomic sums";
  for (const DType dtype : {DType::i32, DType::i64, DType::f32}) {
    check_schedules(graph([=](B& b) {
                      // Whole numbers sum alike in any order.
                      const auto whole = [&](const Shape& shape) {
                        return b.cast(b.in(shape, DType::i8), dtype);
                      };
                      return Values{b.scatter(whole({301, 3}), whole({40001, 3}),
                                              {b.indices({40001}, 301)}, 0, add)};
                    }),
                    "gpu_atomic_scatter");
  }
}

TEST_P(Schedules, OfSortedScattersMatchTheReference) {
  options_.deterministic = true;
  std::vector<Contract> contracts = options_.bindings.contracts();
  for (Contract& contract : contracts) {
    if (contract.entry == "gpu_loops" && contract.operation == "scatter")
      std::erase(contract.types, std::vector{DType::f32});
  }
  options_.bindings.add(std::move(contracts));
  // Whole numbers sum alike in any order. An infinity must reach its own place alone.
  const auto whole = [](B& b, const Shape& shape) {
    return b.cast(b.in(shape, DType::i8), DType::f32);
  };
  check(graph([&](B& b) {
    const Value is_odd_one = b.reshape(b.apply(equal, b.iota(5001), 77), {5001, 1});
    const Value updates =
        b.apply(select, {is_odd_one, b.scalar(DType::f32, INFINITY), whole(b, {5001, 3})});
    return Values{b.scatter(whole(b, {7, 3}), updates, {b.indices({5001}, 7)}, 0, add)};
  }));
  check(graph([&](B& b) {
    return Values{b.scatter(whole(b, {2, 90, 70}), whole(b, {2, 65, 67}),
                            {b.indices({65, 67}, 90), b.indices({65, 67}, 70)}, 1, add)};
  }));
}

TEST_P(Schedules, OfWideProductsMatchTheReference) {
  check_schedules(
      graph([](B& b) {
        return Values{b.matmul(b.in({131, 43}, DType::f64), b.in({43, 70}, DType::f64))};
      }),
      "gpu_contraction", 2);
}

TEST_P(Schedules, OfByteProductsMatchTheReference) {
  if (!device_->target().has(warpgroup_feature))
    GTEST_SKIP() << "the device has no matrix units for bytes";
  const auto product = [](DType left, DType right, DType wide, int64_t columns) {
    return graph([=](B& b) {
      const auto operand = [&](const Shape& shape, DType dtype) {
        return is_float8(dtype) ? b.cast(b.in(shape), dtype) : b.in(shape, dtype);
      };
      const Value y = operand({416, columns}, right);
      return Values{b.matmul(b.cast(operand({150, 416}, left), wide),
                             is_float8(right) ? b.cast(y, wide) : y)};
    });
  };
  using enum DType;
  check_schedules(product(i8, i8, i16, 200), "gpu_byte_contraction", 2);
  check_schedules(product(u8, i8, i16, 37), "gpu_byte_contraction", 7);
  check_schedules(product(f8e4m3, f8e5m2, bf16, 200), "gpu_byte_contraction", 2);
  check_schedules(
      graph([](B& b) {
        return Values{b.integer_conv(b.in({2, 9, 7, 48}, u8), b.weights({1, 3, 3, 48, 40}, i8),
                                     {{1, 1}, {1, 1}, {1, 1}, {1, 1}})};
      }),
      "gpu_byte_contraction", 7);
}

TEST_P(Schedules, OfAttentionMatchTheReference) {
  check_schedules(graph([](B& b) {
                    const Value keys = b.permute(b.in({3, 2, 13, 6}), {0, 1, 3, 2});
                    const Value logits =
                        b.apply(add, {b.matmul(b.in({3, 2, 11, 6}), keys), b.in({11, 13})});
                    return Values{b.matmul(b.softmax(logits, {3}), b.in({3, 2, 13, 10}))};
                  }),
                  "gpu_attention");
}

INSTANTIATE_TEST_SUITE_P(, Schedules,
                         testing::Values(Configuration{"vulkan", "vulkan"},
                                         Configuration{"cuda", "cuda"}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace turnout::test
