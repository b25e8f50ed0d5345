#include "tools/cli/divergence.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/progress.h"
#include "ir/reference.h"
#include "ir/views.h"

namespace turnout::tools {
namespace {

Difference difference(const Node& node, const Array& found_whole, const Array& expected_whole) {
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
    if (std::isfinite(y)) scale = std::max(scale, std::abs(y));
    if (is_exact ? found.integer(i) == expected.integer(i)
                 : x == y || (std::isnan(x) && std::isnan(y)))
      continue;
    const double gap = is_exact || std::isnan(x - y) ? INFINITY : std::abs(x - y);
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

}  // namespace

Comparison compare(const Graph& graph, std::span<const Array> inputs,
                   std::span<const Array> outputs, const RunGraph& run, double tolerance) {
  const Values values = user_values(graph);
  std::vector<Array> found = values.empty() ? std::vector<Array>() : run(exposing(graph, values));
  Comparison result{.nodes = std::ssize(values)};
  Progress progress("running the reference", result.nodes);
  Observers observers;
  for (std::size_t i = 0; i < values.size(); ++i) {
    observers[values[i]] = [&, i](const Array& expected) {
      const Difference own = difference(graph.node(view_base(graph, values[i])),
                                        std::exchange(found[i], {}), expected);
      if (!result.first_divergence && own.error > tolerance) result.first_divergence = own;
      if (!result.first_nan && own.nans > 0) result.first_nan = own;
      progress.advance();
    };
  }
  const std::vector<Array> expected = evaluate_graph(graph, inputs, observers);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const auto& [name, value] = graph.outputs()[i];
    result.outputs.emplace_back(difference(graph.node(value), outputs[i], expected[i])).name = name;
  }
  const auto wrong = std::ranges::find_if(
      result.outputs, [&](const Difference& output) { return output.error > tolerance; });
  if (!result.first_divergence && wrong != result.outputs.end())
    result.first_divergence = bisect(graph, inputs, values, run, tolerance).value_or(*wrong);
  return result;
}

double default_tolerance(const Graph& graph) {
  const std::map<DType, double> tolerances = {
      {DType::bf16, 5e-2}, {DType::f16, 1e-2}, {DType::f32, 1e-4}};
  double tolerance = 1e-10;
  for (const Node& node : graph.nodes()) {
    for (const TensorType& type : node.types) {
      if (const auto own = tolerances.find(part_type(type.dtype)); own != tolerances.end())
        tolerance = std::max(tolerance, own->second);
    }
  }
  return tolerance;
}

}  // namespace turnout::tools
