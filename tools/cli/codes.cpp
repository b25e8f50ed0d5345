#include "tools/cli/codes.h"

#include <cmath>
#include <random>

#include "ir/reference.h"

namespace turnout::tools {
namespace {

/// Between the two lie at most a zero point and the limits of the type.
std::optional<Value> rounding_behind(const Graph& graph, Value value, int depth = 4) {
  const Node& node = graph.node(value);
  if (node.op == Op::round) return value;
  if (depth == 0 || (node.op != Op::add && node.op != Op::minimum && node.op != Op::maximum))
    return std::nullopt;
  return rounding_behind(graph, node.inputs[0], depth - 1);
}

}  // namespace

std::map<Value, Value> find_codes(const Graph& graph) {
  std::map<Value, Value> codes;
  for (int32_t i = 0; i < std::ssize(graph.nodes()); ++i) {
    const Node& node = graph.nodes()[i];
    if (node.op != Op::cast || !is_integer(node.type().dtype) || byte_width(node.type().dtype) > 2)
      continue;
    if (const std::optional<Value> rounding = rounding_behind(graph, node.inputs[0]))
      codes.emplace(Value{i}, *rounding);
  }
  return codes;
}

double distance_to_code(double unrounded, double gap) {
  // The reference rounded a double. As a float it may be a tie, which went either way.
  const double own = gap > 0 ? std::ceil(unrounded - 0.5) : std::floor(unrounded + 0.5);
  return std::abs(own + gap - unrounded) - 0.5;
}

std::vector<Array> evaluate_dithered(const Graph& graph, std::span<const Array> inputs) {
  std::mt19937 generator(1);  // NOLINT(bugprone-random-generator-seed): a verdict must repeat
  std::uniform_real_distribution<double> noise(-0.5, 0.5);
  Observers observers;
  for (const auto& [code, rounding] : find_codes(graph)) {
    observers[graph.node(rounding).inputs[0]] = [&](Array steps) {
      for (int64_t i = 0, count = steps.size(); i < count; ++i) {
        // A number that is a code already, such as a ReLU's zero, is never in doubt.
        if (const double x = steps.real(i); x != std::nearbyint(x))
          steps.set_real(i, x + noise(generator));
      }
      return std::optional(steps);
    };
  }
  return evaluate_graph(graph, inputs, observers);
}

}  // namespace turnout::tools
