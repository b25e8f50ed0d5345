// The numerator is a convolution. The denominator is a recurrence, which a long signal runs in all
// its blocks at once, after finding the state in which each block begins.
#include <bit>
#include <cmath>

#include "lazy/building.h"
#include "ops/arrays/axes.h"
#include "ops/arrays/indexing.h"
#include "ops/arrays/padding.h"
#include "ops/signal/convolution.h"
#include "turnout/signals.h"
#include "turnout/transforms.h"
#include "turnout/type_info.h"

namespace turnout::signal {
namespace {

/// One sample of every lane. `feedback` is [order, 1], and `state` is [order, lanes].
Scanned advanced(const Tensor& feedback, const Tensor& state, const Tensor& input) {
  const Tensor shifted = pad_axis(sliced(state, 0, {1}), 0, 0, 1);
  const Tensor output = input + picked(state, 0, 0);
  return {{shifted - feedback * output}, {output}};
}

/// `inputs` is [time, lanes].
Scanned recur(const Tensor& feedback, const Tensor& state, const Tensor& inputs) {
  return scan([&](const Tensors& carry,
                  const Tensors& row) { return advanced(feedback, carry[0], row[0]); },
              {state}, {inputs});
}

Tensor at_rest(const Tensor& feedback, const Tensor& inputs) {
  return lazy::operation(
      "lfilter_rest", {}, {feedback, inputs}, [](GraphBuilder& b, const Values& in) {
        return b.full({b.dtype(in[0]), {b.shape(in[0])[0], b.shape(in[1])[1]}}, 0);
      });
}

Tensor sample_by_sample(const Tensor& feedback, const Tensor& inputs) {
  return recur(feedback, at_rest(feedback, inputs), inputs).outputs[0];
}

/// What `length` samples without input do to a state.
struct Transition {
  Tensor matrix;
  /// Whether one refinement brings the blocks' states to the accuracy of the plain recurrence.
  Tensor is_safe;
};

Transition transition_of(const Tensor& feedback, int64_t length, int64_t blocks) {
  const Integer& order = feedback.shape()[0];
  const DType part = part_type(feedback.dtype());
  const Tensors within =
      scan(
          [&](const Tensors& carry, const Tensors&) -> Scanned {
            const Scanned next = advanced(feedback, carry[0], 0);
            return {{next.carry[0], maximum(carry[1], abs(next.outputs[0]))}};
          },
          {eye(order, order, 0, feedback.dtype()), zeros({order}, part)}, {}, {.length = length})
          .carry;
  const Tensor across =
      scan(
          [](const Tensors& carry, const Tensors&) -> Scanned {
            return {{matmul(carry[0], carry[0]), maximum(carry[1], max(abs(carry[0])))}};
          },
          {within[0], zeros({}, part)}, {},
          {.length = std::bit_width(static_cast<uint64_t>(blocks))})
          .carry[1];
  // The plain recurrence errs by eps * gain. Blocks err by `across` times that, squared once
  // refined.
  const Tensor gain = maximum(max(within[1]), across);
  return {within[0], gain * square(across) < 1 / finfo(part).eps};
}

/// The state in which each block begins, if it ends in `matrix` times that, plus its `added`.
/// Both are [order, blocks, signals].
Tensor carried_over(const Tensor& matrix, const Tensor& added) {
  const Tensor rows = moveaxis(added, 1, 0);
  const Scanned all = scan(
      [&](const Tensors& carry, const Tensors& row) -> Scanned {
        return {{sum(expand_dims(matrix, 2) * carry[0], Extents{1}) + row[0]}, carry};
      },
      {zeros_like(picked(added, 1, 0))}, {rows});
  return moveaxis(all.outputs[0], 0, 1);
}

Tensor block_by_block(const Tensor& feedback, const Tensor& inputs, const Tensor& matrix,
                      int64_t length) {
  // [length, blocks, signals]
  const Tensor blocks =
      lazy::composite("lfilter_blocks", {length}, {inputs}, [=](const Tensors& in) {
        const Integer count = ceil_divide(in[0].extent(0), length);
        return moveaxis(unflatten(fitted(in[0], 0, count * length), 0, {count, length}), 1, 0);
      });
  const Tensor lanes = merge_axes(blocks, 1, 2);
  const auto by_block = [&](const Tensor& x) {
    return lazy::composite("lfilter_lanes", {}, {x, blocks}, [](const Tensors& in) {
      return unflatten(in[0], 1, {in[1].extent(1), in[1].extent(2)});
    });
  };
  const auto ends_from = [&](const Tensor& starts) {
    return by_block(recur(feedback, starts, lanes).carry[0]);
  };

  const Tensor rough = carried_over(matrix, ends_from(at_rest(feedback, lanes)));
  // The matrix is less accurate than the recurrence, so the gaps between blocks are carried too.
  const Tensor gaps = ends_from(merge_axes(rough, 1, 2)) - roll(rough, {-1}, Extents{1});
  const Tensor starts = merge_axes(rough + carried_over(matrix, gaps), 1, 2);

  const Tensor outputs = by_block(recur(feedback, starts, lanes).outputs[0]);
  return lazy::operation(
      "lfilter_join", {}, {merge_axes(moveaxis(outputs, 0, 1), 0, 2), inputs},
      [](GraphBuilder& b, const Values& in) { return b.slice(in[0], 0, 0, b.shape(in[1])[0]); });
}

/// Divides `inputs`, which are [time, signals], by the polynomial whose first coefficient is 1 and
/// whose others are `feedback`.
Tensor divided(const Tensor& inputs, const Tensor& feedback) {
  // Long blocks let transients die down, and as many blocks as steps need the fewest launches.
  constexpr int64_t shortest_block = 256;
  constexpr int64_t passes = 4;
  const Integer& samples = inputs.shape()[0];
  if (is_likely(samples <= passes * shortest_block)) return sample_by_sample(feedback, inputs);
  const auto root = std::bit_floor(static_cast<uint64_t>(std::sqrt(typical_value(samples))));
  const int64_t length = std::max(shortest_block, static_cast<int64_t>(root));
  const Transition transition = transition_of(feedback, length, samples.bounds().high / length);
  return cond(
      transition.is_safe,
      [&](const Tensors& in) { return Tensors{block_by_block(in[0], in[1], in[2], length)}; },
      [](const Tensors& in) { return Tensors{sample_by_sample(in[0], in[1])}; },
      {feedback, inputs, transition.matrix})[0];
}

Tensor coefficients(const char* name, const Tensor& given) {
  require(both(given.ndim() <= 1, given.size() > 0),
          "lfilter: {} must be a vector that is not empty, found {}", name, given.shape());
  return flatten(given);
}

}  // namespace

Filtered lfilter(const Tensor& b, const Tensor& a, const Tensor& x, int64_t axis,
                 const std::optional<Tensor>& zi) {
  axis = axis_of("lfilter", x, axis);
  const DType dtype = as_float(result_type({b, a, x, zi.value_or(x)}));
  const DType wide = compute_type(dtype);
  // Real coefficients stay real beside a complex signal, which halves the convolutions.
  const DType narrow = is_complex(result_type({b, a})) ? wide : part_type(wide);
  const Tensor given = coefficients("a", astype(a, narrow));
  const Tensor denominator = given / picked(given, 0, 0);
  const Tensor numerator = coefficients("b", astype(b, narrow)) / picked(given, 0, 0);
  const Integer order = max(a.size(), b.size()) - 1;
  const auto lengthened = [&](const Tensor& p) { return pad(p, {0}, {order + 1 - p.size()}); };

  Integers state_shape = x.shape();
  state_shape[axis] = order;
  if (zi) {
    require(zi->ndim() != x.ndim()
                ? Truth(false)
                : both(zi->shape()[axis] == order, broadcasts_to(*zi, state_shape)),
            "lfilter: expected a state of {}, found {}", state_shape, zi->shape());
  }
  if (is_certain(x.size() == 0))
    return {astype(x, dtype), broadcast_to(astype(zi.value_or(0), dtype), state_shape)};

  // Time is the last axis. What `driven` has beyond the end of the signal belongs to the state.
  Tensor driven = convolved(moveaxis(astype(x, wide), axis, -1), lengthened(numerator), Part::full);
  const int64_t time = x.ndim() - 1;
  if (zi) {
    const auto add = [](const Tensors& in) { return in[0] + fitted(in[1], -1, in[0].extent(-1)); };
    driven =
        lazy::composite("lfilter_state", {}, {driven, moveaxis(astype(*zi, wide), axis, -1)}, add);
  }
  const auto finished = [&](const Tensor& y) { return astype(moveaxis(y, -1, axis), dtype); };
  if (order == 0) return {finished(driven), finished(sliced(driven, time, {.stop = 0}))};

  Tensor output = sliced(driven, time, {.stop = -order});
  Tensor state = sliced(driven, time, {.start = -order});
  if (a.size() > 1) {
    const Tensor feedback = expand_dims(astype(sliced(denominator, 0, {1}), wide), 1);
    const Tensor signals = matrix_transpose(merge_axes(output, 0, time));
    output = reshape_like(matrix_transpose(divided(signals, feedback)), output);
    const Tensor recent = sliced(output, time, {.start = -order});
    const Tensor echo = convolved(recent, lengthened(denominator), Part::full);
    state = state - sliced(echo, time, {.start = -order});
  }
  return {finished(output), finished(state)};
}

}  // namespace turnout::signal
