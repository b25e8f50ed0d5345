// Winograd's F(4x4, 3x3), from the points 0, 1, -1, 2, -2 and infinity. Tiles of 6 by 6 inputs and
// the filters are each transformed along both axes, multiplied place by place, and transformed
// back.

#include "passes/winograd.h"

#include "ir/constants.h"
#include "ir/rewrite.h"

namespace turnout {
namespace {

constexpr int64_t results = 4;  // of a tile, along one axis
constexpr int64_t taps = 3;
constexpr int64_t places = results + taps - 1;

// clang-format off
constexpr std::array<double, places * places> of_inputs = {
    4,  0, -5,  0, 1, 0,
    0, -4, -4,  1, 1, 0,
    0,  4, -4, -1, 1, 0,
    0, -2, -1,  2, 1, 0,
    0,  2, -1, -2, 1, 0,
    0,  4,  0, -5, 0, 1};
constexpr std::array<double, places * taps> of_weights = {  // in 24ths
     6,  0,  0,
    -4, -4, -4,
    -4,  4, -4,
     1,  2,  4,
     1, -2,  4,
     0,  0, 24};
constexpr std::array<double, results * places> of_products = {
    1, 1,  1, 1,  1, 0,
    0, 1, -1, 2, -2, 0,
    0, 1,  1, 4,  4, 0,
    0, 1, -1, 8, -8, 1};
// clang-format on

/// [1, taps, taps, inputs, outputs] as [places, places, inputs, outputs].
Array transformed_weights(const Array& weights) {
  const Extents& extents = weights.extents();
  const int64_t count = extents[3] * extents[4];
  Array result(DType::f32, {places, places, extents[3], extents[4]});
  const auto* from = reinterpret_cast<const float*>(weights.bytes().data());
  auto* to = reinterpret_cast<float*>(result.bytes().data());
  std::vector<double> sums;
  for (int64_t place = 0; place < places * places; ++place) {
    sums.assign(count, 0);
    for (int64_t tap = 0; tap < taps * taps; ++tap) {
      const double factor = of_weights.at((place / places * taps) + (tap / taps)) *
                            of_weights.at((place % places * taps) + (tap % taps)) / (24 * 24);
      for (int64_t i = 0; factor != 0 && i < count; ++i)
        sums[i] += factor * from[(tap * count) + i];
    }
    std::ranges::copy(sums, to + (place * count));
  }
  return result;
}

/// Multiplies the `axis` of `x` by `matrix`. The new axis comes first, and the old one is gone.
Value along(GraphBuilder& b, Value x, int64_t axis, std::span<const double> matrix) {
  const int64_t rows = std::ssize(matrix) / places;
  Extents extents(b.rank(x) + 1, 1);
  extents[0] = rows;
  extents[axis + 1] = places;
  const Value factors =
      b.constant(Array::of_reals(DType::f32, extents, {matrix.begin(), matrix.end()}));
  return b.squeeze(b.reduce(Op::add, b.apply(Op::multiply, {factors, x}), {axis + 1}), {axis + 1});
}

Value convolve(GraphBuilder& b, const Node& node) {
  const Shape shape = node.type().shape;
  const Shape given = b.shape(node.inputs[0]);
  const Shape& before = node.sliding().before;
  const Size down = ceil_divide(shape[1], results);
  const Size across = ceil_divide(shape[2], results);
  const Shape after = {0, down * results + (taps - 1) - before[0] - given[1],
                       across * results + (taps - 1) - before[1] - given[2], 0};
  const auto in_tiles = [&](Value x, int64_t axis) {
    const Value tiles = b.add(Op::window, {x}, op::Window{{axis}, {places}, {results}, {1}});
    return along(b, b.move_axis(tiles, -1, -2), b.rank(x) - 1, of_inputs);
  };
  Value x =
      b.pad(node.inputs[0], {0, before[0], before[1], 0}, after, identity_of(Op::add, DType::f32));
  // [places down, places across, samples, down, across, channels]
  x = in_tiles(in_tiles(x, 2), 2);
  const Value weights = b.constant(transformed_weights(constant_array(b.graph(), node.inputs[1])));
  Value y = b.matmul(b.reshape(x, {places, places, shape[0] * down * across, given[3]}), weights);
  y = b.reshape(y, {places, places, shape[0], down, across, shape[3]});
  y = along(b, along(b, y, 1, of_products), 1, of_products);
  y = b.reshape(b.permute(y, {2, 3, 0, 4, 1, 5}),
                {shape[0], down * results, across * results, shape[3]});
  return b.slice(b.slice(y, 1, 0, shape[1]), 2, 0, shape[2]);
}

}  // namespace

bool suits_winograd(const Graph& graph, const Node& node, Value weights) {
  constexpr int64_t fewest_channels = 32;
  if (node.op != Op::conv || node.type().dtype != DType::f32 || node.type().rank() != 4 ||
      !is_constant(graph, weights))
    return false;
  const auto& [dtype, shape] = graph.type(weights);
  const Shape ones(2, 1);
  return dtype == DType::f32 && Shape(shape.begin(), shape.begin() + 3) == Shape{1, taps, taps} &&
         std::min(shape[3].value(), shape[4].value()) >= fewest_channels &&
         node.sliding().strides == ones && node.sliding().dilations == ones;
}

Graph spell_winograd(const Graph& graph) {
  return rewrite(graph, [](GraphBuilder& b, const Node& node, int) -> std::optional<Values> {
    if (node.op != Op::conv || !suits_winograd(b.graph(), node, node.inputs[1]))
      return std::nullopt;
    return Values{convolve(b, node)};
  });
}

}  // namespace turnout
