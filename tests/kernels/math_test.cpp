#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numbers>
#include <random>

#include "ir/builder.h"
#include "ir/reference.h"
#include "ir/reference_scalar.h"
#include "planner/audit/errors.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

/// Those with a bound on their error. That of `pow` grows, and has a test of its own.
std::vector<OpInfo> functions_of(int arity) {
  std::vector<OpInfo> found;
  std::ranges::copy_if(all_ops(), std::back_inserter(found), [&](const OpInfo& op) {
    return op.ulps && op.arity == arity && op.op != Op::pow;
  });
  EXPECT_FALSE(found.empty());
  return found;
}

const auto special = std::to_array<double>(
    {0.0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 1e30, -1e30, INFINITY, -INFINITY, NAN});

/// A GPU uses vectors only for a multiple of four elements.
void pad_for_vectors(std::vector<double>& numbers) {
  numbers.resize((numbers.size() + 3) / 4 * 4, 1);
}

/// Special values, then numbers of every magnitude and many more of ordinary size.
std::vector<double> arguments(DType dtype) {
  std::vector<double> numbers(special.begin(), special.end());
  std::mt19937 generator(2);  // NOLINT(bugprone-random-generator-seed): failures must repeat
  std::uniform_real_distribution<double> unit(-1, 1);
  const bool wide = dtype == DType::f64;
  for (int i = 0; i < 20000; ++i) {
    numbers.push_back(
        std::copysign(std::exp2(unit(generator) * (wide ? 1021 : 125)), unit(generator)));
    numbers.push_back(unit(generator) * (wide ? 750 : 105));
    numbers.push_back(unit(generator) * 6);
  }
  // The edges of overflow, and the neighbourhoods of 1 and 2.
  const double largest = wide ? DBL_MAX : FLT_MAX;
  numbers.insert(numbers.end(), {largest, -largest});
  for (int bits = 1; bits <= (wide ? 52 : 23); ++bits) {
    for (const double centre :
         {1.0, -1.0, 2.0, -9.0, std::log(largest), std::log(largest) + std::numbers::ln2}) {
      for (const double side : {-1, 1}) numbers.push_back(centre * (1 + std::ldexp(side, -bits)));
    }
  }
  pad_for_vectors(numbers);
  return numbers;
}

/// A GPU may flush subnormal numbers to zero, so an error below the smallest normal one is none.
double ulps(double found, long double exact, DType dtype, long double least = 0) {
  const bool wide = dtype == DType::f64;
  const double rounded = wide ? static_cast<double>(exact) : static_cast<float>(exact);
  if (found == 0 && exact == 0 && std::signbit(found) != std::signbit(exact)) return INFINITY;
  if (found == rounded || (std::isnan(found) && std::isnan(rounded))) return 0;
  if (!std::isfinite(found) || !std::isfinite(rounded)) return INFINITY;
  const long double error = std::abs(found - exact);
  if (error <= (wide ? 0x1p-1022L : 0x1p-126L)) return 0;
  const int exponent = std::ilogb(std::max(std::abs(exact), least));
  return static_cast<double>(error / std::ldexp(1.0L, exponent - (wide ? 52 : 23)));
}

class Math : public OnEachDevice {
 protected:
  Array run(Op op, const std::vector<Array>& operands) const {
    Graph graph;
    GraphBuilder b(graph);
    Values inputs;
    for (const Array& operand : operands)
      inputs.push_back(b.input(std::to_string(inputs.size()), operand.type()));
    graph.add_output("y", b.apply(op, inputs));
    return load(graph)->run(operands)[0];
  }

  static Array vector_of(DType dtype, const std::vector<double>& numbers) {
    return Array::of_reals(dtype, {std::ssize(numbers)}, numbers);
  }

  void expect_within_bound(const OpInfo& function, const Array& x) const {
    const DType dtype = x.dtype();
    const Array y = run(function.op, {x});
    std::pair<double, double> worst;
    for (int64_t i = 0, count = x.size(); i < count; ++i) {
      const long double exact = reference::exact_value(function.op, x.real(i));
      double error =
          ulps(y.real(i), exact, dtype, audit::error_scale(function.op, x.real(i), exact));
      if (error < INFINITY)
        error = static_cast<double>(error / audit::error_growth(function.op, x.real(i), exact));
      worst = std::max(worst, {error, x.real(i)});
    }
    RecordProperty(fmt::format("{}_{}", info(function.op).name, dtype),
                   fmt::format("{:.1f}", worst.first));
    EXPECT_LE(worst.first, function.ulps.value_or(0))
        << fmt::format("{} of the {} {}", info(function.op).name, dtype, worst.second);
  }
};

TEST_P(Math, FunctionsStayWithinTheirBounds) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Array x = vector_of(dtype, arguments(dtype));
    for (const OpInfo& function : functions_of(1)) {
      expect_within_bound(function, x);
    }
  }
}

TEST_P(Math, AnglesNearMultiplesOfARightAngleKeepTheirPrecision) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    // Of all f32 and all f64, these come closest to a multiple.
    std::vector<double> angles = {std::ldexp(16367173.0, 72), std::ldexp(6381956970095103.0, 797)};
    for (int64_t n = 1; n < int64_t{1} << 40; n += 1 + (n / 4096 * 16)) {
      angles.push_back(static_cast<double>(n * std::numbers::pi_v<long double> / 2));
    }
    if (angles.size() % 2 == 0) angles.push_back(1);  // so that a GPU runs scalar code here
    for (const OpInfo& function : functions_of(1)) {
      if (function.op == Op::sin || function.op == Op::cos || function.op == Op::tan) {
        expect_within_bound(function, vector_of(dtype, angles));
      }
    }
  }
}

TEST_P(Math, FunctionsOfTwoArgumentsStayWithinTheirBounds) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    std::vector<double> firsts = arguments(dtype);
    std::vector<double> seconds = firsts;
    std::mt19937 generator(4);  // NOLINT(bugprone-random-generator-seed): failures must repeat
    std::ranges::shuffle(seconds, generator);
    std::uniform_real_distribution<double> factor(1, 4);
    for (std::size_t i = 0; i < firsts.size(); i += 4) seconds[i] = firsts[i] * factor(generator);
    for (const double first : special) {
      firsts.insert(firsts.end(), special.size(), first);
      seconds.insert(seconds.end(), special.begin(), special.end());
    }
    pad_for_vectors(firsts);
    pad_for_vectors(seconds);
    const Array x = vector_of(dtype, firsts);
    const Array y = vector_of(dtype, seconds);
    for (const OpInfo& function : functions_of(2)) {
      const Array z = run(function.op, {x, y});
      std::tuple<double, double, double> worst;
      for (int64_t i = 0, count = x.size(); i < count; ++i) {
        const double error =
            ulps(z.real(i), reference::exact_value(function.op, x.real(i), y.real(i)), dtype);
        worst = std::max(worst, {error, x.real(i), y.real(i)});
      }
      const auto [error, first, second] = worst;
      const std::string_view name = info(function.op).name;
      RecordProperty(fmt::format("{}_{}", name, dtype), fmt::format("{:.1f}", error));
      EXPECT_LE(error, function.ulps.value_or(0))
          << fmt::format("{}({}, {}) in {}", name, first, second, dtype);
    }
  }
}

TEST_P(Math, RareBranchesWorkInsideReductionsAndContractions) {
  const Graph graph = graph_of(R"(
    %x = input() : f32[8, 8]   %y = input() : f32[8, 8]
    %s = sin(%x)   %p = matmul(%s, %y)   %c = cos(%p)
    %r = remainder(%x, %y)   %rows = reduce(%r) {combine = "add", axes = [1]}
    %t = cos(%x)   %columns = reduce(%t) {combine = "add", axes = [0]}
    output %c output %rows output %columns)");
  std::vector<double> x;
  std::vector<double> y;
  for (int i = 0; i < 64; ++i) {
    x.push_back(i % 5 == 0 ? std::ldexp(i + 1, 2 * i) : i);
    y.push_back(1.0 / (i + 3));
  }
  const std::vector<Array> inputs = {Array::of_reals(DType::f32, {8, 8}, x),
                                     Array::of_reals(DType::f32, {8, 8}, y)};
  expect_all_close(load(graph)->run(inputs), evaluate_graph(graph, inputs));
}

TEST_P(Math, WholeResultsAreExact) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const auto expect = [&](Op op, const std::vector<double>& x, const std::vector<double>& y) {
      SCOPED_TRACE(info(op).name);
      expect_close(run(op, {vector_of(dtype, x)}), vector_of(dtype, y), 0);
    };
    expect(Op::exp2, {-20, 0, 1, 10, 127}, {0x1p-20, 1, 2, 1024, 0x1p127});
    expect(Op::log2, {0x1p-20, 1, 2, 1024, 0x1p127}, {-20, 0, 1, 10, 127});
    expect(Op::log10, {1, 10, 100, 1000, 1e10}, {0, 1, 2, 3, 10});
    expect(Op::gamma, {1, 2, 3, 5, 7}, {1, 1, 2, 24, 720});
  }
}

TEST_P(Math, ShiftsAreDefinedForEveryCount) {
  for (const DType dtype : {DType::i8, DType::u8, DType::i32, DType::i64, DType::u64}) {
    SCOPED_TRACE(info(dtype).name);
    const auto integers = [&](const std::vector<int64_t>& numbers) {
      return Array::of_integers(dtype, {6}, numbers);
    };
    const int width = 8 * byte_width(dtype);
    const Array x = integers({5, 5, -2, -2, -2, -2});
    const Array counts = integers({2, width, 0, width - 1, width + 1, -1});
    const int64_t fill = is_signed(dtype) ? -1 : 0;
    const Array left = integers({20, 0, -2, 0, 0, 0});
    const Array right = integers({1, 0, -2, fill | 1, fill, fill});
    expect_close(run(Op::shift_left, {x, counts}), left);
    expect_close(run(Op::shift_right, {x, counts}), right);
  }
}

TEST_P(Math, LargeNumbersRoundInEachDirection) {
  const Array x =
      vector_of(DType::f64, {0x1p30 + 0.5, 0x1p30 + 1.5, -0x1p40 - 0.25, 0x1p52 + 1, -0.25, 0.75});
  EXPECT_EQ(run(Op::round, {x}),
            vector_of(DType::f64, {0x1p30, 0x1p30 + 2, -0x1p40, 0x1p52 + 1, -0.0, 1}));
  EXPECT_EQ(run(Op::floor, {x}),
            vector_of(DType::f64, {0x1p30, 0x1p30 + 1, -0x1p40 - 1, 0x1p52 + 1, -1, 0}));
  EXPECT_EQ(run(Op::ceil, {x}),
            vector_of(DType::f64, {0x1p30 + 1, 0x1p30 + 2, -0x1p40, 0x1p52 + 1, -0.0, 1}));
}

TEST_P(Math, PowFollowsC) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    std::vector<double> bases = arguments(dtype);
    std::vector<double> exponents;
    std::mt19937 generator(3);  // NOLINT(bugprone-random-generator-seed): failures must repeat
    std::uniform_real_distribution<double> unit(-1, 1);
    for (const double base : bases) {  // so that the results span the whole range
      const double exponent =
          unit(generator) * (dtype == DType::f64 ? 700 : 85) / std::log(std::abs(base));
      exponents.push_back(base < 0 ? std::trunc(exponent) : exponent);
    }
    for (const double base : special) {
      bases.insert(bases.end(), special.size(), base);
      exponents.insert(exponents.end(), special.begin(), special.end());
    }
    const Array x = vector_of(dtype, bases);
    const Array y = vector_of(dtype, exponents);
    const Array z = run(Op::pow, {x, y});
    std::tuple<double, double, double> worst;
    for (int64_t i = 0, count = x.size(); i < count; ++i) {
      const long double exact = std::pow(static_cast<long double>(x.real(i)), y.real(i));
      // The error grows with the logarithm of the result, as docs/reference/numerics.md states.
      const double allowance =
          std::isnormal(exact) ? 1 + (std::abs(static_cast<double>(std::log(std::abs(exact)))) / 64)
                               : 1;
      worst = std::max(worst, {ulps(z.real(i), exact, dtype) / allowance, x.real(i), y.real(i)});
    }
    const auto [error, base, exponent] = worst;
    RecordProperty(fmt::format("pow_{}", dtype), fmt::format("{:.1f}", error));
    EXPECT_LE(error, 4) << fmt::format("{} to the power {} in {}", base, exponent, dtype);
  }
}

TEST_P(Math, SpecialValuesPassThroughArithmeticAndCasts) {
  const Graph graph = graph_of(R"(
    %x = input() : f32[n]   %y = input() : f32[n]
    %zero = constant() {value = f32[1] (0)}   %zeros = broadcast(%zero) : f32[n]
    %a = maximum(%x, %y)   %b = minimum(%x, %y)   %c = maximum(%x, %zeros)   %d = multiply(%x, %zeros)
    %e = less_equal(%x, %y)   %f = equal(%x, %x)   %g = round(%x)   %h = reduce(%x) {combine = "maximum", axes = [0]}
    %i = cast(%x) : i32[n]   %j = cast(%x) : u8[n]   %k = cast(%x) : u64[n]   %l = cast(%x) : bool[n]
    %half = cast(%x) : f16[n]   %m = cast(%half) : f32[n]   %brain = cast(%x) : bf16[n]   %o = cast(%brain) : f32[n]
    output %a output %b output %c output %d output %e output %f output %g output %h
    output %i output %j output %k output %l output %m output %o)");
  std::vector<double> x;
  std::vector<double> y;
  std::vector<double> firsts(special.begin(), special.end());
  firsts.insert(firsts.end(),
                {2.5, 1.0007, 1 + 0x1p-11, 1 + 0x1p-8, 1 + 0x3p-8, 255.9, 65520, 0x1p31, -0x1p31});
  for (const double first : firsts) {
    x.insert(x.end(), special.size(), first);
    y.insert(y.end(), special.begin(), special.end());
  }
  const std::vector<Array> inputs = {vector_of(DType::f32, x), vector_of(DType::f32, y)};
  const std::vector<Array> expected = evaluate_graph(graph, inputs);
  const std::vector<Array> found = load(graph)->run(inputs);
  for (std::size_t i = 0; i < found.size(); ++i) {
    SCOPED_TRACE(fmt::format("output {}", i));
    expect_close(found[i], expected[i], 0);
  }
}

TEST_P(Math, IntegerDivisionIsDefinedEverywhere) {
  const Graph graph = graph_of(R"(
    %a = input() : i64[5]   %b = input() : i64[5]
    %q = divide(%a, %b)   %r = remainder(%a, %b)   output %q output %r)");
  const auto integers = [](const std::vector<int64_t>& numbers) {
    return Array::of_integers(DType::i64, {5}, numbers);
  };
  constexpr int64_t odd = (int64_t{1} << 62) + 1;  // no float holds it
  const std::vector<Array> inputs = {integers({7, INT64_MIN, -7, 7, odd}),
                                     integers({0, -1, 3, -3, 1})};
  expect_all_close(load(graph)->run(inputs),
                   {integers({0, INT64_MIN, -2, -2, odd}), integers({0, 0, -1, 1, 0})});
}

INSTANTIATE_TEST_SUITE_P(, Math, testing::ValuesIn(all_configurations()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace turnout::test
