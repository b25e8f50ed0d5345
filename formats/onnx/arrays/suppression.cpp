// Non-maximum suppression. Each pass of a loop picks one box for every image and class at once.
#include <cstdint>

#include "formats/onnx/operators.h"
#include "ir/control.h"
#include "ops/arrays/selection.h"
#include "ops/order/ordinals.h"
#include "turnout/transforms.h"

namespace turnout::onnx {
namespace {

/// The tag of a box that is out of the race.
constexpr int64_t dropped = INT64_MAX;

/// Boxes as [low corner, high corner] along the last axis.
Tensor corners_of(const Tensor& boxes, bool centred) {
  const Tensor first = narrow(boxes, -1, 0, 2);
  const Tensor second = narrow(boxes, -1, 2, 2);
  const Tensors corners = centred ? Tensors{first - (second / 2), first + (second / 2)}
                                  : Tensors{minimum(first, second), maximum(first, second)};
  return concat(corners, -1);
}

/// Whether the intersection over the union exceeds `threshold`. Corners run along the first axis.
Tensor overlap(const Tensor& a, const Tensor& b, const Tensor& threshold) {
  const auto area = [](const Tensor& box) {
    return (picked(box, 0, 2) - picked(box, 0, 0)) * (picked(box, 0, 3) - picked(box, 0, 1));
  };
  const auto shared = [&](int64_t axis) {
    return maximum(minimum(picked(a, 0, 2 + axis), picked(b, 0, 2 + axis)) -
                       maximum(picked(a, 0, axis), picked(b, 0, axis)),
                   0);
  };
  const Tensor common = shared(0) * shared(1);
  return (common > 0) & (common / (area(a) + area(b) - common) > threshold);
}

/// The positions of the boxes that are picked in each row of `tags`, best first, and then -1.
Tensor pick_boxes(const Tensor& tags, const Tensor& corners, const Tensor& most,
                  const Tensor& threshold) {
  // The state is the tags that are left, the picks, and the number of the pass.
  const auto goes_on = [&](const Tensors& state) -> Tensors {
    return {(state[2] < most) & (reduce(Op::minimum, state[0], {0, 1, 2}) < dropped)};
  };
  const auto pick = [&](const Tensors& state) -> Tensors {
    const Tensor& rest = state[0];
    const Tensor best = reduce(Op::minimum, rest, {2}, true);
    const Tensor winner = where(best < dropped, position_of_tag(best), -1);
    const Tensor beaten =
        (rest == best) |
        overlap(corners, gather_at(corners, indices_along(winner, 2), 1), threshold);
    return {where(beaten, dropped, rest), where(positions(rest, 2) == state[2], winner, state[1]),
            state[2] + 1};
  };
  return while_loop(goes_on, pick, {tags, full_like(tags, -1), astype(0, DType::i64)})[1];
}

Tensor non_maximum_suppression(Call& call) {
  const Tensor scores = call.tensor(1, 3);
  const Size& images = scores.extent(0);
  const Size& classes = scores.extent(1);
  const Tensor boxes = with_shape(call.tensor(0), {images, scores.extent(2), 4}, "the boxes");
  expect(scores.dtype() == DType::f32, "the scores are {}, not f32", scores.dtype());
  const auto number = [&](std::size_t index, DType dtype) {
    return call.has_elements(index) ? reshape(call.tensor(index), {}) : astype(0, dtype);
  };

  // Few boxes pass the threshold, so the loop sees only as many as the fullest class has.
  Tensor candidates = broadcast_to(count_to(scores.extent(2)), scores.shape());
  if (call.has_elements(4)) {
    const Tensor passes = scores > number(4, DType::f32);
    const Size most = largest_size(reduce(Op::add, astype(passes, DType::i64), {2}));
    candidates = narrow(partitioned(passes), 2, 0, most);
  }
  const Tensor own_scores = take_along_axis(scores, candidates);
  Tensor tags = tagged(bitwise_invert(ordinals(own_scores)));
  if (call.has_elements(4)) tags = where(own_scores > number(4, DType::f32), tags, dropped);
  const Tensor corners = gather_at(moveaxis(corners_of(boxes, call.flag("center_point_box")), 2, 0),
                                   {count_to(images, 2), candidates}, 1);
  const Tensor picks =
      flatten(pick_boxes(tags, corners, number(2, DType::i64), number(3, DType::f32)));

  const Tensor places = append_axes(nonzero(picks >= 0)[0]);
  const Tensor row = quotient(places, candidates.extent(2));
  const Tensor image = quotient(row, classes);
  const Tensor kind = fmod(row, classes);
  return concat({image, kind, gather_at(candidates, {image, kind, take(picks, places)})}, 1);
}

const Family family{{"NonMaxSuppression", non_maximum_suppression}};

}  // namespace

}  // namespace turnout::onnx
