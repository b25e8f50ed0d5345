// The sum of (code - zero) * weight is that of code * weight, less the zero point times the sum of
// the weights. For that to hold at an image's edge, the padding has to be the zero point.
#include <algorithm>

#include "ir/constants.h"
#include "ir/rewrite.h"
#include "ir/views.h"
#include "passes/quantized/quantized.h"

namespace turnout {
namespace {

/// Unsigned codes less one number.
struct Centred {
  Value codes;
  int64_t zero = 0;
  Value computed_zero;  // as u8, where it is not known

  bool has_zero() const { return zero != 0 || computed_zero != Value{}; }
  bool is_valid() const { return zero >= 0 && zero <= 255; }

  Value padded(GraphBuilder& b, const Shape& before, const Shape& after) const {
    const Array known = Array::of_integers(DType::u8, {}, {zero});
    if (computed_zero == Value{}) return b.pad(codes, before, after, known);
    const Value shifted = b.apply(Op::subtract, {codes, computed_zero});  // which wraps around
    return b.apply(Op::add, {b.pad(shifted, before, after, known), computed_zero});
  }
};

std::optional<Centred> as_centred(GraphBuilder& b, Value value) {
  Node node = b.graph().node(value);
  if (node.op == Op::cast && b.dtype(node.inputs[0]) == DType::u8) return Centred{node.inputs[0]};
  if (!is_view(node.op) && node.op != Op::pad && node.op != Op::subtract) return std::nullopt;
  std::optional<Centred> inner = as_centred(b, node.inputs[0]);
  if (!inner) return std::nullopt;
  if (is_view(node.op)) {
    node.inputs = {inner->codes};
    node.types[0].dtype = DType::u8;
    inner->codes = b.graph().add(std::move(node));
  } else if (node.op == Op::pad) {
    const auto& [before, after, filler] = node.as<op::Pad>();
    if (filler.integer(0) != 0 || !inner->is_valid()) return std::nullopt;
    inner->codes = inner->padded(b, before, after);
  } else if (const std::optional<Array> number = splat(b.graph(), node.inputs[1])) {
    if (inner->computed_zero != Value{}) return std::nullopt;
    inner->zero += number->integer(0);
  } else {
    const Node zero = b.graph().node(view_base(b.graph(), node.inputs[1]));
    if (inner->has_zero() || zero.op != Op::cast || b.dtype(zero.inputs[0]) != DType::u8 ||
        element_count(zero.type().shape) != 1)
      return std::nullopt;
    inner->computed_zero = b.reshape(zero.inputs[0], {});
  }
  return inner;
}

/// For each output. The reference interpreter would take seconds for a model's weights.
Value sums_of_weights(GraphBuilder& b, const Node& node) {
  if (node.op == Op::matmul &&
      (!is_constant(b.graph(), node.inputs[1]) || b.rank(node.inputs[1]) != 2))
    return b.reduce(Op::add, b.cast(node.inputs[1], DType::i32), {-2});
  const Array weights = constant_array(b.graph(), node.inputs[1]);
  const int64_t columns = weights.extents().back();
  const int64_t groups = node.op == Op::conv ? weights.extents().front() : 1;
  const int64_t rows = weights.size() / (groups * columns);
  std::vector<int64_t> sums(groups * columns);
  const auto* next = reinterpret_cast<const int8_t*>(weights.bytes().data());
  for (int64_t row = 0; row < groups * rows; ++row) {
    for (int64_t& sum : std::span(sums).subspan(row / rows * columns, columns)) sum += *next++;
  }
  return b.constant(Array::of_integers(DType::i32, {groups * columns}, sums));
}

std::optional<Value> convolve(GraphBuilder& b, const Node& node, const Centred& x) {
  Sliding sliding = node.sliding();
  const Value weights = node.inputs[1];
  const Shape none(sliding.before.size(), 0);
  const bool pads = sliding.before != none || sliding.after != none;
  const bool is_thin =
      b.shape(weights).front() == 1 && provably_at_most(b.shape(x.codes).back(), 8);
  // A padded copy would take as long as this convolution.
  if (pads && x.has_zero() && is_depthwise(b.shape(weights))) return std::nullopt;
  // Without guards, a kernel takes a whole row of the window as one run.
  if (!pads || !(x.has_zero() || is_thin)) return b.integer_conv(x.codes, weights, sliding);
  const auto on_all_axes = [&](Shape& sizes) {
    Shape all = std::exchange(sizes, none);
    all.insert(all.begin(), 0);
    all.emplace_back(0);
    return all;
  };
  const Value padded = x.padded(b, on_all_axes(sliding.before), on_all_axes(sliding.after));
  return b.integer_conv(padded, weights, sliding);
}

std::optional<Value> in_bytes(GraphBuilder& b, const Node& node) {
  const Shape right = b.shape(node.inputs[1]);
  const std::optional<Centred> x = as_centred(b, node.inputs[0]);
  if (!x || !x->is_valid() || element_count(right) == 0 ||
      (node.op == Op::conv && !is_constant(b.graph(), node.inputs[1])))
    return std::nullopt;
  const std::optional<Value> sums =
      node.op == Op::conv ? convolve(b, node, *x) : b.integer_matmul(x->codes, node.inputs[1]);
  if (!sums || !x->has_zero()) return sums;
  const Value zero = x->zero != 0 ? b.scalar(DType::i32, static_cast<double>(x->zero))
                                  : b.cast(x->computed_zero, DType::i32);
  return b.apply(Op::subtract, {*sums, b.apply(Op::multiply, {sums_of_weights(b, node), zero})});
}

}  // namespace

Graph multiply_bytes(const Graph& graph) {
  return rewrite(graph, [](GraphBuilder& b, const Node& node, int) -> std::optional<Values> {
    if (!is_integer_product(b.graph(), node) || b.dtype(node.inputs[0]) != DType::i16)
      return std::nullopt;
    const std::optional<Value> sums = in_bytes(b, node);
    return sums ? std::optional(Values{*sums}) : std::nullopt;
  });
}

}  // namespace turnout
