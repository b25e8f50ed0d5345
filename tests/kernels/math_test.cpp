#include <cmath>
#include <numbers>
#include <random>

#include "ir/builder.h"
#include "ir/reference.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

struct Function {
  Op op;
  long double (*exact)(long double);
  double bound;  // in units in the last place
};

// The table of docs/kernels.md.
constexpr auto functions = std::to_array<Function>({
    {Op::exp, [](long double x) { return std::exp(x); }, 2},
    {Op::log, [](long double x) { return std::log(x); }, 2},
    {Op::sqrt, [](long double x) { return std::sqrt(x); }, 2},
    {Op::tanh, [](long double x) { return std::tanh(x); }, 4},
    {Op::sigmoid, [](long double x) { return 1 / (1 + std::exp(-x)); }, 4},
    {Op::erf, [](long double x) { return std::erf(x); }, 4},
    {Op::gelu,
     [](long double x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2_v<long double>); }, 8},
});

const auto special = std::to_array<double>(
    {0.0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 1e30, -1e30, INFINITY, -INFINITY, NAN});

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
  return numbers;
}

/// A GPU may flush subnormal numbers to zero, so an error below the smallest normal one is none.
double ulps(double found, long double exact, DType dtype) {
  const bool wide = dtype == DType::f64;
  const double rounded = wide ? static_cast<double>(exact) : static_cast<float>(exact);
  if (found == rounded || (std::isnan(found) && std::isnan(rounded))) return 0;
  if (!std::isfinite(found) || !std::isfinite(rounded)) return INFINITY;
  const long double error = std::abs(found - exact);
  if (error <= (wide ? 0x1p-1022L : 0x1p-126L)) return 0;
  return static_cast<double>(error / std::ldexp(1.0L, std::ilogb(exact) - (wide ? 52 : 23)));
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
};

TEST_P(Math, FunctionsStayWithinTheirBounds) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Array x = vector_of(dtype, arguments(dtype));
    for (const Function& function : functions) {
      const Array y = run(function.op, {x});
      std::pair<double, double> worst;
      for (int64_t i = 0, count = x.size(); i < count; ++i) {
        double error = ulps(y.real(i), function.exact(x.real(i)), dtype);
        // In its negative tail, GELU magnifies a rounding of its argument by x^2.
        if (function.op == Op::gelu && x.real(i) < -1 && error < INFINITY)
          error /= x.real(i) * x.real(i);
        worst = std::max(worst, {error, x.real(i)});
      }
      RecordProperty(fmt::format("{}_{}", info(function.op).name, dtype),
                     fmt::format("{:.1f}", worst.first));
      EXPECT_LE(worst.first, function.bound)
          << fmt::format("{} of the {} {}", info(function.op).name, dtype, worst.second);
    }
  }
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
      // The error grows with the logarithm of the result, as docs/kernels.md states.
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
