// Exporters spell attention as two products around a softmax, which store every logit.
#include <cmath>

#include "ir/attention.h"
#include "ir/constants.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

namespace turnout {
namespace {

using enum Op;

/// The parts of softmax(query @ turned key * scale + biases) @ value.
struct Spelling {
  Value product;  // of the queries and the keys
  Shape logits;
  Values biases;  // such as one for the positions, and a mask
  double scale = 1;
  bool zeroes_nans = false;  // among the weights
};

class Reader {
 public:
  /// Without `uses`, it takes every value to be private.
  Reader(const Graph& graph, std::vector<int> uses) : graph_(graph), uses_(std::move(uses)) {}

  /// Anything between the two products must have no other user.
  std::optional<Spelling> read(Value weights) const {
    Spelling found;
    weights = before_reshape(weights);
    if (is_private(weights, select)) {
      const Values& in = inputs(weights);
      if (number(in[1]) != 0 || !is_private(in[0], logical_not) ||
          !is_private(inputs(in[0])[0], equal) || inputs(inputs(in[0])[0]) != Values{in[2], in[2]})
        return std::nullopt;
      found.zeroes_nans = true;
      weights = in[2];
    }
    if (!is_private(weights, softmax, found.zeroes_nans ? 3 : 1) ||
        graph_.node(weights).axes() != Extents{graph_.type(weights).rank() - 1})
      return std::nullopt;
    found.logits = graph_.type(weights).shape;
    return biased_product(before_idle_mask(inputs(weights)[0]), found);
  }

  /// Whether `x` is a private view with the last two axes exchanged.
  bool is_turned(Value x) const {
    if (!is_private(x, permute) || graph_.type(x).rank() < 2) return false;
    Extents axes = graph_.node(x).axes();
    std::swap(axes.back(), axes.end()[-2]);
    return std::ranges::is_sorted(axes);
  }

 private:
  std::optional<Spelling> biased_product(Value x, Spelling found) const {
    constexpr std::size_t most_biases = 2;
    Value sum = x;
    if (regroups_matrices(sum)) sum = inputs(sum)[0];
    if (!is_private(sum, add) || found.biases.size() == most_biases)
      return scaled_product(before_reshape(x), found);
    found.biases.emplace_back();
    for (const int which : {0, 1}) {
      found.biases.back() = inputs(sum)[1 - which];
      if (const auto whole = biased_product(inputs(sum)[which], found)) return whole;
    }
    return std::nullopt;
  }

  const Values& inputs(Value value) const { return graph_.node(value).inputs; }

  bool is_private(Value value, Op op, int uses = 1) const {
    return graph_.node(value).op == op && (uses_.empty() || uses_[value.node] == uses);
  }

  /// Products often take samples and heads as one axis, and the softmax as two.
  bool regroups_matrices(Value x) const {
    if (!is_private(x, reshape)) return false;
    const Shape& to = graph_.type(x).shape;
    const Shape& from = graph_.type(inputs(x)[0]).shape;
    return to.size() > 2 && from.size() > 2 && std::equal(to.end() - 2, to.end(), from.end() - 2);
  }

  Value before_reshape(Value x) const {
    return regroups_matrices(x) && graph_.type(x).rank() <= 4 ? inputs(x)[0] : x;
  }

  /// A model that is given no mask may still fill in where one of ones is zero.
  Value before_idle_mask(Value x) const {
    if (!is_private(x, select) || std::isnan(number(inputs(x)[0]))) return x;
    return inputs(x)[number(inputs(x)[0]) != 0 ? 1 : 2];
  }

  double number(Value value) const {
    const std::optional<Array> element = splat(graph_, value);
    return element ? element->real(0) : NAN;
  }

  std::optional<Spelling> scaled_product(Value x, Spelling found) const {
    // A half type meets a number in f32.
    const bool is_widened = is_private(x, cast) && defers_rounding(graph_.node(x));
    if (is_widened) x = inputs(x)[0];
    if (const bool divides = is_private(x, divide); divides || is_private(x, multiply)) {
      const int which = divides || std::isnan(number(inputs(x)[0])) ? 1 : 0;
      const double factor = number(inputs(x)[which]);
      found.scale = divides ? 1 / factor : factor;
      x = inputs(x)[1 - which];
    }
    if (is_widened) {
      if (!is_private(x, cast) || !is_half(graph_.type(inputs(x)[0]).dtype)) return std::nullopt;
      x = inputs(x)[0];
    }
    x = before_reshape(x);
    found.product = x;
    if (!is_private(x, matmul) || !std::isnormal(static_cast<float>(found.scale)))
      return std::nullopt;
    return found;
  }

  const Graph& graph_;
  std::vector<int> uses_;
};

bool suits_tiles(const Graph& graph, const Node& scoring, Value value) {
  const TensorType& logits = scoring.type();
  const auto is_head = [&](Value operand) {
    return graph.type(operand).dtype == logits.dtype && graph.type(operand).rank() == logits.rank();
  };
  const auto is_width = [](const Size& size) {
    return size.is_constant() && size != 0 && size.value() <= Attention::widest_tile;
  };
  return is_float(logits.dtype) && logits.dtype != DType::f64 && is_head(scoring.inputs[1]) &&
         is_head(value) && is_width(graph.type(scoring.inputs[0]).shape.back()) &&
         is_width(graph.type(value).shape.back());
}

Value joint_bias(GraphBuilder& b, const Spelling& spelling) {
  const auto as_logits = [&](Value x) { return b.reshape(x, spelling.logits); };
  const Value first = as_logits(spelling.biases[0]);
  return spelling.biases.size() == 1 ? first : b.apply(add, {first, as_logits(spelling.biases[1])});
}

/// `operands` are the query, the turned key and the value.
Value attend(GraphBuilder& b, const Spelling& spelling, const Values& operands,
             const Shape& result) {
  const auto by_head = [&](Value x) {
    Shape shape = spelling.logits;
    std::ranges::copy(std::span<const Size>(b.graph().type(x).shape).last(2), shape.end() - 2);
    for (; shape.size() > 4; shape.erase(shape.begin())) shape[1] *= shape[0];
    shape.insert(shape.begin(), 4 - shape.size(), 1);
    return b.reshape(x, shape);
  };
  const Value query = by_head(operands[0]);
  const Value value = by_head(operands[2]);
  Shape logits = b.shape(query);
  logits[3] = b.shape(value)[2];
  Value y = b.add(
      attention,
      {b.move_axis(query, 1, 2), b.move_axis(by_head(operands[1]), 3, 1), b.move_axis(value, 1, 2),
       operands.size() > 3 ? by_head(operands[3]) : b.full({DType::boolean, logits}, 1),
       b.full({DType::f32, {logits[0], logits[1]}}, 0), b.full({DType::i64, {logits[0]}}, 0),
       b.broadcast_to(b.sizes({logits[3]}, {}), {logits[0]})},
      op::Attention{.scale = spelling.scale, .strict = !spelling.zeroes_nans});
  if (spelling.zeroes_nans) {
    // Weights of 0 give 0, unless a value is not finite. Only then is a NaN not the weights' own.
    const Value unweighted = b.reduce(add, b.apply(multiply, b.move_axis(value, 1, 2), 0), {1});
    y = b.apply(select, {b.apply(equal, {y, y}), y, unweighted});
  }
  return b.reshape(b.move_axis(y, 2, 1), result);
}

/// A network with its channels first multiplies the turned values by the turned weights.
std::optional<Values> recognised(GraphBuilder& b, const Node& mixing, bool is_turned) {
  const auto turned = [&](Value x) { return is_turned ? b.move_axis(x, -1, -2) : x; };
  const Value weights = is_turned ? b.graph().node(mixing.inputs[1]).inputs[0] : mixing.inputs[0];
  const std::optional<Spelling> spelling = Reader(b.graph(), {}).read(weights);
  if (!spelling || b.rank(mixing.inputs[0]) != b.rank(mixing.inputs[1])) return std::nullopt;
  const Value value = turned(mixing.inputs[is_turned ? 0 : 1]);
  const Node& scoring = b.graph().node(spelling->product);
  if (!suits_tiles(b.graph(), scoring, value)) return std::nullopt;
  Values operands = scoring.inputs;
  operands.push_back(value);
  if (!spelling->biases.empty()) operands.push_back(joint_bias(b, *spelling));
  Shape result = b.shape(weights);
  result.back() = b.shape(value).back();
  return Values{turned(attend(b, *spelling, operands, result))};
}

}  // namespace

Graph recognise_attention(const Graph& graph) {
  const Reader reader(graph, graph.use_counts());
  const auto rule = [&](GraphBuilder& b, const Node& node, int position) -> std::optional<Values> {
    if (node.op != matmul) return std::nullopt;
    // Only the old graph knows how often each value is used.
    const Values& old = graph.nodes()[position].inputs;
    if (reader.read(old[0])) return recognised(b, node, false);
    if (reader.is_turned(old[1]) && reader.read(graph.node(old[1]).inputs[0]))
      return recognised(b, node, true);
    return std::nullopt;
  };
  return rewrite(graph, rule);
}

}  // namespace turnout
