#include "passes/transforms/transforms.h"

#include <cmath>
#include <numeric>
#include <random>

#include "ir/control.h"
#include "ir/reference.h"
#include "ir/rewrite.h"
#include "tests/kernels/cases.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

using Arrays = std::vector<Array>;
using testing::HasSubstr;

SymbolValues small_sizes() { return {{"n", 3}, {"m", 5}, {"k", 4}, {"batch", 2}}; }

/// With every float in f64, which finite differences need.
Graph widened(const Graph& graph) {
  return rewrite(graph, [](GraphBuilder& b, Node node, int) {
    if (is_float(node.type().dtype) || is_quantized(node.type().dtype))
      node.types[0].dtype = DType::f64;
    Array* array = node.op == Op::constant ? &node.as<op::Constant>().value : nullptr;
    if (node.op == Op::pad) array = &node.as<op::Pad>().value;
    if (array && is_float(compute_type(array->dtype()))) {
      Array wide(DType::f64, array->extents());
      for (int64_t i = 0, count = wide.size(); i < count; ++i) wide.set_real(i, array->real(i));
      *array = wide;
    }
    return std::optional(add_node(b.graph(), with_subgraphs(node, widened)));
  });
}

std::vector<int> float_inputs(const Graph& graph) {
  std::vector<int> positions;
  for (int i = 0; i < std::ssize(graph.inputs()); ++i) {
    if (is_float(graph.type(graph.inputs()[i]).dtype)) positions.push_back(i);
  }
  return positions;
}

Array mapped(const Array& array, const std::function<double(int64_t)>& element) {
  Array result(array.dtype(), array.extents());
  for (int64_t i = 0, count = array.size(); i < count; ++i) result.set_real(i, element(i));
  return result;
}

double inner_product(const Array& a, const Array& b) {
  double sum = 0;
  for (int64_t i = 0, count = a.size(); i < count; ++i) sum += a.real(i) * b.real(i);
  return sum;
}

/// Checks `jvp` against finite differences and `vjp` against `jvp`, at `inputs`. Returns how many
/// elements of the output could be compared.
int64_t check_derivatives(const Graph& function, const Arrays& inputs) {
  const std::vector<int> wrt = float_inputs(function);
  const Graph forward = jvp(function, wrt);
  Arrays with_tangents = random_inputs(forward, small_sizes());
  std::ranges::copy(inputs, with_tangents.begin());
  const auto tangent = [&](std::size_t i) { return with_tangents[inputs.size() + i]; };
  const Array found = evaluate_graph(forward, with_tangents).back();

  constexpr double step = 1e-7;
  const auto moved = [&](double by) {
    Arrays arrays = inputs;
    for (std::size_t i = 0; i < wrt.size(); ++i) {
      const Array direction = tangent(i);
      arrays[wrt[i]] = mapped(
          direction, [&](int64_t j) { return inputs[wrt[i]].real(j) + (by * direction.real(j)); });
    }
    return evaluate_graph(function, arrays)[0];
  };
  const Array above = moved(step);
  const Array below = moved(-step);
  int64_t compared = 0;
  for (int64_t i = 0, count = found.size(); i < count; ++i) {
    const double slope = (above.real(i) - below.real(i)) / (2 * step);
    if (!std::isfinite(slope)) continue;
    EXPECT_NEAR(found.real(i), slope,
                (1e-5 * (1 + std::abs(slope))) + (1e-7 * std::abs(above.real(i))))
        << "element " << i;
    ++compared;
  }
  if (compared < found.size()) return compared;

  const Graph backward = vjp(function, wrt);
  Arrays with_cotangent = random_inputs(backward, small_sizes());
  std::ranges::copy(inputs, with_cotangent.begin());
  const Arrays gradients = evaluate_graph(backward, with_cotangent);
  double pulled = 0;
  for (std::size_t i = 0; i < wrt.size(); ++i)
    pulled += inner_product(gradients[1 + i], tangent(i));
  const double pushed = inner_product(with_cotangent.back(), found);
  EXPECT_NEAR(pulled, pushed, 1e-9 * (1 + std::abs(pushed)));
  return compared;
}

Graph only_output(const Graph& graph, std::size_t position) {
  Graph result;
  Values inputs;
  for (const auto& [name, type] : graph.input_ports())
    inputs.push_back(GraphBuilder(result).input(name, type));
  result.add_output("y", inline_graph(result, graph, inputs)[position]);
  return result;
}

/// The cases with a float result, other than the copies of one case for further types or options.
std::vector<Case> differentiable_cases() {
  std::vector<Case> cases;
  std::ranges::copy_if(all_cases(), std::back_inserter(cases), [](const Case& tested) {
    const Graph graph = tested.symbolic_graph();
    return float_inputs(graph).size() > 3 && !tested.name.ends_with("16") &&
           !tested.name.ends_with("f64") &&
           // That one selects NaN away, and 0 * NaN flows back.
           tested.name != "attention_spelled_safe" &&
           // No result of that one is finite, so it has no differences.
           tested.name != "attention_to_an_infinite_value" &&
           (!tested.name.starts_with("blocks") || tested.name.ends_with("q4_k")) &&
           (!tested.name.starts_with("attention_gradients") || tested.name.ends_with("window"));
  });
  return cases;
}

TEST(Derivatives, MatchFiniteDifferencesForEveryCase) {
  for (const Case& tested : differentiable_cases()) {
    const Graph whole = widened(tested.symbolic_graph());
    for (std::size_t position = 0; position < whole.outputs().size(); ++position) {
      const Value output = whole.outputs()[position].value;
      if (!is_float(whole.type(output).dtype)) continue;
      SCOPED_TRACE(fmt::format("{}, output {} ({})", tested.name, position,
                               info(whole.node(output).op).name));
      const Graph function = only_output(whole, position);
      Arrays inputs = random_inputs(function, small_sizes());
      int64_t compared = check_derivatives(function, inputs);
      // Some functions are only defined between 0 and 1, and some only above 1.
      for (const double lowest : {0.0, 1.0}) {
        if (!tested.name.starts_with("scalars")) break;
        for (const int i : float_inputs(function)) {
          inputs[i] = mapped(inputs[i], [&](int64_t j) {
            return lowest + (0.4 * (1.2 + std::sin(inputs[i].real(j) * 9)));
          });
        }
        compared += check_derivatives(function, inputs);
      }
      EXPECT_GT(compared, 0);
    }
  }
}

TEST(Derivatives, ProductsWithZerosAndSizesThatBroadcastAtRunTime) {
  const Arrays with_zeros = {
      Array::of_reals(DType::f64, {3, 4}, {2, 0, 3, 4, 0, 5, 0, 6, 1, 2, 3, 0})};
  for (const std::string_view op : {"reduce(%x) {axes = [1],", "scan(%x) {axis = [1],"}) {
    const std::string text =
        fmt::format(R"(%x = input() : f64[3, 4]  %y = {} combine = "multiply"}}  output %y)", op);
    EXPECT_GT(check_derivatives(graph_of(text), with_zeros), 0);
  }
  const Graph stretched = graph_of(
      "%x = input() : f64[n]  %like = input() : i8[m]  %y = broadcast(%x) : f64[m]  output %y");
  for (const int64_t n : {1, 3}) {
    const Arrays inputs = random_inputs(vjp(stretched, {0}), {{"n", n}, {"m", 3}});
    const Array gradient = evaluate_graph(vjp(stretched, {0}), inputs).back();
    const Array& given = inputs.back();
    EXPECT_EQ(gradient, n == 3 ? given
                               : Array::of_reals(DType::f64, {1},
                                                 {given.real(0) + given.real(1) + given.real(2)}));
  }
}

TEST(Derivatives, ComposeIntoAHessian) {
  // f = sum(x^3) + sum(x)^2 has the Hessian diag(6x) + 2.
  const Graph f = graph_of(R"(
    %x = input() : f64[3]   %square = multiply(%x, %x)   %cube = multiply(%square, %x)
    %cubes = reduce(%cube) {combine = "add", axes = [0]}   %sum = reduce(%x) {combine = "add", axes = [0]}
    %squared = multiply(%sum, %sum)   %y = add(%cubes, %squared)   output %y)");
  const Graph hessian = vmap(jvp(grad(f, {0}), {0}), {1}, 3);
  const Arrays inputs = {Array::of_reals(DType::f64, {3}, {1, 2, 3}),
                         Array::of_reals(DType::f64, {3, 3}, {1, 0, 0, 0, 1, 0, 0, 0, 1})};
  EXPECT_EQ(evaluate_graph(hessian, inputs).back(),
            Array::of_reals(DType::f64, {3, 3}, {8, 2, 2, 2, 14, 2, 2, 2, 20}));
}

TEST(Derivatives, BadRequestsAreNamed) {
  const Graph f = graph_of("%x = input() : f32[3]  %i = input() : i32[]  %y = exp(%x)  output %y");
  EXPECT_THAT(error_of([&] { grad(f, {0}); }), HasSubstr("one float, found f32[3]"));
  EXPECT_THAT(error_of([&] { jvp(f, {1}); }), HasSubstr("input 'i', which is i32"));
  EXPECT_THAT(error_of([&] { vjp(f, {2}); }), HasSubstr("input 2"));
}

Array member(const Array& batch, int64_t i) {
  const std::size_t bytes = batch.bytes().size() / batch.extents()[0];
  return {batch.dtype(),
          {batch.extents().begin() + 1, batch.extents().end()},
          batch.bytes().slice(i * bytes, bytes)};
}

TEST(Vmap, EqualsALoopForEveryCaseAndOperand) {
  for (const Case& tested : all_cases()) {
    const Graph function = tested.symbolic_graph();
    std::vector<int> all(function.inputs().size());
    std::iota(all.begin(), all.end(), 0);
    for (const std::vector<int>& positions :
         {all, {all.back()}, {all[std::min<std::size_t>(3, all.size() - 1)]}}) {
      SCOPED_TRACE(fmt::format("{}, mapped over {}", tested.name, fmt::join(positions, " ")));
      const Graph batched = vmap(function, positions, Size(Symbol{"batch"}));
      const Arrays inputs = random_inputs(batched, small_sizes());
      const Arrays outputs = evaluate_graph(batched, inputs);
      for (const int64_t i : {0, 1}) {
        Arrays own = inputs;
        for (const int position : positions) own[position] = member(inputs[position], i);
        Arrays found;
        for (const Array& output : outputs) found.push_back(member(output, i));
        expect_all_close(found, evaluate_graph(function, own));
      }
    }
  }
}

using BackwardGraphs = OnEachDevice;

TEST_P(BackwardGraphs, MatchTheReference) {
  for (const Case& tested : differentiable_cases()) {
    if (tested.name.starts_with("scalars"))
      continue;  // their derivatives are scalar operations too
    SCOPED_TRACE(tested.name);
    const Graph function = tested.symbolic_graph();
    check(vjp(function, float_inputs(function)), {small_sizes(), {{"n", 0}, {"m", 17}, {"k", 2}}});
  }
}

INSTANTIATE_TEST_SUITE_P(, BackwardGraphs, testing::ValuesIn(all_configurations()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace turnout::test
