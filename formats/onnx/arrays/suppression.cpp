// Non-maximum suppression. Each pass of a loop picks one box for every image and class at once.
#include <array>
#include <cstdint>

#include "formats/onnx/arrays/ordering.h"
#include "ir/control.h"

namespace turnout::onnx {
namespace {

/// The tag of a box that is out of the race.
constexpr int64_t dropped = INT64_MAX;

/// Boxes as [low corner, high corner] along the last axis.
Term corners_of(const Term& boxes, bool centred) {
  const Term first = boxes.slice(-1, 0, 2);
  const Term second = boxes.slice(-1, 2, 2);
  const Values corners = centred ? Values{first - (second / 2), first + (second / 2)}
                                 : Values{first.at_most(second), first.at_least(second)};
  return boxes.like(boxes.builder().concat(corners, -1));
}

/// Whether the intersection over the union exceeds `threshold`. Corners run along the first axis.
Term overlap(const Term& a, const Term& b, const Term& threshold) {
  const auto area = [](const Term& box) {
    return (box.at(0, 2) - box.at(0, 0)) * (box.at(0, 3) - box.at(0, 1));
  };
  const auto shared = [&](int64_t axis) {
    return (a.at(0, 2 + axis).at_most(b.at(0, 2 + axis)) - a.at(0, axis).at_least(b.at(0, axis)))
        .at_least(0);
  };
  const Term common = shared(0) * shared(1);
  return (common > 0) & (common / (area(a) + area(b) - common) > threshold);
}

/// The positions of the boxes that are picked in each row of `tags`, best first, and then -1.
Term pick_boxes(const Term& tags, const Term& corners, Value most, Value threshold) {
  GraphBuilder& builder = tags.builder();
  const auto goes_on = [&](GraphBuilder& b, const Values& in) -> Values {
    b.set_name(builder.name());
    return {(Term(b, in[2]) < in[4]) &
            (Term(b, in[0]).reduce_away(Op::minimum, {0, 1, 2}) < dropped)};
  };
  const auto pick = [&](GraphBuilder& b, const Values& in) -> Values {
    b.set_name(builder.name());
    const Term rest(b, in[0]);
    const Term pass(b, in[2]);
    const Term boxes(b, in[3]);
    const Term best = rest.reduce_away(Op::minimum, {2}).extended();
    const Term winner = choose(best < dropped, position_of_tag(best), -1);
    const Term beaten =
        rest.equals(best) | overlap(boxes, boxes.gather(indices_along(winner, 2), 1), {b, in[5]});
    return {choose(beaten, dropped, rest),
            choose(Term::iota(b, rest.extent(2)).equals(pass), winner, in[1]), pass + 1};
  };
  const Values state = {tags, tags.like(-1).broadcast_to(tags.shape()), tags.like(0)};
  return tags.like(add_while(builder, state, {corners, most, threshold}, goes_on, pick)[1]);
}

Value non_maximum_suppression(GraphBuilder& builder, Call& call) {
  const Term scores = input_term(builder, call, 1, 3);
  const Size images = scores.extent(0);
  const Size classes = scores.extent(1);
  const Term boxes = scores.like(call.input(0)).checked({images, scores.extent(2), 4}, "the boxes");
  expect(scores.dtype() == DType::f32, "the scores are {}, not f32", scores.dtype());
  const auto is_given = [&](std::size_t index) {
    return call.has_input(index) && element_count(builder.shape(call.input(index))) != 0;
  };
  const auto number = [&](std::size_t index, DType dtype) {
    return is_given(index) ? builder.reshape(call.input(index), {}) : builder.scalar(dtype, 0);
  };

  // Few boxes pass the threshold, so the loop sees only as many as the fullest class has.
  Term candidates = Term::iota(builder, scores.extent(2)).broadcast_to(scores.shape());
  if (is_given(4)) {
    const Term passes = scores > number(4, DType::f32);
    const Size most = largest_size(passes.cast(DType::i64).reduce_away(Op::add, {2}));
    candidates = partition_order(passes).slice(2, 0, most);
  }
  const Term own_scores = take_along(scores, candidates);
  Term tags = tagged(ordinals(own_scores).map(Op::bitwise_not));
  if (is_given(4)) tags = choose(own_scores > number(4, DType::f32), tags, dropped);
  const Term corners = corners_of(boxes, call.flag("center_point_box"))
                           .move_axis(2, 0)
                           .gather({Term::iota(builder, images, 2), candidates}, 1);
  const Term picks =
      pick_boxes(tags, corners, number(2, DType::i64), number(3, DType::f32)).flattened();

  const Term places = true_positions(picks >= 0).extended();
  const Term row = places / candidates.extent(2);
  const Term image = row / classes;
  const Term kind = row % classes;
  return builder.concat({image, kind, candidates.gather({image, kind, picks.gather({places})})}, 1);
}

constexpr auto operators = std::to_array<Operator>({
    {"NonMaxSuppression", non_maximum_suppression},
});

}  // namespace

std::span<const Operator> suppression_operators() { return operators; }

}  // namespace turnout::onnx
