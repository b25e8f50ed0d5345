// A convolution of an image whose pixels are each repeated multiplies one pixel by several weights.
// With those weights added up it is a transposed convolution of the small image. That stores no
// large one, and for a window of 3 by 3 and a factor of 2 it takes 4 products of 9.
#include "ir/constants.h"
#include "ir/rewrite.h"
#include "ir/views.h"
#include "passes/passes.h"
#include "passes/transforms/transposed_convolution.h"

namespace turnout {
namespace {

struct Upsampling {
  Value image;
  Extents factors;  // for each axis of its space
};

/// How often `index` repeats each of `length` positions in turn along `axis`, or else 0.
int64_t repeats_of(const Graph& graph, Value index, int64_t axis, const Size& length) {
  const Shape& shape = graph.type(index).shape;
  if (!is_constant(graph, index) || !length.is_constant() || length == 0) return 0;
  const int64_t count = shape[axis].value();
  const int64_t factor = count / length.value();
  if (factor * length.value() != count || factor == 0) return 0;
  const int64_t stride = dense_strides(shape)[axis].value();
  const Array positions = constant_array(graph, index);
  for (int64_t i = 0; i < positions.size(); ++i) {
    if (positions.integer(i) != i / stride % count / factor) return 0;
  }
  return factor;
}

/// Follows the gathers that only repeat pixels, back from `x`.
Upsampling upsampling_of(const Graph& graph, Value x) {
  const int64_t axes = graph.type(x).rank() - 2;
  Upsampling found{x, Extents(axes, 1)};
  while (graph.node(found.image).op == Op::gather) {
    const Node& node = graph.node(found.image);
    const int64_t count = std::ssize(node.inputs) - 1;
    if (node.axis() < 1 || node.axis() + count > 1 + axes ||
        graph.type(node.inputs[1]).rank() != count)
      break;
    Extents factors = found.factors;
    for (int64_t i = 0; i < count; ++i) {
      factors[node.axis() - 1 + i] *= repeats_of(graph, node.inputs[1 + i], i,
                                                 graph.type(node.inputs[0]).shape[node.axis() + i]);
    }
    if (std::ranges::count(factors, 0) != 0) break;
    found = {node.inputs[0], factors};
  }
  return found;
}

/// `weights` flipped along `axis`, with each added to `factor` places in a row.
template <typename T>
Array smeared(const Array& weights, int64_t axis, int64_t factor) {
  Extents extents = weights.extents();
  const int64_t taps = std::exchange(extents[axis], extents[axis] + factor - 1);
  int64_t run = 1;
  for (const int64_t extent : std::span(extents).subspan(axis + 1)) run *= extent;
  const Array result(weights.dtype(), extents);
  const auto* from = reinterpret_cast<const T*>(weights.bytes().data());
  auto* to = reinterpret_cast<T*>(result.bytes().data());
  std::fill_n(to, result.size(), T{0});
  for (int64_t i = 0; i < weights.size() / run; ++i, from += run) {
    T* place = to + (((i / taps * extents[axis]) + taps - 1 - (i % taps)) * run);
    for (int64_t repeat = 0; repeat < factor; ++repeat, place += run)
      std::transform(from, from + run, place, place, std::plus());
  }
  return result;
}

std::optional<Values> fold_into(GraphBuilder& b, const Node& node, int /*position*/) {
  // A half type would round the sums of weights too coarsely.
  if (node.op != Op::conv || (node.type().dtype != DType::f32 && node.type().dtype != DType::f64))
    return std::nullopt;
  const auto [image, factors] = upsampling_of(b.graph(), node.inputs[0]);
  const Value filter = node.inputs[1];
  const Shape window = b.shape(filter);
  const Shape ones(factors.size(), 1);
  const Sliding& sliding = node.sliding();
  if (to_shape(factors) == ones || !is_constant(b.graph(), filter) ||
      b.dtype(filter) != node.type().dtype || element_count(window) == 0 || is_depthwise(window) ||
      sliding.strides != ones || sliding.dilations != ones)
    return std::nullopt;
  Sliding spread{to_shape(factors), ones};
  for (std::size_t i = 0; i < factors.size(); ++i) {
    const Size& taps = window[1 + i];
    if ((factors[i] > 1 && taps == 1) || !provably_at_most(sliding.before[i], taps - 1) ||
        !provably_at_most(sliding.after[i], taps - 1))
      return std::nullopt;
    spread.before.push_back(taps - 1 - sliding.before[i]);
  }
  Array weights = constant_array(b.graph(), b.move_axis(filter, -1, -2));
  const auto smear = weights.dtype() == DType::f32 ? smeared<float> : smeared<double>;
  for (int64_t i = 0; i < std::ssize(factors); ++i) weights = smear(weights, 1 + i, factors[i]);
  const Shape space(node.type().shape.begin() + 1, node.type().shape.end() - 1);
  return Values{transposed_convolution(b, image, b.constant(weights), spread, space)};
}

/// Any other reader takes a view. Indices would be loaded and checked for each vector, one after
/// another, which makes the epilogue of a GPU's product several times as slow.
std::optional<Values> as_view(GraphBuilder& b, const Node& node, int /*position*/) {
  if (node.op != Op::gather || node.type().rank() < 3 || is_quantized(node.type().dtype))
    return std::nullopt;
  const Value large = b.graph().add(node);
  const auto [image, factors] = upsampling_of(b.graph(), large);
  if (image == large) return Values{large};
  Shape apart = b.shape(image);
  Shape repeated = apart;
  for (std::ptrdiff_t axis = std::ssize(factors); axis > 0; --axis) {
    apart.insert(apart.begin() + axis + 1, 1);
    repeated.insert(repeated.begin() + axis + 1, factors[axis - 1]);
  }
  return Values{b.reshape(b.broadcast_to(b.reshape(image, apart), repeated), node.type().shape)};
}

}  // namespace

Graph fold_upsampling(const Graph& graph) {
  return rewrite(eliminate_dead_code(rewrite(graph, fold_into)), as_view);
}

}  // namespace turnout
