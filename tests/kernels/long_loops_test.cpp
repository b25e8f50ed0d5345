// The schedules that only sizes beyond those of the case table reach.
#include "ir/reference.h"
#include "planner/measure/probe.h"
#include "tests/kernels/cases.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

using enum Op;
using enum DType;
using B = CaseBuilder;

class LongLoops : public OnEachDevice {
 protected:
  /// As for a device of one multiprocessor, which modest sizes fill many times over.
  void check_case(const std::function<Values(B&)>& build) const {
    Target target = device_->target();
    target.limits.units = 1;
    const Graph graph = Case{"", build}.graph(1, 1, 1);
    const Probe probe(graph, {device_->info().name, target, {}, device_}, options_,
                      Probe::Side::host, Probe::Side::host);
    const std::vector<Array> inputs = random_inputs(graph);
    expect_all_close(probe.program().run(inputs), evaluate_graph(graph, inputs));
  }
};

Value costly(B& b, Value x) { return b.apply(tanh, {b.apply(sin, {x})}); }

/// Without a sum, whose rounding would hide an element that is lost or counted twice.
Value below_largest(B& b, Value x) { return b.apply(subtract, {x, b.reduce(maximum, x, {1})}); }

TEST_P(LongLoops, CostlyMapsAreRightUpToTheirLastElement) {
  for (const int64_t length : {70000, 70001, 70003}) {
    check_case([&](B& b) { return Values{costly(b, b.in({length}))}; });
  }
  check_case([](B& b) { return Values{costly(b, b.apply(add, {b.in({259, 260}), b.in({260})}))}; });
  check_case([](B& b) {
    return Values{costly(b, b.pad(b.in({40, 2000}, f16), {1, 8}, {2, 4}, identity_of(add, f16)))};
  });
}

TEST_P(LongLoops, CostlyReductionsAreRightAlongEachAxis) {
  for (const int64_t axis : {0, 1}) {
    check_case([&](B& b) {
      const Value x = costly(b, b.in({301, 4100}));
      const Value is_large = b.apply(less, {b.scalar(f32, 0.25), b.in({301, 4100})});
      return Values{
          b.reduce(maximum, x, {axis}), x,
          b.reduce(add, b.cast(b.apply(logical_and, {is_large, b.apply(equal, {x, x})}), i32),
                   {axis})};
    });
  }
}

TEST_P(LongLoops, HalvesAreRightInTheWidestVectors) {
  for (const DType half : {f16, bf16}) {
    check_case([&](B& b) {
      const Value x = b.in({600, 1032}, half);
      const Value is_picked =
          b.apply(equal, {b.reshape(b.indices({600}, 1032), {600, 1}), b.iota(1032)});
      const Value padded = b.pad(x, {0, 8}, {0, 16}, identity_of(add, half));
      return Values{b.apply(select, {is_picked, x, b.in({600, 1032}, half)}),
                    b.cast(b.apply(multiply, {b.cast(x, f32), b.in({1032})}), half),
                    below_largest(b, b.in({40, 24000}, half)),
                    b.reduce(maximum, b.in({9000, 64}, half), {1}),
                    b.reduce(minimum, padded, {0}),
                    padded};
    });
  }
}

TEST_P(LongLoops, ShortRowsAreRightInLargeGroups) {
  for (const int64_t length : {3, 9, 13, 20, 40, 128}) {
    SCOPED_TRACE(length);
    check_case([&](B& b) {
      return Values{b.reduce(add, b.in({5003, length}, i32), {1}),
                    b.reduce(maximum, b.in({5004, length}, f64), {1}),
                    below_largest(b, b.in({2501, length}))};
    });
  }
}

TEST_P(LongLoops, ManyUpdatesThatMeetAreMadeInOrder) {
  for (const auto& [updates, width] :
       {std::pair(4099, 1), std::pair(2048, 7), std::pair(2049, 12)}) {
    check_case([&](B& b) {
      const Value at = b.indices({updates}, 700);
      return Values{b.scatter(b.in({700, width}), b.in({updates, width}), {at}, 0),
                    b.scatter(b.in({700, width}, i32), b.in({updates, width}, i32), {at}, 0, add)};
    });
  }
  // A slice that takes several groups, of which the last is not full.
  const Case wide{
      "", [](B& b) {
        return Values{b.scatter(b.in({50, 131}), b.in({513, 131}), {b.indices({513}, 50)}, 0)};
      }};
  check(wide.graph(1, 1, 1));
}

TEST_P(LongLoops, EachElementOfALongRowMeetsItsOwnWeight) {
  for (const int64_t length : {772, 4099, 32768, 65532}) {
    SCOPED_TRACE(length);
    check_case([&](B& b) {
      return Values{b.apply(multiply, {below_largest(b, b.in({3, length})), b.in({length})})};
    });
  }
}

TEST_P(LongLoops, RowsThatAreSweptAgainAreRight) {
  for (const int64_t length : {12289, 16388, 20001, 32767, 49156, 65536}) {
    SCOPED_TRACE(length);
    check_case([&](B& b) {
      const Value counted = b.in({3, length}, i64);
      return Values{b.softmax(b.in({3, length}), {1}), below_largest(b, b.in({2, length}, bf16)),
                    below_largest(b, b.in({2, length}, f64)),
                    b.apply(subtract, {counted, b.reduce(add, counted, {1})})};
    });
  }
}

Value turned(B& b, int64_t rows, int64_t columns, DType dtype = f32) {
  return b.permute(b.in({rows, columns}, dtype), {1, 0});
}

TEST_P(LongLoops, TransposesAreRightAtEachAlignment) {
  for (const int64_t rows : {33, 132}) {
    for (const int64_t columns : {131, 36}) {
      check_case([&](B& b) {
        return Values{turned(b, rows, columns), turned(b, rows, columns, bf16),
                      turned(b, rows, columns, u8), turned(b, rows, columns, boolean),
                      turned(b, rows, columns, f64)};
      });
    }
  }
}

TEST_P(LongLoops, TransposesAreRightInEachType) {
  for (const DTypeInfo& type : all_dtypes()) {
    if (is_quantized(type.dtype)) continue;
    SCOPED_TRACE(type.name);
    check_case(
        [&](B& b) { return Values{turned(b, 68, 72, type.dtype), turned(b, 67, 71, type.dtype)}; });
  }
}

TEST_P(LongLoops, ManyTransposedOperandsShareSmallerPatches) {
  for (const int operands : {2, 3, 7, 8}) {
    SCOPED_TRACE(operands);
    check_case([&](B& b) {
      Value rest = b.in({100, 67}, i32);
      for (int i = 0; i < operands; ++i) rest = b.apply(subtract, {turned(b, 67, 100, i32), rest});
      return Values{rest};
    });
  }
}

TEST_P(LongLoops, RowsBeyondAllRegistersAreRight) {
  if (device_->info().software) GTEST_SKIP() << "a software driver takes too long";
  check_case([](B& b) {
    const Value x = b.in({257, 65537}, i32);
    return Values{b.apply(subtract, {x, b.reduce(add, x, {1})})};
  });
}

INSTANTIATE_TEST_SUITE_P(, LongLoops,
                         testing::Values(Configuration{"vulkan", "vulkan"},
                                         Configuration{"cuda", "cuda"}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace turnout::test
