#include "tools/cli/divergence.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/options.h"
#include "base/progress.h"
#include "ir/reference.h"
#include "ir/views.h"
#include "tools/cli/codes.h"

namespace turnout::tools {
namespace {

/// For codes, `unrounded` has the reference's floats.
Difference difference(const Node& node, const Array& found_whole, const Array& expected_whole,
                      const std::optional<Array>& unrounded = {}) {
  Difference result{node.name, std::string(info(node.op).name), to_string(expected_whole.type())};
  if (found_whole.extents() != expected_whole.extents()) {
    result.error = INFINITY;
    result.type = fmt::format("{} for {}", to_string(found_whole.type()), result.type);
    return result;
  }
  const Array found = found_whole.parts();
  const Array expected = expected_whole.parts();
  const bool is_exact = is_integer(found.dtype()) || found.dtype() == DType::boolean;
  double scale = 0;
  int64_t worst = 0;
  const int64_t count = found.size();
  for (int64_t i = 0; i < count; ++i) {
    const double x = found.real(i);
    const double y = expected.real(i);
    result.nans += std::isnan(x) ? 1 : 0;
    result.expected_nans += std::isnan(y) ? 1 : 0;
    if (const double size = unrounded ? unrounded->real(i) : y; std::isfinite(size))
      scale = std::max(scale, std::abs(size));
    if (is_exact ? found.integer(i) == expected.integer(i)
                 : x == y || (std::isnan(x) && std::isnan(y)))
      continue;
    double gap = is_exact || std::isnan(x - y) ? INFINITY : std::abs(x - y);
    if (unrounded && std::isfinite(unrounded->real(i)))
      gap = distance_to_code(unrounded->real(i), x - y);
    if (gap <= result.error) continue;
    result.error = gap;
    worst = i;
  }
  if (count == 0) return result;
  if (scale > 0) result.error /= scale;
  result.index = evaluate(unravel(worst, to_shape(found.extents())));
  result.found = found.real(worst);
  result.expected = expected.real(worst);
  return result;
}

/// The last thing that each of the user's nodes computes. The steps within one are ours, and a
/// fully masked row or an unused lane may rightly be anything there.
Values user_values(const Graph& graph) {
  const std::span<const Node> nodes = graph.nodes();
  std::vector<bool> is_result(nodes.size());
  for (const Node& user : nodes) {
    for (const Value input : user.inputs) {
      if (user.name.empty() || graph.node(input).name != user.name) is_result[input.node] = true;
    }
  }
  for (const Output& output : graph.outputs()) is_result[output.value.node] = true;
  Values values;
  for (int32_t i = 0; i < std::ssize(nodes); ++i) {
    const Node& base = graph.node(view_base(graph, {i}));
    if (!is_result[i] || base.inputs.empty() || base.op == Op::bind || base.name != nodes[i].name)
      continue;
    for (int32_t result = 0; result < std::ssize(nodes[i].types); ++result)
      values.push_back({i, result});
  }
  return values;
}

/// `graph` with `values` for its outputs.
Graph exposing(const Graph& graph, std::span<const Value> values) {
  Graph exposed;
  for (Node node : graph.nodes()) {
    if (node.op == Op::input) node.attributes = op::Input{};
    exposed.add(std::move(node));
  }
  for (const Requirement& requirement : graph.requirements()) exposed.require(requirement);
  for (const Value value : values)
    exposed.add_output(std::to_string(exposed.outputs().size()), value);
  return exposed;
}

/// Storing every value keeps apart what the passes would fuse or rewrite, which may hide a fault of
/// theirs. Ending the graph at one value after another does not.
std::optional<Difference> bisect(const Graph& graph, std::span<const Array> inputs,
                                 const Values& values, const RunGraph& run, double tolerance) {
  std::optional<Difference> first;
  for (std::size_t low = 0, high = values.size(); low < high;) {
    const std::size_t middle = (low + high) / 2;
    const Graph part = exposing(graph, {&values[middle], 1});
    Difference found = difference(graph.node(view_base(graph, values[middle])), run(part)[0],
                                  evaluate_graph(part, inputs)[0]);
    if (found.error > tolerance) {
      first = std::move(found);
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return first;
}

/// Runs the graph with `values` kept, and compares each. The reference goes on from the run's own
/// codes, so a tie that the two round differently spoils nothing after it. Returns its outputs.
std::vector<Array> compare_values(const Graph& graph, std::span<const Array> inputs,
                                  const Values& values, const RunGraph& run, double tolerance,
                                  Comparison& result) {
  std::vector<Array> found = values.empty() ? std::vector<Array>() : run(exposing(graph, values));
  Progress progress("running the reference", std::ssize(values));
  const std::map<Value, Value> codes = find_codes(graph);
  std::map<Value, std::optional<Array>> unrounded;
  Observers observers;
  for (std::size_t i = 0; i < values.size(); ++i) {
    observers[values[i]] = [&, i](const Array& expected) -> std::optional<Array> {
      const Array own = std::exchange(found[i], {});
      const auto code = codes.find(values[i]);
      const bool is_code = code != codes.end() && own.extents() == expected.extents();
      const Difference seen =
          difference(graph.node(view_base(graph, values[i])), own, expected,
                     is_code ? unrounded[graph.node(code->second).inputs[0]] : std::nullopt);
      if (!result.first_divergence && seen.error > tolerance) result.first_divergence = seen;
      if (!result.first_nan && seen.nans > 0) result.first_nan = seen;
      progress.advance();
      return is_code ? std::optional(own) : std::nullopt;
    };
  }
  for (const auto& [code, rounding] : codes) {
    const Value steps = graph.node(rounding).inputs[0];
    observers[steps] = [&, steps, other = observers[steps]](const Array& expected) {
      unrounded[steps] = expected;
      return other ? other(expected) : std::nullopt;
    };
  }
  return evaluate_graph(graph, inputs, observers);
}

/// An output that is a code, or made of codes, may be off by a step without being wrong.
Difference output_difference(const Graph& graph, std::size_t i, const Array& found,
                             const Array& expected, bool is_quantized) {
  const auto& [name, value] = graph.outputs()[i];
  const auto as_numbers = [&](const Array& x) {
    if (!is_quantized || !is_integer(x.dtype())) return x;
    Array numbers(DType::f64, x.extents());
    for (int64_t j = 0, count = x.size(); j < count; ++j) numbers.set_real(j, x.real(j));
    return numbers;
  };
  Difference result = difference(graph.node(value), as_numbers(found), as_numbers(expected));
  result.name = name;
  if (found.extents() == expected.extents()) result.type = to_string(expected.type());
  return result;
}

}  // namespace

Difference difference(const Array& found, const Array& expected) {
  Difference result = difference(Node{Op::input}, found, expected);
  result.op = "output";
  return result;
}

Comparison compare(const Graph& graph, std::span<const Array> inputs,
                   std::span<const Array> outputs, const RunGraph& run, double tolerance) {
  Values codes;
  for (const auto& [code, rounding] : find_codes(graph)) codes.push_back(code);
  const bool is_quantized = !codes.empty();
  Values values;
  std::ranges::set_union(user_values(graph), codes, std::back_inserter(values));
  Comparison result{.nodes = std::ssize(values)};
  const std::vector<Array> expected = compare_values(graph, inputs, values, run, tolerance, result);
  for (std::size_t i = 0; i < expected.size(); ++i)
    result.outputs.push_back(output_difference(graph, i, outputs[i], expected[i], is_quantized));
  const auto is_wrong = [&](const Difference& output) { return output.error > tolerance; };
  const auto wrong = std::ranges::find_if(result.outputs, is_wrong);
  if (result.first_divergence || wrong == result.outputs.end()) return result;
  if (!is_quantized) {
    result.first_divergence = bisect(graph, inputs, values, run, tolerance).value_or(*wrong);
    return result;
  }
  // With only the codes kept, what lies between them is fused as in the whole model. That model
  // takes its own way at ties, so its outputs may differ as much as other ways do.
  compare_values(graph, inputs, codes, run, tolerance, result);
  constexpr double margin = 4;
  const std::vector<Array> dithered = evaluate_dithered(graph, inputs);
  for (std::size_t i = 0; i < expected.size() && !result.first_divergence; ++i) {
    const double noise = output_difference(graph, i, dithered[i], expected[i], true).error;
    const double allowed = std::isfinite(noise) ? margin * noise : 0;
    result.rounding_noise = std::max(result.rounding_noise, allowed);
    if (result.outputs[i].error > tolerance + allowed) result.first_divergence = result.outputs[i];
  }
  return result;
}

double default_tolerance(const Graph& graph) {
  const std::map<DType, double> tolerances = {
      {DType::bf16, 5e-2}, {DType::f16, 1e-2}, {DType::f32, 1e-4}};
  double tolerance = 1e-10;
  for (const Node& node : graph.nodes()) {
    // A product that may round its left operand to 8 bits is as rough as bf16.
    if (node.op == Op::matmul && node.as<op::Matmul>().max_ulps > accurate_ulps)
      tolerance = std::max(tolerance, tolerances.at(DType::bf16));
    for (const TensorType& type : node.types) {
      if (const auto own = tolerances.find(part_type(type.dtype)); own != tolerances.end())
        tolerance = std::max(tolerance, own->second);
    }
  }
  return tolerance;
}

}  // namespace turnout::tools
