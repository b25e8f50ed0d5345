// What the table of cases cannot show with its ordinary numbers: bits, rounding and range.
#include <cmath>
#include <complex>
#include <numeric>
#include <random>

#include "ir/builder.h"
#include "ir/reference.h"
#include "ir/text.h"
#include "passes/passes.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

using enum DType;
using Arrays = std::vector<Array>;
using testing::HasSubstr;
using Types = OnEachDevice;

Graph graph_on(const Arrays& arrays,
               const std::function<Values(GraphBuilder&, const Values&)>& build) {
  Graph graph;
  GraphBuilder b(graph);
  for (const Array& array : arrays) b.input(std::to_string(graph.inputs().size()), array.type());
  for (const Value value : build(b, Values(graph.inputs())))
    graph.add_output(std::to_string(graph.outputs().size()), value);
  return graph;
}

/// Every other element has its high bits set, so that NaNs of all kinds are common.
Array random_bits(DType dtype, const Extents& extents) {
  const Array array(dtype, extents);
  std::mt19937 generator(extents.size());
  const std::size_t width = byte_width(part_type(dtype));
  for (std::size_t i = 0; i < array.bytes().size(); ++i) {
    unsigned bits = generator();
    if (width > 1 && i / width % 3 == 0 && i % width == width - 1) bits |= 0x7fU;
    if (width > 1 && i / width % 3 == 0 && i % width == width - 2)
      bits |= width == 8 ? 0xf0U : 0x80U;
    array.bytes().data()[i] = static_cast<std::byte>(bits);
  }
  return array;
}

Values every_movement(GraphBuilder& b, const Values& in) {
  const Value x = in[0];
  const Value picks = b.constant(Array::of_integers(i64, {3}, {4, -1, 0}));
  const Value some = b.apply(Op::less, b.iota(37), 20);
  const Value turned = b.permute(x, {1, 0});
  const Array zero = Array::of_integers(b.dtype(x), {}, {0});
  return {turned, b.concat({b.pad(b.flip(x, 1), {1, 0}, {0, 0}, zero), b.gather(x, {picks}, 0)}, 0),
          b.scatter(b.apply(Op::select, {some, x, b.flip(x, 0)}), b.slice(x, 0, 1, 3), {picks}, 0)};
}

TEST_P(Types, MoveBitForBit) {
  for (const DTypeInfo& type : all_dtypes()) {
    if (type.dtype == boolean || is_quantized(type.dtype)) continue;
    SCOPED_TRACE(type.name);
    const Array x = random_bits(type.dtype, {7, 37});
    const std::map<int, DType> plain = {{1, u8}, {2, u16}, {4, u32}, {8, u64}, {16, complex_u64}};
    const Arrays integers = {Array(plain.at(type.bytes), x.extents(), x.bytes())};
    const Arrays expected = evaluate_graph(graph_on(integers, every_movement), integers);
    const Arrays found = load(graph_on({x}, every_movement))->run(Arrays{x});
    for (std::size_t i = 0; i < found.size(); ++i) {
      EXPECT_EQ(found[i].dtype(), type.dtype);
      EXPECT_TRUE(found[i].bytes().text() == expected[i].bytes().text()) << "output " << i;
    }
  }
}

TEST_P(Types, GoToTheDeviceAndBack) {
  const auto allocator = std::make_shared<Allocator>(device_);
  for (const DTypeInfo& type : all_dtypes()) {
    const Array x = random_bits(type.dtype, {int64_t{37} * type.block_elements});
    EXPECT_TRUE(allocator->upload(x).download() == x) << type.name;
  }
}

Array all_codes(DType dtype) {
  std::vector<int64_t> codes(int64_t{1} << (8 * byte_width(dtype)));
  std::iota(codes.begin(), codes.end(), 0);
  return {
      dtype,
      {std::ssize(codes)},
      Array::of_integers(byte_width(dtype) == 1 ? u8 : u16, {std::ssize(codes)}, codes).bytes()};
}

/// Each value of `narrow`, each tie between two, and the nearest numbers of `wide` to the ties.
Array rounding_boundaries(DType narrow, DType wide) {
  const Array codes = all_codes(narrow);
  std::vector<double> values = {INFINITY, NAN, 1e30, 1e-30, 0};
  // A GPU may flush the subnormal numbers of f32, which are those of bf16 too.
  for (int64_t code = narrow == bf16 ? 0x80 : 1; std::isfinite(codes.real(code)); ++code) {
    const double value = codes.real(code);
    const double half_step = (value - codes.real(code - 1)) / 2;
    const double nudge = 1 + (wide == f64 ? 0x1p-52 : 0x1p-23);
    for (const double tie : {value - half_step, value + half_step}) {
      if (tie > 0x1p-126) values.insert(values.end(), {value, tie, tie * nudge, tie / nudge});
    }
  }
  for (const double value : std::vector(values)) values.push_back(-value);
  return Array::of_reals(wide, {std::ssize(values)}, values);
}

/// With the signs of zeros, but whatever the payloads of NaNs.
void expect_same_values(const Array& found, const Array& expected, const Array& source) {
  for (int64_t i = 0, count = expected.size(); i < count; ++i) {
    const double a = found.real(i);
    const double b = expected.real(i);
    if (std::isnan(b) ? std::isnan(a) : a == b && std::signbit(a) == std::signbit(b)) continue;
    FAIL() << fmt::format("{} {} as {} is {}, expected {}", source.dtype(), source.real(i),
                          found.dtype(), a, b);
  }
}

TEST_P(Types, CastsRoundOnceToTheNearestEven) {
  std::vector<std::pair<Array, DType>> casts = {{rounding_boundaries(f16, f64), f16},
                                                {rounding_boundaries(bf16, f64), bf16}};
  for (const DType small : {f8e4m3, f8e5m2}) {
    for (const DType wide : {f32, f64}) casts.emplace_back(rounding_boundaries(small, wide), small);
    for (const DType from : {f16, bf16, i16, small == f8e4m3 ? f8e5m2 : f8e4m3})
      casts.emplace_back(all_codes(from), small);
    for (const DType to : {boolean, i8, u64, f16, bf16, f32, f64})
      casts.emplace_back(all_codes(small), to);
    casts.emplace_back(random_bits(u64, {9}), small);
  }
  for (const auto& [source, to] : casts) {
    const Graph graph = graph_on(
        {source}, [&](GraphBuilder& b, const Values& in) { return Values{b.cast(in[0], to)}; });
    expect_same_values(load(graph)->run(Arrays{source})[0],
                       evaluate_graph(graph, Arrays{source})[0], source);
  }
}

TEST(Float8, HasTheValuesOfItsSpecification) {
  const Array e4m3 = all_codes(f8e4m3);
  const Array e5m2 = all_codes(f8e5m2);
  EXPECT_THAT((std::vector{e4m3.real(1), e4m3.real(0x38), e4m3.real(0x7e), e4m3.real(0xf8)}),
              testing::ElementsAre(0x1p-9, 1, 448, -256));
  EXPECT_THAT((std::vector{e5m2.real(1), e5m2.real(0x3c), e5m2.real(0x7b), e5m2.real(0xfc)}),
              testing::ElementsAre(0x1p-16, 1, 57344, -INFINITY));
  EXPECT_EQ(Array::of_reals(f8e4m3, {4}, {464, 464.001, -INFINITY, 0x1p-10}).bytes().text(),
            std::string_view("\x7e\x7f\xff\x00", 4));
  EXPECT_EQ(Array::of_reals(f8e5m2, {3}, {61439, 61440, NAN}).bytes().text(), "\x7b\x7c\x7e");
}

TEST_P(Types, PairsCastPartByPart) {
  for (const DType from : {complex128, complex_i8, f8e5m2}) {
    SCOPED_TRACE(info(from).name);
    check(graph_on({Array(from, {37})}, [](GraphBuilder& b, const Values& in) {
      Values results;
      for (const DTypeInfo& to : all_dtypes()) {
        if (!is_quantized(to.dtype)) results.push_back(b.cast(in[0], to.dtype));
      }
      return results;
    }));
  }
}

/// Parts of any two magnitudes, and points on the axes, near the unit circle and near 1 and i.
Array complex_arguments(DType dtype, unsigned seed) {
  std::mt19937 generator(seed);
  std::uniform_real_distribution<double> uniform(-1, 1);
  const double top = dtype == complex64 ? 127.9 : 1023.9;
  const auto part = [&](double reach) {
    const double exponent = std::max(uniform(generator) * reach, 4 - top);
    return std::copysign(std::exp2(exponent), uniform(generator));
  };
  std::vector<double> parts;
  for (int i = 0; i < 400; ++i) {
    const std::complex<double> round = std::polar(1 + (part(10) / 2048), 4 * uniform(generator));
    const double edge = (dtype == complex64 ? 89 : 710) + uniform(generator);
    parts.insert(parts.end(), {part(top),
                               part(top),
                               part(30),
                               part(30),
                               part(3),
                               part(3),
                               part(9),
                               std::copysign(0.0, part(1)),
                               std::copysign(0.0, part(1)),
                               part(9),
                               round.real(),
                               round.imag(),
                               1,
                               part(40),
                               part(40),
                               -1,
                               edge,
                               part(3),
                               std::exp2(top) * uniform(generator),
                               std::exp2(top) * uniform(generator)});
  }
  return {dtype,
          {std::ssize(parts) / 2},
          Array::of_reals(part_type(dtype), {std::ssize(parts)}, parts).bytes()};
}

std::complex<double> element(const Array& array, int64_t i) {
  if (!is_pair(array.dtype())) return array.real(i);
  return {array.real(i), array.parts().real((2 * i) + 1)};
}

TEST_P(Types, ComplexFunctionsHoldOverTheWholeRange) {
  using enum Op;
  for (const DType dtype : {complex64, complex128}) {
    const Arrays inputs = {complex_arguments(dtype, 1), complex_arguments(dtype, 2)};
    std::vector<Op> ops;
    const Graph graph = graph_on(inputs, [&](GraphBuilder& b, const Values& in) {
      Values results;
      for (const OpInfo& op : all_ops()) {
        // The error of these grows with their arguments. The next test has them.
        if (!is_scalar(op.op) || !op.takes_complex || op.op == pow || op.op == exp2) continue;
        if (op.op == multiply) continue;  // which may overflow on the way, as NumPy's does
        ops.push_back(op.op);
        results.push_back(b.apply(op.op, {in.begin(), in.begin() + op.arity}));
      }
      return results;
    });
    const Arrays found = load(graph)->run(inputs);
    const Arrays expected = evaluate_graph(graph, inputs);
    const double epsilon = dtype == complex64 ? 0x1p-23 : 0x1p-52;
    const double smallest = dtype == complex64 ? 0x1p-124 : 0x1p-1020;
    for (std::size_t op = 0; op < ops.size(); ++op) {
      int64_t compared = 0;
      for (int64_t i = 0; i < inputs[0].size(); ++i) {
        const std::complex<double> a = element(found[op], i);
        const std::complex<double> b = element(expected[op], i);
        if (!std::isfinite(b.real()) || !std::isfinite(b.imag())) continue;
        ++compared;
        const double size = std::max(std::abs(b.real()), std::abs(b.imag()));
        if (std::abs(a - b) <= (8 * epsilon * size) + smallest) continue;
        ADD_FAILURE() << info(ops[op]).name << " of " << info(dtype).name << element(inputs[0], i)
                      << " is " << a << ", expected " << b << ": off by "
                      << std::abs(a - b) / (epsilon * size) << " roundings";
        break;
      }
      EXPECT_GT(compared, inputs[0].size() / 2) << info(ops[op]).name;
    }
  }
}

TEST_P(Types, ComplexProductsAndPowers) {
  for (const DType dtype : {complex64, complex128}) {
    check(graph_on({Array(dtype, {9, 9}), Array(dtype, {9, 9})}, [](GraphBuilder& b,
                                                                    const Values& in) {
      const Value product = b.apply(Op::multiply, in);
      return Values{product, b.apply(Op::pow, in), b.apply(Op::exp2, {product}),
                    b.scan(Op::add, b.matmul(in[0], in[1]), 0),
                    b.scatter(in[0], in[1], {b.apply(Op::divide, b.iota(9), 2)}, 0, Op::multiply)};
    }));
  }
}

/// The others differ only in their schedules, which the table of cases covers.
std::vector<Configuration> one_for_each_backend() {
  std::vector<Configuration> chosen = all_configurations();
  std::erase_if(chosen, [](const Configuration& each) { return each.name != each.device; });
  return chosen;
}

INSTANTIATE_TEST_SUITE_P(, Types, testing::ValuesIn(one_for_each_backend()),
                         testing::PrintToStringParamName());

TEST(Complex, AChainIsOneGroup) {
  const Graph graph = graph_of(R"(
    %z = input() : complex64[n]  %w = input() : complex64[n]
    %a = asin(%z)  %b = divide(%a, %w)  %c = pow(%b, %z)  %d = abs(%c)  %e = imag(%z)
    %f = complex(%d, %e)  output %f)");
  EXPECT_EQ(outline(run_pipeline(graph)), "(asin divide pow abs imag complex)");
}

TEST(Complex, ConstantsListBothParts) {
  const Graph graph = graph_of(R"(
    %z = constant() {value = complex64[2] (1, 2, 3, -4)}
    %p = reduce(%z) {combine = "multiply", axes = [0]}  output %p)");
  EXPECT_THAT(print_graph(graph), HasSubstr("complex64[2] (1, 2, 3, -4)"));
  EXPECT_EQ(element(evaluate_graph(graph, {})[0], 0), std::complex<double>(11, 2));
}

TEST(Complex, WhatHasNoMeaningIsRefused) {
  const auto error = [](std::string_view type, std::string_view call) {
    return error_of([&] { graph_of(fmt::format("%x = input() : {}[2]  %y = {}", type, call)); });
  };
  EXPECT_THAT(error("complex64", "less(%x, %x)"), HasSubstr("a real operand, found complex64"));
  EXPECT_THAT(error("complex64", R"(reduce(%x) {combine = "maximum", axes = [0]})"),
              HasSubstr("cannot combine complex64 with maximum"));
  EXPECT_THAT(
      error("complex64",
            R"(iota() : i64[2]  %z = scatter(%x, %x, %y) {combine = "minimum", axis = [0]})"),
      HasSubstr("cannot combine complex64 with minimum"));
  EXPECT_THAT(error("complex_i8", "add(%x, %x)"), HasSubstr("found complex_i8"));
  EXPECT_THAT(error("f8e4m3", "exp(%x)"), HasSubstr("found f8e4m3"));
  EXPECT_THAT(error("f32", "imag(%x)"), HasSubstr("a complex operand, found f32"));
  EXPECT_THAT(error("f16", "complex(%x, %x)"), HasSubstr("no complex type has parts of f16"));
}

}  // namespace
}  // namespace turnout::test
