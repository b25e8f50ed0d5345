// Position `place * stride + phase` of the result takes every stride-th weight from `phase` on. So
// this is an ordinary convolution with output channels for each phase. Phases with different counts
// of weights get separate convolutions: a zero to fill up would turn an infinite input into NaN at
// a position that it does not reach.
#include "passes/transforms/transposed_convolution.h"

#include <map>
#include <numeric>

#include "ir/constants.h"

namespace turnout {
namespace {

/// Consecutive phases of one axis. The i-th reads weight `first + tap * step + i`, and the input
/// at `place - offset - tap * dilation`.
struct Phases {
  Size count, taps = 0, first = 0, step = 1, dilation = 1, offset = 0;

  Size history() const { return offset + (taps - 1) * dilation; }
};

/// All phases of an axis, in order. Nothing where that depends on an open size.
std::vector<Phases> phases_of(const Size& window, const Size& stride, const Size& dilation) {
  if (stride == 1) return {{.count = 1, .taps = window, .dilation = dilation}};
  if (dilation == 1 && floor_divide(window, stride) * stride == window)
    return {{.count = stride, .taps = floor_divide(window, stride), .step = stride}};
  if (!window.is_constant() || !stride.is_constant() || !dilation.is_constant()) return {};
  const int64_t k = window.value(), s = stride.value(), d = dilation.value();
  if (d == 1) {
    return {{.count = k % s, .taps = (k / s) + 1, .step = s},
            {.count = s - (k % s), .taps = k / s, .first = k % s, .step = s}};
  }
  const int64_t step = s / std::gcd(s, d);
  std::map<int64_t, int64_t> first_weights;
  for (int64_t j = 0; j < std::min(k, step); ++j) first_weights[j * d % s] = j;
  std::vector<Phases> all;
  int64_t next = 0;
  for (const auto [phase, j] : first_weights) {
    if (phase > next) all.push_back({.count = phase - next});
    all.push_back({1, (k - j + step - 1) / step, j, step, d / std::gcd(s, d), j * d / s});
    next = phase + 1;
  }
  if (next < s) all.push_back({.count = s - next});
  return all;
}

/// Computes a step on constant weights now. Later passes would not let them grow.
Value computed_now(GraphBuilder& b, Value x) {
  if (is_constant(b.graph(), x)) return b.constant(constant_array(b.graph(), x));
  std::optional<Node> folded = fold(b.graph(), b.graph().node(x), Interval::unbounded);
  return folded ? b.graph().add(std::move(*folded)) : x;
}

Value cut(GraphBuilder& b, Value x, int64_t axis, const Size& start, const Size& count) {
  return b.shape(x)[axis] == count && start == 0 ? x : b.slice(x, axis, start, count);
}

/// Continued with zeros.
Value extended(GraphBuilder& b, Value x, int64_t axis, const Size& extent) {
  if (b.shape(x)[axis] == extent) return x;
  const Shape none(b.rank(x), 0);
  Shape after = none;
  after[axis] = extent - b.shape(x)[axis];
  return computed_now(b, b.pad(x, none, after, identity_of(Op::add, b.dtype(x))));
}

/// `axis` as rows of `width`.
Value in_rows(GraphBuilder& b, Value x, int64_t axis, const Size& rows, const Size& width) {
  Shape shape = b.shape(x);
  shape[axis] = width;
  shape.insert(shape.begin() + axis, rows);
  return b.reshape(x, shape);
}

/// Zeros after each element of `axis`, so that they lie `step` apart.
Value spread(GraphBuilder& b, Value x, int64_t axis, const Size& step) {
  Shape shape = b.shape(x);
  x = extended(b, in_rows(b, x, axis, shape[axis], 1), axis + 1, step);
  shape[axis] *= step;
  return b.reshape(x, shape);
}

/// [groups, window..., outputs, inputs] as [groups, taps..., inputs, phases... * outputs].
Value phase_weights(GraphBuilder& b, Value weights, const std::vector<Phases>& chosen) {
  const int64_t rank = std::ssize(chosen);
  const Shape whole = b.shape(weights);
  Shape merged = {whole[0]};
  Size columns = whole.end()[-2];
  Extents order = {0};
  for (const Phases& own : chosen) {
    const int64_t axis = (2 * std::ssize(order)) - 1;
    weights = cut(b, weights, axis, own.first, (own.taps - 1) * own.step + own.count);
    weights = extended(b, weights, axis, own.taps * own.step);
    weights = cut(b, in_rows(b, weights, axis, own.taps, own.step), axis + 1, 0, own.count);
    weights = b.flip(weights, axis);
    order.push_back(axis);
    merged.push_back(own.taps);
    columns *= own.count;
  }
  order.push_back((2 * rank) + 2);
  for (int64_t axis = 0; axis < rank; ++axis) order.push_back(2 + (2 * axis));
  order.push_back((2 * rank) + 1);
  merged.insert(merged.end(), {whole.back(), columns});
  return b.reshape(computed_now(b, b.permute(weights, order)), merged);
}

class Transposition {
 public:
  Transposition(GraphBuilder& b, Value x, Value weights, const Sliding& sliding, const Shape& space,
                std::optional<Value> bias)
      : b_(b), x_(x), weights_(weights), bias_(bias) {
    for (int64_t i = 0; i < std::ssize(space); ++i)
      add_axis(sliding.strides[i], sliding.dilations[i], sliding.before[i], space[i]);
  }

  Value result() const {
    Value y = interleaved(joined({}));
    for (int64_t i = 0; i < rank(); ++i) y = cut(b_, y, 1 + i, axes_[i].start, axes_[i].extent);
    return y;
  }

 private:
  /// The places are just those that the result touches. It begins at `start` within them.
  struct Axis {
    std::vector<Phases> phases;
    Size stride, first_place, places, start, extent;
  };

  int64_t rank() const { return std::ssize(axes_); }
  Size groups() const { return b_.shape(weights_)[0]; }
  Size outputs() const { return b_.shape(weights_).end()[-2]; }

  void add_axis(Size stride, const Size& dilation, const Size& before, const Size& extent) {
    const Size window = b_.shape(weights_)[1 + rank()];
    std::vector<Phases> phases = phases_of(window, stride, dilation);
    if (phases.empty()) {
      x_ = spread(b_, x_, 1 + rank(), std::exchange(stride, 1));
      phases = phases_of(window, stride, dilation);
    }
    Size first = floor_divide(before, stride);
    for (const Phases& each : phases) {
      if (each.taps != 0) first = min(first, each.history());
    }
    const Size places = ceil_divide(before + max(extent, 1), stride) - first;
    axes_.push_back({std::move(phases), stride, first, places, before - first * stride, extent});
  }

  /// [batch, places..., groups, phases..., outputs], with all phases of the axes not yet chosen.
  Value joined(std::vector<Phases> chosen) const {
    const int64_t axis = std::ssize(chosen);
    if (axis == rank()) return convolved(chosen);
    Values parts;
    chosen.emplace_back();
    for (const Phases& each : axes_[axis].phases) {
      chosen.back() = each;
      parts.push_back(joined(chosen));
    }
    return parts.size() == 1 ? parts[0] : b_.concat(parts, rank() + 2 + axis);
  }

  Value convolved(const std::vector<Phases>& chosen) const {
    Shape shape = {b_.shape(x_)[0]};
    Shape channels = {groups()};
    Sliding inner{Shape(rank(), 1), {}, {}, {}};
    for (int64_t i = 0; i < rank(); ++i) {
      const Axis& axis = axes_[i];
      const Phases& own = chosen[i];
      shape.push_back(axis.places);
      channels.push_back(own.count);
      inner.dilations.push_back(own.dilation);
      inner.before.push_back(own.history() - axis.first_place);
      inner.after.push_back(
          max(axis.first_place + axis.places - own.offset - b_.shape(x_)[1 + i], 0));
    }
    channels.push_back(outputs());
    shape.insert(shape.end(), channels.begin(), channels.end());
    const auto biases = [&](Value bias, const Shape& to) {
      Shape own(channels.size(), 1);
      own.front() = groups();
      own.back() = outputs();
      return b_.broadcast_to(b_.reshape(bias, own), to);
    };
    if (std::ranges::any_of(chosen, [](const Phases& each) { return each.taps == 0; }))
      return bias_ ? biases(*bias_, shape) : b_.full({b_.dtype(x_), shape}, 0);

    Value y = b_.conv(x_, phase_weights(b_, weights_, chosen), inner);
    if (bias_)  // here it is part of the convolution's kernel
      y = b_.apply(Op::add, {y, b_.reshape(biases(*bias_, channels), {element_count(channels)})});
    for (int64_t i = 0; i < rank(); ++i) y = cut(b_, y, 1 + i, 0, axes_[i].places);
    return b_.reshape(y, shape);
  }

  /// To [batch, places * phases..., channels].
  Value interleaved(Value y) const {
    Shape merged = {b_.shape(y)[0]};
    Extents order = {0};
    Size phases = 1;
    for (int64_t i = 0; i < rank(); ++i) {
      merged.push_back(axes_[i].places * axes_[i].stride);
      order.insert(order.end(), {1 + i, rank() + 2 + i});
      phases *= axes_[i].stride;
    }
    merged.push_back(groups() * outputs());
    order.insert(order.end(), {rank() + 1, (2 * rank()) + 2});
    const bool is_in_order = (rank() == 1 && groups() == 1) || phases == 1;
    return b_.reshape(is_in_order ? y : b_.permute(y, order), merged);
  }

  GraphBuilder& b_;
  Value x_, weights_;
  std::optional<Value> bias_;
  std::vector<Axis> axes_;
};

}  // namespace

Value transposed_convolution(GraphBuilder& b, Value x, Value weights, const Sliding& sliding,
                             const Shape& space, std::optional<Value> bias) {
  return Transposition(b, x, weights, sliding, space, bias).result();
}

}  // namespace turnout
